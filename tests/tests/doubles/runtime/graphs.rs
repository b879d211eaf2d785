//! Capture, loans and replay.

use std::panic::{self, AssertUnwindSafe};

use cuda_safe::{Buffer, Error, Graph, Loans, PinnedBuffer};
use tensor_ops_tests::assert_fails;
use tensor_ops_tests::doubles::{self, Waits};

use super::{kernel, look, streams};

#[test]
fn a_replay_sees_new_values_and_is_ordered_on_any_stream() {
    doubles::run(|| {
        let [one, two] = streams();
        let [mut source, mut target] =
            [1, 0].map(|value| Buffer::from_slice(&one, &[value]).unwrap());
        let mut graph =
            Graph::capture(one.device(), |capture| capture.copy(&source, &mut target)).unwrap();
        assert_eq!(
            (graph.node_count(), target.to_vec(&one).unwrap()),
            (1, vec![0u8])
        );
        let waits = doubles::waits(|| {
            graph
                .launch(&one, Loans::new().read(&source).write(&mut target))
                .unwrap()
        });
        assert_eq!(waits, Waits::default());
        for value in [3, 4] {
            one.fill_bytes(&mut source, value).unwrap();
            graph
                .launch(&two, Loans::new().read(&source).write(&mut target))
                .unwrap();
            assert_eq!(target.to_vec(&one).unwrap(), [value]);
        }
    });
}

#[test]
fn a_launch_needs_loans_that_cover_what_it_touches() {
    doubles::run(|| {
        let [stream] = streams();
        let [source, mut target, mut stranger] =
            [(); 3].map(|()| Buffer::<u8>::zeroed(&stream, 8).unwrap());
        let mut graph = Graph::capture(stream.device(), |capture| {
            capture.copy(source.view().slice(..4)?, target.view_mut().slice(2..6)?)
        })
        .unwrap();
        let mut launch = |loans: Loans<'_>| graph.launch(&stream, loans);
        assert_fails!(
            launch(Loans::new().write(&mut target)),
            Error::NotLent {
                access: "reads",
                bytes: 4,
                ..
            }
        );
        assert_fails!(
            launch(Loans::new().read(&source)),
            Error::NotLent {
                access: "writes",
                ..
            }
        );
        assert_fails!(
            launch(Loans::new().read(&source).read(&target)),
            Error::NotLent { .. }
        );
        assert_fails!(
            launch(Loans::new().read(&source).write(&mut stranger)),
            Error::NotLent { .. }
        );
        for short in [2..5, 3..6] {
            assert_fails!(
                launch(
                    Loans::new()
                        .read(&source)
                        .write(target.view_mut().slice(short).unwrap())
                ),
                Error::NotLent { .. }
            );
        }
        assert_eq!(doubles::count("cuGraphLaunch"), 0);
        launch(
            Loans::new()
                .read(&source)
                .write(target.view_mut().slice(2..6).unwrap()),
        )
        .unwrap();
    });
}

#[test]
fn a_graph_keeps_and_owns_what_was_dropped() {
    doubles::run(|| {
        let [one, two] = streams();
        let kernel = kernel(one.device(), "look");
        let source = Buffer::from_slice(&one, &[5u8]).unwrap();
        let mut target = Buffer::zeroed(&one, 1).unwrap();
        let mut graph = Graph::capture(one.device(), |capture| {
            let inner = Buffer::from_view(capture, &source)?;
            look(&kernel, capture, &inner)?;
            capture.with_scratch(1, |mut scratch| {
                capture.copy(&inner, &mut scratch)?;
                capture.copy(&scratch, &mut target)
            })?
        })
        .unwrap();
        drop((source, kernel));
        for stream in [&one, &two] {
            graph
                .launch(stream, Loans::new().write(&mut target))
                .unwrap();
        }
        drop(graph);
        assert_eq!(target.to_vec(&one).unwrap(), [5]);
        assert_eq!(one.device().pool().statistics().unwrap().in_use, 1);
    });
}

