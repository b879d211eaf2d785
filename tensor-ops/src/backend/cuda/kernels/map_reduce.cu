// Evaluates an expression at every point, then stores or sums it: element-wise operations,
// permutations, reductions and dot products.
//
// Threads walk each tile in the order of the leading operand. An input that lies in another order
// is STAGED: read in its own order into shared memory, and picked up from there.
//
// Sums are repeatable, since their order is fixed: each thread adds up its own points, then the
// block adds up its threads. With SPLITS > 1, blocks share a long sum and write partial results,
// which a second launch adds up. A LONG sum adds up each step's points apart, which rounds less.
//
// problem.h numbers the operands with INPUTS(X) and OUTPUTS(X), and its EXPRESSION defines each
// value##n from `scalars`, and from the values that each reader##n and output##n holds.

#include "functions.cuh"

// How an output joins two partial results, and the bits of the double that it starts from.
#define REDUCTION(function, bits)                                                       \
    static INLINE Compute join(Compute x, Compute y) { return op::function(x, y); }     \
    static INLINE Compute identity() { return constant<Compute>(bits); }

#include "tile.cuh"

constexpr int VECTOR = Lead::VECTOR, PASSES = Lead::PASSES;
constexpr bool LONG = STEPS / SPLITS > 4;

template <class Strided>
struct Input {
    using T = typename Strided::Element;
    Pack<T, VECTOR> held[PASSES];

    static INLINE T* staged() { return reinterpret_cast<T*>(shared_memory() + Strided::SHARED_START); }

    static INLINE void stage(const T* tensor, unsigned tile, unsigned step) {
        if constexpr (Strided::STAGED) fetch<typename Strided::OwnOrder>(staged(), tensor, tile, step);
    }

    INLINE void read(const T* tensor, unsigned tile, unsigned step) {
        const Walk<Strided> walk(tile, step);
        tensor += walk.global_base;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const auto place = walk.at(pass);
            if (!place.in_box || !place.in_tensor) continue;
            if constexpr (Strided::STAGED) held[pass] = gather<VECTOR, false>(staged() + place.shared, Strided::axis(0).shared);
            else held[pass] = gather<VECTOR, Strided::PACKED>(tensor + place.global, Offset(Strided::axis(0).stride));
        }
    }
};

template <class Strided, class T>
INLINE T with_beta(Compute value, const T& old, const Scalars& scalars) {
    if constexpr (Strided::BETA >= 0) value = op::add(value, scale(scalars.get<Compute>(Strided::BETA), convert<Compute>(old)));
    return convert<T>(value);
}

template <class Strided, bool SUMMED = Strided::SUMMED>
struct Output;

// An output with an element for every point.
template <class Strided>
struct Output<Strided, false> : Input<Strided> {
    using T = typename Strided::Element;
    Offset base;

    INLINE void start_step(const T* tensor, unsigned tile, unsigned step) {
        base = Walk<Strided>(tile, step).global_base;
        if constexpr (Strided::READ) this->read(tensor, tile, step);
    }

    INLINE void take(int pass, int lane, Compute value, const Scalars& scalars) {
        this->held[pass].at[lane] = with_beta<Strided>(value, this->held[pass].at[lane], scalars);
    }

    INLINE void end_pass(T* tensor, int pass) {
        scatter<Strided::PACKED>(tensor + base + Offset(Strided::pass(pass).global), Offset(Strided::axis(0).stride), this->held[pass]);
    }

    INLINE void end_step() {}
    INLINE void finish(T*, unsigned, unsigned, const Scalars&) {}
};

// An output that sums, or reduces in another way. Passes that differ only along summed modes share their registers.
template <class Strided>
struct Output<Strided, true> {
    using T = typename Strided::Element;
    Pack<Compute, VECTOR> sums[PASSES], recent[PASSES];

