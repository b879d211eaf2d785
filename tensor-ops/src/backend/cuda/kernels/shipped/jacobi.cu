// Jacobi's methods: rotations of pairs of columns, sweep after sweep.
//
// module orthogonalize_real: HELD=double ENTRY=orthogonalize
// module orthogonalize_complex: HELD=Complex<double> ENTRY=orthogonalize
// module diagonalize_real: HELD=double ENTRY=diagonalize
// module diagonalize_complex: HELD=Complex<double> ENTRY=diagonalize

#include "columns.cuh"

// Makes the columns of the square a orthogonal, in place. d holds lengths whose squares sum as a's do.
//
// A piece of work is a pair of panels, which waits until both have been through the round before. A pair
// of columns is left alone where dropping their inner product changes the matrix by less than rounding.
// The counters are the tickets, the pieces done, two maxima for each sweep, and each panel's rounds.
INLINE void orthogonalize(const Task& task, Team& team) {
    const int order = task.a.columns, width = team.width, panels = (team.panels(order) + 1) & ~1, pairs = panels / 2;
    Common& common = team.common;
    double negligible = 0;
    ROLLED for (int column = team.lane; column < order; column += team.lanes) negligible += squared(task.at<double>(task.d, column, 0));
    negligible = team.sum(negligible) * squared(2 * EPSILON / order);

    ROLLED for (int sweeps = 0, ticket = take_ticket(task, &common.ticket);; ticket = common.ticket) {
        const int round = ticket / pairs;
        ROLLED for (; sweeps < round / panels; sweeps++) {
            await_count(task.counter(1), (sweeps + 1) * panels * pairs);
            // A sweep leaves inner products of at most the largest that it met, times its largest sine.
            const unsigned* maxima = task.counter(2 + 2 * sweeps);
            if (!(__uint_as_float(maxima[0]) * __uint_as_float(maxima[1]) > 0.25f)) return;
            if (sweeps + 1 == MOST_SWEEPS) return task.fail(NOT_CONVERGED);
        }
        int low, high;
        pair_of(panels, round % panels, ticket % pairs, low, high);
        unsigned* const counter = task.counter(threadIdx.x < 2 ? 2 + 2 * MOST_SWEEPS + (threadIdx.x ? high : low) : 1);
        if (threadIdx.x < 2) while (load_acquired(counter) < round) {}
        __syncthreads();

        Column x = team.load(task.a, low * width + team.index), y = team.load(task.a, high * width + team.index);
        struct { double x, y; } norms = {convert<double>(dot(x, x)), convert<double>(dot(y, y))};
        norms = team.sum(norms);
        // A panel that is its own partner pairs its columns among themselves. Otherwise x stays with its team.
        const bool within = round % 2 == 0 && ticket % pairs == 0;
        if (within) team.share(team.index, x);
        team.share(width + team.index, y);
        if (team.lane == 0) common.norms[team.index] = norms.x, common.norms[width + team.index] = norms.y;
        __syncthreads();

        float excess = 0, sines = 0;
        ROLLED for (int step = within; step < width; step++) {
            int i = team.index, j = width + ((team.index + step) & (width - 1));
            if (within) {
                const int half = width / 2, index = team.index & (half - 1), bit = 1 << (63 - __clzll(step));
                i = (team.index >= half ? width : 0) + (index & -bit) + index, j = i ^ step;
                x = team.shared(i), norms.x = common.norms[i];
            }
            y = team.shared(j), norms.y = common.norms[j];
            const T joint = team.sum(dot(x, y));
            const double square = squared(joint);
            const double bound = fma(fmax(norms.x, norms.y), fma(fmin(norms.x, norms.y), 4 * EPSILON * EPSILON, negligible), 1e-200);
            if (square > bound) {
                const Rotation<T> rotation = Rotation<T>::of(norms.x, norms.y, joint, square);
                EACH(e) rotation.apply(x.at[e], y.at[e]);
                team.share(j, y);
                if (within) team.share(i, x);
                norms.x = fabs(norms.x - rotation.shift);
                if (team.lane == 0) common.norms[i] = norms.x, common.norms[j] = fabs(norms.y + rotation.shift);
                excess = fmaxf(excess, float(square * rough_reciprocal(bound)));
                sines = fmaxf(sines, 1e-11f - 2 * float(rotation.versine));
            }
            __syncthreads();
        }

        if (threadIdx.x == 0) common.ticket = atomicAdd(task.counter(0), 1u);
        if (team.lane == 0 && excess > 0) {
            atomicMax(task.counter(2 + 2 * sweeps), __float_as_uint(excess));
            atomicMax(task.counter(3 + 2 * sweeps), __float_as_uint(sines));
        }
        if (__syncthreads_or(excess > 0)) {
            if (within) x = team.shared(team.index);
            team.store(task.a, low * width + team.index, x);
            team.store(task.a, high * width + team.index, team.shared(width + team.index));
            __syncthreads();
        }
        if (threadIdx.x < 3) count_released(counter);
    }
}

