// out = alpha * sum(a * b) + beta * out, with extents and strides as arguments.
//
// The modes are flattened into rows, columns, a batch and a depth. A block tabulates the offsets of
// its tile in shared memory, and then multiplies with the engines of contract.cu, in order of depth.
// When blocks split the depth they write partial sums, and a second launch adds those up.
//
// generate/product/any_shape.rs has the same constants and structures. PART is a sum's real type.
//
// module product_f16_half_32: ELEMENT=F16 PART=float TENSOR_CORES=1 TILE=32
// module product_f16_half_64: ELEMENT=F16 PART=float TENSOR_CORES=1 TILE=64
// module product_bf16_half_32: ELEMENT=Bf16 PART=float TENSOR_CORES=1 TILE=32
// module product_bf16_half_64: ELEMENT=Bf16 PART=float TENSOR_CORES=1 TILE=64
// module product_f32_fma_32: ELEMENT=float PART=float TENSOR_CORES=0 TILE=32
// module product_f32_fma_64: ELEMENT=float PART=float TENSOR_CORES=0 TILE=64
// module product_f32_tf32_32: ELEMENT=float PART=float TENSOR_CORES=1 TILE=32
// module product_f32_tf32_64: ELEMENT=float PART=float TENSOR_CORES=1 TILE=64
// module product_f32_f64_32: ELEMENT=float PART=double TENSOR_CORES=1 TILE=32
// module product_f32_f64_64: ELEMENT=float PART=double TENSOR_CORES=1 TILE=64
// module product_f64_f64_32: ELEMENT=double PART=double TENSOR_CORES=1 TILE=32
// module product_f64_f64_64: ELEMENT=double PART=double TENSOR_CORES=1 TILE=64
// module product_c64_tf32_32: ELEMENT=Complex<float> PART=float TENSOR_CORES=1 TILE=32
// module product_c64_tf32_64: ELEMENT=Complex<float> PART=float TENSOR_CORES=1 TILE=64
// module product_c64_f64_32: ELEMENT=Complex<float> PART=double TENSOR_CORES=1 TILE=32
// module product_c64_f64_64: ELEMENT=Complex<float> PART=double TENSOR_CORES=1 TILE=64
// module product_c128_f64_32: ELEMENT=Complex<double> PART=double TENSOR_CORES=1 TILE=32
// module product_c128_f64_64: ELEMENT=Complex<double> PART=double TENSOR_CORES=1 TILE=64

#include "factors.cuh"

template <class T> struct Types { using Sum = PART; using Compute = float; };
template <> struct Types<double> { using Sum = double; using Compute = double; };
template <class R> struct Types<Complex<R>> { using Sum = Complex<PART>; using Compute = Complex<R>; };

using Element = ELEMENT;
using SumPart = PART;
using Sum = Types<Element>::Sum;
using Compute = Types<Element>::Compute;

constexpr int THREADS = 128, STAGES = 3;
constexpr int DEPTH = sizeof(Element) == 2 ? 32 : (sizeof(Element) == 16 ? 512 : 1024) / TILE;
// The engine multiplies this much depth at a time.
constexpr int PADDED_DEPTH = sizeof(Element) == 2 ? 16 : 8, DEPTH_UNIT = 4, DEPTH_UNROLL = 1;
constexpr int PITCH = DEPTH + PADDED_DEPTH / 2, COPIES = TILE * DEPTH / THREADS;
constexpr int ROWS = TILE / 16, COLUMNS = TILE / 8;
constexpr bool CROSSED = false;

struct A {
    using Element = ::Element;
    static constexpr bool CONJUGATE = false, DEPTH_MAJOR = true;
    static constexpr int BATCH_PITCH = 0, FREE_PITCH = PITCH, DEPTH_PITCH = 1;
};
using B = A;
struct Rows { static constexpr int UNITS = TENSOR_CORES ? 2 : 16, RUN = 1; };
struct Columns { static constexpr int UNITS = TENSOR_CORES ? 2 : 8, RUN = 1; };
struct Batches { static constexpr int SIZE = 1, PADDED = false; };

#if TENSOR_CORES
#include "tensor_cores.cuh"
#else
#include "fma.cuh"
#endif

// Arrays of three are for `a`, `b` and `out`. Offsets wrap around, so strides can be negative.
struct Mode { unsigned extent, multiplier, shift, weight, strides[3]; };

// A mode may be cut in two. An index then overhangs it if its weighted digits reach the limit.
struct Group { unsigned first, end, size, limit, origins[3]; };

struct Shape {
    Group sides[2], batch, depth;
    unsigned tiles[2], columns_first, splits, split_depth;
    unsigned team;  // zero, but in the launch that adds partial sums
    unsigned depth_major[2], conjugate[2], accumulate, brief;
    Mode modes[36];
};

// All are negative outside the tensors.
struct Offsets { int at[3]; };

