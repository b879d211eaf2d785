//! Norms at the ends of the range, casts, and values that are not finite. Each case runs as a
//! formula and as a graph, small and padded, since tiny shapes take other kernels.

use tensor_ops::BinaryOp::{Add, Equal, Multiply};
use tensor_ops::graph::{Bindings, Graph, Options, Value};
use tensor_ops::{
    Complex32, Complex64, Device, Element, Reduction, Result, Route, Tensor, bf16, f16, norm,
};

use crate::tensor;

crate::on_every_device!(
    norms_neither_overflow_nor_underflow,
    norms_of_many_elements_and_of_views_keep_their_range,
    norms_keep_what_is_not_finite,
    half_reductions_overflow_only_if_their_results_do,
    a_later_cast_changes_no_earlier_step,
    no_cast_is_skipped,
    zero_times_nan_or_infinity_is_nan,
    complex_infinities_add_part_by_part,
);

const INF: f64 = f64::INFINITY;
const LENGTHS: [usize; 2] = [2, 70_002];

/// A vector that starts with `head`, and goes on with zeros.
fn padded<T: Element>(device: &Device, head: &[Complex64], len: usize) -> Tensor<T> {
    let mut values: Vec<T> = head.iter().copied().map(T::from_complex).collect();
    values.resize(len, T::from_complex(Complex64::ZERO));
    tensor(device, &[len], &values)
}

/// The eager result, and then that of the graph which `build` makes of `x`, on each route.
fn results<T: Element, U: Element>(
    eager: Result<Tensor<U>>,
    x: &Tensor<T>,
    build: impl FnOnce(&mut Graph, Value<T>) -> Result<Value<U>>,
) -> Result<Vec<Vec<U>>> {
    let (mut graph, mut results) = (Graph::new(), vec![eager?.to_vec()?]);
    let input = graph.input("x", x.shape())?;
    let output = build(&mut graph, input).and_then(|value| graph.output("y", value))?;
    let routes = [Route::Auto, Route::Cutensor, Route::Generated];
    for &route in &routes[..if x.device().is_cpu() { 1 } else { 3 }] {
        let mut y = Tensor::zeros(x.device(), graph.shape(output)?)?;
        let mut plan = graph.plan_with(x.device(), &Options::default().route(route))?;
        plan.run(Bindings::new().input(input, x).output(output, &mut y))?;
        results.push(y.to_vec()?);
    }
    Ok(results)
}

/// Every result starts with these values. They are compared as text, in which NaN equals NaN.
#[track_caller]
fn assert_start<U: Element>(results: Vec<Vec<U>>, right: &[U]) {
    for (way, found) in results.iter().enumerate() {
        let found = &found[..right.len()];
        assert_eq!(format!("{found:?}"), format!("{right:?}"), "way {way}");
    }
}

fn norms<T: Element>(x: &Tensor<T>) -> Result<Vec<f64>> {
    let found = results(norm(x), x, Graph::norm)?;
    Ok(found.iter().map(|norm| norm[0].to_complex().re).collect())
}

fn norms_neither_overflow_nor_underflow(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, scales: &[f64], tolerance: f64) -> Result<()> {
        let unit = if T::DTYPE.is_complex() {
            Complex64::I
        } else {
            Complex64::ONE
        };
        for (&scale, len) in itertools::iproduct!(scales, [2, 5002]) {
            let x = padded::<T>(device, &[(3.0 * scale).into(), -4.0 * scale * unit], len);
            for found in norms(&x)? {
                let error = (found / (5.0 * scale) - 1.0).abs();
                assert!(error <= tolerance, "{found:e} in {} at {scale:e}", T::DTYPE);
            }
        }
        Ok(())
    }
    let singles = [f32::from_bits(1).into(), 1e-37, 1e-23, 1.0, 1e19, 6e37];
    let doubles = [
        5e-324, 1e-307, 1e-200, 1e-160, 1e-137, 1e-135, 1.0, 1e153, 3e153, 1e200, 3e307,
    ];
    check::<f16>(
        device,
        &[f16::from_bits(1).into(), 1e-4, 1.0, 13_000.0],
        1e-3,
    )?;
    check::<bf16>(device, &singles[1..], 8e-3)?;
    check::<f32>(device, &singles, 2e-7)?;
    check::<Complex32>(device, &singles, 2e-7)?;
    check::<f64>(device, &doubles, 5e-16)?;
    check::<Complex64>(device, &doubles, 5e-16)
}

