//! Operation graphs: many dependent operations, planned once and run with one call.
//!
//! A [`Graph`] records operations on [`Value`]s, which stand for tensors. Its effect is that of
//! running them in the order in which they were added. A [`GraphPlan`] keeps that effect, but fuses
//! element-wise chains, runs independent work side by side, and on CUDA replays as a CUDA graph.
//!
//! ```
//! use tensor_ops::graph::{Bindings, Graph};
//! use tensor_ops::{Device, Tensor};
//!
//! let mut graph = Graph::new();
//! let a = graph.input::<f64>("a", [2, 2])?;
//! let x = graph.variable::<f64>("x", [2])?;
//! graph.assign(x, (a.matmul(x) + x).relu())?;
//!
//! let device = Device::best();
//! let mut plan = graph.plan(&device)?;
//! assert_eq!(plan.launches().len(), 2);
//! let matrix = Tensor::from_slice(&device, [2, 2], &[1.0, 0.0, 0.0, -3.0])?;
//! let mut state = Tensor::from_slice(&device, [2], &[1.0, 1.0])?;
//! for _ in 0..3 {
//!     plan.run(Bindings::new().input(a, &matrix).output(x, &mut state))?;
//! }
//! assert_eq!(state.to_vec()?, [8.0, 0.0]);
//! # Ok::<(), tensor_ops::Error>(())
//! ```

mod adam;
mod bindings;
mod elementwise;
mod fuse;
mod generate;
mod gradient;
mod lazy;
#[cfg(feature = "linalg")]
mod linalg;
mod lower;
mod methods;
mod operation;
mod parameters;
mod plan;
mod products;
mod report;
mod sgd;
mod sparse;
mod value;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::ir::Hazards;
use crate::ops::View;
use crate::{Error, Precision, Result};
use value::{Role, Stored};

pub use adam::{Adam, AdamState};
pub use bindings::Bindings;
pub use lazy::Lazy;
#[cfg(feature = "linalg")]
pub use linalg::{Eigh, Qr, Svd};
pub use operation::{Operation, OperationId, OperationKind};
pub use parameters::{Optimizer, Parameters};
pub use plan::{GraphPlan, Options};
pub use report::Launch;
pub use sgd::Sgd;
pub use value::Value;

/// Operations and the dependencies between them. It knows no device.
///
/// Each method that adds an operation checks its operands, and names the operation and where they
/// came from if they do not fit.
#[derive(Debug)]
pub struct Graph {
    /// Tells this graph's values and operations from another's.
    id: u64,
    tensors: Vec<Stored>,
    views: Vec<View>,
    operations: Vec<Operation>,
    hazards: Hazards<usize>,
    /// The flops and bytes of each kind of call so far, by the bytes of its key.
    estimates: HashMap<Vec<u8>, [f64; 2]>,
    /// The results of what [`eval`](Self::eval) has added, by an address that it keeps in use.
    added: HashMap<usize, (std::sync::Arc<lazy::Pending>, Vec<View>)>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// A graph without operations.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            tensors: Vec::new(),
            views: Vec::new(),
            operations: Vec::new(),
            hazards: Hazards::new(),
            estimates: HashMap::new(),
            added: HashMap::new(),
        }
    }

    /// Every operation, in the order in which they were added.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The descriptor of one operation.
    pub fn operation(&self, id: OperationId) -> Result<&Operation> {
        match self.operations.get(id.index) {
            Some(operation) if id.graph == self.id => Ok(operation),
            _ => bail!(Graph: "operation {} is unknown: it belongs to another graph", id.index),
        }
    }

    fn operation_mut(&mut self, id: OperationId) -> Result<&mut Operation> {
        self.operation(id)?;
        Ok(&mut self.operations[id.index])
    }

    /// The last operation so far to write the tensor that `value` is a view of.
    pub fn producer<T>(&self, value: Value<T>) -> Result<OperationId> {
        let view = self.any_view(value)?;
        let writer = self.tensors[view.tensor()].writer;
        writer.ok_or_else(|| err!(Graph: "no operation writes {}", self.describe(view)))
    }

    /// Names an operation for errors, tables and drawings.
    pub fn set_name(&mut self, operation: OperationId, name: impl Into<String>) -> Result<()> {
        self.operation_mut(operation)?.name = name.into();
        Ok(())
    }

    /// Of the operations that are ready, those with the highest priority start first. The default is 0.
    pub fn set_priority(&mut self, operation: OperationId, priority: i32) -> Result<()> {
        self.operation_mut(operation)?.priority = priority;
        Ok(())
    }

    /// Allows faster, less exact products in one operation.
    pub fn set_precision(&mut self, operation: OperationId, precision: Precision) -> Result<()> {
        self.operation_mut(operation)?.precision = precision;
        Ok(())
    }

    /// Makes `operation` wait for `on`, which may have been added later. Planning reports a cycle.
    pub fn add_dependency(&mut self, operation: OperationId, on: OperationId) -> Result<()> {
        self.operation(operation)?;
        self.operation(on)?;
        self.operations[on.index].declared = true;
        let operation = &mut self.operations[operation.index];
        operation.declared = true;
        if let Err(place) = operation.dependencies.binary_search(&on) {
            operation.dependencies.insert(place, on);
        }
        Ok(())
    }

    /// Where a view's values come from, for errors.
    fn describe(&self, view: &View) -> String {
        let tensor = &self.tensors[view.tensor()];
        match (&tensor.role, tensor.writer) {
            (Role::Input(name) | Role::Output(name), _) => format!("`{name}`"),
            (_, Some(writer)) => format!("the result of {}", self.operations[writer.index]),
            (_, None) => "an empty tensor".to_owned(),
        }
    }

    /// As [`refuse`](Self::refuse), unless `reason` is a refusal already.
    fn explain(&self, name: &str, operands: &[View], reason: Error) -> Error {
        match reason {
            Error::Graph(_) => reason,
            _ => self.refuse(name, operands, reason),
        }
    }

    /// Says why the next operation cannot be added.
    fn refuse(&self, name: &str, operands: &[View], reason: impl std::fmt::Display) -> Error {
        let describe =
            |view: &View| format!("{}, of shape {:?}", self.describe(view), view.shape());
        let operands: Vec<String> = operands.iter().map(describe).collect();
        let (number, operands) = (self.operations.len(), operands.join(", and "));
        err!(Graph: "operation {number} ({name}) cannot take {operands}: {reason}")
    }
}
