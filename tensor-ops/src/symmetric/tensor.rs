//! The symmetric tensor, its blocks, and what it does as a vector.

use std::fmt;

use super::{Charge, Leg, Symmetry, moves};
use crate::backend::Contents;
use crate::base::Layout;
use crate::ir::grouped::JobList;
use crate::ir::sectors::{PerLeg, Structure, check_type, packed_strides};
use crate::{
    AsOperand, Device, Einsum, Element, Error, Expr, Result, Tensor, TensorView, TensorViewMut,
};

/// A tensor with [legs](Leg) and a total charge, in f32, f64 or their complex types.
///
/// A block has one sector of each leg. It is allowed if the charges that go out, less those that come in,
/// make the total. Every allowed block is stored, in one buffer, and all else is zero.
///
/// Displaying it lists its legs and its blocks.
pub struct SymmetricTensor<T> {
    pub(crate) structure: Structure,
    pub(crate) values: Tensor<T>,
}

pub(super) fn structure_of<T: Element>(
    legs: impl IntoIterator<Item = Leg>,
    charge: impl Into<Charge>,
) -> Result<Structure> {
    check_type(T::DTYPE)?;
    let legs = Vec::from_iter(legs.into_iter().take(crate::base::limits::AXES));
    let first = legs
        .first()
        .ok_or_else(|| err!(Symmetry: "a new tensor needs a leg, which gives its symmetry"))?;
    Structure::new(first.symmetry(), legs, charge.into())
}

impl<T: Element> SymmetricTensor<T> {
    /// Its values are all to be overwritten.
    pub(super) fn allocate(device: &Device, structure: Structure) -> Result<Self> {
        let layout = Layout::row_major(&[structure.len()], T::DTYPE)?;
        Ok(Self {
            values: Tensor::allocate(device, layout, Contents::ForOverwrite)?,
            structure,
        })
    }

    /// A tensor of zeros.
    ///
    /// # Errors
    ///
    /// If there is no leg, if the legs and the charge differ in their symmetry, or if `T` is not one of the four types.
    pub fn zeros(
        device: &Device,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
    ) -> Result<Self> {
        let structure = structure_of::<T>(legs, charge)?;
        Ok(Self {
            values: Tensor::zeros(device, [structure.len()])?,
            structure,
        })
    }

    /// Its blocks hold the values of [`Tensor::random_normal`].
    pub fn random_normal(
        device: &Device,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
        seed: u64,
    ) -> Result<Self> {
        let structure = structure_of::<T>(legs, charge)?;
        Ok(Self {
            values: Tensor::random_normal(device, [structure.len()], seed)?,
            structure,
        })
    }

    /// Its blocks hold the values of [`Tensor::random_uniform`].
    pub fn random_uniform(
        device: &Device,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
        seed: u64,
    ) -> Result<Self> {
        let structure = structure_of::<T>(legs, charge)?;
        Ok(Self {
            values: Tensor::random_uniform(device, [structure.len()], seed)?,
            structure,
        })
    }

    /// Calls `value` on the host with the charges of each block, and the indices of each element within that.
    pub fn from_fn(
        device: &Device,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
        mut value: impl FnMut(&[Charge], &[usize]) -> T,
    ) -> Result<Self> {
        let structure = structure_of::<T>(legs, charge)?;
        let (mut next, mut charges, mut shape, mut indices) =
            (0, Vec::new(), PerLeg::new(), PerLeg::new());
        let values = Tensor::from_fn(device, [structure.len()], |at| {
            if at[0] == structure.offset(next) {
                (charges, shape, next) = (structure.charges(next), structure.shape(next), next + 1);
            }
            let within = at[0] - structure.offset(next - 1);
            indices.clear();
            indices.extend(
                packed_strides(&shape)
                    .iter()
                    .zip(&shape)
                    .map(|(stride, extent)| within / stride % extent),
            );
            value(&charges, &indices)
        })?;
        Ok(Self { structure, values })
    }

    /// The same legs and charge, with other [values](Self::values).
    pub fn with_values<U: Element>(&self, values: Tensor<U>) -> Result<SymmetricTensor<U>> {
        check_type(U::DTYPE)?;
        let (expected, found) = (self.values.shape(), values.shape());
        if expected != found {
            bail!(ShapeMismatch { expected: expected, found: found }: "the blocks need values of shape {expected:?}, not {found:?}");
        }
        Ok(SymmetricTensor {
            structure: self.structure.clone(),
            values,
        })
    }

