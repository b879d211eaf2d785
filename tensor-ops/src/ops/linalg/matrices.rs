//! How a tensor is seen as a batch of matrices.

use smallvec::SmallVec;

use crate::Result;
use crate::ops::View;
use crate::ops::builder::Builder;

/// Which axes of a tensor number its matrices, and which make up their rows. The others, in their own
/// order, make up the columns.
///
/// A plain list of axes converts to it: the rows of one matrix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matrices(Option<[SmallVec<[usize; 4]>; 2]>);

impl Matrices {
    /// The last two axes are the rows and the columns, and all others the batch, as in NumPy.
    pub const LAST_TWO: Self = Self(None);

    /// A matrix for each index of the axes `batch`, which come first in every result.
    pub fn new(batch: impl AsRef<[usize]>, rows: impl AsRef<[usize]>) -> Self {
        Self(Some([batch.as_ref().into(), rows.as_ref().into()]))
    }

    /// The order in which the axes of `shape` are taken, and the extents of each group.
    pub(super) fn group(&self, shape: &[usize]) -> Result<AxisGroups> {
        let rank = shape.len();
        let [batch, rows] = match &self.0 {
            Some(groups) => groups.clone(),
            None if rank < 2 => bail!(Shape: "shape {shape:?} lacks the two axes of a matrix"),
            None => [(0..rank - 2).collect(), (rank - 2..rank - 1).collect()],
        };
        let others = (0..rank).filter(|axis| !batch.contains(axis) && !rows.contains(axis));
        let groups = [batch.to_vec(), rows.to_vec(), others.collect()];
        let axes = groups.concat();
        if axes.len() != rank {
            let batch = if batch.is_empty() {
                String::new()
            } else {
                format!("batch {batch:?} and ")
            };
            bail!(Shape: "{batch}rows {rows:?} have an axis that is repeated, or that shape {shape:?} lacks");
        }
        let [batch, rows, columns] =
            groups.map(|axes| axes.iter().map(|&axis| shape[axis]).collect());
        Ok(AxisGroups {
            axes,
            batch,
            rows,
            columns,
        })
    }
}

impl<A: AsRef<[usize]>> From<A> for Matrices {
    fn from(rows: A) -> Self {
        Self::new([], rows)
    }
}

pub(super) struct AxisGroups {
    pub(super) axes: Vec<usize>,
    pub(super) batch: Vec<usize>,
    pub(super) rows: Vec<usize>,
    pub(super) columns: Vec<usize>,
}

impl AxisGroups {
    /// The matrices, the rows and the columns.
    pub(super) fn size(&self) -> [usize; 3] {
        [&self.batch, &self.rows, &self.columns].map(|extents| extents.iter().product())
    }

    /// The tensor with those three axes.
    pub(super) fn matrices(&self, builder: &mut dyn Builder, a: &View) -> Result<View> {
        builder.reshape(
            &a.changed(|layout| layout.permute(&self.axes))?,
            &self.size(),
        )
    }
}
