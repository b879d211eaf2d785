// A sparse matrix times a row-major matrix of `width` columns.
//
// A team of LANES lanes reads LANES · VECTOR neighbouring columns of a dense row at once, and keeps
// BATCH such reads in flight. Teams take different rows, or share the entries of a task's only row.
// Wider matrices take several passes over the tasks, one after the other in the grid.

#include "sparse.cuh"

constexpr int TEAMS = 32 / LANES;

using Sums = Pack<Compute, VECTOR>;

// A warp's copy of its entries.
struct Entries {
    Element values[CAPACITY];
    Index columns[CAPACITY];

    INLINE void fetch(const Index* from_columns, const Element* from_values, Index first, int count) {
        Index places[ITEMS] = {};
        Element factors[ITEMS] = {};
        UNROLL for (int item = 0; item < ITEMS; item++) {
            const int entry = 32 * item + lane();
            if (entry >= count) continue;
            places[item] = read_once(from_columns + first + entry);
            if constexpr (WEIGHTED) factors[item] = read_once(from_values + first + entry);
        }
        __syncwarp();
        UNROLL for (int item = 0; item < ITEMS; item++) {
            columns[32 * item + lane()] = places[item];
            if constexpr (WEIGHTED) values[32 * item + lane()] = factors[item];
        }
        __syncwarp();
    }

    // Adds the products of every STEPth entry from `start` to `end`.
    template <int STEP>
    INLINE void add(Sums& sums, const Element* dense, long long width, int start, int end) const {
#pragma unroll 1
        for (; start < end; start += BATCH * STEP) {
            Pack<Element, VECTOR> held[BATCH];
            UNROLL for (int i = 0; i < BATCH; i++) {
                if (start + i * STEP < end) held[i] = load<VECTOR>(dense + columns[start + i * STEP] * width);
            }
            UNROLL for (int i = 0; i < BATCH; i++) {
                if (start + i * STEP >= end) continue;
                UNROLL for (int v = 0; v < VECTOR; v++) {
                    const Compute element = convert<Compute>(held[i].at[v]);
                    if constexpr (WEIGHTED) add_product(sums.at[v], convert<Compute>(values[start + i * STEP]), element);
                    else sums.at[v] = sums.at[v] + element;
                }
            }
        }
    }
};

INLINE void finish(Element* to, const Sums& sums, const Scalars& scalars) {
    Pack<Element, VECTOR> result;
    if constexpr (ACCUMULATE) result = load<VECTOR>(to);
    UNROLL for (int v = 0; v < VECTOR; v++) result.at[v] = scaled(sums.at[v], result.at[v], scalars);
    if constexpr (STREAM) store_streaming(reinterpret_cast<decltype(result)*>(to), result);
    else store(to, result);
}

KERNEL(32 * WARPS, BLOCKS_PER_MULTIPROCESSOR)
run(const Task* tasks, unsigned count, const Index* offsets, const Index* columns,
    const Element* dense, const Element* values, Element* out, Compute* partials, Scalars scalars, long long given_width) {
    const long long width = row_length(given_width);
    follow_previous_kernel<BRIEF>();
    const unsigned blocks = (count + WARPS - 1) / WARPS;
    const unsigned pass = width <= LANES * VECTOR ? 0 : blockIdx.x / blocks;
    const unsigned number = (blockIdx.x - pass * blocks) * WARPS + warp();
    if (number >= count) return;
    const Task task = tasks[number];
    const int entries = task.entries, team = lane() / LANES;
    const long long column = (static_cast<long long>(pass) * LANES + lane() % LANES) * VECTOR;
    const bool active = (WIDTH > 0 && WIDTH % (LANES * VECTOR) == 0) || column < width;
    Entries& own = reinterpret_cast<Entries*>(shared_memory())[warp()];

    if (task.rows > 1) {
        const Index* starts = offsets + task.row;
        const int rows = task.rows;
        Index start = 0, end = 0;
        if (team < rows) start = starts[team], end = starts[team + 1];
        own.fetch(columns, values, task.entry, entries);
        for (int row = team; active && row < rows; row += TEAMS) {
            const int from = start - task.entry, to = end - task.entry;
            if (row + TEAMS < rows) start = starts[row + TEAMS], end = starts[row + TEAMS + 1];
            Sums sums = {};
            own.add<1>(sums, dense + column, width, from, to);
            finish(out + (task.row + row) * width + column, sums, scalars);
        }
        return;
    }

    Sums sums = {};
    for (int done = 0; done < entries; done += CAPACITY) {
        const int count = entries - done < CAPACITY ? entries - done : CAPACITY;
        own.fetch(columns, values, task.entry + done, count);
        if (active) own.add<TEAMS>(sums, dense + column, width, team, count);
    }
    UNROLL for (int v = 0; v < VECTOR; v++) sums.at[v] = sum_lanes<LANES, 32>(sums.at[v]);
    if (!active || team != 0) return;
    if (task.rows < 0) scatter<false>(partials + ~task.rows * width + column, 1, sums);
    else finish(out + task.row * width + column, sums, scalars);
}
