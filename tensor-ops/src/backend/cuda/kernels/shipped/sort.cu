// A stable merge sort of lines. Values become 64-bit keys that compare as they do.
//
// The first launch sorts tiles, each of which holds part of a line or several short ones. Each further
// launch merges pairs of sorted runs, a tile of the result to a block. lines.rs writes the parameter.
//
// module sort:

#include "faults.cuh"

struct Sort {
    u64 keys, places, to_keys, to_places;  // without `to_places`, no places are kept
    I64 count, len, run;                   // a `run` of zero starts from the values in `keys`
    int tiles, span, type;                 // the tiles of a line, and the room that a short one takes in a tile
    int descending, last, unused;          // the last launch writes values, or places as i64
};

constexpr int THREADS = 256, OWN = 8, TILE = THREADS * OWN;
constexpr u64 TOP = 1ull << 63;

// One gap after each thread's items spreads them over the banks.
INLINE u64& key(int index) { return reinterpret_cast<u64*>(shared_memory())[2 + index + index / OWN]; }
INLINE unsigned& place(int index) { return reinterpret_cast<unsigned*>(&key(TILE + OWN))[index + index / OWN]; }

// Every NaN is the greatest number. The two zeros are equal where that decides their places.
INLINE u64 encoded(const Sort& sort, I64 index) {
    u64 bits;
    if (sort.type == TYPE_I64) {
        bits = at<u64>(sort.keys)[index] ^ TOP;
    } else {
        const double x = sort.type == TYPE_F32 ? at<float>(sort.keys)[index] : at<double>(sort.keys)[index];
        bits = x != x ? 0x7ff8ull << 48 : x == 0 && sort.to_places ? 0 : __double_as_longlong(x);
        bits = bits & TOP ? ~bits : bits | TOP;
    }
    return sort.descending ? ~bits : bits;
}

INLINE void write(const Sort& sort, I64 index, int from) {
    const u64 bits = sort.last && sort.descending ? ~key(from) : key(from);
    const double x = __longlong_as_double(bits & TOP ? bits ^ TOP : ~bits);
    if (!sort.last) {
        at<u64>(sort.to_keys)[index] = bits;
        if (sort.to_places) at<unsigned>(sort.to_places)[index] = place(from);
    } else if (sort.to_places) at<I64>(sort.to_places)[index] = place(from);
    else if (sort.type == TYPE_I64) at<u64>(sort.to_keys)[index] = bits ^ TOP;
    else if (sort.type == TYPE_F32) at<float>(sort.to_keys)[index] = x;
    else at<double>(sort.to_keys)[index] = x;
}

// Replaces this thread's items by those of the merge of the runs [first, middle) and [middle, end).
INLINE void merge(const Sort& sort, int first, int middle, int end) {
    const int start = threadIdx.x * OWN, skipped = (start < end ? start : end) - first;
    int low = skipped > end - middle ? skipped - (end - middle) : 0, high = skipped < middle - first ? skipped : middle - first;
    ROLLED while (low < high) {
        const int half = (low + high) / 2;
        if (key(first + half) <= key(middle + skipped - 1 - half)) low = half + 1;
        else high = half;
    }
    int left = first + low, right = middle + skipped - low;
    u64 keys[OWN], x = key(left), y = key(right);
    unsigned places[OWN];
    UNROLL for (int i = 0; i < OWN; i++) {
        const bool takes_left = right >= end || (left < middle && x <= y);
        const int from = takes_left ? left++ : right++;
        keys[i] = takes_left ? x : y;
        if (sort.to_places) places[i] = place(from);
        const u64 next = key(from + 1);
        x = takes_left ? next : x, y = takes_left ? y : next;
    }
    __syncthreads();
    UNROLL for (int i = 0; i < OWN; i++) {
        key(start + i) = keys[i];
        if (sort.to_places) place(start + i) = places[i];
    }
    __syncthreads();
}

