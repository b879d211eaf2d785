//! Algebraic multigrid by smoothed aggregation: its levels, and the cycle over them.

use std::sync::Arc;

use super::aggregate;
use super::cycle::{self, CycleWriter};
use super::smoother::{Smoother, diagonal};
use crate::BinaryOp::{Divide, Multiply, Subtract};
use crate::linalg::pinv;
use crate::ops::View;
use crate::solve::probe;
use crate::tensor::operand::Input;
use crate::tensor::sparse::rows::{ProductRows, RowMatrix, Rows};
use crate::{Complex64, Device, Element, Result, Tensor};

/// A level with at most this many rows is inverted.
const COARSEST: usize = 150;
const MOST_LEVELS: usize = 24;
/// The steps of Chebyshev's iteration before a coarse correction, and again after it.
const DEGREE: usize = 2;
/// The usual 4/3 over the largest eigenvalue, whose bound is about a tenth too high.
const DAMPING: f64 = 1.45;

/// The options of [`Preconditioner::multigrid`](crate::Preconditioner::multigrid).
#[derive(Debug)]
#[must_use]
pub struct Multigrid<T: Element> {
    near_null: Option<Tensor<T>>,
    block_size: usize,
    threshold: f64,
}

impl<T: Element> Default for Multigrid<T> {
    fn default() -> Self {
        Self {
            near_null: None,
            block_size: 1,
            threshold: 0.03,
        }
    }
}

impl<T: Element> Multigrid<T> {
    /// Vectors that the matrix nearly maps to zero, such as the rigid motions of a solid: `[rows]`, or up to 32 as
    /// `[rows, count]`. Every level keeps them. The default is a constant for each unknown of a node.
    pub fn near_null(mut self, vectors: Tensor<T>) -> Self {
        self.near_null = Some(vectors);
        self
    }

    /// How many consecutive unknowns make a node, which stays together: 3 for a solid. The default is 1.
    pub fn block_size(mut self, size: usize) -> Self {
        self.block_size = size;
        self
    }

    /// Nodes are neighbours if their entry is over this fraction of the geometric mean of their diagonal
    /// elements. It halves from level to level. The default is 0.03.
    pub fn threshold(mut self, threshold: f64) -> Self {
        self.threshold = threshold;
        self
    }

    /// The near-null vectors as columns, each with 1 as its largest magnitude.
    fn vectors(&self, device: &Device, order: usize) -> Result<Tensor<T>> {
        let size = self.block_size;
        if !(1..=32).contains(&size) || !order.is_multiple_of(size) {
            bail!(Solver: "the block size must be from 1 to 32 and divide the {order} rows, but it is {size}");
        } else if !(0.0..=1.0).contains(&self.threshold) {
            bail!(Solver: "the threshold must be from 0 to 1, not {}", self.threshold);
        }
        let Some(given) = &self.near_null else {
            return Tensor::identity(device, size)?
                .broadcast([order / size, size, size])?
                .to_tensor()?
                .reshape([order, size]);
        };
        device.check_holds(given.device())?;
        if !matches!(*given.shape(), [rows] | [rows, 1..=32] if rows == order) {
            bail!(Shape: "near-null vectors need the shape [{order}] or [{order}, 1 to 32], not {:?}", given.shape());
        }
        let given = given.view().reshape([order, given.len() / order])?;
        if !probe::maxima(&given, &[0])?
            .iter()
            .all(|&size| size > 0.0 && size.is_finite())
        {
            bail!(Solver: "a near-null vector is zero, or has a NaN or an infinity");
        }
        given
            .expr()
            .binary(Divide, given.abs().max(0)?.cast())
            .eval()
    }
}

/// The strong entries of a level, with which the tentative prolongator is smoothed.
struct Filter<T> {
    rows: Arc<Rows>,
    /// Where they are among all entries.
    sources: Tensor<i64>,
    /// The near-null vector. The diagonal takes up what the weak entries made of it.
    kept: Tensor<T>,
}

/// What leads from a level to the next, apart from what its values decide.
struct Coarsening<T> {
    filter: Option<Filter<T>>,
    tentative: RowMatrix<T>,
    /// Those of the prolongator, of the matrix times that, and of the coarse matrix.
    products: [Option<ProductRows>; 3],
    /// The restriction's pattern, and where its entries are in the prolongator.
    transposed: Option<(Arc<Rows>, Tensor<i64>)>,
}