fn norms_of_many_elements_and_of_views_keep_their_range(device: &Device) -> Result<()> {
    // At 1e153 each square is finite, and only their sum is not.
    for scale in [1e-300, 1e-162, 1e153, 1e300] {
        let (x, one) = (
            Tensor::full(device, [200, 200], scale)?,
            Tensor::full(device, [], scale)?,
        );
        let others = [
            norm(one.broadcast([200, 200])?)?,
            norm(x.permute([1, 0])? * 2.0 - &x)?,
        ];
        for found in norms(&x)?
            .into_iter()
            .chain([others[0].item()?, others[1].item()?])
        {
            assert!(
                (found / scale - 200.0).abs() < 1e-11,
                "{found:e} at {scale:e}"
            );
        }
    }
    let mixed = tensor(device, &[4], &[1e-300, 3e200, 1.0, 4e200]);
    assert!(
        norms(&mixed)?
            .iter()
            .all(|found| (found / 5e200 - 1.0).abs() < 5e-16)
    );
    Ok(())
}

fn norms_keep_what_is_not_finite(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, largest: f64) -> Result<()> {
        for (head, right) in [
            ([0.0, 0.0], 0.0),
            ([1.0, -INF], INF),
            ([f64::NAN, 1.0], f64::NAN),
            ([largest; 2], INF),
        ] {
            let x = padded::<T>(device, &head.map(Complex64::from), 2);
            assert_start(vec![norms(&x)?.to_vec()], &[right; 2]);
        }
        assert_eq!(
            norm(Tensor::<T>::zeros(device, [0])?)?
                .item()?
                .to_complex()
                .re,
            0.0
        );
        Ok(())
    }
    check::<f16>(device, 6e4)?;
    check::<f32>(device, 3e38)?;
    check::<f64>(device, f64::MAX)?;
    check::<Complex64>(device, f64::MAX)
}

fn half_reductions_overflow_only_if_their_results_do(device: &Device) -> Result<()> {
    let big = f16::from_f32(6e4);
    let x = Tensor::from_fn(device, [3, 1000], |at| if at[0] == 2 { -big } else { big })?;
    let sum = results(x.sum(0), &x, |graph, x| graph.reduce(Reduction::Sum, x, 0))?;
    assert_start(sum, &[big; 1000]);
    assert_start(
        results(x.mean(1), &x, |graph, x| graph.mean(x, 1))?,
        &[big, big, -big],
    );
    Ok(())
}

fn a_later_cast_changes_no_earlier_step(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, len: usize) -> Result<()> {
        let x = padded::<T>(device, &[0.1.into()], len);
        let test = |graph: &mut Graph, x| {
            let tenth = graph.full([], T::from_complex(0.1.into()))?;
            graph.binary(Equal, x, tenth)
        };
        let (formula, truth) = (x.expr().binary(Equal, 0.1), [1.0, 0.0]);
        assert_start(
            results(formula.eval(), &x, test)?,
            &truth.map(|x| T::from_complex(x.into())),
        );
        let widened = |graph: &mut Graph, x| test(graph, x).and_then(|test| graph.cast(test));
        assert_start(results(formula.cast::<f64>().eval(), &x, widened)?, &truth);
        Ok(())
    }
    for len in LENGTHS {
        check::<f16>(device, len)?;
        check::<bf16>(device, len)?;
        check::<f32>(device, len)?;
        check::<Complex32>(device, len)?;
    }
    let x = tensor(device, &[2], &[16_777_216.0_f32, 3e38]);
    assert_eq!((&x + 1.0).cast::<f64>().eval()?.to_vec()?[0], 16_777_216.0);
    assert_eq!((&x + &x).cast::<f64>().eval()?.to_vec()?[1], INF);
    Ok(())
}

