// How a kernel tells the host that its input was bad. faults.rs reads the mailbox.
#pragma once

#include "numbers.cuh"

#define ROLLED _Pragma("unroll 1")

using u64 = unsigned long long;

template <class T> INLINE T* at(u64 address) { return reinterpret_cast<T*>(global_memory(address)); }

enum { TYPE_F16, TYPE_BF16, TYPE_F32, TYPE_F64, TYPE_C64, TYPE_C128, TYPE_I64 };

// The order is that of `Fault`, but for the last.
enum { NOT_FINITE = 1, SINGULAR, INDEFINITE, NOT_CONVERGED, TOO_LARGE, BAD_INDEX };

// Only the first report is kept, since later ones may be its consequences.
INLINE void report(u64 mailbox, u64 fault, long long first, long long second = 0, long long third = 0) {
    volatile u64* words = reinterpret_cast<u64*>(mailbox);
    if (words[0] || atomicCAS(const_cast<u64*>(words), u64(0), fault)) return;
    words[1] = first, words[2] = second, words[3] = third;
}
