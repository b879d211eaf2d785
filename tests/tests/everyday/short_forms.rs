//! The forms that keep a program as short as its twin in Python.

use tensor_ops::graph::{Bindings, Graph};
use tensor_ops::{
    BinaryOp, Complex64, Device, Einsum, Reduction, Result, SparseMatrix, Tensor, concatenate,
    einsum, norm,
};

use crate::{assert_refused, counting, tensor};

crate::on_every_device!(
    a_tensor_is_replaced_by_a_formula_over_it,
    formulas_take_results_views_and_complex_numbers,
    tensors_have_the_methods_of_views_and_formulas,
    a_tuple_mixes_kinds_of_operand,
    reductions_keep_their_axes_and_take_means,
    a_graph_keeps_axes_and_takes_means,
);

fn z(re: f64, im: f64) -> Complex64 {
    Complex64::new(re, im)
}

fn a_tensor_is_replaced_by_a_formula_over_it(device: &Device) -> Result<()> {
    let mut t = tensor(device, &[2], &[3.0, 4.0]);
    t = (&t * 2.0).eval()?;
    assert_eq!(t.to_vec()?, [6.0, 8.0]);
    t = (&t / norm(&t)?).eval()?;
    t = (t.reverse(0)? - 1.0).abs().eval()?;
    assert_eq!(t.to_vec()?, [1.0 - 0.8, 1.0 - 0.6]);
    Ok(())
}

fn formulas_take_results_views_and_complex_numbers(device: &Device) -> Result<()> {
    let (a, b) = (
        tensor(device, &[2], &[4.0, 6.0]),
        tensor(device, &[2], &[1.0, 2.0]),
    );
    assert_eq!(norm(&a - &b)?.item()?, 5.0);
    let w = tensor(device, &[2], &[z(0.0, 3.0), z(4.0, 0.0)]);
    assert_eq!(
        (&w / norm(&w)?).eval()?.to_vec()?,
        [z(0.0, 0.6), z(0.8, 0.0)]
    );
    assert_eq!(
        (Complex64::I * &w).eval()?.to_vec()?,
        [z(-3.0, 0.0), z(0.0, 4.0)]
    );
    assert_eq!(
        (Complex64::I - &b).eval()?.to_vec()?,
        [z(-1.0, 1.0), z(-2.0, 1.0)]
    );
    assert_eq!((w.conj() * &w).sum(..)?.item()?, z(25.0, 0.0));
    assert_eq!((a.sum(0)? - b.reverse(0)?).eval()?.to_vec()?, [8.0, 9.0]);
    Ok(())
}

fn tensors_have_the_methods_of_views_and_formulas(device: &Device) -> Result<()> {
    let a = counting(device, &[2, 3]);
    assert_eq!(a.permute([1, 0])?.to_vec()?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(a.slice(1, .., 2)?.diagonal(0, 1)?.to_vec()?, [0.0, 5.0]);
    assert_eq!(a.select(0, 1)?.product(0)?.item()?, 60.0);
    assert_eq!(
        a.broadcast([2, 2, 3])?.sum([0, 1])?.to_vec()?,
        [6.0, 10.0, 14.0]
    );
    assert_eq!(a.cast::<f32>().min(1)?.to_vec()?, [0.0, 3.0]);

    let x = tensor(device, &[], &[0.25_f64]);
    let found = [
        x.sqrt(),
        x.exp(),
        x.ln(),
        x.sin(),
        x.cos(),
        x.tanh(),
        x.sigmoid(),
        x.relu(),
    ];
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let right = [
        f64::sqrt,
        f64::exp,
        f64::ln,
        f64::sin,
        f64::cos,
        f64::tanh,
        sigmoid,
        f64::abs,
    ];
    for (formula, function) in found.iter().zip(right) {
        assert!(
            (formula.eval()?.item()? - function(0.25)).abs() < 1e-15,
            "{formula:?}"
        );
    }

    let w = tensor(device, &[2], &[z(3.0, 4.0), z(0.0, std::f64::consts::PI)]);
    assert_eq!(w.conj().to_vec()?[0], z(3.0, -4.0));
    assert_eq!(w.abs().max(0)?.item()?, 5.0);
    assert_eq!(w.sum(0)?.item()?.re, 3.0);
    assert!((w.exp().eval()?.to_vec()?[1] + 1.0).norm() < 1e-15);
    Ok(())
}

fn a_tuple_mixes_kinds_of_operand(device: &Device) -> Result<()> {
    let a = counting(device, &[2, 2]);
    assert_eq!(einsum("ij,ij", (&a, a.permute([1, 0])?))?.item()?, 13.0);
    let swap = SparseMatrix::from_triplets(device, [2, 2], [(0, 1, 1.0), (1, 0, 1.0)])?;
    let operands = || Ok::<_, tensor_ops::Error>((&swap, &a, a.select(0, 1)?));
    let mut plan = Einsum::new("ij,jk,k->i")?.plan(operands()?)?;
    assert_eq!(plan.run(operands()?)?.to_vec()?, [13.0, 3.0]);
    let joined = concatenate((a.reverse(0)?, &a), 1)?;
    assert_eq!(joined.to_vec()?, [2.0, 3.0, 0.0, 1.0, 0.0, 1.0, 2.0, 3.0]);
    Ok(())
}

fn reductions_keep_their_axes_and_take_means(device: &Device) -> Result<()> {
    let a = counting(device, &[2, 3]);
    for (found, shape, values) in [
        (a.sum_keep(1)?, &[2, 1][..], &[3.0, 12.0][..]),
        (a.product_keep(0)?, &[1, 3], &[0.0, 4.0, 10.0]),
        (a.max_keep(..)?, &[1, 1], &[5.0]),
        ((-&a).min_keep(1)?, &[2, 1], &[-2.0, -5.0]),
        (a.mean_keep(0)?, &[1, 3], &[1.5, 2.5, 3.5]),
        (a.mean(1)?, &[2], &[1.0, 4.0]),
        ((&a * 2.0).mean(..)?, &[], &[5.0]),
    ] {
        assert_eq!((found.shape(), &found.to_vec()?[..]), (shape, values));
    }
    assert_eq!(
        (&a - a.max_keep(1)?).eval()?.to_vec()?,
        [-2.0, -1.0, 0.0].repeat(2)
    );
    assert!(a.slice(0, ..0, 1)?.mean(..)?.item()?.is_nan());
    assert_refused(a.mean_keep(2), "no axis 2 in shape [2, 3]");
    Ok(())
}

fn a_graph_keeps_axes_and_takes_means(device: &Device) -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input("x", [2, 3])?;
    let (means, greatest) = (
        graph.mean_keep(x, 1)?,
        graph.reduce_keep(Reduction::Max, x, 0)?,
    );
    let product = graph.binary(BinaryOp::Multiply, means, greatest)?;
    let y = graph.mean(product, 0).and_then(|y| graph.output("y", y))?;
    let (a, mut out) = (counting(device, &[2, 3]), Tensor::zeros(device, [3])?);
    graph
        .plan(device)?
        .run(Bindings::new().input(x, &a).output(y, &mut out))?;
    assert_eq!(out.to_vec()?, [7.5, 10.0, 12.5]);
    Ok(())
}
