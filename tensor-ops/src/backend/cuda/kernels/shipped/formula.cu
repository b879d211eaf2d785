// Computes any formula, reduction, copy or cast from a program that comes as its parameter.
//
// The modes form two groups, X and Y, each with one flat index, and a block works on a tile of the
// two. It copies the inputs' tiles to slots in shared memory, each in the order that suits it, runs
// the instructions from slot to slot, and copies the outputs' slots back. A slot is rows of cells
// along X, and each thread computes the same few cells of every slot.
//
// Along a summed group a block takes tile after tile. Each thread reduces its own cells, and the
// block then joins its threads in a fixed order.
//
// The driver compiles a module when it is first used, so each has only a part of the code. HELD is
// the type of every value. The levels are those of its functions for f32, f64, complex64 and
// complex128. An integer is an i64 in the bits of a value's real part. The folder `interpret` has the same table, and writes the program.
//
// module formula_f32: HELD=float LEVEL_LIST=2,0,0,0 HALVES=false INTEGERS=false
// module formula_single: HELD=float LEVEL_LIST=3,0,0,0 HALVES=true INTEGERS=false
// module formula_f64: HELD=double LEVEL_LIST=0,2,0,0 HALVES=false INTEGERS=false
// module formula_real: HELD=double LEVEL_LIST=3,3,0,0 HALVES=true INTEGERS=false
// module formula_integer: HELD=double LEVEL_LIST=1,1,0,0 HALVES=true INTEGERS=true
// module formula_c64: HELD=Complex<float> LEVEL_LIST=2,0,2,0 HALVES=false INTEGERS=false
// module formula_c128: HELD=Complex<double> LEVEL_LIST=0,2,0,2 HALVES=false INTEGERS=false
// module formula_any: HELD=Complex<double> LEVEL_LIST=3,3,1,3 HALVES=true INTEGERS=true

#include "functions.cuh"

using T = HELD;
constexpr int LEVELS[] = {LEVEL_LIST};

#define ROLLED _Pragma("unroll 1")

using u16 = unsigned short;
using u64 = unsigned long long;

constexpr int LANES = 16 / sizeof(T);
template <class U> struct alignas(LANES * sizeof(U)) Cell { U at[LANES]; };

// Fields named `..._at` count bytes from the start of the program. A slot counts 16 bytes of shared memory.
struct Mode { u64 extent, reciprocal; };

struct Group {
    u64 extent;
    unsigned blocks, length;  // side by side in the grid, and of a tile
    u16 modes_at, modes;      // all but the last
    u16 summed, advance;      // how far a thread's next cell lies along it
};

// How an operand's bytes depend on a group's index.
struct Strides {
    long long last;
    u16 others_at;  // zero if the group is one run, with the stride `last`
    // A thread starts at (thread >> shift & mask) * width, and goes on by `step`.
    u16 group, shift, mask, width, step;
    u16 shared;  // the stride in a slot
    u16 length;  // zero, or what stands for the whole tile in a group along which the operand is constant
};

// A copy between a tile of an operand and a slot.
struct Move {
    u64 address;
    Strides outer, inner;
    u16 slot, bytes, table, unused;  // `table` is the slot of the inner offsets, if they are not one run
};

// An output that reduces. Its slot has a cell for each thread.
struct Total {
    u64 address;
    long long last;
    u16 others_at, slot, join, type, beta, unused[3];
};

// An argument is a slot, with a bit on top for each group along which it varies.
struct Instruction { unsigned char code, type; u16 to, x, y, z; };
constexpr int ALONG_X = 1 << 14, ALONG_Y = 1 << 15;

struct Header {
    Group groups[2];
    u64 split_bytes;  // between the partial results of blocks that share a sum
    u16 team_bits, cells, pitch;  // 2^team_bits threads stand along X; the cells of a thread and of a row
    u16 loads, moves, has_tables, brief;
    u16 totals_at, totals, instructions_at, instructions;
    u16 constants_at, constants;  // the constants are cells for the first slots
    u16 plain_sum, unused[6];
};  // The moves follow, loads first.

