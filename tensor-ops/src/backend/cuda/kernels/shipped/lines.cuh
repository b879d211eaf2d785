// Lines in registers. A team of neighbouring threads holds one tile of a line at a time. A warp's share of
// the tile is one run, through which its lanes take packs of 16 bytes in turn. lines.rs writes the parameter.
#pragma once

#include "faults.cuh"
#include "functions.cuh"

struct Lines {
    u64 input, output, first, second;  // the last two lie in the workspace
    I64 count, len, tiles;             // `tiles` blocks share a line
    double number;
    int mode, lane_bits;
};

using E = STORED;
using C = COMPUTED;
constexpr int PACK = 16 / sizeof(E), VALUES = 128 / sizeof(C);

#define EACH(i) UNROLL for (int i = 0; i < VALUES; i++)

struct Tile {
    const Lines& lines;
    const int lanes, lane, width;
    const I64 line, part;
    I64 start;  // of this thread's first pack
    int left;   // the elements from there to the line's end, or some more than a tile's
    C values[VALUES];

    INLINE Tile(const Lines& lines, unsigned block)
        : lines(lines), lanes(1 << lines.lane_bits), lane(threadIdx.x & (lanes - 1)), width(lanes < 32 ? lanes : 32),
          line(I64(block / unsigned(lines.tiles)) * (blockDim.x >> lines.lane_bits) + (threadIdx.x >> lines.lane_bits)),
          part(block % unsigned(lines.tiles)) {}

    INLINE I64 count() const { return (lines.len - 1 >> lines.lane_bits) / VALUES + 1; }
    INLINE int offset(int i) const { return i / PACK * width * PACK + i % PACK; }
    INLINE bool has(int i) const { return offset(i) < left; }
    INLINE bool is_packed(u64 address) const { return (address | lines.len * sizeof(E)) % 16 == 0; }
    INLINE bool leads() const { return lane == 0 && line < lines.count; }

    INLINE void load(I64 tile, C padding) {
        start = (tile * lanes + (lane & -width)) * VALUES + (lane & (width - 1)) * PACK;
        left = line >= lines.count ? 0 : lines.len - start > 1 << 20 ? 1 << 20 : lines.len - start;
        const E* from = at<E>(lines.input) + (line * lines.len + start);
        if (!is_packed(lines.input)) {
            EACH(i) values[i] = has(i) ? convert<C>(from[offset(i)]) : padding;
            return;
        }
        // No load is behind a branch, so all are in flight at once.
        Pack<E, PACK> packs[VALUES / PACK];
        if (left <= 0) from = at<E>(lines.input);
        UNROLL for (int i = 0; i < VALUES; i += PACK) packs[i / PACK] = ::load<PACK>(from + (has(i) ? offset(i) : 0));
        EACH(i) values[i] = has(i / PACK * PACK) ? convert<C>(packs[i / PACK].at[i % PACK]) : padding;
    }

    INLINE void store() const {
        E* to = at<E>(lines.output) + (line * lines.len + start);
        if (is_packed(lines.output)) {
            UNROLL for (int i = 0; i < VALUES; i += PACK) if (has(i)) {
                Pack<E, PACK> pack;
                UNROLL for (int e = 0; e < PACK; e++) pack.at[e] = convert<E>(values[i + e]);
                ::store(to + offset(i), pack);
            }
        } else {
            EACH(i) if (has(i)) to[offset(i)] = convert<E>(values[i]);
        }
    }

    // Gives each lane the join of the team's values. Every thread of the block takes part.
    template <class T, class Join>
    INLINE T total(T value, Join join) const {
        ROLLED for (int mask = 1; mask < width; mask *= 2) value = join(value, exchange(value, mask));
        if (lanes <= 32) return value;
        T* const warps = reinterpret_cast<T*>(shared_memory());
        __syncthreads();
        if (lane % 32 == 0) warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = warps[(threadIdx.x - lane) / 32 + (lane & (lanes / 32 - 1))];
        ROLLED for (int mask = 1; mask < lanes / 32; mask *= 2) value = join(value, exchange(value, mask));
        return value;
    }
};
