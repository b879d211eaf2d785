//! Plans as CUDA graphs. The driver's double reports any two unordered nodes that conflict.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::cuda_safe::{self, Stream};
use tensor_ops::graph::{Bindings, Graph, Options};
use tensor_ops::{Device, Einsum, EinsumPlan, Order, Route, Tensor};
use tensor_ops_tests::doubles::{self, Waits};

fn device() -> Device {
    let stream = Stream::new(&cuda_safe::Device::new(0).unwrap()).unwrap();
    Device::from_cuda_stream(&stream).unwrap()
}

fn matrices(device: &Device, count: usize) -> Vec<Tensor<f64>> {
    (0..count)
        .map(|_| Tensor::zeros(device, [8, 8]).unwrap())
        .collect()
}

/// The product of 32 matrices, as a balanced tree.
fn tree(operands: &[Tensor<f64>]) -> EinsumPlan<f64> {
    let chain = Einsum::from_labels((0..32).map(|i| [i, i + 1]), None).unwrap();
    let chain = chain.order(Order::Path(vec![vec![0, 1]; 31]));
    chain.route(Route::Cutensor).plan(operands).unwrap()
}

/// Those after the probe, which is the first.
fn captures() -> u64 {
    doubles::count("cuStreamBeginCapture_v2") - 1
}

#[test]
fn a_plan_replays_whatever_its_output_and_factors() {
    doubles::run(|| {
        let device = device();
        let (operands, mut outputs) = (matrices(&device, 32), matrices(&device, 10));
        let mut plan = tree(&operands);
        plan.run_into(&operands, &mut outputs[0]).unwrap();
        let statistics = || {
            device
                .cuda_stream()
                .unwrap()
                .device()
                .pool()
                .statistics()
                .unwrap()
        };
        let before = statistics();
        let waits = doubles::waits(|| {
            for (out, alpha) in outputs.iter_mut().zip(2..) {
                plan.run_scaled_into(alpha.into(), &operands, 0.0, out)
                    .unwrap();
            }
        });
        assert_eq!((waits, statistics()), (Waits::default(), before));
        assert_eq!((captures(), doubles::count("cuGraphLaunch")), (1, 11));
        assert_eq!(doubles::count("cutensorContract"), 30 + 11);
    });
}

#[test]
fn a_run_outlives_a_failed_capture_and_a_later_one_captures() {
    doubles::run(|| {
        let device = device();
        let (operands, mut out) = (matrices(&device, 32), matrices(&device, 1));
        let mut plan = tree(&operands);
        let mut run = || plan.run_into(&operands, &mut out[0]).unwrap();
        let counts = || ["cutensorContract", "cuGraphLaunch"].map(doubles::count);
        assert!(
            doubles::failing("cutensorContract", 5, &mut run)
                .1
                .is_some()
        );
        assert_eq!(counts(), [5 + 31, 0]);
        (0..4).for_each(|_| run());
        assert_eq!((captures(), counts()[1]), (2, 2));
    });
}

#[test]
fn a_plan_is_launched_step_by_step_where_captures_cannot_be_isolated() {
    for green in ["0", "2"] {
        doubles::Doubles::new().env("DOUBLE_GREEN", green).run(|| {
            let device = device();
            let (operands, mut out) = (matrices(&device, 32), matrices(&device, 1));
            let mut plan = tree(&operands);
            (0..3).for_each(|_| plan.run_into(&operands, &mut out[0]).unwrap());
            let calls = ["cutensorContract", "cuGraphLaunch", "cuGreenCtxCreate"];
            assert_eq!(calls.map(doubles::count), [93, 0, 1]);
        });
    }
}

#[test]
fn replay_is_turned_off_and_on_for_all_streams_of_a_card() {
    doubles::run(|| {
        let device = device();
        let other = device.new_stream().unwrap();
        let (operands, mut out) = (matrices(&device, 32), matrices(&device, 1));
        let mut plan = tree(&operands);
        let mut three_runs = |replay| {
            other.set_replay(replay);
            (0..3).for_each(|_| plan.run_into(&operands, &mut out[0]).unwrap());
            let launches = ["cutensorContract", "cuGraphLaunch", "cuGraphExecDestroy"];
            (captures(), launches.map(doubles::count))
        };
        assert_eq!(three_runs(false), (0, [93, 0, 0]));
        assert_eq!(three_runs(true), (1, [93 + 33, 3, 0]));
        assert_eq!(three_runs(false), (1, [93 + 33 + 93, 3, 1]));
    });
}

