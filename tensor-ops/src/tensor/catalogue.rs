//! The methods that tensors and the values of a graph share, each written once.

/// The element-wise methods of a `$receiver` that gives the formula `$taken`, of type `$own`. A formula of
/// `bool` has the type `$mask`.
macro_rules! formula_methods {
    ($self:ident: $receiver:ty => $taken:expr, $own:ty, $mask:ty) => {
        formula_methods!(@ $self, $receiver, $taken, $own, $mask;
            sqrt Sqrt, exp Exp, ln Ln, sin Sin, cos Cos, tanh Tanh, sigmoid Sigmoid, relu Relu,
            erf Erf, gelu Gelu, gelu_tanh GeluTanh, expm1 Expm1, log1p Log1p;
            pow Power, maximum Max, minimum Min;
            equal Equal, not_equal NotEqual, less Less, less_equal LessEqual, greater Greater, greater_equal GreaterEqual);

        /// The formula that keeps each element within `low..=high`. NaN stays NaN.
        #[doc(alias = "clip")]
        pub fn clamp($self: $receiver, low: impl Into<$own>, high: impl Into<$own>) -> $own {
            $taken.maximum(low).minimum(high)
        }

        /// The formula that is this where `mask` holds, and `otherwise` elsewhere.
        pub fn where_($self: $receiver, mask: impl Into<$mask>, otherwise: impl Into<$own>) -> $own {
            mask.into().cast::<T>().choose($taken, otherwise)
        }
    };
    (@ $self:ident, $receiver:ty, $taken:expr, $own:ty, $mask:ty;
        $($unary:ident $one:ident),+; $($binary:ident $two:ident),+; $($compare:ident $test:ident),+) => {
        $(#[doc = concat!("The formula that applies [`UnaryOp::", stringify!($one), "`].")]
        pub fn $unary($self: $receiver) -> $own {
            $taken.unary(UnaryOp::$one)
        })+

        $(#[doc = concat!("The formula that applies [`BinaryOp::", stringify!($two), "`].")]
        pub fn $binary($self: $receiver, other: impl Into<$own>) -> $own {
            $taken.binary(BinaryOp::$two, other)
        })+

        $(#[doc = concat!("The formula that tells where [`BinaryOp::", stringify!($test), "`] holds.")]
        pub fn $compare($self: $receiver, other: impl Into<$own>) -> $mask {
            $taken.binary(BinaryOp::$test, other).cast()
        })+
    };
}

/// Calls `$each` with the name of each reduction, that of its form which keeps the axes, and its fold.
macro_rules! reductions {
    ($each:ident) => {
        $each!(sum sum_keep "sum" Fold::Plain(Reduction::Sum));
        $each!(product product_keep "product" Fold::Plain(Reduction::Product));
        $each!(max max_keep "greatest element" Fold::Plain(Reduction::Max));
        $each!(min min_keep "least element" Fold::Plain(Reduction::Min));
        $each!(mean mean_keep "mean" Fold::Mean);
    };
}

