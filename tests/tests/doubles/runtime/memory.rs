//! Pools, pinned memory and scratch.

use std::mem;

use cuda_safe::{Buffer, Device, Error, PinnedBuffer, Pool, Stream};
use tensor_ops_tests::assert_fails;
use tensor_ops_tests::doubles::{self, Doubles};

use super::streams;

#[test]
fn a_pool_keeps_its_limit_and_counts() {
    doubles::run(|| {
        let device = Device::new(0).unwrap();
        let pool = Pool::new(&device, Some(1000)).unwrap();
        let stream = Stream::new(&device.with_pool(&pool).unwrap()).unwrap();
        let first = Buffer::<f64>::zeroed(&stream, 100).unwrap();
        assert_fails!(
            Buffer::<u8>::zeroed(&stream, 201),
            Error::PoolLimit {
                requested: 201,
                in_use: 800,
                limit: 1000,
                ..
            }
        );
        let _second = Buffer::<u8>::zeroed(&stream, 200).unwrap();
        drop(first);
        let counts = pool.statistics().unwrap();
        assert_eq!(
            (
                counts.in_use,
                counts.peak,
                counts.reserved,
                counts.allocations
            ),
            (200, 1000, 1000, 2)
        );

        stream.synchronize().unwrap();
        pool.trim(0).unwrap();
        pool.reset_peak();
        let counts = pool.statistics().unwrap();
        assert_eq!((counts.peak, counts.reserved), (200, 200));
        assert_eq!(device.pool().statistics().unwrap().allocations, 0);
    });
}

#[test]
fn running_out_of_memory_gives_the_sizes_and_leaves_the_device_usable() {
    Doubles::new().env("DOUBLE_MEMORY", "1000").run(|| {
        let [stream] = streams();
        let _held = Buffer::<u8>::zeroed(&stream, 600).unwrap();
        assert_fails!(
            Buffer::<u8>::zeroed(&stream, 500),
            Error::OutOfMemory {
                requested: 500,
                free: 400,
                total: 1000,
                ..
            }
        );
        assert_fails!(
            Buffer::<u8>::zeroed(&stream, isize::MAX as usize),
            Error::OutOfMemory { .. }
        );
        assert_fails!(
            Buffer::<f64>::zeroed(&stream, (1 << 61) + 1),
            Error::Overflow(_)
        );
        assert_fails!(
            PinnedBuffer::<u8>::zeroed(stream.device(), 2000),
            Error::OutOfHostMemory {
                requested: 2000,
                ..
            }
        );
        assert_eq!(stream.device().pool().statistics().unwrap().in_use, 600);
        let rest = Buffer::<u8>::zeroed(&stream, 400).unwrap();
        assert_eq!(rest.to_vec(&stream).unwrap(), [0; 400]);
    });
}

#[test]
fn copies_need_equal_lengths_and_may_be_empty() {
    doubles::run(|| {
        let [stream] = streams();
        let three = Buffer::from_slice(&stream, &[1, 2, 3]).unwrap();
        let mut two = Buffer::<i32>::zeroed(&stream, 2).unwrap();
        let mut pinned = PinnedBuffer::zeroed(stream.device(), 4).unwrap();
        assert_fails!(stream.copy(&three, &mut two), Error::LengthMismatch { .. });
        assert_fails!(stream.upload(&[1], &mut two), Error::LengthMismatch { .. });
        assert_fails!(
            stream.download(&three, &mut [0; 4]),
            Error::LengthMismatch { .. }
        );
        assert_fails!(
            stream.upload_async(&mut pinned, &mut two),
            Error::LengthMismatch { .. }
        );
        assert_fails!(
            stream.download_async(&three, &mut pinned),
            Error::LengthMismatch { .. }
        );

        let empty = Buffer::<f32>::from_slice(&stream, &[]).unwrap();
        assert!(
            Buffer::from_view(&stream, &empty)
                .unwrap()
                .to_vec(&stream)
                .unwrap()
                .is_empty()
        );
        assert!(
            PinnedBuffer::<f32>::zeroed(stream.device(), 0)
                .unwrap()
                .as_slice()
                .unwrap()
                .is_empty()
        );
    });
}