impl<T: Element> Coarsening<T> {
    /// The prolongator, the restriction and the coarse matrix.
    fn compute(&mut self, level: &Smoother<T>) -> Result<[RowMatrix<T>; 3]> {
        let (a, [of_prolongator, of_half, of_coarse]) = (&level.matrix, &mut self.products);
        let (rows, mut diagonal) = (
            self.filter.as_ref().map_or(&a.rows, |own| &own.rows),
            Tensor::full(a.rows.device(), [1], T::from_complex(1.0.into()))?,
        );
        let values = self
            .filter
            .as_ref()
            .map(|own| a.values.take(&own.sources, 0))
            .transpose()?;
        if let Some(Filter { kept, .. }) = &self.filter {
            let weak = a
                .times(kept)?
                .expr()
                .binary(Subtract, rows.times(values.as_ref(), kept)?)
                .eval()?;
            let lumped = weak
                .expr()
                .binary(Divide, kept)
                .where_(kept.cast::<bool>(), 0.0);
            diagonal = (1.0 - lumped.binary(Multiply, &level.inverse) * DAMPING).eval()?;
        }
        let [owners, columns] = rows.places()?;
        let own = diagonal.broadcast([rows.shape()[0]])?.take(&owners, 0)?;
        let scaled = (level.inverse.take(&owners, 0)? * DAMPING)
            .binary(Multiply, values.as_ref().unwrap_or(&a.values));
        let values = own
            .where_(owners.equal(&columns), 0.0)
            .binary(Subtract, scaled)
            .eval()?;
        drop((owners, columns, own));

        let prolongator = RowMatrix {
            rows: rows.clone(),
            values,
        }
        .product(&self.tentative, of_prolongator)?;
        let (rows, order) = match &mut self.transposed {
            Some(known) => known,
            none => none.insert(
                prolongator
                    .rows
                    .transposed()
                    .map(|(rows, order)| (Arc::new(rows), order))?,
            ),
        };
        let restriction = RowMatrix {
            rows: rows.clone(),
            values: prolongator.values.conj().take(&*order, 0)?,
        };
        let coarse = restriction.product(&a.product(&prolongator, of_half)?, of_coarse)?;
        Ok([prolongator, restriction, coarse])
    }
}

pub(super) struct Hierarchy<T> {
    levels: Vec<Smoother<T>>,
    /// For each level but the last, with its prolongator and its restriction.
    transfers: Vec<(Coarsening<T>, [RowMatrix<T>; 2])>,
    /// The last level's pseudoinverse. One that is large has no strong entries, and is only smoothed.
    inverse: Option<RowMatrix<T>>,
}

/// The row-major pseudoinverse of a small matrix. The cut-off applies once its diagonal is scaled to ones.
fn pseudoinverse<T: Element>(matrix: &RowMatrix<T>) -> Result<Tensor<T>> {
    let (device, order) = (matrix.rows.device(), matrix.rows.shape()[0]);
    let dense = matrix
        .times(&Tensor::identity(device, order)?)?
        .to_device(Device::host())?;
    let dense: Tensor<Complex64> = dense.cast().eval()?;
    let roots = dense.diagonal(0, 1)?.abs().sqrt().eval()?;
    let scales = (1.0 / &roots).where_(roots.greater(0.0), 0.0).eval()?;
    let scaled = |a: &Tensor<Complex64>| (a * &scales * scales.view().reshape([order, 1])?).eval();
    let cutoff = Some(if T::DTYPE.is_double() { 1e-12 } else { 1e-6 });
    let inverse = match T::DTYPE.is_complex() {
        true => pinv(scaled(&dense)?, [0], cutoff)?,
        false => pinv(scaled(&dense)?.cast::<f64>().eval()?, [0], cutoff)?
            .cast()
            .eval()?,
    };
    scaled(&inverse)?
        .cast::<T>()
        .eval()?
        .reshape([order * order])?
        .to_device(device)
}

