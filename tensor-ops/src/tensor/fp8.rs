//! Contractions of two FP8 tensors, each with a scale.

use std::fmt;
use std::marker::PhantomData;

use super::operand::Input;
use crate::base::Scalar;
use crate::ops::contract::AlphaBeta;
use crate::{
    AsOperand, Einsum, EinsumPlan, Element, F8E4M3, F8E5M2, Result, Tensor, TensorViewMut, bf16,
};

/// The floating-point types of 8 bits. Whatever is stored in one saturates, and NaN stays NaN.
///
/// Their tensors have views, arithmetic that is computed in f32, `max` and `min`, and go to files and
/// DLPack. They contract with [`Einsum::run_fp8`]. Anything else needs a `cast`.
pub trait Fp8: Element {}

impl Fp8 for F8E4M3 {}
impl Fp8 for F8E5M2 {}

/// The types of the result of an FP8 contraction: bf16 and f32.
pub trait Fp8Sum: Element {}

impl Fp8Sum for bf16 {}
impl Fp8Sum for f32 {}

fn inputs<'a>(a: &'a impl AsOperand, b: &'a impl AsOperand) -> [Input<'a>; 2] {
    [a.as_operand().input, b.as_operand().input]
}

fn factors(a: f32, b: f32) -> Result<AlphaBeta> {
    if a.is_finite() && b.is_finite() && a != 0.0 && b != 0.0 && !(a * b).is_normal() {
        bail!(Unsupported: "the product of the scales {a:e} and {b:e} is outside the range of f32");
    }
    Ok([Scalar::F32(a * b), Scalar::ZERO])
}

impl Einsum {
    fn of_fp8<T: Fp8Sum>(&self) -> Self {
        let mut own = self.clone();
        own.settings.fp8_into = Some(T::DTYPE);
        own
    }

    /// The einsum of two FP8 operands, each times its scale, summed in f32. They may differ in their type.
    ///
    /// It widens the operands. Only a [plan](Self::plan_fp8) uses a card's FP8 instructions.
    ///
    /// ```
    /// # use tensor_ops::{Device, Einsum, F8E4M3, Tensor};
    /// let x = Tensor::<f32>::from_slice(&Device::best(), [2], &[3000.0, 4000.0])?;
    /// let scale = x.abs().max(..)?.item()? / 448.0;
    /// let small = (&x / f64::from(scale)).cast::<F8E4M3>().eval()?;
    /// let square: f32 = Einsum::new("i,i")?.run_fp8((&small, scale), (&small, scale))?.item()?;
    /// assert!((square / 25e6 - 1.0).abs() < 0.05);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn run_fp8<T: Fp8Sum>(
        &self,
        a: (impl AsOperand<Element: Fp8>, f32),
        b: (impl AsOperand<Element: Fp8>, f32),
    ) -> Result<Tensor<T>> {
        self.of_fp8::<T>()
            .eager(&inputs(&a.0, &b.0), &factors(a.1, b.1)?)
            .allocate()
    }

    /// Prepares [`run_fp8`](Self::run_fp8) for operands like these, with any scales.
    pub fn plan_fp8<A: Fp8, B: Fp8, T: Fp8Sum>(
        &self,
        a: impl AsOperand<Element = A>,
        b: impl AsOperand<Element = B>,
    ) -> Result<Fp8Plan<A, B, T>> {
        Ok(Fp8Plan(
            EinsumPlan::new(&self.of_fp8::<T>(), &inputs(&a, &b))?,
            PhantomData,
        ))
    }
}

/// As an [`EinsumPlan`], from operands of the types `A` and `B` to a result of type `T`.
///
/// On Hopper it multiplies in FP8. Those products keep about 14 bits, so each 128 terms are added into f32.
pub struct Fp8Plan<A, B, T>(EinsumPlan<T>, PhantomData<(A, B)>);

impl<A: Fp8, B: Fp8, T: Fp8Sum> Fp8Plan<A, B, T> {
    /// Overwrites `out` with the einsum of the operands, each times its scale.
    pub fn run_into<'o>(
        &mut self,
        a: (impl AsOperand<Element = A>, f32),
        b: (impl AsOperand<Element = B>, f32),
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        self.0.execute(
            &inputs(&a.0, &b.0),
            out.into().destination(),
            factors(a.1, b.1)?,
            None,
        )
    }

    /// The shape of the result.
    pub fn output_shape(&self) -> &[usize] {
        self.0.output_shape()
    }
}

impl<A, B, T: Element> fmt::Display for Fp8Plan<A, B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<A, B, T: Element> fmt::Debug for Fp8Plan<A, B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
