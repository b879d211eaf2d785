//! Contractions as batches of matrix products, `out[m, n] = Σ a[m, k] · b[k, n]`, a tile at a time.
//!
//! A tile of an operand is used in place if it is a strided matrix, and is packed otherwise.

use gemm::{Parallelism, gemm};

use super::schedule::{CHAIN, Schedule, TileKernel, threads_for};
use super::tiling::{Modes, Tile, Tiling, fastest_first, volume};
use super::{Compute, Execution};
use crate::ir::problem::{Contraction, Operand};

/// The fewest multiplications that are worth a call to gemm.
const SMALLEST_GEMM: usize = 256;

/// The fewest multiplications that are worth a thread.
const GRAIN: usize = 1 << 19;

/// The size of a tile that is copied and multiplied while it is in the second-level cache.
const CACHED_BYTES: usize = 256 << 10;

/// The modes of each kind, fastest first.
struct Groups {
    m: Vec<usize>,
    n: Vec<usize>,
    k: Vec<usize>,
    batch: Vec<usize>,
}

/// How gemm sees a tile of one operand.
enum Matrix {
    /// With these strides from row to row and from column to column.
    InPlace([isize; 2]),
    /// Along `order`, with the batch last unless the products are small.
    Packed {
        order: Vec<usize>,
        rows_fastest: bool,
    },
}

pub(super) struct Product {
    pub(super) schedule: Schedule,
    groups: Groups,
    /// a, b and out.
    matrices: [Matrix; 3],
    /// Where the buffer for b begins.
    a_len: usize,
    /// Whether the products are too small for gemm, and are vectorised across the batch.
    small: bool,
    accumulate: bool,
}

impl Groups {
    fn new(problem: &Contraction) -> Self {
        let Contraction {
            extents, a, b, out, ..
        } = problem;
        let size = |operand: &Operand| volume(extents, &fastest_first(operand));
        // Modes follow the larger of the operands that they move.
        let group = |first: &Operand, second: &Operand, member: fn([bool; 3]) -> bool| {
            let lead = if size(first) >= size(second) {
                first
            } else {
                second
            };
            let moves = |mode: usize| [a, b, out].map(|operand| operand.strides[mode] != 0);
            let mut modes: Vec<usize> = (0..extents.len())
                .filter(|&mode| member(moves(mode)))
                .collect();
            modes.sort_by_key(|&mode| (lead.strides[mode] == 0, lead.strides[mode].unsigned_abs()));
            modes
        };
        Self {
            m: group(out, a, |[_, b, out]| out && !b),
            n: group(out, b, |[a, b, out]| out && b && !a),
            k: group(a, b, |[.., out]| !out),
            batch: group(out, a, |[a, b, out]| out && b && a),
        }
    }

    fn kept(&self) -> Vec<usize> {
        [&self.m[..], &self.n, &self.batch].concat()
    }

    /// Large tiles where arithmetic dominates, and ones that stay in the cache where memory does.
    fn tile_for_gemm(&self, problem: &Contraction, threads: usize) -> Tiling {
        let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| volume(&problem.extents, modes));
        let size = problem.out.dtype.compute().size();
        let cached = CACHED_BYTES / size;
        let deepest = if m.min(n) == 1 {
            1024
        } else {
            (cached / 2 / m.max(n)).clamp(384, 1024)
        };
        let depth = k.min(deepest);
        let narrow = m.min(n).min(128);
        let mut budget = match (m.min(n).min(k), cached / depth.max(narrow)) {
            (128.., _) => [1024, 1024],
            (1, _) => [4096, 4096],
            (_, wide) if m >= n => [wide.max(64), narrow],
            (_, wide) => [narrow, wide.max(64)],
        };

        let mut operands = vec![&problem.a, &problem.b, &problem.out];
        operands.retain(|operand| operand.span(&problem.extents) > cached);
        loop {
            let mut tiling = Tiling::with_runs(&problem.extents, &operands, 128 / size);
            tiling.grow(&self.m, budget[0]);
            tiling.grow(&self.n, budget[1]);
            tiling.grow(&self.k, depth);
            let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| tiling.volume(modes));
            tiling.grow(&self.batch, cached / 8 / (m * k + k * n + m * n));

            let tasks = tiling.count(&self.kept()) * tiling.count(&self.k).div_ceil(CHAIN);
            let longer = usize::from(budget[1].min(n) > budget[0].min(m));
            let length = budget[longer].min([m, n][longer]);
            if threads == 1 || tasks >= 4 * threads || tasks.is_multiple_of(threads) || length < 96
            {
                return tiling;
            }
            budget[longer] = length.div_ceil(2).next_multiple_of(8);
        }
    }

    /// Whole products, as many as fit the first-level cache.
    fn tile_small(&self, problem: &Contraction) -> Tiling {
        let mut tiling = Tiling::with_runs(&problem.extents, &[], 1);
        let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| {
            tiling.grow(modes, SMALLEST_GEMM);
            tiling.volume(modes)
        });
        let elements = CACHED_BYTES / 8 / problem.out.dtype.compute().size();
        tiling.grow(&self.batch, (elements / (m * k + k * n + m * n)).max(16));
        tiling
    }
}

