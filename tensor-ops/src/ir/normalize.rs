//! Brings a problem to its one canonical form, so that equal work shares a plan.
//!
//! Kept modes come first, from the first output's fastest to its slowest; summed modes follow in
//! the order of the inputs' strides. In each mode the first operand that moves, outputs before
//! inputs, moves forwards.

use super::{PerMode, Problem, Strided};

impl Problem {
    /// Drops unit modes, then flips, sorts and merges the rest. No operand's bytes change.
    ///
    /// No extent may be zero, and every mode longer than 1 must move some operand.
    pub(crate) fn normalized(mut self) -> Self {
        match &mut self {
            Self::Contraction(p) => normalize(&mut p.extents, vec![&mut p.out, &mut p.a, &mut p.b]),
            Self::MapReduce(p) => {
                let outputs = p.outputs.iter_mut().map(|output| &mut output.operand);
                normalize(&mut p.extents, outputs.chain(&mut p.inputs).collect());
            }
        }
        self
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

fn normalize(extents: &mut PerMode<usize>, operands: Vec<&mut Strided>) {
    let mut modes = Vec::new();
    for (index, &extent) in extents.iter().enumerate().filter(|mode| *mode.1 != 1) {
        let strides = operands.iter().map(|operand| operand.strides[index]);
        let direction = strides.clone().find(|&s| s != 0).map_or(0, isize::signum);
        debug_assert!(extent > 1 && direction != 0);
        let strides = strides.map(|stride| stride * direction).collect();
        modes.push(Mode { extent, strides });
    }
    let key = |&stride: &isize| (stride == 0, stride.unsigned_abs(), stride);
    modes.sort_by_cached_key(|mode| (Vec::from_iter(mode.strides.iter().map(key)), mode.extent));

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
        let mut operands = strides.map(|strides| Strided {
            dtype: DType::F32,
            strides: strides.into(),
            conjugate: false,
            alignment: 4,
        });
        normalize(&mut extents, operands.iter_mut().collect());
        (extents.to_vec(), operands.map(|own| own.strides.to_vec()))
    }

    #[test]
    fn a_copy_between_reversed_views_is_one_forward_mode() {
        let strides: &[isize] = &[-4, 99, 1];
        let found = normal(&[3, 1, 4], [strides, strides]);
        assert_eq!(found, (vec![12], [vec![1], vec![1]]));
    }

    #[test]
    fn summed_modes_come_last_and_merge_among_themselves() {
        let found = normal(&[2, 3, 5], [&[0, 0, -1], &[15, 5, 1]]);
        assert_eq!(found, (vec![5, 6], [vec![1, 0], vec![-1, 5]]));
    }
}
