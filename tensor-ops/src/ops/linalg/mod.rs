//! Dense linear algebra on a tensor that is seen as a batch of matrices. Each function is written in terms
//! of products, formulas and the few decompositions that the back ends have.

mod decompose;
mod exponential;
mod matrices;
mod spectral;

use ordered_float::OrderedFloat;

use super::builder::{Builder, Expansion};
use super::generate::Generate;
use super::{Arguments, Op, Rules, View};
use crate::ir::Program;
use crate::ir::decomposition::Kind;
use crate::ir::truncation::Truncation;
use crate::{Result, Triangle};
pub(crate) use decompose::Decompose;
use matrices::AxisGroups;
pub use matrices::Matrices;

/// The results of each are those of its namesake in `tensor::linalg`.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum MatrixFunction {
    Qr,
    Lq,
    /// After `u`, `s` and `vh`: the discarded weight beside the rank, in a last axis of two.
    Svd(Truncation),
    TruncatedEigh(Truncation),
    SingularValues,
    /// With a second input, it is generalised.
    Eigh,
    Eigenvalues,
    Eig,
    Cholesky,
    Lu,
    Determinant {
        logarithm: bool,
    },
    Solve(Option<Triangle>),
    Inverse,
    /// With a second input, its product with that. Without a cut-off it takes that of rounding.
    Pseudoinverse(Option<OrderedFloat<f64>>),
    Exponential,
    Polar,
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Linalg {
    pub(super) function: MatrixFunction,
    pub(super) matrices: Matrices,
    steps: Expansion,
}

impl Op {
    pub(crate) fn linalg(function: MatrixFunction, matrices: Matrices) -> Self {
        let steps = Expansion::default();
        Self::Linalg(Box::new(Linalg {
            function,
            matrices,
            steps,
        }))
    }
}

impl Linalg {
    /// `compute` takes and gives operands with the axes batch, rows and columns.
    pub(super) fn write(
        &self,
        builder: &mut dyn Builder,
        inputs: &[View],
        compute: impl FnOnce(&mut dyn Builder, &[View]) -> Result<Vec<View>>,
    ) -> Result<Vec<View>> {
        let groups = self.matrices.group(inputs[0].shape())?;
        let (inputs, others) = self.function.operands(builder, &groups, inputs)?;
        let results = compute(builder, &inputs)?;
        let shapes = self.function.shapes(&groups, &others, &results);
        results
            .iter()
            .zip(shapes)
            .map(|(result, shape)| builder.reshape(result, &shape))
            .collect()
    }
}

impl Rules for Linalg {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        arguments.inputs[0].dtype.check_floating("linear algebra")?;
        let results;
        (self.steps, results) = Expansion::new(&arguments.inputs, |builder, inputs| {
            self.write(builder, inputs, |builder, operands| {
                self.function.compute(builder, operands)
            })
        })?;
        Ok(results)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        self.steps.lower(program, arguments);
        Ok(())
    }
}

impl MatrixFunction {
    /// The inputs with the axes batch, rows and columns, and the extents that number the right-hand sides.
    fn operands(
        self,
        builder: &mut dyn Builder,
        groups: &AxisGroups,
        inputs: &[View],
    ) -> Result<(Vec<View>, Vec<usize>)> {
        let (
            AxisGroups {
                batch,
                rows,
                columns,
                ..
            },
            [items, m, n],
        ) = (groups, groups.size());
        let any_shape = matches!(
            self,
            Self::Qr
                | Self::Lq
                | Self::Svd(_)
                | Self::SingularValues
                | Self::Lu
                | Self::Pseudoinverse(_)
                | Self::Polar
        );
        if m != n && !any_shape {
            bail!(Shape: "rows {rows:?} and columns {columns:?} do not make a square matrix");
        }
        let mut operands = vec![groups.matrices(builder, &inputs[0])?];
        let Some(second) = inputs.get(1) else {
            return Ok((operands, rows.clone()));
        };
        let (found, is_metric) = (second.shape(), matches!(self, Self::Eigh));
        let expected = if is_metric {
            inputs[0].shape().to_vec()
        } else {
            [&batch[..], rows].concat()
        };
        let Some(others) =
            (found.strip_prefix(&expected[..])).filter(|rest| !is_metric || rest.is_empty())
        else {
            let need = if is_metric {
                "be"
            } else {
                "start with the batch and the rows,"
            };
            bail!(ShapeMismatch { expected: &expected[..], found: found }:
                "the second operand's shape {found:?} should {need} {expected:?}");
        };
        operands.push(match is_metric {
            true => groups.matrices(builder, second)?,
            false => builder.reshape(second, &[items, m, others.iter().product()])?,
        });
        Ok((operands, others.to_vec()))
    }

