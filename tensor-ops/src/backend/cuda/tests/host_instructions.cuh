// Stands in for instructions.cuh, so that a C++ compiler can run the kernels on a CPU.
//
// Each thread of a block is a coroutine, which yields at barriers and warp-wide instructions. An
// asynchronous copy spoils its destination when it starts and lands only when it is awaited, so a
// missing wait or barrier gives a wrong result.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define KERNEL(threads, blocks) void
#define INLINE inline
#define IN_PLACE
#define __noinline__

struct Dimension { unsigned x; };
inline Dimension threadIdx, blockIdx, gridDim, blockDim;

struct Copy { void* to; const void* from; int bytes, group; };
struct Thread {
    ucontext_t context;
    bool done;
    Copy copies[2048];
    int started, landed, groups;
    alignas(16) char offer[64];
};
struct Barrier { unsigned arrived, round; };

inline Thread threads[1024];
inline ucontext_t scheduler;
inline Barrier block_barrier, warp_barriers[32];
inline char* block_memory;

inline char* global_memory(unsigned long long address) { return reinterpret_cast<char*>(address); }
inline char* shared_memory() { return block_memory; }

template <bool BRIEF>
inline void follow_previous_kernel() {}

inline void meet(Barrier& barrier, unsigned count) {
    const unsigned round = barrier.round;
    if (++barrier.arrived == count) barrier = {0, round + 1};
    while (barrier.round == round) swapcontext(&threads[threadIdx.x].context, &scheduler);
}

inline void __syncthreads() { meet(block_barrier, blockDim.x); }

inline int __syncthreads_or(int vote) {
    static unsigned voted = ~0u;
    const unsigned round = block_barrier.round;
    if (vote) voted = round;
    __syncthreads();
    const bool any = voted == round;
    __syncthreads();
    return any;
}

// Blocks run one after another, so a kernel that waits for a later block runs into the alarm.
inline void count_released(unsigned* counter) { ++*counter; }
inline unsigned load_acquired(const unsigned* counter) {
    swapcontext(&threads[threadIdx.x].context, &scheduler);
    return *counter;
}
template <class T, class Change> inline T replace(T* at, Change change) { const T old = *at; *at = change(old); return old; }
template <class T> inline T atomicAdd(T* at, T more) { return replace(at, [&](T old) { return old + more; }); }
template <class T> inline T atomicMax(T* at, T other) { return replace(at, [&](T old) { return old < other ? other : old; }); }
template <class T> inline T atomicCAS(T* at, T expected, T next) { return replace(at, [&](T old) { return old == expected ? next : old; }); }

// Gives every lane all the lanes' values.
template <class T>
inline void share(const T& own, T (&all)[32]) {
    const unsigned warp = threadIdx.x / 32;
    memcpy(threads[threadIdx.x].offer, &own, sizeof own);
    meet(warp_barriers[warp], 32);
    for (int lane = 0; lane < 32; lane++) memcpy(&all[lane], threads[32 * warp + lane].offer, sizeof own);
    meet(warp_barriers[warp], 32);
}

template <class T>
inline T __shfl_xor_sync(unsigned, T value, int mask) {
    T all[32];
    share(value, all);
    return all[threadIdx.x % 32 ^ mask];
}

inline void __syncwarp() { meet(warp_barriers[threadIdx.x / 32], 32); }

template <class T>
inline T __shfl_sync(unsigned, T value, int lane) {
    T all[32];
    share(value, all);
    return all[lane];
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    bool all[32];
    share(vote, all);
    unsigned votes = 0;
    for (int lane = 0; lane < 32; lane++) votes |= unsigned(all[lane]) << lane;
    return votes;
}

struct alignas(16) uint4 { unsigned x, y, z, w; };
template <class T> inline T __ldcs(const T* from) { return *from; }
template <class T> inline void __stcs(T* to, T value) { *to = value; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
inline int __clzll(long long bits) { return __builtin_clzll(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// The card's instructions give only the upper word of a double.
inline double upper_word(double x) { return __longlong_as_double(__double_as_longlong(x) >> 32 << 32); }
inline double rough_reciprocal(double x) { return upper_word(1 / x); }
inline double rough_reciprocal_root(double x) { return upper_word(1 / sqrt(x)); }

inline float f16_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_f16(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
inline unsigned short float_to_bf16(float value) {
    const unsigned bits = __builtin_bit_cast(unsigned, value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline float round_to_tf32(float value) { return __uint_as_float((__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffu); }

inline void require_aligned(const void* pointer, int bytes) {
    if (reinterpret_cast<size_t>(pointer) % bytes != 0) {
        fprintf(stderr, "an access of %d bytes is misaligned\n", bytes);
        abort();
    }
}

template <int BYTES, bool CACHED = false, bool WHOLE_LINE = false>
inline void copy_async(void* to, const void* from, bool valid) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    require_aligned(to, BYTES);
    require_aligned(from, BYTES);
    memset(to, 0xff, BYTES);
    Thread& thread = threads[threadIdx.x];
    thread.copies[thread.started++ % 2048] = {to, valid ? from : nullptr, BYTES, thread.groups};
}

inline void commit_copies() { threads[threadIdx.x].groups++; }

template <int PENDING>
inline void await_copies() {
    for (Thread& thread = threads[threadIdx.x]; thread.landed < thread.started; thread.landed++) {
        const Copy& copy = thread.copies[thread.landed % 2048];
        if (copy.group >= thread.groups - PENDING) break;
        copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
    }
}

template <int COUNT, bool TRANSPOSE>
inline void load_matrices(unsigned* to, const void* row) {
    const unsigned short* rows[32];
    share(static_cast<const unsigned short*>(row), rows);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int matrix = 0; matrix < COUNT; matrix++) {
        require_aligned(rows[8 * matrix + g], 16);
        const auto at = [&](int column) { return unsigned(TRANSPOSE ? rows[8 * matrix + column][g] : rows[8 * matrix + g][column]); };
        to[matrix] = at(2 * t) | at(2 * t + 1) << 16;
    }
}

// `product(x, y, sum)` adds the product of one register of each factor.
template <class Sum, class Register, class Product>
inline void warp_sum(Sum* const (&sums)[4], const Register* a, const Register* b, Product product) {
    struct Factors { Register a[4], b[2]; } all[32];
    share(Factors{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}}, all);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int e = 0; e < 4; e++) {
        for (int k = 0; k < 8; k++) {
            *sums[e] = product(all[4 * g + k % 4].a[e / 2 + k / 4 * 2], all[4 * (2 * t + e % 2) + k % 4].b[k / 4], *sums[e]);
        }
    }
}

template <class T>
inline void warp_product(T& d0, T& d1, T& d2, T& d3, const T (&a)[4], const T (&b)[2]) {
    warp_sum<T>({&d0, &d1, &d2, &d3}, a, b, [](T x, T y, T sum) { return fma(x, y, sum); });
}

template <bool BF16>
inline void warp_product_half(float& d0, float& d1, float& d2, float& d3, const unsigned* a, const unsigned* b) {
    const auto widen = [](unsigned bits) { return BF16 ? __uint_as_float(bits << 16) : f16_to_float(bits); };
    warp_sum<float>({&d0, &d1, &d2, &d3}, a, b, [&](unsigned x, unsigned y, float sum) {
        return sum + (widen(x) * widen(y) + widen(x >> 16) * widen(y >> 16));
    });
}
