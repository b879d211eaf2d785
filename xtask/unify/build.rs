//! Cargo resolves build dependencies only for a package that has this file.

fn main() {}
