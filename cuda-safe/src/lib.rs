#![doc = include_str!("../README.md")]

mod cache;
mod context;
mod cubin;
pub mod cusolver;
pub mod cusparse;
pub mod cutensor;
mod device;
mod driver;
mod dtype;
mod enqueue;
mod error;
mod event;
mod graph;
mod kernel;
mod locate;
mod memory;
mod nvrtc;
mod stream;
mod tensor_map;
mod timeline;

pub use bytemuck::Pod;
pub use cudarc;
pub use cusolver_sys;
pub use cusparse_sys;
pub use cutensor_sys;
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};

pub use cache::{CacheStatistics, PlanCache};
pub use context::DeviceProperties;
pub use cubin::Cubin;
pub use device::Device;
pub use driver::driver_version;
pub use dtype::{DType, Element};
pub use enqueue::Enqueue;
pub use error::{Error, Result};
pub use event::Event;
pub use graph::{Frontier, Graph, Loans};
pub use kernel::{Grid, Kernel, Launch, Module};
pub use memory::{
    Buffer, Frozen, Mailbox, PinnedBuffer, Pool, PoolStatistics, View, ViewId, ViewMut,
};
pub use nvrtc::Compiler;
pub use stream::Stream;
pub use tensor_map::{MappedElement, TensorMap};