static_assert(sizeof(Header) == 96 && sizeof(Move) == 64 && sizeof(Total) == 32 && sizeof(Instruction) == 10);

// The lowest level that has each function, in real and in complex types. The order is that of UnaryOp and BinaryOp.
#define UNARIES(X)                                                                                              \
    X(negate, 1, 1) X(conjugate, 1, 1) X(real, 1, 1) X(imaginary, 1, 1) X(abs, 1, 1) X(abs_squared, 1, 1)       \
    X(sign, 1, 3) X(reciprocal, 1, 1) X(sqrt, 1, 3) X(exp, 2, 2) X(ln, 2, 3) X(sin, 3, 3) X(cos, 3, 3)          \
    X(tan, 3, 3) X(sinh, 3, 3) X(cosh, 3, 3) X(tanh, 2, 3) X(sigmoid, 2, 3) X(asin, 3, 4) X(acos, 3, 4)         \
    X(atan, 3, 4) X(relu, 1, 1) X(floor, 1, 1) X(ceil, 1, 1) X(expm1, 3, 4) X(log1p, 3, 4) X(erf, 3, 4) \
    X(gelu, 3, 4) X(gelu_tanh, 2, 4)
#define BINARIES(X)                                                                                             \
    X(add, 1, 1) X(subtract, 1, 1) X(multiply, 1, 1) X(divide, 1, 1) X(power, 3, 3) X(max, 1, 1) X(min, 1, 1)   \
    X(equal, 1, 1) X(not_equal, 1, 1) X(less, 1, 1) X(less_equal, 1, 1) X(greater, 1, 1) X(greater_equal, 1, 1) \
    X(remainder, 3, 4)
#define OF_BITS(X) X(bit_and) X(bit_or) X(bit_xor) X(shift_left) X(shift_right)

namespace code {
#define NAME(name, ...) name,
enum { widen, narrow, round, select, reduce, scale, UNARIES(NAME) BINARIES(NAME) OF_BITS(NAME) };
}

enum { TYPE_F16, TYPE_BF16, TYPE_F32, TYPE_F64, TYPE_C64, TYPE_C128, TYPE_I64, TYPE_I32, TYPE_U8, TYPE_BOOL, TYPE_E4M3, TYPE_E5M2, OF_INTEGER = 16 };
INLINE bool is_floating(int type) { return type < TYPE_I64 || type == TYPE_E4M3 || type == TYPE_E5M2; }
constexpr int OWN_TYPE = (is_complex<T> ? TYPE_C64 : TYPE_F32) + (sizeof(op::re(T{})) == 8);

// A reduction's terms are x, or x * y with OF_PRODUCTS, and are scaled by z with SCALED.
enum { SUM, PRODUCT, MAX, MIN, REAL_PRODUCT, INTEGRAL = 8, JOINS = 15, OF_PRODUCTS = 16, SCALED = 32 };

INLINE I64 whole(T x) { return __double_as_longlong(op::re(x)); }
INLINE T held(I64 x) { return convert<T>(__longlong_as_double(x)); }

// Calls `action` with an element of the type, which T can hold.
template <class Action>
INLINE void with_type(int type, Action action) {
    constexpr bool wide = OWN_TYPE == TYPE_F64 || OWN_TYPE == TYPE_C128;
    if constexpr (HALVES) {
        if (type == TYPE_F16) return action(F16{});
        if (type == TYPE_BF16) return action(Bf16{});
        if (type == TYPE_E4M3) return action(E4M3{});
        if (type == TYPE_E5M2) return action(E5M2{});
    }
    if constexpr (same<T, Complex<double>>) {
        if (type == TYPE_C64) return action(Complex<float>{});
        if (type == TYPE_F64) return action(double{});
    }
    if constexpr (wide || is_complex<T>) {
        if (type == TYPE_F32) return action(float{});
    }
    action(T{});
}

