//! Paths in opt_einsum's form, `ncon` labels and network files.

use tensor_ops::{Device, Einsum, Error, Order, Tensor, TensorNetwork};

use crate::{flops, operands, ordered, random_network, search};

fn chain() -> TensorNetwork {
    let einsum = Einsum::new("ab,bc,cd,de->ae").unwrap();
    TensorNetwork::new(einsum, [[2, 3], [3, 5], [5, 7], [7, 2]]).unwrap()
}

fn path(steps: &[&[usize]]) -> Order {
    Order::Path(steps.iter().map(|step| step.to_vec()).collect())
}

#[test]
fn steps_are_counted_as_opt_einsum_does() {
    let info = ordered(&chain(), path(&[&[2, 1], &[0, 2], &[0, 1]]));
    assert_eq!(info.path(), [[1, 2], [0, 2], [0, 1]]);
    assert_eq!(flops(&info), 210.0 + 84.0 + 56.0);
    assert_eq!(info.log2_size().exp2().round(), 21.0);
    let step = &info.steps()[1];
    assert_eq!(step.tensors, [0, 4]);
    assert_eq!(
        (step.terms.join(","), &*step.result),
        ("ab,bd".to_owned(), "ad")
    );

    let trace = TensorNetwork::new(Einsum::new("iij->j").unwrap(), [[3, 3, 5]]).unwrap();
    let info = ordered(&trace, Order::Auto);
    assert_eq!((info.path(), flops(&info)), (vec![vec![0]], 30.0));
}

#[test]
fn a_step_may_have_one_operand_or_many() {
    let moved = ordered(&chain(), path(&[&[0], &[0, 1], &[0, 2], &[0, 1], &[0]]));
    assert_eq!(moved.path(), [[1, 2], [1, 2], [0, 1]]);
    let split = ordered(&chain(), path(&[&[1, 2, 3], &[0, 1]]));
    assert_eq!(split.path(), [[2, 3], [1, 2], [0, 1]]);
}

#[test]
fn an_exported_path_imports_as_itself() {
    for count in [1, 2, 5, 14] {
        let network = random_network(count, count as usize, 3);
        let info = ordered(&network, search(0, 1000));
        assert_eq!(
            ordered(&network, Order::Path(info.path())).path(),
            info.path()
        );
        let einsum = network.einsum().clone().order(Order::Path(info.path()));
        assert_eq!(einsum.plan(operands(&network)).unwrap().path(), info.path());
    }
}

