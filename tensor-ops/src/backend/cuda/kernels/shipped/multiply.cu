// The matrix products inside a decomposition, whose number may be known only on the device.
//
// module multiply_real: HELD=double
// module multiply_complex: HELD=Complex<double>

#include "matrix.cuh"

using T = HELD;
constexpr int SIDE = 64, DEPTH = 16, OWN = 4, PITCH = SIDE + 1;

// One tile of c = a b. A block has 256 threads.
INLINE void multiply(const Task& task, const Matrix& a, const Matrix& b, const Matrix& c, int tile) {
    T *const left = reinterpret_cast<T*>(shared_memory() + 16), *const right = left + DEPTH * PITCH;
    const int across = (c.rows + SIDE - 1) / SIDE, top = tile % across * SIDE, side = tile / across * SIDE;
    const int x = threadIdx.x % 16, y = threadIdx.x / 16;
    const auto element = [&](const Matrix& m, int row, int column) {
        const Z value = convert<Z>(task.at<T>(m, least(row, m.rows - 1), least(column, m.columns - 1)));
        const bool inside = row < m.rows && column < m.columns;
        return convert<T>(conjugate(Z{inside ? value.re : 0, inside ? value.im : 0}, m.flags & CONJUGATE));
    };
    T sums[OWN][OWN] = {};
    ROLLED for (int first = 0; first < a.columns; first += DEPTH) {
        T ls[OWN], rs[OWN];
        UNROLL for (int i = 0; i < OWN; i++) ls[i] = element(a, top + y + 16 * i, first + x), rs[i] = element(b, first + x, side + y + 16 * i);
        __syncthreads();
        UNROLL for (int i = 0; i < OWN; i++) left[x * PITCH + y + 16 * i] = ls[i], right[x * PITCH + y + 16 * i] = rs[i];
        __syncthreads();
#pragma unroll 2
        for (int k = 0; k < DEPTH; k++) {
            UNROLL for (int i = 0; i < OWN; i++) ls[i] = left[k * PITCH + x + 16 * i], rs[i] = right[k * PITCH + y + 16 * i];
            UNROLL for (int i = 0; i < OWN * OWN; i++) add_product(sums[i / OWN][i % OWN], ls[i % OWN], rs[i / OWN]);
        }
    }
    UNROLL for (int i = 0; i < OWN * OWN; i++) {
        const int row = top + x + 16 * (i % OWN), column = side + y + 16 * (i / OWN);
        if (row < c.rows && column < c.columns) task.at<T>(c, row, column) = sums[i / OWN][i % OWN];
    }
}

// Mode 0 is c = a b. In mode 1, a and c start alike, and c is squared as often as d says.
KERNEL(256, 1) run(IN_PLACE const Task task) {
    follow_previous_kernel<true>();
    const int tiles = ((task.c.rows + SIDE - 1) / SIDE) * ((task.c.columns + SIDE - 1) / SIDE);
    const int steps = task.mode ? int(fmin(fmax(task.at<double>(task.d, 0, 0), 0.0), 1100.0)) : 1;
    ROLLED for (int ticket; (ticket = take_ticket(task, reinterpret_cast<int*>(shared_memory()))) < steps * tiles;) {
        const int step = ticket / tiles;
        const bool forwards = (steps - step) % 2;
        const Matrix& from = forwards ? task.a : task.c;
        await_count(task.counter(1), step * tiles);
        multiply(task, from, task.mode ? from : task.b, forwards ? task.c : task.a, ticket % tiles);
        publish(task.counter(1));
    }
}