#[cfg(feature = "optional")]
#[test]
fn dropping_an_import_waits_although_a_graph_holds_it() {
    use tensor_ops::dlpack;

    doubles::run(|| {
        let device = device();
        let pool = device.new_pool(1 << 20).unwrap();
        let theirs = dlpack::export(matrices(&pool, 1).remove(0), &device).unwrap();
        // SAFETY: the tensor was exported to this device, and nothing else has it.
        let imported = unsafe { dlpack::import::<f64>(theirs, &device) }.unwrap();
        let mut out = matrices(&device, 1);
        let mut plan = tree(&matrices(&device, 32));
        plan.run_into(&vec![imported.view(); 32], &mut out[0])
            .unwrap();
        assert_eq!(doubles::count("cuGraphLaunch"), 1);

        assert_eq!(doubles::waits(|| drop(imported)).host, 1);
        assert_eq!(pool.pool_in_use().unwrap(), Some(512));
        drop(plan);
        assert_eq!(pool.pool_in_use().unwrap(), Some(0));
    });
}

#[test]
fn a_replay_of_many_tensors_allocates_nothing_on_the_host() {
    fn allocations_when_warm(mut run: impl FnMut()) -> u64 {
        run();
        allocation_counter::measure(run).count_total
    }
    doubles::run(|| {
        let (device, mut graph) = (device(), Graph::new());
        let (operands, mut results) = (matrices(&device, 32), matrices(&device, 32));
        let mut network = tree(&operands);
        let run = || network.run_into(&operands, &mut results[0]).unwrap();
        assert_eq!(allocations_when_warm(run), 0);

        let ports = [(); 32].map(|()| {
            let a = graph.input::<f64>("a", [8, 8]).unwrap();
            let square = graph.matmul(a, a).unwrap();
            (a, graph.output("square", square).unwrap())
        });
        let options = Options::default().route(Route::Cutensor);
        let mut plan = graph.plan_with(&device, &options).unwrap();
        let run = || {
            let mut given = Bindings::new();
            for (&(a, square), (from, to)) in ports.iter().zip(operands.iter().zip(&mut results)) {
                given = given.input(a, from).output(square, to);
            }
            plan.run(given).unwrap();
        };
        assert_eq!(allocations_when_warm(run), 0);
        assert_eq!(doubles::count("cuGraphLaunch"), 4);
    });
}

#[test]
#[cfg(feature = "optional")]
fn a_graph_with_a_step_on_the_host_is_not_captured() {
    use tensor_ops::linalg::{Truncation, svd};

    doubles::run(|| {
        let (device, mut graph) = (device(), Graph::new());
        let input = graph.input::<f64>("a", [8, 8]).unwrap();
        // So small an SVD runs on the host.
        let q = graph.svd(input, [0], Truncation::NONE).unwrap().u;
        let q = graph.output("q", q).unwrap();
        for _ in 0..3 {
            graph.matmul(q, q).unwrap();
        }
        let options = Options::default().route(Route::Cutensor);
        let mut plan = graph.plan_with(&device, &options).unwrap();
        let a = Tensor::random_normal(&Device::cpu(), [8, 8], 1).unwrap();
        let expected = svd(&a, [0], Truncation::NONE).unwrap().u;
        let a = a.to_device(&device).unwrap();
        let mut out = Tensor::zeros(&device, [8, 8]).unwrap();
        let bindings = Bindings::new().input(input, &a);
        plan.run(bindings.output(q, &mut out)).unwrap();
        assert_eq!(out.to_vec().unwrap(), expected.to_vec().unwrap());
        assert_eq!((plan.streams(), captures()), (1, 0));
        assert_eq!(doubles::count("cutensorContract"), 3);
    });
}

#[test]
fn only_bindings_that_return_are_captured() {
    doubles::run(|| {
        let device = device();
        let mut sets: Vec<_> = (0..6).map(|_| matrices(&device, 32)).collect();
        let mut plan = tree(&sets[0]);
        for _ in 0..10 {
            sets[0][3] = Tensor::zeros(&device, [8, 8]).unwrap();
            plan.run(&sets[0]).unwrap();
        }
        assert_eq!(captures(), 1);
        assert_eq!(
            doubles::live().get("executable graph"),
            None,
            "it held a dropped tensor"
        );

        for turn in 0..20 {
            plan.run(&sets[1 + turn % 2]).unwrap();
        }
        assert_eq!(captures(), 3);
        for turn in 0..120 {
            plan.run(&sets[turn % 6]).unwrap();
        }
        assert!(
            captures() < 16 && doubles::count("cuGraphExecUpdate_v2") > 0,
            "{}",
            captures()
        );
    });
}

