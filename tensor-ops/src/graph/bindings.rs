//! The tensors that one run of a graph is given.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use super::Value;
use crate::backend::BytesMut;
use crate::base::Layout;
use crate::ir::Pattern;
use crate::tensor::operand::Input;
use crate::{AsOperand, Device, Element, Result, TensorViewMut};

/// A tensor for each input, variable and output of a graph, in any order.
///
/// Each is a tensor, or a view whose elements are contiguous and in row-major order. The borrows
/// keep a tensor that is written from being bound twice.
#[must_use]
pub struct Bindings<'a> {
    pub(super) inputs: Vec<(Handle, Input<'a>)>,
    pub(super) outputs: Vec<(Handle, Written<'a>)>,
}

/// A value's graph and view.
pub(super) type Handle = (u64, usize);

/// The parts of a writable view.
pub(super) type Written<'a> = (&'a Device, BytesMut<'a>, Cow<'a, Layout>);

type Lists<'a> = (Vec<(Handle, Input<'a>)>, Vec<(Handle, Written<'a>)>);

thread_local! {
    /// The empty lists of this thread's last run, kept for their capacity.
    static SPARE: Cell<Lists<'static>> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// An empty list that keeps the allocation of `list`, if `T` and `U` differ only in lifetimes.
pub(super) fn emptied<T, U>(list: Vec<T>) -> Vec<U> {
    // The standard library collects in place. A test counts the allocations.
    list.into_iter().filter_map(|_| None).collect()
}

impl Default for Bindings<'_> {
    fn default() -> Self {
        let (inputs, outputs) = SPARE.try_with(Cell::take).unwrap_or_default();
        let (inputs, outputs) = (emptied(inputs), emptied(outputs));
        Self { inputs, outputs }
    }
}

impl<'a> Bindings<'a> {
    /// Leaves its lists to this thread's next bindings.
    pub(super) fn recycle(self) {
        // This fails only while the thread exits, when they are no longer wanted.
        let _ = SPARE.try_with(|spare| spare.set((emptied(self.inputs), emptied(self.outputs))));
    }

    /// Binds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds a value from [`Graph::input`](super::Graph::input).
    pub fn input<T: Element>(
        mut self,
        value: Value<T>,
        tensor: &'a impl AsOperand<Element = T>,
    ) -> Self {
        let input = tensor.as_operand().input;
        self.inputs.push(((value.graph, value.view), input));
        self
    }

    /// Binds a value from [`Graph::variable`](super::Graph::variable) or [`Graph::output`](super::Graph::output).
    pub fn output<T: Element>(
        mut self,
        value: Value<T>,
        tensor: impl Into<TensorViewMut<'a, T>>,
    ) -> Self {
        let view = tensor.into();
        let written = (view.device, view.bytes, view.layout);
        self.outputs.push(((value.graph, value.view), written));
        self
    }
}

/// One of the tensors that a plan needs.
pub(super) struct Port {
    pub(super) handle: Handle,
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    pub(super) pattern: Option<Pattern>,
    /// The alignment that the plan's kernels rely on.
    pub(super) alignment: usize,
}

impl Port {
    #[inline]
    pub(super) fn check_pattern(&self, given: Option<&Pattern>) -> Result<()> {
        let problem = match (&self.pattern, given) {
            (None, None) => return Ok(()),
            (Some(own), Some(given)) if own == given => return Ok(()),
            (None, Some(_)) => "is dense, but is bound to a sparse matrix",
            (Some(_), _) => "must be bound to a sparse matrix with its entries at the same places",
        };
        bail!(Graph: "`{}` {problem}", self.name)
    }

    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        let (name, own, given) = (&self.name, &self.shape[..], &layout.shape[..]);
        if given != own {
            bail!(Graph: "`{name}` has shape {own:?}, but its tensor has {given:?}");
        } else if !layout.is_row_major() {
            bail!(Graph: "`{name}` is bound to a view that is not contiguous and row-major; take \
                the view in the graph, or call `to_tensor`");
        }
        Ok(())
    }
}

/// Sorts what was bound with `method`, and checks that it is one tensor for each of the sorted `ports`.
pub(super) fn pair_up<B>(bound: &mut [(Handle, B)], ports: &[Port], method: &str) -> Result<()> {
    bound.sort_unstable_by_key(|(handle, _)| *handle);
    let handles = bound.iter().map(|(handle, _)| *handle);
    if handles.eq(ports.iter().map(|port| port.handle)) {
        return Ok(());
    }
    for Port { handle, name, .. } in ports {
        let first = bound.partition_point(|own| own.0 < *handle);
        let count = bound[first..].partition_point(|own| own.0 == *handle);
        if count != 1 {
            bail!(Graph: "`{name}` must be bound once with `Bindings::{method}`, but is bound \
                {count} times");
        }
    }
    bail!(Graph: "`Bindings::{method}` was given a value that is not an {method} of this plan")
}

impl fmt::Debug for Bindings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bindings")
            .field("inputs", &self.inputs.len())
            .field("outputs", &self.outputs.len())
            .finish_non_exhaustive()
    }
}
