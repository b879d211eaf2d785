//! The thread that compiles in the background, and how a process exits while it does.
//!
//! `exit` runs NVRTC's static destructors, which crash or hang a compile that is under way. It runs
//! its handlers latest first, so ours is registered after NVRTC's: it cancels the compile and waits.
//! NVRTC registers more during its first compile, so the thread begins with a small one, and
//! threads that use a device outlast that. It must not come from the driver's cache, which would
//! leave some of them for the next compile to register.

#![allow(unsafe_code, reason = "registers an exit handler")]

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::{process, thread};

use cuda_safe::Compiler;
use parking_lot::{Condvar, Mutex, MutexGuard};

const MOST_JOBS: usize = 16;
const WARM_UP: &str =
    "__global__ void run(double* x) { for (int i = 0; i < *x; i++) x[i] = sin(x[i]); }";

struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The process in which the thread runs, if it does. A forked child has no such thread.
    worker: Option<u32>,
    warm: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    jobs: VecDeque::new(),
    worker: None,
    warm: false,
});
static PROGRESS: Condvar = Condvar::new();
/// Set when the process exits. It cancels every compile.
pub(super) static EXITING: OnceLock<()> = OnceLock::new();

/// Waits until the thread has ended, or `enough` holds.
fn wait(enough: fn(&Queue) -> bool) {
    let pending = |queue: &mut Queue| queue.worker == Some(process::id()) && !enough(queue);
    PROGRESS.wait_while(&mut QUEUE.lock(), pending);
}

/// Waits for every job so far.
pub(crate) fn finish() {
    wait(|_| false);
}

/// Keeps the calling thread from ending during NVRTC's first compile. `exit` destroys its caller's
/// thread-local values before it runs any handler.
pub(super) fn outlast_warm_up() {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            wait(|queue| queue.warm);
        }
    }
    thread_local!(static GUARD: Guard = const { Guard });
    // A thread that is already ending has no use for it.
    let _ = GUARD.try_with(|_| ());
}

fn stop_at_exit() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn stop() {
        EXITING.get_or_init(|| ());
        finish();
    }
    atexit(stop);
}

/// Queues a job, which must not use the driver. False if there is no room for it now.
pub(super) fn submit(job: impl FnOnce() + Send + 'static) -> bool {
    outlast_warm_up();
    let mut queue = QUEUE.lock();
    if queue.worker.is_none() && EXITING.get().is_none() {
        stop_at_exit();
        let thread = thread::Builder::new().name("tensor-ops compiler".to_owned());
        queue.worker = thread
            .stack_size(16 << 20)
            .spawn(work)
            .ok()
            .map(|_| process::id());
    }
    let room = queue.worker.is_some() && queue.jobs.len() < MOST_JOBS;
    if room {
        queue.jobs.push_back(Box::new(job));
    }
    room
}

fn work() {
    if !QUEUE.lock().warm
        && let Ok(compiler) = Compiler::load()
    {
        stop_at_exit();
        // A job meets the same failure, and reports it.
        let _ = compiler.compile_cancellable(WARM_UP, &[], &[], (8, 0), &EXITING);
    }
    let mut queue = QUEUE.lock();
    queue.warm = true;
    while EXITING.get().is_none() {
        stop_at_exit();
        PROGRESS.notify_all();
        let Some(job) = queue.jobs.pop_front() else {
            break;
        };
        // After a panic, which has been printed, the job's problem keeps its shipped kernel.
        let _ = MutexGuard::unlocked(&mut queue, || panic::catch_unwind(AssertUnwindSafe(job)));
    }
    queue.worker = None;
    PROGRESS.notify_all();
}