template <class Action>
INLINE void with_integer(int type, Action action) {
    if (type == TYPE_I64) action(I64{});
    else if (type == TYPE_I32) action(int{});
    else if (type == TYPE_U8) action(U8{});
    else action(Bool{});
}

template <class U>
INLINE U* in_slot(unsigned slot) { return reinterpret_cast<U*>(shared_memory() + 16 * slot); }

template <class U>
INLINE const U* in_program(const char* program, unsigned at) { return reinterpret_cast<const U*>(program + at); }

INLINE long long offset(const char* program, const Group& group, long long last, unsigned others_at, u64 index) {
    long long bytes = 0;
    ROLLED for (unsigned m = 0; others_at && m < group.modes; m++) {
        const Mode& mode = in_program<Mode>(program, group.modes_at)[m];
        const u64 rest = __umul64hi(index, mode.reciprocal) >> (63 - __clzll(mode.extent - 1));
        bytes += (long long)(index - rest * mode.extent) * in_program<long long>(program, others_at)[m];
        index = rest;
    }
    return bytes + (long long)index * last;
}

// Where a tile starts along each group, and how much of it lies inside the tensor.
struct Tile {
    u64 x, y;
    int width, height;

    INLINE u64 start(int group) const { return group ? y : x; }
    INLINE int length(const Strides& strides) const { return strides.length ? strides.length : strides.group ? height : width; }
};

INLINE int first_index(const Strides& strides) { return (threadIdx.x >> strides.shift & strides.mask) * strides.width; }

// Moves this thread's pieces along the inner group.
template <bool LOADS, int BYTES>
INLINE void move_pieces(const Move& move, char* global, char* shared, int first, int end) {
    using Piece = Bits<BYTES>;
    const int step = move.inner.step, shared_step = step * move.inner.shared;
    const long long global_step = step * move.inner.last, *table = in_slot<long long>(move.table);
    const bool listed = move.inner.others_at;
    long long linear = first * move.inner.last;
    shared += first * move.inner.shared;
    const auto next = [&](int index) {
        const long long bytes = listed ? table[index] : linear;
        linear += global_step;
        return reinterpret_cast<Piece*>(global + bytes);
    };
    if constexpr (LOADS && BYTES <= 2) {
        // No asynchronous copy is this small, so several loads are started before the first is awaited.
        constexpr int BATCH = 8;
        ROLLED for (int index = first; index < end; index += BATCH * step, shared += BATCH * shared_step) {
            decltype(Piece::half) pieces[BATCH] = {};
            UNROLL for (int i = 0; i < BATCH; i++) if (index + i * step < end) pieces[i] = next(index + i * step)->half;
            UNROLL for (int i = 0; i < BATCH; i++) if (index + i * step < end) reinterpret_cast<Piece*>(shared + i * shared_step)->half = pieces[i];
        }
    } else {
        ROLLED for (int index = first; index < end; index += step, shared += shared_step) {
            if constexpr (LOADS) copy_async<BYTES>(shared, next(index), true);
            else *next(index) = *reinterpret_cast<const Piece*>(shared);
        }
    }
}

template <bool LOADS>
INLINE void move_tile(const char* program, const Move& move, const Tile& tile) {
    const Strides &outer = move.outer, &inner = move.inner;
    const int first = first_index(inner), end = tile.length(inner), outer_end = tile.length(outer);
    if (first >= end) return;
    const u64 address = move.address + (inner.others_at ? 0 : tile.start(inner.group) * inner.last);
    const Group& group = in_program<Group>(program, 0)[outer.group];
    ROLLED for (int index = first_index(outer); index < outer_end; index += outer.step) {
        char* global = global_memory(address + offset(program, group, outer.last, outer.others_at, tile.start(outer.group) + index));
        char* shared = in_slot<char>(move.slot) + index * outer.shared;
        if (move.bytes == 16) move_pieces<LOADS, 16>(move, global, shared, first, end);
        else if (move.bytes == 8) move_pieces<LOADS, 8>(move, global, shared, first, end);
        else if (!HALVES || move.bytes == 4) move_pieces<LOADS, 4>(move, global, shared, first, end);
        else if (HALVES && move.bytes == 1) move_pieces<LOADS, 1>(move, global, shared, first, end);
        else if constexpr (HALVES) move_pieces<LOADS, 2>(move, global, shared, first, end);
    }
}

