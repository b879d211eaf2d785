//! Formulas, reductions, constructors and printing.

use tensor_ops::graph::{Bindings, Graph};
use tensor_ops::{
    BinaryOp, Complex32, Complex64, Device, Element, Expr, Reduction, Result, Tensor, UnaryOp,
    concatenate, dot, f16, norm,
};

use crate::{assert_refused, counting, distance, tensor};

crate::on_every_device!(
    arithmetic_broadcasts_over_views,
    reductions_take_any_axes,
    empty_and_repeated_axes_reduce,
    the_greatest_keeps_nan,
    updates_work_in_place,
    types_mix,
    real_and_complex_need_no_cast,
    real_functions_stay_real_in_a_complex_formula,
    scalars_stay_on_the_device,
    constructors_and_concatenation,
    mistakes_are_named,
    plans_ignore_the_values_of_scalars,
    printing_is_readable,
    a_graph_gives_the_same,
);

fn arithmetic_broadcasts_over_views(device: &Device) -> Result<()> {
    let (a, column) = (
        counting(device, &[2, 3]),
        tensor(device, &[2, 1], &[1.0, 2.0]),
    );
    let backwards = a.view().reverse(1)?;
    assert_eq!(
        (&backwards + &column).eval()?.to_vec()?,
        [3.0, 2.0, 1.0, 7.0, 6.0, 5.0]
    );
    assert_eq!(
        (&column - &a).eval()?.to_vec()?,
        [1.0, 0.0, -1.0, -1.0, -2.0, -3.0]
    );
    assert_eq!(
        (&a * &a).eval()?.to_vec()?,
        [0.0, 1.0, 4.0, 9.0, 16.0, 25.0]
    );
    assert_eq!((&column + 0.5).eval()?.to_vec()?, [1.5, 2.5]);
    assert_eq!(
        (1.0 - -&a / &column).eval()?.to_vec()?,
        [1.0, 2.0, 3.0, 2.5, 3.0, 3.5]
    );
    let small = a
        .expr()
        .binary(BinaryOp::Less, 2.0)
        .choose(&column, f64::INFINITY);
    assert_eq!(small.eval()?.to_vec()?[..3], [1.0, 1.0, f64::INFINITY]);
    Ok(())
}

fn reductions_take_any_axes(device: &Device) -> Result<()> {
    let a = counting(device, &[2, 3, 2]);
    assert_eq!(a.expr().sum([2, 0])?.to_vec()?, [14.0, 22.0, 30.0]);
    assert_eq!(a.expr().product(1)?.to_vec()?, [0.0, 15.0, 480.0, 693.0]);
    assert_eq!((-&a).max(..)?.shape(), [0; 0]);
    let mut out = Tensor::zeros(device, [2])?;
    (&a - 20.0).reduce_into(Reduction::Max, [1, 2], out.view_mut().reverse(0)?)?;
    assert_eq!(out.to_vec()?, [-9.0, -15.0]);
    let long = counting(device, &[300_001]);
    assert_eq!((&long + 7.0).min(..)?.item()?, 7.0);
    Ok(())
}

fn empty_and_repeated_axes_reduce(device: &Device) -> Result<()> {
    let none = Tensor::<f32>::zeros(device, [2, 0])?;
    assert_eq!(none.expr().sum(1)?.to_vec()?, [0.0; 2]);
    assert_eq!(none.expr().product(..)?.item()?, 1.0);
    assert_eq!(none.expr().exp().max(0)?.shape(), [0]);
    assert_refused(none.expr().max(1), "no elements to compare");
    let pair = tensor(device, &[2], &[-2.0, 3.0]);
    let repeated = pair.view().broadcast([3, 2])?;
    assert_eq!(repeated.expr().sum(0)?.to_vec()?, [-6.0, 9.0]);
    assert!(
        distance(
            repeated.expr().product(0)?,
            tensor(device, &[2], &[-8.0, 27.0])
        )? < 1e-13
    );
    assert_eq!(repeated.expr().min(..)?.item()?, -2.0);
    Ok(())
}

