//! Incomplete factors without fill. The host computes them, and the device solves with their triangles.

use num_complex::ComplexFloat;
use parking_lot::Mutex;

use crate::base::{convert, host_collect, host_zeros};
use crate::ir::Pattern;
use crate::{
    Complex64, Element, Error, Result, SparseMatrix, Tensor, TensorView, TensorViewMut, Triangle,
    TriangularSolver,
};

/// The first shift after none. Each further one is twice the one before.
const LEAST_SHIFT: f64 = 1.0 / 1024.0;

/// The lower and the upper solver, and the vector between them.
type SolverPair<T> = ([TriangularSolver<T>; 2], Tensor<T>);

pub(super) struct Incomplete<T> {
    pub(super) hermitian: bool,
    pub(super) shift: f64,
    /// Both triangles, of which the lower has ones on its diagonal. They have the whole diagonal.
    factors: SparseMatrix<T>,
    /// The place of each row's diagonal entry, and the place in the matrix that each entry comes from.
    diagonal: Vec<usize>,
    sources: Vec<Option<u32>>,
    /// For the last few shapes of vector.
    solvers: Mutex<Vec<SolverPair<T>>>,
}

impl<T: Element> Incomplete<T> {
    pub(super) fn new(matrix: &SparseMatrix<T>, hermitian: bool) -> Result<Self> {
        let (given, shape) = (matrix.pattern(), matrix.shape());
        crate::tensor::sparse::rows::check_narrow(given.len(), "the matrix has")?;
        let mut pattern = given.union(&Pattern::selection(shape, Some)?)?;
        if hermitian {
            let lower = Pattern::from_rows(shape, pattern.len(), |row| {
                pattern
                    .row_columns(row)
                    .take_while(move |&column| column <= row)
            })?;
            pattern = lower.union(&lower.transposed()?.pattern)?;
        }
        let source = |[row, column]: [usize; 2]| {
            given.find(if hermitian && column > row {
                [column, row]
            } else {
                [row, column]
            })
        };
        let mut this = Self {
            hermitian,
            shift: 0.0,
            diagonal: host_collect(
                shape[0],
                (0..shape[0]).filter_map(|row| pattern.find([row; 2])),
            )?,
            sources: host_collect(
                pattern.len(),
                pattern
                    .places()
                    .map(|place| source(place).map(|entry| entry as u32)),
            )?,
            factors: SparseMatrix::new(
                pattern.clone(),
                Tensor::zeros(matrix.device(), [pattern.len()])?,
            ),
            solvers: Mutex::default(),
        };
        this.refresh(matrix).map(|()| this)
    }

    pub(super) fn refresh(&mut self, matrix: &SparseMatrix<T>) -> Result<()> {
        let given = matrix.values().to_vec()?;
        let (values, shift) = if T::DTYPE.is_complex() {
            self.factor::<Complex64>(&given)
        } else {
            self.factor::<f64>(&given)
        }?;
        self.factors.set_values(&values)?;
        self.shift = shift;
        let mut solvers = self.solvers.get_mut().iter_mut().flat_map(|own| &mut own.0);
        solvers.try_for_each(|solver| solver.update(&self.factors))
    }

    /// The values of the factors, computed in `W`, and the least shift that gave usable ones.
    fn factor<W: Element + ComplexFloat<Real = f64>>(&self, given: &[T]) -> Result<(Vec<T>, f64)> {
        let pattern = self.factors.pattern();
        let value = |([row, column], source): ([usize; 2], &Option<u32>)| match source
            .map_or(W::zero(), |at| convert(given[at as usize]))
        {
            own if self.hermitian && column == row => convert(own.re()),
            own if self.hermitian && column > row => own.conj(),
            own => own,
        };
        let start: Vec<W> = host_collect(
            pattern.len(),
            pattern.places().zip(&self.sources).map(value),
        )?;
        // What a shift of 1 adds to each diagonal element.
        let mut units = host_collect(
            self.diagonal.len(),
            self.diagonal.iter().map(|&entry| start[entry]),
        )?;
        let sign = units[0].re().signum();
        for (row, unit) in units.iter_mut().enumerate() {
            if self.hermitian && unit.re() * sign <= 0.0 {
                return Err(match unit.is_zero() {
                    true => Error::ZeroDiagonal { row },
                    false => {
                        err!(Solver: "IC needs a definite matrix, but the diagonal has opposite signs in rows 0 and {row}")
                    }
                });
            } else if !self.hermitian {
                let largest = start[pattern.row(row)]
                    .iter()
                    .fold(0.0, |most, own| own.abs().max(most));
                let phase = if unit.is_zero() {
                    W::one()
                } else {
                    convert(unit.to_complex() / unit.abs())
                };
                *unit = phase * convert(if largest > 0.0 { largest } else { 1.0 });
            }
        }
        // A large enough shift makes the diagonal dominate, and nothing breaks down then.
        for shift in [0.0]
            .into_iter()
            .chain((0..60).map(|doublings| LEAST_SHIFT * 2_f64.powi(doublings)))
        {
            let mut values = start.clone();
            self.diagonal
                .iter()
                .zip(&units)
                .for_each(|(&entry, &unit)| values[entry] = values[entry] + unit * convert(shift));
            if self.eliminate(&mut values, &units)?
                && (self.hermitian || self.is_stable(&values, &units))
            {
                let values = host_collect(values.len(), values.into_iter().map(convert::<W, T>))?;
                if values.iter().all(|value| value.to_complex().is_finite()) {
                    return Ok((values, shift));
                }
            }
        }
        bail!(Solver: "the incomplete factors overflow {} with any shift", T::DTYPE)
    }

