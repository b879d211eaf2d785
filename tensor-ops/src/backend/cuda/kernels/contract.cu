// out = alpha * sum(a * b) + beta * out, for any strides and extents.
//
// A tile spans several modes, so that every large tensor is touched in long runs. In shared memory
// it is a batch of matrices: Rows are the modes of `a` alone, Columns those of `b` alone, and the
// summed modes are the depth. Boxes of `a` and `b` pass through a ring of STAGES slots. A
// PERSISTENT block works through many tiles, and keeps the ring full from one to the next. With
// SPLITS > 1, blocks share a long sum and write partial results for a reduction to add up.

#include "factors.cuh"
#include "realign.cuh"
#if TENSOR_CORES
#include "tensor_cores.cuh"
#else
#include "fma.cuh"
#endif

// An input's slots in shared memory. A RESIDENT input is the same for all of a block's tiles, so
// it has a slot for each step and is fetched once.
template <class Strided>
struct Slots {
    using T = typename Strided::Element;

    static INLINE T* slot(int index) {
        return reinterpret_cast<T*>(shared_memory() + Strided::SHARED_START) + index * Strided::SLOT_PITCH;
    }

    static INLINE T* of(int stage, unsigned step) { return slot(Strided::RESIDENT ? step : stage); }

    static INLINE void fetch_if_resident(const T* tensor, unsigned tile) {
        if constexpr (Strided::RESIDENT) {
#pragma unroll 1
            for (unsigned step = 0; step < STEPS; step++) fetch<Strided>(slot(step), tensor, tile, step);
        }
    }

    // The engines work in whole units of depth. No fetch writes the excess, so it stays zero.
    static INLINE void clear_excess_depth() {
        constexpr int EXCESS = PADDED_DEPTH - DEPTH, LINES = Strided::SLOTS * Batches::SIZE * Strided::FREE;
        if constexpr (EXCESS > 0) {
            for (unsigned line = threadIdx.x; line < LINES; line += THREADS) {
                const unsigned matrix = line / Strided::FREE;
                T* to = slot(matrix / Batches::SIZE) + matrix % Batches::SIZE * Strided::BATCH_PITCH +
                        line % Strided::FREE * Strided::FREE_PITCH;
                UNROLL for (int k = DEPTH; k < PADDED_DEPTH; k++) to[k * Strided::DEPTH_PITCH] = T{};
            }
        }
    }
};

// Where a thread's rows, columns or batch item go in the output's tile.
template <class Group, int COUNT, bool GLOBAL>
struct Destinations {
    Offset base, offsets[COUNT];
    bool valid[COUNT];

    template <class Shift>
    INLINE Destinations(int first, Shift shift, unsigned tile) {
        const auto offset = [](int index) { return Flat<Group>::template offset<GLOBAL>(index); };
        // SEPARABLE says that adding a shift never carries between modes, so the offsets are constants.
        base = Group::SEPARABLE ? offset(first) : 0;
        UNROLL for (int i = 0; i < COUNT; i++) {
            const int index = first + shift(i);
            offsets[i] = offset(Group::SEPARABLE ? shift(i) : index);
            valid[i] = (!Group::PADDED || index < Group::SIZE) && (!GLOBAL || Flat<Group>::in_tensor(index, tile));
        }
    }
};

// Calls emit(destination, pack) for each run of this thread's sums that belongs to the output's tile.
template <class T, bool GLOBAL, class Element, class Emit>
INLINE void for_each_sum(const Engine& engine, Element* corner, unsigned tile, Emit emit) {
    const Destinations<Batches, 1, GLOBAL> batch(engine.batch, [](int) { return 0; }, tile);
    const Destinations<Rows, ROWS, GLOBAL> rows(engine.first_row, [](int i) { return Engine::row(i); }, tile);
    const Destinations<Columns, COLUMNS, GLOBAL> columns(engine.first_column, [](int j) { return Engine::column(j); }, tile);
    corner += batch.offsets[0] + rows.base + columns.base;
    UNROLL for (int i = 0; i < ROWS; i += Rows::PACK) {
        UNROLL for (int j = 0; j < COLUMNS; j += Columns::PACK) {
            Pack<T, Rows::PACK * Columns::PACK> pack;
            UNROLL for (int e = 0; e < Rows::PACK * Columns::PACK; e++) {
                pack.at[e] = convert<T>(engine.sums[i + e % Rows::PACK][j + e / Rows::PACK]);
            }
            if (batch.valid[0] && rows.valid[i] && columns.valid[j]) {
                emit(corner + rows.offsets[i] + columns.offsets[j], pack);
            }
        }
    }
}