fn the_greatest_keeps_nan(device: &Device) -> Result<()> {
    let a = tensor(device, &[3, 2], &[f32::NAN, 1.0, 2.0, f32::NAN, -3.0, -4.0]);
    let nans = |a: Tensor<f32>| {
        a.to_vec()
            .map(|values| Vec::from_iter(values.into_iter().map(f32::is_nan)))
    };
    assert_eq!(nans(a.expr().max(1)?)?, [true, true, false]);
    assert_eq!(nans(a.expr().relu().min(1)?)?, [true, true, false]);
    Ok(())
}

fn updates_work_in_place(device: &Device) -> Result<()> {
    let (mut a, row) = (
        counting(device, &[2, 2]),
        tensor(device, &[2], &[10.0, 20.0]),
    );
    a.update(|a| a.clone() * a + &row)?;
    assert_eq!(a.to_vec()?, [10.0, 21.0, 14.0, 29.0]);
    a.view_mut().select(1, 0)?.axpy(-0.5, &row)?;
    a.view_mut().select(1, 1)?.assign(7.0)?;
    assert_eq!(a.to_vec()?, [5.0, 7.0, 4.0, 7.0]);
    Ok(())
}

fn types_mix(device: &Device) -> Result<()> {
    let real = tensor(device, &[2], &[f16::from_f32(2.0), f16::from_f32(-1.0)]);
    let complex = tensor(device, &[2], &[Complex32::new(3.0, 4.0), Complex32::I]);
    let conjugate = complex.view().conj();
    assert_eq!(
        (&conjugate * real.expr().cast::<f32>()).eval()?.to_vec()?,
        [Complex32::new(6.0, -8.0), Complex32::I]
    );
    assert_eq!(complex.expr().abs().eval()?.to_vec()?, [5.0, 1.0]);
    assert_eq!(
        (complex.expr().cast::<f64>() * complex.expr().cast::<f64>())
            .sum(..)?
            .item()?,
        9.0
    );
    let tiny = tensor(device, &[], &[Complex32::new(3e-30, 4e-30)]);
    assert!(((&tiny / &tiny.view()).eval()?.item()? - 1.0).norm() < 1e-6);
    Ok(())
}

fn real_and_complex_need_no_cast(device: &Device) -> Result<()> {
    let z = |re, im| Complex64::new(re, im);
    let real = tensor(device, &[2, 1], &[2.0, -1.0]);
    let complex = tensor(device, &[2], &[z(3.0, 4.0), z(0.0, 1.0)]);
    let product = [z(6.0, 8.0), z(0.0, 2.0), z(-3.0, -4.0), z(0.0, -1.0)];
    assert_eq!((&real * &complex).eval()?.to_vec()?, product);
    assert_eq!((&complex / (1.0 / &real)).eval()?.to_vec()?, product);
    let single = tensor(device, &[], &[2.0_f32]);
    assert_eq!(
        (&single - Complex32::I).eval()?.item()?,
        Complex32::new(2.0, -1.0)
    );
    Ok(())
}

fn real_functions_stay_real_in_a_complex_formula(device: &Device) -> Result<()> {
    let (x, z) = (
        tensor(device, &[2], &[4.0, -4.0]),
        tensor(device, &[], &[Complex64::I]),
    );
    let power = |exponent| x.expr().binary(BinaryOp::Power, exponent);
    for (real, expected) in [
        (x.expr().sqrt(), [2.0, f64::NAN]),
        (x.expr().ln() + &x, [4.0_f64.ln() + 4.0, f64::NAN]),
        ((z.expr().abs() * &x).sqrt(), [2.0, f64::NAN]),
        (x.expr().sqrt() * z.expr().abs(), [2.0, f64::NAN]),
        (power(0.5), [2.0, f64::NAN]),
        (power(3.0), [64.0, -64.0]),
    ] {
        for (found, expected) in (&z * real).eval()?.to_vec()?.into_iter().zip(expected) {
            let close = found.re == 0.0 && (found.im - expected).abs() < 1e-12;
            assert!(
                if expected.is_nan() {
                    found.is_nan()
                } else {
                    close
                },
                "{found}, not {expected}i"
            );
        }
    }
    let root = x.expr().cast::<Complex64>().sqrt().eval()?;
    assert_eq!(root.to_vec()?[1], 2.0 * Complex64::I);
    Ok(())
}

