// The lists of work on many blocks. ir/grouped.rs describes jobs and terms, and grouped.rs adds the rest.
#pragma once

#include "faults.cuh"

using T = ELEMENT;
constexpr int THREADS = 128;

struct Groups {
    const T *a, *b;  // `b` is null unless terms are products
    T* out;
    const I64 *jobs, *terms;
    const unsigned* details;  // for each job, a number that its kernel explains
    const unsigned* pieces;   // for each block of threads, its job and its number within that
    int kept, summed, depth_major[2];
};

// The job of this block of threads. No kernel writes the lists, so they can be read before the previous one ends.
struct Job {
    const I64 *modes, *term, *end;
    T* out;
    unsigned piece, detail;
    int term_words;

    INLINE Job(const Groups& groups) : term_words(4 + 2 * groups.kept + 3 * groups.summed) {
        const I64 index = groups.pieces[2ll * blockIdx.x];
        const I64* const words = groups.jobs + index * (3 + 2 * groups.kept);
        term = groups.terms + words[0], end = groups.terms + words[1];
        out = groups.out + words[2], modes = words + 3;
        piece = groups.pieces[2ll * blockIdx.x + 1], detail = groups.details[index];
    }

    INLINE unsigned extent(int mode) const { return modes[2 * mode]; }
    INLINE I64 stride(int mode) const { return modes[2 * mode + 1]; }
};