    /// A copy on `device`, which may be its own.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.with_values(self.values.to_device(device)?)
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.values.device()
    }

    /// The group of its charges.
    pub fn symmetry(&self) -> Symmetry {
        self.structure.symmetry()
    }

    /// Its legs, in the order of its axes.
    pub fn legs(&self) -> &[Leg] {
        self.structure.legs()
    }

    /// The total charge.
    pub fn charge(&self) -> Charge {
        self.structure.charge()
    }

    /// The shape of its dense form.
    pub fn shape(&self) -> Vec<usize> {
        self.legs().iter().map(Leg::extent).collect()
    }

    /// The elements of all [blocks](Self::blocks), as a vector. Formulas over these add and scale whole tensors.
    pub fn values(&self) -> &Tensor<T> {
        &self.values
    }

    /// The same, to write.
    pub fn values_mut(&mut self) -> TensorViewMut<'_, T> {
        self.values.view_mut()
    }

    /// The charges and the row-major elements of each block that is not empty, in the order of their sectors.
    pub fn blocks(&self) -> impl Iterator<Item = (Vec<Charge>, TensorView<'_, T>)> {
        (0..self.structure.count()).map(|block| {
            let layout = self.layout(&self.structure.shape(block), self.structure.offset(block));
            (
                self.structure.charges(block),
                self.values
                    .view()
                    .with_layout(layout.expect("a block is no larger than all")),
            )
        })
    }

    fn layout(&self, shape: &[usize], offset: usize) -> Result<Layout> {
        Layout::row_major(shape, T::DTYPE).map(|layout| Layout { offset, ..layout })
    }

    fn locate(&self, charges: impl IntoIterator<Item: Into<Charge>>) -> Result<Layout> {
        let (symmetry, legs) = (self.symmetry(), self.legs());
        let charges = charges
            .into_iter()
            .take(legs.len() + 1)
            .map(|charge| symmetry.admit(charge.into()));
        let charges = charges.collect::<Result<Vec<_>>>()?;
        if charges.len() != legs.len() {
            bail!(Symmetry: "a block needs a charge for each of the {} legs", legs.len());
        }
        let (mut sectors, mut shape, mut total) = (PerLeg::new(), PerLeg::new(), symmetry.zero());
        for (axis, (leg, charge)) in legs.iter().zip(&charges).enumerate() {
            let sector = leg
                .position(*charge)
                .ok_or_else(|| err!(Symmetry: "leg {axis} lacks charge {charge}"))?;
            sectors.push(sector);
            shape.push(leg.sectors()[sector].1);
            total = symmetry.add(total, leg.direction().sign(), charge);
        }
        if total != self.charge() {
            bail!(Symmetry: "block {charges:?} is forbidden: its charges make {total}, not {}", self.charge());
        }
        self.layout(
            &shape,
            self.structure
                .find(sectors)
                .map_or(0, |block| self.structure.offset(block)),
        )
    }

    /// The block with this charge on each leg.
    ///
    /// # Errors
    ///
    /// If a leg lacks its charge, or the block is forbidden.
    pub fn block(
        &self,
        charges: impl IntoIterator<Item: Into<Charge>>,
    ) -> Result<TensorView<'_, T>> {
        Ok(self.values.view().with_layout(self.locate(charges)?))
    }

    /// The same, to write.
    pub fn block_mut(
        &mut self,
        charges: impl IntoIterator<Item: Into<Charge>>,
    ) -> Result<TensorViewMut<'_, T>> {
        let layout = self.locate(charges)?;
        Ok(self.values.view_mut().with_layout(layout))
    }

    /// The one value of a tensor whose legs all have extent 1, such as the result of a full contraction.
    pub fn item(&self) -> Result<T> {
        match self.shape() {
            shape if shape.iter().all(|&extent| extent == 1) => {
                Ok(self.values.to_vec()?.pop().unwrap_or_else(T::zeroed))
            }
            shape => bail!(Shape: "`item` needs one element, but the shape is {shape:?}"),
        }
    }

    /// The complex conjugate, whose legs are the duals and whose total charge is the opposite.
    pub fn conj(&self) -> Result<Self> {
        let (symmetry, legs) = (self.symmetry(), self.legs().iter().map(Leg::dual).collect());
        let structure = Structure::new(
            symmetry,
            legs,
            symmetry.add(symmetry.zero(), -1, &self.charge()),
        )?;
        Ok(Self {
            structure,
            values: self.values.conj().to_tensor()?,
        })
    }

    pub(super) fn leg(&self, axis: usize) -> Result<&Leg> {
        self.legs().get(axis).ok_or_else(|| Error::AxisOutOfRange {
            axis,
            shape: self.shape(),
        })
    }

    /// Fails unless `axes` names each leg once.
    pub(super) fn check_order(&self, axes: &[usize]) -> Result<()> {
        Layout::row_major(&vec![1; self.legs().len()], T::DTYPE)?.permute(axes)
    }

    /// A copy whose leg `i` is this one's `axes[i]`.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        self.check_order(axes.as_ref())?;
        Einsum::from_labels([Vec::from_iter(0..self.legs().len())], Some(axes.as_ref()))?
            .run([self])
    }

    /// Sums over the diagonal of two legs, of which one is the dual of the other.
    pub fn trace(&self, first: usize, second: usize) -> Result<Self> {
        self.leg(first).and(self.leg(second))?;
        if first == second {
            bail!(Shape: "a trace needs two legs, but both are {first}");
        }
        let labels = (0..self.legs().len()).map(|axis| if axis == second { first } else { axis });
        Einsum::from_labels([Vec::from_iter(labels)], None)?.run([self])
    }

    /// The sum with a tensor that has the same legs and charge.
    pub fn add(&self, other: &Self) -> Result<Self> {
        self.structure
            .check_same(&other.structure, "the tensors to add")?;
        self.with_values((&self.values + &other.values).eval()?)
    }

    /// The difference, as for [`add`](Self::add).
    pub fn subtract(&self, other: &Self) -> Result<Self> {
        self.structure
            .check_same(&other.structure, "the tensors to subtract")?;
        self.with_values((&self.values - &other.values).eval()?)
    }

    /// `self += alpha · x`, where `alpha` is a number, or a tensor without axes.
    pub fn axpy<'a>(&mut self, alpha: impl Into<Expr<'a, T>>, x: &'a Self) -> Result<()> {
        self.structure
            .check_same(&x.structure, "the tensors to add")?;
        self.values.axpy(alpha, &x.values)
    }

    /// A copy times a number, or times a tensor without axes.
    pub fn scale<'a>(&'a self, factor: impl Into<Expr<'a, T>>) -> Result<Self> {
        self.with_values(
            self.values
                .expr()
                .binary(crate::BinaryOp::Multiply, factor)
                .eval()?,
        )
    }

    /// A copy in which each index of one leg is multiplied by its own factor, such as a singular value.
    /// The factors are a vector of the leg's extent, which may be real beside a complex tensor.
    pub fn scale_leg<O: AsOperand>(&self, axis: usize, factors: O) -> Result<Self> {
        let (leg, factors) = (self.leg(axis)?, factors.as_operand());
        let (factors, expected) = (factors.dense()?, [leg.extent()]);
        if factors.shape() != expected {
            bail!(ShapeMismatch { expected: expected, found: factors.shape() }:
                "leg {axis} needs factors of shape {expected:?}, not {:?}", factors.shape());
        } else if O::Element::DTYPE.is_complex() && !T::DTYPE.is_complex() {
            bail!(Unsupported: "a tensor of {} cannot take complex factors", T::DTYPE);
        }
        let (structure, starts, mut list) = (&self.structure, leg.starts(), JobList::new(3, 0));
        for block in 0..structure.count() {
            let (shape, offset) = (structure.shape(block), structure.offset(block));
            let [outer, inner] =
                [&shape[..axis], &shape[axis + 1..]].map(|extents| extents.iter().product());
            list.job(
                offset,
                [
                    [outer, shape[axis] * inner],
                    [shape[axis], inner],
                    [inner, 1],
                ],
            );
            let start = starts[structure.sectors(block)[axis] as usize];
            list.term(
                [offset, start],
                [[shape[axis] * inner, 0], [inner, 1], [1, 0]],
                &[],
            );
        }
        let (factors, mut scaled) = (
            factors.cast::<T>().eval()?,
            Self::allocate(self.device(), structure.clone())?,
        );
        moves::run(
            list,
            &[self.values.view(), factors.view()],
            &mut scaled.values,
        )
        .map(|()| scaled)
    }

    /// The sum of the products of this tensor's conjugated elements with those of one that has the same
    /// legs and charge, as [`dot`](crate::dot) gives it.
    pub fn dot(&self, other: &Self) -> Result<Tensor<T>> {
        self.structure
            .check_same(&other.structure, "the tensors of a dot product")?;
        crate::dot(&self.values, &other.values)
    }

    /// The root of the sum of the squared magnitudes, as [`norm`](crate::norm) gives it.
    pub fn norm(&self) -> Result<Tensor<T::Real>> {
        crate::norm(&self.values)
    }

    /// `self = alpha · product + beta · self`, which is not read if `beta` is zero.
    pub(super) fn accumulate(
        &mut self,
        product: &Self,
        [alpha, beta]: [T::Scalar; 2],
    ) -> Result<()> {
        self.structure
            .check_same(&product.structure, "the output and the result")?;
        Einsum::new("i->i")?.run_scaled_into(alpha, [&product.values], beta, &mut self.values)
    }
}

impl<T: Element> fmt::Debug for SymmetricTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (symmetry, charge, blocks) = (self.symmetry(), self.charge(), self.structure.count());
        write!(
            f,
            "SymmetricTensor({} {:?} on {}, ",
            T::DTYPE,
            self.shape(),
            self.device()
        )?;
        write!(
            f,
            "{symmetry} charge {charge}, {} elements in {blocks} block(s))",
            self.values.len()
        )
    }
}

/// With `{:#}` it shows each block's values too.
impl<T: Element> fmt::Display for SymmetricTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")?;
        for (axis, leg) in self.legs().iter().enumerate() {
            write!(f, "\nleg {axis}: {leg:?}")?;
        }
        for (charges, block) in self.blocks() {
            write!(f, "\nblock {charges:?}: shape {:?}", block.shape())?;
            if f.alternate() {
                f.write_str("\n")?;
                fmt::Display::fmt(&block, f)?;
            }
        }
        Ok(())
    }
}