// Sums go out straight from the registers, or through shared memory to reach the output's order.
template <class Target>
INLINE void write_tile(const Engine& engine, typename Target::Element* out, Result beta, unsigned tile) {
    if constexpr (!STAGE_OUTPUT) {
        out += Target::ORIGIN + Flat<Batches>::corner(tile) + Flat<Rows>::corner(tile) + Flat<Columns>::corner(tile);
        for_each_sum<Result, true>(engine, out, tile, [&](auto* to, auto pack) { write<ACCUMULATE>(to, pack, beta); });
    } else {
        Result* staged = reinterpret_cast<Result*>(shared_memory() + Target::SHARED_START);
        // A block with one tile stages it over its slots, which other warps may still be reading.
        if (!PERSISTENT) __syncthreads();
        const auto stage = [&](int shift) {
            for_each_sum<Result, false>(engine, staged + shift, tile, [](auto* to, auto pack) { store(to, pack); });
            __syncthreads();
        };
        if constexpr (Target::REALIGNED) {
            const RunBox<Target> box(tile);
            stage(box.shift());
            box.write(out, staged);
        } else {
            stage(0);
            const Walk<Target> walk(tile, 0);
            out += walk.global_base;
            UNROLL for (int pass = 0; pass < Target::PASSES; pass++) {
                const auto place = walk.at(pass);
                if (place.in_box && place.in_tensor) {
                    write<ACCUMULATE>(out + place.global, gather<Target::VECTOR, Target::PACKED>(staged + place.shared, Target::axis(0).shared), beta);
                }
            }
        }
    }
}

// A long sum starts from zero again every BLOCK_STEPS, so that its rounding grows with the blocks and
// not with the terms. The total so far waits in local memory, since the registers are taken.
struct EarlierSums {
    static constexpr int PARTS = sizeof(Sum) / sizeof(SumPart), COUNT = ROWS * COLUMNS * PARTS;
    volatile SumPart parts[COUNT];

    static INLINE SumPart& part(Engine& engine, int e) {
        return reinterpret_cast<SumPart*>(&engine.sums[e / PARTS / COLUMNS][e / PARTS % COLUMNS])[e % PARTS];
    }

    INLINE void add_to(Engine& engine) {
        UNROLL for (int e = 0; e < COUNT; e++) part(engine, e) += parts[e];
    }

    INLINE void take_from(Engine& engine) {
        UNROLL for (int e = 0; e < COUNT; e++) parts[e] = part(engine, e), part(engine, e) = 0;
    }
};

KERNEL(THREADS, BLOCKS_PER_MULTIPROCESSOR)
run(const A::Element* a, const B::Element* b, Out::Element* out, Scalars scalars) {
    const unsigned first_tile = SPLITS == 1 ? blockIdx.x : blockIdx.x % TILES;
    const unsigned split = SPLITS == 1 ? 0 : blockIdx.x / TILES;
    const unsigned first_step = split * STEPS_PER_SPLIT;
    const unsigned steps = SPLITS > 1 && split == SPLITS - 1 ? STEPS - first_step : STEPS_PER_SPLIT;
    out += Offset(split) * SPLIT_STRIDE;

    unsigned next_tile = first_tile, next_step = 0;
    int next_stage = 0;
    const auto fetch_next = [&] {
        if (PERSISTENT ? next_tile < TILES : next_step < steps) {
            if constexpr (!A::RESIDENT) fetch<A>(Slots<A>::slot(next_stage), a, next_tile, first_step + next_step);
            if constexpr (!B::RESIDENT) fetch<B>(Slots<B>::slot(next_stage), b, next_tile, first_step + next_step);
            next_stage = next_stage + 1 == STAGES ? 0 : next_stage + 1;
            if (++next_step == steps && PERSISTENT) {
                next_step = 0;
                next_tile += gridDim.x;
            }
        }
        commit_copies();
    };
    follow_previous_kernel<BRIEF>();
    Slots<A>::fetch_if_resident(a, first_tile);
    Slots<B>::fetch_if_resident(b, first_tile);
#pragma unroll 1
    for (int ahead = 0; ahead < STAGES - 1; ahead++) fetch_next();
    Slots<A>::clear_excess_depth();
    Slots<B>::clear_excess_depth();

    Engine engine;
    int stage = 0;
    unsigned tile = first_tile;
    do {
        UNROLL for (int e = 0; e < ROWS * COLUMNS; e++) engine.sums[e / COLUMNS][e % COLUMNS] = Sum{};
        EarlierSums earlier;
        for (unsigned step = 0;;) {
            const unsigned first = step, end = IN_BLOCKS && step + BLOCK_STEPS < steps ? step + BLOCK_STEPS : steps;
#pragma unroll 1
            for (; step < end; step++) {
                await_copies<STAGES - 2>();
                // After this, the current slot is full and the previous one is free.
                __syncthreads();
                if (PERSISTENT || STEPS_PER_SPLIT >= STAGES) fetch_next();
                else commit_copies();
                engine.multiply(Slots<A>::of(stage, step), Slots<B>::of(stage, step));
                stage = stage + 1 == STAGES ? 0 : stage + 1;
            }
            if (IN_BLOCKS && first > 0) earlier.add_to(engine);
            if (!IN_BLOCKS || end == steps) break;
            earlier.take_from(engine);
        }
        if constexpr (SPLITS == 1) scale_sums<IN_ORDER>(engine.sums, scalars.get<Sum>(0));
        write_tile<Out>(engine, out, scalars.get<Result>(1), tile);
        tile += gridDim.x;
    } while (PERSISTENT && tile < TILES);
}
