//! Decompositions of a symmetric tensor that is seen as a matrix, sector by sector.

use super::sectors::{self, Factors, SectorBatch};
use super::{Leg, SymmetricTensor, moves};
use crate::ir::grouped::JobList;
use crate::ir::sectors::Structure;
use crate::linalg::{self, Absorb, Eigh, Matrices, Qr, Svd, Truncation};
use crate::{Element, Result, Tensor, TensorView};

/// A tensor as a matrix, whose blocks have been factored.
struct FactoredSectors<T: Element> {
    /// The legs of the rows, and of the columns.
    parts: [Vec<Leg>; 2],
    matrix: SymmetricTensor<T>,
    batches: Vec<SectorBatch<T>>,
}

impl<T: Element> FactoredSectors<T> {
    fn new(
        a: &SymmetricTensor<T>,
        rows: &[usize],
        hermitian: bool,
        method: impl Fn(TensorView<'_, T>) -> Result<Factors<T>> + Sync,
    ) -> Result<Self> {
        let groups = [
            rows.to_vec(),
            (0..a.legs().len())
                .filter(|axis| !rows.contains(axis))
                .collect(),
        ];
        let matrix = a.fuse(&groups)?;
        if hermitian {
            if groups[0].len() != groups[1].len() || a.charge() != a.symmetry().zero() {
                bail!(Symmetry: "a Hermitian matrix has no total charge and as many legs for rows as for columns, \
                    but this has charge {}, and {} legs beside {}", a.charge(), groups[0].len(), groups[1].len());
            }
            for (&row, &column) in groups[0].iter().zip(&groups[1]) {
                if let Some(problem) = a.legs()[row].mismatch(&a.legs()[column], true) {
                    bail!(Symmetry: "in a Hermitian matrix leg {column} is the dual of leg {row}, but {problem}");
                }
            }
        }
        Ok(Self {
            parts: groups.map(|axes| axes.iter().map(|&axis| a.legs()[axis].clone()).collect()),
            batches: sectors::factor(&matrix, method)?,
            matrix,
        })
    }

    /// Those of each block.
    fn values(&self) -> Vec<&[f64]> {
        let mut values = vec![&[][..]; self.matrix.structure.count()];
        for batch in &self.batches {
            batch
                .blocks
                .iter()
                .zip(&batch.values)
                .for_each(|(&block, own)| values[block] = own);
        }
        values
    }

    /// The left (0) or the right (1) factor, with the vectors that `kept` lists for each block.
    fn side(&self, side: usize, kept: &[Vec<usize>]) -> Result<SymmetricTensor<T>> {
        let (whole, symmetry) = (&self.matrix.structure, self.matrix.symmetry());
        let blocks = Vec::from_iter((0..whole.count()).filter(|&block| !kept[block].is_empty()));
        let sectors = blocks
            .iter()
            .map(|&block| (whole.charges(block)[0], kept[block].len()));
        let new = Leg::new(symmetry, whole.legs()[0].direction(), sectors)?;
        let structure = match side {
            0 => Structure::new(
                symmetry,
                vec![whole.legs()[0].clone(), new.dual()],
                symmetry.zero(),
            ),
            _ => Structure::new(symmetry, vec![new, whole.legs()[1].clone()], whole.charge()),
        };
        let mut factor = SymmetricTensor::allocate(self.matrix.device(), structure?)?;
        for batch in &self.batches {
            let (from, mut list) = (&batch.sides[side], JobList::new(2, 0));
            let (size, strides) = (from.len() / batch.blocks.len(), [from.shape()[2], 1]);
            for (item, block) in batch.blocks.iter().enumerate() {
                // The factor's blocks are in the order of the matrix's.
                let Ok(own) = blocks.binary_search(block) else {
                    continue;
                };
                let (mut shape, mut start) =
                    (factor.structure.shape(own), factor.structure.offset(own));
                let packed = [shape[1], 1];
                for run in kept[*block].chunk_by(|x, y| x + 1 == *y) {
                    shape[1 - side] = run.len();
                    list.copy(
                        &shape,
                        (item * size + run[0] * strides[1 - side], &strides),
                        (start, &packed),
                    );
                    start += run.len() * packed[1 - side];
                }
            }
            moves::run(list, &[from.view()], &mut factor.values)?;
        }
        match &self.parts[side][..] {
            [_] => Ok(factor),
            parts => factor.split(side, parts),
        }
    }

    fn spectrum(&self, values: impl IntoIterator<Item = f64>) -> Result<Tensor<T::Real>> {
        let values = Vec::from_iter(
            values
                .into_iter()
                .map(|value| T::Real::from_complex(value.into())),
        );
        Tensor::from_slice(self.matrix.device(), [values.len()], &values)
    }

    /// `squares` says whether the weight of a value is its square, or its magnitude.
    fn truncated(
        &self,
        truncation: Truncation,
        squares: bool,
    ) -> Result<Svd<T, SymmetricTensor<T>>> {
        let own = self.values();
        let mut all = Vec::from_iter(
            (0..own.len()).flat_map(|block| own[block].iter().map(move |&value| (value, block))),
        );
        all.sort_by(|x, y| y.0.abs().total_cmp(&x.0.abs()));
        let mut values = Vec::from_iter(all.iter().map(|pair| pair.0));
        let discarded_weight = if all.is_empty() {
            0.0
        } else {
            truncation.apply(&mut values, squares)
        };
        let mut kept = Vec::from_iter(all.iter().map(|pair| pair.1).zip(values));
        kept.sort_by_key(|pair| pair.0);
        let mut vectors = vec![Vec::new(); own.len()];
        for sector in kept.chunk_by(|x, y| x.0 == y.0) {
            vectors[sector[0].0].extend(0..sector.len());
        }
        let (mut u, mut vh) = (self.side(0, &vectors)?, self.side(1, &vectors)?);
        let factors = |of: fn(f64) -> f64| self.spectrum(kept.iter().map(|pair| of(pair.1)));
        let (s, last) = (factors(|value| value)?, self.parts[0].len());
        match truncation.absorb {
            Some(Absorb::Left) => u = u.scale_leg(last, &s)?,
            Some(Absorb::Right) => vh = vh.scale_leg(0, &s)?,
            Some(Absorb::Both) => {
                u = u.scale_leg(last, factors(|value| value.abs().sqrt())?)?;
                vh = vh.scale_leg(0, factors(|value| value.abs().sqrt().copysign(value))?)?;
            }
            None => {}
        }
        Ok(Svd {
            u,
            s,
            vh,
            discarded_weight,
            discarded_weights: vec![discarded_weight],
        })
    }
}

/// As [`linalg::qr`], in each sector. The axes `rows` make up the matrix's rows, and the others its columns.
///
/// A new leg is the last of the left factor, which is neutral, and its dual is the first of the right one. It
/// has the charges of the fused rows.
pub fn qr<T: Element>(
    a: &SymmetricTensor<T>,
    rows: impl AsRef<[usize]>,
) -> Result<Qr<T, SymmetricTensor<T>>> {
    let method = |batch: TensorView<'_, T>| {
        linalg::qr(batch, Matrices::LAST_TWO).map(|own| (own.q, None, own.r))
    };
    let factored = FactoredSectors::new(a, rows.as_ref(), false, method)?;
    let whole = &factored.matrix.structure;
    let all = (0..whole.count())
        .map(|block| whole.shape(block))
        .map(|shape| (0..shape[0].min(shape[1])).collect());
    let all = Vec::from_iter(all);
    Ok(Qr {
        q: factored.side(0, &all)?,
        r: factored.side(1, &all)?,
        element: std::marker::PhantomData,
    })
}

