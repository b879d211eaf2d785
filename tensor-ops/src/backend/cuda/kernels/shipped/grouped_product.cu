// Sums of matrix products, for many blocks. A block of threads computes one tile of one job, and its copies
// run ahead through the depths of one term after another. The job's detail is the tiles in a row.
//
// module grouped_f64_64: ELEMENT=double SUM=double TILE_ROWS=64 TENSOR_CORES=1
// module grouped_f64_128: ELEMENT=double SUM=double TILE_ROWS=128 TENSOR_CORES=1
// module grouped_f32_64: ELEMENT=float SUM=double TILE_ROWS=64 TENSOR_CORES=1
// module grouped_f32_128: ELEMENT=float SUM=double TILE_ROWS=128 TENSOR_CORES=1
// module grouped_f32_fma: ELEMENT=float SUM=float TILE_ROWS=64 TENSOR_CORES=0
// module grouped_c64_64: ELEMENT=Complex<float> SUM=Complex<double> TILE_ROWS=64 TENSOR_CORES=1
// module grouped_c64_fma: ELEMENT=Complex<float> SUM=Complex<float> TILE_ROWS=64 TENSOR_CORES=0
// module grouped_c128_64: ELEMENT=Complex<double> SUM=Complex<double> TILE_ROWS=64 TENSOR_CORES=1

#include "grouped.cuh"

using Sum = SUM;
constexpr int TILE_COLUMNS = 64, STAGES = 3, DEPTH = sizeof(T) == 16 ? 8 : 16;
// Four warps stand in a square. A thread's sums lie as `warp_product` has them.
constexpr int ROWS = TILE_ROWS / 16, COLUMNS = TILE_COLUMNS / 8;
// The copies for a later step are spread between the products, which they then hide behind.
constexpr int PARTS = DEPTH / 8 * ROWS / 2;
constexpr int SLOT = (TILE_ROWS + TILE_COLUMNS) * (DEPTH + 4);

// One input's part of a tile. It lies in shared memory as it does in its tensor, padded to spread the banks.
template <int LINES>
struct Side {
    const bool depth_major;
    const int line_pitch, depth_pitch;
    const int line, depth;  // of this thread's first copy
    const int lines;        // of the tile, inside the matrix
    const T* from = nullptr;
    I64 step = 0, advance = 0;  // to this thread's next copy, and after its last to the next depths

    INLINE Side(bool depth_major, unsigned left)
        : depth_major(depth_major), line_pitch(depth_major ? DEPTH + 4 : 1), depth_pitch(depth_major ? 1 : LINES + 32 / sizeof(T)),
          line(depth_major ? threadIdx.x / DEPTH : threadIdx.x % LINES), depth(depth_major ? threadIdx.x % DEPTH : threadIdx.x / LINES),
          lines(left < LINES ? left : LINES) {}

    INLINE void start(const T* matrix, I64 first_line, I64 first_depth, I64 line_stride, I64 depth_stride) {
        from = matrix + (first_line + line) * line_stride + (first_depth + depth) * depth_stride;
        step = depth_major ? THREADS / DEPTH * line_stride : THREADS / LINES * depth_stride;
        advance = DEPTH * depth_stride - LINES * DEPTH / THREADS * step;
    }

    // Starts one of PARTS shares of this thread's copies. They go along the lines or along the depths, so the
    // valid ones come first.
    template <int PARTS>
    INLINE void fetch(T* slot, int depths, int part) {
        constexpr int EACH = LINES * DEPTH / THREADS / PARTS;
        const int across = depth_major ? THREADS / DEPTH : THREADS / LINES, pitch = across * (depth_major ? line_pitch : depth_pitch);
        const int valid = line >= lines || depth >= depths ? 0 : depth_major ? lines - line : depths - depth;
        slot += line * line_pitch + depth * depth_pitch;
        UNROLL for (int e = part * EACH; e < (part + 1) * EACH; e++, from += step) copy_async<sizeof(T)>(slot + e * pitch, from, e * across < valid);
        if (part + 1 == PARTS) from += advance;
    }

    INLINE Sum element(const T* first, int line, int depth) const { return convert<Sum>(first[line * line_pitch + depth * depth_pitch]); }
};

template <class S>
INLINE void add_tile(S* upper, S* lower, const S (&x)[4], const S (&y)[2]) {
    if constexpr (is_complex<S>) {
        const double x_re[4] = {x[0].re, x[1].re, x[2].re, x[3].re}, x_im[4] = {x[0].im, x[1].im, x[2].im, x[3].im};
        const double y_re[2] = {y[0].re, y[1].re}, y_im[2] = {y[0].im, y[1].im}, negated[2] = {-y[0].im, -y[1].im};
        warp_product(upper[0].re, upper[1].re, lower[0].re, lower[1].re, x_re, y_re);
        warp_product(upper[0].im, upper[1].im, lower[0].im, lower[1].im, x_re, y_im);
        warp_product(upper[0].re, upper[1].re, lower[0].re, lower[1].re, x_im, negated);
        warp_product(upper[0].im, upper[1].im, lower[0].im, lower[1].im, x_im, y_re);
    } else {
        warp_product(upper[0], upper[1], lower[0], lower[1], x, y);
    }
}

