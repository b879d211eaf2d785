// A line's running sums and products.
//
// module scan_f32: STORED=float COMPUTED=float
// module scan_f64: STORED=double COMPUTED=double
// module scan_c64: STORED=Complex<float> COMPUTED=Complex<float>
// module scan_c128: STORED=Complex<double> COMPUTED=Complex<double>
// module scan_i64: STORED=I64 COMPUTED=I64

#include "lines.cuh"

// As in matrix.cuh.
#define LIGHTER_OPTIMISATION

enum { SUMS, PRODUCTS };

// The tiles of a line go to blocks in order, by ticket. Each publishes its total, and the last of every
// GROUP that of the group. A tile starts from those of the earlier groups and of its own group's earlier
// tiles, so the order of every sum is fixed. `first` has the totals, and `second` the ticket and their flags.
template <bool MULTIPLIES>
INLINE void scan(const Lines& lines) {
    constexpr int GROUP = 256;
    // Nothing is joined to a value where there is nothing to join, since 1 times an infinite part is not that.
    const auto join = [](C x, C y) { return !MULTIPLIES ? op::add(x, y) : is_complex<C> && is_one(x) ? y : is_complex<C> && is_one(y) ? x : op::multiply(x, y); };
    const C neutral = convert<C>(int(MULTIPLIES));
    unsigned block = blockIdx.x;
    if (lines.tiles > 1) {
        unsigned* const ticket = reinterpret_cast<unsigned*>(shared_memory() + 512);
        if (threadIdx.x == 0) *ticket = atomicAdd(at<unsigned>(lines.second), 1u);
        __syncthreads();
        block = *ticket;
    }
    Tile tile(lines, block);
    C (&x)[VALUES] = tile.values;
    tile.load(tile.part, neutral);

    C carried = neutral;
    UNROLL for (int first = 0; first < VALUES; first += PACK) {
        UNROLL for (int i = first + 1; i < first + PACK; i++) x[i] = join(x[i - 1], x[i]);
        C before = neutral, all = x[first + PACK - 1];
        ROLLED for (int mask = 1; mask < tile.width; mask *= 2) {
            const C other = exchange(all, mask);
            if (tile.lane & mask) before = join(other, before);
            all = join(all, other);
        }
        before = join(carried, before), carried = join(carried, all);
        UNROLL for (int i = first; i < first + PACK; i++) x[i] = join(before, x[i]);
    }
    if (tile.lanes > 32) {
        C* const warps = reinterpret_cast<C*>(shared_memory());
        if (tile.lane % 32 == 0) warps[threadIdx.x / 32] = carried;
        __syncthreads();
        C before = neutral, all = neutral;
        ROLLED for (int warp = 0; warp < tile.lanes / 32; warp++) {
            if (warp == tile.lane / 32) before = all;
            all = join(all, warps[(threadIdx.x - tile.lane) / 32 + warp]);
        }
        if (lines.tiles > 1) {
            // A line's groups follow its tiles.
            C* const totals = at<C>(lines.first) + 2 * tile.line * lines.tiles;
            unsigned* const flags = at<unsigned>(lines.second) + 1 + 2 * tile.line * lines.tiles;
            const auto publish = [&](I64 index, C value) {
                if (threadIdx.x == 0) totals[index] = value, count_released(flags + index);
            };
            const auto gathered = [&](I64 first, I64 end, C sum) {
                ROLLED for (I64 index = first + threadIdx.x; index < end; index += blockDim.x) {
                    while (!load_acquired(flags + index)) {}
                    sum = join(sum, totals[index]);
                }
                return sum;
            };
            const I64 group = tile.part / GROUP;
            publish(tile.part, all);
            const C own = gathered(group * GROUP, tile.part, neutral);
            if (tile.part % GROUP == GROUP - 1) publish(lines.tiles + group, join(tile.total(own, join), all));
            before = join(tile.total(gathered(lines.tiles, lines.tiles + group, own), join), before);
        }
        EACH(i) x[i] = join(before, x[i]);
    }
    tile.store();
}

KERNEL(256, 4) run(IN_PLACE const Lines lines) {
    follow_previous_kernel<true>();
    if (lines.mode == SUMS) scan<false>(lines);
    else scan<true>(lines);
}
