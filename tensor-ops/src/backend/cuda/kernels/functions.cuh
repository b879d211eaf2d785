// The functions of elements, under the names that UnaryOp and BinaryOp print.
//
// One that is defined only for real numbers looks at the real parts of complex ones.
#pragma once

#include "numbers.cuh"

static_assert(same<decltype(exp(1.0f)), float>, "the math functions are overloaded for float");

// The double with these bits, as a T.
template <class T>
INLINE T constant(unsigned long long bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return convert<T>(value);
}

// Complex functions with the special values of C99 Annex G and NumPy. They take the same steps as
// cpu/complex.rs, which explains them.
namespace c128 {

using Z = Complex<double>;

INLINE double infinity() { return constant<double>(0x7ff0ull << 48); }
INLINE double not_a_number() { return constant<double>(0x7ff8ull << 48); }
INLINE bool is_infinite(double x) { return ::fabs(x) == infinity(); }
INLINE bool is_finite(double x) { return ::fabs(x) < infinity(); }
INLINE bool is_zero(Z z) { return z.re == 0 && z.im == 0; }
INLINE double larger_part(Z z) { return ::fmax(::fabs(z.re), ::fabs(z.im)); }
INLINE double with_sign(double size, double of) { return of != of ? size : ::copysign(size, of); }
INLINE Z times(Z z, double factor) { return {z.re * factor, z.im * factor}; }
INLINE Z over(Z z, double divisor) { return {z.re / divisor, z.im / divisor}; }
INLINE Z swap(Z z) { return {z.im, z.re}; }
INLINE Z keeping_real(Z z, Z w) { return {w.re, z.im == 0 && w.im != w.im ? z.im : w.im}; }

// |z| times `scale`, an even power of two that keeps the squares in range.
INLINE double modulus(Z z, double& scale) {
    const double larger = larger_part(z);
    scale = larger >= 1e140 ? 0x1p-600 : larger < 1e-140 ? 0x1p600 : 1;
    z = times(z, scale);
    return is_infinite(larger) ? larger : ::sqrt(z.re * z.re + z.im * z.im);
}

// The finite `rest` and `factor` for which exp(x) is factor * factor * exp(rest).
INLINE double split_exponent(double x, double& factor) {
    factor = x >= 1360 ? 3.7730203009299397e+260 : x >= 700 ? 2.075769029922787e+143 : 1;
    return x >= 1360 ? ::fmin(x - 1200, 700.0) : x >= 700 ? x - 660 : x;
}

// The cosine and sine of the imaginary part. One that is not finite counts as zero beside an infinity.
INLINE Z direction(Z z) {
    double sine, cosine;
    ::sincos(is_infinite(z.re) && !is_finite(z.im) ? with_sign(0, z.im) : z.im, &sine, &cosine);
    return {cosine, sine};
}

INLINE double division_scale(Z z) { return larger_part(z) >= 8e307 ? 0.5 : larger_part(z) < 1e-290 ? 0x1p110 : 1; }

INLINE Z divide(Z x, Z y) {
    if (is_zero(y)) return times(x, infinity());
    const double x_scale = division_scale(x), y_scale = division_scale(y);
    y = times(y, y_scale);
    const bool wide = ::fabs(y.re) >= ::fabs(y.im);
    const double ratio = (wide ? y.im : y.re) / (wide ? y.re : y.im), a = wide ? 1 : ratio, b = wide ? ratio : 1;
    return times(over(times(x, x_scale) * Z{a, -b}, y.re * a + y.im * b), y_scale / x_scale);
}

INLINE Z sign(Z z) {
    if (is_infinite(z.re)) return is_infinite(z.im) ? times(z, 0) : Z{::copysign(1.0, z.re), 0};
    if (is_infinite(z.im)) return {0, ::copysign(1.0, z.im)};
    double scale;
    const double size = modulus(z, scale);
    return size == 0 ? Z{} : times(over(times(z, ::fmax(scale, 1.0)), size), ::fmin(scale, 1.0));
}

INLINE Z sqrt(Z z) {
    double scale;
    const double size = modulus(z, scale);
    if (size == 0 || is_infinite(z.im)) return {size, z.im};
    const double large = ::sqrt((size + ::fabs(z.re) * scale) / 2) * (scale < 1 ? 0x1p300 : scale > 1 ? 0x1p-300 : 1);
    const double small = ::fabs(z.im) / (2 * large);
    return {z.re < 0 ? small : large, with_sign(z.re < 0 ? large : small, z.im)};
}

INLINE Z ln(Z z) {
    double scale;
    const double size = modulus(z, scale), angle = ::atan2(z.im, z.re);
    if (scale == 1 && size > 0.5 && size < 2) {
        const double x = larger_part(z), y = ::fmin(::fabs(z.re), ::fabs(z.im)), p = x * x, q = y * y;
        const double sum = p < 0.5 ? (p - 0.5) + (q - 0.5) : (p - 1) + q;
        return {::log1p(sum + ::fma(x, x, -p) + ::fma(y, y, -q)) / 2, angle};
    }
    return {::log(size) - (scale < 1 ? -600 : scale > 1 ? 600 : 0) * 0.6931471805599453, angle};
}

INLINE Z exp(Z z) {
    if (z.re == infinity() && !is_finite(z.im)) return {z.re, not_a_number()};
    double factor;
    const Z w = times(direction(z), ::exp(split_exponent(z.re, factor)));
    return keeping_real(z, times(times(w, factor), factor));
}

// sinh(z) if `odd`, and cosh(z) if not.
INLINE Z hyperbolic(Z z, bool odd) {
    if (!is_finite(z.im) && is_infinite(z.re)) return {infinity(), not_a_number()};
    if (!is_finite(z.im) && z.re == 0) return odd ? Z{z.re, not_a_number()} : Z{not_a_number(), 0};
    double factor;
    const double rest = split_exponent(::fabs(z.re), factor), sinh = ::copysign(::sinh(rest), z.re), cosh = ::cosh(rest);
    const Z unit = direction(z), w = {(odd ? sinh : cosh) * unit.re, (odd ? cosh : sinh) * unit.im};
    return keeping_real(z, times(times(w, factor), factor));
}

INLINE Z tanh(Z z) {
    const Z unit = direction(z);
    const double cos = unit.re, sin = unit.im;
    if (::fabs(z.re) > 20 && sin == sin) return {::copysign(1.0, z.re), 4 * sin * cos * ::exp(-2 * ::fabs(z.re))};
    const double sinh = ::sinh(z.re);
    const Z w = over({sinh * ::cosh(z.re), sin * cos}, sinh * sinh + cos * cos);
    return keeping_real(z, {z.re == 0 ? z.re : w.re, w.im});
}

INLINE Z sigmoid(Z z) {
    const Z unit = direction(z);
    const double cos = unit.re, sin = unit.im, e = ::exp(-::fabs(z.re)), gap = -::expm1(-::fabs(z.re));
    const double rise = cos < 0 ? sin * sin / (1 - cos) : 1 + cos;
    const double re = z.re >= 0 ? gap + e * rise : e * (z.re < -0.7 ? cos + e : rise - gap);
    return keeping_real(z, over({re, e * sin}, gap * gap + 2 * e * rise));
}

// The product of Annex G, in which a factor with an infinite part is infinite even beside a NaN.
INLINE double finite_part(double x, Z of) { return is_infinite(x) ? ::copysign(1.0, x) : x != x || is_infinite(larger_part(of)) ? 0 : x; }
INLINE Z multiply(Z x, Z y) {
    const Z w = x * y;
    if (w.re == w.re || w.im == w.im || is_finite(::fmax(larger_part(x), larger_part(y)))) return w;
    return times(Z{finite_part(x.re, x), finite_part(x.im, x)} * Z{finite_part(y.re, y), finite_part(y.im, y)}, infinity());
}

INLINE Z power(Z x, Z y) {
    if (is_zero(y)) return {1, 0};
    if (is_zero(x)) return y.re > 0 ? Z{} : Z{not_a_number(), not_a_number()};
    if (y.im == 0 && ::fabs(y.re) < 100 && y.re == ::floor(y.re)) {
        const bool low = y.re > 0 && y.re <= 3;
        Z product = low ? x : Z{1, 0}, square = x;
        for (int bits = int(::fabs(y.re)) - low; bits != 0; bits >>= 1, square = square * square) {
            if (bits & 1) product = product * square;
        }
        if (y.re < 0) product = divide({1, 0}, product);
        if (product.re == product.re || product.im == product.im || !is_finite(x.re) || !is_finite(x.im)) return product;
    }
    return exp(multiply(y, ln(x)));
}

}  // namespace c128

