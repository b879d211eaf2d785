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
pub(crate) use named_variants;

/// How far the factors of a contraction may be rounded before they are multiplied.
///
/// This is a permission: a device that has no faster arithmetic for the element type, such as the
/// CPU, computes in full precision. Sums are never accumulated in less than f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The element type's own precision.
    #[default]
    Full,
    /// TensorFloat-32: 11 significant bits, with the range of f32.
    Tf32,
    /// 11 significant bits, with the range of f16.
    F16,
    /// 8 significant bits, with the range of f32.
    Bf16,
}

named_variants!(
    Precision,
    "precision",
    Full = "full",
    Tf32 = "tf32",
    F16 = "f16",
    Bf16 = "bf16"
);

/// Which kernels a CUDA device uses. The CPU ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// Whichever is faster for each step.
    #[default]
    Auto,
    /// cuTENSOR, and cuSPARSE for sparse steps.
    Cutensor,
    /// Kernels compiled for the problem at hand.
    Generated,
}

named_variants!(
    Route,
    "route",
    Auto = "auto",
    Cutensor = "cutensor",
    Generated = "generated"
);