/// As [`linalg::svd`], with legs as in [`qr`] and one truncation across all sectors. It waits for the values.
///
/// `s` follows the new leg: sector by sector, and in each from the largest.
/// [`scale_leg`](SymmetricTensor::scale_leg) multiplies by it. A sector that keeps nothing is left out.
///
/// ```
/// # use tensor_ops::{Device, linalg::Truncation, symmetric::*};
/// let leg = Leg::new(Symmetry::cyclic(2)?, Direction::Out, [(0, 4), (1, 3)])?;
/// let a = SymmetricTensor::<f64>::random_normal(&Device::best(), [leg.clone(), leg.clone(), leg.dual()], 0, 1)?;
/// let split = svd(&a, [0, 1], Truncation::NONE.max_rank(5))?;
/// assert_eq!(split.vh.scale_leg(0, &split.s)?.shape(), [5, 7]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub fn svd<T: Element>(
    a: &SymmetricTensor<T>,
    rows: impl AsRef<[usize]>,
    truncation: Truncation,
) -> Result<Svd<T, SymmetricTensor<T>>> {
    truncation.check()?;
    let method = |batch: TensorView<'_, T>| {
        linalg::svd(batch, Matrices::LAST_TWO, Truncation::NONE)
            .map(|own| (own.u, Some(own.s), own.vh))
    };
    FactoredSectors::new(a, rows.as_ref(), false, method)?.truncated(truncation, true)
}

/// By falling magnitude, so that the zeros of any padding come last.
fn diagonalized<T: Element>(a: &SymmetricTensor<T>, rows: &[usize]) -> Result<FactoredSectors<T>> {
    FactoredSectors::new(a, rows, true, |batch| {
        linalg::truncated_eigh(batch, Matrices::LAST_TWO, Truncation::NONE)
            .map(|own| (own.u, Some(own.s), own.vh))
    })
}

/// As [`linalg::truncated_eigh`], with results as in [`svd`] and legs as in [`eigh`].
pub fn truncated_eigh<T: Element>(
    a: &SymmetricTensor<T>,
    rows: impl AsRef<[usize]>,
    truncation: Truncation,
) -> Result<Svd<T, SymmetricTensor<T>>> {
    truncation.check()?;
    diagonalized(a, rows.as_ref())?.truncated(truncation, false)
}

/// As [`linalg::eigh`], in each sector. The values follow the last leg of the vectors: sector by sector, and
/// in each from the lowest.
///
/// # Errors
///
/// Unless the tensor is neutral, and the legs of its columns are the duals of those of its rows.
pub fn eigh<T: Element>(
    a: &SymmetricTensor<T>,
    rows: impl AsRef<[usize]>,
) -> Result<Eigh<T, SymmetricTensor<T>>> {
    let factored = diagonalized(a, rows.as_ref())?;
    let own = factored.values();
    let orders = Vec::from_iter(own.iter().map(|values| {
        let mut order = Vec::from_iter(0..values.len());
        order.sort_by(|&x, &y| values[x].total_cmp(&values[y]));
        order
    }));
    let values = own
        .iter()
        .zip(&orders)
        .flat_map(|(values, order)| order.iter().map(|&at| values[at]));
    Ok(Eigh {
        values: factored.spectrum(values)?,
        vectors: factored.side(0, &orders)?,
    })
}
