//! All that planning reads from a call's operands and scale factors.

use crate::DType;
use crate::base::Scalar;
use crate::ops::View;

/// `[alpha, beta]`: the parameters of an einsum's program.
pub(crate) type AlphaBeta = [Scalar; 2];

/// Overwrites the output with the plain result.
pub(crate) const PLAIN: AlphaBeta = [Scalar::ONE, Scalar::ZERO];

/// What the steps depend on, of the scale factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scaling {
    /// Whether a lone operand is multiplied by alpha, and not just copied. Contractions always are.
    pub(super) scale: bool,
    /// Whether alpha is zero. Libraries then skip the product, and its NaNs with it, so it is scaled
    /// in a step of its own.
    pub(super) vanishes: bool,
    /// Whether beta is not zero.
    pub(super) accumulate: bool,
}

impl Scaling {
    #[inline]
    pub(crate) fn new(operands: usize, [alpha, beta]: AlphaBeta) -> Self {
        Self {
            scale: operands > 1 || !alpha.equals(1.0),
            vanishes: alpha.equals(0.0),
            accumulate: !beta.equals(0.0),
        }
    }
}

/// The operands of one call. Each is in a buffer of its own, whichever one its view names.
pub(crate) struct Signature {
    pub(super) dtype: DType,
    pub(crate) inputs: Vec<View>,
    pub(crate) output: View,
    pub(crate) scaling: Scaling,
}

impl Signature {
    pub(super) fn new(dtype: DType, inputs: Vec<View>, output: View, scaling: Scaling) -> Self {
        Self {
            dtype,
            inputs,
            output,
            scaling,
        }
    }

    /// The bytes of the operands and the output, saturating.
    pub(crate) fn given_bytes(&self) -> usize {
        let views = self.inputs.iter().chain([&self.output]);
        views.fold(0, |sum, view| sum.saturating_add(view.bytes().len()))
    }
}
