// A sparse matrix times a vector.
//
// A warp reads its entries in order, whatever rows they are in, so every load of the matrix is
// coalesced. The products then go through shared memory to a lane for each row.
//
// In a matrix whose entries crowd into few columns, reading the vector takes most of the time. Each
// block then keeps the elements of the POPULAR columns in shared memory, and stays for many tasks.
// The tasks are followed by the list of those columns, and by a copy of the entries' columns in
// which ~i stands for number i of the list.
//
// With MOTIFS, tasks whose indices differ only by a shift share one copy of them, which stays in the
// cache. The tasks are followed by a Shift for each, and by those copies.

#include "sparse.cuh"

// A row with more entries than this is summed by the whole warp.
constexpr int LONG_ROW = 32;

struct alignas(2 * sizeof(Index)) Shift { Index motif, column; };

// A task's own part of the indices. Its rows start at `offsets`, less `origin`.
struct Indices { const Index *columns, *offsets; Index origin; };

// The gaps spread rows of an even length over the banks.
INLINE int padded(int entry) { return entry + entry / 16; }

INLINE Element* popular() { return reinterpret_cast<Element*>(shared_memory()); }

// The products of up to CAPACITY entries, and zeros after them.
INLINE Pack<Compute, ITEMS> multiply(const Index* columns, const Element* values, const Element* x, int count) {
    Index places[ITEMS] = {};
    Element factors[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; item++) {
        const int entry = 32 * item + lane();
        if (entry >= count) continue;
        places[item] = MOTIFS ? columns[entry] : read_once(columns + entry);
        if constexpr (WEIGHTED) factors[item] = read_once(values + entry);
    }
    Pack<Compute, ITEMS> products = {};
    if constexpr (POPULAR > 0) {
        UNROLL for (int item = 0; item < ITEMS; item++) {
            if (places[item] < 0) products.at[item] = convert<Compute>(popular()[~places[item]]);
        }
    }
    UNROLL for (int item = 0; item < ITEMS; item++) {
        const bool far = POPULAR == 0 || places[item] >= 0;
        if (32 * item + int(lane()) < count && far) products.at[item] = convert<Compute>(x[places[item]]);
    }
    UNROLL for (int item = 0; item < ITEMS; item++) {
        if (WEIGHTED && 32 * item + int(lane()) < count) products.at[item] = convert<Compute>(factors[item]) * products.at[item];
    }
    return products;
}

INLINE void work(const Task task, const Indices own, const Element* x, const Element* values, Element* y,
                 Compute* partials, const Scalars& scalars) {
    const int entries = task.entries, rows = task.rows;
    if constexpr (WEIGHTED) values += task.entry;

    if (task.rows <= 1) {
        Compute sum{};
        for (int done = 0; done < entries; done += CAPACITY) {
            const auto products = multiply(own.columns + done, WEIGHTED ? values + done : values, x, entries - done);
            UNROLL for (int item = 0; item < ITEMS; item++) sum = sum + products.at[item];
        }
        sum = sum_lanes<1, 32>(sum);
        if (lane() != 0) return;
        if (task.rows < 0) partials[~task.rows] = sum;
        else y[task.row] = scaled(sum, y[task.row], scalars);
        return;
    }

    // A lane past the last row gets an empty one.
    const auto start_of = [&](int row) { return int(own.offsets[row < rows ? row : rows] - own.origin); };
    int start = start_of(lane()), end = start_of(lane() + 1);
    Compute* shared = reinterpret_cast<Compute*>(popular() + POPULAR) + warp() * padded(CAPACITY);
    const auto products = multiply(own.columns, values, x, entries);
    UNROLL for (int item = 0; item < ITEMS; item++) shared[padded(32 * item + lane())] = products.at[item];
    __syncwarp();

    for (int first = 0; first < rows; first += 32) {
        const int row = first + lane();
        if (first > 0) start = start_of(row), end = start_of(row + 1);
        Compute sum{};
        const bool is_long = end - start > LONG_ROW;
        if (!is_long) {
            for (int entry = start; entry < end; entry++) sum = sum + shared[padded(entry)];
        }
        for (unsigned waiting = __ballot_sync(~0u, is_long); waiting != 0; waiting &= waiting - 1) {
            const int owner = __ffs(waiting) - 1;
            const int from = __shfl_sync(~0u, start, owner), to = __shfl_sync(~0u, end, owner);
            Compute part{};
            for (int entry = from + lane(); entry < to; entry += 32) part = part + shared[padded(entry)];
            part = sum_lanes<1, 32>(part);
            if (lane() == owner) sum = part;
        }
        if (row < rows) y[task.row + row] = scaled(sum, y[task.row + row], scalars);
    }
}

KERNEL(32 * WARPS, BLOCKS_PER_MULTIPROCESSOR)
run(const Task* tasks, unsigned count, const Index* offsets, const Index* columns, const Element* x, const Element* values, Element* y,
    Compute* partials, Scalars scalars) {
    follow_previous_kernel<BRIEF>();
    unsigned number = blockIdx.x * WARPS + warp();
    const auto in_place = [&](const Task task) {
        work(task, {columns + task.entry, offsets + task.row, task.entry}, x, values, y, partials, scalars);
    };
    if constexpr (MOTIFS) {
        if (number >= count) return;
        const Shift* shifts = reinterpret_cast<const Shift*>(tasks + count);
        const Shift shift = shifts[number];
        const Task task = tasks[number];
        const Index* motif = reinterpret_cast<const Index*>(shifts + count) + shift.motif;
        work(task, {motif, motif + task.entries, 0}, x + shift.column, values, y, partials, scalars);
    } else if constexpr (POPULAR == 0) {
        if (number < count) in_place(tasks[number]);
    } else {
        const Index* list = reinterpret_cast<const Index*>(tasks + count);
        columns = list + POPULAR;
#pragma unroll 16
        for (int i = threadIdx.x; i < POPULAR; i += 32 * WARPS) popular()[i] = x[list[i]];
        __syncthreads();
        const unsigned leap = gridDim.x * WARPS;
        const auto task_at = [&](unsigned at) { return tasks[at < count ? at : count - 1]; };
        for (Task task = task_at(number); number < count; number += leap) {
            const Task next = task_at(number + leap);
            in_place(task);
            __syncwarp();
            task = next;
        }
    }
}