namespace op {

#define UNARY(name) template <class T> INLINE T name(T x)
#define BINARY(name) template <class T> INLINE T name(T x, T y)

template <class T> INLINE auto re(T x) { if constexpr (is_complex<T>) return x.re; else return x; }
template <class T> INLINE auto im(T x) { if constexpr (is_complex<T>) return x.im; else return T(0); }
template <class T> INLINE bool is_zero(T x) { return re(x) == 0 && im(x) == 0; }

// A real T drops `im`.
template <class T, class Re, class Im>
INLINE T parts(Re re, Im im) {
    if constexpr (is_complex<T>) return {decltype(T::re)(re), decltype(T::re)(im)};
    else return T(re);
}

template <class T> INLINE T select(T condition, T x, T y) { return is_zero(condition) ? y : x; }

BINARY(add) { return x + y; }
BINARY(subtract) { return parts<T>(re(x) - re(y), im(x) - im(y)); }
BINARY(multiply) { return x * y; }
BINARY(max) { return re(x) > re(y) || re(x) != re(x) ? x : y; }
BINARY(min) { return re(x) < re(y) || re(x) != re(x) ? x : y; }
BINARY(equal) { return parts<T>(re(x) == re(y) && im(x) == im(y), 0); }
BINARY(not_equal) { return parts<T>(re(x) != re(y) || im(x) != im(y), 0); }
BINARY(less) { return parts<T>(re(x) < re(y), 0); }
BINARY(less_equal) { return parts<T>(re(x) <= re(y), 0); }
BINARY(greater) { return less(y, x); }
BINARY(greater_equal) { return less_equal(y, x); }

// Both complex types compute in double precision.
#define WIDE(x) convert<c128::Z>(x)
BINARY(divide) { if constexpr (is_complex<T>) return convert<T>(c128::divide(WIDE(x), WIDE(y))); else return x / y; }
BINARY(power) { if constexpr (is_complex<T>) return convert<T>(c128::power(WIDE(x), WIDE(y))); else return ::pow(x, y); }

UNARY(negate) { return parts<T>(-re(x), -im(x)); }
UNARY(conjugate) { return parts<T>(re(x), -im(x)); }
UNARY(real) { return parts<T>(re(x), 0); }
UNARY(imaginary) { return parts<T>(im(x), 0); }
UNARY(reciprocal) { return divide(parts<T>(1, 0), x); }
UNARY(asin) { return parts<T>(::asin(re(x)), 0); }
UNARY(acos) { return parts<T>(::acos(re(x)), 0); }
UNARY(atan) { return parts<T>(::atan(re(x)), 0); }
UNARY(relu) { return max(x, T{}); }
UNARY(floor) { return parts<T>(::floor(re(x)), 0); }
UNARY(ceil) { return parts<T>(::ceil(re(x)), 0); }

UNARY(abs) { if constexpr (is_complex<T>) return {::hypot(x.re, x.im), 0}; else return ::fabs(x); }
UNARY(abs_squared) {
    const auto a = re(x) * re(x), b = im(x) * im(x), infinity = constant<decltype(re(x))>(0x7ff0ull << 48);
    return parts<T>(::fabs(re(x)) == infinity || ::fabs(im(x)) == infinity ? infinity : a + b, 0);
}

// A function with one formula for a real `x`, and one for a complex `z`.
#define EITHER(name, of_real, ...)                                                      \
    UNARY(name) {                                                                       \
        if constexpr (is_complex<T>) { const c128::Z z = WIDE(x); return convert<T>(__VA_ARGS__); } \
        else return of_real;                                                            \
    }

EITHER(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x, c128::sign(z))
EITHER(sqrt, ::sqrt(x), c128::sqrt(z))
EITHER(exp, ::exp(x), c128::exp(z))
EITHER(ln, ::log(x), c128::ln(z))
EITHER(sin, ::sin(x), c128::swap(c128::hyperbolic(c128::swap(z), true)))
EITHER(cos, ::cos(x), c128::hyperbolic({-z.im, z.re}, false))
EITHER(tan, ::tan(x), c128::swap(c128::tanh(c128::swap(z))))
EITHER(sinh, ::sinh(x), c128::hyperbolic(z, true))
EITHER(cosh, ::cosh(x), c128::hyperbolic(z, false))
EITHER(tanh, ::tanh(x), c128::tanh(z))
EITHER(sigmoid, (x < 0 ? ::exp(-::fabs(x)) : T(1)) / (1 + ::exp(-::fabs(x))), c128::sigmoid(z))

UNARY(expm1) { return parts<T>(::expm1(re(x)), 0); }
UNARY(log1p) { return parts<T>(::log1p(re(x)), 0); }
UNARY(erf) { return parts<T>(::erf(re(x)), 0); }
UNARY(gelu) { using R = decltype(re(x)); return parts<T>(R(0.5) * re(x) * ::erfc(R(-0.7071067811865476) * re(x)), 0); }
UNARY(gelu_tanh) {
    using R = decltype(re(x));
    return parts<T>(re(x) * sigmoid(R(1.5957691216057308) * re(x) * (1 + R(0.044715) * re(x) * re(x))), 0);
}
BINARY(remainder) {
    const auto rest = ::fmod(re(x), re(y));
    return parts<T>(rest == 0 ? ::copysign(rest, re(y)) : (rest < 0) != (re(y) < 0) ? rest + re(y) : rest, 0);
}

// Integers wrap, and round down. cpu/integer.rs has the same.
#define WHOLE(name) INLINE I64 name(I64 x, I64 y)
WHOLE(add) { return 0ull + x + y; }
WHOLE(subtract) { return 0ull + x - y; }
WHOLE(multiply) { return 1ull * x * y; }
WHOLE(remainder) {
    const I64 rest = y == 0 || y == -1 ? 0 : x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
WHOLE(divide) { return y == 0 ? 0 : y == -1 ? 0ull - x : x / y - (x % y != 0 && (x < 0) != (y < 0)); }
WHOLE(power) {
    I64 result = y >= 0 || x == 1 || x == -1;
    for (y = y < 0 ? y & 1 : y; y > 0; y >>= 1, x = multiply(x, x)) result = y & 1 ? multiply(result, x) : result;
    return result;
}
WHOLE(bit_and) { return x & y; }
WHOLE(bit_or) { return x | y; }
WHOLE(bit_xor) { return x ^ y; }
WHOLE(shift_left) { return y < 0 || y > 63 ? 0 : 1ull * x << y; }
WHOLE(shift_right) { return x >> (y < 0 || y > 63 ? 63 : y); }
INLINE I64 negate(I64 x) { return 0ull - x; }
INLINE I64 abs(I64 x) { return x < 0 ? negate(x) : x; }
INLINE I64 abs_squared(I64 x) { return multiply(x, x); }
INLINE I64 floor(I64 x) { return x; }
INLINE I64 ceil(I64 x) { return x; }

}  // namespace op