    /// The shapes in which the user gets the results.
    fn shapes(self, groups: &AxisGroups, others: &[usize], results: &[View]) -> Vec<Vec<usize>> {
        let (rows, columns, [_, m, n]) = (&groups.rows[..], &groups.columns[..], groups.size());
        let new: &[usize] = &match self {
            Self::Svd(_) | Self::TruncatedEigh(_) => [results[0].shape()[2]],
            _ => [m.min(n)],
        };
        let sides: &[[&[usize]; 2]] = match self {
            Self::Qr | Self::Lq | Self::Cholesky => &[[rows, new], [new, columns]],
            Self::Svd(_) | Self::TruncatedEigh(_) => {
                &[[rows, new], [new, &[]], [new, columns], [&[2], &[]]]
            }
            Self::SingularValues | Self::Eigenvalues | Self::Eigh | Self::Eig => {
                &[[new, &[]], [rows, new]]
            }
            Self::Lu => &[[rows, &[m]], [&[m], new], [new, columns]],
            Self::Determinant { .. } => &[[&[], &[]], [&[], &[]]],
            Self::Solve(_) | Self::Inverse | Self::Pseudoinverse(_) => &[[columns, others]],
            Self::Exponential | Self::Polar => &[[rows, columns], [columns, columns]],
        };
        (sides
            .iter()
            .map(|[first, second]| [&groups.batch[..], first, second].concat()))
        .collect()
    }

    pub(super) fn compute(self, builder: &mut dyn Builder, inputs: &[View]) -> Result<Vec<View>> {
        let (a, second) = (&inputs[0], inputs.get(1));
        let (rank, by_magnitude) = (a.shape()[1].min(a.shape()[2]), false);
        Ok(match self {
            Self::Qr => builder.decompose::<2>(Kind::Qr, &[a])?.into(),
            Self::Lq => {
                let [q, r] = builder.decompose(Kind::Qr, &[&a.transposed()])?;
                vec![r.transposed(), q.transposed()]
            }
            Self::Svd(limits) => spectral::truncated(builder, a, limits, false)?,
            Self::TruncatedEigh(limits) => spectral::truncated(builder, a, limits, true)?,
            Self::SingularValues => builder.decompose::<1>(Kind::Svd { rank: 0 }, &[a])?.into(),
            Self::Eigh => match second {
                Some(metric) => spectral::generalized(builder, a, metric)?,
                None => builder
                    .decompose::<2>(Kind::Eigh { rank, by_magnitude }, &[a])?
                    .into(),
            },
            Self::Eigenvalues => builder
                .decompose::<1>(
                    Kind::Eigh {
                        rank: 0,
                        by_magnitude,
                    },
                    &[a],
                )?
                .into(),
            Self::Eig => builder.decompose::<2>(Kind::Eig, &[a])?.into(),
            Self::Cholesky => builder.decompose::<1>(Kind::Cholesky, &[a])?.into(),
            Self::Lu => builder.decompose::<3>(Kind::Lu, &[a])?.into(),
            Self::Determinant {
                logarithm: logarithm @ false,
            } => builder
                .decompose::<1>(Kind::Determinant { logarithm }, &[a])?
                .into(),
            Self::Determinant { logarithm } => builder
                .decompose::<2>(Kind::Determinant { logarithm }, &[a])?
                .into(),
            Self::Solve(part) => vec![builder.solve(a, part, &inputs[1])?],
            Self::Inverse => {
                let identity = builder.identity(a)?;
                vec![builder.solve(a, None, &identity)?]
            }
            Self::Pseudoinverse(cutoff) => vec![spectral::pseudoinverse(
                builder,
                a,
                cutoff.map(f64::from),
                second,
            )?],
            Self::Exponential => vec![exponential::exponential(builder, a)?],
            Self::Polar => spectral::polar(builder, a)?,
        })
    }
}

impl dyn Builder + '_ {
    pub(super) fn solve(&mut self, a: &View, part: Option<Triangle>, b: &View) -> Result<View> {
        let columns = b.shape()[2];
        self.decompose(Kind::Solve { columns, part }, &[a, b])
            .map(|[x]| x)
    }

    /// Identity matrices with the shape and the type of the square `like`.
    pub(super) fn identity(&mut self, like: &View) -> Result<View> {
        let [one] = self.results(Generate::identity(like.shape()[2], like.dtype).0, &[])?;
        one.broadcast(like.shape())
    }
}
