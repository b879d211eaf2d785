// Applies a contraction's alpha and beta. No rounding is left to the compiler, so that product.cu
// and contract.cu agree.
#pragma once

#include "numbers.cuh"

// A real factor scales each part on its own, so an infinite part does not make the other NaN.
template <class T>
INLINE void add_scaled(T& sum, T factor, T x) {
    if constexpr (is_complex<T>) {
        sum = {fma(factor.re, x.re, sum.re), fma(factor.re, x.im, sum.im)};
        if (factor.im != 0) sum = {fma(-factor.im, x.im, sum.re), fma(factor.im, x.re, sum.im)};
    } else {
        sum = fma(factor, x, sum);
    }
}

// Padding turns a sum that has underflowed to -0 into +0. EVEN_ZEROS does that whatever the padding.
template <bool EVEN_ZEROS, class T, int M, int N>
INLINE void scale_sums(T (&sums)[M][N], T alpha) {
    UNROLL for (int e = 0; e < M * N * EVEN_ZEROS; e++) sums[e / N][e % N] = sums[e / N][e % N] + T{};
    if (is_one(alpha)) return;
    UNROLL for (int e = 0; e < M * N; e++) {
        const T sum = sums[e / N][e % N];
        add_scaled(sums[e / N][e % N] = T{}, alpha, sum);
    }
}

// An R is the output's element, or a wider one if beta * out is still to be added.
template <bool ACCUMULATE, class T, class R, int N>
INLINE void write(T* to, Pack<R, N> results, R beta) {
    if constexpr (ACCUMULATE) {
        auto pack = load<N>(to);
        UNROLL for (int e = 0; e < N; e++) {
            add_scaled(results.at[e], beta, convert<R>(pack.at[e]));
            pack.at[e] = convert<T>(results.at[e]);
        }
        store(to, pack);
    } else if constexpr (same<T, R>) {
        store(to, results);
    }
}
