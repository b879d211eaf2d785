// A tile's product on tensor cores. Each warp owns 8 ROWS x 4 COLUMNS sums of one batch item.
//
// The type of the sums selects the instruction for wide elements: f64, which also serves f32
// elements at full precision, or TF32.
#pragma once

#include "numbers.cuh"

struct Engine {
    Sum sums[ROWS][COLUMNS];
    int batch, first_row, first_column;
    int lane, warp_row, warp_column;

    INLINE Engine() {
        const unsigned warp = threadIdx.x / 32;
        lane = threadIdx.x % 32;
        warp_row = warp % Rows::UNITS * 8 * ROWS;
        warp_column = warp / Rows::UNITS % Columns::UNITS * 4 * COLUMNS;
        batch = Batches::SIZE == 1 ? 0 : warp / Rows::UNITS / Columns::UNITS;
        first_row = warp_row + lane / 4;
        first_column = warp_column + lane % 4 * 2;
    }

    static INLINE constexpr int row(int i) { return 8 * i; }
    static INLINE constexpr int column(int j) { return j / 2 * 8 + j % 2; }

    template <class Strided, class T>
    static INLINE const T* at(const T* from, int free, int depth) {
        return from + free * Strided::FREE_PITCH + depth * Strided::DEPTH_PITCH;
    }

    template <class Real, int N>
    struct Factors { Real re[N], im[N]; };

    template <class Strided, class Real, int N, class T>
    static INLINE void load_factor(Factors<Real, N>& to, int index, const T* from) {
        const auto value = convert<Complex<Real>>(*from);
        const auto narrow = [](Real x) -> Real {
            if constexpr (same<Real, float>) return round_to_tf32(x);
            else return x;
        };
        to.re[index] = narrow(value.re);
        if constexpr (is_complex<T>) to.im[index] = narrow(Strided::CONJUGATE ? -value.im : value.im);
    }

    template <class S, class Real>
    static INLINE void add(S* upper, S* lower, const Factors<Real, 4>& x, const Factors<Real, 2>& y) {
        if constexpr (is_complex<S>) {
            const Real negated[2] = {-y.im[0], -y.im[1]};
            warp_product(upper[0].re, upper[1].re, lower[0].re, lower[1].re, x.re, y.re);
            // CROSSED gives the order of terms that there would be with the inputs exchanged.
            warp_product(upper[0].im, upper[1].im, lower[0].im, lower[1].im, CROSSED ? x.im : x.re, CROSSED ? y.re : y.im);
            warp_product(upper[0].re, upper[1].re, lower[0].re, lower[1].re, x.im, negated);
            warp_product(upper[0].im, upper[1].im, lower[0].im, lower[1].im, CROSSED ? x.re : x.im, CROSSED ? y.im : y.re);
        } else {
            warp_product(upper[0], upper[1], lower[0], lower[1], x.re, y.re);
        }
    }

    template <class T>
    INLINE void multiply_wide(const T* a, const T* b) {
        a = at<A>(a, warp_row + lane / 4, lane % 4);
        b = at<B>(b, warp_column + lane / 4, lane % 4);
#pragma unroll DEPTH_UNROLL
        for (int depth = 0; depth < PADDED_DEPTH; depth += 8) {
            Factors<SumPart, 2> y[COLUMNS / 2];
            UNROLL for (int j = 0; j < COLUMNS / 2; j++) {
                UNROLL for (int e = 0; e < 2; e++) load_factor<B>(y[j], e, at<B>(b, 8 * j, depth + 4 * e));
            }
            UNROLL for (int i = 0; i < ROWS; i += 2) {
                Factors<SumPart, 4> x;
                UNROLL for (int e = 0; e < 4; e++) load_factor<A>(x, e, at<A>(a, 8 * (i + e % 2), depth + e / 2 * 4));
                UNROLL for (int j = 0; j < COLUMNS; j += 2) add(&sums[i][j], &sums[i + 1][j], x, y[j / 2]);
            }
        }
    }

    template <class T, class S>
    INLINE void multiply_half(const T* a, const T* b, S (&to)[ROWS][COLUMNS]) {
        // Each lane points at one row of one 8x8 matrix, as it lies in shared memory.
        const int line = lane % 8, low = lane / 8 % 2 * 8, high = lane / 16 * 8;
        a = at<A>(a, warp_row + low + (A::DEPTH_MAJOR ? line : 0), high + (A::DEPTH_MAJOR ? 0 : line));
        b = at<B>(b, warp_column + high + (B::DEPTH_MAJOR ? line : 0), low + (B::DEPTH_MAJOR ? 0 : line));
#pragma unroll DEPTH_UNROLL
        for (int depth = 0; depth < PADDED_DEPTH; depth += 16) {
            unsigned y[COLUMNS + 2];
            UNROLL for (int j = 0; j + 4 <= COLUMNS; j += 4) load_matrices<4, !B::DEPTH_MAJOR>(y + j, at<B>(b, 4 * j, depth));
            if constexpr (COLUMNS % 4 != 0) {
                load_matrices<2, !B::DEPTH_MAJOR>(y + COLUMNS - 2, at<B>(b, 4 * (COLUMNS - 2) - high, depth));
            }
            UNROLL for (int i = 0; i < ROWS; i += 2) {
                unsigned x[4];
                load_matrices<4, !A::DEPTH_MAJOR>(x, at<A>(a, 8 * i, depth));
                UNROLL for (int j = 0; j < COLUMNS; j += 2) {
                    warp_product_half<same<T, Bf16>>(to[i][j], to[i][j + 1], to[i + 1][j], to[i + 1][j + 1], x, y + j);
                }
            }
        }
    }

    template <class T>
    INLINE void multiply(const T* a, const T* b) {
        a += batch * A::BATCH_PITCH;
        b += batch * B::BATCH_PITCH;
        if constexpr (sizeof(T) == 2) multiply_half(a, b, sums);
        else multiply_wide(a, b);
    }
};
