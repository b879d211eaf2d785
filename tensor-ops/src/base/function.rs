//! What can be done to single elements.

use crate::base::options::named_variants;

/// Defines an enum of functions. Each name is also that of a function in `functions.cuh`.
macro_rules! functions {
    ($(#[$about:meta])* $type:ident, $kind:literal { $($doc:literal $variant:ident = $name:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = $doc] $variant,)+
        }

        impl $type {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        named_variants!($type, $kind, $($variant = $name),+);
    };
}

functions! {
    /// A function of one element. Complex functions take their principal branch, and the sign of a
    /// zero picks the side of a cut. Special values are those of C99's Annex G and NumPy.
    UnaryOp, "unary function" {
        "`−x`" Negate = "negate",
        "The complex conjugate." Conjugate = "conjugate",
        "The real part." Real = "real",
        "The imaginary part." Imaginary = "imaginary",
        "`|x|`" Abs = "abs",
        "`|x|²`" AbsSquared = "abs_squared",
        "`x / |x|`, and +0 at either zero. NaN stays NaN." Sign = "sign",
        "`1 / x`" Reciprocal = "reciprocal",
        "`√x`" Sqrt = "sqrt",
        "`eˣ`" Exp = "exp",
        "The natural logarithm." Ln = "ln",
        "`sin x`" Sin = "sin",
        "`cos x`" Cos = "cos",
        "`tan x`" Tan = "tan",
        "`sinh x`" Sinh = "sinh",
        "`cosh x`" Cosh = "cosh",
        "`tanh x`" Tanh = "tanh",
        "`1 / (1 + e⁻ˣ)`" Sigmoid = "sigmoid",
        "`asin x`, for real types." Asin = "asin",
        "`acos x`, for real types." Acos = "acos",
        "`atan x`, for real types." Atan = "atan",
        "`max(x, 0)`, for real types. NaN stays NaN." Relu = "relu",
        "`⌊x⌋`, for real types." Floor = "floor",
        "`⌈x⌉`, for real types." Ceil = "ceil",
    }
}

functions! {
    /// A function of two elements. A comparison gives one if it holds and zero if not.
    BinaryOp, "binary function" {
        "`x + y`" Add = "add",
        "`x − y`" Subtract = "subtract",
        "`x · y`" Multiply = "multiply",
        "`x / y`" Divide = "divide",
        "`xʸ`. `x⁰` is 1, and whole complex powers below 100 are products." Power = "power",
        "The greater, for real types; NaN if either is." Max = "max",
        "The lesser, for real types; NaN if either is." Min = "min",
        "`x = y`" Equal = "equal",
        "`x ≠ y`, which holds if either is NaN." NotEqual = "not_equal",
        "`x < y`, for real types." Less = "less",
        "`x ≤ y`, for real types." LessEqual = "less_equal",
        "`x > y`, for real types." Greater = "greater",
        "`x ≥ y`, for real types." GreaterEqual = "greater_equal",
    }
}

functions! {
    /// How the elements along some axes become one.
    Reduction, "reduction" {
        "Their sum." Sum = "sum",
        "Their product." Product = "product",
        "The greatest, for real types; NaN if any is." Max = "max",
        "The least, for real types; NaN if any is." Min = "min",
    }
}

impl UnaryOp {
    /// Whether it is defined for complex numbers.
    pub const fn takes_complex(self) -> bool {
        use UnaryOp::{Acos, Asin, Atan, Ceil, Floor, Relu};
        !matches!(self, Asin | Acos | Atan | Relu | Floor | Ceil)
    }
}

impl BinaryOp {
    /// Whether it is defined for complex numbers.
    pub const fn takes_complex(self) -> bool {
        use BinaryOp::{Greater, GreaterEqual, Less, LessEqual, Max, Min};
        !matches!(self, Max | Min | Less | LessEqual | Greater | GreaterEqual)
    }

    pub(crate) const fn compares(self) -> bool {
        use BinaryOp::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
        matches!(
            self,
            Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual
        )
    }
}

impl Reduction {
    /// The function that joins two partial results.
    pub(crate) const fn join(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Multiply,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The value that joining leaves the other unchanged by.
    pub(crate) const fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}
