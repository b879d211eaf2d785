// Stands in for hopper.cuh on a CPU.
//
// A product reads shared memory only when it is awaited, so a slot that is released early gives a wrong
// result. Blocks run one after another, so each of a pair fetches all its boxes and is its own partner.
#pragma once

#include "numbers.cuh"

#define IN_PAIRS

namespace host { extern char* memory[32]; }

struct TensorMap { long long file, size, extents[5], strides[5], lines; };

inline unsigned shared_address(const void* pointer) { return reinterpret_cast<size_t>(pointer); }

template <class T>
inline T* swizzled(T* pointer) {
    const size_t address = reinterpret_cast<size_t>(pointer);
    return reinterpret_cast<T*>(address ^ address / 128 % 8 * 16);
}

struct Gate {
    unsigned char arrivals, missing, phase;
    int bytes;

    void open(int count) { *this = {static_cast<unsigned char>(count), static_cast<unsigned char>(count), 0, 0}; }
    void count(int arrived, int more) {
        missing -= arrived, bytes += more;
        if (missing == 0 && bytes == 0) missing = arrivals, phase ^= 1;
    }
    void arrive() { count(1, 0); }
    void arrive_expecting(int more) { count(1, more); }
    void arrive_in(int) { arrive(); }
    void await(unsigned parity) {
        while (phase == parity) swapcontext(&threads[threadIdx.x].context, &scheduler);
    }
};

inline void publish_gates() {}
inline void sync_pair() { __syncthreads(); }
inline void sync_warpgroup(int group) {
    static Barrier barriers[2];
    meet(barriers[group], 128);
}

template <int COUNT> inline void keep_registers() {}
template <int COUNT> inline void take_registers() {}

inline void prefetch_map(const TensorMap&) {}

inline void copy_box(char* to, const TensorMap& map, Pack<int, 5> corner, Gate& gate) {
    require_aligned(to, 1024);
    for (int byte = 0; byte < 128 * map.lines; byte += map.size) {
        const char* from = host::memory[map.file];
        bool inside = true;
        for (int axis = 0; axis < 5; axis++) {
            const long long index = corner.at[axis] + (axis == 0 ? byte % 128 / map.size : axis == 1 ? byte / 128 : 0);
            inside &= index >= 0 && index < map.extents[axis];
            from += index * map.strides[axis];
        }
        inside ? memcpy(swizzled(to + byte), from, map.size) : memset(swizzled(to + byte), 0, map.size);
    }
    gate.count(0, -128 * map.lines);
}

inline void share_box(int, char* to, const TensorMap& map, Pack<int, 5> corner, Gate& gate) { copy_box(to, map, corner, gate); }

struct Lines {
    const char* start;

    Lines(const char* start) : start(start) {}
    Lines operator+(int bytes) const { return start + bytes; }

    template <class Side>
    float at(int free, int depth) const {
        using T = typename Side::Element;
        const int byte = Side::DEPTH_MAJOR ? free * 128 + depth * sizeof(T) : free / 64 * 8192 + depth * 128 + free % 64 * sizeof(T);
        return convert<float>(*reinterpret_cast<const T*>(swizzled(start + byte)));
    }
};

// Without `a`, its rows are in the `factors` of four lanes.
struct Product { float* sums; const char *a, *b; int adds, group; Pack<float, 4> factors; };
struct Products { Product list[16]; unsigned started, ended; int groups; };
inline Products products[256];

template <int COUNT> inline void pin(float (&)[COUNT]) {}
inline void begin_products() {}
inline void commit_products() { products[threadIdx.x].groups++; }

template <int COUNT>
inline void warpgroup_product(float (&sums)[COUNT], Lines a, Lines b, int adds) {
    Products& own = products[threadIdx.x];
    own.list[own.started++ % 16] = {sums, a.start, b.start, adds, own.groups};
}

template <int COUNT>
inline void warpgroup_product(float (&sums)[COUNT], Pack<float, 4> a, Lines b, int adds) {
    Products& own = products[threadIdx.x];
    own.list[own.started++ % 16] = {sums, nullptr, b.start, adds, own.groups, a};
}

template <int PENDING>
inline void await_products() {
    __syncwarp();
    constexpr int DEPTH = 32 / sizeof(Rows::Element);
    const int thread = threadIdx.x % 128;
    for (Products& own = products[threadIdx.x]; own.ended < own.started; own.ended++) {
        const Product& product = own.list[own.ended % 16];
        if (product.group >= own.groups - PENDING) break;
        float rows[2][DEPTH];
        for (int k = 0; k < 2 * DEPTH; k++) {
            rows[k % 2][k / 2] = product.a ? Lines(product.a).at<Rows>(thread / 32 * 16 + thread % 32 / 4 + k % 2 * 8, k / 2)
                                           : products[threadIdx.x / 4 * 4 + k / 2 % 4].list[own.ended % 16].factors.at[k / 8 * 2 + k % 2];
        }
        for (int i = 0; i < Columns::LENGTH / 2; i++) {
            if (!product.adds) product.sums[i] = 0;
            for (int k = 0; k < DEPTH; k++) product.sums[i] += rows[i / 2 % 2][k] * Lines(product.b).at<Columns>(i / 4 * 8 + thread % 4 * 2 + i % 2, k);
        }
    }
    __syncwarp();
}
