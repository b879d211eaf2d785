//! Devices, and what runs a program on one. It knows no labels and no operations.
//!
//! Compiling a program for a device plans its steps (`planning`), orders them over streams
//! (`schedule`) and places its temporaries (`arena`), which gives an [`Executable`]. That runs step
//! by step in any scratch, or as a replayed graph in scratch that stays the same.

mod arena;
pub(crate) mod device;
mod executable;
mod planning;
mod pool;
mod routing;
mod schedule;

pub(crate) use executable::{Executable, Report};
pub(crate) use pool::{HostPool, Lease};
pub(crate) use schedule::{Arrangement, STREAMS};

/// Compiled one-shot operations, under the bytes of all that shaped them.
pub(crate) type ProgramCache = crate::base::Cache<Vec<u8>, Box<dyn std::any::Any + Send + Sync>>;
