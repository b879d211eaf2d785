// The small steps around a decomposition: checks, conversions, sorting and truncation. They take
// matrices of any element type, with all their lists and flags.
//
// module chores:

#include "matrix.cuh"

#define UNROLL_4 _Pragma("unroll 4")

// The order is that of `Chore`.
enum { SCAN, COPY, COPY_PHASED, COPY_PAIRED, LENGTHS, SORT, SORT_BY_SIZE, PIVOTS, DETERMINANT, LOGARITHM, TRUNCATE };

template <class Action>
INLINE void with_type(int type, Action action) {
    if (type == TYPE_F64) action(double{});
    else if (type == TYPE_C128) action(Z{});
    else if (type == TYPE_F32) action(float{});
    else if (type == TYPE_C64) action(Complex<float>{});
    else if (type == TYPE_F16) action(F16{});
    else action(Bf16{});
}

INLINE bool is_finite(Z z) { return c128::is_finite(z.re) && c128::is_finite(z.im); }
INLINE int exponent_field(double x) { return least(__double_as_longlong(x) >> 52 & 2047, 2045); }
INLINE double power_of_two(int field) { return __longlong_as_double(1ll * field << 52); }

INLINE int scale_field(const Task& task, const Matrix& m, int column) {
    const int field = m.exponents ? task.list(m.exponents)[m.flags & BY_COLUMN ? column : 0] : 1023;
    return field ? field : 1;
}

// An element divided by the matrix's scale.
__noinline__ Z get(const Task& task, const Matrix& m, int row, int column) {
    const bool on_diagonal = row == column, mirrored = m.flags & HERMITIAN && row < column;
    int i = mirrored ? column : row, j = mirrored ? row : column;
    if (m.row_order) i = task.list(m.row_order)[i];
    if (m.column_order) j = task.list(m.column_order)[j];
    double re = on_diagonal, im = 0;
    if (!(m.flags & (on_diagonal ? UNIT : row > column ? UPPER : LOWER))) {
        with_type(m.type, [&]<class U>(U) {
            const Z value = convert<Z>(task.at<U>(m, i, j));
            re = value.re, im = value.im;
        });
    }
    if (on_diagonal && m.flags & HERMITIAN) im = 0;
    const double scale = power_of_two(2046 - scale_field(task, m, column));
    return {re * scale, im * (mirrored != bool(m.flags & CONJUGATE) ? -scale : scale)};
}

// Stores a value times the matrix's scale. A result that should be finite must stay so.
__noinline__ void put(const Task& task, const Matrix& m, int row, int column, Z value, bool finite = true) {
    value = times(value, power_of_two(scale_field(task, m, column)));
    if (m.flags & CONJUGATE) value.im = -value.im;
    if (row == column && m.flags & REAL_DIAGONAL) value.im = 0;
    with_type(m.type, [&]<class U>(U) { value = convert<Z>(task.at<U>(m, row, column) = convert<U>(value)); });
    if (finite && !is_finite(value)) task.fail(TOO_LARGE, m.type);
}

// Shares the elements of a matrix among an item's threads, with neighbours along its shorter stride.
template <class Action>
INLINE void each_element(const Task& task, const Matrix& m, Action action) {
    const bool by_rows = m.column * m.column < m.row * m.row;
    const unsigned run = by_rows ? m.columns : m.rows, count = m.rows * m.columns;
    ROLLED for (unsigned at = task.block() * blockDim.x + threadIdx.x; at < count; at += task.blocks * blockDim.x) {
        action(by_rows ? at / run : at % run, by_rows ? at % run : at / run);
    }
}

template <class Join>
INLINE double across_warp(double value, Join join) {
    ROLLED for (int mask = 1; mask < 32; mask *= 2) value = join(value, exchange(value, mask));
    return value;
}

INLINE double warp_total(double value) { return across_warp(value, [](double x, double y) { return x + y; }); }
INLINE double warp_greatest(double value) { return across_warp(value, [](double x, double y) { return fmax(x, y); }); }

