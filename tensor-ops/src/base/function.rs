//! What can be done to single elements.

use super::named_enum;

/// Defines an enum of functions. Each name is also that of a function in `functions.cuh`.
macro_rules! functions {
    ($(#[$about:meta])* $type:ident, $kind:literal { $($doc:literal $variant:ident = $name:literal,)+ }) => {
        named_enum! { $(#[$about])* $type, $kind { $(#[doc = $doc] $variant = $name,)+ } }

        impl $type {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }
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
        "`eˣ − 1`, for real types." Expm1 = "expm1",
        "`ln(1 + x)`, for real types." Log1p = "log1p",
        "The error function, for real types." Erf = "erf",
        "`x` times the normal distribution function at `x`, for real types." Gelu = "gelu",
        "The approximation of that by `tanh`, for real types." GeluTanh = "gelu_tanh",
    }
}

functions! {
    /// A function of two elements. A comparison gives one if it holds and zero if not.
    BinaryOp, "binary function" {
        "`x + y`" Add = "add",
        "`x − y`" Subtract = "subtract",
        "`x · y`" Multiply = "multiply",
        "`x / y`. Integers round down, and give 0 where `y` is 0." Divide = "divide",
        "`xʸ`. `x⁰` is 1, and whole complex powers below 100 are products. Integers round towards 0." Power = "power",
        "The greater, for real types; NaN if either is." Max = "max",
        "The lesser, for real types; NaN if either is." Min = "min",
        "`x = y`" Equal = "equal",
        "`x ≠ y`, which holds if either is NaN." NotEqual = "not_equal",
        "`x < y`, for real types." Less = "less",
        "`x ≤ y`, for real types." LessEqual = "less_equal",
        "`x > y`, for real types." Greater = "greater",
        "`x ≥ y`, for real types." GreaterEqual = "greater_equal",
        "`x − ⌊x / y⌋ · y`, for real types. Integers give 0 where `y` is 0." Remainder = "remainder",
        "`x & y`, for integers and `bool`." BitAnd = "bit_and",
        "`x | y`, for integers and `bool`." BitOr = "bit_or",
        "`x ^ y`, for integers and `bool`." BitXor = "bit_xor",
        "`x << y`, for integers. A negative `y` shifts all bits out, as a large one does." ShiftLeft = "shift_left",
        "`x >> y`, which keeps the sign, for integers; `y` as in a left shift." ShiftRight = "shift_right",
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
        (self as u8) < Self::Asin as u8
    }

    /// Whether it is defined for integers and `bool`.
    pub const fn takes_integers(self) -> bool {
        self as u8 <= Self::Sign as u8 || matches!(self, Self::Relu | Self::Floor | Self::Ceil)
    }
}

impl BinaryOp {
    /// Whether it is defined for complex numbers.
    pub const fn takes_complex(self) -> bool {
        self as u8 <= Self::Power as u8 || matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Whether it is defined for floating-point numbers. Every function is for integers.
    pub const fn takes_floats(self) -> bool {
        self as u8 <= Self::Remainder as u8
    }

    pub(crate) const fn compares(self) -> bool {
        Self::Equal as u8 <= self as u8 && self as u8 <= Self::GreaterEqual as u8
    }
}

impl Reduction {
    /// The function that combines two partial results.
    pub(crate) const fn operator(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Multiply,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The identity element of its [`operator`](Self::operator).
    pub(crate) const fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

/// [`UnaryOp::GeluTanh`] is `x · sigmoid(a · x · (1 + b · x²))` with these two numbers.
pub(crate) const GELU: [f64; 2] = [1.595_769_121_605_730_8, 0.044_715];
