// QR, LU and Cholesky, and the use of their factors, a panel of columns at a time.
//
// A block loads its panel, applies the steps of each earlier panel as soon as that is published, and then
// makes its own steps. So the panels form a pipeline, with no barrier across the grid.
//
// module qr_real: HELD=double ENTRY=qr
// module qr_complex: HELD=Complex<double> ENTRY=qr
// module reflect_real: HELD=double ENTRY=reflect
// module reflect_complex: HELD=Complex<double> ENTRY=reflect
// module lu_real: HELD=double ENTRY=lu
// module lu_complex: HELD=Complex<double> ENTRY=lu
// module cholesky_real: HELD=double ENTRY=cholesky
// module cholesky_complex: HELD=Complex<double> ENTRY=cholesky
// module substitute_real: HELD=double ENTRY=substitute
// module substitute_complex: HELD=Complex<double> ENTRY=substitute

#include "columns.cuh"

// a = q b, where q is the product of the reflections I - v v* for the columns v of c, times diag(d).
// Those phases leave the diagonal of b real and not negative.
INLINE void qr(const Task& task, Team& team) {
    const int steps = task.c.columns;
    ROLLED for (int panel; (panel = take_ticket(task, &team.common.ticket)) < team.panels(task.a.columns);) {
        const int first = panel * team.width, column = first + team.index;
        Column x = team.load(task.a, column);
        ROLLED for (int earlier = 0; earlier < least(panel, team.panels(steps)); earlier++) {
            await_count(task.counter(1), earlier + 1);
            team.stage(task.c, earlier);
            ROLLED for (int j = 0; j < least(team.width, steps - earlier * team.width); j++) {
                const Column v = team.shared(j);
                subtract(x, v, team.sum(dot(v, x)));
            }
        }
        __syncthreads();
        ROLLED for (int k = first; k < least(first + team.width, steps); k++) {
            double tails[4] = {};
            EACH(e) if (team.row(e) > k) tails[e % 4] += squared(x.at[e]);
            struct { T head; double tail; } sums = {team.own(x, k), (tails[0] + tails[1]) + (tails[2] + tails[3])};
            sums = team.sum(sums);
            if (k == column) {
                // Columns start with a length near 1, so a rest this small is far below their rounding.
                const bool reflects = sums.tail > 1e-250;
                const double square = squared(sums.head), inverse = reciprocal_root(square), whole = square + sums.tail;
                double head = square * inverse, length = whole * reciprocal_root(whole);
                T direction = times(sums.head, inverse);
                if (!is_complex<T> || !reflects || square < 1e-290) head = magnitude(sums.head), direction = phase(sums.head, head);
                if (!reflects) length = head;
                const T top = times(direction, head + length);
                const double factor = reflects ? reciprocal_root((squared(top) + sums.tail) / 2) : 0;
                Column v;
                EACH(e) {
                    const int row = team.row(e);
                    v.at[e] = row < k ? T{} : times(row == k ? top : x.at[e], factor);
                    if (row >= k) x.at[e] = convert<T>(row == k ? length : 0);
                }
                team.share(team.index, v);
                if (team.lane == 0) task.at<T>(task.d, k, 0) = times(direction, reflects ? -1 : 1);
            }
            __syncthreads();
            const Column v = team.shared(k - first);
            const T along = team.sum(dot(v, x));
            if (column > k) subtract(x, v, along);
        }
        if (column < steps) team.store(task.c, column, team.shared(team.index));
        publish(task.counter(1));
        const Column phases = team.load(task.d, 0);
        EACH(e) if (team.row(e) < column) x.at[e] = x.at[e] * conjugate(phases.at[e]);
        team.store(task.b, column, x);
    }
}

// b = q a, for the q that c and d stand for. A UNIT matrix a is the identity.
INLINE void reflect(const Task& task, Team& team) {
    const int column = task.block() * team.width + team.index, steps = task.c.columns;
    const bool is_unit = task.a.flags & UNIT;
    Column x = team.load(task.d, 0);
    if (is_unit) {
        EACH(e) if (team.row(e) != column) x.at[e] = {};
    } else {
        const Column given = team.load(task.a, column);
        EACH(e) x.at[e] = x.at[e] * given.at[e];
    }
    ROLLED for (int panel = is_unit ? task.block() : team.panels(steps) - 1; panel >= 0; panel--) {
        team.stage(task.c, panel);
        ROLLED for (int j = least(team.width, steps - panel * team.width) - 1; j >= 0; j--) {
            const Column v = team.shared(j);
            subtract(x, v, team.sum(dot(v, x)));
        }
    }
    team.store(task.b, column, x);
}