/// Gives `$front` the methods that run an operation. Each has its other operands with their element types, its
/// settings, the element type of its result, and the operation.
macro_rules! operation_methods {
    ($front:ident) => {
        use $crate::ir::lines::Along;
        use $crate::ops::composite::Composition;

        $front! {
            /// The slices at `indices` along `axis`, in whose place the result has the axes of `indices`.
            ///
            /// Here and in the other methods that take indices, a negative one counts from the end. One out of
            /// range is an [error](crate::Error::InvalidIndex): on CUDA, of the next call that waits for the stream.
            fn take[indices: i64](axis: usize) -> T = Composition::Take { axis };
            /// `out[.., j, ..] = self[.., indices[.., j, ..], ..]`. The two have equally many axes, and broadcast along all but `axis`.
            #[doc(alias = "take_along_axis")]
            fn gather[indices: i64](axis: usize) -> T = Op::gather(axis);
            /// A copy with `out[.., indices[.., j, ..], ..] = values[.., j, ..]`. Of equal indices, the last wins.
            ///
            /// `indices` is as for [`gather`](Self::gather), or has one axis and names whole slices. `values` broadcasts.
            fn scatter[indices: i64, values: T](axis: usize) -> T = Op::scatter(axis, false);
            /// As [`scatter`](Self::scatter), but it adds. The values of one place are added in their order, so sums repeat.
            fn scatter_add[indices: i64, values: T](axis: usize) -> T = Op::scatter(axis, true);
            /// The position of the first greatest element along `axis`, or of the first NaN.
            fn argmax[](axis: usize) -> i64 = Op::along(Along::ArgMax, axis);
            /// The position of the first least element along `axis`, or of the first NaN.
            fn argmin[](axis: usize) -> i64 = Op::along(Along::ArgMin, axis);
            /// The elements in order along `axis`. The sort is stable, and NaN counts as the greatest.
            fn sort[](axis: usize, descending: bool) -> T = Op::sort(axis, descending, false);
            /// The positions that [`sort`](Self::sort) takes its elements from.
            fn argsort[](axis: usize, descending: bool) -> i64 = Op::sort(axis, descending, true);
            /// The running sums along `axis`.
            #[doc(alias = "cumulative_sum")]
            fn cumsum[](axis: usize) -> T = Op::along(Along::CumSum, axis);
            /// The running products along `axis`.
            #[doc(alias = "cumulative_prod")]
            fn cumprod[](axis: usize) -> T = Op::along(Along::CumProd, axis);
            /// Whether some element along `axes` is not zero.
            fn any[](axes: impl Axes) -> bool = Composition::Truth { axes: axes.list().map(Vec::from), reduction: Reduction::Sum };
            /// Whether no element along `axes` is zero.
            fn all[](axes: impl Axes) -> bool = Composition::Truth { axes: axes.list().map(Vec::from), reduction: Reduction::Product };
            /// With `[before, after]` copies of `value` around each axis.
            fn pad[](widths: impl AsRef<[[usize; 2]]>, value: T) -> T = Composition::Pad { widths: widths.as_ref().to_vec(), value: $crate::base::Scalar::of(value) };
            /// Zero below the diagonal of the last two axes that is `offset` above the main one.
            fn triu[](offset: isize) -> T = Composition::Band { part: $crate::Triangle::Upper, offset };
            /// Zero above the diagonal of the last two axes that is `offset` above the main one.
            fn tril[](offset: isize) -> T = Composition::Band { part: $crate::Triangle::Lower, offset };
            /// The Kronecker product.
            fn kron[other: T]() -> T = Composition::Kron;
            /// The sum over each pair `[own axis, other's axis]`. The result has this one's other axes first.
            fn tensordot[other: T](pairs: impl AsRef<[[usize; 2]]>) -> T = Composition::Tensordot { pairs: pairs.as_ref().to_vec() };
            /// The matrix product. Leading axes are batches and broadcast, and either side may be a vector.
            fn matmul[other: T]() -> T = Composition::Matmul;
            /// `Σ |x − mean|² / (n − correction)` over `axes`, or NaN unless that divisor is positive.
            fn var[](axes: impl Axes, correction: f64) -> T::Real = Composition::Variance { axes: axes.list().map(Vec::from), correction: correction.into() };
            /// `ln Σ eˣ` along `axis`, without overflow.
            fn logsumexp[](axis: usize) -> T = Op::along(Along::LogSumExp, axis);
            /// `eˣ / Σ eˣ` along `axis`, without overflow.
            fn softmax[](axis: usize) -> T = Op::along(Along::Softmax, axis);
            /// The logarithm of [`softmax`](Self::softmax).
            fn log_softmax[](axis: usize) -> T = Op::along(Along::LogSoftmax, axis);
            /// `(x − mean) / √(variance + epsilon)` along `axis`.
            fn layer_norm[](axis: usize, epsilon: f64) -> T = Op::along(Along::LayerNorm(epsilon.into()), axis);
            /// The mean of `−log_softmax` at each line's label, for logits whose last axis numbers the classes. A
            /// negative label is out of range.
            fn cross_entropy[labels: i64]() -> T = Composition::CrossEntropy;
        }
    };
}

/// Implements the binary operators, through `$each`, and the unary ones, for an `$operand` that starts the formula `$own`.
macro_rules! all_operators {
    ($each:ident, $operand:ty, $own:ty $(, $more:tt)*) => {
        $each!($operand $(, $more)*; Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder,
            BitAnd bitand BitAnd, BitOr bitor BitOr, BitXor bitxor BitXor, Shl shl ShiftLeft, Shr shr ShiftRight);

        impl<'a, T: Element> std::ops::Neg for $operand {
            type Output = $own;

            fn neg(self) -> $own {
                <$own>::from(self).unary(UnaryOp::Negate)
            }
        }

        impl<'a, T: Element> std::ops::Not for $operand {
            type Output = $own;

            fn not(self) -> $own {
                <$own>::from(self).inverted()
            }
        }
    };
}

/// One operator between an `$operand` and a host number, on either side.
macro_rules! number_operators {
    ($trait:ident $method:ident $op:ident, $operand:ty, $own:ty) => {
        number_operators!($trait $method $op, $operand, $own;
            f64: Element, i64: Element<Scalar = i64>, i32: Element<Scalar = i32>, u8: Element<Scalar = u8>);
    };
    ($trait:ident $method:ident $op:ident, $operand:ty, $own:ty; $($number:ty: $bound:path),+) => {$(
        impl<'a, T: $bound> std::ops::$trait<$number> for $operand {
            type Output = $own;

            fn $method(self, right: $number) -> $own {
                <$own>::from(self).binary(BinaryOp::$op, right)
            }
        }

        impl<'a, T: $bound> std::ops::$trait<$operand> for $number {
            type Output = $own;

            fn $method(self, right: $operand) -> $own {
                <$own>::from(self).binary(BinaryOp::$op, right)
            }
        }
    )+};
}

/// Converts each integer type to a formula `$own` of that type.
macro_rules! from_integers {
    ($own:ty) => {
        from_integers!($own; i64, i32, u8);
    };
    ($own:ty; $($integer:ty),+) => {$(
        impl<T: Element<Scalar = $integer>> From<$integer> for $own {
            fn from(value: $integer) -> Self {
                Self::scalar($crate::base::convert(value))
            }
        }
    )+};
}

pub(crate) use {
    all_operators, formula_methods, from_integers, number_operators, operation_methods, reductions,
};