INLINE Offsets locate(const Shape& shape, const Group& group, unsigned index) {
    unsigned offsets[3] = {group.origins[0], group.origins[1], group.origins[2]}, weight = 0;
    const bool inside = index < group.size;
#pragma unroll 1
    for (unsigned m = group.first; m < group.end; m++) {
        const Mode& mode = shape.modes[m];
        const unsigned rest = __umulhi(index, mode.multiplier) >> mode.shift, digit = index - rest * mode.extent;
        UNROLL for (int t = 0; t < 3; t++) offsets[t] += digit * mode.strides[t];
        weight += digit * mode.weight;
        index = rest;
    }
    return inside && weight < group.limit ? Offsets{{int(offsets[0]), int(offsets[1]), int(offsets[2])}} : Offsets{{-1, -1, -1}};
}

// For each side: its rows or columns in its input and in the output, and a ring of depths.
struct Shared {
    int lines[2][TILE], targets[2][TILE], depths[2][2 * THREADS];
    Element slots[STAGES][2][TILE * PITCH];
};

// Calls visit(number, line, depth) for this thread's elements of a slot. Lanes follow the input's fast direction.
template <class Visit>
INLINE void for_each_copy(bool depth_major, Visit visit) {
    constexpr unsigned LINES = THREADS / DEPTH, DEPTHS = THREADS / TILE;
    if (depth_major) {
        UNROLL for (int e = 0; e < COPIES; e++) visit(e, int(threadIdx.x / DEPTH) + e * int(LINES), int(threadIdx.x % DEPTH));
    } else {
        UNROLL for (int e = 0; e < COPIES; e++) visit(e, int(threadIdx.x / DEPTHS), int(threadIdx.x % DEPTHS) + e * int(DEPTHS));
    }
}

template <class T>
INLINE void fetch(T* slot, const T* tensor, const int* lines, const int* depths, bool depth_major) {
    T held[COPIES];
    for_each_copy(depth_major, [&](int e, int line, int depth) {
        const int x = lines[line], y = depths[depth];
        const T* from = tensor + (unsigned(x) + unsigned(y));
        if constexpr (sizeof(T) == 2) held[e] = (x | y) >= 0 ? *from : T{};
        else copy_async<sizeof(T)>(slot + line * PITCH + depth, from, (x | y) >= 0);
    });
    if constexpr (sizeof(T) == 2) for_each_copy(depth_major, [&](int e, int line, int depth) { slot[line * PITCH + depth] = held[e]; });
}

template <class T>
INLINE void conjugate(T* slot, bool depth_major) {
    if constexpr (is_complex<T>) {
        for_each_copy(depth_major, [&](int, int line, int depth) { slot[line * PITCH + depth].im *= -1; });
    }
}

INLINE void follow(const Shape& shape) {
    if (shape.brief) follow_previous_kernel<true>();
    else follow_previous_kernel<false>();
}

// Writes N scaled sums of one row, with the arithmetic of contract.cu.
template <int N>
INLINE void write(Element* out, int row, const int (&columns)[N], const Sum (&sums)[N], bool accumulate, const Scalars& scalars) {
    Compute results[N];
    UNROLL for (int j = 0; j < N; j++) results[j] = convert<Compute>(sums[j]);
    if (row < 0) return;
    out += row;
    if (accumulate) {
        UNROLL for (int j = 0; j < N; j++) {
            add_scaled(results[j], scalars.get<Compute>(1), convert<Compute>(columns[j] >= 0 ? out[columns[j]] : Element{}));
        }
    }
    UNROLL for (int j = 0; j < N; j++) {
        if (columns[j] >= 0) out[columns[j]] = convert<Element>(results[j]);
    }
}

// A team of lanes adds up the partial sums of one element.
INLINE void add_partials(const Sum* partials, Element* out, const Shape& shape, const Scalars& scalars) {
    const unsigned rows = shape.sides[0].size, columns = shape.sides[1].size, elements = rows * columns * shape.batch.size;
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x, element = thread / shape.team, member = thread % shape.team;
    const int row = locate(shape, shape.sides[0], element % rows).at[2], column = locate(shape, shape.sides[1], element / rows % columns).at[2];
    const int item = locate(shape, shape.batch, element / rows / columns).at[2];
    const unsigned splits = (row | column | item) >= 0 ? shape.splits : 0;
    follow(shape);
    Sum sum = {};
#pragma unroll 1
    for (unsigned first = member; first < splits; first += 4 * shape.team) {
        Sum terms[4];
        UNROLL for (unsigned e = 0, split = first; e < 4; e++, split += shape.team) {
            terms[e] = split < splits ? partials[split * elements + element] : Sum{};
        }
        sum = sum + ((terms[0] + terms[1]) + (terms[2] + terms[3]));
    }
#pragma unroll 1
    for (unsigned mask = 1; mask < shape.team; mask *= 2) sum = sum + exchange(sum, mask);
    Sum scaled[1][1] = {{sum}};
    scale_sums<true>(scaled, convert<Sum>(scalars.get<Compute>(0)));
    if (member == 0 && splits > 0) write(out + item, row, {column}, scaled[0], shape.accumulate, scalars);
}