    static INLINE void clear(Pack<Compute, VECTOR> (&totals)[PASSES]) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            UNROLL for (int lane = 0; lane < VECTOR; lane++) totals[pass].at[lane] = Strided::identity();
        }
    }

    INLINE Output() { clear(sums); }

    INLINE void start_step(const T*, unsigned, unsigned) { clear(recent); }

    INLINE void take(int pass, int lane, Compute value, const Scalars&) {
        Compute& sum = (LONG ? recent : sums)[Lead::pass(pass).home].at[lane];
        sum = Strided::join(sum, value);
    }

    INLINE void end_pass(T*, int) {}

    INLINE void end_step() {
        UNROLL for (int pass = 0; pass < PASSES * LONG; pass++) {
            if (Lead::pass(pass).home != pass) continue;
            UNROLL for (int lane = 0; lane < VECTOR; lane++) sums[pass].at[lane] = Strided::join(sums[pass].at[lane], recent[pass].at[lane]);
        }
    }

    // Lead's shared strides put the PARTIALS of each element in one row, which TEAM lanes add up.
    INLINE void finish(T* tensor, unsigned tile, unsigned split, const Scalars& scalars) {
        using Kept = Flat<typename Strided::Kept>;
        Compute* partials = reinterpret_cast<Compute*>(shared_memory());
        const Walk<Lead> walk(tile, 0);
        __syncthreads();
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const auto place = walk.at(pass);
            if (Lead::pass(pass).home == pass && place.in_box) scatter<false>(partials + place.shared, Lead::axis(0).shared, sums[pass]);
        }
        __syncthreads();
        tensor += Strided::ORIGIN + Offset(split) * SPLIT_STRIDE + Kept::corner(tile);
        for (int first = 0; first < KEPT; first += THREADS / TEAM) {
            const int element = first + threadIdx.x / TEAM, member = threadIdx.x % TEAM;
            Compute sum = Strided::identity();
            if (element < KEPT) {
                for (int p = member; p < PARTIALS; p += TEAM) sum = Strided::join(sum, partials[element * PARTIALS_PITCH + p]);
            }
            UNROLL for (int mask = 1; mask < TEAM; mask *= 2) sum = Strided::join(sum, exchange(sum, mask));
            if (member == 0 && element < KEPT && Kept::in_tensor(element, tile)) {
                T& to = tensor[Kept::template offset<true>(element)];
                to = with_beta<Strided>(sum, to, scalars);
            }
        }
    }
};

#define INPUT_PARAMETER(n) const In##n::Element* in##n,
#define OUTPUT_PARAMETER(n) Out##n::Element* out##n,
#define DECLARE_OUTPUT(n) Output<Out##n> output##n;
#define STAGE(n) Input<In##n>::stage(in##n, tile, step);
#define READ(n) Input<In##n> reader##n; reader##n.read(in##n, tile, step);
#define START_STEP(n) output##n.start_step(out##n, tile, step);
#define TAKE(n) output##n.take(pass, lane, value##n, scalars);
#define END_PASS(n) output##n.end_pass(out##n, pass);
#define END_STEP(n) output##n.end_step();
#define FINISH(n) output##n.finish(out##n, tile, split, scalars);

KERNEL(THREADS, BLOCKS_PER_MULTIPROCESSOR)
run(INPUTS(INPUT_PARAMETER) OUTPUTS(OUTPUT_PARAMETER) Scalars scalars) {
    const unsigned tile = SPLITS == 1 ? blockIdx.x : blockIdx.x % TILES;
    const unsigned split = SPLITS == 1 ? 0 : blockIdx.x / TILES;
    OUTPUTS(DECLARE_OUTPUT)
    follow_previous_kernel<BRIEF>();
    // Splits take turns along the sum, so that blocks running together read neighbouring memory.
#pragma unroll 1
    for (unsigned step = split; step < STEPS; step += SPLITS) {
        if (STAGING && step != split) __syncthreads();
        INPUTS(STAGE)
        if (STAGING) __syncthreads();
        INPUTS(READ)
        OUTPUTS(START_STEP)
        const Walk<Lead> walk(tile, step);
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const auto place = walk.at(pass);
            if (!place.in_box || !place.in_tensor) continue;
            UNROLL for (int lane = 0; lane < VECTOR; lane++) {
                EXPRESSION
                OUTPUTS(TAKE)
            }
            OUTPUTS(END_PASS)
        }
        OUTPUTS(END_STEP)
    }
    OUTPUTS(FINISH)
}
