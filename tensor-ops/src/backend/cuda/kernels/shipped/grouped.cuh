// The lists of work on many blocks. ir/grouped.rs describes jobs and terms, and grouped.rs adds the rest.
#pragma once

#include "faults.cuh"

using T = ELEMENT;
constexpr int THREADS = 128;

struct Groups {
    const T *a, *b;  // `b` is null unless terms are products
    T* out;
    const I64 *jobs, *terms;
    const unsigned* places;  // for each job, the first block of threads that works on it, and a detail
    const unsigned* owners;  // for each block of threads, its job
    int kept, summed, depth_major[2];
};

// The job of this block of threads. No kernel writes the lists, so they can be read before the previous one ends.
struct Job {
    const I64 *modes, *term, *end;
    T* out;
    unsigned piece, detail;
    int term_words;

    INLINE Job(const Groups& groups) : term_words(4 + 2 * groups.kept + 3 * groups.summed) {
        const I64 index = groups.owners[blockIdx.x];
        const I64* const words = groups.jobs + index * (3 + 2 * groups.kept);
        const unsigned* const place = groups.places + 2 * index;
        term = groups.terms + words[0], end = groups.terms + words[1];
        out = groups.out + words[2], modes = words + 3;
        piece = blockIdx.x - place[0], detail = place[1];
    }

    INLINE unsigned extent(int mode) const { return modes[2 * mode]; }
    INLINE I64 stride(int mode) const { return modes[2 * mode + 1]; }
};
