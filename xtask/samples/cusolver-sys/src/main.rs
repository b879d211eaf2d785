//! Prints cuSOLVER's version, or why it does not load.

fn main() {
    let version = cusolver_sys::Library::load().map(|library| library.version().to_string());
    println!("{}", version.unwrap_or_else(|error| error.to_string()));
}
