// out = alpha * sum(a * b) + beta * out on Hopper's warpgroup products, fed by its copy engine.
//
// A block stays on its multiprocessor and works through many tiles of 128 rows. One thread produces:
// it copies boxes of `a` and `b` into a ring of STAGES slots, one line of 128 bytes deep. Two
// warpgroups consume, each 64 of the rows, and write their sums through shared memory.
//
// Rows, Columns and Depth each count some modes as one index. That is cut into runs, along which the
// inputs have one stride, and each run into pieces of the length of a box.
//
// PAIRED blocks have the same columns, and each fetches half of them for both. RESIDENT columns are the
// same for all of a block's tiles, and are fetched once. With SPLITS > 1, tiles share a long sum and write
// partial results for a reduction to add up. SHORT_SUMS says that the products keep few bits, so that
// each step is added to the sums apart. The products read TF32 only along the depth, so rows that lie
// across it are GATHERED into registers.

#include "factors.cuh"

#include "problem.h"

#include "hopper.cuh"

constexpr int LINE = 128, COLUMNS = Columns::LENGTH, PANEL_BYTES = 64 * LINE, COLUMN_BYTES = COLUMNS * LINE;
// The columns that pass through shared memory at a time, and all of them in whole chunks.
constexpr int CHUNK = LINE / sizeof(Result), CHUNKED = (COLUMNS + CHUNK - 1) / CHUNK * CHUNK;
constexpr int FAST = ALONG_ROWS ? 64 : CHUNK, SLOW = ALONG_ROWS ? CHUNK : 64, PITCH = FAST + 16 / sizeof(Result);

struct Outlet {
    alignas(16) Result staged[SLOW * PITCH];
    // Where each row and then each column goes in the output, or -1.
    Offset places[64 + CHUNKED];
};

struct Shared {
    char a[STAGES][2][PANEL_BYTES], b[RESIDENT ? STEPS : STAGES][COLUMN_BYTES];
    Outlet outlets[2];
    Gate full[STAGES], empty[STAGES];
};
static_assert(sizeof(Shared) + 1024 <= SHARED_BYTES);

// Tiles go down a BAND of rows and then across, so that those in flight share their inputs in the cache.
struct Tile {
    unsigned row, column, batch, split, first_step, steps;

    INLINE Tile(unsigned number) {
        const unsigned within = number % (ROW_TILES * Columns::COUNT), matrix = number / (ROW_TILES * Columns::COUNT);
        const unsigned top = within / (BAND * Columns::COUNT) * BAND, rest = within % (BAND * Columns::COUNT);
        const unsigned height = ROW_TILES % BAND != 0 && top + BAND > ROW_TILES ? ROW_TILES % BAND : BAND;
        row = top + rest % height;
        column = rest / height;
        batch = matrix / SPLITS;
        split = matrix % SPLITS;
        first_step = split * STEPS_PER_SPLIT;
        steps = split == SPLITS - 1 ? STEPS - first_step : STEPS_PER_SPLIT;
    }
};

