// Applies a contraction's alpha and beta. No rounding is left to the compiler, so that product_sm80.cu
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
template <bool EVEN_ZEROS, class T, int N>
INLINE void scale_sums(T (&sums)[N], T alpha) {
    UNROLL for (int j = 0; j < N * EVEN_ZEROS; j++) sums[j] = sums[j] + T{};
    if (is_one(alpha)) return;
    UNROLL for (int j = 0; j < N; j++) {
        const T sum = sums[j];
        add_scaled(sums[j] = T{}, alpha, sum);
    }
}