fn scalars_stay_on_the_device(device: &Device) -> Result<()> {
    let x = tensor(device, &[2], &[Complex64::new(0.0, 3.0), 4.0.into()]);
    let mut y = tensor(device, &[2], &[Complex64::ONE; 2]);
    let (product, length) = (dot(&x, &y)?, norm(&x)?);
    assert_eq!(
        (product.item()?, length.item()?),
        (Complex64::new(4.0, -3.0), 5.0)
    );
    y.axpy(&product, &x)?;
    assert_eq!(
        y.to_vec()?,
        [Complex64::new(10.0, 12.0), Complex64::new(17.0, -12.0)]
    );
    assert_eq!(norm(tensor(device, &[2], &[3.0_f32, 4.0]))?.item()?, 5.0);
    assert_eq!(
        norm(Tensor::full(device, [4], f16::from_f32(300.0))?)?
            .item()?
            .to_f32(),
        600.0
    );
    Ok(())
}

fn constructors_and_concatenation(device: &Device) -> Result<()> {
    let identity = Tensor::<f64>::identity(device, 2)?;
    let (a, none) = (counting(device, &[3, 2]), Tensor::zeros(device, [2, 0])?);
    let joined = concatenate([identity.view(), none.view(), a.view().permute([1, 0])?], 1)?;
    assert_eq!(
        joined.to_vec()?,
        [1.0, 0.0, 0.0, 2.0, 4.0, 0.0, 1.0, 1.0, 3.0, 5.0]
    );
    assert_refused(concatenate([&identity, &a], 1), "not [[2, 2], [3, 2]]");
    assert_refused(concatenate([&a], 2), "axis 2");
    assert_refused(concatenate::<&Tensor<f64>>([], 0), "not []");
    Ok(())
}

fn mistakes_are_named(device: &Device) -> Result<()> {
    let (mut a, b) = (counting(device, &[2]), counting(device, &[3]));
    assert_refused((&a + &b).eval(), "broadcast shapes [[2], [3]]");
    assert_refused(a.assign(&b), "cannot broadcast shape [3] to [2]");
    assert_refused(dot(&a, &b), "equal shapes");
    assert_refused(a.expr().sum([0, 0]), "[0, 0] are not distinct axes");
    assert_refused(a.expr().sum(1), "no axis 1 in shape [2]");
    assert_refused(
        b.expr().reduce_into(Reduction::Sum, 0, &mut a),
        "the output has shape [2]",
    );
    let sparse = tensor_ops::SparseMatrix::from_triplets(device, [2, 2], [(0, 1, 1.0)])?;
    assert_refused((&a + &sparse).eval(), "no sparse matrix");
    assert_refused(a.item(), "exactly one element");
    assert_refused(Expr::scalar(1.0).eval(), "no device");
    assert_refused(
        a.expr().cast::<Complex64>().relu().eval(),
        "relu is not defined for complex",
    );
    assert_refused(
        a.expr().cast::<Complex64>().max(..),
        "max is not defined for complex",
    );
    a.update(|old| {
        assert_refused((old.clone() + &b).sum(..), "`update`");
        old
    })
}

fn plans_ignore_the_values_of_scalars(device: &Device) -> Result<()> {
    let device = device.new_stream()?;
    let a = tensor(&device, &[2], &[1.0, 2.0]);
    for factor in [2.0, 3.0] {
        assert_eq!((&a * factor).eval()?.to_vec()?, [factor, 2.0 * factor]);
    }
    assert_eq!(
        (
            device.cache_statistics().misses,
            device.cache_statistics().hits
        ),
        (1, 1)
    );
    Ok(())
}