struct Ring {
    unsigned stage = 0, parity = 0;

    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// The row of a thread's upper or lower sums. Gathered rows are dealt out so that a warp's loads hit all banks.
INLINE int row_of(int thread, int lower) {
    const int warp = thread / 32, g = thread % 32 / 4;
    return GATHERED ? warp / 2 * 32 + g / 4 * 16 + warp % 2 * 8 + lower * 4 + g % 4 : warp * 16 + lower * 8 + g;
}

// The copy engine's coordinates of the box that starts `shift` into a piece.
template <class Side>
INLINE Pack<int, 5> corner(unsigned piece, int shift, unsigned step, unsigned batch) {
    return Side::coordinates(piece % Side::PIECES * Side::LENGTH + shift, piece / Side::PIECES,
                             step % Depth::PIECES * Depth::LENGTH, step / Depth::PIECES, batch);
}

INLINE void produce(Shared& shared, const TensorMap& a, const TensorMap& b) {
    Ring ring;
    for (unsigned number = blockIdx.x; number < TILES; number += gridDim.x) {
        const Tile tile(number);
        const bool fetches_columns = !RESIDENT || number == blockIdx.x;
#pragma unroll 1
        for (unsigned step = tile.first_step; step < tile.first_step + tile.steps; step++, ring.advance()) {
            Gate& full = shared.full[ring.stage];
            shared.empty[ring.stage].await(ring.parity ^ 1);
            full.arrive_expecting(2 * PANEL_BYTES + (fetches_columns ? COLUMN_BYTES : 0));
            UNROLL for (int group = 0; group < 2; group++) {
                UNROLL for (int first = 0; first < 64; first += Rows::BOX) {
                    copy_box(shared.a[ring.stage][group] + first * LINE, a, corner<Rows>(2 * tile.row + group, first, step, tile.batch), full);
                }
            }
            if (!fetches_columns) continue;
            UNROLL for (int first = 0; first < COLUMNS; first += Columns::BOX) {
                char* to = shared.b[RESIDENT ? step : ring.stage] + first * LINE;
                const auto from = corner<Columns>(tile.column, first, step, tile.batch);
                if constexpr (PAIRED) share_box(first / Columns::BOX % 2, to, b, from, full);
                else copy_box(to, b, from, full);
            }
        }
    }
}

INLINE void multiply(float (&sums)[COLUMNS / 2], Shared& shared, Ring& ring, int group, unsigned steps) {
    // Each warp says that it has done with a slot, to every block that fills it.
    const auto release = [&](unsigned stage) {
        if (PAIRED && threadIdx.x % 32 < 2) shared.empty[stage].arrive_in(threadIdx.x % 32);
        if (!PAIRED && threadIdx.x % 32 == 0) shared.empty[stage].arrive();
    };
    const auto start = [&](float (&to)[COLUMNS / 2], unsigned step, bool adds) {
        const Lines a(shared.a[ring.stage][group]), b(shared.b[RESIDENT ? step : ring.stage]);
        shared.full[ring.stage].await(ring.parity);
        Pack<float, 4> factors[4];
        UNROLL for (int e = 0; e < 16 * GATHERED; e++) {
            const int row = row_of(threadIdx.x % 128, e % 2), depth = e / 2 * 4 + threadIdx.x % 4;
            const char* line = shared.a[ring.stage][group] + (row / 32 * 32 + depth) * LINE;
            factors[e / 4].at[e % 4] = *reinterpret_cast<const float*>(line + (row % 32 * 4 ^ depth % 8 * 16));
        }
        UNROLL for (int part = 0; part < 4 * GATHERED; part++) pin(factors[part].at);
        begin_products();
        UNROLL for (int part = 0; part < 4; part++) {
            const Lines columns = b + part * (Columns::DEPTH_MAJOR ? 32 : 16 * LINE);
            if constexpr (GATHERED) warpgroup_product(to, factors[part], columns, adds || part > 0);
            else warpgroup_product(to, a + part * (Rows::DEPTH_MAJOR ? 32 : 16 * LINE), columns, adds || part > 0);
        }
        commit_products();
    };
    if constexpr (SHORT_SUMS) {
        float partial[COLUMNS / 2];
        UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums[i] = 0;
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++, ring.advance()) {
            pin(partial);
            start(partial, step, false);
            await_products<0>();
            pin(partial);
            release(ring.stage);
            UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums[i] += partial[i];
        }
    } else {
        unsigned previous = 0;
        pin(sums);
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++, ring.advance()) {
            start(sums, step, step > 0);
            // The next step's factors go to the registers that this one reads.
            await_products<GATHERED ? 0 : 1>();
            if (GATHERED || step > 0) release(GATHERED ? ring.stage : previous);
            previous = ring.stage;
        }
        await_products<0>();
        pin(sums);
        if (!GATHERED) release(previous);
    }
}