// Reports an element of a that is not finite, and finds the exponents of b, if it has any.
INLINE void scan(const Task& task) {
    int* const fields = task.list(task.b.exponents);
    const auto raise = [&](int index, double size) {
        if (task.b.exponents && exponent_field(size) > fields[index]) atomicMax(fields + index, exponent_field(size));
    };
    double largest = 0;
    bool finite = true;
    each_element(task, task.a, [&](int row, int column) {
        const Z value = get(task, task.a, row, column);
        finite &= is_finite(value);
        if (task.b.flags & BY_COLUMN) raise(column, larger_part(value));
        else largest = fmax(largest, larger_part(value));
    });
    largest = warp_greatest(largest);
    if (threadIdx.x % 32 == 0) raise(0, largest);
    if (!finite) task.fail(NOT_FINITE);
}

// b = a, or a times the phases of c, or the complex vectors that a real a holds for the eigenvalues c.
INLINE void copy(const Task& task) {
    each_element(task, task.b, [&](int row, int column) {
        const Z other = task.mode == COPY ? Z{} : get(task, task.c, row, column);
        const bool paired = task.mode == COPY_PAIRED && other.im != 0 && task.b.columns > 1;
        const int first = !paired ? column : least(column - (other.im < 0 && column > 0), task.b.columns - 2);
        Z value = get(task, task.a, row, first);
        if (paired) value.im = copysign(1.0, other.im) * get(task, task.a, row, first + 1).re;
        if (task.mode == COPY_PHASED) value = value * phase(other, magnitude(other));
        put(task, task.b, row, column, value);
    });
}

// Element `column` of b gets the length of that column of a, which is f64 or complex128.
INLINE void length(const Task& task, int column, int lane) {
    const double* parts = &task.at<double>(task.a, 0, column);
    const int count = task.a.rows * (task.a.type == TYPE_C128 ? 2 : 1);
    double largest = 0, sum = 0;
    UNROLL_4 for (int at = lane; at < count; at += 32) largest = fmax(largest, fabs(parts[at]));
    const int field = exponent_field(fmax(warp_greatest(largest), 1e-300));
    UNROLL_4 for (int at = lane; at < count; at += 32) sum += squared(parts[at] * power_of_two(2046 - field));
    sum = warp_total(sum);
    if (lane == 0) task.at<double>(task.b, column, 0) = sqrt(sum) * power_of_two(field);
}

// Puts `index` at its place in the list of b, which sorts the real a. A NaN counts as zero, so that the
// list is a permutation whatever a holds.
INLINE void place(const Task& task, int index, int lane) {
    const auto key = [&](int at) {
        const double value = task.a.type == TYPE_F32 ? task.at<float>(task.a, at, 0) : task.at<double>(task.a, at, 0);
        return value != value ? 0 : task.mode == SORT ? value : -fabs(value);
    };
    const double own = key(index);
    int before = 0;
    UNROLL_4 for (int at = lane; at < task.a.rows; at += 32) before += key(at) < own || (key(at) == own && at < index);
    before = warp_total(before);
    if (lane == 0) task.list(task.b.address)[before] = index;
}

// Reports pivot k of the LU factors a if it is no more than the rounding of the terms that gave it.
INLINE void check_pivot(const Task& task, int k, int lane) {
    const auto size = [&](int row, int column) {
        return task.a.type == TYPE_C128 ? larger_part(task.at<Z>(task.a, row, column)) : fabs(task.at<double>(task.a, row, column));
    };
    double terms = 0;
    UNROLL_4 for (int at = lane; at < k; at += 32) terms += size(k, at) * size(at, k);
    terms = warp_total(terms);
    if (lane != 0) return;
    if (!c128::is_finite(size(k, k))) task.fail(TOO_LARGE, task.a.type);
    else if (size(k, k) <= 4 * EPSILON * sqrt(k + 1.0) * terms) task.fail(SINGULAR);
}