#[test]
fn a_bad_path_names_its_step() {
    let cases: [(&[&[usize]], &str); 5] = [
        (
            &[&[0, 1], &[0, 3]],
            "step 2 of the path, [0, 3], has position 3, but only 3",
        ),
        (
            &[&[1, 1]],
            "step 1 of the path, [1, 1], has position 1 twice",
        ),
        (&[&[0, 1], &[]], "step 2 of the path, [], is empty"),
        (
            &[&[0, 1, 2, 3], &[0, 1]],
            "step 2 of the path, [0, 1], has position 1",
        ),
        (&[&[0, 1]], "ends after 1 step(s), when 3 tensors are left"),
    ];
    let operands = operands(&chain());
    // A good path in the cache does not stand in for a bad one.
    chain().einsum().run(&operands).unwrap();
    for (steps, message) in cases {
        let network = chain().with(|einsum| einsum.order(path(steps)));
        for error in [
            network.find_path().unwrap_err(),
            network.einsum().run(&operands).unwrap_err(),
        ] {
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}

#[test]
fn ncon_traces_contracts_and_orders_the_output() {
    let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let cube = Tensor::from_slice(&Device::cpu(), [2, 2, 2], &values).unwrap();
    let ncon = Einsum::ncon([[5, 5, 1], [-2, 1, -1]]).unwrap();
    let result = ncon.run([&cube, &cube]).unwrap().to_vec().unwrap();
    assert_eq!(result, [38.0, 110.0, 56.0, 128.0]);
}

#[test]
fn ncon_does_not_broadcast() {
    let zeros = |shape| Tensor::<f64>::zeros(&Device::cpu(), shape).unwrap();
    let ncon = Einsum::ncon([[-1, 1], [1, -2]]).unwrap();
    for shapes in [[[2, 8], [1, 3]], [[2, 1], [8, 3]], [[2, 0], [1, 3]]] {
        let operands = shapes.map(zeros);
        for outcome in [
            ncon.run(&operands).map(drop),
            ncon.plan(&operands).map(drop),
            TensorNetwork::new(ncon.clone(), shapes).map(drop),
        ] {
            let expected = [shapes[0][1], shapes[1][0]];
            assert!(
                matches!(outcome, Err(Error::ExtentMismatch { extents, .. }) if extents == expected)
            );
        }
    }
    assert_eq!(
        ncon.run([[2, 1], [1, 3]].map(zeros)).unwrap().shape(),
        [2, 3]
    );
}

#[test]
fn networks_are_read_as_they_are_published() {
    for text in [
        r#"{"einsum": {"ixs": [[1,2],[2,3]], "iy": [1,3]}, "size": {"1": 2, "2": 3, "3": 4}}"#,
        r#"{"ixs": [["a","b"],["b","c"]], "iy": ["a","c"], "size_dict": {"a": 2, "b": 3, "c": 4}}"#,
        r#"{"format_string": "ab,bc->ac", "shapes": [[2,3],[3,4]], "paths": {"opt_size": 1}}"#,
        r#"{"eq": "aÀ,Àc", "shapes": [[2,3],[3,4.0]], "path": [[0,1]], "size": 24, "output": "ac"}"#,
        r#"{"inputs": [[1,2],[2,3]], "output": [1,3], "sizes": {"1": 2, "2": 3, "3": 4},
            "einsum": "ab,bc", "size": 2, "shapes": "none", "eq": 0, "path": null}"#,
    ] {
        let network = TensorNetwork::from_json(text).unwrap();
        assert_eq!(network.shapes(), [[2, 3], [3, 4]], "{text}");
        assert_eq!(network.output_shape().unwrap(), [2, 4]);
        assert_eq!(flops(&network.find_path().unwrap()), 48.0);
    }
    for (text, message) in [
        ("{}", "`inputs`, `einsum` or `format_string`"),
        (r#"{"eq": "a"}"#, "missing field `shapes`"),
        (r#"{"eq": "a", "eq": "b"}"#, "duplicate field `eq`"),
        (
            r#"{"eq": "a,a", "shapes": [[2],[3]]}"#,
            "label a has extent 2",
        ),
        (
            r#"{"einsum": {"ixs": [[1]], "iy": []}}"#,
            "missing field `sizes`",
        ),
    ] {
        let error = TensorNetwork::from_json(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn bad_ncon_labels_are_named() {
    for (labels, message) in [
        ([[-1, 1], [2, -2]], "[1] must occur twice, but occurs 1"),
        ([[1, 1], [1, -1]], "[1] must occur twice, but occurs 3"),
        ([[-1, 1], [1, -1]], "[-1] must occur once, but occurs 2"),
        (
            [[-1, 1], [1, -3]],
            "[-3] leaves a gap in the output, which lacks [-2]",
        ),
        ([[-1, 0], [0, -2]], "[0] is neither"),
    ] {
        let error = Einsum::ncon(labels).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn json_labels_are_numbers_or_names() {
    let text = r#"{"note": 1, "inputs": [["left", -1], [-1, 2], ["2"]], "output": ["left"],
        "size_dict": {"left": 2, "-1": 3.0, "2": "4", "unused": 9}, "path": [[0, 1], [0, 1]]}"#;
    let network = TensorNetwork::from_json(text).unwrap();
    assert_eq!(network.shapes(), [vec![2, 3], vec![3, 4], vec![4]]);
    let info = network.find_path().unwrap();
    assert_eq!(info.steps()[0].terms, ["left -1", "-1 2"]);
}

#[test]
fn bad_json_names_the_cause() {
    for (inputs, output, sizes, message) in [
        (
            "[[1], [2]]",
            "[]",
            r#""1": 2"#,
            "label `2` of operand 1 is not in `sizes`",
        ),
        (
            "[[1]]",
            "[3]",
            r#""1": 2"#,
            "output label `3` is in no operand",
        ),
        ("[[1]]", "[]", r#""1": 2.5"#, "not `2.5` at line 1"),
        ("[[1]]", "[]", r#""1": -2"#, "not `-2` at line 1"),
        (
            "[[null]]",
            "[]",
            "",
            "invalid type: null, expected a number or a string",
        ),
        (
            "[[1]]",
            "[]",
            r#""1": 2, "1": 3"#,
            "label `1` has both extent 2 and extent 3",
        ),
        (
            "[[1]]",
            "[]",
            r#""1": NaN"#,
            "it is not valid JSON: expected value at line 1",
        ),
        ("[]", "[]", "", "at least one operand"),
    ] {
        let text = format!(r#"{{"inputs": {inputs}, "output": {output}, "sizes": {{{sizes}}}}}"#);
        let error = TensorNetwork::from_json(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