impl<T: Element> Hierarchy<T> {
    pub(super) fn new(mut matrix: RowMatrix<T>, options: Multigrid<T>) -> Result<Self> {
        let device = matrix.rows.device().clone();
        let (mut vectors, mut size, mut threshold) = (
            options.vectors(&device, matrix.rows.shape()[0])?,
            options.block_size,
            options.threshold,
        );
        let mut this = Self {
            levels: Vec::new(),
            transfers: Vec::new(),
            inverse: None,
        };
        loop {
            let (places, order, width) = (
                matrix.rows.places()?,
                matrix.rows.shape()[0],
                vectors.shape()[1],
            );
            this.levels.push(Smoother::new(
                matrix,
                Some(&places),
                this.levels.is_empty(),
            )?);
            let level = &this.levels[this.levels.len() - 1];
            if order <= COARSEST {
                let rows = Arc::new(Rows::of_groups(
                    &Tensor::zeros(&device, [order])?,
                    1,
                    order,
                )?);
                this.inverse = Some(RowMatrix {
                    rows,
                    values: pseudoinverse(&level.matrix)?,
                });
                return Ok(this);
            }
            let (graph, sources) = match size {
                1 => {
                    let diagonal = diagonal(&level.matrix, &level.on_diagonal)?;
                    level.matrix.rows.filtered(&aggregate::strong(
                        &level.matrix.values,
                        &diagonal,
                        &places,
                        threshold,
                    )?)?
                }
                _ => {
                    let nodes = aggregate::of_nodes(&level.matrix, size)?;
                    let places = nodes.rows.places()?;
                    let diagonal = diagonal(&nodes, &places[0].equal(&places[1]).eval()?)?;
                    nodes.rows.filtered(&aggregate::strong(
                        &nodes.values,
                        &diagonal,
                        &places,
                        threshold,
                    )?)?
                }
            };
            drop(places);
            let (labels, count) = aggregate::aggregates(&graph)?;
            if count == 0 || count * width >= order || this.levels.len() == MOST_LEVELS {
                return Ok(this);
            }
            let labels = labels
                .reshape([order / size, 1])?
                .broadcast([order / size, size])?
                .to_tensor()?
                .reshape([order])?;
            let (tentative, coarse) = aggregate::tentative(&labels, count, &vectors)?;
            let filter = match size * width {
                1 => Some(Filter {
                    rows: Arc::new(graph),
                    sources,
                    kept: vectors.reshape([order])?,
                }),
                _ => None,
            };
            let mut coarsening = Coarsening {
                filter,
                tentative,
                products: [None, None, None],
                transposed: None,
            };
            let [prolongator, restriction, next] = coarsening.compute(level)?;
            this.transfers
                .push((coarsening, [prolongator, restriction]));
            (matrix, vectors, size, threshold) = (next, coarse, width, threshold / 2.0);
        }
    }

    pub(super) fn refresh(&mut self, values: Tensor<T>) -> Result<()> {
        self.levels[0].refresh(values, true)?;
        for (level, (coarsening, [prolongator, restriction])) in
            self.transfers.iter_mut().enumerate()
        {
            let [up, down, coarse] = coarsening.compute(&self.levels[level])?;
            prolongator.values.assign(up.values)?;
            restriction.values.assign(down.values)?;
            self.levels[level + 1].refresh(coarse.values, false)?;
        }
        let last = &self.levels[self.transfers.len()].matrix;
        self.inverse
            .iter_mut()
            .try_for_each(|inverse| inverse.values.assign(pseudoinverse(last)?))
    }

    pub(super) fn sizes(&self) -> Vec<[usize; 2]> {
        self.levels
            .iter()
            .map(|level| [level.inverse.len(), level.matrix.rows.len()])
            .collect()
    }

    pub(super) fn inputs(&self) -> Vec<Input<'_>> {
        let matrices = self
            .transfers
            .iter()
            .flat_map(|own| &own.1)
            .chain(&self.inverse);
        self.levels
            .iter()
            .flat_map(Smoother::inputs)
            .chain(matrices.flat_map(cycle::inputs))
            .collect()
    }

    /// The same smoothing before and after the correction makes the cycle Hermitian.
    pub(super) fn cycle(
        &self,
        writer: &mut CycleWriter<'_>,
        level: usize,
        b: &View,
        x: &View,
    ) -> Result<()> {
        let smoother = &self.levels[level];
        let Some((_, [prolongator, restriction])) = self.transfers.get(level) else {
            return match &self.inverse {
                Some(inverse) => writer.product(inverse, b, 0.0, x),
                None => smoother.smooth(writer, 2 * DEGREE, b, None, x),
            };
        };
        let [coarse, fine] = restriction.rows.shape();
        let (residual, rest, correction) = (
            writer.vector(fine)?,
            writer.vector(coarse)?,
            writer.vector(coarse)?,
        );
        smoother.smooth(writer, DEGREE, b, None, x)?;
        writer.relax(
            &smoother.matrix,
            None,
            [0.0, 0.0, 1.0, -1.0],
            [x, b, &residual],
        )?;
        writer.product(restriction, &residual, 0.0, &rest)?;
        self.cycle(writer, level + 1, &rest, &correction)?;
        writer.product(prolongator, &correction, 1.0, x)?;
        smoother.smooth(writer, DEGREE, b, Some(x), x)
    }
}