// Each move's table starts at another warp, so that they are filled side by side.
INLINE void fill_table(const char* program, const Move& move, const Tile& tile, unsigned turn) {
    const Strides& inner = move.inner;
    if (!inner.others_at) return;
    const Group& group = in_program<Group>(program, 0)[inner.group];
    ROLLED for (int index = (threadIdx.x - 64 * turn) & (blockDim.x - 1); index < tile.length(inner); index += blockDim.x) {
        in_slot<long long>(move.table)[index] = offset(program, group, inner.last, inner.others_at, tile.start(inner.group) + index);
    }
}

// A thread's first cell within a tile, and the way to its next ones.
struct Place { int x, y, dx, dy, pitch, cells; };

// Goes through a thread's cells of one slot.
template <class U>
struct Cursor {
    Cell<U>* cell;
    int step;

    INLINE Cursor(unsigned argument, const Place& place) {
        const int along_x = argument & ALONG_X ? 1 : 0, along_y = argument & ALONG_Y ? (along_x ? place.pitch : 1) : 0;
        cell = in_slot<Cell<U>>(argument % ALONG_X) + (place.x * along_x + place.y * along_y);
        step = place.dx * along_x + place.dy * along_y;
    }

    INLINE Cell<U>& next() {
        cell += step;
        return cell[-step];
    }
};

INLINE T identity(int join) {
    constexpr I64 highest = 0x7fffffffffffffff;
    if (INTEGERS && join >= INTEGRAL) return held(join == INTEGRAL + MAX ? -highest - 1 : join == INTEGRAL + MIN ? highest : join - INTEGRAL);
    const float infinity = __uint_as_float(0x7f800000);
    return convert<T>(join == SUM ? 0.0f : join == MAX ? -infinity : join == MIN ? infinity : 1.0f);
}

INLINE T joined(int join, T x, T y) {
    if (join == SUM) return op::add(x, y);
    if (INTEGERS && join >= INTEGRAL) {
        const I64 i = whole(x), j = whole(y);
        return held(join == INTEGRAL + SUM ? op::add(i, j) : join == INTEGRAL + MAX ? op::max(i, j) : join == INTEGRAL + MIN ? op::min(i, j) : op::multiply(i, j));
    }
    if (is_complex<T> && join == REAL_PRODUCT) return convert<T>(op::re(x) * op::re(y));
    return join == MAX ? op::max(x, y) : join == MIN ? op::min(x, y) : op::multiply(x, y);
}

INLINE void reduce(const Instruction& instruction, int flags, const Place& place, const Tile& tile, Cursor<T> x, Cursor<T> y) {
    const int join = flags & JOINS;
    const T factor = flags & SCALED ? *in_slot<T>(instruction.z) : T{};
    Cell<T> part;
    UNROLL for (int lane = 0; lane < LANES; lane++) part.at[lane] = identity(join);
    int lanes = tile.width - place.x * LANES, rows = tile.height - place.y;
    ROLLED for (int left = place.cells; left > 0 && rows > 0; left--, lanes -= place.dx * LANES, rows -= place.dy) {
        Cell<T> terms = x.next();
        if (flags & OF_PRODUCTS) {
            const Cell<T> others = y.next();
            UNROLL for (int lane = 0; lane < LANES; lane++) terms.at[lane] = op::multiply(terms.at[lane], others.at[lane]);
        }
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            if (flags & SCALED) terms.at[lane] = scale(factor, terms.at[lane]);
            if (lane < lanes) part.at[lane] = joined(join, part.at[lane], terms.at[lane]);
        }
    }
    Cell<T>& kept = in_slot<Cell<T>>(instruction.to)[threadIdx.x];
    Cell<T> total = kept;
    UNROLL for (int lane = 0; lane < LANES; lane++) total.at[lane] = joined(join, total.at[lane], part.at[lane]);
    kept = total;
}

