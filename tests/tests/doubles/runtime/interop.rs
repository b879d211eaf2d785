//! A caller's contexts, streams and memory.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::Arc;

use cuda_safe::cudarc::driver::{CudaContext, CudaStream, DevicePtr, result, sys};
use cuda_safe::{Buffer, Device, Error, Event, Graph, Loans, Module, Pool, Stream};
use tensor_ops_tests::{assert_fails, doubles};

use super::{image, streams};

/// A cudarc stream, its wrapper, and another stream of the same context.
fn shared() -> (Arc<CudaStream>, Stream, Stream) {
    let context = CudaContext::new(0).unwrap();
    let (theirs, device) = (
        context.new_stream().unwrap(),
        Device::from_cudarc(&context).unwrap(),
    );
    // SAFETY: any capture of the stream begins on this thread, between calls.
    let wrapped = unsafe { Stream::from_cudarc(&device, &theirs) }.unwrap();
    (theirs, wrapped, Stream::new(&device).unwrap())
}

/// Runs `work` while cudarc's stream is being captured.
fn while_capturing(theirs: &CudaStream, work: impl FnOnce()) {
    theirs
        .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
        .unwrap();
    work();
    // SAFETY: the stream is capturing, and the graph is not used again.
    unsafe { result::graph::destroy(result::stream::end_capture(theirs.cu_stream()).unwrap()) }
        .unwrap();
}

#[test]
fn borrowed_memory_is_handed_back_in_order_even_after_a_panic() {
    doubles::run(|| {
        let (theirs, wrapped, ours) = shared();
        let mut slice = theirs.alloc_zeros::<u8>(4).unwrap();
        for (byte, panics) in [(1, false), (2, true)] {
            let borrow = AssertUnwindSafe(|| {
                wrapped.borrow_cudarc_mut(&mut slice.as_view_mut(), |view| {
                    ours.fill_bytes(view, byte).unwrap();
                    assert!(!panics, "on purpose");
                })
            });
            let waits = doubles::waits(|| assert_eq!(panic::catch_unwind(borrow).is_err(), panics));
            assert_eq!(waits.host, 0);
            assert_eq!(theirs.clone_dtoh(&slice).unwrap(), [byte; 4]);
        }
        let copy = wrapped.borrow_cudarc(&slice.as_view(), |view| Buffer::from_view(&ours, view));
        drop(slice);
        assert_eq!(copy.unwrap().unwrap().to_vec(&ours).unwrap(), [2; 4]);
    });
}

#[test]
fn borrowed_memory_needs_its_own_stream_and_cannot_be_captured() {
    doubles::run(|| {
        let (theirs, wrapped, ours) = shared();
        let mut slice = theirs.alloc_zeros::<u8>(4).unwrap();
        assert_fails!(
            ours.borrow_cudarc(&slice.as_view(), |_| ()),
            Error::InvalidArgument(_)
        );
        let graph = wrapped.borrow_cudarc_mut(&mut slice.as_view_mut(), |view| {
            Graph::capture(ours.device(), |capture| capture.fill_bytes(view, 1))
        });
        assert_fails!(graph.unwrap(), Error::NotCapturable(_));
        let per_thread = theirs.context().per_thread_stream();
        // SAFETY: nothing captures it.
        let refused = unsafe { Stream::from_cudarc(ours.device(), &per_thread) };
        assert_fails!(refused, Error::InvalidArgument(_));
    });
}

#[test]
fn a_callers_capture_draws_in_none_of_our_work() {
    doubles::run(|| {
        let (theirs, wrapped, ours) = shared();
        let mut buffer = Buffer::<u8>::zeroed(&wrapped, 4).unwrap();
        while_capturing(&theirs, || {
            assert_fails!(wrapped.fill_bytes(&mut buffer, 1), Error::NotCapturable(_));
            assert_fails!(Buffer::<u8>::zeroed(&wrapped, 4), Error::NotCapturable(_));
            // Waiting for the buffer's last writer would make our stream join the capture.
            assert_fails!(ours.fill_bytes(&mut buffer, 1), Error::NotCapturable(_));
        });
        assert_eq!(buffer.to_vec(&ours).unwrap(), [0; 4]);
    });
}

