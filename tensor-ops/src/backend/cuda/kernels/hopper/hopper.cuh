// Every line of PTX that needs sm_90a. The tests replace this file to run its kernel on a CPU.
//
// problem.h gives the text and the operands of the product, whose number of registers varies.
#pragma once

#include "numbers.cuh"

#define IN_PAIRS __cluster_dims__(2, 1, 1)

struct alignas(64) TensorMap { unsigned long long words[16]; };

// A barrier in shared memory. A phase ends when all arrivals and all announced bytes have come.
struct Gate {
    unsigned long long word;

    INLINE void open(int arrivals) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory"); }

    INLINE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }

    INLINE void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
    }

    // At the same gate of one block of the pair.
    INLINE void arrive_in(int block) {
        asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                     ::"r"(shared_address(this)), "r"(block) : "memory");
    }

    // Waits for the end of a phase with this parity. That before the first has ended, and is odd.
    INLINE void await(unsigned parity) {
        asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
                     ::"r"(shared_address(this)), "r"(parity) : "memory");
    }
};

INLINE void publish_gates() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
INLINE void sync_pair() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
INLINE void sync_warpgroup(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

// Each thread of a warpgroup gives up registers, or takes those that another has given up.
template <int COUNT> INLINE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Starts copying a box, with zeros outside the tensor. Its lines of 128 bytes are swizzled in groups of 8.
INLINE void copy_box(char* to, const TensorMap& map, Pack<int, 5> corner, Gate& gate) {
    const int* at = corner.at;
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
                 ::"r"(shared_address(to)), "l"(&map), "r"(shared_address(&gate)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]) : "memory");
}

// Both blocks of a pair call this alike. One of them reads the box, and both receive it.
INLINE void share_box(int block, char* to, const TensorMap& map, Pack<int, 5> corner, Gate& gate) {
    const int* at = corner.at;
    if (blockIdx.x % 2 != block) return;
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
                 ::"r"(shared_address(to)), "l"(&map), "r"(shared_address(&gate)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                 "h"(static_cast<unsigned short>(3)) : "memory");
}

// Lines of 128 bytes in shared memory, as `copy_box` leaves them. Groups of 8 lie 1024 bytes apart, and
// where lines run across the depth, the next 64 rows or columns lie 8192 bytes on.
struct Lines {
    unsigned long long descriptor;

    INLINE Lines(const char* start) : descriptor(shared_address(start) % (1 << 18) / 16 | 8192ull / 16 << 16 | 1024ull / 16 << 32 | 1ull << 62) {}

    INLINE Lines operator+(int bytes) const {
        Lines further = *this;
        further.descriptor += bytes / 16;
        return further;
    }
};

// Keeps the compiler from moving its own uses of the sums across this point.
template <int COUNT>
INLINE void pin(float (&sums)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Starts the product of 64 rows with 2 COUNT columns, over 32 bytes of depth. With w = warp % 4, g = lane / 4 and
// t = lane % 4, sum i is in row 16 w + g + 8 (i / 2 % 2), and column 8 (i / 4) + 2 t + i % 2.
#define PRODUCT(...)                                                                                             \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %1, 0; wgmma.mma_async.sync.aligned." PRODUCT_TEXT "; }" \
                 : "+l"(b.descriptor), "+r"(adds), PRODUCT_SUMS : __VA_ARGS__)

// The rows are Lines, or four TF32 numbers as `warp_product` takes them.
template <int COUNT, class Factors>
INLINE void warpgroup_product(float (&sums)[COUNT], Factors a, Lines b, int adds) {
    if constexpr (same<Factors, Lines>) PRODUCT("l"(a.descriptor));
    else PRODUCT("r"(__float_as_uint(a.at[0])), "r"(__float_as_uint(a.at[1])), "r"(__float_as_uint(a.at[2])), "r"(__float_as_uint(a.at[3])));
}