    /// Says whether every pivot was more than rounding, and for IC had the sign of its unit.
    fn eliminate<W: Element + ComplexFloat<Real = f64>>(
        &self,
        values: &mut [W],
        units: &[W],
    ) -> Result<bool> {
        let (pattern, least) = (self.factors.pattern(), 64.0 * T::DTYPE.epsilon());
        // One more than the place of each column in the current row.
        let (columns, mut places) = (pattern.columns(), host_zeros::<usize>(units.len())?);
        for (row, &diagonal) in self.diagonal.iter().enumerate() {
            let entries = pattern.row(row);
            entries
                .clone()
                .for_each(|entry| places[columns.at(entry)] = entry + 1);
            for entry in entries.start..diagonal {
                let (earlier, pivot) = (columns.at(entry), self.diagonal[columns.at(entry)]);
                values[entry] = quotient(values[entry], values[pivot]);
                for other in pivot + 1..pattern.row(earlier).end {
                    if let Some(place) = places[columns.at(other)]
                        .checked_sub(1)
                        .filter(|place| *place >= entries.start)
                    {
                        values[place] = values[place] - values[entry] * values[other];
                    }
                }
            }
            let ratio = quotient(values[diagonal], units[row]);
            let is_usable = if self.hermitian {
                ratio.re()
            } else {
                ratio.abs()
            } > least;
            if !is_usable {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether solving for a vector of the rows' own sizes gives one that rounding would not swamp.
    fn is_stable<W: Element + ComplexFloat<Real = f64>>(&self, values: &[W], units: &[W]) -> bool {
        let (pattern, mut x) = (self.factors.pattern(), units.to_vec());
        let sum = |x: &[W], entries: std::ops::Range<usize>| {
            entries.fold(W::zero(), |sum, entry| {
                sum + values[entry] * x[pattern.columns().at(entry)]
            })
        };
        for (row, &diagonal) in self.diagonal.iter().enumerate() {
            x[row] = x[row] - sum(&x, pattern.row(row).start..diagonal);
        }
        for (row, &diagonal) in self.diagonal.iter().enumerate().rev() {
            x[row] = quotient(
                x[row] - sum(&x, diagonal + 1..pattern.row(row).end),
                values[diagonal],
            );
        }
        x.iter()
            .all(|own| own.abs() < T::DTYPE.epsilon().powf(-0.75))
    }

    pub(super) fn solve(&self, b: TensorView<'_, T>, x: TensorViewMut<'_, T>) -> Result<()> {
        let mut known = self.solvers.lock();
        let place = known.iter().position(|own| own.1.shape() == b.shape());
        let ([mut lower, mut upper], mut between) = match place {
            Some(place) => known.remove(place),
            None => {
                let [lower, upper] = [Triangle::UnitLower, Triangle::Upper]
                    .map(|part| TriangularSolver::new(&self.factors, part, b.shape()));
                ([lower?, upper?], Tensor::zeros(b.device(), b.shape())?)
            }
        };
        lower
            .solve_into(b, &mut between)
            .and_then(|()| upper.solve_into(&between, x))?;
        known.truncate(1);
        known.insert(0, ([lower, upper], between));
        Ok(())
    }
}

/// No square is formed, so it holds at any scale.
fn quotient<W: Element>(x: W, y: W) -> W {
    match W::DTYPE.is_complex() {
        true => convert(x.to_complex().fdiv(y.to_complex())),
        false => convert(x.to_complex().re / y.to_complex().re),
    }
}
