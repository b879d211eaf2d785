// Element types, their arithmetic, and loading several at once. No toolkit header is needed.
#pragma once

#include "instructions.cuh"

#define UNROLL _Pragma("unroll")

struct F16 { unsigned short bits; };
struct Bf16 { unsigned short bits; };
// FP8 with so many bits of mantissa, and this as its largest finite number.
template <int BITS, int LARGEST>
struct Fp8 {
    static constexpr int BIAS = (1 << (6 - BITS)) - 1;
    unsigned char bits;

    INLINE float widened() const {
        if constexpr (BITS == 2) return f16_to_float(bits << 8);
        else return 256 * f16_to_float((bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7);
    }

    // Saturates, but for an infinity that it can hold, and rounds ties to even.
    // Adding UNIT leaves a subnormal's bits at the end of the sum's.
    static INLINE Fp8 nearest(float x) {
        constexpr float NORMAL = 2.0f / (1 << BIAS), UNIT = 1 << (24 - BIAS - BITS);
        const float size = fminf(fabsf(x), LARGEST);
        const unsigned all = __float_as_uint(size), rounded = all + (1 << (22 - BITS)) - 1 + (all >> (23 - BITS) & 1);
        const unsigned code = size < NORMAL ? __float_as_uint(size + UNIT) : (rounded >> (23 - BITS)) - ((127 - BIAS) << BITS);
        const bool infinite = BITS == 2 && __float_as_uint(fabsf(x)) == 0x7f800000;
        return {static_cast<unsigned char>((infinite ? 0x7c : x == x ? code : 0x7f) | __float_as_uint(x) >> 31 << 7)};
    }
};
using E4M3 = Fp8<3, 448>;
using E5M2 = Fp8<2, 57344>;
struct Bool { unsigned char bits; };
using I64 = long long;
using U8 = unsigned char;
template <class Real> struct alignas(2 * sizeof(Real)) Complex { Real re, im; };

// The host scalars of one execution. Each slot holds the type that the kernel reads it as.
struct Scalars {
    Complex<double> slots[8];