INLINE void sort_tile(const Sort& sort) {
    const int bits = __ffs(sort.span) - 1;
    const I64 first_line = I64(blockIdx.x / sort.tiles) * (TILE >> bits), start = I64(blockIdx.x % sort.tiles) * TILE;
    // Gives each item's place in the tile, in its line, and in the whole unless it is padding.
    const auto each = [&](auto action) {
        UNROLL for (int i = 0; i < OWN; i++) {
            const int index = i * THREADS + threadIdx.x;
            const I64 line = first_line + (index >> bits), within = start + (index & (sort.span - 1));
            action(index, within, line < sort.count && within < sort.len ? line * sort.len + within : -1);
        }
    };
    each([&](int index, I64 within, I64 whole) { key(index) = whole < 0 ? ~0ull : encoded(sort, whole), place(index) = within; });
    __syncthreads();
    u64 keys[OWN];
    unsigned places[OWN];
    UNROLL for (int i = 0; i < OWN; i++) keys[i] = key(threadIdx.x * OWN + i), places[i] = place(threadIdx.x * OWN + i);
    UNROLL for (int round = 0; round < OWN; round++) {
        UNROLL for (int i = round % 2; i + 1 < OWN; i += 2) if (keys[i + 1] < keys[i]) {
            const u64 greater = keys[i];
            const unsigned later = places[i];
            keys[i] = keys[i + 1], places[i] = places[i + 1], keys[i + 1] = greater, places[i + 1] = later;
        }
    }
    UNROLL for (int i = 0; i < OWN; i++) key(threadIdx.x * OWN + i) = keys[i], place(threadIdx.x * OWN + i) = places[i];
    __syncthreads();
    ROLLED for (int run = OWN; run < sort.span; run *= 2) {
        const int first = threadIdx.x * OWN & -2 * run;
        merge(sort, first, first + run, first + 2 * run);
    }
    each([&](int index, I64, I64 whole) { if (whole >= 0) write(sort, whole, index); });
}

INLINE void merge_tile(const Sort& sort) {
    const auto least = [](I64 x, I64 y) { return x < y ? x : y; };
    const I64 line = I64(blockIdx.x / sort.tiles) * sort.len, start = I64(blockIdx.x % sort.tiles) * TILE;
    const I64 first = start & -2 * sort.run, middle = least(first + sort.run, sort.len), end = least(middle + sort.run, sort.len);
    const int count = least(TILE, end - start);
    const u64* keys = at<u64>(sort.keys) + line;

    // Two warps find how much of the left run lies before each end of the tile, 32 guesses at a time.
    I64* const taken = reinterpret_cast<I64*>(shared_memory());
    if (threadIdx.x < 64) {
        const I64 skipped = start - first + threadIdx.x / 32 * count;
        I64 low = skipped - least(skipped, end - middle), high = least(skipped, middle - first);
        ROLLED while (low < high) {
            const I64 step = (high - low + 31) / 32, guess = low + threadIdx.x % 32 * step;
            const int below = __popc(__ballot_sync(~0u, guess < high && keys[first + guess] <= keys[middle + skipped - 1 - guess]));
            high = least(high, low + below * step), low = below ? low + (below - 1) * step + 1 : low;
        }
        if (threadIdx.x % 32 == 0) taken[threadIdx.x / 32] = low;
    }
    __syncthreads();
    const int lefts = taken[1] - taken[0];
    const I64 left = first + taken[0], right = middle + (start - first - taken[0]) - lefts;
    UNROLL for (int i = 0; i < OWN; i++) {
        const int index = i * THREADS + threadIdx.x;
        const I64 from = line + index + (index < lefts ? left : right);
        if (index < count) copy_async<8>(&key(index), at<u64>(sort.keys) + from, true);
        if (index < count && sort.to_places) copy_async<4>(&place(index), at<unsigned>(sort.places) + from, true);
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
    merge(sort, 0, lefts, count);
    UNROLL for (int i = 0; i < OWN; i++) if (i * THREADS + threadIdx.x < count) write(sort, line + start + i * THREADS + threadIdx.x, i * THREADS + threadIdx.x);
}

KERNEL(THREADS, 5) run(IN_PLACE const Sort sort) {
    follow_previous_kernel<false>();
    sort.run ? merge_tile(sort) : sort_tile(sort);
}
