// The place of a line's extreme.
//
// module search_f32: STORED=float COMPUTED=float
// module search_f64: STORED=double COMPUTED=double
// module search_i64: STORED=I64 COMPUTED=I64

#include "lines.cuh"

enum { ARGMAX, ARGMIN };

constexpr I64 NOWHERE = 0x7fffffffffffffff;

// Blocks that share a line leave their values in `first`, and a second launch searches those. Its `second`
// has their indices, and is the output of the launch before.
template <bool LARGEST>
INLINE void search(const Lines& lines) {
    Tile tile(lines, blockIdx.x);
    const auto extreme = [](C x, C y) { return LARGEST ? op::max(x, y) : op::min(x, y); };
    // Whether x is the extreme of some values that include it. A NaN always is.
    const auto reaches = [](C x, C top) { return x == top | x != x; };
    // The padding follows every element, so it is never the first extreme.
    const C padding = convert<C>(constant<double>(LARGEST ? 0xfff0ull << 48 : 0x7ff0ull << 48));
    const C (&x)[VALUES] = tile.values;
    C best = padding;
    I64 index = NOWHERE;
    ROLLED for (I64 t = tile.part; t < tile.count(); t += lines.tiles) {
        tile.load(t, padding);
        C top = best;
        EACH(i) top = extreme(top, x[i]);
        if (!tile.has(0) || (index != NOWHERE && reaches(best, top))) continue;
        int found = 0;
        UNROLL for (int i = VALUES - 1; i >= 0; i--) found = reaches(x[i], top) ? i : found;
        best = top, index = tile.start + tile.offset(found);
        // The second launch has one tile, whose equal values are told apart by the indices that they stand for.
        if (lines.second) {
            const I64* indices = at<I64>(lines.second) + tile.line * lines.len + tile.start;
            index = NOWHERE;
            EACH(i) if (tile.has(i) && reaches(x[i], top)) index = op::min(index, indices[tile.offset(i)]);
        }
    }
    const C top = tile.total(best, extreme);
    index = tile.total(reaches(best, top) ? index : NOWHERE, [](I64 x, I64 y) { return op::min(x, y); });
    if (!tile.leads()) return;
    at<I64>(lines.output)[tile.line * lines.tiles + tile.part] = index;
    if (lines.tiles > 1) at<C>(lines.first)[tile.line * lines.tiles + tile.part] = top;
}

KERNEL(256, 4) run(IN_PLACE const Lines lines) {
    follow_previous_kernel<true>();
    if (lines.mode == ARGMAX) search<true>(lines);
    else search<false>(lines);
}
