//! Bad input gives an error that names the cause.

use tensor_ops::{Device, Einsum, Error, Tensor, einsum};

use crate::Target;
use crate::check::Case;

#[test]
fn bad_expressions_and_shapes() {
    let cases = [
        ("i1", "2x2", "'1' at position 2 is not a letter"),
        ("i.j", "2x2", "'.' at position 2 is not part of `...`"),
        ("i-j", "2x2", "'-' at position 2 is not part of `->`"),
        ("i>j", "2x2", "'>' at position 2 is not part of `->`"),
        ("i->i->i", "2", "'-' at position 5 comes after `->`"),
        ("i->i,i", "2", "',' at position 5 comes after `->`"),
        ("...i...", "2", "`...i...` has more than one ellipsis"),
        ("i->j", "2", "output label j is in no operand"),
        (
            "i,j",
            "2",
            "the expression has 2 operand(s), but 1 were given",
        ),
        (
            "ij",
            "2",
            "operand 0 has shape [2], but `ij` has 2 label(s)",
        ),
        (
            "i,j",
            "2,2x2",
            "operand 1 has shape [2, 2], but `j` has 1 label(s)",
        ),
        (
            "ij...",
            "2",
            "operand 0 has shape [2], but `ij...` has 2 label(s)",
        ),
        (
            "i,i,i",
            "1,2,3",
            "label i has extent 2 in operand 1 but 3 in operand 2",
        ),
        (
            "i,i",
            "0,2",
            "label i has extent 0 in operand 0 but 2 in operand 1",
        ),
        (
            "ii",
            "1x3",
            "label i has extent 1 in operand 0 but 3 in operand 0",
        ),
        (
            "...,...",
            "2x3,2",
            "label ... has extent 3 in operand 0 but 2 in operand 1",
        ),
    ];
    for (expression, shapes, message) in cases {
        let shapes = Case::new(expression, shapes).shapes;
        let operands: Vec<_> = shapes
            .iter()
            .map(|shape| Target::cpu().filled(shape, 0.0))
            .collect();
        let error = einsum(expression, operands).unwrap_err().to_string();
        assert!(error.contains(message), "{expression}: {error}");
    }
}

#[test]
fn no_operands() {
    let none: [Tensor<f32>; 0] = [];
    assert!(matches!(
        einsum("", &none),
        Err(Error::OperandCount {
            expected: 1,
            found: 0,
            ..
        })
    ));
    assert!(matches!(
        Einsum::from_labels::<usize>([[0]; 0], None),
        Err(Error::Expression(_))
    ));
}

#[test]
fn an_output_of_the_wrong_shape_is_left_alone() {
    let (x, mut out) = (
        Target::cpu().filled(&[2], 1.0),
        Target::cpu().filled(&[3], 7.0),
    );
    let einsum = Einsum::new("i->i").unwrap();
    for outcome in [
        einsum.run_into([&x], &mut out),
        einsum.plan([&x]).unwrap().run_into([&x], &mut out),
    ] {
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "the result has shape [2], but the output has shape [3]"
        );
    }
    assert_eq!(out.to_vec().unwrap(), [7.0; 3]);
}

#[test]
fn huge_results_are_errors() {
    let one = Target::cpu().filled(&[], 1.0);
    let long = one.view().broadcast([1 << 40]).unwrap();
    assert!(matches!(
        einsum("i,j", [&long, &long]),
        Err(Error::TooLarge(_))
    ));
    assert!(matches!(
        Tensor::<f64>::zeros(one.device(), [0, usize::MAX]),
        Err(Error::TooLarge(_))
    ));
    assert_eq!(
        einsum("i,j->", [&long, &long]).unwrap().to_vec().unwrap(),
        [(1_u128 << 80) as f64]
    );
}

#[test]
fn names() {
    assert_eq!("CPU".parse::<Device>().unwrap(), Device::cpu());
    assert_eq!("auto".parse::<Device>().unwrap(), Device::best());
    for name in ["gpu", "cuda:", "cuda:-1", ""] {
        assert!(
            matches!(name.parse::<Device>(), Err(Error::UnknownName { .. })),
            "{name}"
        );
    }
    assert!("cuda:4096".parse::<Device>().is_err());
}

#[test]
fn errors_that_a_caller_would_act_on_carry_fields() -> tensor_ops::Result<()> {
    use tensor_ops::{SparseMatrix, dot};
    use tensor_ops_tests::assert_fails;

    let cpu = Device::cpu();
    let a = Tensor::<f64>::zeros(&cpu, [2, 3])?;
    for result in [a.reverse(2).map(drop), a.sum([0, 2]).map(drop)] {
        assert!(
            matches!(result, Err(Error::AxisOutOfRange { axis: 2, shape, .. }) if shape == [2, 3])
        );
    }
    assert_fails!(
        a.select(1, 5),
        Error::IndexOutOfRange {
            axis: 1,
            index: 5,
            extent: 3,
            ..
        }
    );

    let (copy, mut b) = (Einsum::new("ij")?, Tensor::zeros(&cpu, [3, 2])?);
    for result in [
        dot(&a, &b).map(drop),
        copy.plan([&a])?.run([&b]).map(drop),
        copy.run_into([&a], &mut b),
    ] {
        let Err(Error::ShapeMismatch {
            expected, found, ..
        }) = result
        else {
            panic!("{result:?}");
        };
        assert_eq!([expected, found], [[2, 3], [3, 2]]);
    }

    let too_many_axes = Tensor::<f64>::zeros(&cpu, vec![1; 20_000]);
    assert_fails!(too_many_axes, Error::LimitExceeded { limit: 16_384, .. });
    assert_fails!(
        Einsum::new(&",".repeat(40_000)),
        Error::LimitExceeded { limit: 32_768, .. }
    );

    let triplets = SparseMatrix::from_triplets(&cpu, [2, 2], [(0, 0, 1.0), (2, 0, 1.0)]);
    let csr = SparseMatrix::from_csr(&cpu, [2, 2], &[0, 1, 2], &[0, 2], &[1.0; 2]);
    for result in [triplets, csr] {
        assert_fails!(result, Error::EntryOutOfRange { entry: 1, .. });
    }
    Ok(())
}