fn no_cast_is_skipped(device: &Device) -> Result<()> {
    fn through<U: Element>(device: &Device, value: f64, right: f64) -> Result<()> {
        for len in LENGTHS {
            let x = padded::<f64>(device, &[value.into(), 1e300.into()], len);
            let there_and_back =
                |graph: &mut Graph, x| graph.cast::<U, _>(x).and_then(|x| graph.cast(x));
            assert_start(
                results(x.cast::<U>().cast().eval(), &x, there_and_back)?,
                &[right, INF],
            );
        }
        Ok(())
    }
    through::<f32>(device, 0.1, 0.10000000149011612)?;
    through::<Complex32>(device, 0.1, 0.10000000149011612)?;
    through::<f16>(device, 0.1, 0.0999755859375)?;
    through::<bf16>(device, 0.1, 0.10009765625)?;
    // Just above a tie, which rounding to f32 on the way would make a tie.
    through::<f16>(device, 1.0 + 1.0 / 2048.0 + 1e-12, 1.0 + 1.0 / 1024.0)?;
    through::<bf16>(device, 1.0 + 1.0 / 256.0 + 1e-12, 1.0 + 1.0 / 128.0)
}

fn zero_times_nan_or_infinity_is_nan(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, len: usize) -> Result<()> {
        let x = padded::<T>(device, &[f64::NAN.into(), INF.into()], len);
        let mut found = results((0.0 * &x).eval(), &x, |graph, x| {
            let zero = graph.full([], T::from_complex(Complex64::ZERO))?;
            graph.binary(Multiply, zero, x)
        })?;
        let mut y = Tensor::<T>::zeros(device, [len])?;
        y.axpy(0.0, &x)?;
        found.push(y.to_vec()?);
        y.assign(&x)?;
        y.update(|y| y * 0.0)?;
        found.push(y.to_vec()?);
        found.push((&x * 0.0).sum(..)?.to_vec()?.repeat(2));
        for (way, values) in found.iter().enumerate() {
            let are_nan = values[..2].iter().all(|x| x.to_complex().re.is_nan());
            assert!(are_nan, "{:?} in way {way}, of {len}", &values[..2]);
        }
        Ok(())
    }
    LENGTHS.into_iter().try_for_each(|len| {
        check::<f16>(device, len)?;
        check::<f32>(device, len)?;
        check::<f64>(device, len)?;
        check::<Complex64>(device, len)
    })
}

fn complex_infinities_add_part_by_part(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, len: usize) -> Result<()> {
        let number = |re, im| T::from_complex(Complex64::new(re, im));
        let x = padded::<T>(device, &[INF.into(), Complex64::new(1.0, 2.0)], len);
        let doubled = results((&x + &x).eval(), &x, |graph, x| graph.binary(Add, x, x))?;
        assert_start(doubled, &[number(INF, 0.0), number(2.0, 4.0)]);
        let total = results(x.sum(..), &x, |graph, x| {
            graph.reduce(Reduction::Sum, x, ..)
        })?;
        assert_start(total, &[number(INF, 2.0)]);
        assert_eq!(x.broadcast([3, len])?.sum(..)?.item()?, number(INF, 6.0));
        let x = x.reshape([2, len / 2])?;
        let columns = results(x.sum(0), &x, |graph, x| graph.reduce(Reduction::Sum, x, 0))?;
        assert_start(columns, &[number(INF, if len == 2 { 2.0 } else { 0.0 })]);
        Ok(())
    }
    LENGTHS.into_iter().try_for_each(|len| {
        check::<Complex32>(device, len)?;
        check::<Complex64>(device, len)
    })
}
