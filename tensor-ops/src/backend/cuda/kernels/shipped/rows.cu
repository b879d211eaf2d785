// Work on compressed rows; ir/rows.rs says what each mode does. A team of neighbouring lanes takes a row,
// and nothing is added atomically, so results repeat.
//
// module rows_f32: ELEMENT=float
// module rows_f64: ELEMENT=double
// module rows_c64: ELEMENT=Complex<float>
// module rows_c128: ELEMENT=Complex<double>

#include "faults.cuh"

using T = ELEMENT;

struct Task {
    const I64* offsets;
    const int* columns;
    const T *values, *x;  // in a product, `x` has the second matrix's values
    union { const T* b; const I64* out_offsets; };
    union { const T* d; int* cursors; };
    T* out;
    const I64* keys;  // in a product, the second matrix's offsets
    union { I64* numbers; int* out_columns; };
    const int* other_columns;
    I64 rows, entries, width;
    double own, old, given, product;
    int mode, lane_bits;
};

enum { RELAX, SPREAD, RANK, COUNT, MULTIPLY };
constexpr int BATCH = 4, NO_COLUMN = 0x7fffffff;
// A row of a product is given up after looking at this many entries.
constexpr I64 MOST_LOOKS = 1 << 27;

struct Team {
    const int lanes, lane;
    const I64 number;

    INLINE Team(const Task& task)
        : lanes(1 << task.lane_bits), lane(threadIdx.x & (lanes - 1)), number((I64(blockIdx.x) * blockDim.x + threadIdx.x) >> task.lane_bits) {}

    // Every lane of the warp takes part.
    template <class U, class Join>
    INLINE U total(U value, Join join) const {
        ROLLED for (int mask = 1; mask < lanes; mask *= 2) value = join(value, exchange(value, mask));
        return value;
    }

    INLINE T sum(T value) const { return total(value, [](T x, T y) { return x + y; }); }
};

INLINE T times(double factor, T value) { return scale(convert<T>(factor), value); }

INLINE void relax(const Task& task, const Team& team) {
    const I64 row = task.width == 1 ? team.number : (team.number | task.width) >> 32 ? team.number / task.width : unsigned(team.number) / unsigned(task.width);
    const bool inside = row < task.rows, leads = inside && team.lane == 0, multiplies = inside && task.product != 0;
    const int end = multiplies ? task.offsets[row + 1] : 0, start = multiplies ? task.offsets[row] : 0;
    // These loads are in flight beside those of the sum.
    T rest = {}, given = {}, d = {}, sum = {};
    if (leads && task.given != 0) given = task.b[team.number];
    if (leads && task.d) d = task.d[row];
    if (leads && task.own != 0) rest = times(task.own, task.x[team.number]);
    if (leads && task.old != 0) rest = rest + times(task.old, task.out[team.number]);
    const I64 column = team.number - row * task.width;
    ROLLED for (int first = start + team.lane; first < end; first += BATCH * team.lanes) {
        // An entry past the end repeats the first, so that no load is behind a branch.
        int columns[BATCH];
        T values[BATCH], x[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            const int entry = first + i * team.lanes < end ? first + i * team.lanes : first;
            columns[i] = task.columns[entry];
            if (task.values) values[i] = task.values[entry];
        }
        UNROLL for (int i = 0; i < BATCH; i++) x[i] = task.x[columns[i] * task.width + column];
        UNROLL for (int i = 0; i < BATCH; i++) {
            if (first + i * team.lanes >= end) continue;
            if (task.values) add_product(sum, values[i], x[i]);
            else sum = sum + x[i];
        }
    }
    sum = times(task.product, team.sum(sum)) + times(task.given, given);
    if (leads) task.out[team.number] = (task.d ? d * sum : sum) + rest;
}

INLINE void spread(const Task& task, const Team& team) {
    const bool inside = team.number < task.rows;
    const auto greater = [](I64 x, I64 y) { return x > y ? x : y; };
    const int end = inside ? task.offsets[team.number + 1] : 0;
    I64 most = 0;
#pragma unroll 4
    for (int entry = inside ? task.offsets[team.number] + team.lane : 0; entry < end; entry += team.lanes) most = greater(most, task.keys[task.columns[entry]]);
    most = team.total(most, greater);
    if (inside && team.lane == 0) task.numbers[team.number] = most;
}

INLINE void rank(const Task& task, I64 row) {
    if (row >= task.rows) return;
    I64 low = 0, high = task.entries;
    ROLLED while (low < high) {
        const I64 middle = (low + high) / 2;
        if (task.keys[middle] < row * task.width) low = middle + 1;
        else high = middle;
    }
    task.numbers[row] = low;
}

// Merges the rows of the second matrix that a row of the first names. Each of its entries has a cursor: the
// place in that row, and the column there. A step takes the least column, and finds the next.
template <bool FILLS>
INLINE void merge(const Task& task, const Team& team) {
    const bool inside = team.number < task.rows;
    const int start = inside ? task.offsets[team.number] : 0, end = inside ? task.offsets[team.number + 1] : 0;
    int *const places = task.cursors, *const nexts = task.cursors + task.entries, least = NO_COLUMN;
    const auto lesser = [](int x, int y) { return x < y ? x : y; };
    const auto advance = [&](int entry, int place) {
        places[entry] = place;
        return nexts[entry] = place < task.keys[task.columns[entry] + 1] ? task.other_columns[place] : NO_COLUMN;
    };
    ROLLED for (int entry = start + team.lane; entry < end; entry += team.lanes) least = lesser(least, advance(entry, task.keys[task.columns[entry]]));
    I64 count = FILLS && inside ? task.out_offsets[team.number] : 0;
    ROLLED for (int column; column = team.total(least, lesser), __ballot_sync(~0u, column != NO_COLUMN);) {
        T sum = {};
        if (least == column && column != NO_COLUMN) {
            least = NO_COLUMN;
            ROLLED for (int entry = start + team.lane; entry < end; entry += team.lanes) {
                int next = nexts[entry];
                if (next == column) {
                    const int place = places[entry];
                    if constexpr (FILLS) add_product(sum, task.values[entry], task.x[place]);
                    next = advance(entry, place + 1);
                }
                least = lesser(least, next);
            }
        }
        if constexpr (FILLS) sum = team.sum(sum);
        if (column == NO_COLUMN) continue;
        if (FILLS && team.lane == 0) task.out_columns[count] = column, task.out[count] = sum;
        count++;
        if (!FILLS && count * (end - start) > MOST_LOOKS) count = 1ll << 31, least = NO_COLUMN;
    }
    if (!FILLS && inside && team.lane == 0) task.numbers[team.number] = count;
}

KERNEL(256, sizeof(T) == 16 ? 3 : 5) run(IN_PLACE const Task task) {
    const Team team(task);
    follow_previous_kernel<true>();
    if (task.mode == RELAX) relax(task, team);
    else if (task.mode == SPREAD) spread(task, team);
    else if (task.mode == RANK) rank(task, team.number);
    else if (task.mode == COUNT) merge<false>(task, team);
    else merge<true>(task, team);
}
