// Copies, permutations, traces and short products of many blocks, straight from memory to memory.
//
// A thread has a few elements along one mode. The job's detail is twice that mode, plus one if they are neighbours.
//
// module grouped_stream_f32: ELEMENT=float
// module grouped_stream_f64: ELEMENT=double
// module grouped_stream_c64: ELEMENT=Complex<float>
// module grouped_stream_c128: ELEMENT=Complex<double>

#include "grouped.cuh"

constexpr int OWN = sizeof(T) == 16 ? 4 : 8, HELD = 3;

KERNEL(THREADS, 5) run(IN_PLACE const Groups groups) {
    Job job(groups);
    const int along = job.detail / 2;
    const unsigned teams = (job.extent(along) + OWN - 1) / OWN, step = job.detail % 2 ? 1 : teams, leap = job.detail % 2 ? OWN : 1;
    // Takes the index of a mode off `rest`, which starts as this thread's number within the job.
    const auto digit = [&](int mode, unsigned& rest) {
        const unsigned extent = mode == along ? teams : job.extent(mode), higher = extent == 1 ? rest : rest / extent, own = rest - higher * extent;
        rest = higher;
        return mode == along ? own * leap : own;
    };
    // The indices of the fastest modes stay in registers.
    unsigned slower = job.piece * THREADS + threadIdx.x, indices[HELD];
    UNROLL for (int i = 0; i < HELD; i++) indices[i] = i < groups.kept ? digit(groups.kept - 1 - i, slower) : 0;
    // Calls visit(mode, index) for this thread's first element, and says whether it has one.
    const auto locate = [&](auto visit) {
        UNROLL for (int i = 0; i < HELD; i++) if (i < groups.kept) visit(groups.kept - 1 - i, indices[i]);
        unsigned rest = slower;
        ROLLED for (int mode = groups.kept - 1 - HELD; mode >= 0; mode--) visit(mode, digit(mode, rest));
        return rest == 0;
    };
    unsigned left = 0;
    const bool inside = locate([&](int mode, unsigned index) {
        job.out += index * job.stride(mode);
        if (mode == along) left = job.extent(mode) - index;
    });
    follow_previous_kernel<false>();
    if (!inside) return;

    // Only a negative zero changes nothing that is added to it, so a copy keeps every sign.
    const double zero = __longlong_as_double(u64(job.term != job.end) << 63);
    T sums[OWN];
    UNROLL for (int e = 0; e < OWN; e++) sums[e] = convert<T>(Complex<double>{zero, zero});
    ROLLED for (const I64* term = job.term; term != job.end; term += job.term_words) {
        const I64 *const strides = term + 4, *const summed = strides + 2 * groups.kept;
        I64 first_a = term[0], first_b = term[1];
        locate([&](int mode, unsigned index) { first_a += index * strides[2 * mode], first_b += index * strides[2 * mode + 1]; });
        const I64 step_a = step * strides[2 * along], step_b = step * strides[2 * along + 1];
        ROLLED for (unsigned depth = term[2], end = term[3]; depth < end; depth++) {
            const T *a = groups.a + first_a, *b = groups.b + first_b;
            unsigned rest = depth;
            ROLLED for (int mode = groups.summed - 1; mode >= 0; mode--) {
                const unsigned extent = summed[3 * mode], higher = rest < extent ? 0 : rest / extent, index = rest - higher * extent;
                a += index * summed[3 * mode + 1], b += index * summed[3 * mode + 2], rest = higher;
            }
            // An element past the end repeats the first, so that no load is behind a branch.
            T x[OWN];
            UNROLL for (int e = 0; e < OWN; e++) x[e] = a[e * step < left ? e * step_a : 0];
            if (!groups.b) {
                UNROLL for (int e = 0; e < OWN; e++) sums[e] = sums[e] + x[e];
            } else if (step_b == 0) {
                const T y = *b;
                UNROLL for (int e = 0; e < OWN; e++) add_product(sums[e], x[e], y);
            } else {
                UNROLL for (int e = 0; e < OWN; e++) add_product(sums[e], x[e], b[e * step < left ? e * step_b : 0]);
            }
        }
    }
    const I64 step_out = step * job.stride(along);
    UNROLL for (int e = 0; e < OWN; e++) if (e * step < left) job.out[e * step_out] = sums[e];
}
