//! Conversions from and to the sprs crate.

use sprs::{CsMat, CsMatViewI, SpIndex};

use crate::{Device, Element, Error, Result, SparseMatrix};

impl<T: Element> SparseMatrix<T> {
    /// Copies a CSR or CSC matrix of sprs to a device.
    ///
    /// ```
    /// # use tensor_ops::{Device, SparseMatrix};
    /// let theirs = sprs::CsMat::new_csc((2, 2), vec![0, 1, 2], vec![1, 0], vec![3.0, 4.0]);
    /// let ours = SparseMatrix::from_sprs(&Device::cpu(), theirs.view())?;
    /// assert_eq!(ours.to_dense()?.to_vec()?, [0.0, 4.0, 3.0, 0.0]);
    /// assert_eq!(ours.to_sprs()?, theirs.to_csr());
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn from_sprs<I: SpIndex, P: SpIndex>(
        device: &Device,
        matrix: CsMatViewI<'_, T, I, P>,
    ) -> Result<Self> {
        let entries = matrix.iter();
        let triplets = entries.map(|(&value, (row, column))| (row.index(), column.index(), value));
        Self::from_triplets(device, matrix.shape().into(), triplets)
    }

    /// Copies the matrix to the host, as a CSR matrix of sprs.
    pub fn to_sprs(&self) -> Result<CsMat<T>> {
        let arrays = [self.pattern().offsets(), self.pattern().columns()];
        let [offsets, columns] = arrays.map(|array| array.iter().collect());
        CsMat::try_new(self.shape().into(), offsets, columns, self.values.to_vec()?)
            .map_err(|(.., error)| Error::Sparse(error.to_string()))
    }
}