#[test]
fn pinned_copies_wait_only_when_the_host_looks() {
    doubles::run(|| {
        let [up, down] = streams();
        let mut pinned = PinnedBuffer::zeroed(up.device(), 3).unwrap();
        pinned.as_mut_slice().unwrap().copy_from_slice(&[1, 2, 3]);
        let mut sent = Buffer::<i32>::for_overwrite(&up, 3).unwrap();
        let other = Buffer::from_slice(&down, &[4, 5, 6]).unwrap();
        let waits = doubles::waits(|| {
            up.upload_async(&mut pinned, &mut sent).unwrap();
            down.download_async(&other, &mut pinned).unwrap();
        });
        assert_eq!(waits.host, 0);
        doubles::host_touches(pinned.as_slice().unwrap());
        assert_eq!(pinned.as_slice().unwrap(), [4, 5, 6]);
        assert_eq!(sent.to_vec(&down).unwrap(), [1, 2, 3]);

        // The double reports a free that does not wait for this copy.
        up.download_async(&sent, &mut pinned).unwrap();
        drop(pinned);
    });
}

#[test]
fn a_pinned_copy_is_waited_for_even_if_its_event_fails() {
    doubles::run(|| {
        let [stream] = streams();
        let mut pinned = PinnedBuffer::<u8>::zeroed(stream.device(), 3).unwrap();
        let buffer = Buffer::zeroed(&stream, 3).unwrap();
        let (result, _) = doubles::failing("cuEventRecord", 1, || {
            stream.download_async(&buffer, &mut pinned)
        });
        assert!(result.is_err());
        doubles::host_touches(pinned.as_mut_slice().unwrap());
    });
}

#[test]
fn scratch_is_reused_but_never_shared() {
    doubles::run(|| {
        let [stream] = streams();
        let address =
            |view: cuda_safe::ViewMut<'_, u8>| stream.enqueue().unwrap().write(view).unwrap();
        let first = stream.with_scratch(100, address).unwrap();
        assert_eq!(stream.with_scratch(50, address).unwrap(), first);
        assert_eq!(stream.with_scratch(50, |view| view.len()).unwrap(), 50);
        let nested = stream.with_scratch(50, |_| stream.with_scratch(50, address));
        assert_ne!(nested.unwrap().unwrap(), first);
        stream.release_scratch();
        assert_eq!(stream.device().pool().statistics().unwrap().in_use, 0);
    });
}

#[test]
fn a_buffer_keeps_its_pool_and_context() {
    doubles::run(|| {
        let [stream] = streams();
        let buffer = Buffer::from_slice(&stream, &[7]).unwrap();
        drop(stream);
        doubles::take_journal();
        drop(buffer);
        let destroyed = doubles::take_journal()
            .into_iter()
            .filter(|record| record.action == "destroy");
        let order: Vec<_> = destroyed.map(|record| record.subject).collect();
        assert_eq!(
            order,
            ["block", "pool", "green context", "stream", "context"]
        );
    });
}

#[test]
fn a_forgotten_guard_loses_no_use() {
    doubles::run(|| {
        let [one, two] = streams();
        let mut buffer = Buffer::<u8>::zeroed(&one, 8).unwrap();
        let mut work = two.enqueue().unwrap();
        let address = work.write(&mut buffer).unwrap();
        // SAFETY: the buffer holds eight bytes.
        unsafe {
            cuda_safe::cudarc::driver::sys::cuMemsetD8Async(address, 1, 8, two.as_raw().cast())
        };
        mem::forget(work);
        assert_eq!(buffer.to_vec(&one).unwrap(), [1; 8]);
    });
}
