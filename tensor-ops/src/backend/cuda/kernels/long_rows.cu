// Adds up the pieces of the long rows of a product. Each task names a `row`, whose partial sums are
// the `entries` rows from `entry` on.

#include "sparse.cuh"

KERNEL(32 * WARPS, BLOCKS_PER_MULTIPROCESSOR)
run(const Task* tasks, unsigned count, Element* out, const Compute* partials, Scalars scalars, long long given_width) {
    constexpr int TEAM = WIDTH == 1 ? 32 : 1;
    const long long width = row_length(given_width);
    follow_previous_kernel<BRIEF>();
    const unsigned number = blockIdx.x * WARPS + warp();
    if (number >= count) return;
    const Task task = tasks[number];
    for (long long column = lane() / TEAM; column < width; column += 32 / TEAM) {
        Compute sum{};
#pragma unroll 8
        for (Index piece = lane() % TEAM; piece < task.entries; piece += TEAM) sum = sum + partials[(task.entry + piece) * width + column];
        sum = sum_lanes<1, TEAM>(sum);
        Element& to = out[task.row * width + column];
        if (lane() % TEAM == 0) to = scaled(sum, to, scalars);
    }
}
