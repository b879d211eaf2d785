// A tile's product by plain multiply-adds, with ROWS x COLUMNS sums in each thread.
//
// This is also the kernel for very many small products: a tile then holds many batch items, and
// each takes one thread or a few.
#pragma once

#include "numbers.cuh"

struct Engine {
    Sum sums[ROWS][COLUMNS];
    int batch, first_row, first_column;

    INLINE Engine() {
        // Neighbouring lanes share a row and next neighbours a column, which lets shared memory
        // serve a wide load in half the cycles.
        constexpr unsigned PAIR = Columns::UNITS % 2 == 0 ? 2 : 1;
        const unsigned pair = threadIdx.x / PAIR, rest = pair / Rows::UNITS;
        first_row = pair % Rows::UNITS * Rows::RUN;
        first_column = (rest % (Columns::UNITS / PAIR) * PAIR + threadIdx.x % PAIR) * Columns::RUN;
        batch = rest / (Columns::UNITS / PAIR);
    }

    // A thread's rows and columns come in runs, between which lie those of the other threads.
    template <class Group>
    static INLINE constexpr int spread(int i) { return i / Group::RUN * Group::RUN * Group::UNITS + i % Group::RUN; }
    static INLINE constexpr int row(int i) { return spread<Rows>(i); }
    static INLINE constexpr int column(int j) { return spread<Columns>(j); }

    // Loads this thread's factors for DEPTH_UNIT steps in depth, along whichever way is contiguous.
    template <class Strided, class Group, int COUNT, class T>
    static INLINE void load_factors(Sum (&factors)[DEPTH_UNIT][COUNT], const T* from) {
        if constexpr (Strided::DEPTH_MAJOR) {
            UNROLL for (int i = 0; i < COUNT; i++) {
                const auto pack = load<DEPTH_UNIT>(from + spread<Group>(i) * Strided::FREE_PITCH);
                UNROLL for (int k = 0; k < DEPTH_UNIT; k++) factors[k][i] = value_of<Sum, Strided>(pack.at[k]);
            }
        } else {
            UNROLL for (int k = 0; k < DEPTH_UNIT; k++) {
                UNROLL for (int i = 0; i < COUNT; i += Group::RUN) {
                    const auto pack = load<Group::RUN>(from + k * Strided::DEPTH_PITCH + spread<Group>(i));
                    UNROLL for (int r = 0; r < Group::RUN; r++) factors[k][i + r] = value_of<Sum, Strided>(pack.at[r]);
                }
            }
        }
    }

    INLINE void multiply(const A::Element* a, const B::Element* b) {
        if (Batches::PADDED && batch >= Batches::SIZE) return;
        a += batch * A::BATCH_PITCH + first_row * A::FREE_PITCH;
        b += batch * B::BATCH_PITCH + first_column * B::FREE_PITCH;
#pragma unroll DEPTH_UNROLL
        for (int depth = 0; depth < PADDED_DEPTH; depth += DEPTH_UNIT) {
            Sum x[DEPTH_UNIT][ROWS], y[DEPTH_UNIT][COLUMNS];
            load_factors<A, Rows>(x, a + depth * A::DEPTH_PITCH);
            load_factors<B, Columns>(y, b + depth * B::DEPTH_PITCH);
            UNROLL for (int k = 0; k < DEPTH_UNIT; k++) {
                UNROLL for (int i = 0; i < ROWS; i++) {
                    UNROLL for (int j = 0; j < COLUMNS; j++) add_product(sums[i][j], x[k][i], y[k][j]);
                }
            }
        }
    }
};
