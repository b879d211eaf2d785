// Columns in registers. A team of neighbouring threads holds one, and the teams of a block hold a panel.
//
// Matrices here have the type T. Lane l of a team of L has the rows l, L + l and so on. A panel in shared
// memory has each thread's elements one block's width apart.
#pragma once

#include "matrix.cuh"

using T = HELD;
constexpr int ELEMENTS = 128 / sizeof(T);

struct Column { T at[ELEMENTS]; };

#define EACH(e) UNROLL for (int e = 0; e < ELEMENTS; e++)

// What comes before the panels in shared memory.
struct alignas(16) Common {
    double partial[2][16][4];
    double norms[512];
    int pivots[256], ticket, unused[3];
};

static_assert(sizeof(Common) == 6160);

struct Team {
    const Task& task;
    const int lanes, lane, index, width;
    Common& common;
    int turn = 0;

    INLINE Team(const Task& task)
        : task(task), lanes(1 << task.lane_bits), lane(threadIdx.x & (lanes - 1)), index(threadIdx.x >> task.lane_bits),
          width(blockDim.x >> task.lane_bits), common(*reinterpret_cast<Common*>(shared_memory())) {}

    INLINE int row(int e) const { return e * lanes + lane; }
    INLINE int panels(int columns) const { return (columns + width - 1) / width; }

    // Zeros stand for what lies outside the matrix.
    INLINE Column load(const Matrix& m, int column) const {
        Column x = {};
        if (column >= m.columns) return x;
        const char* first = reinterpret_cast<char*>(&task.at<T>(m, lane, m.column_order ? task.list(m.column_order)[column] : column));
        EACH(e) if (row(e) < m.rows) x.at[e] = *reinterpret_cast<const T*>(first + e * lanes * m.row);
        EACH(e) x.at[e] = conjugate(x.at[e], m.flags & CONJUGATE);
        return x;
    }

    INLINE void store(const Matrix& m, int column, const Column& x) const {
        if (column >= m.columns) return;
        char* first = reinterpret_cast<char*>(&task.at<T>(m, lane, column));
        EACH(e) if (row(e) < m.rows) *reinterpret_cast<T*>(first + e * lanes * m.row) = x.at[e];
    }

    // An element of a column in shared memory, where a second panel may follow the first.
    INLINE T* slot(int column, int row) const {
        const int panel = column >= width, within = (column - panel * width) * lanes + (row & (lanes - 1));
        return reinterpret_cast<T*>(&common + 1) + (panel * ELEMENTS + (row >> task.lane_bits)) * blockDim.x + within;
    }

    INLINE Column shared(int column) const {
        Column x;
        const T* first = slot(column, lane);
        EACH(e) x.at[e] = first[e * blockDim.x];
        return x;
    }

    INLINE void share(int column, const Column& x) const {
        T* first = slot(column, lane);
        EACH(e) first[e * blockDim.x] = x.at[e];
    }

    // Brings a panel to shared memory, once every thread has finished with the one before.
    INLINE void stage(const Matrix& m, int panel) const {
        const Column x = load(m, panel * width + index);
        __syncthreads();
        share(index, x);
        __syncthreads();
    }

    // Gives each lane the team's totals, with the same bits. Every thread of the block takes part.
    template <int N, class Join>
    INLINE void reduce(double (&values)[N], Join join) {
        UNROLL for (int mask = 1; mask < 32; mask *= 2) {
            if (mask < lanes) UNROLL for (double& value : values) value = join(value, exchange(value, mask));
        }
        if (lanes <= 32) return;
        auto& partial = common.partial[turn ^= 1];
        if (threadIdx.x % 32 == 0) UNROLL for (int i = 0; i < N; i++) partial[threadIdx.x / 32][i] = values[i];
        __syncthreads();
        const int first = (threadIdx.x - lane) / 32;
        UNROLL for (int i = 0; i < N; i++) values[i] = join(partial[first][i], partial[first + 1][i]);
        ROLLED for (int warp = first + 2; warp < first + lanes / 32; warp++) {
            UNROLL for (int i = 0; i < N; i++) values[i] = join(values[i], partial[warp][i]);
        }
    }

    template <class Numbers>
    INLINE Numbers sum(Numbers numbers) {
        double values[sizeof numbers / 8];
        memcpy(values, &numbers, sizeof numbers);
        reduce(values, [](double x, double y) { return x + y; });
        memcpy(&numbers, values, sizeof numbers);
        return numbers;
    }

    // This lane's share of one element: the element, or zero.
    INLINE T own(const Column& x, int wanted) const {
        T found[4] = {};
        EACH(e) if (row(e) == wanted) found[e % 4] = x.at[e];
        return (found[0] + found[1]) + (found[2] + found[3]);
    }
};

// This lane's share of the inner product.
INLINE T dot(const Column& x, const Column& y) {
    T sums[4] = {};
    EACH(e) add_product(sums[e % 4], conjugate(x.at[e]), y.at[e]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void subtract(Column& x, const Column& y, T factor) {
    factor = times(factor, -1);
    EACH(e) add_product(x.at[e], y.at[e], factor);
}