// The whole program where it only sums one input, over one run. The terms bypass shared memory, and
// are added in the order of `reduce`. X is the move's inner group, and one run unless whole cells move.
INLINE Cell<T> plain_sum(const char* program, const Move& move, const Place& place, const Tile& tile) {
    constexpr int BATCH = 4;
    const Group* groups = in_program<Group>(program, 0);
    const u64 x = tile.x + place.x * LANES, y = tile.y + place.y;
    u64 address = move.address + offset(program, groups[0], move.inner.last, move.inner.others_at, x)
        + offset(program, groups[1], move.outer.last, move.outer.others_at, y);
    const Group& summed = groups[place.dx ? 0 : 1];
    const u64 stride = place.dx ? move.inner.last : move.outer.last, leap = u64(summed.blocks) * summed.length;
    const int step = place.dx * LANES + place.dy;
    Cell<T> total = {};
    ROLLED for (long long left = summed.extent - (place.dx ? x : y); left > 0; left -= leap, address += leap * stride) {
        const int end = left < summed.length ? left : summed.length;
        Cell<T> part = {};
        ROLLED for (int first = 0; first < end; first += BATCH * step) {
            Cell<T> terms[BATCH] = {};
            UNROLL for (int i = 0; i < BATCH; i++) {
                const int index = first + i * step, lanes = place.dx ? end - index : tile.width - place.x * LANES;
                const char* from = global_memory(address + index * stride);
                if (index >= end) continue;
                if (move.bytes == 16) {
                    terms[i] = *reinterpret_cast<const Cell<T>*>(from);
                } else if constexpr (LANES > 1) {
                    UNROLL for (int lane = 0; lane < LANES; lane++) {
                        if (lane < lanes) terms[i].at[lane] = *reinterpret_cast<const T*>(from + lane * move.inner.last);
                    }
                }
            }
            UNROLL for (int i = 0; i < BATCH * LANES; i++) part.at[i % LANES] = op::add(part.at[i % LANES], terms[i / LANES].at[i % LANES]);
        }
        UNROLL for (int lane = 0; lane < LANES; lane++) total.at[lane] = op::add(total.at[lane], part.at[lane]);
    }
    return total;
}

// Any function of this level in the type U.
template <class U, int LEVEL>
INLINE T apply(int function, T wide_x, T wide_y) {
    const U x = convert<U>(wide_x), y = convert<U>(wide_y);
#define CASE(name, of_real, of_complex, ...) \
    case code::name: if constexpr (LEVEL >= (is_complex<U> ? of_complex : of_real)) return convert<T>(op::name(__VA_ARGS__)); break;
#define UNARY_CASE(...) CASE(__VA_ARGS__, x)
#define BINARY_CASE(...) CASE(__VA_ARGS__, x, y)
    switch (function) {
        UNARIES(UNARY_CASE)
        BINARIES(BINARY_CASE)
    }
    return convert<T>(scale(x, y));
}

INLINE I64 apply(int function, I64 x, I64 y) {
#define OF_ONE(name) case code::name: return op::name(x);
#define OF_TWO(name, ...) case code::name: return op::name(x, y);
    switch (function) {
        OF_ONE(negate) OF_ONE(imaginary) OF_ONE(abs) OF_ONE(abs_squared) OF_ONE(sign) OF_ONE(relu)
        BINARIES(OF_TWO) OF_BITS(OF_TWO)
    }
    return x;
}

