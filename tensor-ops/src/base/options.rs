//! Choices that a user makes about how an operation runs.

/// Implements `Display` and `FromStr` for an enum from one table of names.
macro_rules! named_variants {
    ($type:ident, $kind:literal, $($variant:ident = $name:literal),+) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name),+
                })
            }
        }

        impl std::str::FromStr for $type {
            type Err = crate::Error;

            fn from_str(name: &str) -> crate::Result<Self> {
                match name.to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(crate::Error::UnknownName {
                        kind: $kind,
                        name: name.to_owned(),
                        expected: [$($name),+].join(", "),
                    }),
                }
            }
        }
    };
}

/// Defines a public enum whose variants are displayed and parsed by the names beside them.
macro_rules! named_enum {
    ($(#[$about:meta])* $type:ident, $kind:literal { $($(#[$doc:meta])* $variant:ident = $name:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $(#[$about])*
        #[non_exhaustive]
        pub enum $type {
            $($(#[$doc])* $variant,)+
        }

        $crate::base::options::named_variants!($type, $kind, $($variant = $name),+);
    };
}
pub(crate) use {named_enum, named_variants};

named_enum! {
    /// How far the factors of a contraction may be rounded before they are multiplied.
    ///
    /// This is a permission: a device that has no faster arithmetic for the element type, such as
    /// the CPU, computes in full precision. Sums are never accumulated in less than f32.
    #[derive(Default)]
    Precision, "precision" {
        /// The element type's own precision.
        #[default]
        Full = "full",
        /// TensorFloat-32: 11 significant bits, with the range of f32.
        Tf32 = "tf32",
        /// 11 significant bits, with the range of f16.
        F16 = "f16",
        /// 8 significant bits, with the range of f32.
        Bf16 = "bf16",
    }
}

named_enum! {
    /// Which kernels a CUDA device uses. The CPU ignores it.
    #[derive(Default)]
    Route, "route" {
        /// Whichever is faster for each step.
        #[default]
        Auto = "auto",
        /// cuTENSOR, and cuSPARSE for sparse steps.
        Cutensor = "cutensor",
        /// Kernels compiled for the problem at hand.
        Generated = "generated",
    }
}

/// The part of a matrix that a triangular solve uses. Other elements are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// The diagonal and what is above it.
    Upper,
    /// What is below the diagonal, with ones on it.
    UnitLower,
    /// What is above the diagonal, with ones on it.
    UnitUpper,
}

impl Triangle {
    /// The same part of the transposed matrix.
    #[cfg(feature = "linalg")]
    pub(crate) fn flipped(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
            Self::UnitLower => Self::UnitUpper,
            Self::UnitUpper => Self::UnitLower,
        }
    }

    pub(crate) fn is_lower(self) -> bool {
        matches!(self, Self::Lower | Self::UnitLower)
    }

    pub(crate) fn is_unit(self) -> bool {
        matches!(self, Self::UnitLower | Self::UnitUpper)
    }
}
