//! Groups a level's unknowns, and fits the near-null vectors on each group.

use std::sync::Arc;

use crate::BinaryOp::{Divide, Multiply, Subtract};
use crate::tensor::sparse::rows::{RowMatrix, Rows, positions};
use crate::{Element, Result, Tensor, UnaryOp, stack};

/// The key of a root, which is above that of any undecided node. A node that cannot be one has 0.
const ROOT: i64 = 1 << 60;

/// Which entries are large beside their two diagonal elements, or lie on the diagonal.
pub(super) fn strong<T: Element>(
    values: &Tensor<T>,
    diagonal: &Tensor<T>,
    [rows, columns]: &[Tensor<i64>; 2],
    threshold: f64,
) -> Result<Tensor<bool>> {
    let roots = diagonal.abs().sqrt().eval()?;
    let least = (roots.take(rows, 0)? * threshold).binary(Multiply, roots.take(columns, 0)?);
    (values.abs().greater(least) | rows.equal(columns)).eval()
}

/// The aggregate of each node of a graph that joins each to itself, or −1 for one without a neighbour; and
/// how many there are. The roots are a maximal set of nodes that are over two steps apart.
pub(super) fn aggregates(graph: &Rows) -> Result<(Tensor<i64>, usize)> {
    let (device, nodes) = (graph.device(), graph.shape()[0]);
    let chance = (Tensor::<f32>::random_uniform(device, [nodes], 0)? * 16_777_216.0).cast::<i64>();
    let mut keys = ((chance << 32_i64) + positions(device, nodes)? + 1_i64)
        .where_(graph.lengths()?.greater(1), 0)
        .eval()?;
    // Each round decides at least the highest of the undecided.
    while (&keys % ROOT).max(..)?.item()? > 0 {
        let highest = graph.spread(&graph.spread(&keys)?)?;
        let next = keys
            .where_(highest.less(ROOT), 0)
            .where_(highest.not_equal(&keys), ROOT);
        keys = next.where_((&keys % ROOT).greater(0), &keys).eval()?;
    }
    let is_root = (keys / ROOT).eval()?;
    let numbers = is_root.cumsum(0)?;
    let near = graph.spread(&(&numbers * &is_root).eval()?)?;
    let labels = (near.where_(near.greater(0), graph.spread(&near)?) - 1_i64).eval()?;
    Ok((labels, numbers.select(0, nodes - 1)?.item()? as usize))
}

/// The tentative prolongator, whose columns are orthonormal or zero, and the vectors that it maps to the
/// columns of `vectors`. Those are Gram and Schmidt's factors on each aggregate.
pub(super) fn tentative<T: Element>(
    labels: &Tensor<i64>,
    count: usize,
    vectors: &Tensor<T>,
) -> Result<(RowMatrix<T>, Tensor<T>)> {
    let (width, membership) = (vectors.shape()[1], Rows::of_groups(labels, count, 1)?);
    let (members, _) = membership.transposed()?;
    let sums = |x: &Tensor<T>, y: &Tensor<T>| {
        members.times(None, &x.conj().expr().binary(Multiply, y).eval()?)
    };
    let mut coarse = Tensor::<T>::zeros(vectors.device(), [count, width, width])?;
    let mut basis: Vec<Tensor<T>> = Vec::new();
    for column in 0..width {
        let mut rest = vectors.select(1, column)?.to_tensor()?;
        let whole = sums(&rest, &rest)?;
        for (row, earlier) in basis.iter().enumerate().chain(basis.iter().enumerate()) {
            let part = sums(earlier, &rest)?;
            rest = rest
                .expr()
                .binary(
                    Subtract,
                    earlier
                        .expr()
                        .binary(Multiply, membership.times(None, &part)?),
                )
                .eval()?;
            coarse
                .view_mut()
                .select(2, column)?
                .select(1, row)?
                .axpy(1.0, &part)?;
        }
        // An aggregate may be too small to tell this vector from the earlier ones.
        let left = sums(&rest, &rest)?;
        let length = left
            .expr()
            .unary(UnaryOp::Sqrt)
            .where_(
                left.abs()
                    .greater(whole.abs() * (64.0 * T::DTYPE.epsilon())),
                0.0,
            )
            .eval()?;
        coarse
            .view_mut()
            .select(2, column)?
            .select(1, column)?
            .assign(&length)?;
        let lengths = membership.times(None, &length)?;
        basis.push(
            rest.expr()
                .binary(Divide, &lengths)
                .where_(lengths.cast::<bool>(), 0.0)
                .eval()?,
        );
    }
    let (rows, [owners, _]) = (Rows::of_groups(labels, count, width)?, membership.places()?);
    let values = stack(basis, 1)?.take(&owners, 0)?.reshape([rows.len()])?;
    Ok((
        RowMatrix {
            rows: Arc::new(rows),
            values,
        },
        coarse.reshape([count * width, width])?,
    ))
}

/// The graph of the nodes, which have `size` unknowns each, with the norms of the matrix's blocks.
pub(super) fn of_nodes<T: Element>(
    matrix: &RowMatrix<T>,
    size: usize,
) -> Result<RowMatrix<T::Real>> {
    let (device, order) = (matrix.rows.device(), matrix.rows.shape()[0]);
    let ones = |rows: Rows| {
        Tensor::full(device, [rows.len()], T::Real::from_complex(1.0.into())).map(|values| {
            RowMatrix {
                rows: Arc::new(rows),
                values,
            }
        })
    };
    let nodes = Rows::of_groups(
        &(positions(device, order)? / size as i64).eval()?,
        order / size,
        1,
    )?;
    let (unknowns, sizes) = (
        ones(nodes.transposed()?.0)?,
        RowMatrix {
            rows: matrix.rows.clone(),
            values: matrix.values.abs().eval()?,
        },
    );
    unknowns.product(&sizes.product(&ones(nodes)?, &mut None)?, &mut None)
}
