//! Loads cuSOLVER and prints what it is. Needs no GPU.

use std::process::ExitCode;

fn main() -> ExitCode {
    match cusolver_sys::Library::load() {
        Ok(library) => {
            println!("cuSOLVER {}", library.version());
            println!("file: {}", library.path().display());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
