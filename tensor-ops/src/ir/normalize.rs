//! Brings a problem to its one canonical form, so that equal work shares a plan.
//!
//! Kept modes come first, from the first output's fastest to its slowest; summed modes follow in
//! the order of the inputs' strides. In each mode the first operand that moves, outputs before
//! inputs, moves forwards.

use super::problem::{Node, Operand, PerMode, Problem};

impl Problem {
    /// Drops unit modes, then flips, sorts and merges the rest. No operand's bytes change.
    ///
    /// No extent may be zero, and every mode longer than 1 must move some operand.
    pub(crate) fn normalized(mut self) -> Self {
        match &mut self {
            Self::Contraction(problem) => {
                normalize(
                    &mut problem.extents,
                    vec![&mut problem.out, &mut problem.a, &mut problem.b],
                );
            }
            Self::MapReduce(problem) => {
                let outputs = problem.outputs.iter_mut().map(|output| &mut output.operand);
                normalize(
                    &mut problem.extents,
                    outputs.chain(&mut problem.inputs).collect(),
                );
            }
        }
        self
    }

    /// Real floating-point operations, with a multiply-add as 2, or 8 when it is complex. Any
    /// function of an expression counts as a product.
    pub(crate) fn flops(&self) -> f64 {
        let (extents, dtype, products, sums) = match self {
            Self::Contraction(problem) => (&problem.extents, problem.out.dtype, 1, 1),
            Self::MapReduce(problem) => {
                let products = problem.nodes.iter().filter(|(node, _)| {
                    matches!(node, Node::Unary(..) | Node::Binary(..) | Node::Scale(..))
                });
                let sums = problem.outputs.iter().filter(|output| output.reduces());
                (
                    &problem.extents,
                    problem.compute,
                    products.count(),
                    sums.count(),
                )
            }
        };
        let each = if dtype.is_complex() {
            6 * products + 2 * sums
        } else {
            products + sums
        };
        extents
            .iter()
            .fold(each as f64, |flops, &extent| flops * extent as f64)
    }
}

struct Mode {
    extent: usize,
    /// One for each operand.
    strides: Vec<isize>,
}

impl Mode {
    /// Whether `next` goes on where this mode ends, in every operand.
    fn continues_in(&self, next: &Self) -> bool {
        let mut pairs = self.strides.iter().zip(&next.strides);
        pairs.all(|(stride, &next)| stride.checked_mul(self.extent as isize) == Some(next))
    }
}

fn normalize(extents: &mut PerMode<usize>, operands: Vec<&mut Operand>) {
    let mut modes = Vec::new();
    for (index, &extent) in extents
        .iter()
        .enumerate()
        .filter(|(_, extent)| **extent != 1)
    {
        let strides = operands.iter().map(|operand| operand.strides[index]);
        let direction = strides
            .clone()
            .find(|&stride| stride != 0)
            .map_or(0, isize::signum);
        debug_assert!(extent > 1 && direction != 0);
        modes.push(Mode {
            extent,
            strides: strides.map(|stride| stride * direction).collect(),
        });
    }
    modes.sort_by_cached_key(|mode| {
        let key = mode
            .strides
            .iter()
            .map(|&stride| (stride == 0, stride.unsigned_abs(), stride));
        (key.collect::<Vec<_>>(), mode.extent)
    });

    let mut merged: Vec<Mode> = Vec::new();
    for mode in modes {
        match merged.iter_mut().find(|faster| faster.continues_in(&mode)) {
            Some(faster) => faster.extent *= mode.extent,
            None => merged.push(mode),
        }
    }

    *extents = merged.iter().map(|mode| mode.extent).collect();
    for (index, operand) in operands.into_iter().enumerate() {
        operand.strides = merged.iter().map(|mode| mode.strides[index]).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    fn normal(extents: &[usize], strides: [&[isize]; 2]) -> (Vec<usize>, [Vec<isize>; 2]) {
        let mut extents = extents.into();
        let mut operands = strides.map(|strides| Operand {
            dtype: DType::F32,
            strides: strides.into(),
            conjugate: false,
            alignment: 4,
        });
        normalize(&mut extents, operands.iter_mut().collect());
        (
            extents.to_vec(),
            operands.map(|operand| operand.strides.to_vec()),
        )
    }

    #[test]
    fn a_copy_between_reversed_views_is_one_forward_mode() {
        let strides: &[isize] = &[-4, 99, 1];
        assert_eq!(
            normal(&[3, 1, 4], [strides, strides]),
            (vec![12], [vec![1], vec![1]])
        );
    }

    #[test]
    fn summed_modes_come_last_and_merge_among_themselves() {
        let found = normal(&[2, 3, 5], [&[0, 0, -1], &[15, 5, 1]]);
        assert_eq!(found, (vec![5, 6], [vec![1, 0], vec![-1, 5]]));
    }
}
