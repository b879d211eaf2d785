// The parameter that all kernels of dense linear algebra take. linalg/script.rs has the same structures.
#pragma once

#include "faults.cuh"
#include "functions.cuh"

// For `cargo xtask ptx`: NVRTC 13.0's full optimisation may never end where a pointer from `global_memory` meets another.
#define LIGHTER_OPTIMISATION

using Z = Complex<double>;

// UPPER and LOWER name the triangle that is not zero. HERMITIAN mirrors the lower one.
enum { CONJUGATE = 1, UPPER = 2, LOWER = 4, UNIT = 8, HERMITIAN = 16, REAL_DIAGONAL = 32, BY_COLUMN = 64 };

// One matrix for each item of a batch. Its strides count bytes. The lists hold 32-bit numbers, or are null.
struct Matrix {
    u64 address;
    long long item, row, column;
    u64 row_order, column_order;  // where each row and column really lies
    u64 exponents;                // of a power of two near the largest element: one, or one for each column
    int rows, columns, type, flags;
};

struct Task {
    Matrix a, b, c, d;
    u64 counters, mailbox;
    int pitch, counter_pitch;  // from one item's list, and counters, to the next one's
    int blocks, items;         // `blocks` is for each item
    int mode, lane_bits;
    double numbers[6];

    INLINE int item() const { return blockIdx.x / blocks; }
    INLINE int block() const { return blockIdx.x % blocks; }
    INLINE unsigned* counter(int index) const { return reinterpret_cast<unsigned*>(global_memory(counters)) + (1ll * item() * counter_pitch + index); }
    INLINE int* list(u64 address) const { return reinterpret_cast<int*>(global_memory(address)) + 1ll * item() * pitch; }
    INLINE void fail(int fault, int detail = 0) const { report(mailbox, fault, items > 1 ? item() : -1, detail); }

    // An element whose type is known. Neither the lists nor the flags apply.
    template <class T>
    INLINE T& at(const Matrix& m, int row, int column) const {
        return *reinterpret_cast<T*>(global_memory(m.address + item() * m.item + row * m.row + column * m.column));
    }
};

static_assert(sizeof(Matrix) == 72 && sizeof(Task) == 376);

INLINE int least(int x, int y) { return x < y ? x : y; }

INLINE double conjugate(double x, bool = true) { return x; }
INLINE Z conjugate(Z z, bool wanted = true) { return {z.re, wanted ? -z.im : z.im}; }
INLINE double times(double x, double factor) { return x * factor; }
using c128::times;
INLINE double squared(double x) { return x * x; }
INLINE double squared(Z z) { return fma(z.re, z.re, z.im * z.im); }
INLINE double larger_part(double x) { return fabs(x); }
using c128::larger_part;
INLINE double magnitude(double x) { return fabs(x); }
INLINE double magnitude(Z z) {
    double scale;
    const double size = c128::modulus(z, scale);
    return scale == 1 ? size : size * (scale < 1 ? 0x1p600 : 0x1p-600);
}
INLINE double quotient(double x, double y) { return x / y; }
INLINE Z quotient(Z x, Z y) { return c128::divide(x, y); }

// For a normal x. It takes a third of the time of a root and a division.
INLINE double reciprocal_root(double x) {
    const double guess = rough_reciprocal_root(x), error = fma(-x * guess, guess, 1);
    return fma(guess * error, fma(error, 0.375, 0.5), guess);
}

// The number of size 1 in the direction of x, whose size is given.
INLINE double phase(double x, double) { return x < 0 ? -1 : 1; }
INLINE Z phase(Z z, double size) { return {size < 1e-290 ? 1 : z.re / size, size < 1e-290 ? 0 : z.im / size}; }

// The blocks of an item take its pieces of work in order, by ticket, and a piece waits only for earlier
// ones. So they finish however few of them run at a time.
INLINE int take_ticket(const Task& task, int* shared) {
    __syncthreads();
    if (threadIdx.x == 0) *shared = atomicAdd(task.counter(0), 1u);
    __syncthreads();
    return *shared;
}

INLINE void await_count(const unsigned* counter, unsigned count) {
    if (threadIdx.x == 0) while (load_acquired(counter) < count) {}
    __syncthreads();
}

INLINE void publish(unsigned* counter) {
    __syncthreads();
    if (threadIdx.x == 0) count_released(counter);
}

// A plane rotation, as its sine and its cosine less one. A cosine that rounds to 1 would lengthen both
// vectors a little each time.
template <class T>
struct Rotation {
    T sine;
    double versine, shift;

    // Makes the Hermitian [[first, joint], [conj(joint), second]] diagonal, with the angle right to six
    // digits. `shift` then moves from the first to the second. `square`, that of `joint`, is not zero.
    // An angle that is not small puts the greater first, which speeds up the convergence of clusters.
    INLINE static Rotation of(double first, double second, T joint, double square) {
        const double gap = (second - first) / 2, hypotenuse = fma(gap, gap, square);
        const double side = fma(hypotenuse, rough_reciprocal_root(hypotenuse), fabs(gap));
        const bool swaps = gap >= 0 && square > 1e-4 * gap * gap;
        const double factor = swaps ? -side * rough_reciprocal(square) : copysign(rough_reciprocal(side), gap);
        const double tangents = factor * factor * square, cosine = reciprocal_root(1 + tangents);
        const double inverse = rough_reciprocal(1 + rough_reciprocal_root(1 + tangents)), rest = fma(-(1 + cosine), inverse, 1);
        const double sines = tangents * cosine * cosine;
        return {times(joint, factor * cosine), -sines * fma(inverse, fma(rest, rest, rest), inverse), factor * square};
    }

    INLINE void apply(T& x, T& y) const {
        T dx = times(x, versine), dy = times(y, versine);
        add_product(dx, times(conjugate(sine), -1), y);
        add_product(dy, sine, x);
        x = x + dx, y = y + dy;
    }
};

// In each of `count` rounds, the pairs of numbers below the even `count` whose sum is the round, modulo
// `count`. In an even round, the first pair is the two numbers that are their own partners.
INLINE void pair_of(int count, int round, int index, int& first, int& second) {
    int low = round / 2 - index, high = (round + 1) / 2 + index;
    if (low == high) high += count / 2;
    low += low < 0 ? count : 0, high -= high >= count ? count : 0;
    first = least(low, high), second = low + high - first;
}

constexpr int MOST_SWEEPS = 60;
constexpr double EPSILON = 0x1p-52;
