//! The tensors of a graph, and views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::{Graph, Lazy, OperationId};
use crate::base::Layout;
use crate::ir::Buffer;
use crate::ops::View;
use crate::{DType, Element, Result};

/// A tensor of a [`Graph`], or a view of one. An operation reads what the operations added before
/// it have written there.
pub struct Value<T> {
    pub(super) graph: u64,
    pub(super) view: usize,
    element: PhantomData<T>,
}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Value<T> {}

impl<T: Element> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({} number {})", T::DTYPE, self.view)
    }
}

/// Who provides a tensor's memory. The caller's tensors have names.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Input(String),
    Output(String),
    Temporary,
}

/// A packed row-major tensor.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) role: Role,
    /// The index of the view of all of it.
    pub(super) whole: usize,
    pub(super) writer: Option<OperationId>,
}

impl View {
    /// The index of a graph's tensor. Until the graph is planned, each counts as a temporary.
    pub(super) fn tensor(&self) -> usize {
        let (Buffer::Input(index) | Buffer::Output(index) | Buffer::Temporary(index)) = self.buffer;
        index
    }
}

impl Graph {
    /// A tensor that each run is given, and that no operation may write.
    pub fn input<T: Element>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Value<T>> {
        let view = self.declare(Role::Input(name.to_owned()), shape.as_ref(), T::DTYPE)?;
        Ok(self.whole(&view))
    }

    /// A tensor that each run is given, and that operations may read and update.
    pub fn variable<T: Element>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Value<T>> {
        let view = self.declare(Role::Output(name.to_owned()), shape.as_ref(), T::DTYPE)?;
        Ok(self.whole(&view))
    }

    /// Gives a value to which each run binds a tensor that receives `value`.
    ///
    /// An operation's whole result is computed straight into that tensor. Anything else is copied.
    pub fn output<T: Element>(
        &mut self,
        name: &str,
        value: impl Into<Lazy<T>>,
    ) -> Result<Value<T>> {
        let value = self.eval(value)?;
        let mut view = self.view(value)?.clone();
        let tensor = &self.tensors[view.tensor()];
        if tensor.role != Role::Temporary || tensor.whole != value.view {
            view = self.copied(&view)?;
        }
        self.tensors[view.tensor()].role = Role::Output(name.to_owned());
        Ok(self.whole(&view))
    }

    /// The extent of each of a value's axes.
    pub fn shape<T>(&self, value: Value<T>) -> Result<&[usize]> {
        self.any_view(value).map(View::shape)
    }

    /// A view with its axes reordered, as [`TensorView::permute`](crate::TensorView::permute).
    pub fn permute<T>(&mut self, value: Value<T>, axes: impl AsRef<[usize]>) -> Result<Value<T>> {
        self.change(value, |layout| layout.permute(axes.as_ref()))
    }

