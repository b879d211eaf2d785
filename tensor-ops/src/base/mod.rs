//! Element types, typed scalars, layouts, errors and limits. It knows no other part of the crate.

#[macro_use]
pub(crate) mod error;

pub(crate) mod cache;
pub(crate) mod dtype;
pub(crate) mod fp8;
pub(crate) mod function;
pub(crate) mod host_memory;
pub(crate) mod label;
pub(crate) mod layout;
pub(crate) mod limits;
pub(crate) mod options;
mod scalar;
mod sets;

pub(crate) use cache::Cache;
pub(crate) use dtype::with_element;
pub(crate) use host_memory::{check_room, host_collect, host_zeros, reserve};
pub(crate) use layout::{Layout, addressable_count, element_count, reach};
pub(crate) use options::named_enum;
pub(crate) use scalar::{Scalar, convert};
pub(crate) use sets::{distinct, filtered};
