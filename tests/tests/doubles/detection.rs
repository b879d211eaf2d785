//! The doubles see each kind of misuse. Without this, their silence elsewhere would prove nothing.

use std::ffi::{c_char, c_void};
use std::{mem, ptr, thread};

use cuda_safe::cudarc::driver::sys;
use cuda_safe::{Buffer, Device, Stream};
use tensor_ops_tests::doubles::{self, Doubles};

#[track_caller]
fn assert_saw(text: &str) {
    let seen = doubles::take_violations();
    assert!(seen.contains(text), "{text:?} is not in {seen:?}");
}

/// Writes one byte behind the back of `cuda-safe`.
fn poke(stream: &Stream, address: u64) {
    // SAFETY: the double checks the address before it writes.
    unsafe { sys::cuMemsetD8Async(address, 0, 1, stream.as_raw().cast()) };
}

#[test]
fn races_stray_addresses_and_double_frees() {
    doubles::run(|| {
        let device = Device::new(0).unwrap();
        let [one, two] = [(); 2].map(|()| Stream::new(&device).unwrap());
        let buffer = Buffer::<u8>::zeroed(&one, 8).unwrap();
        let _current = one.enqueue().unwrap();
        let address = one.enqueue().unwrap().read(&buffer).unwrap();
        poke(&two, address);
        assert_saw("race");

        two.wait(&one.record().unwrap()).unwrap();
        poke(&two, address);
        two.synchronize().unwrap();
        poke(&one, address);
        doubles::assert_no_violations();

        poke(&one, address + 8);
        assert_saw("out of bounds");
        two.wait(&one.record().unwrap()).unwrap();
        poke(&two, address);
        drop(buffer);
        assert_saw("cuMemFreeAsync: race");
        poke(&one, address);
        assert_saw("freed memory");
        // SAFETY: the double checks the address.
        unsafe { sys::cuMemFreeAsync(address, one.as_raw().cast()) };
        assert_saw("double or wild free");
    });
}

#[test]
fn teardown_out_of_order_and_two_threads_in_a_handle() {
    type Create = unsafe extern "C" fn(*const c_char, usize, *mut c_void) -> *mut c_void;
    type Destroy = unsafe extern "C" fn(*mut c_void, *const c_char) -> bool;
    type Bracket = unsafe extern "C" fn(usize);
    // SAFETY: these are the signatures in `double.h`, and the double checks every handle.
    doubles::run(|| unsafe {
        let create = doubles::symbol::<Create>("driver", "double_create");
        let destroy = doubles::symbol::<Destroy>("driver", "double_destroy");
        let enter = doubles::symbol::<Bracket>("driver", "double_enter");
        let parent = create(c"handle".as_ptr(), 0, ptr::null_mut());
        let child = create(c"plan".as_ptr(), 0, parent);
        destroy(parent, c"handle".as_ptr());
        assert_saw("before 1 of its children");
        destroy(parent, c"handle".as_ptr());
        assert_saw("use of a destroyed handle");

        let shared = child.addr();
        enter(shared);
        thread::spawn(move || enter(shared)).join().unwrap();
        assert_saw("two threads are in one plan");
        destroy(child, c"plan".as_ptr());
        assert_saw("while another thread was in it");
    });
}

#[test]
#[should_panic = "the subprocess failed"]
fn a_leak_fails_the_test() {
    doubles::run(|| mem::forget(Device::new(0).unwrap()));
}

#[test]
fn each_run_has_its_own_environment() {
    for cards in [1, 2] {
        let doubles = Doubles::new().env("DOUBLE_CARDS", cards.to_string());
        doubles.run(|| assert_eq!(Device::count().unwrap(), cards));
    }
}

#[test]
fn the_journal_names_stream_and_thread() {
    doubles::run(|| {
        let stream = Stream::new(&Device::new(0).unwrap()).unwrap();
        let mut buffer = Buffer::<u8>::zeroed(&stream, 8).unwrap();
        let here = doubles::take_journal().pop().unwrap();
        thread::scope(|scope| drop(scope.spawn(|| stream.fill_bytes(&mut buffer, 1).unwrap())));
        let there = doubles::take_journal().pop().unwrap();
        assert_eq!(there.subject, "cuMemsetD8Async");
        assert_eq!(there.stream, stream.as_raw().addr());
        assert_ne!(there.thread, here.thread);
    });
}
