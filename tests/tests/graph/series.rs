//! Random numbers and ranges, which a graph makes anew in every run.

use tensor_ops::graph::{Bindings, Graph, OperationKind};
use tensor_ops::{BinaryOp, Complex32, Device, Tensor};

use crate::assert_close;

crate::on_both!(each_run_draws_anew_and_the_seed_fixes_all, ranges_replay);

fn each_run_draws_anew_and_the_seed_fixes_all(device: &Device) {
    let mut graph = Graph::new();
    let [first, twin] = [(); 2].map(|()| graph.random_normal::<f64>([3, 5], 7).unwrap());
    let sum = graph.binary(BinaryOp::Add, first, twin).unwrap();
    let sum = graph.output("sum", sum).unwrap();
    let uniform = graph.random_uniform([4], 8).unwrap();
    let uniform = graph.output("uniform", uniform).unwrap();
    graph.random_normal::<f32>([0, 2], 9).unwrap();
    assert_eq!(graph.operations()[0].kind, OperationKind::Random);

    let three_runs = |device: &Device| {
        let mut plan = graph.plan(device).unwrap();
        let mut sums = Tensor::zeros(device, [3, 5]).unwrap();
        let mut values = Tensor::<Complex32>::zeros(device, [4]).unwrap();
        [(); 3].map(|()| {
            let bindings = Bindings::new().output(sum, &mut sums);
            plan.run(bindings.output(uniform, &mut values)).unwrap();
            (sums.to_vec().unwrap(), values.to_vec().unwrap())
        })
    };
    let (runs, cpu) = (three_runs(device), Device::cpu());
    let normal = Tensor::<f64>::random_normal(&cpu, [3, 5], 7).unwrap();
    let uniform = Tensor::random_uniform(&cpu, [4], 8).unwrap();
    let doubled = (&normal * 2.0).eval().unwrap().to_vec().unwrap();
    assert_close(&runs[0].0, &doubled, "the first run");
    assert_eq!(runs[0].1, uniform.to_vec().unwrap());
    assert!(runs[0].0 != runs[1].0 && runs[1].0 != runs[2].0 && runs[1].1 != runs[2].1);
    for (own, host) in runs.iter().zip(three_runs(&cpu)) {
        assert_close(&own.0, &host.0, "normal numbers");
        assert_eq!(own.1, host.1);
    }
}

fn ranges_replay(device: &Device) {
    let mut graph = Graph::new();
    let identity = graph.identity::<f64>(3).unwrap();
    let counted = graph.arange(1.0, 4.0, 1.0).unwrap();
    let spaced = graph.linspace::<f64>(0.0, 1.0, 3).unwrap();
    let same = graph.matmul(identity, counted).unwrap();
    let sum = graph.binary(BinaryOp::Add, same, spaced).unwrap();
    let sum = graph.output("sum", sum).unwrap();
    let mut plan = graph.plan(device).unwrap();
    let mut out = Tensor::zeros(device, [3]).unwrap();
    for _ in 0..4 {
        out.assign(f64::NAN).unwrap();
        plan.run(Bindings::new().output(sum, &mut out)).unwrap();
        assert_eq!(out.to_vec().unwrap(), [1.0, 2.5, 4.0]);
    }
}
