// What the sparse kernels share. Each warp takes one Task, and never waits for another warp.
//
// Sums are repeatable: the tasks fix their order, and nothing is added atomically.
//
// problem.h names the Element, Compute and Index types, and the constants used here.
#pragma once

#include "numbers.cuh"
#include "problem.h"

// The most entries in a task of several rows.
constexpr int CAPACITY = 32 * ITEMS;

// `rows` whole rows from `row` on. If `rows` is negative, the task is a piece of one long row, whose
// sums go to row `~rows` of the partial sums.
struct alignas(16) Task { Index row, rows, entry, entries; };

INLINE unsigned lane() { return threadIdx.x % 32; }
INLINE unsigned warp() { return threadIdx.x / 32; }

template <int BYTES> struct Word;
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<8> { using Type = unsigned long long; };
template <> struct Word<16> { using Type = uint4; };

// The cache drops what these two touch before anything else. The address is aligned to the size.
template <class T>
INLINE T load_streaming(const T* from) {
    const auto word = __ldcs(reinterpret_cast<const typename Word<sizeof(T)>::Type*>(from));
    T value;
    memcpy(&value, &word, sizeof value);
    return value;
}

template <class T>
INLINE void store_streaming(T* to, T value) {
    typename Word<sizeof(T)>::Type word;
    memcpy(&word, &value, sizeof word);
    __stcs(reinterpret_cast<decltype(word)*>(to), word);
}

// Reads the matrix. If that is larger than the cache, it leaves the cache to the dense operand.
template <class T>
INLINE T read_once(const T* from) {
    if constexpr (STREAM) return load_streaming(from);
    else return *from;
}

// The sum over lanes that differ only in the bits from FIRST up to, but without, END.
template <int FIRST, int END>
INLINE Compute sum_lanes(Compute sum) {
    UNROLL for (int mask = FIRST; mask < END; mask *= 2) sum = sum + exchange(sum, mask);
    return sum;
}

// `alpha · sum + beta · old`
INLINE Element scaled(Compute sum, const Element& old, const Scalars& scalars) {
    sum = scale(scalars.get<Compute>(0), sum);
    if constexpr (ACCUMULATE) sum = sum + scale(scalars.get<Compute>(1), convert<Compute>(old));
    return convert<Element>(sum);
}

// The length of a dense row. A WIDTH of zero leaves it to the kernel's argument.
INLINE long long row_length(long long given) { return WIDTH > 0 ? WIDTH : given; }
