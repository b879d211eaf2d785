// Writes a tile in aligned chunks of 16 bytes, wherever its runs of adjacent elements start.
//
// The tile lies in shared memory with strides that equal the tensor's up to whole chunks. Once it is
// shifted as its corner is, every chunk of the tensor is a chunk there too.
#pragma once

#include "tile.cuh"

// The first Box::INNER axes make a run of Box::RUN elements, and the others count the Box::RUNS.
template <class Box>
struct RunBox {
    using T = typename Box::Element;
    static constexpr int CHUNK = 16 / sizeof(T);

    unsigned tile;
    Offset corner;

    INLINE RunBox(unsigned tile) : tile(tile), corner(Flat<Box>::corner(tile)) {}

    // From the start of its shared memory to the tile's first element.
    INLINE int shift() const { return int(corner & CHUNK - 1); }

    // Shares out PARTS calls of visit(global, shared, part) for each run within the tensor.
    template <int PARTS, class Visit>
    INLINE void for_each(Visit visit) const {
#pragma unroll 8
        for (unsigned first = 0; first < PARTS * Box::RUNS; first += THREADS) {
            unsigned run = (first + threadIdx.x) / PARTS;
            Offset global = corner;
            int shared = shift();
            bool inside = run < Box::RUNS;
            UNROLL for (int d = Box::INNER; d < Box::RANK; d++) {
                const Axis& axis = Box::axis(d);
                const int digit = run % axis.length;
                run /= axis.length;
                global += digit * Offset(axis.stride);
                shared += digit * axis.shared;
                if (axis.extent % axis.length != 0) inside &= digit < box_length(axis, tile, 0);
            }
            if (inside) visit(global, shared, int((first + threadIdx.x) % PARTS));
        }
    }

    // Writes the whole chunks, and then the elements before and after them.
    INLINE void write(T* tensor, const T* staged) const {
        const Axis& last = Box::axis(Box::INNER - 1);
        const int length = box_length(last, tile, 0) * last.shared;
        for_each<Box::RUN / CHUNK>([&](Offset global, int shared, int part) {
            const int start = part * CHUNK + (-shared & CHUNK - 1);
            if (start + CHUNK <= length) store(tensor + global + start, load<CHUNK>(staged + shared + start));
        });
        for_each<2 * CHUNK>([&](Offset global, int shared, int part) {
            const int head = -shared & CHUNK - 1, tail = head + (length - head) / CHUNK * CHUNK;
            const int at = part < CHUNK ? part : tail + part - CHUNK;
            if (at < length && (part >= CHUNK || at < head)) tensor[global + at] = staged[shared + at];
        });
    }
};