// LU with partial pivoting, in place in a, and the same steps on the columns of b. No row moves: c gets
// for each row the step that chose it, less the number of steps, and the list of d gets each step's row.
INLINE void lu(const Task& task, Team& team) {
    const int steps = least(task.a.rows, task.a.columns), own = team.panels(task.a.columns);
    int* const pivots = task.list(task.d.address);
    ROLLED for (int panel; (panel = take_ticket(task, &team.common.ticket)) < own + team.panels(task.b.columns);) {
        const Matrix& m = panel < own ? task.a : task.b;
        const int first = panel * team.width, column = (panel < own ? panel : panel - own) * team.width + team.index;
        Column x = team.load(m, column);
        unsigned open = 0;
        EACH(e) open |= unsigned(team.row(e) < m.rows) << e;
        const auto close = [&](int pivot) {
            if ((pivot & (team.lanes - 1)) == team.lane) open &= ~(1u << (pivot >> task.lane_bits));
        };
        const auto eliminate = [&](int j, T head) {
            const Column l = team.shared(j);
            head = times(head, -1);
            EACH(e) if (open >> e & 1) add_product(x.at[e], l.at[e], head);
        };
        ROLLED for (int earlier = 0; earlier < least(panel, team.panels(steps)); earlier++) {
            const int count = least(team.width, steps - earlier * team.width);
            await_count(task.counter(1), earlier + 1);
            if (threadIdx.x < count) team.common.pivots[threadIdx.x] = pivots[earlier * team.width + threadIdx.x];
            team.stage(task.a, earlier);
            ROLLED for (int j = 0; j < count; j++) {
                close(team.common.pivots[j]);
                eliminate(j, team.sum(team.own(x, team.common.pivots[j])));
            }
        }
        __syncthreads();
        ROLLED for (int k = first; k < least(first + team.width, steps); k++) {
            // The last bits of a key hold the row. One that is open has a key above zero, even with a NaN.
            double key[1] = {};
            EACH(e) if (open >> e & 1) {
                const long long size = __double_as_longlong(fmin(larger_part(x.at[e]), 1.7e308));
                key[0] = fmax(key[0], __longlong_as_double((size | 0xffff) - team.row(e)));
            }
            team.reduce(key, [](double x, double y) { return fmax(x, y); });
            if (k == column && team.lane == 0) {
                const int pivot = 0xffff - (__double_as_longlong(key[0]) & 0xffff);
                pivots[k] = team.common.pivots[team.index] = pivot;
                task.at<double>(task.c, pivot, 0) = k - steps;
            }
            __syncthreads();
            close(team.common.pivots[k - first]);
            const T head = team.sum(team.own(x, team.common.pivots[k - first]));
            if (k == column) {
                // The reciprocal of a tiny pivot would overflow.
                const double size = larger_part(head), scale = size < 1e-290 ? 0x1p200 : 1;
                const T inverse = size == 0 ? T{} : quotient(convert<T>(1.0), times(head, scale));
                EACH(e) if (open >> e & 1) x.at[e] = times(x.at[e], scale) * inverse;
                team.share(team.index, x);
            }
            __syncthreads();
            if (column > k) eliminate(k - first, head);
        }
        team.store(m, column, x);
        publish(task.counter(1));
    }
}

// Replaces a, whose upper triangle is zero, by l, where l l* is the Hermitian matrix that it stands for.
INLINE void cholesky(const Task& task, Team& team) {
    const int order = task.a.rows;
    ROLLED for (int panel; (panel = take_ticket(task, &team.common.ticket)) < team.panels(order);) {
        const int first = panel * team.width, column = first + team.index;
        Column x = team.load(task.a, column);
        const auto eliminate = [&](int j) { subtract(x, team.shared(j), conjugate(*team.slot(j, least(column, order - 1)))); };
        ROLLED for (int earlier = 0; earlier < panel; earlier++) {
            await_count(task.counter(1), earlier + 1);
            team.stage(task.a, earlier);
            ROLLED for (int j = 0; j < team.width; j++) eliminate(j);
        }
        __syncthreads();
        ROLLED for (int k = first; k < least(first + team.width, order); k++) {
            const double head = team.sum(convert<double>(team.own(x, k)));
            if (k == column) {
                if (!(head > 0) && team.lane == 0) task.fail(INDEFINITE);
                const double root = sqrt(head), inverse = 1 / root;
                EACH(e) x.at[e] = team.row(e) > k ? times(x.at[e], inverse) : convert<T>(team.row(e) == k ? root : 0);
                team.share(team.index, x);
            }
            __syncthreads();
            if (column > k) eliminate(k - first);
        }
        team.store(task.a, column, x);
        publish(task.counter(1));
    }
}

// Solves with the upper triangle of a, in place in b.
INLINE void substitute(const Task& task, Team& team) {
    const int column = task.block() * team.width + team.index, order = task.a.rows;
    Column x = team.load(task.b, column);
    ROLLED for (int panel = team.panels(order) - 1; panel >= 0; panel--) {
        team.stage(task.a, panel);
        ROLLED for (int first = panel * team.width, k = least(first + team.width, order) - 1; k >= first; k--) {
            const Column u = team.shared(k - first);
            const T solved = quotient(team.sum(team.own(x, k)), *team.slot(k - first, k)), negated = times(solved, -1);
            EACH(e) {
                if (team.row(e) < k) add_product(x.at[e], u.at[e], negated);
                if (team.row(e) == k) x.at[e] = solved;
            }
        }
    }
    team.store(task.b, column, x);
}

KERNEL(512, 1) run(IN_PLACE const Task task) {
    follow_previous_kernel<true>();
    Team team(task);
    ENTRY(task, team);
}