KERNEL(THREADS, ROWS * sizeof(Sum) <= 32 ? 3 : 2) run(IN_PLACE const Groups groups) {
    Job job(groups);
    const unsigned first_row = job.piece / job.detail * TILE_ROWS, first_column = job.piece % job.detail * TILE_COLUMNS;
    Side<TILE_ROWS> a(groups.depth_major[0], job.extent(0) - first_row);
    Side<TILE_COLUMNS> b(groups.depth_major[1], job.extent(1) - first_column);
    const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 % 2 * (TILE_ROWS / 2), warp_column = threadIdx.x / 64 * (TILE_COLUMNS / 2);
    const int row = warp_row + lane / 4, column = warp_column + lane % 4 * 2;
    T* const slots = reinterpret_cast<T*>(shared_memory());
    Sum sums[ROWS][COLUMNS] = {};
    follow_previous_kernel<false>();

    // The first rounds only fetch. `depths` is what is left of the term that is being fetched.
    ROLLED for (int round = 1 - STAGES, fetched = 0, stage = 1, depths = 0; round < fetched; round++, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_copies<STAGES - 2>();
        // After this, the current slot is full and the previous one is free.
        __syncthreads();
        if (depths <= 0 && job.term != job.end) {
            const I64* const term = job.term;
            a.start(groups.a + term[0], first_row, term[2], term[4], term[9]);
            b.start(groups.b + term[1], first_column, term[2], term[7], term[10]);
            depths = term[3] - term[2], job.term += job.term_words;
        }
        T* const slot = slots + ((stage == 0 ? STAGES : stage) - 1) * SLOT;
        const auto fetch = [&, depths](int part) {
            a.template fetch<PARTS>(slot, depths, part), b.template fetch<PARTS>(slot + TILE_ROWS * (DEPTH + 4), depths, part);
            if (part + 1 == PARTS) commit_copies();
        };
        if (depths > 0) depths -= DEPTH, fetched++;
        const bool is_idle = round < 0 || warp_row >= a.lines || warp_column >= b.lines;
        if (is_idle || !TENSOR_CORES) UNROLL for (int part = 0; part < PARTS; part++) fetch(part);
        if (is_idle) continue;
        const T *left = slots + stage * SLOT + row * a.line_pitch, *right = slots + stage * SLOT + TILE_ROWS * (DEPTH + 4);
#if TENSOR_CORES
        left += lane % 4 * a.depth_pitch, right += (warp_column + lane / 4) * b.line_pitch + lane % 4 * b.depth_pitch;
        UNROLL for (int depth = 0; depth < DEPTH; depth += 8) {
            Sum y[COLUMNS / 2][2];
            UNROLL for (int e = 0; e < COLUMNS; e++) y[e / 2][e % 2] = b.element(right, e / 2 * 8, depth + e % 2 * 4);
            UNROLL for (int i = 0; i < ROWS; i += 2) {
                Sum x[4];
                UNROLL for (int e = 0; e < 4; e++) x[e] = a.element(left, 8 * (i + e % 2), depth + e / 2 * 4);
                UNROLL for (int j = 0; j < COLUMNS; j += 2) add_tile(&sums[i][j], &sums[i + 1][j], x, y[j / 2]);
                fetch((depth / 8 * ROWS + i) / 2);
            }
        }
#else
#pragma unroll 4
        for (int depth = 0; depth < DEPTH; depth++) {
            UNROLL for (int i = 0; i < ROWS; i++) {
                UNROLL for (int j = 0; j < COLUMNS; j++) add_product(sums[i][j], a.element(left, 8 * i, depth), b.element(right, column + j / 2 * 8 + j % 2, depth));
            }
        }
#endif
    }

    await_copies<0>();
    const I64 down = job.stride(0), across = job.stride(1);
    T* const out = job.out + (first_row + row) * down + (first_column + column) * across;
    UNROLL for (int i = 0; i < ROWS; i++) {
        UNROLL for (int j = 0; j < COLUMNS; j++) {
            if (row + 8 * i < a.lines && column + j / 2 * 8 + j % 2 < b.lines) out[8 * i * down + (j / 2 * 8 + j % 2) * across] = convert<T>(sums[i][j]);
        }
    }
}