template <class Side>
INLINE Offset place(unsigned piece, int index) {
    const unsigned along = piece % Side::PIECES * Side::LENGTH + index;
    const bool inside = piece < Side::COUNT && index < Side::LENGTH && along < Side::RUN;
    return inside ? Side::offset(piece / Side::PIECES * Side::RUN + along) : -1;
}

// Threads stand side by side along the output's faster direction, and each writes VECTOR elements at a time.
INLINE void write_tile(const float (&sums)[COLUMNS / 2], Outlet& outlet, const Tile& tile, int group, Element* out, Scalars scalars) {
    constexpr int ACROSS = FAST / VECTOR, DOWN = 128 / ACROSS;
    const int thread = threadIdx.x % 128, column = thread % 4 * 2;
    const int fast = thread % ACROSS * VECTOR, slow = thread / ACROSS;
    const auto result = [&](int i) { return convert<Result>(SPLITS > 1 ? sums[i] : scalars.get<float>(0) * sums[i]); };
    out += batch_offset(tile.batch) + Offset(tile.split) * SPLIT_STRIDE;
    UNROLL for (int first = 0; first < COLUMNS; first += CHUNK) {
        sync_warpgroup(group);
        if (first == 0) {
            if (thread < 64) outlet.places[thread] = place<Rows>(2 * tile.row + group, thread);
            for (int index = thread; index < CHUNKED; index += 128) outlet.places[64 + index] = place<Columns>(tile.column, index);
        }
        UNROLL for (int i = first / 2; i < (first + CHUNK) / 2 && i < COLUMNS / 2; i += 2) {
            const int own_row = row_of(thread, i / 2 % 2), own_column = column + i / 4 * 8 - first;
            Result* to = outlet.staged + (ALONG_ROWS ? own_column * PITCH + own_row : own_row * PITCH + own_column);
            scatter<!ALONG_ROWS>(to, PITCH, Pack<Result, 2>{result(i), result(i + 1)});
        }
        sync_warpgroup(group);
        const Offset *rows = outlet.places, *columns = outlet.places + 64 + first, across = (ALONG_ROWS ? rows : columns)[fast];
        if (across < 0) continue;
#pragma unroll 8
        for (int line = 0; line < SLOW; line += DOWN) {
            const Offset down = (ALONG_ROWS ? columns : rows)[line + slow];
            const auto results = load<VECTOR>(outlet.staged + (line + slow) * PITCH + fast);
            if (down >= 0) write<ACCUMULATE>(out + across + down, results, scalars.get<Result>(1));
        }
    }
}

KERNEL(384, 1) CLUSTER run(IN_PLACE const TensorMap a, IN_PLACE const TensorMap b, Element* out, Scalars scalars) {
    // The swizzle repeats every 1024 bytes of the address.
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory() + -shared_address(shared_memory()) % 1024);
    const int group = __shfl_sync(~0u, int(threadIdx.x / 128), 0);
    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].open(1);
        shared.empty[threadIdx.x].open(PAIRED ? 16 : 8);
        publish_gates();
    }
    if (threadIdx.x == 256) prefetch_map(a), prefetch_map(b);
    if constexpr (PAIRED) sync_pair();
    else __syncthreads();
    // These blocks leave no room for others, so those of the next kernel cannot crowd together.
    follow_previous_kernel<FILLS_CARD>();
    // A block stays until its partner, which writes to its gates, has ended too.
    if (group == 2) {
        keep_registers<40>();
        if (threadIdx.x % 128 == 0) produce(shared, a, b);
        __syncwarp();
        if constexpr (PAIRED) sync_pair();
    } else {
        take_registers<232>();
        Ring ring;
        for (unsigned number = blockIdx.x; number < TILES; number += gridDim.x) {
            const Tile tile(number);
            float sums[COLUMNS / 2];
            multiply(sums, shared, ring, group, tile.steps);
            write_tile(sums, shared.outlets[group], tile, group, out, scalars);
        }
        if constexpr (PAIRED) sync_pair();
    }
}
