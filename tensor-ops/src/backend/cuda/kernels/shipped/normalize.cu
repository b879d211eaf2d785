// Softmax and its kin, in one pass over memory where a line fits a block's registers.
//
// module normalize_f16: STORED=F16 COMPUTED=float
// module normalize_bf16: STORED=Bf16 COMPUTED=float
// module normalize_f32: STORED=float COMPUTED=float
// module normalize_f64: STORED=double COMPUTED=double

#include "lines.cuh"

enum { SOFTMAX, LOG_SOFTMAX, LOG_SUM_EXP, LAYER_NORM, NORM };

KERNEL(1024, 1) run(IN_PLACE const Lines lines) {
    follow_previous_kernel<true>();
    Tile tile(lines, blockIdx.x);
    C (&x)[VALUES] = tile.values;
    const int mode = lines.mode, tiles = tile.count();
    const C infinity = constant<C>(0x7ff0ull << 48), padding = mode < LAYER_NORM ? -infinity : 0;

    // The rounds find a shift, then a total, and then the results. A line of one tile is read once, and
    // each round goes on from the values that the one before left. A norm whose squares leave the range
    // of their type takes a second total, with a scale.
    C shift = 0, scale = 1;
    double total = 0;
    bool loaded = false;
    ROLLED for (int round = mode == NORM; round < 3; round++) {
        C greatest = -infinity;
        double sum = 0;
        ROLLED for (int t = 0; t < tiles; t++) {
            const bool fresh = tiles > 1 || !loaded;
            if (fresh) tile.load(t, padding);
            loaded = true;
            C sums[4] = {};
            if (round == 0) {
                EACH(i) greatest = fmax(greatest, x[i]), sums[i % 4] += x[i];
            } else if (mode == NORM) {
                EACH(i) sums[i % 4] = fma(x[i] * scale, x[i] * scale, sums[i % 4]);
            } else if (mode == LAYER_NORM) {
                if (round == 1 || fresh) EACH(i) x[i] = tile.has(i) ? x[i] - shift : 0, sums[i % 4] = fma(x[i], x[i], sums[i % 4]);
            } else if (round == 1 || (fresh && mode == SOFTMAX)) {
                UNROLL for (int first = 0; first < VALUES; first += PACK) if (tile.has(first)) {
                    UNROLL for (int i = first; i < first + PACK; i++) {
                        const C power = exp(x[i] - shift);
                        sums[i % 4] += power;
                        if (mode == SOFTMAX) x[i] = power;
                    }
                }
            }
            sum += double(sums[0] + sums[1]) + double(sums[2] + sums[3]);
            if (round == 2 && mode != NORM) {
                EACH(i) x[i] = mode == LOG_SOFTMAX ? x[i] - shift - scale : x[i] * scale;
                tile.store();
            }
        }
        if (round == 2 && mode != NORM) return;
        if (round == 0 && mode != LAYER_NORM) {
            shift = tile.total(greatest, [](C x, C y) { return fmax(x, y); });
            if (mode == LOG_SUM_EXP && fabs(shift) == infinity) shift = 0;
            continue;
        }
        sum = tile.total(sum, [](double x, double y) { return x + y; });
        if (round == 0) {
            shift = sum / lines.len;
        } else if (mode != NORM) {
            total = mode == LAYER_NORM ? sqrt(sum / lines.len + lines.number) : mode == SOFTMAX ? sum : log(sum);
            if (mode == LOG_SUM_EXP) break;
            scale = mode == LOG_SOFTMAX ? total : 1 / total;
        } else {
            constexpr bool single = sizeof(C) == 4;
            total = sqrt(sum) / scale;
            scale = sum < (single ? 0x1p-70 : 0x1p-900) ? (single ? 0x1p90 : 0x1p600) : sum == infinity ? (single ? 0x1p-90 : 0x1p-600) : 1;
            if (!__syncthreads_or(scale != 1 && tile.line < lines.count)) break;
        }
    }
    if (tile.leads()) at<E>(lines.output)[tile.line] = convert<E>(shift + total);
}
