//! Tensors that conserve charges, and store only the blocks that those allow.
//!
//! [`einsum`](crate::einsum()), [`Einsum`](crate::Einsum) and the solvers take them as they take dense ones.
//!
//! ```
//! use tensor_ops::symmetric::{Direction, Leg, SymmetricTensor, Symmetry};
//! use tensor_ops::{Device, einsum};
//!
//! let spin = Leg::new(Symmetry::U1, Direction::Out, [(1, 1), (-1, 1)])?;
//! let bond = Leg::new(Symmetry::U1, Direction::Out, [(-2, 3), (0, 5), (2, 3)])?;
//! let site = SymmetricTensor::<f64>::random_normal(&Device::best(), [bond.clone(), spin, bond.dual()], 1, 7)?;
//! let density = einsum("asb,atb->st", [&site, &site.conj()?])?;
//! assert_eq!(density.blocks().count(), 2);
//! # Ok::<(), tensor_ops::Error>(())
//! ```

#[cfg(feature = "linalg")]
mod decompose;
mod dense;
mod einsum;
mod fuse;
mod lists;
mod moves;
#[cfg(feature = "linalg")]
mod sectors;
mod tensor;

#[cfg(feature = "linalg")]
pub use decompose::{eigh, qr, svd, truncated_eigh};
pub use einsum::SymmetricPlan;
pub use tensor::SymmetricTensor;

pub use crate::ir::sectors::{Charge, Direction, Leg, Symmetry};