#[test]
fn a_wait_for_the_whole_card_meets_none_of_our_captures() {
    doubles::run(|| {
        let (theirs, _, ours) = shared();
        let wait = |_: &Stream| -> Result<(), Error> {
            theirs.context().synchronize().unwrap();
            Ok(())
        };
        for _ in 0..3 {
            Graph::capture(ours.device(), |_| {
                Graph::capture(ours.device(), wait).map(drop)
            })
            .unwrap();
        }
        assert_eq!(doubles::count("cuGreenCtxCreate"), 2);
    });
}

#[test]
fn a_graph_that_is_running_for_an_equal_device_outlives_its_own() {
    doubles::run(|| {
        let [stream] = streams();
        let mut buffer = Buffer::<u8>::zeroed(&stream, 4).unwrap();
        let fill = |capture: &Stream| capture.fill_bytes(&mut buffer, 1);
        let mut graph = Graph::capture(&Device::new(0).unwrap(), fill).unwrap();
        graph
            .launch(&stream, Loans::new().write(&mut buffer))
            .unwrap();
        drop(graph);
        assert_eq!(doubles::count("cuGreenCtxDestroy"), 1);
    });
}

#[test]
fn a_context_that_is_not_primary_captures_only_on_its_owners_word() {
    doubles::run(|| {
        let capture = |device: Device| Graph::capture(&device, |_| Ok::<_, Error>(()));
        let raw = tensor_ops_tests::new_context();
        // SAFETY: cudarc becomes the new context's only owner.
        let context = unsafe { CudaContext::from_raw_context(0, 0, raw) }.unwrap();
        assert_fails!(
            capture(Device::from_cudarc(&context).unwrap()),
            Error::NotCapturable(_)
        );
        assert_eq!(doubles::count("cuDevicePrimaryCtxRetain"), 0);
        let _primary = CudaContext::new(0).unwrap();
        assert_fails!(
            capture(Device::from_cudarc(&context).unwrap()),
            Error::NotCapturable(_)
        );
        // SAFETY: the context outlives the device, and nothing waits for it.
        capture(unsafe { Device::from_raw(raw.cast()) }.unwrap()).unwrap();
        assert_eq!(doubles::count("cuGreenCtxCreate"), 0);
    });
}

#[test]
fn a_buffer_dropped_during_a_callers_capture_is_leaked_and_reported() {
    doubles::Doubles::new().allow_leaks().run(|| {
        let (theirs, wrapped, _) = shared();
        let buffer = Buffer::<u8>::zeroed(&wrapped, 4).unwrap();
        while_capturing(&theirs, || drop(buffer));
        assert!(matches!(
            wrapped.device().take_cleanup_error(),
            Some(Error::NotCapturable(_))
        ));
        assert_eq!(doubles::count("cuMemFreeAsync"), 0);
        // Keeps the pool, which the double would not let go before its block.
        std::mem::forget(wrapped);
    });
}

#[test]
fn adopted_memory_is_released_after_its_buffer_its_graphs_and_their_work() {
    doubles::run(|| {
        let (theirs, wrapped, ours) = shared();
        let slice = theirs.alloc_zeros::<u32>(4).unwrap();
        let address = slice.device_ptr(&theirs).0;
        // SAFETY: the slice owns the memory, and was last used on the wrapped stream. The calls
        // with other addresses fail before they touch anything.
        let mut buffer = unsafe {
            assert_fails!(
                Buffer::<u32>::from_raw_parts(&wrapped, address + 2, 1, ()),
                Error::Misaligned { .. }
            );
            assert_fails!(
                wrapped.borrow_raw::<u32, _>(u64::MAX - 3, 2, |_| ()),
                Error::Overflow(_)
            );
            Buffer::<u32>::from_raw_parts(&wrapped, address, 4, slice).unwrap()
        };
        let mut graph =
            Graph::capture(ours.device(), |capture| capture.fill_bytes(&mut buffer, 1)).unwrap();
        drop(buffer);
        graph.launch(&ours, Loans::new()).unwrap();
        assert_eq!(doubles::count("cuMemFreeAsync"), 0);
        drop(graph);
        assert_eq!(doubles::count("cuMemFreeAsync"), 1);
    });
}

