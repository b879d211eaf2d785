//! Device memory: pools, buffers, views, copies, and the ordering of their uses across streams.

mod allocation;
mod borrow;
mod buffer;
mod copy;
mod mailbox;
mod pinned;
mod pool;
mod usage;
mod view;

pub(crate) use allocation::{Allocation, Region};
pub use buffer::{Buffer, Frozen};
pub use mailbox::Mailbox;
pub use pinned::PinnedBuffer;
pub use pool::{Pool, PoolStatistics};
pub(crate) use usage::Access;
pub use view::{View, ViewId, ViewMut};

use crate::{Error, Result};

/// The size of `len` elements, which must fit an `isize`.
fn byte_size<T>(len: usize) -> Result<usize> {
    let layout = std::alloc::Layout::array::<T>(len);
    layout
        .map(|layout| layout.size())
        .map_err(|_| Error::Overflow("the size of the buffer in bytes"))
}