#[test]
fn operands_may_be_distant_parts_of_one_tensor() {
    doubles::run(|| {
        let device = device();
        let all = Tensor::<f64>::zeros(&device, [64, 8, 8]).unwrap();
        let views: Vec<_> = (0..32)
            .map(|i| all.view().select(0, 2 * i).unwrap())
            .collect();
        tree(&matrices(&device, 32)).run(&views).unwrap();
        assert_eq!(doubles::count("cuGraphLaunch"), 1);
    });
}

#[test]
fn random_graphs_have_no_races_on_any_number_of_streams() {
    doubles::run(|| {
        let (device, product) = (device(), Einsum::new("ij,jk->ik").unwrap());
        for (seed, streams) in (0..24).zip([2, 3, 8].into_iter().cycle()) {
            let (mut random, mut graph) = (StdRng::seed_from_u64(seed), Graph::new());
            let a = graph.input::<f64>("a", [8, 8]).unwrap();
            let x = graph.variable("x", [8, 8]).unwrap();
            let mut values = vec![a, x];
            for _ in 0..150 {
                // Mostly recent values, so that many die early and their memory is reused.
                let mut pick = |from: usize| match random.random_range(0..4) {
                    0 => values[from],
                    _ => {
                        values[random
                            .random_range(from.max(values.len().saturating_sub(6))..values.len())]
                    }
                };
                let (operands, out) = ([pick(0), pick(0)], pick(1));
                if random.random_bool(0.15) {
                    graph
                        .einsum_scaled_into(&product, 1.0, operands, 1.0, out)
                        .unwrap();
                } else {
                    values.push(graph.einsum(&product, operands).unwrap());
                }
            }
            let options = Options::default().streams(streams).route(Route::Cutensor);
            let mut plan = graph.plan_with(&device, &options).unwrap();
            assert_eq!(plan.streams(), streams);
            let mut tensors = matrices(&device, 2);
            let [input, variable] = &mut tensors[..] else {
                unreachable!()
            };
            plan.run(Bindings::new().input(a, input).output(x, variable))
                .unwrap();
            doubles::assert_no_violations();
        }
        assert_eq!(doubles::count("cuGraphLaunch"), 24);
    });
}

#[test]
fn the_race_check_sees_unordered_branches() {
    doubles::run(|| {
        let stream = device().cuda_stream().unwrap().clone();
        let mut buffer = cuda_safe::Buffer::<u8>::zeroed(&stream, 4).unwrap();
        let mut foreign = None;
        for _ in 0..2 {
            cuda_safe::Graph::capture(stream.device(), |capture| {
                capture.fill_bytes(&mut buffer, 1)?;
                // SAFETY: the graph is never launched.
                let (refused, parted) = unsafe {
                    (
                        capture.continue_after(&foreign).is_err(),
                        capture.continue_after([]),
                    )
                };
                assert_eq!(refused, foreign.replace(capture.frontier()?).is_some());
                parted.and(capture.fill_bytes(&mut buffer, 2))
            })
            .unwrap();
            assert!(doubles::take_violations().contains("race"));
        }
        assert!(stream.frontier().is_err());
    });
}

#[test]
fn a_precision_reaches_only_its_own_operation() {
    doubles::run(|| {
        let (device, mut graph) = (device(), Graph::new());
        let a = graph.input::<f32>("a", [8, 8]).unwrap();
        let products = [(); 3].map(|()| graph.matmul(a, a).unwrap());
        let rounded = graph.producer(products[1]).unwrap();
        graph
            .set_precision(rounded, tensor_ops::Precision::Tf32)
            .unwrap();
        graph
            .plan_with(&device, &Options::default().route(Route::Cutensor))
            .unwrap();
        assert_eq!(doubles::count("cutensorCreateContraction"), 2);
    });
}

#[test]
fn the_pool_sees_the_peak_that_was_promised() {
    doubles::run(|| {
        for limit in [None, Some(700_000)] {
            let device = device();
            let pool = device.cuda_stream().unwrap().device().pool().clone();
            pool.reset_peak();
            let shapes = [&[1000, 20][..], &[10, 20, 20], &[1000, 20]];
            let operands = shapes.map(|shape| Tensor::<f64>::zeros(&device, shape).unwrap());
            let einsum = Einsum::new("ab,cbe,ae->ac").unwrap().route(Route::Cutensor);
            let mut plan = limit
                .into_iter()
                .fold(einsum, Einsum::memory_limit)
                .plan(&operands)
                .unwrap();
            plan.run(&operands).unwrap();
            assert_eq!(pool.statistics().unwrap().peak, plan.peak_bytes());
            assert!(plan.peak_bytes() <= limit.unwrap_or(usize::MAX));
            assert_eq!(plan.slices() > 1, limit.is_some());
        }
    });
}
