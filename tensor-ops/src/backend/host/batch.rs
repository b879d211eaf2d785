//! Brings a batch to the host, works on its matrices side by side, and writes the results back.

use faer::Mat;
use rayon::prelude::*;

use super::dense::{Double, matrix};
use super::{Attempt, Elements, Failure, eig, eliminate, row_major, spectral, unchanged};
use crate::backend::{Backend, Bytes, BytesMut};
use crate::base::dtype::with_element;
use crate::base::host_memory::{check_room, host_zeros};
use crate::ir::decomposition::{Decomposition, ItemShape, Kind};
use crate::ir::fault::Fault;
use crate::{Complex64, Element, Result};

impl Decomposition {
    pub(crate) fn execute(
        &self,
        backend: &Backend,
        inputs: &[Bytes<'_>],
        outputs: &mut [BytesMut<'_>],
    ) -> Result<()> {
        let results = match self.dtype.is_complex() {
            true => self.compute::<Complex64>(backend, inputs),
            false => self.compute::<f64>(backend, inputs),
        }?;
        for (place, ([m, n], dtype)) in self.results().into_iter().enumerate() {
            with_element!(floating dtype, T => {
                let mut all: Vec<T> = host_zeros(self.batch * m * n)?;
                for (item, (slots, parts)) in all.chunks_mut(m * n).zip(&results).enumerate() {
                    for (slot, &value) in slots.iter_mut().zip(&parts[place]) {
                        *slot = T::from_complex(value);
                        // Only the logarithm of a determinant may be infinite.
                        let is_logarithm = matches!(self.kind, Kind::Determinant { .. }) && place == 1;
                        if !slot.to_complex().is_finite() && (!is_logarithm || value.is_finite()) {
                            return Err(Fault::TooLarge(dtype).error(self.item(item)));
                        }
                    }
                }
                backend.upload(bytemuck::cast_slice(&all), outputs[place].reborrow())?;
            });
        }
        Ok(())
    }

    /// The results of each matrix.
    fn compute<W: Double>(
        &self,
        backend: &Backend,
        inputs: &[Bytes<'_>],
    ) -> Result<Vec<Vec<Elements>>> {
        // The system may grant each allocation, yet not have them all. They take at least this.
        check_room(
            (self.bytes() / self.dtype.size() as f64 * 2.0 * size_of::<W>() as f64) as usize,
        )?;
        let items = self.inputs();
        let read = |(bytes, &([m, n], dtype)): (&Bytes<'_>, &ItemShape)| {
            with_element!(floating dtype, T => {
                let mut given: Vec<T> = host_zeros(self.batch * m * n)?;
                backend.download(bytes.clone(), bytemuck::cast_slice_mut(&mut given))?;
                let mut wide: Vec<W> = host_zeros(given.len())?;
                (wide.iter_mut().zip(given)).for_each(|(to, from)| *to = W::from_complex(from.to_complex()));
                Ok(wide)
            })
        };
        let inputs: Vec<Vec<W>> = inputs.iter().zip(&items).map(read).collect::<Result<_>>()?;
        let one = |item: usize| {
            let operand = |place: usize| {
                let ([m, n], _) = items[place];
                let part = (place == 0).then_some(self.kind);
                finite(&inputs[place][item * m * n..][..m * n], [m, n], part)
            };
            self.kind.compute(operand(0)?, || operand(1))
        };
        let attempts: Vec<_> = match self.batch {
            1 => vec![one(0)],
            batch => (0..batch).into_par_iter().map(one).collect(),
        };
        let named = |(item, attempt)| match attempt {
            Ok(results) => Ok(results),
            Err(Failure::Matrix(fault)) => Err(fault.error(self.item(item))),
            Err(Failure::Other(error)) => Err(error),
        };
        attempts.into_iter().enumerate().map(named).collect()
    }
}

/// The matrix that `kind` reads from row-major elements.
fn finite<W: Double>(elements: &[W], [m, n]: [usize; 2], kind: Option<Kind>) -> Attempt<Mat<W>> {
    let mirrors = matches!(kind, Some(Kind::Eigh { .. } | Kind::Cholesky));
    let a = matrix((m, n), |row, column| match kind {
        _ if mirrors && row < column => W::conj_impl(&elements[column * n + row]),
        _ if mirrors && row == column => {
            W::from_f64_impl(W::real_part_impl(&elements[row * n + row]))
        }
        Some(Kind::Solve {
            part: Some(part), ..
        }) if row == column && part.is_unit() => W::one_impl(),
        Some(Kind::Solve {
            part: Some(part), ..
        }) if row != column && (row > column) != part.is_lower() => W::zeroed(),
        _ => elements[row * n + column],
    })?;
    match a.is_all_finite() {
        true => Ok(a),
        false => Err(Fault::NotFinite.into()),
    }
}

impl Kind {
    fn compute<W: Double>(
        self,
        mut a: Mat<W>,
        second: impl Fn() -> Attempt<Mat<W>>,
    ) -> Attempt<Vec<Elements>> {
        match self {
            Self::Qr => spectral::qr(a),
            Self::Svd { rank } => spectral::svd(a, rank),
            Self::Eigh { rank, by_magnitude } => spectral::eigh(a, rank, by_magnitude),
            Self::Eig => eig::eig(a),
            Self::Cholesky => eliminate::cholesky(a),
            Self::Lu => eliminate::lu(a),
            Self::Determinant { logarithm } => eliminate::determinant(a, logarithm),
            Self::Solve { part, .. } => eliminate::solve(a, part, second()?),
            Self::Square { .. } => {
                for _ in 0..W::real_part_impl(&second()?[(0, 0)]).min(1100.0) as usize {
                    a = super::dense::product(a.as_ref(), a.as_ref())?;
                }
                Ok(vec![row_major(a.as_ref(), unchanged)?])
            }
            Self::Truncate { limits, squares } => {
                let mut values = Vec::from_iter(a.col(0).iter().map(W::real_part_impl));
                let weight = limits.apply(&mut values, squares);
                let (ones, summary) = (vec![1.0; values.len()], vec![weight, values.len() as f64]);
                let complex = |part: Vec<f64>| part.into_iter().map(Complex64::from).collect();
                Ok([values, ones, summary].map(complex).into())
            }
        }
    }
}
