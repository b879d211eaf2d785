//! A caller's contexts, streams and memory.

use std::thread;

use cuda_safe::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cuda_safe::cudarc::driver::{CudaContext, DevicePtr, result, sys};
use cuda_safe::{Buffer, Device, Error, Event, PinnedBuffer, Stream};
use tensor_ops_tests::assert_fails;

use crate::{LEN, SLOW, add, filled, streams};

#[test]
#[ignore = "needs a GPU"]
fn cudarc_sees_slow_work_on_memory_that_it_lent() {
    let [ours] = streams();
    let context = CudaContext::new(0).unwrap();
    let theirs = context.new_stream().unwrap();
    // SAFETY: any capture of the stream begins on this thread, between calls.
    let wrapped =
        unsafe { Stream::from_cudarc(&Device::from_cudarc(&context).unwrap(), &theirs) }.unwrap();
    let (one, mut slice) = (filled(&ours, 1), theirs.alloc_zeros::<u32>(LEN).unwrap());
    let borrow = wrapped.borrow_cudarc_mut(&mut slice.as_view_mut(), |view| {
        add(&ours, SLOW, &one, 1, view)
    });
    borrow.unwrap().unwrap();
    assert_eq!(theirs.clone_dtoh(&slice).unwrap(), [2; LEN]);

    let (address, mut copy) = (slice.device_ptr(&theirs).0, filled(&ours, 0));
    // SAFETY: the slice owns the memory, and was last used on the wrapped stream.
    let adopted = unsafe { Buffer::from_raw_parts(&wrapped, address, LEN, slice) }.unwrap();
    add(&ours, SLOW, &adopted, 1, &mut copy).unwrap();
    drop(adopted);
    let _reused = theirs.alloc_zeros::<u32>(LEN).unwrap();
    assert_eq!(copy.to_vec(&ours).unwrap(), [3; LEN]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_callers_capture_is_neither_joined_nor_broken() {
    let [ours] = streams();
    let theirs = CudaContext::new(0).unwrap().new_stream().unwrap();
    let mut buffer = filled(&ours, 1);
    // SAFETY: any capture of the stream begins on this thread, between calls.
    let wrapped = unsafe { Stream::from_cudarc(ours.device(), &theirs) }.unwrap();
    wrapped.fill_bytes(&mut buffer, 0).unwrap();
    // This mode forbids waiting, but only on this thread, so other tests are not disturbed.
    theirs
        .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        .unwrap();
    let (joined, waited) = (ours.fill_bytes(&mut buffer, 1), ours.synchronize());
    let graph = theirs
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    assert_fails!(joined, Error::NotCapturable(_));
    assert!(
        waited.is_ok() && graph.is_ok(),
        "{waited:?}, {:?}",
        graph.err()
    );
    assert_eq!(buffer.to_vec(&ours).unwrap(), [0; LEN]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_callers_capture_in_global_mode_outlives_our_allocations_and_waits() {
    let [ours] = streams();
    let theirs = CudaContext::new(0).unwrap().new_stream().unwrap();
    let work = || -> cuda_safe::Result<bool> {
        let (start, one) = (ours.record()?, Buffer::from_slice(&ours, &[1u32; LEN])?);
        let mut pinned = PinnedBuffer::zeroed(ours.device(), LEN)?;
        ours.download_async(&one, &mut pinned)?;
        ours.record()?.elapsed_since(&start)?;
        drop(one);
        ours.device().pool().trim(0)?;
        Ok(start.is_complete()? && pinned.as_slice()? == [1; LEN])
    };
    (theirs.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)).unwrap();
    let outcome = thread::scope(|scope| scope.spawn(work).join());
    let graph = theirs
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    assert!(
        matches!(outcome, Ok(Ok(true))) && graph.is_ok(),
        "{outcome:?}, {:?}",
        graph.err()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_probe_holds_and_a_thread_without_a_context_is_left_without_one() {
    let [ours] = streams();
    ours.device().check_capture().unwrap();
    let work = move || {
        assert_eq!(filled(&ours, 1).to_vec(&ours).unwrap(), [1; LEN]);
        result::ctx::get_current().unwrap().is_none()
    };
    assert!(thread::spawn(work).join().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn a_second_context_is_kept_apart_and_the_first_is_restored() {
    let [ours] = streams();
    let mut buffer = filled(&ours, 1);
    let context = tensor_ops_tests::new_context();
    // SAFETY: the context is destroyed after all that uses it.
    let other = Stream::new(&unsafe { Device::from_raw(context.cast()) }.unwrap()).unwrap();
    assert_fails!(other.fill_bytes(&mut buffer, 0), Error::WrongDevice { .. });
    assert_eq!(buffer.to_vec(&ours).unwrap(), [1; LEN]);
    assert_eq!(result::ctx::get_current().unwrap(), Some(context));
    assert_eq!(filled(&other, 2).to_vec(&other).unwrap(), [2; LEN]);
    drop(other);
    // SAFETY: nothing uses the context any more.
    unsafe { sys::cuCtxDestroy_v2(context) }.result().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn raw_handles_go_round() {
    let [stream] = streams();
    let owner = stream.device().clone();
    let (event, raw) = (
        stream.record().unwrap().into_raw(),
        stream.into_raw().unwrap(),
    );
    // SAFETY: `owner` keeps the context, and the stream is destroyed after its wrapper.
    unsafe {
        let device = Device::from_raw(owner.as_raw()).unwrap();
        assert!(Event::from_raw(&device, event).is_complete().unwrap());
        let stream = Stream::from_raw(&device, raw).unwrap();
        assert_eq!(filled(&stream, 3).to_vec(&stream).unwrap(), [3; LEN]);
        let (raw, current) = (stream.into_raw().unwrap(), Stream::new(&owner).unwrap());
        let _current = current.enqueue().unwrap();
        result::stream::destroy(raw.cast()).unwrap();
    }
}
