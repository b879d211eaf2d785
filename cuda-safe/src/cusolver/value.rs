//! The element types that cuSOLVER computes with.

use num_complex::{Complex32, Complex64};

use crate::Element;

/// `f32`, `f64`, [`Complex32`] or [`Complex64`].
pub trait Value: Element + sealed::Sealed {
    /// The type of singular values, and of a Hermitian matrix's eigenvalues.
    type Real: Value;
    /// The type of any matrix's eigenvalues.
    type Complex: Value;
}

mod sealed {
    #[allow(
        unreachable_pub,
        reason = "a public bound that no other crate can name"
    )]
    pub trait Sealed {}
}

macro_rules! values {
    ($($real:ty, $complex:ty);+) => {$(
        values!(@ $real, $real, $complex);
        values!(@ $complex, $real, $complex);
    )+};
    (@ $type:ty, $real:ty, $complex:ty) => {
        impl sealed::Sealed for $type {}
        impl Value for $type {
            type Real = $real;
            type Complex = $complex;
        }
    };
}

values!(f32, Complex32; f64, Complex64);