INLINE T apply(int function, int type, T x, T y) {
    if (INTEGERS && type == TYPE_I64) return held(apply(function, whole(x), whole(y)));
    if constexpr (LEVELS[0] && OWN_TYPE != TYPE_F32) if (type == TYPE_F32) return apply<float, LEVELS[0]>(function, x, y);
    if constexpr (LEVELS[1] && OWN_TYPE != TYPE_F64) if (type == TYPE_F64) return apply<double, LEVELS[1]>(function, x, y);
    if constexpr (LEVELS[2] && OWN_TYPE != TYPE_C64) if (type == TYPE_C64) return apply<Complex<float>, LEVELS[2]>(function, x, y);
    return apply<T, LEVELS[OWN_TYPE - TYPE_F32]>(function, x, y);
}

template <class To, class From, class Function>
INLINE void map(int cells, Cursor<To> to, Cursor<From> x, Function function) {
    ROLLED do {
        const Cell<From> xs = x.next();
        Cell<To> results;
        UNROLL for (int lane = 0; lane < LANES; lane++) results.at[lane] = function(xs.at[lane], lane);
        to.next() = results;
    } while (--cells);
}

INLINE void execute(const Instruction& instruction, const Place& place, const Tile& tile) {
    const int function = instruction.code, type = instruction.type, cells = place.cells;
    const unsigned result = instruction.to | ALONG_X | ALONG_Y;
    Cursor<T> to(result, place), x(instruction.x, place), y(instruction.y, place);
    if (function == code::reduce) {
        // Constant flags leave the commonest reductions without branches.
        if ((type & JOINS) == SUM) return reduce(instruction, type & ~JOINS, place, tile, x, y);
        if (!is_complex<T> && type == MAX) return reduce(instruction, MAX, place, tile, x, y);
        return reduce(instruction, type & JOINS, place, tile, x, y);
    }
    Cell<T> ys, zs;
    if (function == code::select) {
        Cursor<T> z(instruction.z, place);
        return map(cells, to, x, [&](T condition, int lane) {
            if (lane == 0) ys = y.next(), zs = z.next();
            return op::select(condition, ys.at[lane], zs.at[lane]);
        });
    }
    if (INTEGERS && function <= code::round && !is_floating(type)) {
        if (is_floating(type % OF_INTEGER)) return map(cells, to, x, [](T x, int) { return convert<T>(whole(x)); });
        return with_integer(type % OF_INTEGER, [&]<class U>(U) {
            const auto hold = [](U x, int) { return held(convert<I64>(x)); };
            if (function == code::widen) map(cells, to, Cursor<U>(instruction.x, place), hold);
            else if (function == code::narrow) map(cells, Cursor<U>(result, place), x, [](T x, int) { return convert<U>(whole(x)); });
            else map(cells, to, x, [&](T x, int) { return hold(type & OF_INTEGER ? convert<U>(whole(x)) : convert<U>(x), 0); });
        });
    }
    if (function <= code::round) {
        return with_type(type, [&]<class U>(U) {
            if (same<U, T> || function == code::round) map(cells, to, x, [](T x, int) { return convert<T>(convert<U>(x)); });
            else if (function == code::widen) map(cells, to, Cursor<U>(instruction.x, place), [](U x, int) { return convert<T>(x); });
            else map(cells, Cursor<U>(result, place), x, [](T x, int) { return convert<U>(x); });
        });
    }
    // The commonest functions have loops of their own.
#define QUICK_UNARY(name) case code::name: return map(cells, to, x, [](T x, int) { return op::name(x); });
#define QUICK_BINARY(name, function) \
    case code::name: return map(cells, to, x, [&](T x, int lane) { if (lane == 0) ys = y.next(); return function(x, ys.at[lane]); });
    if (type == OWN_TYPE) {
        switch (function) { QUICK_BINARY(add, op::add) QUICK_BINARY(subtract, op::subtract) QUICK_BINARY(multiply, op::multiply) }
        if constexpr (is_complex<T>) {
            switch (function) { QUICK_BINARY(scale, scale) QUICK_UNARY(conjugate) QUICK_UNARY(abs_squared) }
        } else {
            switch (function) { QUICK_BINARY(divide, op::divide) QUICK_BINARY(max, op::max) QUICK_UNARY(negate) QUICK_UNARY(abs) }
        }
        if constexpr (same<T, float>) {
            switch (function) { QUICK_UNARY(exp) }
        }
    }
    if constexpr (INTEGERS && !is_complex<T>) {
#define QUICK_WHOLE(name) QUICK_BINARY(name, [](T x, T y) { return held(op::name(whole(x), whole(y))); })
#define QUICK_SINGLE(name) QUICK_BINARY(name, [](T x, T y) { return convert<T>(op::name(convert<float>(x), convert<float>(y))); })
        if (type == TYPE_I64) switch (function) { QUICK_WHOLE(add) QUICK_WHOLE(subtract) QUICK_WHOLE(multiply) OF_BITS(QUICK_WHOLE) }
        if (type == TYPE_F32) switch (function) { QUICK_SINGLE(add) QUICK_SINGLE(subtract) QUICK_SINGLE(multiply) QUICK_SINGLE(divide) }
    }
    // The others are compiled once, and the lanes rotate past them.
    ROLLED for (int left = cells; left > 0; left--) {
        Cell<T> xs = x.next();
        ys = y.next();
        ROLLED for (int turn = 0; turn < LANES; turn++) {
            const T value = apply(function, type, xs.at[0], ys.at[0]);
            UNROLL for (int lane = 1; lane < LANES; lane++) xs.at[lane - 1] = xs.at[lane], ys.at[lane - 1] = ys.at[lane];
            xs.at[LANES - 1] = value;
        }
        to.next() = xs;
    }
}