    /// A view of every `step`th index of `range` along an axis.
    pub fn slice<T>(
        &mut self,
        value: Value<T>,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Value<T>> {
        self.change(value, |layout| layout.slice(axis, range, step))
    }

    /// A view with an axis fixed at one index, and removed.
    pub fn select<T>(&mut self, value: Value<T>, axis: usize, index: usize) -> Result<Value<T>> {
        self.change(value, |layout| layout.select(axis, index))
    }

    /// A view with an axis run backwards.
    pub fn reverse<T>(&mut self, value: Value<T>, axis: usize) -> Result<Value<T>> {
        self.change(value, |layout| layout.reverse(axis))
    }

    /// A view in which a last axis replaces two, along which their indices are equal.
    pub fn diagonal<T>(
        &mut self,
        value: Value<T>,
        first: usize,
        second: usize,
    ) -> Result<Value<T>> {
        self.change(value, |layout| layout.diagonal(first, second))
    }

    /// A view under another shape. If no strides can express it, reshape the result of
    /// [`to_tensor`](Self::to_tensor).
    pub fn reshape<T: Element>(
        &mut self,
        value: Value<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Value<T>> {
        self.change(value, |layout| layout.reshape(shape.as_ref(), T::DTYPE))
    }

    /// A view that repeats along new leading axes and along axes of extent 1. It cannot be written.
    pub fn broadcast<T: Element>(
        &mut self,
        value: Value<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Value<T>> {
        self.change(value, |layout| layout.broadcast(shape.as_ref(), T::DTYPE))
    }

    /// A view of the complex conjugate. It cannot be written, unless it is real.
    pub fn conj<T: Element>(&mut self, value: Value<T>) -> Result<Value<T>> {
        self.change(value, |layout| {
            layout.conjugate ^= T::DTYPE.is_complex();
            Ok(())
        })
    }

    pub(super) fn change<T>(
        &mut self,
        value: Value<T>,
        change: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> Result<Value<T>> {
        let mut view = self.view(value)?.clone();
        if let Err(reason) = change(&mut view.layout) {
            bail!(Graph: "cannot take a view of {}: {reason}", self.describe(&view));
        }
        Ok(self.value_of(view))
    }

    pub(super) fn value<T>(&self, view: usize) -> Value<T> {
        Value {
            graph: self.id,
            view,
            element: PhantomData,
        }
    }

    pub(super) fn value_of<T>(&mut self, view: View) -> Value<T> {
        self.views.push(view);
        self.value(self.views.len() - 1)
    }

    /// As [`value_of`](Self::value_of), but a whole tensor keeps its one value.
    pub(super) fn value_for<T>(&mut self, view: View) -> Value<T> {
        let whole = self.whole(&view);
        if self.views[whole.view] == view {
            whole
        } else {
            self.value_of(view)
        }
    }

    /// The view of a dense value.
    pub(super) fn view<T>(&self, value: Value<T>) -> Result<&View> {
        let view = self.any_view(value)?;
        if view.pattern.is_some() {
            let name = self.describe(view);
            bail!(Graph: "{name} is sparse, and only products take it; use its `values`");
        }
        Ok(view)
    }

    pub(super) fn any_view<T>(&self, value: Value<T>) -> Result<&View> {
        self.numbered(value.graph, value.view)
    }

    pub(super) fn numbered(&self, graph: u64, index: usize) -> Result<&View> {
        match self.views.get(index) {
            Some(view) if graph == self.id => Ok(view),
            _ => bail!(Graph: "value {index} is unknown: it belongs to another graph"),
        }
    }

    pub(super) fn views<T>(&self, values: &[Value<T>]) -> Result<Vec<View>> {
        values.iter().map(|&x| self.view(x).cloned()).collect()
    }

    /// The view of a value that the next operation may write.
    pub(super) fn writable<T>(&self, name: &str, value: Value<T>) -> Result<View> {
        let view = self.view(value)?.clone();
        let reason = match self.tensors[view.tensor()].role {
            Role::Input(_) => "an input cannot be written; declare it as a variable",
            _ if view.layout.conjugate || view.repeats_elements() => {
                "a conjugated or broadcast view cannot be written"
            }
            _ => return Ok(view),
        };
        Err(self.refuse(name, &[view], reason))
    }

    pub(super) fn declare(&mut self, role: Role, shape: &[usize], dtype: DType) -> Result<View> {
        let view = View::packed(Buffer::Temporary(self.tensors.len()), shape, dtype)?;
        self.tensors.push(Stored {
            role,
            whole: self.views.len(),
            writer: None,
        });
        self.views.push(view.clone());
        Ok(view)
    }

    pub(super) fn temporary(&mut self, shape: &[usize], dtype: DType) -> Result<View> {
        self.declare(Role::Temporary, shape, dtype)
    }

    /// The value of the whole tensor that `view` is part of.
    pub(super) fn whole<T>(&self, view: &View) -> Value<T> {
        self.value(self.tensors[view.tensor()].whole)
    }
}
