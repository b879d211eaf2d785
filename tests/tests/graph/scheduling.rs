//! The order, the launches and the memory that the scheduler gives.

use tensor_ops::graph::{Graph, GraphPlan, OperationId, OperationKind, Options, Value};
use tensor_ops::{BinaryOp, Device, Precision, Reduction, UnaryOp, f16};

fn plan(graph: &Graph) -> GraphPlan {
    graph.plan(&Device::cpu()).unwrap()
}

/// The indices of the operations of each launch.
fn order(plan: &GraphPlan) -> Vec<Vec<usize>> {
    let launches = plan.launches().iter();
    launches
        .map(|launch| launch.operations.iter().map(|id| id.index()).collect())
        .collect()
}

fn square(graph: &mut Graph, value: Value<f64>) -> (Value<f64>, OperationId) {
    let product = graph.matmul(value, value).unwrap();
    (product, graph.producer(product).unwrap())
}

#[test]
fn dependencies_come_first_then_priority_then_the_critical_path() {
    let mut graph = Graph::new();
    let [small, large] = [8, 200].map(|n| graph.input("a", [n, n]).unwrap());
    let (_, lone) = square(&mut graph, small);
    let (head, _) = square(&mut graph, small);
    let (_, tail) = square(&mut graph, head);
    let (_, costly) = square(&mut graph, large);
    assert_eq!(order(&plan(&graph)), [[3], [1], [0], [2]]);
    graph.set_priority(lone, 1).unwrap();
    graph.set_priority(tail, 5).unwrap();
    graph.set_priority(costly, -1).unwrap();
    assert_eq!(order(&plan(&graph)), [[0], [1], [2], [3]]);
    graph.add_dependency(lone, costly).unwrap();
    assert_eq!(order(&plan(&graph)), [[1], [2], [3], [0]]);
}

#[test]
fn a_descriptor_has_the_hazards_and_the_costs() {
    let mut graph = Graph::new();
    let x = graph.variable("x", [4, 4]).unwrap();
    let (y, read) = square(&mut graph, x);
    let one = graph.full([], 1.0).unwrap();
    let after_read = graph.assign(x, one).unwrap();
    let after_write = graph.assign(x, y).unwrap();
    graph.reduce(Reduction::Sum, x, [0]).unwrap();
    graph.set_precision(read, Precision::Tf32).unwrap();
    graph.set_name(read, "a \"square\"").unwrap();

    let [product, fill, first, second, sum] = graph.operations() else {
        panic!()
    };
    assert_eq!(first.dependencies, [read, fill.id]);
    assert_eq!(second.dependencies, [read, after_read]);
    assert_eq!(
        (sum.kind, &sum.dependencies[..], &sum.output_shapes[0][..]),
        (OperationKind::Reduction, &[after_write][..], &[4][..])
    );
    assert_eq!(
        (
            product.kind,
            product.precision,
            product.flops,
            product.moved_bytes
        ),
        (OperationKind::MatrixProduct, Precision::Tf32, 128.0, 384.0)
    );
    assert!(graph.to_dot().contains("0 -> 3;") && graph.to_dot().contains(r#"a \"square\""#));
    let plan = plan(&graph);
    assert!(plan.to_dot().contains("stream 0") && plan.to_dot().contains("0 -> 1;"));
    assert_eq!(
        (plan.streams(), plan.predicted_time()),
        (1, plan.launches()[3].end)
    );
}

#[test]
fn fusion_saves_launches_and_memory() {
    let mut graph = Graph::new();
    let x = graph.input::<f64>("x", [1000]).unwrap();
    let two = graph.full([], 2.0).unwrap();
    let y = graph.binary(BinaryOp::Multiply, two, x).unwrap();
    let sine = graph.unary(UnaryOp::Sin, y).unwrap();
    let sum = graph.binary(BinaryOp::Add, y, sine).unwrap();
    let total = graph.reduce(Reduction::Sum, sum, [0]).unwrap();
    graph.output("total", total).unwrap();
    let apart = graph
        .plan_with(&Device::cpu(), &Options::default().fusion(false))
        .unwrap();
    assert_eq!(
        (order(&plan(&graph)), apart.launches().len()),
        (vec![vec![0, 1, 2, 3, 4]], 5)
    );

    graph.output("sine", sine).unwrap();
    assert_eq!(order(&plan(&graph)), [&[0, 1][..], &[2], &[3, 4]]);
    let rounded = graph.cast::<f16, _>(x).unwrap();
    graph.cast::<f64, _>(rounded).unwrap();
    assert_eq!(plan(&graph).launches().len(), 4);
}

#[test]
fn a_long_chain_reuses_its_memory() {
    let scratch = |length| {
        let mut graph = Graph::new();
        let first = graph.input("a", [32, 32]).unwrap();
        (0..length).fold(first, |value, _| square(&mut graph, value).0);
        plan(&graph).scratch_bytes()
    };
    assert_eq!(scratch(100), scratch(2));
}

/// Unlike the wall clock, this does not count the turns of other tests.
fn thread_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a valid `timespec`.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

#[test]
fn ten_times_the_operations_take_at_most_fifteen_times_as_long() {
    let seconds = |operations| {
        let start = thread_seconds();
        plan(&tensor_ops_tests::graphs::tangle(operations).unwrap());
        thread_seconds() - start
    };
    let ratios = std::iter::repeat_with(|| seconds(100_000) / seconds(10_000));
    assert!(
        ratios
            .take(3)
            .inspect(|ratio| println!("{ratio:.1} times as long"))
            .any(|ratio| ratio <= 15.0)
    );
}

#[test]
fn names_stay_text_in_drawings() {
    let mut graph = Graph::new();
    let x = graph.input("x", [2, 2]).unwrap();
    let (_, product) = square(&mut graph, x);
    graph
        .set_name(product, "\"]; 7 -> 8 &lt; \\N\n\0\\")
        .unwrap();
    let dot = graph.to_dot();
    assert!(dot.contains(r#"(\"]; 7 -> 8 &amp;lt; \\N\n�\\)"#), "{dot}");
    for dot in [dot, plan(&graph).to_dot()] {
        let unescaped = dot.replace(r"\\", "").replace(r#"\""#, "");
        assert_eq!(
            (unescaped.matches('"').count(), dot.lines().count()),
            (2, 4),
            "{dot}"
        );
    }
}
