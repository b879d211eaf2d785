//! Tensors that own their memory.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use crate::backend::{Contents, Storage};
use crate::base::layout::Layout;
use crate::runtime::Lease;
use crate::{Device, Element, Error, Result, TensorView, TensorViewMut};

/// A packed row-major array on one [`Device`]. Nothing else refers to its memory.
///
/// Transposes, slices and the like are [views](Self::view), which copy nothing. Products are
/// [einsums](crate::einsum()), and element-wise work is an [`Expr`](crate::Expr).
///
/// ```
/// # use tensor_ops::{Device, Tensor};
/// let mut a = Tensor::from_fn(&Device::best(), [2, 3], |at| (at[0] + at[1]) as f32)?;
/// a.update(|a| a * 2.0)?;
/// assert_eq!(a.reshape([6])?.to_vec()?, [0.0, 2.0, 4.0, 2.0, 4.0, 6.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct Tensor<T> {
    pub(crate) device: Device,
    pub(crate) storage: Storage,
    pub(crate) layout: Layout,
    _lease: Option<Lease>,
    element: PhantomData<T>,
}

macro_rules! views {
    ($($name:ident($($parameter:ident: $type:ty),+) $what:literal;)+) => {$(
        #[doc = concat!("A view ", $what, "; see [`TensorView::", stringify!($name), "`].")]
        pub fn $name(&self, $($parameter: $type),+) -> Result<TensorView<'_, T>> {
            self.view().$name($($parameter),+)
        }
    )+};
}

impl<T: Element> Tensor<T> {
    /// `layout` is row-major.
    pub(crate) fn allocate(device: &Device, layout: Layout, contents: Contents) -> Result<Self> {
        let bytes = layout.len() * size_of::<T>();
        let lease = device.lease(bytes)?;
        let storage = device.backend().allocate(bytes, contents)?;
        Ok(Self {
            device: device.clone(),
            storage,
            layout,
            _lease: lease,
            element: PhantomData,
        })
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::allocate(
            device,
            Layout::row_major(shape.as_ref(), T::DTYPE)?,
            Contents::Zeros,
        )
    }

    /// Copies values, in row-major order, to a device. The shape `[]` holds one scalar.
    pub fn from_slice(device: &Device, shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), T::DTYPE)?;
        check_count(&layout, values.len())?;
        let mut tensor = Self::allocate(device, layout, Contents::ForOverwrite)?;
        tensor.copy_from_slice(values)?;
        Ok(tensor)
    }

    /// Replaces every element with values from the host, in row-major order.
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        check_count(&self.layout, values.len())?;
        self.device
            .backend()
            .upload(bytemuck::cast_slice(values), self.storage.bytes_mut())
    }

    /// Copies the values to the host in row-major order, once the work that writes them is done.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// A copy on `device`, which may be the tensor's own.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.view().to_device(device)
    }

    /// The device that holds the tensor.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether some extent is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements in the same order, under another shape.
    pub fn reshape(mut self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), T::DTYPE)?;
        check_count(&layout, self.len())?;
        self.layout = layout;
        Ok(self)
    }

    /// A view of the whole tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::new(
            &self.device,
            self.storage.bytes(),
            Cow::Borrowed(&self.layout),
        )
    }

    /// A writable view of the whole tensor.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut::new(
            &self.device,
            self.storage.bytes_mut(),
            Cow::Borrowed(&self.layout),
        )
    }

    /// The [view](TensorView::conj) of the complex conjugate.
    pub fn conj(&self) -> TensorView<'_, T> {
        self.view().conj()
    }

    views! {
        permute(axes: impl AsRef<[usize]>) "with its axes reordered";
        slice(axis: usize, range: impl RangeBounds<usize>, step: usize) "of part of an axis";
        select(axis: usize, index: usize) "with an axis fixed at one index";
        reverse(axis: usize) "with an axis run backwards";
        diagonal(first: usize, second: usize) "of a diagonal";
        broadcast(shape: impl AsRef<[usize]>) "that is repeated to a shape";
    }

    /// A view whose element `[i, j, ..]` is number `offset + i·strides[0] + j·strides[1] + ..` of
    /// this tensor. Strides may be zero or negative.
    ///
    /// # Errors
    ///
    /// If the view would reach outside the tensor.
    pub fn as_strided(
        &self,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<TensorView<'_, T>> {
        let layout = Layout::strided(
            shape.as_ref(),
            strides.as_ref(),
            offset,
            self.len(),
            T::DTYPE,
        )?;
        Ok(self.view().with_layout(layout))
    }

    /// The writable form of [`as_strided`](Self::as_strided).
    ///
    /// # Errors
    ///
    /// If the view would reach outside the tensor, or unless each axis steps over everything that
    /// the axes with smaller strides reach, which rules out overlap.
    pub fn as_strided_mut(
        &mut self,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<TensorViewMut<'_, T>> {
        let layout = Layout::strided(
            shape.as_ref(),
            strides.as_ref(),
            offset,
            self.len(),
            T::DTYPE,
        )?;
        layout.check_writable()?;
        Ok(self.view_mut().with_layout(layout))
    }
}

pub(crate) fn check_count(layout: &Layout, count: usize) -> Result<()> {
    if layout.len() == count {
        return Ok(());
    }
    Err(Error::Shape(format!(
        "shape {:?} holds {} values, not {count}",
        layout.shape,
        layout.len()
    )))
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Tensor({} {:?} on {})",
            T::DTYPE,
            self.shape(),
            self.device
        )
    }
}
