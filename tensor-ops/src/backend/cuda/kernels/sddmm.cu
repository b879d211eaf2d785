// At each entry, the dot product of a row of `x` with a row of `y`, both `width` long. A team of LANES
// lanes takes one entry at a time.

#include "sparse.cuh"

KERNEL(32 * WARPS, BLOCKS_PER_MULTIPROCESSOR)
run(const Task* tasks, unsigned count, const Index* offsets, const Index* columns,
    const Element* x, const Element* y, Element* out, long long given_width) {
    const long long width = row_length(given_width);
    follow_previous_kernel<BRIEF>();
    const unsigned number = blockIdx.x * WARPS + warp();
    if (number >= count) return;
    const Task task = tasks[number];
    Index row = task.row;
    for (Index first = task.entry, end = first + task.entries; first < end; first += 32 / LANES) {
        const Index entry = first + lane() / LANES;
        Compute sum{};
        if (entry < end) {
            while (offsets[row + 1] <= entry) row++;
            const Element *left = x + row * width, *right = y + columns[entry] * width;
            for (long long k = lane() % LANES * VECTOR; k < width; k += LANES * VECTOR) {
                const auto a = load<VECTOR>(left + k), b = load<VECTOR>(right + k);
                UNROLL for (int v = 0; v < VECTOR; v++) add_product(sum, convert<Compute>(a.at[v]), convert<Compute>(b.at[v]));
            }
        }
        sum = sum_lanes<1, LANES>(sum);
        if (entry < end && lane() % LANES == 0) out[entry] = convert<Element>(sum);
    }
}
