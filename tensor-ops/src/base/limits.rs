//! The limits on what a user can ask for, which `docs/limits.md` states.

use crate::Result;

/// The axes of one tensor, and the labels of one term.
pub(crate) const AXES: usize = 1 << 14;

/// The operands of one einsum.
pub(crate) const OPERANDS: usize = 1 << 15;

/// The operands of an einsum with a sparse one, unless it has a path. Ordering weighs every pair.
pub(crate) const SPARSE_OPERANDS: usize = 1 << 13;

/// The labels of all terms together, and the values in a network's JSON.
pub(crate) const LABELS: usize = 1 << 20;

/// The labels of the results of all steps of a path. They can grow as the square of the network.
pub(crate) const PATH_LABELS: usize = 1 << 26;

/// The factors of a symmetry group.
pub(crate) const FACTORS: usize = 8;

/// The magnitude of a charge, and the legs of a symmetric tensor. Their sum fits an i32.
pub(crate) const CHARGE: i32 = 1 << 24;
pub(crate) const LEGS: usize = 64;

/// The blocks of a symmetric tensor, and the pairs of blocks that one step multiplies.
pub(crate) const BLOCKS: usize = 1 << 22;

/// The elements of one block, which kernels count in 32 bits.
pub(crate) const BLOCK_ELEMENTS: usize = (1 << 31) - 1;

/// The bytes of an expression's text. A label takes up to four.
const TEXT: usize = 4 * LABELS;

#[inline]
pub(crate) fn check_axes(count: usize) -> Result<()> {
    match count {
        ..=AXES => Ok(()),
        _ => {
            bail!(LimitExceeded { limit: AXES }:
                "a tensor has {count} axes, and the limit is {AXES}")
        }
    }
}

#[inline]
pub(crate) fn check_text(expression: &str) -> Result<()> {
    match expression.len() {
        ..=TEXT => Ok(()),
        len => {
            bail!(LimitExceeded { limit: TEXT }:
                "invalid einsum expression: it has {len} bytes, and the limit is {TEXT}")
        }
    }
}