// The eigenvectors b and the eigenvalues c, in no order, of a Hermitian a that fits in shared memory.
INLINE void diagonalize(const Task& task, Team& team) {
    const int order = task.a.rows, count = (order + 1) & ~1, pairs = count / 2, pitch = count + 1;
    struct alignas(16) Pair { Rotation<T> rotation; int low, high; };
    Pair* const chosen = reinterpret_cast<Pair*>(&team.common + 1);
    T *const a = reinterpret_cast<T*>(chosen + pairs), *const v = a + count * pitch;
    double negligible = 0;
    ROLLED for (int at = threadIdx.x; at < count * count; at += blockDim.x) {
        const int row = at % count, column = at / count;
        const T element = row < order && column < order ? task.at<T>(task.a, row, column) : T{};
        a[row + column * pitch] = element, v[row + column * pitch] = convert<T>(double(row == column));
        negligible += squared(element);
    }
    negligible = team.sum(negligible) * squared(EPSILON / order) + 1e-200;
    __syncthreads();

    // A thread stays with one pair of rows.
    const int own = threadIdx.x % pairs, stride = blockDim.x / pairs, start = threadIdx.x / pairs < stride ? threadIdx.x / pairs : pairs;
    ROLLED for (int round = 0, quiet = 0; quiet < count; round++) {
        if (round == MOST_SWEEPS * count) {
            task.fail(NOT_CONVERGED);
            break;
        }
        bool rotates = false;
        if (threadIdx.x < pairs) {
            Pair pair = {};
            pair_of(count, round % count, threadIdx.x, pair.low, pair.high);
            // Rounding leaves the matrix slightly skew, and no rotation can remove that part.
            const T joint = times(a[pair.low + pair.high * pitch] + conjugate(a[pair.high + pair.low * pitch]), 0.5);
            const double first = convert<double>(a[pair.low * (pitch + 1)]), second = convert<double>(a[pair.high * (pitch + 1)]);
            rotates = squared(joint) > fma(fabs(first * second), EPSILON * EPSILON, negligible);
            if (rotates) pair.rotation = Rotation<T>::of(first, second, joint, squared(joint));
            chosen[threadIdx.x] = pair;
        }
        quiet = __syncthreads_or(rotates) ? 0 : quiet + 1;
        if (quiet) continue;
        Pair rows = chosen[own];
        rows.rotation.sine = conjugate(rows.rotation.sine);
        ROLLED for (int other = start; other < pairs; other += stride) {
            const Pair columns = chosen[other];
            const int left = columns.low * pitch, right = columns.high * pitch;
            if (rows.rotation.versine != 0 || columns.rotation.versine != 0) {
                T w = a[rows.low + left], x = a[rows.low + right], y = a[rows.high + left], z = a[rows.high + right];
                columns.rotation.apply(w, x), columns.rotation.apply(y, z);
                rows.rotation.apply(w, y), rows.rotation.apply(x, z);
                a[rows.low + left] = w, a[rows.low + right] = x, a[rows.high + left] = y, a[rows.high + right] = z;
            }
            if (columns.rotation.versine != 0) {
                T w = v[own + left], x = v[own + right], y = v[own + pairs + left], z = v[own + pairs + right];
                columns.rotation.apply(w, x), columns.rotation.apply(y, z);
                v[own + left] = w, v[own + right] = x, v[own + pairs + left] = y, v[own + pairs + right] = z;
            }
        }
        __syncthreads();
    }
    ROLLED for (int at = threadIdx.x; at < order * order; at += blockDim.x) {
        const int row = at % order, column = at / order;
        task.at<T>(task.b, row, column) = v[row + column * pitch];
        if (row == column) task.at<double>(task.c, row, 0) = convert<double>(a[row + column * pitch]);
    }
}

KERNEL(512, 1) run(IN_PLACE const Task task) {
    follow_previous_kernel<true>();
    Team team(task);
    ENTRY(task, team);
}
