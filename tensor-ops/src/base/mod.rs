//! Element types, typed scalars, layouts, errors and limits. It knows no other part of the crate.

pub(crate) mod cache;
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod function;
pub(crate) mod host_memory;
pub(crate) mod label;
pub(crate) mod layout;
pub(crate) mod limits;
pub(crate) mod options;
mod scalar;

pub(crate) use cache::Cache;
pub(crate) use scalar::{Scalar, convert};