// From the LU factors a, and the rows in the list of d: the determinant b, or its sign b and logarithm c.
INLINE void determinant(const Task& task, int lane) {
    const int order = task.a.rows, *rows = task.list(task.d.address);
    Z product = {1, 0};
    double exponent = 0;
    const auto normalized = [&](Z z) {
        const int field = exponent_field(fmax(larger_part(z), 0x1p-1022));
        exponent += field - 1023;
        return times(z, power_of_two(2046 - field));
    };
    ROLLED for (int k = lane; k < order; k += 32) {
        // Each row but the lowest of its cycle takes one swap.
        int next = rows[k];
        ROLLED for (int left = order; left && next > k; left--) next = rows[next];
        product = normalized(product * normalized(times(get(task, task.a, k, k), next == k ? 1 : -1)));
    }
    ROLLED for (int mask = 1; mask < 32; mask *= 2) {
        exponent += exchange(exponent, mask);
        product = normalized(product * exchange(product, mask));
    }
    if (lane != 0) return;
    const double size = magnitude(product);
    if (task.mode == DETERMINANT) {
        const int power = fmin(fmax(exponent, -2000.0), 2000.0);
        product = times(times(product, power_of_two(1023 + power / 2)), power_of_two(1023 + power - power / 2));
    }
    put(task, task.b, 0, 0, task.mode == DETERMINANT || size == 0 ? product : phase(product, size));
    if (task.mode == LOGARITHM) put(task, task.c, 0, 0, {fma(exponent, 0.6931471805599453, log(size)), 0}, false);
}

// As `Truncation::apply`, whose limits are the numbers. Of the values a, b gets those that stay, c ones in their
// places, and d the discarded weight and the rank.
INLINE void truncate(const Task& task, int lane) {
    const double cutoff = task.numbers[0], absolute = task.numbers[1], relative = task.numbers[2], multiplet = task.numbers[3];
    const bool renormalizes = task.numbers[4], squares = task.numbers[5];
    const auto value = [&](int at) { return get(task, task.a, at, 0).re; };
    const double largest = fabs(value(0)), unit = fmax(largest, 0x1p-1022);
    const auto weight = [&](int at) { return squares ? squared(value(at) / unit) : fabs(value(at)) / unit; };
    const auto tail = [&](int first) {
        double sum = 0;
        ROLLED for (int at = first + lane; at < task.a.rows; at += 32) sum += weight(at);
        return warp_total(sum);
    };
    const double total = fmax(tail(0), 0x1p-1022);
    const auto goes = [&](int at) {
        const double size = fabs(value(at)), share = tail(at) / total;
        return size <= absolute || (relative >= 0 && size <= relative * largest) || (share <= cutoff && (cutoff > 0 || size == 0));
    };
    int rank = task.b.rows;
    ROLLED for (int low = 1; low < rank && fmax(cutoff, fmax(absolute, relative)) >= 0;) {
        const int middle = (low + rank) / 2;
        if (goes(middle)) rank = middle;
        else low = middle + 1;
    }
    // The first cut that splits no multiplet: at or above the rank if there is one, and else below.
    int whole = rank;
    ROLLED for (bool rises = true; whole > 0 && whole < task.a.rows && multiplet >= 0; whole += rises ? 1 : -1) {
        const double above = fabs(value(whole - 1));
        if (above - fabs(value(whole)) > multiplet * above || above == 0) break;
        rises &= whole < task.b.rows;
    }
    rank = whole ? whole : rank;

    const double discarded = tail(rank) / total, kept = total * (1 - discarded);
    const double norm = squares ? sqrt(kept) : kept;
    ROLLED for (int at = lane; at < task.b.rows; at += 32) {
        put(task, task.b, at, 0, {at >= rank ? 0 : renormalizes ? value(at) / unit / norm : value(at), 0});
        put(task, task.c, at, 0, {double(at < rank), 0});
    }
    if (lane == 0) task.at<double>(task.d, 0, 0) = discarded, task.at<double>(task.d, 1, 0) = rank;
}

KERNEL(256, 2) run(IN_PLACE const Task task) {
    follow_previous_kernel<true>();
    const int warp = (task.block() * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (task.mode == SCAN) scan(task);
    else if (task.mode <= COPY_PAIRED) copy(task);
    else if (task.mode == LENGTHS) { if (warp < task.a.columns) length(task, warp, lane); }
    else if (task.mode <= SORT_BY_SIZE) { if (warp < task.a.rows) place(task, warp, lane); }
    else if (task.mode == PIVOTS) { if (warp < task.a.rows) check_pivot(task, warp, lane); }
    else if (task.mode <= LOGARITHM) determinant(task, lane);
    else truncate(task, lane);
}
