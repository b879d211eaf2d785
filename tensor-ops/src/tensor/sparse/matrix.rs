//! The sparse matrix type.

use std::fmt::{self, Display};

use crate::backend::Contents;
use crate::base::{element_count, host_zeros};
use crate::ir::Pattern;
use crate::ir::pattern::assemble::{self, Assembled, Places};
use crate::ops::View;
use crate::runtime::ProgramCache;
use crate::tensor::operand::Destination;
use crate::{
    AsOperand, Device, Einsum, Element, Error, Operand, Result, Tensor, TensorView, TensorViewMut,
};

/// The host memory that a matrix's cached einsums may take. It is room for about 32.
const CACHE_BYTES: usize = 400 << 10;

/// A sparse matrix on one [`Device`], in compressed rows.
///
/// Its products are [einsums](crate::einsum()), in which it is an operand like any other. Where it
/// has entries is fixed, and their values can change.
///
/// ```
/// # use tensor_ops::{AsOperand, Device, SparseMatrix, Tensor, einsum};
/// let device = Device::best();
/// let a = SparseMatrix::from_triplets(&device, [2, 2], [(1, 0, 3.0), (0, 1, 1.0), (1, 1, 2.0)])?;
/// let x = Tensor::from_slice(&device, [2], &[1.0, 1.0])?;
/// assert_eq!(einsum("ij,j->i", [a.as_operand(), x.as_operand()])?.to_vec()?, [1.0, 5.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct SparseMatrix<T> {
    pub(crate) sparsity: Sparsity,
    /// One for each entry.
    pub(crate) values: Tensor<T>,
}

/// What a sparse operand has besides its values.
pub(crate) struct Sparsity {
    pub(crate) pattern: Pattern,
    /// The one-shot einsums in which this is the first sparse operand. They hold its indices on the
    /// device, so they must go when it does.
    pub(crate) programs: ProgramCache,
}

impl<T: Element> SparseMatrix<T> {
    pub(crate) fn new(pattern: Pattern, values: Tensor<T>) -> Self {
        let programs = ProgramCache::new(CACHE_BYTES);
        let sparsity = Sparsity { pattern, programs };
        Self { sparsity, values }
    }

    /// Room for the result of an einsum, which must be sparse.
    pub(crate) fn for_result(device: &Device, result: &View) -> Result<Self> {
        let pattern = result.pattern.clone();
        let pattern = pattern.ok_or_else(Error::needs_sparse_result)?;
        let values = Tensor::allocate(device, result.layout.clone(), Contents::ForOverwrite)?;
        Ok(Self::new(pattern, values))
    }

    pub(crate) fn upload(device: &Device, (pattern, values): Assembled<T>) -> Result<Self> {
        T::DTYPE.check_floating("a sparse matrix")?;
        let values = Tensor::from_slice(device, [values.len()], &values)?;
        Ok(Self::new(pattern, values))
    }