fn a_graph_gives_the_same(device: &Device) -> Result<()> {
    let a = counting(device, &[2, 3]);
    let repeated = a.view().broadcast([4, 2, 3])?;
    let eager = repeated.expr().choose(1.0 / &repeated, -1.0).sum([0, 2])?;

    let mut graph = Graph::new();
    let (input, otherwise) = (graph.input("a", [2, 3])?, graph.full([], -1.0)?);
    let repeated = graph.broadcast(input, [4, 2, 3])?;
    let reciprocal = graph.unary(UnaryOp::Reciprocal, repeated)?;
    let chosen = graph.choose(repeated, reciprocal, otherwise)?;
    let sum = graph.reduce(Reduction::Sum, chosen, [0, 2])?;
    let (sum, mut replayed) = (graph.output("sum", sum)?, Tensor::zeros(device, [2])?);
    graph
        .plan(device)?
        .run(Bindings::new().input(input, &a).output(sum, &mut replayed))?;
    assert_eq!(eager.to_vec()?[0], 2.0);
    assert!(distance(eager, replayed)? < 1e-14);
    Ok(())
}

fn printing_is_readable(device: &Device) -> Result<()> {
    let a = tensor(device, &[2, 2], &[0.1_f32, -20.0, 3.0, 4.5]);
    assert_eq!(a.to_string(), "[[  0.1, -20.0],\n [  3.0,   4.5]]");
    assert_eq!(
        format!("{:.2}", tensor(device, &[], &[Complex64::new(1.0, -2.0)])),
        "1.00-2.00i"
    );
    assert_eq!(
        format!("{:.0}", counting(device, &[2000])),
        "[   0,    1,    2, ..., 1997, 1998, 1999]"
    );
    Ok(())
}

#[test]
fn printing_stops_when_there_are_many_short_axes() {
    let text = counting(&Device::cpu(), &[2; 14]).to_string();
    assert!(text.contains("1295.0") && !text.contains("1296.0") && text.ends_with("...]"));
}

type Function<'f, T> = dyn for<'a> Fn(&'a Tensor<T>, &'a Tensor<T>) -> Expr<'a, T> + 'f;

fn functions_differ<T: Element>(tolerance: f64) -> Result<Vec<String>> {
    let (cpu, gpu) = (Device::cpu(), Device::cuda(0)?.new_stream()?);
    let [x, y] =
        [0, 1].map(|seed| (&Tensor::<T>::random_uniform(&cpu, [999], seed)? * 0.8 + 0.1).eval());
    let (x, y) = (x?, y?);
    let operands = [(x.to_device(&gpu)?, y.to_device(&gpu)?), (x, y)];
    let real = !T::DTYPE.is_complex();
    let mut faults = Vec::new();
    let mut compare = |name: String, apply: &Function<T>| {
        let [actual, expected] = operands.each_ref().map(|(x, y)| apply(x, y).eval());
        match actual.and_then(|actual| distance(actual, expected?)) {
            Ok(gap) if gap <= tolerance => {}
            outcome => faults.push(format!("{name} in {}: {outcome:?}", T::DTYPE)),
        }
    };
    for &op in UnaryOp::ALL.iter().filter(|op| real || op.takes_complex()) {
        compare(op.to_string(), &|x, _| x.expr().unary(op));
    }
    for &op in BinaryOp::ALL
        .iter()
        .filter(|op| op.takes_floats() && (real || op.takes_complex()))
    {
        compare(op.to_string(), &|x, y| x.expr().binary(op, y));
    }
    Ok(faults)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_every_function_matches_the_cpu() {
    let faults = std::thread::scope(|scope| {
        let threads = [
            scope.spawn(|| functions_differ::<f32>(1e-5)),
            scope.spawn(|| functions_differ::<f64>(1e-13)),
            scope.spawn(|| functions_differ::<Complex32>(2e-5)),
        ];
        threads
            .map(|thread| thread.join().unwrap().unwrap())
            .concat()
    });
    assert!(faults.is_empty(), "{faults:#?}");
}
