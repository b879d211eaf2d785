//! Shapes as types.

mod sealed {
    pub trait Sealed {}
}

/// Extents that are known at compile time.
pub trait Shape: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The extent of each axis.
    const EXTENTS: &'static [usize];
    /// The number of elements.
    const LEN: usize;
    /// One index for each axis.
    type Index: Default + AsMut<[usize]>;
}

macro_rules! shapes {
    ($($shape:ident $tensor:ident $rank:literal [$($extent:ident),+];)+) => {$(
        #[doc = concat!("A [`Shape`] of rank ", $rank, ".")]
        #[derive(Clone, Copy, Debug)]
        pub struct $shape<$(const $extent: usize),+>;

        impl<$(const $extent: usize),+> sealed::Sealed for $shape<$($extent),+> {}

        impl<$(const $extent: usize),+> Shape for $shape<$($extent),+> {
            const EXTENTS: &'static [usize] = &[$($extent),+];
            const LEN: usize = 1 $(* $extent)+;
            type Index = [usize; $rank];
        }

        #[doc = concat!("A tensor of rank ", $rank, " whose extents are part of its type.")]
        pub type $tensor<T, $(const $extent: usize),+> = super::Fixed<crate::Tensor<T>, $shape<$($extent),+>>;
    )+};
}

shapes! {
    Shape1 Tensor1 1 [N];
    Shape2 Tensor2 2 [N1, N2];
    Shape3 Tensor3 3 [N1, N2, N3];
    Shape4 Tensor4 4 [N1, N2, N3, N4];
}
