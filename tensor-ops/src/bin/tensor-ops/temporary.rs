//! The temporary file that becomes an output, and that a signal does not leave behind.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// The file to remove on a signal. It is locked while the file is created or renamed.
static PENDING: Mutex<Option<PathBuf>> = Mutex::new(None);

pub(crate) fn create_in(folder: &Path) -> io::Result<NamedTempFile> {
    #[cfg(unix)]
    remove_on_signal()?;
    let mut pending = PENDING.lock();
    // Opened as any new file is, so that it gets the usual permissions.
    let file = tempfile::Builder::new()
        .prefix(".tensor-ops-")
        .make_in(folder, |path| File::create_new(path))?;
    *pending = Some(file.path().to_owned());
    Ok(file)
}

pub(crate) fn rename(file: NamedTempFile, path: &Path) -> io::Result<()> {
    let mut pending = PENDING.lock();
    file.persist(path)?;
    *pending = None;
    Ok(())
}

/// The process still dies of the signal. One that it ignores, as under `nohup`, stays ignored.
#[cfg(unix)]
fn remove_on_signal() -> io::Result<()> {
    let is_fatal = |&signal: &libc::c_int| {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_DFL
        }
    };
    let signals = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
    let mut signals = signal_hook::iterator::Signals::new(signals.into_iter().filter(is_fatal))?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let pending = PENDING.lock();
            // The process is ending, so a failure has no remedy.
            let _ = pending.as_ref().map(std::fs::remove_file);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}