    pub(crate) fn destination(&mut self) -> Destination<'_> {
        Destination {
            device: &self.values.device,
            bytes: self.values.storage.bytes_mut(),
            layout: &self.values.layout,
            dtype: T::DTYPE,
            pattern: Some(&self.sparsity.pattern),
        }
    }

    pub(crate) fn pattern(&self) -> &Pattern {
        &self.sparsity.pattern
    }

    /// Takes `(row, column, value)` in any order, counted from 0. Values at one place are summed,
    /// and zeros are stored like any other value.
    ///
    /// # Errors
    ///
    /// If a place is outside the shape, or the sum at a place overflows.
    pub fn from_triplets(
        device: &Device,
        shape: [usize; 2],
        triplets: impl IntoIterator<Item = (usize, usize, T)>,
    ) -> Result<Self> {
        let (mut places, mut values) = (Places::new(shape)?, Vec::new());
        for (row, column, value) in triplets {
            if values.len() == values.capacity() {
                places.reserve(values.len().max(64), &mut values, 1)?;
            }
            places.push([row, column])?;
            values.push(value);
        }
        Self::upload(device, places.assemble(|entry| values[entry], None)?)
    }

    /// Takes CSR arrays of any integer type: row `r` has the entries `offsets[r]..offsets[r + 1]`.
    /// A row's columns may come in any order, and repeats are summed.
    ///
    /// # Errors
    ///
    /// If the arrays do not describe a matrix of this shape; the error names the first bad element.
    /// Also if the sum at a place overflows.
    pub fn from_csr<I: Copy + TryInto<usize> + Display>(
        device: &Device,
        shape: [usize; 2],
        offsets: &[I],
        columns: &[I],
        values: &[T],
    ) -> Result<Self> {
        let matrix = assemble::compressed(shape, ["row", "column"], offsets, columns, values)?;
        Self::upload(device, matrix)
    }

    /// As [`from_csr`](Self::from_csr), for arrays that list the entries column by column.
    pub fn from_csc<I: Copy + TryInto<usize> + Display>(
        device: &Device,
        shape: [usize; 2],
        offsets: &[I],
        rows: &[I],
        values: &[T],
    ) -> Result<Self> {
        let (shape, names) = ([shape[1], shape[0]], ["column", "row"]);
        let transpose = assemble::compressed(shape, names, offsets, rows, values);
        let transpose = transpose.map_err(|mut error| {
            if let Error::SumOverflow { row, column, .. } = &mut error {
                std::mem::swap(row, column);
            }
            error
        })?;
        Self::upload(device, assemble::transposed(transpose)?)
    }

    /// The elements of a dense matrix that are not zero, on its device.
    pub fn from_dense(dense: impl AsOperand<Element = T>) -> Result<Self> {
        let dense = dense.as_operand().dense()?;
        let &[rows, columns] = dense.shape() else {
            bail!(Shape: "a sparse matrix has two axes, but the tensor has shape {:?}",
                dense.shape());
        };
        let mut values = dense.to_vec()?;
        let stored = |value: &T| *value != T::zeroed();
        let entries = values.iter().filter(|value| stored(value)).count();
        let pattern = Pattern::from_rows([rows, columns], entries, |row| {
            let row = &values[row * columns..][..columns];
            (0..columns).filter(move |&column| stored(&row[column]))
        })?;
        values.retain(stored);
        Self::upload(dense.device(), (pattern, values))
    }

    /// A matrix with entries at the same places and other values, on the device of `values`.
    ///
    /// The two share their indices, so a plan for one serves the other.
    pub fn with_values<U: Element>(&self, values: Tensor<U>) -> Result<SparseMatrix<U>> {
        U::DTYPE.check_floating("a sparse matrix")?;
        let (entries, found) = (self.nnz(), values.shape());
        if found != [entries] {
            bail!(ShapeMismatch { expected: [entries], found: found }:
                "the matrix has {entries} entries, but the values have shape {found:?}");
        }
        Ok(SparseMatrix::new(self.pattern().clone(), values))
    }

    /// A copy on `device`, which may be the matrix's own.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.with_values(self.values.to_device(device)?)
    }

    /// The device that holds the matrix.
    pub fn device(&self) -> &Device {
        self.values.device()
    }

    /// `[rows, columns]`.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern().shape()
    }

    /// The number of stored entries.
    pub fn nnz(&self) -> usize {
        self.pattern().len()
    }

    /// The bytes of its values, indices and offsets. An index takes 4 unless it needs 8.
    pub fn stored_bytes(&self) -> usize {
        let indices = self.nnz() + self.shape()[0] + 1;
        self.nnz() * size_of::<T>() + indices * self.pattern().index_size()
    }

    /// The values of the entries, by row and then by column.
    pub fn values(&self) -> TensorView<'_, T> {
        self.values.view()
    }

    /// The values, as the output of any operation. Plans stay valid when they change.
    pub fn values_mut(&mut self) -> TensorViewMut<'_, T> {
        self.values.view_mut()
    }

    /// Replaces the [values](Self::values) with ones from the host.
    pub fn set_values(&mut self, values: &[T]) -> Result<()> {
        self.values.copy_from_slice(values)
    }

    /// Copies the values to the host, and gives each `(row, column, value)` in their order.
    pub fn triplets(&self) -> Result<impl Iterator<Item = (usize, usize, T)>> {
        let entries = self.pattern().places().zip(self.values.to_vec()?);
        Ok(entries.map(|([row, column], value)| (row, column, value)))
    }

    /// The dense matrix, on the same device.
    pub fn to_dense(&self) -> Result<Tensor<T>> {
        let shape = self.shape();
        let mut dense = host_zeros(element_count(&shape, T::DTYPE)?)?;
        for (row, column, value) in self.triplets()? {
            dense[row * shape[1] + column] = value;
        }
        Tensor::from_slice(self.device(), shape, &dense)
    }

    /// The transpose, as a new matrix.
    pub fn transpose(&self) -> Result<Self> {
        Einsum::new("ij->ji")?.run_sparse([self])
    }

    /// The conjugate transpose, as a new matrix.
    pub fn adjoint(&self) -> Result<Self> {
        let mut adjoint = self.transpose()?;
        if T::DTYPE.is_complex() {
            adjoint.values = adjoint.values().conj().to_tensor()?;
        }
        Ok(adjoint)
    }

    /// The main diagonal, with zeros where there is no entry.
    pub fn diagonal(&self) -> Result<Tensor<T>> {
        let (len, values) = (self.shape()[0].min(self.shape()[1]), self.values.to_vec()?);
        let mut diagonal = host_zeros(len)?;
        for (index, value) in diagonal.iter_mut().enumerate() {
            if let Some(entry) = self.pattern().find([index; 2]) {
                *value = values[entry];
            }
        }
        Tensor::from_slice(self.device(), [len], &diagonal)
    }

    /// Multiplies every value by `factor`.
    pub fn scale(&mut self, factor: T::Scalar) -> Result<()> {
        let mut scaled = Tensor::zeros(self.device(), [self.nnz()])?;
        let zero = bytemuck::Zeroable::zeroed();
        Einsum::new("e")?.run_scaled_into(factor, [&self.values], zero, &mut scaled)?;
        self.values = scaled;
        Ok(())
    }

    /// `self + factor · other`, with an entry wherever either has one.
    pub fn add_scaled(&self, factor: T::Scalar, other: &Self) -> Result<Self> {
        self.device().check_holds(other.device())?;
        let (own, theirs) = (self.shape(), other.shape());
        if own != theirs {
            bail!(ShapeMismatch { expected: own, found: theirs }:
                "matrices of shapes {own:?} and {theirs:?} cannot be added");
        }
        let union = match self.pattern() == other.pattern() {
            true => self.pattern().clone(),
            false => self.pattern().union(other.pattern())?,
        };
        let mut sum = self.spread_over(&union)?;
        let one = T::Scalar::from_complex(1.0.into());
        Einsum::new("e")?.run_scaled_into(factor, [other.spread_over(&union)?], one, &mut sum)?;
        Ok(Self::new(union, sum))
    }

    /// The values at the places of a pattern that has all of this one's.
    fn spread_over(&self, wider: &Pattern) -> Result<Tensor<T>> {
        if wider.len() == self.nnz() {
            return self.values().to_tensor();
        }
        let (mut own, mut spread) = (self.triplets()?.peekable(), host_zeros(wider.len())?);
        for (place, value) in wider.places().zip(&mut spread) {
            if let Some((.., found)) = own.next_if(|&(row, column, _)| [row, column] == place) {
                *value = found;
            }
        }
        Tensor::from_slice(self.device(), [spread.len()], &spread)
    }
}

impl<T: Element> AsOperand for SparseMatrix<T> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        let mut operand = self.values.as_operand();
        operand.input.sparse = Some(&self.sparsity);
        operand
    }
}

impl<T: Element> fmt::Debug for SparseMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pattern, device) = (self.pattern(), self.device());
        write!(f, "SparseMatrix({} {pattern:?} on {device})", T::DTYPE)
    }
}