impl Product {
    /// `None` if too few values are used twice for a matrix product to pay.
    pub(super) fn new(problem: &Contraction) -> Option<Self> {
        let groups = Groups::new(problem);
        let Groups { m, n, k, batch } = &groups;
        let [rows, columns, depth, items] =
            [m, n, k, batch].map(|modes| volume(&problem.extents, modes));
        let small = rows * columns * depth < SMALLEST_GEMM;
        let too_few = small && items < 8;
        let with_vector = rows.min(columns) == 1;
        if too_few || depth == 1 || (with_vector && depth.min(rows * columns) < 16) {
            return None;
        }
        let threads = threads_for(
            rows * columns * depth * items,
            if small { GRAIN / 4 } else { GRAIN },
        );
        let tiling = if small {
            groups.tile_small(problem)
        } else {
            groups.tile_for_gemm(problem, threads)
        };

        let matrix = |operand: &Operand, rows: &[usize], columns: &[usize], may_stay: bool| {
            if small {
                return Matrix::Packed {
                    order: [batch, rows, columns].concat(),
                    rows_fastest: true,
                };
            }
            let strides = [rows, columns].map(|modes| tiling.fused_stride(operand, modes));
            if let [Some(down @ 1..), Some(across @ 1..)] = strides
                && (down == 1 || across == 1)
                && operand.dtype == operand.dtype.compute()
                && may_stay
            {
                return Matrix::InPlace([down, across]);
            }
            let fastest = fastest_first(operand)
                .into_iter()
                .find(|mode| !batch.contains(mode));
            let rows_fastest = fastest.is_some_and(|mode| rows.contains(&mode));
            let order = if rows_fastest {
                [rows, columns, batch]
            } else {
                [columns, rows, batch]
            };
            Matrix::Packed {
                order: order.concat(),
                rows_fastest,
            }
        };
        let matrices = [
            matrix(&problem.a, m, k, true),
            matrix(&problem.b, k, n, true),
            // A long sum is added up pairwise, away from the output.
            matrix(&problem.out, m, n, tiling.count(k) <= CHAIN),
        ];
        // A matrix that multiplies a vector is read once, which copying it would double.
        if with_vector && matches!(matrices[usize::from(rows == 1)], Matrix::Packed { .. }) {
            return None;
        }
        let [a_len, b_len, out_len] = matrices.each_ref().map(|matrix| match matrix {
            Matrix::InPlace(_) => 0,
            Matrix::Packed { order, .. } => tiling.volume(order).next_multiple_of(16),
        });
        let schedule = Schedule::new(
            tiling,
            [groups.kept(), k.clone()],
            threads,
            out_len,
            a_len + b_len,
        );
        Some(Self {
            schedule,
            groups,
            matrices,
            a_len,
            small,
            accumulate: problem.accumulate,
        })
    }

    pub(super) fn route(&self) -> &'static str {
        match self.matrices {
            _ if self.small => "cpu small products",
            [Matrix::InPlace(_), Matrix::InPlace(_), Matrix::InPlace(_)] => "cpu gemm",
            _ => "cpu packed gemm",
        }
    }

    pub(super) fn run<C: Compute>(&self, execution: &Execution<'_>, workspace: &mut [C]) {
        let [alpha, beta] = [0, 1].map(|index| execution.scalars[index].to::<C>());
        let running = Running {
            product: self,
            execution,
            alpha,
            beta: self.accumulate.then_some(beta),
        };
        self.schedule.run(&running, workspace);
    }
}

struct Running<'a, C> {
    product: &'a Product,
    execution: &'a Execution<'a>,
    alpha: C,
    beta: Option<C>,
}

/// The matrices of one operand in one tile.
struct Batch<C> {
    first: *mut C,
    /// From row to row, and from column to column.
    strides: [isize; 2],
    /// One for each batch mode.
    item_strides: Modes<isize>,
}

impl<C> Batch<C> {
    /// `first` is in the operand or in its packed copy, as `matrix` says.
    fn new(
        first: *mut C,
        matrix: &Matrix,
        operand: &Operand,
        [rows, columns]: [usize; 2],
        batch: &[usize],
        tile: &Tile,
    ) -> Self {
        match *matrix {
            Matrix::InPlace(strides) => Self {
                first,
                strides,
                item_strides: batch.iter().map(|&mode| operand.strides[mode]).collect(),
            },
            Matrix::Packed { rows_fastest, .. } => {
                let strides = if rows_fastest {
                    [1, rows as isize]
                } else {
                    [columns as isize, 1]
                };
                let before = (0..batch.len()).map(|index| tile.volume(&batch[..index]));
                Self {
                    first,
                    strides,
                    item_strides: before
                        .map(|items| (items * rows * columns) as isize)
                        .collect(),
                }
            }
        }
    }