#[test]
fn a_capture_refuses_the_host() {
    doubles::run(|| {
        let [stream] = streams();
        let mut buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
        let mut pinned = PinnedBuffer::zeroed(stream.device(), 1).unwrap();
        let event = stream.record().unwrap();
        let mut other = Graph::capture(stream.device(), |_| Ok::<_, Error>(())).unwrap();
        let graph = Graph::capture(stream.device(), |capture| {
            for refused in [
                capture.synchronize(),
                capture.record().map(drop),
                capture.wait(&event),
                capture.upload(&[1], &mut buffer),
                capture.download(&buffer, &mut [0]),
                capture.upload_async(&mut pinned, &mut buffer),
                capture.download_async(&buffer, &mut pinned),
                other.launch(capture, Loans::new()),
            ] {
                assert_fails!(refused, Error::NotCapturable(_));
            }
            // Other streams go on working.
            stream.upload(&[1], &mut buffer)
        });
        assert_eq!(graph.unwrap().node_count(), 0);
    });
}

#[test]
fn an_error_or_a_panic_ends_the_capture_and_leaks_nothing() {
    doubles::run(|| {
        let [stream] = streams();
        let mut buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
        let mut before = doubles::live();
        before.insert("green context".into(), 1);
        for panics in [false, true] {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                Graph::capture(stream.device(), |capture| {
                    capture.copy(&Buffer::zeroed(capture, 1)?, &mut buffer)?;
                    let _open = capture.enqueue()?;
                    assert!(!panics, "on purpose");
                    Err(Error::Overflow("on purpose"))
                })
            }));
            assert_eq!(
                outcome.map(|graph| graph.is_err()).ok(),
                (!panics).then_some(true)
            );
            assert_eq!(doubles::live(), before);
        }
    });
}

#[test]
fn an_escaped_capture_stream_takes_no_more_work() {
    doubles::run(|| {
        let [stream] = streams();
        let mut buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
        let mut escaped = None;
        let mut graph = Graph::capture(stream.device(), |capture| {
            escaped = Some(capture.clone());
            capture.with_scratch(1, |scratch| capture.fill_bytes(scratch, 1))?
        })
        .unwrap();
        let escaped = escaped.unwrap();
        assert_fails!(escaped.fill_bytes(&mut buffer, 1), Error::NotCapturable(_));
        graph.launch(&stream, Loans::new()).unwrap();
        assert!(escaped.into_raw().is_err());
    });
}

#[test]
fn recapture_rebinds_and_a_failed_one_changes_nothing() {
    doubles::run(|| {
        let [stream] = streams();
        let [mut old, mut new] = [(); 2].map(|()| Buffer::<u8>::zeroed(&stream, 1).unwrap());
        let mut graph =
            Graph::capture(stream.device(), |capture| capture.fill_bytes(&mut old, 1)).unwrap();
        assert!(graph.recapture(|capture| capture.synchronize()).is_err());
        graph.launch(&stream, Loans::new().write(&mut old)).unwrap();
        assert_eq!(old.to_vec(&stream).unwrap(), [1]);

        for nodes in [1, 2] {
            graph
                .recapture(|capture| {
                    (0..nodes).try_for_each(|_| capture.fill_bytes(&mut new, nodes))
                })
                .unwrap();
            assert_fails!(
                graph.launch(&stream, Loans::new().write(&mut old)),
                Error::NotLent { .. }
            );
            graph.launch(&stream, Loans::new().write(&mut new)).unwrap();
            assert_eq!(new.to_vec(&stream).unwrap(), [nodes]);
            assert_eq!(graph.node_count(), usize::from(nodes));
            assert_eq!(
                doubles::count("cuGraphInstantiateWithFlags"),
                u64::from(nodes)
            );
        }
    });
}
