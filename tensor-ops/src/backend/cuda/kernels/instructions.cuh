// Every line of PTX that the kernels use. The tests replace this one file to run them on a CPU.
#pragma once

#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define INLINE __device__ __forceinline__

// A parameter that is read where it lies, so that it can be indexed without a copy.
#define IN_PLACE __grid_constant__

// These start the lines of PTX that only some cards have. Shipped PTX is compiled once, and keeps
// such lines as comments, which shipped.rs enables for the card.
#if SHIPPED
#define FROM_90 "\n//+90 "
#define BEFORE_90 "\n//-90 "
#define FROM_80 "\n//+80 "
#define BEFORE_80 "\n//-80 "
#else
#define FROM_80 "\n"
#define BEFORE_80 "\n// "
#if __CUDA_ARCH__ >= 900
#define FROM_90 "\n"
#define BEFORE_90 "\n// "
#else
#define FROM_90 "\n// "
#define BEFORE_90 "\n"
#endif
#endif

INLINE char* global_memory(unsigned long long address) { return static_cast<char*>(__cvta_global_to_generic(address)); }

INLINE char* shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}

INLINE unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// A kernel may be started while the one before it still runs, so each of its threads calls this
// before it touches global memory. No pointer is `__restrict__`, which would let loads move above it.
//
// A BRIEF kernel lets the next one start at once. After a long one that gains nothing, and the
// next one's blocks would crowd onto whichever multiprocessors have room.
template <bool BRIEF>
INLINE void follow_previous_kernel() {
    asm volatile(FROM_90 "griddepcontrol.wait;" ::: "memory");
    if constexpr (BRIEF) asm volatile(FROM_90 "griddepcontrol.launch_dependents;");
}

// What a block wrote before it adds to a counter is seen by one that has loaded the new count.
INLINE void count_released(unsigned* counter) { asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory"); }

INLINE unsigned load_acquired(const unsigned* counter) {
    unsigned count;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}

// These two are right to about 20 bits.
INLINE double rough_reciprocal(double x) {
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}

INLINE double rough_reciprocal_root(double x) {
    asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}

INLINE float f16_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short float_to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE unsigned short float_to_bf16(float value) {
    unsigned short bits;
    asm(FROM_80 "cvt.rn.bf16.f32 %0, %1;"
        BEFORE_80 "{ .reg .pred p; .reg .b32 x, y; mov.b32 x, %1; bfe.u32 y, x, 16, 1; add.u32 x, x, y; add.u32 x, x, 0x7fff;"
        BEFORE_80 "shr.u32 x, x, 16; testp.notanumber.f32 p, %1; selp.b32 x, 0x7fff, x, p; cvt.u16.u32 %0, x; }"
        : "=h"(bits) : "f"(value));
    return bits;
}

INLINE float round_to_tf32(float value) {
    unsigned bits;
    asm(FROM_90 "cvt.rn.tf32.f32 %0, %1;" BEFORE_90 "cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
}

// Starts copying 4, 8 or 16 bytes to shared memory. Unless `valid`, it reads nothing and writes zeros.
// 16 bytes bypass the first-level cache unless CACHED. WHOLE_LINE brings all their 128 to the second.
template <int BYTES, bool CACHED = false, bool WHOLE_LINE = false>
INLINE void copy_async(void* to, const void* from, bool valid) {
    const int read = valid ? BYTES : 0;
#define COPY_ASYNC(space, type, registers)                                                                    \
    asm volatile(FROM_80 "cp.async." space " [%0], [%1], %2, %3;"                                             \
                 BEFORE_80 "{ .reg .pred p; .reg .b32 t<4>; setp.ne.b32 p, %3, 0;"                            \
                 BEFORE_80 "mov.b32 t0, 0; mov.b32 t1, 0; mov.b32 t2, 0; mov.b32 t3, 0;"                      \
                 BEFORE_80 "@p ld.global" type " " registers ", [%1]; st.shared" type " [%0], " registers "; }" \
                 ::"r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(read))
#define COPY_BYTES(hint)                                                                                      \
    if constexpr (BYTES == 4) COPY_ASYNC("ca.shared.global" hint, ".b32", "t0");                              \
    else if constexpr (BYTES == 8) COPY_ASYNC("ca.shared.global" hint, ".v2.b32", "{t0, t1}");                \
    else if constexpr (CACHED) COPY_ASYNC("ca.shared.global" hint, ".v4.b32", "{t0, t1, t2, t3}");            \
    else COPY_ASYNC("cg.shared.global" hint, ".v4.b32", "{t0, t1, t2, t3}")
    if constexpr (WHOLE_LINE) { COPY_BYTES(".L2::128B"); }
    else { COPY_BYTES(""); }
}

// Closes a group of copies.
INLINE void commit_copies() { asm volatile(FROM_80 "cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING>
INLINE void await_copies() {
    asm volatile(FROM_80 "cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads COUNT (2 or 4) 8x8 matrices of 16-bit elements. Lane 8 i + r points at row r of matrix i.
template <int COUNT, bool TRANSPOSE>
INLINE void load_matrices(unsigned* to, const void* row) {
    const unsigned from = shared_address(row);
    if constexpr (COUNT == 4 && TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
    } else if constexpr (COUNT == 4) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
    } else if constexpr (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(to[0]), "=r"(to[1]) : "r"(from) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(to[0]), "=r"(to[1]) : "r"(from) : "memory");
    }
}

// The warp-wide products below add to a 16x8 matrix. With g = lane / 4 and t = lane % 4, a lane
// holds its elements (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).

// Depth 8: `a` holds (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4), and `b` holds (t, g), (t + 4, g).
INLINE void warp_product(double& d0, double& d1, double& d2, double& d3, const double (&a)[4], const double (&b)[2]) {
#define QUARTER(sums, x, y) BEFORE_90 "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 " sums ", {" x "}, {" y "}, " sums ";"
    asm(FROM_90 "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        QUARTER("{%0, %1}", "%4", "%8") QUARTER("{%2, %3}", "%5", "%8") QUARTER("{%0, %1}", "%6", "%9") QUARTER("{%2, %3}", "%7", "%9")
        : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3)
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

// The same in TF32, to which the factors are already rounded.
INLINE void warp_product(float& d0, float& d1, float& d2, float& d3, const float (&a)[4], const float (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
          "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// Depth 16 in f16 or bf16: as above, with each register holding two neighbours in depth.
template <bool BF16>
INLINE void warp_product_half(float& d0, float& d1, float& d2, float& d3, const unsigned* a, const unsigned* b) {
    if constexpr (BF16) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    } else {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
}