// Joins the cells of the threads whose numbers differ only in `bits`, and writes the results.
// If X is summed, a cell's lanes are one result.
INLINE void finish(const char* program, const Total& total, const Place& place, const Tile& tile, unsigned bits, u64 split_bytes) {
    const Group* groups = in_program<Group>(program, 0);
    const bool of_rows = groups[0].summed;
    const int join = total.join, results = of_rows ? 1 : LANES;
    Cell<T>* cell = in_slot<Cell<T>>(total.slot) + threadIdx.x;
    ROLLED for (int lane = 0; lane < results; lane++) {
        T value = cell->at[lane];
        ROLLED for (int other = results; other < LANES; other++) value = joined(join, value, cell->at[other]);
        ROLLED for (unsigned rest = bits % 32; rest; rest &= rest - 1) value = joined(join, value, exchange(value, rest & -rest));
        cell->at[lane] = value;
    }
    const unsigned warps = bits & ~31u;
    if (warps) __syncthreads();
    if (threadIdx.x & bits || place.y >= tile.height) return;
    ROLLED for (int lane = 0; lane < results && place.x * LANES + lane < tile.width; lane++) {
        T value = cell->at[lane];
        ROLLED for (unsigned other = warps & -warps; other; other = (other - warps) & warps) value = joined(join, value, cell[other].at[lane]);
        const u64 index = of_rows ? tile.y + place.y : tile.x + place.x * LANES + lane;
        char* to = global_memory(total.address + split_bytes + offset(program, groups[of_rows], total.last, total.others_at, index));
        if (INTEGERS && join >= INTEGRAL) with_integer(total.type, [&]<class U>(U) {
            U& element = *reinterpret_cast<U*>(to);
            const I64 kept = total.beta ? op::multiply(whole(*in_slot<T>(total.beta - 1)), convert<I64>(element)) : 0;
            element = convert<U>(op::add(whole(value), kept));
        });
        else with_type(total.type, [&]<class U>(U) {
            U& element = *reinterpret_cast<U*>(to);
            if (total.beta) value = value + scale(*in_slot<T>(total.beta - 1), convert<T>(element));
            element = convert<U>(value);
        });
    }
}