KERNEL(THREADS, TILE == 32 ? 4 : sizeof(Sum) == 16 ? 2 : 3)
run(const Element* a, const Element* b, Element* out, Sum* partials, IN_PLACE const Shape shape, Scalars scalars) {
    // Only the small tile splits.
    if (TILE == 32 && shape.team > 0) return add_partials(partials, out, shape, scalars);
    const unsigned fast_tiles = shape.tiles[shape.columns_first], slow_tiles = shape.tiles[1 - shape.columns_first];
    const unsigned fast = blockIdx.x % fast_tiles, slow = blockIdx.x / fast_tiles % slow_tiles, matrix = blockIdx.x / fast_tiles / slow_tiles;
    const unsigned first_row = TILE * (shape.columns_first ? slow : fast), first_column = TILE * (shape.columns_first ? fast : slow);
    const bool split = TILE == 32 && shape.splits > 1;
    const unsigned first_depth = split ? matrix / shape.batch.size * shape.split_depth : 0;
    const unsigned left = shape.depth.size - first_depth, depth = left < shape.split_depth ? left : shape.split_depth;
    const int steps = (depth + DEPTH - 1) / DEPTH;

    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    if (const unsigned side = threadIdx.x / 64, line = threadIdx.x % 64; line < TILE) {
        const unsigned index = (side ? first_column : first_row) + line;
        const Offsets offsets = locate(shape, shape.sides[side], index);
        shared.lines[side][line] = side ? offsets.at[1] : offsets.at[0];
        shared.targets[side][line] = split && offsets.at[2] >= 0 ? index * (side ? shape.sides[0].size : 1) : offsets.at[2];
    }
    const auto tabulate_depths = [&](unsigned from) {
        const Offsets offsets = locate(shape, shape.depth, first_depth + from + threadIdx.x);
        UNROLL for (int side = 0; side < 2; side++) shared.depths[side][from % (2 * THREADS) + threadIdx.x] = offsets.at[side];
    };
    tabulate_depths(0);
    const Offsets item = locate(shape, shape.batch, split ? matrix % shape.batch.size : matrix);
    a += item.at[0];
    b += item.at[1];
    Engine engine;
    UNROLL for (int e = 0; e < ROWS * COLUMNS; e++) engine.sums[e / COLUMNS][e % COLUMNS] = Sum{};
    follow(shape);

    // The first rounds only fetch.
#pragma unroll 1
    for (int step = 1 - STAGES, stage = 1; step < steps; step++, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_copies<STAGES - 2>();
        if (is_complex<Element> && step >= 0) {
#pragma unroll 1
            for (int side = 0; side < 2; side++) {
                if (shape.conjugate[side]) conjugate(shared.slots[stage][side], shape.depth_major[side]);
            }
        }
        // After this, the current slot is full and the previous one is free.
        __syncthreads();
        if (const unsigned next = (step + STAGES - 1) * unsigned(DEPTH); next < depth) {
#pragma unroll 1
            for (int side = 0; side < 2; side++) {
                fetch(shared.slots[(stage == 0 ? STAGES : stage) - 1][side], side ? b : a, shared.lines[side],
                      shared.depths[side] + next % (2 * THREADS), shape.depth_major[side]);
            }
            if (next % THREADS == 0 && next + THREADS < depth) tabulate_depths(next + THREADS);
        }
        commit_copies();
        if (step < 0) continue;
        const unsigned rest = depth - step * DEPTH;
#pragma unroll(TILE == 32 ? 2 : 1)
        for (unsigned k = 0; k < DEPTH; k += PADDED_DEPTH) {
            if (k >= rest) break;
            engine.multiply(shared.slots[stage][0] + k, shared.slots[stage][1] + k);
        }
    }

    if (!split) scale_sums<true>(engine.sums, convert<Sum>(scalars.get<Compute>(0)));
    int columns[COLUMNS];
    UNROLL for (int j = 0; j < COLUMNS; j++) columns[j] = shared.targets[1][engine.first_column + Engine::column(j)];
    UNROLL for (int i = 0; i < ROWS; i++) {
        const int row = shared.targets[0][engine.first_row + Engine::row(i)];
        if (!split) write(out + item.at[2], row, columns, engine.sums[i], shape.accumulate, scalars);
        UNROLL for (int j = 0; j < COLUMNS; j++) {
            if (split && (row | columns[j]) >= 0) {
                partials[matrix * shape.sides[0].size * shape.sides[1].size + row + columns[j]] = engine.sums[i][j];
            }
        }
    }
}
