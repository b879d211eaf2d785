//! Measures vectors and operators, and scales them into the range where squares are safe.

use super::kernel::Variable;
use super::machine::{Machine, Operators};
use crate::{BinaryOp, DType, Device, Element, Result, Tensor, TensorView, UnaryOp, dot, norm};

/// Probes overwrite these two vectors, which each method fills afresh for every cycle.
const INPUT: Variable = Variable::Vector(4);
const OUTPUT: Variable = Variable::Vector(1);

/// A residual of at most this many roundings is as low as can be asked.
pub(super) const ROUNDINGS: f64 = 64.0;

/// Whether a vector or an operator of this size can be used as it is.
pub(super) fn is_moderate(dtype: DType, size: f64) -> bool {
    let range = if dtype.is_double() {
        1e-60..1e60
    } else {
        1e-6..1e12
    };
    range.contains(&size)
}

/// The smallest norm whose square keeps its digits.
pub(super) fn resolution(dtype: DType) -> f64 {
    if dtype.is_double() { 1e-150 } else { 1e-18 }
}

/// A power of two whose square makes an operator of this size moderate.
pub(super) fn gain(dtype: DType, size: f64) -> f64 {
    if size == 0.0 || is_moderate(dtype, size) {
        return 1.0;
    }
    let most = if dtype.is_double() {
        f64::MAX
    } else {
        f32::MAX.into()
    };
    (-size.min(most).log2() / 2.0).round().exp2()
}

pub(super) fn to_host<T: Element>(tensor: Tensor<T>) -> Result<Vec<f64>> {
    let values = tensor.to_vec()?;
    Ok(values.iter().map(|value| value.to_complex().re).collect())
}

/// The largest magnitudes along `axes`.
pub(super) fn maxima<T: Element>(x: &TensorView<'_, T>, axes: &[usize]) -> Result<Vec<f64>> {
    to_host(x.expr().abs().max(axes)?)
}

pub(super) fn largest<T: Element>(x: &TensorView<'_, T>) -> Result<f64> {
    Ok(to_host(x.expr().abs().max(..)?)?[0])
}

pub(super) fn length<T: Element>(x: &TensorView<'_, T>) -> Result<f64> {
    Ok(to_host(norm(x)?)?[0])
}

/// The norms along `axes` of a tensor of moderate size.
pub(super) fn norms<T: Element>(x: &TensorView<'_, T>, axes: &[usize]) -> Result<Vec<f64>> {
    let squares = to_host(x.expr().unary(UnaryOp::AbsSquared).sum(axes)?)?;
    Ok(squares.into_iter().map(f64::sqrt).collect())
}

/// `x` times powers of two, which vary along its axes from `first` on.
pub(super) fn scaled<T: Element>(
    x: &TensorView<'_, T>,
    first: usize,
    exponents: impl IntoIterator<Item = f64, IntoIter: Clone>,
) -> Result<Tensor<T>> {
    // A power can be out of range where the product is not, so it comes in two halves.
    let exponents = exponents.into_iter();
    let [low, high] = [f64::floor, f64::ceil].map(|round| {
        let half = |exponent: f64| T::from_complex(round(exponent / 2.0).exp2().into());
        let halves = Vec::from_iter(exponents.clone().map(half));
        Tensor::from_slice(x.device(), &x.shape()[first..], &halves)
    });
    let (low, high) = (low?, high?);
    let halfway = x.expr().binary(BinaryOp::Multiply, &low);
    halfway.binary(BinaryOp::Multiply, &high).eval()
}

/// Real random numbers with variance 1.
pub(super) fn noise<T: Element>(device: &Device, shape: &[usize], seed: u64) -> Result<Tensor<T>> {
    ((Tensor::<T::Real>::random_uniform(device, shape, !seed)? - 0.5) * 12_f64.sqrt())
        .cast()
        .eval()
}

pub(super) fn random<T: Element>(machine: &Machine<T>, seed: u64) -> Result<Tensor<T>> {
    noise(&machine.device, machine.view(INPUT).shape(), seed)
}