INLINE void interpret(const char* program) {
    const Header& header = *in_program<Header>(program, 0);
    const Group &xs = header.groups[0], &ys = header.groups[1];
    const Move* moves = in_program<Move>(program, sizeof header);
    const Total* totals = in_program<Total>(program, header.totals_at);
    const unsigned block_y = blockIdx.x / xs.blocks, block_x = blockIdx.x - block_y * xs.blocks;
    const unsigned team = (1 << header.team_bits) - 1;
    const Place place = {int(threadIdx.x & team), int(threadIdx.x >> header.team_bits), xs.advance, ys.advance, header.pitch, header.cells};

    ROLLED for (unsigned c = threadIdx.x; c < header.constants; c += blockDim.x) {
        in_slot<Cell<T>>(0)[c] = in_program<Cell<T>>(program, header.constants_at)[c];
    }
    ROLLED for (unsigned t = 0; t < header.totals; t++) {
        Cell<T> start;
        UNROLL for (int lane = 0; lane < LANES; lane++) start.at[lane] = identity(totals[t].join);
        in_slot<Cell<T>>(totals[t].slot)[threadIdx.x] = start;
    }

    // Blocks that share a sum take turns along it, so that they read neighbouring memory.
    const u64 first_x = u64(block_x) * xs.length, first_y = u64(block_y) * ys.length;
    Tile tile = {first_x, first_y};
    ROLLED for (bool first = true;; first = false) {
        tile.width = xs.extent - tile.x < xs.length ? xs.extent - tile.x : xs.length;
        tile.height = ys.extent - tile.y < ys.length ? ys.extent - tile.y : ys.length;
        if (header.has_tables) {
            ROLLED for (unsigned m = 0; m < header.moves; m++) fill_table(program, moves[m], tile, m);
            __syncthreads();
        }
        if (first) header.brief ? follow_previous_kernel<true>() : follow_previous_kernel<false>();
        if (header.plain_sum) {
            if (place.x * LANES < tile.width && place.y < tile.height) {
                in_slot<Cell<T>>(totals->slot)[threadIdx.x] = plain_sum(program, *moves, place, tile);
            }
            __syncthreads();  // for the constants
            break;
        }
        ROLLED for (unsigned m = 0; m < header.loads; m++) move_tile<true>(program, moves[m], tile);
        commit_copies();
        await_copies<0>();
        __syncthreads();
        if (place.x * LANES < tile.width && place.y < tile.height) {
            ROLLED for (unsigned i = 0; i < header.instructions; i++) execute(in_program<Instruction>(program, header.instructions_at)[i], place, tile);
        }
        if (header.moves > header.loads) {
            if (header.instructions) __syncthreads();
            ROLLED for (unsigned m = header.loads; m < header.moves; m++) move_tile<false>(program, moves[m], tile);
        }
        const u64 next_x = tile.x + u64(xs.blocks) * xs.length, next_y = tile.y + u64(ys.blocks) * ys.length;
        if (next_x < xs.extent) tile.x = next_x;
        else if (next_y < ys.extent) tile.x = first_x, tile.y = next_y;
        else break;
        __syncthreads();
    }

    const unsigned bits = (xs.summed ? team : 0) | (ys.summed ? (blockDim.x - 1) & ~team : 0);
    const unsigned split = !xs.summed ? block_y : !ys.summed ? block_x : blockIdx.x;
    ROLLED for (unsigned t = 0; t < header.totals; t++) finish(program, totals[t], place, tile, bits, split * header.split_bytes);
}

// The loader resizes this for a longer program.
struct alignas(16) Program { char bytes[1024]; };

KERNEL(256, 4) run(IN_PLACE const Program program) { interpret(program.bytes); }