    template <class T>
    INLINE T get(int index) const {
        T value;
        memcpy(&value, &slots[index], sizeof value);
        return value;
    }
};

template <class, class> constexpr bool same = false;
template <class T> constexpr bool same<T, T> = true;
template <class> constexpr bool is_complex = false;
template <class Real> constexpr bool is_complex<Complex<Real>> = true;

template <class T> constexpr bool is_fp8 = same<T, E4M3> || same<T, E5M2>;
template <class T> constexpr bool is_integer = same<T, I64> || same<T, int> || same<T, U8>;

// A float whose last bit is set if it is inexact. Rounding that to 16 bits gives what rounding x would.
INLINE float rounded_to_odd(float x) { return x; }
INLINE float rounded_to_odd(double x) {
    const float near = float(x);
    const unsigned bits = __float_as_uint(near);
    if (bits & 1 || !(near < x || near > x)) return near;
    return __uint_as_float(fabs(double(near)) < fabs(x) ? bits + 1 : bits - 1);
}

// As Rust's `as`: NaN gives zero, and a number out of range the nearest end.
template <class To>
INLINE To saturated(double x) {
    constexpr I64 highest = same<To, U8> ? 255 : same<To, int> ? 0x7fffffff : 0x7fffffffffffffff, lowest = same<To, U8> ? 0 : -highest - 1;
    return x >= double(highest) ? highest : x <= double(lowest) ? lowest : x == x ? I64(x) : 0;
}

template <class To, class From>
INLINE To convert(From x) {
    if constexpr (same<To, From>) return x;
    else if constexpr (same<From, F16>) return convert<To>(f16_to_float(x.bits));
    else if constexpr (same<From, Bf16>) return convert<To>(__uint_as_float(unsigned(x.bits) << 16));
    else if constexpr (is_fp8<From>) return convert<To>(x.widened());
    else if constexpr (same<From, Bool>) return convert<To>(int(x.bits != 0));
    else if constexpr (same<To, Bool> && is_complex<From>) return Bool{x.re != 0 || x.im != 0};
    else if constexpr (same<To, Bool>) return Bool{x != 0};
    else if constexpr (is_integer<From> && !is_integer<To>) return convert<To>(double(x));
    else if constexpr (is_complex<To> && is_complex<From>) return To{decltype(To::re)(x.re), decltype(To::re)(x.im)};
    else if constexpr (is_complex<To>) return To{decltype(To::re)(x), 0};
    else if constexpr (is_complex<From>) return convert<To>(x.re);
    else if constexpr (same<To, F16>) return F16{float_to_f16(rounded_to_odd(x))};
    else if constexpr (same<To, Bf16>) return Bf16{float_to_bf16(rounded_to_odd(x))};
    else if constexpr (is_fp8<To>) return To::nearest(rounded_to_odd(x));
    else if constexpr (is_integer<To> && !is_integer<From>) return saturated<To>(x);
    else return To(x);
}

// An element of `Strided` as the value that it stands for.
template <class To, class Strided>
INLINE To value_of(typename Strided::Element element) {
    To value = convert<To>(element);
    if constexpr (Strided::CONJUGATE) value.im = -value.im;
    return value;
}

template <class R> INLINE Complex<R> operator+(Complex<R> x, Complex<R> y) { return {x.re + y.re, x.im + y.im}; }
template <class R> INLINE Complex<R> operator*(Complex<R> x, Complex<R> y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

template <class T> INLINE bool is_one(T x) { if constexpr (is_complex<T>) return x.re == 1 && x.im == 0; else return x == 1; }

// A real factor scales each part on its own, so an infinite part does not make the other NaN.
template <class T>
INLINE T scale(T factor, T x) {
    if constexpr (is_complex<T>) return factor.im == 0 ? T{factor.re * x.re, factor.re * x.im} : factor * x;
    else if constexpr (is_integer<T>) return 1ull * factor * x;
    else return factor * x;
}

template <class T>
INLINE void add_product(T& sum, T x, T y) {
    if constexpr (is_complex<T>) {
        add_product(sum.re, x.re, y.re);
        add_product(sum.im, x.re, y.im);
        add_product(sum.re, -x.im, y.im);
        add_product(sum.im, x.im, y.re);
    } else {
        sum = fma(x, y, sum);
    }
}

// The value held by the lane whose number differs from this one's in the bits of `mask`.
template <class T>
INLINE T exchange(T value, int mask) {
    if constexpr (is_complex<T>) return {exchange(value.re, mask), exchange(value.im, mask)};
    else return __shfl_xor_sync(~0u, value, mask);
}

// Neighbouring elements that move with one instruction for each 16 bytes.
template <class T, int N> struct Pack { T at[N]; };

template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Bits { unsigned words[BYTES / 4]; };
template <> struct Bits<1> { U8 half; };
template <> struct Bits<2> { unsigned short half; };

template <int N, class T>
INLINE Pack<T, N> load(const T* from) {
    Pack<T, N> pack;
    if constexpr (N == 1) {
        pack.at[0] = *from;
    } else {
        const auto bits = *reinterpret_cast<const Bits<sizeof pack>*>(from);
        memcpy(&pack, &bits, sizeof pack);
    }
    return pack;
}

template <int N, class T>
INLINE void store(T* to, Pack<T, N> pack) {
    if constexpr (N == 1) {
        *to = pack.at[0];
    } else {
        Bits<sizeof pack> bits;
        memcpy(&bits, &pack, sizeof pack);
        *reinterpret_cast<Bits<sizeof pack>*>(to) = bits;
    }
}

// Loads N elements that are `stride` apart; PACKED says that they are aligned neighbours.
template <int N, bool PACKED, class T, class Stride>
INLINE Pack<T, N> gather(const T* from, Stride stride) {
    if constexpr (PACKED) {
        return load<N>(from);
    } else {
        Pack<T, N> pack;
        UNROLL for (int i = 0; i < N; i++) pack.at[i] = from[i * stride];
        return pack;
    }
}

template <bool PACKED, int N, class T, class Stride>
INLINE void scatter(T* to, Stride stride, Pack<T, N> pack) {
    if constexpr (PACKED) {
        store(to, pack);
    } else {
        UNROLL for (int i = 0; i < N; i++) to[i * stride] = pack.at[i];
    }
}