#[test]
fn raw_handles_go_round() {
    doubles::run(|| {
        let [stream] = streams();
        let owner = stream.device().clone();
        let event = stream.record().unwrap().into_raw();
        let clone = stream.clone();
        let stream = stream.into_raw().unwrap_err();
        drop(clone);
        let raw = stream.into_raw().unwrap();
        // SAFETY: `owner` keeps the context, and the stream is destroyed after its wrapper.
        unsafe {
            let device = Device::from_raw(owner.as_raw()).unwrap();
            assert_eq!(device, owner);
            let stream = Stream::from_raw(&device, raw).unwrap();
            stream.wait(&Event::from_raw(&device, event)).unwrap();
            let buffer = Buffer::<u8>::zeroed(&stream, 2).unwrap();
            let default = Stream::from_raw(&device, ptr::null_mut()).unwrap();
            assert_eq!(buffer.to_vec(&default).unwrap(), [0; 2]);
            assert_eq!(stream.into_raw().unwrap(), raw);
            result::stream::destroy(raw.cast()).unwrap();
        }
    });
}

#[test]
fn pools_modules_and_graphs_go_round() {
    doubles::run(|| {
        let [stream] = streams();
        let device = stream.device();
        let pool = Pool::new(device, None).unwrap();
        let user = device.with_pool(&pool).unwrap();
        let pool = pool.into_raw().unwrap_err();
        drop(user);
        let raw = pool.into_raw().unwrap();
        // SAFETY: the pool is destroyed after its wrapper and its buffers.
        unsafe {
            let pool = Pool::from_raw(device, raw, Some(8));
            let limited = Stream::new(&device.with_pool(&pool).unwrap()).unwrap();
            assert_eq!(
                Buffer::from_slice(&limited, &[7u8])
                    .unwrap()
                    .to_vec(&limited)
                    .unwrap(),
                [7]
            );
            assert_fails!(Buffer::<u8>::zeroed(&limited, 9), Error::PoolLimit { .. });
            drop((limited, pool));
            assert_eq!(doubles::count("cuMemPoolDestroy"), 0);
            sys::cuMemPoolDestroy(raw.cast()).result().unwrap();
        }

        let module = Module::load(device, &image()).unwrap();
        let kernel = module.kernel("look").unwrap();
        let module = module.into_raw().unwrap_err();
        drop(kernel);
        // SAFETY: the module was just given up.
        let module = unsafe { Module::from_raw(device, module.into_raw().unwrap()) };
        assert_eq!(doubles::count("cuModuleUnload"), 0);
        module.kernel("look").unwrap();

        let mut buffer = Buffer::<u8>::zeroed(&stream, 4).unwrap();
        let graph = Graph::capture(device, |capture| capture.fill_bytes(&mut buffer, 1)).unwrap();
        let ((raw, keeper), frees) = (graph.into_raw(), doubles::count("cuMemFreeAsync"));
        drop(buffer);
        // SAFETY: the keeper outlives the one launch, and nothing else uses the memory.
        let mut graph = unsafe { Graph::from_raw(device, raw) };
        graph.launch(&stream, Loans::new()).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(doubles::count("cuMemFreeAsync"), frees);
        drop((graph, keeper));
        assert_eq!(doubles::count("cuMemFreeAsync"), frees + 1);
    });
}

#[test]
fn a_device_gives_up_its_context_only_when_nothing_else_needs_it() {
    doubles::run(|| {
        let device = Device::new(0).unwrap();
        let pool = Pool::new(&device, None).unwrap();
        let device = device.into_raw().unwrap_err();
        drop(pool);
        let raw = device.into_raw().unwrap();
        // SAFETY: the reference that was given up keeps the context, and is released last.
        unsafe {
            assert_eq!(Device::from_raw(raw).unwrap().into_raw().unwrap(), raw);
            result::primary_ctx::release(0).unwrap();
        }
        let theirs = Device::from_cudarc(&CudaContext::new(0).unwrap()).unwrap();
        assert!(theirs.into_raw().is_err());
    });
}
