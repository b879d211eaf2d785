//! The one type in which operations take their inputs.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;

use super::sparse::Sparsity;
use crate::backend::{Bytes, BytesMut};
use crate::base::Layout;
use crate::ir::{Buffer, Pattern};
use crate::ops::{View, alignment_class};
use crate::{
    Batch, DType, Device, Element, Error, Fixed, Result, SparseMatrix, Tensor, TensorView,
    TensorViewMut,
};
use sealed::{Mixed, Sealed};

pub(crate) mod sealed {
    use super::{Operand, OperandKind};

    pub trait Sealed {}

    /// The kind of the operands in a tuple.
    pub struct Mixed<T>(T);

    /// What a list holds: operands, or symmetric tensors.
    pub trait ListKind {
        type Entry<'s>
        where
            Self: 's;
    }

    impl<O: OperandKind> ListKind for O {
        type Entry<'s>
            = Operand<'s, O::Element>
        where
            O: 's;
    }

    /// A kind that is the type of a slice's elements.
    pub trait Listed: ListKind {
        fn entry(own: &Self) -> Self::Entry<'_>;
    }

    impl<O: super::AsOperand> Listed for O {
        fn entry(own: &Self) -> Operand<'_, O::Element> {
            own.as_operand()
        }
    }

    pub trait OperandList<K: ListKind> {
        fn operand_count(list: &Self) -> usize;

        fn operand_at<'s>(list: &'s Self, index: usize) -> K::Entry<'s>
        where
            K: 's;
    }
}

/// A borrowed input of an operation. Name it only to put different kinds in a list whose length is
/// not fixed; a tuple needs none.
#[derive(Clone)]
pub struct Operand<'a, T> {
    pub(crate) input: Input<'a>,
    element: PhantomData<T>,
}

/// Something that can be an input of an operation: a tensor, a view, a sparse matrix, or a
/// reference to one. Only einsums, solvers and matrix files take a sparse matrix.
///
/// It is sealed, because an operation checks an operand once and then trusts it to stay the same.
pub trait AsOperand: Sealed {
    /// The type of its elements.
    type Element: Element;

    /// Borrows it as an operand.
    fn as_operand(&self) -> Operand<'_, Self::Element>;
}

impl<T> Sealed for Operand<'_, T> {}
impl<T> Sealed for Tensor<T> {}
impl<T> Sealed for TensorView<'_, T> {}
impl<T> Sealed for TensorViewMut<'_, T> {}
impl<T> Sealed for SparseMatrix<T> {}
impl<T, S> Sealed for Batch<T, S> {}
impl<D, S> Sealed for Fixed<D, S> {}
impl<O: Sealed + ?Sized> Sealed for &O {}

impl<'a, T: Element> Operand<'a, T> {
    #[inline]
    fn new(device: &'a Device, bytes: Bytes<'a>, layout: &'a Layout) -> Self {
        let (input, element) = (Input::dense(device, bytes, layout, T::DTYPE), PhantomData);
        Self { input, element }
    }

    /// The elements of an operand that must be dense.
    pub(crate) fn dense(self) -> Result<TensorView<'a, T>> {
        match self.input.sparse {
            None => Ok(self.view()),
            Some(_) => Err(Error::needs_dense()),
        }
    }

    /// The elements, which for a sparse matrix are its values.
    pub(crate) fn view(self) -> TensorView<'a, T> {
        TensorView::new(self.input.device, self.input.bytes, self.input.layout)
    }
}

impl<T: Element> AsOperand for Operand<'_, T> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        self.clone()
    }
}

impl<T: Element> AsOperand for Tensor<T> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        Operand::new(&self.device, self.storage.bytes(), &self.layout)
    }
}

impl<T: Element> AsOperand for TensorView<'_, T> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        Operand::new(self.device, self.bytes.clone(), &self.layout)
    }
}

impl<T: Element> AsOperand for TensorViewMut<'_, T> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        Operand::new(self.device, self.bytes.as_bytes(), &self.layout)
    }
}

impl<O: AsOperand + ?Sized> AsOperand for &O {
    type Element = O::Element;

    fn as_operand(&self) -> Operand<'_, O::Element> {
        O::as_operand(self)
    }
}

/// An operand without its element type.
#[derive(Clone)]
pub(crate) struct Input<'a> {
    pub(crate) device: &'a Device,
    pub(crate) bytes: Bytes<'a>,
    /// For a sparse matrix, that of its values.
    pub(crate) layout: &'a Layout,
    pub(crate) dtype: DType,
    pub(crate) sparse: Option<&'a Sparsity>,
}

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn dense(
        device: &'a Device,
        bytes: Bytes<'a>,
        layout: &'a Layout,
        dtype: DType,
    ) -> Self {
        Self {
            device,
            bytes,
            layout,
            dtype,
            sparse: None,
        }
    }

    #[inline]
    pub(crate) fn pattern(&self) -> Option<&'a Pattern> {
        self.sparse.map(|sparse| &sparse.pattern)
    }

    pub(crate) fn shape(&self) -> &'a [usize] {
        self.pattern().map_or(&self.layout.shape, Pattern::axes)
    }

    #[inline]
    fn alignment(&self) -> usize {
        alignment_class(self.bytes.alignment(), self.dtype)
    }

    /// What operations know of it, as the whole of `buffer`.
    pub(crate) fn describe(&self, buffer: Buffer) -> View {
        View {
            buffer,
            dtype: self.dtype,
            layout: self.layout.clone(),
            alignment: self.alignment(),
            pattern: self.pattern().cloned(),
        }
    }

    /// All that [`describe`](Self::describe) reads.
    #[inline]
    pub(super) fn key(&self) -> impl Hash + use<'a> {
        let layout = self.layout;
        let axes = (&layout.shape[..], &layout.strides[..], layout.conjugate);
        (axes, self.dtype, self.alignment(), self.pattern())
    }

    /// Whether steps that were lowered for `planned`, of the same type, are right for it.
    #[inline]
    pub(super) fn suits(&self, planned: &View) -> bool {
        // For a few axes this is faster than comparing slices, which calls `memcmp`.
        self.bytes.alignment() >= planned.alignment
            && self.layout.conjugate == planned.layout.conjugate
            && self.layout.axes().eq(planned.layout.axes())
            && self.pattern() == planned.pattern.as_ref()
    }
}

