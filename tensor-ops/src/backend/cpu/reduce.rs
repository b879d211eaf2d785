//! Reduces the values of one tile into its partial results.

use super::functions::{Held, specialized};
use crate::{BinaryOp, Reduction};

/// Evaluates `$body` with `$join` as a [`Join`] that is compiled for the reduction.
macro_rules! with_join {
    ($reduction:expr, $join:ident => $body:expr) => {
        specialized!($reduction.operator(), BinaryOp[Add, Max, Min], op => {
            let $join = Join {
                identity: crate::base::convert::<f64, C>($reduction.identity()),
                function: |x, y| C::binary(op, x, y),
            };
            $body
        })
    };
}

/// Joins one run of neighbouring terms to each result.
pub(super) fn rows<C: Held>(reduction: Reduction, results: &mut [C], terms: &[C]) {
    let rows = terms.chunks_exact(terms.len() / results.len());
    with_join!(reduction, join => for (result, row) in results.iter_mut().zip(rows) {
        *result = (join.function)(*result, join.total(row));
    })
}

/// Joins every `results.len()`th term to each result.
pub(super) fn columns<C: Held>(reduction: Reduction, results: &mut [C], terms: &[C]) {
    with_join!(reduction, join => join.columns(results, terms))
}

struct Join<C, F> {
    identity: C,
    function: F,
}

impl<C: Held, F: Fn(C, C) -> C> Join<C, F> {
    #[inline]
    fn each(&self, results: &mut [C], terms: &[C]) {
        for (result, &term) in results.iter_mut().zip(terms) {
            *result = (self.function)(*result, term);
        }
    }

    /// Pairwise, in vector lanes at the bottom.
    fn total(&self, terms: &[C]) -> C {
        let join = &self.function;
        if terms.len() > 256 {
            let (left, right) = terms.split_at((terms.len() / 2).next_multiple_of(8));
            return join(self.total(left), self.total(right));
        }
        let mut lanes = [self.identity; 8];
        let (groups, rest) = terms.as_chunks::<8>();
        for group in groups {
            self.each(&mut lanes, group);
        }
        let [a, b, c, d, e, f, g, h] = lanes;
        let whole = join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)));
        rest.iter().copied().fold(whole, join)
    }

    /// Through short partial results.
    fn columns(&self, results: &mut [C], terms: &[C]) {
        const WIDTH: usize = 64;
        let len = results.len();
        if terms.len() <= 4 * len {
            return terms.chunks(len).for_each(|row| self.each(results, row));
        }
        for (block, results) in results.chunks_mut(WIDTH).enumerate() {
            for rows in terms.chunks(32 * len) {
                let partial = &mut [self.identity; WIDTH][..results.len()];
                rows.chunks_exact(len)
                    .for_each(|row| self.each(partial, &row[block * WIDTH..]));
                self.each(results, partial);
            }
        }
    }
}
