// Random numbers and ranges. cpu/series.rs gives the same values, to within the rounding of ln and cos.
//
// The generator is ChaCha with 12 rounds. Its block number n gives two doubles to each of the elements
// from 4n to 4n + 3, so any thread can make any part of the stream.
//
// module series:

#include "numbers.cuh"

using u64 = unsigned long long;

enum { UNIFORM, NORMAL, RANGE };
struct Series { u64 length, rule, type; };

INLINE unsigned rotated(unsigned x, unsigned bits) { return x << bits | x >> (-bits & 31); }

// The key is eight outputs of PCG32, as in the `seed_from_u64` of Rust's rand.
INLINE void expand(u64 state, unsigned (&key)[8]) {
    UNROLL for (unsigned& word : key) {
        state = state * 0x5851f42d4c957f2d + 0xa17654e46fbe17f3;
        word = rotated(unsigned((state >> 18 ^ state) >> 27), -unsigned(state >> 59) & 31);
    }
}

INLINE void mix(unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
    d = rotated(d ^ (a += b), 16);
    b = rotated(b ^ (c += d), 12);
    d = rotated(d ^ (a += b), 8);
    b = rotated(b ^ (c += d), 7);
}

// Four pairs that are uniform in [0, 1).
INLINE void draw(const unsigned (&key)[8], u64 block, Complex<double> (&pairs)[4]) {
    unsigned start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
    UNROLL for (int i = 0; i < 8; i++) start[4 + i] = key[i];
    start[12] = block;
    start[13] = block >> 32;
    UNROLL for (int i = 0; i < 16; i++) x[i] = start[i];
#pragma unroll 1
    for (int round = 0; round < 12; round += 2) {
        UNROLL for (int turn = 0; turn < 2; turn++) {
            UNROLL for (int i = 0; i < 4; i++) mix(x[i], x[4 + (i + turn) % 4], x[8 + (i + 2 * turn) % 4], x[12 + (i + 3 * turn) % 4]);
        }
    }
    const auto fraction = [&](int i) { return ((u64(x[i + 1] + start[i + 1]) << 32 | (x[i] + start[i])) >> 11) * 0x1p-53; };
    UNROLL for (int e = 0; e < 4; e++) pairs[e] = {fraction(4 * e), fraction(4 * e + 2)};
}

// The polynomial with these coefficients, the highest first.
template <int N>
INLINE double polynomial(double x, const double (&coefficients)[N]) {
    double sum = coefficients[0];
    UNROLL for (int i = 1; i < N; i++) sum = fma(sum, x, coefficients[i]);
    return sum;
}

// cos(2 pi turns) for turns in [0, 1), which is the sine of an angle of at most a quarter turn.
INLINE double cosine(double turns) {
    const double x = 6.283185307179586 * (fabs(turns - 0.5) - 0.25), square = x * x;
    const double terms[] = {1 / 51090942171709440000.0, -1 / 121645100408832000.0, 1 / 355687428096000.0, -1 / 1307674368000.0, 1 / 6227020800.0,
                            -1 / 39916800.0, 1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0};
    return fma(x * square, polynomial(square, terms), x);
}

// ln x for a normal x > 0. With x = 2^exponent m and m near 1, ln m is 2 artanh((m - 1) / (m + 1)).
INLINE double logarithm(double x) {
    const long long bits = __double_as_longlong(x), exponent = (bits - __double_as_longlong(0.7071067811865476)) >> 52;
    const double m = __longlong_as_double(bits - exponent * (1ll << 52));
    const double rough = rough_reciprocal(m + 1), error = fma(-(m + 1), rough, 1);
    const double ratio = (m - 1) * fma(rough, fma(error, error, error), rough);
    const double terms[] = {2 / 21.0, 2 / 19.0, 2 / 17.0, 2 / 15.0, 2 / 13.0, 2 / 11.0, 2 / 9.0, 2 / 7.0, 2 / 5.0, 2 / 3.0, 2};
    return fma(double(int(exponent)), 0.6931471805599453, ratio * polynomial(ratio * ratio, terms));
}

// The square root of zero or of an x above 2^-800, by one step of third order.
INLINE double root(double x) {
    const double rough = rough_reciprocal_root(x + 0x1p-900), guess = x * rough, error = fma(-guess, rough, 1);
    return fma(guess * error, fma(error, 0.375, 0.5), guess);
}

template <class T>
INLINE void write(char* out, u64 first, u64 length, const Complex<double> (&values)[4]) {
    T* to = reinterpret_cast<T*>(out) + first;
    Pack<T, 4> pack;
    UNROLL for (int e = 0; e < 4; e++) pack.at[e] = convert<T>(values[e]);
    if (first + 4 <= length && reinterpret_cast<u64>(out) % 16 == 0) return store(to, pack);
    UNROLL for (int e = 0; e < 4; e++) if (first + e < length) to[e] = pack.at[e];
}

// The scalars are the halves of a seed, or a range's start, step, last element and a factor for the others.
KERNEL(256, 2) run(char* out, const double* runs, Series series, Scalars scalars) {
    follow_previous_kernel<false>();
    const auto scalar = [&](int index) { return scalars.get<double>(index); };
    const bool is_range = series.rule == RANGE, is_real = series.type < 4;
    unsigned key[8];
    expand(is_range ? 0 : (u64(scalar(0)) | u64(scalar(1)) << 32) + (runs ? u64(*runs) : 0) * 0x9e3779b97f4a7c15, key);
#pragma unroll 1
    for (u64 first = 4 * (u64(blockIdx.x) * blockDim.x + threadIdx.x); first < series.length; first += 4 * blockDim.x * gridDim.x) {
        Complex<double> values[4];
        if (is_range) {
            UNROLL for (int e = 0; e < 4; e++) {
                values[e] = {first + e + 1 == series.length ? scalar(2) : ((first + e) * scalar(1) + scalar(0)) * scalar(3), 0};
            }
        } else {
            draw(key, first / 4, values);
        }
        if (series.rule == NORMAL) {
            UNROLL for (Complex<double>& z : values) {
                const double radius = root((is_real ? -2 : -1) * logarithm(1 - z.re)), turns = z.im;
                z.re = radius * cosine(turns);
                if (!is_real) z.im = radius * cosine(turns + (turns < 0.25 ? 0.75 : -0.25));
            }
        }
        if (series.type == 2) write<float>(out, first, series.length, values);
        else if (series.type == 3) write<double>(out, first, series.length, values);
        else if (series.type == 4) write<Complex<float>>(out, first, series.length, values);
        else if (series.type == 5) write<Complex<double>>(out, first, series.length, values);
        else if (series.type == 0) write<F16>(out, first, series.length, values);
        else if (series.type == 6) write<I64>(out, first, series.length, values);
        else if (series.type == 7) write<int>(out, first, series.length, values);
        else if (series.type >= 8) write<U8>(out, first, series.length, values);
        else write<Bf16>(out, first, series.length, values);
    }
}