/// A writable view without its element type.
pub(crate) struct Destination<'a> {
    pub(crate) device: &'a Device,
    pub(crate) bytes: BytesMut<'a>,
    pub(crate) layout: &'a Layout,
    pub(crate) dtype: DType,
    /// That of a sparse matrix, whose values these are.
    pub(crate) pattern: Option<&'a Pattern>,
}

impl Destination<'_> {
    #[inline]
    pub(super) fn as_input(&self) -> Input<'_> {
        Input::dense(self.device, self.bytes.as_bytes(), self.layout, self.dtype)
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    #[inline]
    pub(crate) fn destination(&mut self) -> Destination<'_> {
        Destination {
            device: self.device,
            bytes: self.bytes.reborrow(),
            layout: &self.layout,
            dtype: T::DTYPE,
            pattern: None,
        }
    }
}

/// A caller's list of operands, which code that is not generic can read without collecting it.
pub(crate) trait Inputs {
    fn count(&self) -> usize;

    fn at(&self, index: usize) -> Input<'_>;
}

impl Inputs for Vec<Input<'_>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> Input<'_> {
        self[index].clone()
    }
}

impl<const N: usize> Inputs for [Input<'_>; N] {
    fn count(&self) -> usize {
        N
    }

    fn at(&self, index: usize) -> Input<'_> {
        self[index].clone()
    }
}

impl dyn Inputs + '_ {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Input<'_>> {
        (0..self.count()).map(|index| self.at(index))
    }

    /// That of the first. Operations refuse an empty list, so any device will do for that.
    pub(crate) fn device(&self) -> &Device {
        let first = self.iter().next();
        first.map_or(Device::host(), |first| first.device)
    }
}

/// The inputs of an operation: an array, slice or vector of one [`AsOperand`] type `O`, or a tuple
/// of up to eight that may differ in kind.
pub trait Operands<O: OperandKind>: sealed::OperandList<O> {}

impl<O: OperandKind, L: sealed::OperandList<O>> Operands<O> for L {}

/// What a list of [`Operands`] holds. It is always inferred.
pub trait OperandKind: Sealed {
    /// The type of the operands' elements.
    type Element: Element;
}

impl<O: AsOperand> OperandKind for O {
    type Element = O::Element;
}

impl<T> Sealed for Mixed<T> {}

impl<T: Element> OperandKind for Mixed<T> {
    type Element = T;
}

impl<O: sealed::Listed, L: AsRef<[O]>> sealed::OperandList<O> for L {
    fn operand_count(list: &Self) -> usize {
        list.as_ref().len()
    }

    fn operand_at<'s>(list: &'s Self, index: usize) -> O::Entry<'s>
    where
        O: 's,
    {
        O::entry(&list.as_ref()[index])
    }
}

macro_rules! tuples {
    ($($place:tt $item:ident),*;) => {};
    ($($place:tt $item:ident),*; $last:tt $new:ident $(, $later:tt $more:ident)*) => {
        impl<T: Element, $($item: AsOperand<Element = T>,)* $new: AsOperand<Element = T>>
            sealed::OperandList<Mixed<T>> for ($($item,)* $new,)
        {
            fn operand_count(_: &Self) -> usize {
                $last + 1
            }

            fn operand_at<'s>(list: &'s Self, index: usize) -> Operand<'s, T> where Mixed<T>: 's {
                match index {
                    $($place => list.$place.as_operand(),)*
                    _ => list.$last.as_operand(),
                }
            }
        }

        tuples!($($place $item,)* $last $new; $($later $more),*);
    };
}
tuples!(0 A; 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H);

/// Some [`Operands`] as [`Inputs`].
pub(crate) struct List<'a, L, O>(&'a L, PhantomData<O>);

impl<'a, L: Operands<O>, O: OperandKind> List<'a, L, O> {
    pub(crate) fn of(operands: &'a L) -> Self {
        Self(operands, PhantomData)
    }
}

impl<L: Operands<O>, O: OperandKind> Inputs for List<'_, L, O> {
    fn count(&self) -> usize {
        L::operand_count(self.0)
    }

    fn at(&self, index: usize) -> Input<'_> {
        L::operand_at(self.0, index).input
    }
}

impl<T: Element> fmt::Debug for Operand<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operand")
            .field("dtype", &T::DTYPE)
            .field("shape", &self.input.shape())
            .field("device", self.input.device)
            .finish_non_exhaustive()
    }
}
