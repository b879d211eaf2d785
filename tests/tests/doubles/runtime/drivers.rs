//! Drivers and cards that lack a feature or behave otherwise, and other libraries in the process.

use cuda_safe::cudarc::driver::result::ctx;
use cuda_safe::cudarc::driver::sys::CUstreamCaptureMode;
use cuda_safe::cudarc::driver::{CudaContext, result};
use cuda_safe::{
    Buffer, Device, Error, Graph, Loans, PinnedBuffer, Pool, Result, Stream, cusparse, cutensor,
};
use tensor_ops_tests::assert_fails;
use tensor_ops_tests::doubles::{self, Doubles};

use super::{kernel, look, streams};

fn capture(device: &Device) -> Result<Graph> {
    Graph::capture(device, |_| Ok(()))
}

#[test]
fn a_context_is_probed_once_as_it_starts() {
    Doubles::new()
        .env("DOUBLE_DRIVER_VERSION", "13050")
        .run(|| {
            for started in 1..=2 {
                let first = Device::new(0).unwrap();
                let theirs = Device::from_cudarc(&CudaContext::new(0).unwrap()).unwrap();
                for device in [&first, &Device::new(0).unwrap(), &theirs] {
                    capture(device).unwrap();
                }
                assert_eq!(doubles::count("cuCtxSynchronize"), started);
            }
        });
}

#[test]
fn capture_is_refused_where_the_probe_fails() {
    for green in ["0", "2"] {
        Doubles::new().env("DOUBLE_GREEN", green).run(|| {
            let [stream] = streams();
            let probes = doubles::count("cuStreamBeginCapture_v2");
            assert_fails!(stream.device().check_capture(), Error::NotCapturable(_));
            let error = capture(stream.device()).unwrap_err().to_string();
            assert!(error.contains("green contexts"), "{error}");
            assert_eq!(doubles::count("cuStreamBeginCapture_v2"), probes);
            let buffer = Buffer::from_slice(&stream, &[7]).unwrap();
            assert_eq!(buffer.to_vec(&stream).unwrap(), [7]);
        });
    }
}

#[test]
fn another_librarys_context_is_never_waited_for_and_captures_only_on_a_known_driver() {
    for (version, known) in [("12080", false), ("13000", true), ("13050", false)] {
        Doubles::new()
            .env("DOUBLE_DRIVER_VERSION", version)
            .run(|| {
                let _theirs = CudaContext::new(0).unwrap();
                assert_eq!(capture(&Device::new(0).unwrap()).is_ok(), known);
                assert_eq!(doubles::count("cuCtxSynchronize"), 0);
            });
    }
}

#[test]
fn a_failure_at_any_call_of_the_probe_leaks_nothing() {
    doubles::run(|| {
        let outcomes = doubles::fail_each_call(|| {
            let device = Device::new(0)?;
            device.check_capture().map(|()| device)
        });
        let wait = outcomes.iter().find(|(call, _)| call == "cuCtxSynchronize");
        assert!(matches!(wait, Some((_, Some(Error::NotCapturable(_))))));
    });
}

#[test]
fn no_call_invalidates_a_capture_in_global_mode() {
    let work = || -> Result<()> {
        let [stream] = streams();
        let device = stream.device();
        let (start, mut buffer) = (stream.record()?, Buffer::from_slice(&stream, &[1u8])?);
        let mut pinned = PinnedBuffer::zeroed(device, 1)?;
        stream.download_async(&buffer, &mut pinned)?;
        assert_eq!(pinned.as_slice()?, [1]);
        look(&kernel(device, "look"), &stream, &buffer)?;
        let mut graph = Graph::capture(device, |capture| {
            capture.copy(&Buffer::zeroed(capture, 1)?, &mut buffer)
        })?;
        graph.launch(&stream, Loans::new().write(&mut buffer))?;
        stream.record()?.elapsed_since(&start)?;
        assert!(start.is_complete()?);
        cutensor::Handle::new(device)?;
        cusparse::Handle::new(&stream)?;
        device.pool().trim(0)
    };
    for pools in ["0", "1"] {
        Doubles::new().env("DOUBLE_POOLS", pools).run(|| {
            let context = CudaContext::new(0).unwrap();
            let theirs = context.new_stream().unwrap();
            (theirs.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)).unwrap();
            work().unwrap();
            doubles::assert_no_violations();
            // The thread has its own mode back, so the double objects to the same from cudarc.
            context.default_stream().synchronize().unwrap();
            assert!(doubles::take_violations().contains("invalidates a capture"));
            // SAFETY: the stream is capturing, and the graph is not used again.
            unsafe {
                result::stream::end_capture(theirs.cu_stream())
                    .and_then(|graph| result::graph::destroy(graph))
            }
            .unwrap();
        });
    }
}

#[test]
fn a_thread_without_a_context_is_left_without_one() {
    doubles::run(|| {
        let [stream] = streams();
        Buffer::from_slice(&stream, &[1]).unwrap();
        assert_eq!(ctx::get_current().unwrap(), None);
        let (first, second) = (stream.enqueue().unwrap(), stream.enqueue().unwrap());
        drop(first);
        assert_eq!(
            ctx::get_current().unwrap(),
            Some(stream.device().as_raw().cast())
        );
        drop(second);
        assert_eq!(ctx::get_current().unwrap(), None);
    });
}

#[test]
fn a_status_that_no_release_has_is_reported_by_its_number() {
    Doubles::new().env("DOUBLE_FAILURE", "54321").run(|| {
        let [stream] = streams();
        let event = stream.record().unwrap();
        let (outcome, _) = doubles::failing("cuEventQuery", 1, || event.is_complete());
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "cuEventQuery failed with an unknown status (54321)"
        );
    });
}

#[test]
fn a_card_without_pools_allocates_plainly_and_frees_after_every_use() {
    Doubles::new().env("DOUBLE_POOLS", "0").run(|| {
        let device = Device::new(0).unwrap();
        assert_fails!(
            Buffer::<u8>::zeroed(&Stream::new(&device).unwrap(), 1 << 40),
            Error::OutOfMemory { .. }
        );
        let pool = Pool::new(&device, Some(8)).unwrap();
        let [one, two] = [(); 2].map(|()| Stream::new(&device.with_pool(&pool).unwrap()).unwrap());
        let source = Buffer::from_slice(&one, &[1u8, 2, 3]).unwrap();
        let copies = [&one, &two]
            .map(|stream| Buffer::from_view(stream, source.view().slice(1..).unwrap()).unwrap());
        assert_fails!(Buffer::<u8>::zeroed(&one, 2), Error::PoolLimit { .. });
        drop(source);
        pool.trim(0).unwrap();
        let statistics = pool.statistics().unwrap();
        assert_eq!(
            (statistics.in_use, statistics.reserved, statistics.peak),
            (4, 4, 7)
        );
        assert_eq!(copies.map(|copy| copy.to_vec(&one).unwrap()), [[2, 3]; 2]);
        assert_eq!(doubles::count("cuMemFree_v2"), 3);
    });
}