    fn item(&self, mut index: usize, batch: &[usize], tile: &Tile) -> *mut C {
        let mut item = self.first;
        for (&mode, &stride) in batch.iter().zip(&self.item_strides) {
            item = item.wrapping_offset((index % tile.size[mode]) as isize * stride);
            index /= tile.size[mode];
        }
        item
    }
}

impl<C: Compute> TileKernel<C> for Running<'_, C> {
    fn add(&self, tile: &Tile, sums: &mut [C], first: bool, buffers: &mut [C]) {
        let Product {
            groups,
            matrices,
            a_len,
            small,
            ..
        } = self.product;
        let [m, n, k, items] =
            [&groups.m, &groups.n, &groups.k, &groups.batch].map(|modes| tile.volume(modes));
        let (a_buffer, b_buffer) = buffers.split_at_mut(*a_len);
        let Execution {
            inputs, outputs, ..
        } = self.execution;

        if *small
            && let [
                Matrix::Packed { order: a, .. },
                Matrix::Packed { order: b, .. },
                _,
            ] = matrices
        {
            let (a, b) = (
                inputs[0].load(tile, a, a_buffer),
                inputs[1].load(tile, b, b_buffer),
            );
            return small_products(a, b, &mut sums[..m * n * items], [m, k, items]);
        }

        let input = |index: usize, shape, buffer: &mut [C]| {
            let (source, matrix) = (&inputs[index], &matrices[index]);
            let (first, conjugate) = match matrix {
                Matrix::InPlace(_) => (source.corner(tile).cast(), source.operand.conjugate),
                Matrix::Packed { order, .. } => {
                    (source.load(tile, order, buffer).as_ptr().cast_mut(), false)
                }
            };
            (
                Batch::<C>::new(first, matrix, source.operand, shape, &groups.batch, tile),
                conjugate,
            )
        };
        let (a, conjugate_a) = input(0, [m, k], a_buffer);
        let (b, conjugate_b) = input(1, [k, n], b_buffer);

        let one = C::one();
        let (target, alpha, beta) = match matrices[2] {
            Matrix::InPlace(_) => (outputs[0].corner(tile).cast(), self.alpha, self.beta),
            Matrix::Packed { .. } => (sums[..m * n * items].as_mut_ptr(), one, None),
        };
        let beta = if first { beta } else { Some(one) };
        let out = Batch::new(
            target,
            &matrices[2],
            outputs[0].operand,
            [m, n],
            &groups.batch,
            tile,
        );

        for item in 0..items {
            let [to, left, right] =
                [&out, &a, &b].map(|matrices| matrices.item(item, &groups.batch, tile));
            // SAFETY: each matrix is either part of a packed buffer whose length was checked, or
            // elements of type `C` in a tile that `corner` checked, with strides that fuse its
            // modes. An output in place has sums too short to be split, so no other thread has
            // its tile. `C` is one of gemm's four types.
            unsafe {
                gemm(
                    m,
                    n,
                    k,
                    to,
                    out.strides[1],
                    out.strides[0],
                    beta.is_some(),
                    left,
                    a.strides[1],
                    a.strides[0],
                    right,
                    b.strides[1],
                    b.strides[0],
                    beta.unwrap_or_default(),
                    alpha,
                    false,
                    conjugate_a,
                    conjugate_b,
                    Parallelism::None,
                );
            }
        }
    }

    fn store(&self, tile: &Tile, sums: &[C]) {
        if let Matrix::Packed { order, .. } = &self.product.matrices[2] {
            let alpha = Some(self.alpha).filter(|alpha| !alpha.is_one());
            // SAFETY: the output does not overlap itself, and no other thread has this tile of it.
            unsafe { self.execution.outputs[0].store(tile, order, sums, [alpha, self.beta]) };
        }
    }
}

/// Whole products of column-major matrices, each element of which is a run of `items` values.
fn small_products<C: Compute>(a: &[C], b: &[C], out: &mut [C], [m, k, items]: [usize; 3]) {
    out.fill(C::default());
    for (out_column, b_column) in out
        .chunks_exact_mut(m * items)
        .zip(b.chunks_exact(k * items))
    {
        for (a_column, b) in a.chunks_exact(m * items).zip(b_column.chunks_exact(items)) {
            for (out, a) in out_column
                .chunks_exact_mut(items)
                .zip(a_column.chunks_exact(items))
            {
                for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                    *out = *out + a * b;
                }
            }
        }
    }
}
