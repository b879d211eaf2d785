// How a block finds its tile of a tensor, and how its threads share the tile out.
//
// A tile is a box with some length along every mode. Boxes along the kept modes are numbered by
// `tile`, and those along the summed modes by `step`. All shapes and strides are constants from
// problem.h, so the unrolled loops here leave little more than one base address for each thread.
#pragma once

#include "numbers.cuh"

// One mode of one operand.
struct Axis {
    long long extent;
    long long stride;  // in global memory
    unsigned divisor;  // the box along this mode is number / divisor % count
    unsigned count;
    int length;        // of a box
    int threads;       // how many threads stand side by side along it
    int shared;        // the stride in shared memory
    bool summed;
};

// One place of the threads within a box, as a distance from their first.
struct Pass {
    long long global;
    int shared;
    int home;  // the pass that has moved as far along the kept modes, and not along the summed ones
};

#define TABLE(Entry, name, length, ...)                             \
    static INLINE const Entry& name(int index) {                    \
        static constexpr Entry entries[length + 1] = {__VA_ARGS__}; \
        return entries[index];                                      \
    }

#include "problem.h"

INLINE Offset box_start(const Axis& axis, unsigned tile, unsigned step) {
    return Offset((axis.summed ? step : tile) / axis.divisor % axis.count) * axis.length;
}

// How much of the box lies inside the tensor.
INLINE int box_length(const Axis& axis, unsigned tile, unsigned step) {
    const bool cut = axis.extent % axis.length != 0 && box_start(axis, tile, step) == Offset(axis.extent - axis.extent % axis.length);
    return cut ? int(axis.extent % axis.length) : axis.length;
}

// One thread's share of a box. The threads form a smaller box, which takes Strided::PASSES places
// within it. A thread takes Strided::VECTOR elements along the first axis at a time.
//
// Along Strided::GUARDS of the axes a pass may overhang the box or the tensor. `guarded` lists
// them, and `shift` says how far each pass has moved along each.
template <class Strided>
struct Walk {
    static constexpr int GUARDS = Strided::GUARDS;

    Offset global_base = Strided::ORIGIN;
    int shared_base = 0;
    // What is left of the box and of the tensor along each guarded axis, from this thread on.
    int box_left[GUARDS + 1], tensor_left[GUARDS + 1];
    bool active;

    static INLINE int unit(int d) { return d == 0 ? Strided::VECTOR : 1; }

    INLINE Walk(unsigned tile, unsigned step) {
        int own[Strided::RANK + 1], threads = 1;
        UNROLL for (int d = 0; d < Strided::RANK; d++) {
            const Axis& axis = Strided::axis(d);
            own[d] = threadIdx.x / threads % axis.threads * unit(d);
            threads *= axis.threads;
            global_base += (box_start(axis, tile, step) + own[d]) * Offset(axis.stride);
            shared_base += own[d] * axis.shared;
        }
        UNROLL for (int g = 0; g < GUARDS; g++) {
            const int d = Strided::guarded(g);
            box_left[g] = Strided::axis(d).length - own[d];
            tensor_left[g] = box_length(Strided::axis(d), tile, step) - own[d];
        }
        active = threads == THREADS || threadIdx.x < threads;
    }

    struct Place {
        Offset global;  // from global_base
        int shared;
        bool in_box;
        bool in_tensor;
    };

    INLINE Place at(int pass) const {
        Place place{Offset(Strided::pass(pass).global), shared_base + Strided::pass(pass).shared, active, true};
        UNROLL for (int g = 0; g < GUARDS; g++) {
            const int d = Strided::guarded(g), shift = Strided::shift(pass * GUARDS + g);
            const Axis& axis = Strided::axis(d);
            const int end = shift + axis.threads * unit(d), remainder = int(axis.extent % axis.length);
            if (end > axis.length) place.in_box &= shift < box_left[g];
            if (remainder != 0 && end > remainder) place.in_tensor &= shift < tensor_left[g];
        }
        return place;
    }
};

// Copies a box to shared memory, with zeros where it leaves the tensor. If Strided::ASYNC, the
// copies have only started when this returns.
template <class Strided, class T>
INLINE void fetch(T* shared, const T* tensor, unsigned tile, unsigned step) {
    constexpr int VECTOR = Strided::VECTOR;
    const Walk<Strided> walk(tile, step);
    tensor += walk.global_base;
    if constexpr (Strided::ASYNC) {
        UNROLL for (int pass = 0; pass < Strided::PASSES; pass++) {
            const auto place = walk.at(pass);
            if (place.in_box) copy_async<VECTOR * sizeof(T), Strided::CACHED, Strided::WHOLE_LINE>(shared + place.shared, tensor + place.global, place.in_tensor);
        }
    } else {
        // The loads of a batch go first, so that they are in flight together.
        UNROLL for (int first = 0; first < Strided::PASSES; first += Strided::BATCH) {
            Pack<T, VECTOR> held[Strided::BATCH] = {};
            UNROLL for (int i = 0; i < Strided::BATCH && first + i < Strided::PASSES; i++) {
                const auto place = walk.at(first + i);
                if (place.in_box && place.in_tensor) held[i] = load<VECTOR>(tensor + place.global);
            }
            UNROLL for (int i = 0; i < Strided::BATCH && first + i < Strided::PASSES; i++) {
                const auto place = walk.at(first + i);
                if (place.in_box) scatter<false>(shared + place.shared, Strided::axis(0).shared, held[i]);
            }
        }
    }
}

// Some modes of a box counted as one index, such as the rows of a matrix product.
template <class Group>
struct Flat {
    template <class Visit>
    static INLINE void digits(unsigned index, Visit visit) {
        UNROLL for (int d = 0; d < Group::RANK; d++) {
            const Axis& axis = Group::axis(d);
            visit(axis, int(index % axis.length));
            index /= axis.length;
        }
    }

    // Where the box starts in global memory.
    static INLINE Offset corner(unsigned tile) {
        Offset offset = 0;
        digits(0, [&](const Axis& axis, int) { offset += box_start(axis, tile, 0) * Offset(axis.stride); });
        return offset;
    }

    // Where an element is, from the corner, in global or shared memory.
    template <bool GLOBAL>
    static INLINE Offset offset(unsigned index) {
        Offset offset = 0;
        digits(index, [&](const Axis& axis, int digit) { offset += digit * (GLOBAL ? Offset(axis.stride) : axis.shared); });
        return offset;
    }

    static INLINE bool in_tensor(unsigned index, unsigned tile) {
        bool inside = true;
        digits(index, [&](const Axis& axis, int digit) {
            if (axis.extent % axis.length != 0) inside &= digit < box_length(axis, tile, 0);
        });
        return inside;
    }
};