/// Applies an operator once.
pub(super) fn image<'m, T: Element>(
    machine: &'m mut Machine<T>,
    operators: &mut Operators<'_, T>,
    operator: usize,
    x: &Tensor<T>,
) -> Result<TensorView<'m, T>> {
    machine.load(INPUT, x.view())?;
    let mut script = machine.script();
    script.apply(operator, INPUT, OUTPUT);
    let mut routine = machine.compile(script, None)?;
    machine.run(&mut routine, operators)?;
    Ok(machine.view(OUTPUT))
}

/// Sets the gains that make the operator, any preconditioner and their product moderate.
pub(super) fn balance<T: Element>(
    machine: &mut Machine<T>,
    operators: &mut Operators<'_, T>,
) -> Result<()> {
    // An overflow may show as a NaN, for which `min` gives its other argument.
    let size = |image: TensorView<'_, T>| largest(&image).map(|size| size.min(f64::MAX));
    let x = random(machine, 0)?;
    let forward = size(image(machine, operators, 0, &x)?)?;
    if operators.len() == 1 {
        machine.gains[0] = gain(T::DTYPE, forward);
        return Ok(());
    }
    let inverse = size(image(machine, operators, 1, &x)?)?;
    let first = gain(T::DTYPE, forward.sqrt() / inverse.sqrt());
    machine.gains = [first, first.recip()];
    let y = image(machine, operators, 1, &x)?.to_tensor()?;
    machine.gains[1] *= gain(T::DTYPE, size(image(machine, operators, 0, &y)?)?);
    Ok(())
}

/// How far `⟨u, A·v⟩` is from `⟨A·u, v⟩` for two random vectors, as a fraction of their usual size.
pub(super) fn skew<T: Element>(
    machine: &mut Machine<T>,
    operators: &mut Operators<'_, T>,
    operator: usize,
    seed: u64,
) -> Result<f64> {
    let (u, v) = (random(machine, 2 * seed)?, random(machine, 2 * seed + 1)?);
    let mut form = |left: &Tensor<T>, right: &Tensor<T>| -> Result<_> {
        let image = image(machine, operators, operator, right)?;
        Ok((dot(left, &image)?.item()?.to_complex(), length(&image)?))
    };
    let ((uv, size), (vu, other)) = (form(&u, &v)?, form(&v, &u)?);
    Ok((uv - vu.conj()).norm() / size.hypot(other))
}

/// Whether every operator is Hermitian, unless a NaN hides it.
pub(super) fn are_hermitian<T: Element>(
    machine: &mut Machine<T>,
    operators: &mut Operators<'_, T>,
) -> Result<bool> {
    for operator in 0..operators.len() {
        if skew(machine, operators, operator, 0)? > T::DTYPE.epsilon().sqrt() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The size of the terms that `A · x` sums, for `x` of norm 1. In a graded matrix they can be far
/// smaller than its norm. Elements of `x` below a rounding error are left out. If there are no terms
/// then, the others make an exact null vector, which replaces `x`.
pub(super) fn terms<T: Element>(
    machine: &mut Machine<T>,
    operators: &mut Operators<'_, T>,
    x: Variable,
    seed: u64,
) -> Result<f64> {
    let mut kept = machine.view(x).to_tensor()?;
    let mut values = kept.to_vec()?;
    let is_small = |value: &&mut T| value.to_complex().l1_norm() <= T::DTYPE.epsilon();
    (values.iter_mut().filter(is_small)).for_each(|value| *value = T::zeroed());
    kept.copy_from_slice(&values)?;
    // With random factors nothing cancels, so the image is as large as the terms.
    let factors = random(machine, seed)?;
    let mixed = kept.expr().binary(BinaryOp::Multiply, &factors).eval()?;
    let size = length(&image(machine, operators, 0, &mixed)?)?;
    if size == 0.0 {
        machine.load(x, kept.view())?;
    }
    Ok(size)
}

/// The length of numbers on the host, at any scale.
pub(super) fn hypot(values: &[crate::Complex64]) -> f64 {
    values.iter().fold(0.0, |sum, own| sum.hypot(own.norm()))
}
