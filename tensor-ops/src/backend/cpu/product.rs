//! Contractions as batches of matrix products, `out[m, n] = Σ a[m, k] · b[k, n]`, a tile at a time.
//!
//! A tile of an operand is used in place if it is a strided matrix, and is packed otherwise.

use gemm::{Parallelism, gemm};

use super::schedule::{CHAIN, TileKernel, TileSchedule, threads_for};
use super::tiling::{LoopTiling, Modes, Tile, volume};
use super::{Compute, Execution};
use crate::base::filtered;
use crate::ir::{Contraction, Strided};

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
enum Placement {
    /// With these strides from row to row and from column to column.
    InPlace([isize; 2]),
    /// Along these modes, with the batch last unless the products are small, and with the rows
    /// fastest if the flag is set.
    Packed(Vec<usize>, bool),
}

pub(super) struct ProductKernel {
    pub(super) schedule: TileSchedule,
    groups: Groups,
    /// a, b and out.
    matrices: [Placement; 3],
    /// Where the buffer for b begins.
    a_len: usize,
    /// Whether the products are too small for gemm, and are vectorised across the batch.
    small: bool,
    accumulate: bool,
}

impl Groups {
    fn new(problem: &Contraction) -> Self {
        let (extents, [a, b, out]) = (&problem.extents, [&problem.a, &problem.b, &problem.out]);
        let size = |operand: &&Strided| volume(extents, &operand.fastest_first());
        // Modes follow the larger of the operands that they move.
        let group = |first, second, member: fn([bool; 3]) -> bool| {
            let lead = std::cmp::max_by_key(second, first, size);
            let moves = |mode: usize| [a, b, out].map(|operand| operand.strides[mode] != 0);
            let mut modes = filtered(0..extents.len(), |mode| member(moves(mode)));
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
    fn tile_for_gemm(&self, problem: &Contraction, threads: usize) -> LoopTiling {
        let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| volume(&problem.extents, modes));
        let size = problem.out.dtype.compute().size();
        let cached = CACHED_BYTES / size;
        let depth = match m.min(n) {
            1 => k.min(1024),
            _ => k.min((cached / 2 / m.max(n)).clamp(384, 1024)),
        };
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
            let mut tiling = LoopTiling::with_runs(&problem.extents, &operands, 128 / size);
            tiling.grow(&self.m, budget[0]);
            tiling.grow(&self.n, budget[1]);
            tiling.grow(&self.k, depth);
            let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| tiling.volume(modes));
            tiling.grow(&self.batch, cached / 8 / (m * k + k * n + m * n));

            let tasks = tiling.count(&self.kept()) * tiling.count(&self.k).div_ceil(CHAIN);
            let longer = usize::from(budget[1].min(n) > budget[0].min(m));
            let length = budget[longer].min([m, n][longer]);
            let balanced = threads == 1 || tasks >= 4 * threads || tasks.is_multiple_of(threads);
            if balanced || length < 96 {
                return tiling;
            }
            budget[longer] = length.div_ceil(2).next_multiple_of(8);
        }
    }

    /// Whole products, as many as fit the first-level cache.
    fn tile_small(&self, problem: &Contraction) -> LoopTiling {
        let mut tiling = LoopTiling::with_runs(&problem.extents, &[], 1);
        let [m, n, k] = [&self.m, &self.n, &self.k].map(|modes| {
            tiling.grow(modes, SMALLEST_GEMM);
            tiling.volume(modes)
        });
        let elements = CACHED_BYTES / 8 / problem.out.dtype.compute().size();
        tiling.grow(&self.batch, (elements / (m * k + k * n + m * n)).max(16));
        tiling
    }
}

impl ProductKernel {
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
        let grain = if small { GRAIN / 4 } else { GRAIN };
        let threads = threads_for(rows * columns * depth * items, grain);
        let tiling = match small {
            true => groups.tile_small(problem),
            false => groups.tile_for_gemm(problem, threads),
        };

        let matrix = |operand: &Strided, rows: &[usize], columns: &[usize], may_stay: bool| {
            if small {
                return Placement::Packed([batch, rows, columns].concat(), true);
            }
            let strides = [rows, columns].map(|modes| tiling.fused_stride(operand, modes));
            if let [Some(down @ 1..), Some(across @ 1..)] = strides
                && (down == 1 || across == 1)
                && operand.dtype == operand.dtype.compute()
                && may_stay
            {
                return Placement::InPlace([down, across]);
            }
            let modes = operand.fastest_first();
            match modes.iter().find(|mode| !batch.contains(mode)) {
                Some(fastest) if rows.contains(fastest) => {
                    Placement::Packed([rows, columns, batch].concat(), true)
                }
                _ => Placement::Packed([columns, rows, batch].concat(), false),
            }
        };
        let matrices = [
            matrix(&problem.a, m, k, true),
            matrix(&problem.b, k, n, true),
            // A long sum is added up pairwise, away from the output.
            matrix(&problem.out, m, n, tiling.count(k) <= CHAIN),
        ];
        // A matrix that multiplies a vector is read once, which copying it would double.
        if with_vector && matches!(matrices[usize::from(rows == 1)], Placement::Packed(..)) {
            return None;
        }
        let [a_len, b_len, out_len] = matrices.each_ref().map(|matrix| match matrix {
            Placement::InPlace(_) => 0,
            Placement::Packed(order, _) => tiling.volume(order).next_multiple_of(16),
        });
        let modes = [groups.kept(), k.clone()];
        let schedule = TileSchedule::new(tiling, modes, threads, out_len, a_len + b_len);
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
        let in_place = |own: &Placement| matches!(own, Placement::InPlace(_));
        match self.matrices.iter().all(in_place) {
            _ if self.small => "cpu small products",
            true => "cpu gemm",
            false => "cpu packed gemm",
        }
    }

    pub(super) fn run<C: Compute>(&self, execution: &Execution<'_>, workspace: &mut [C]) {
        let [alpha, beta] = [0, 1].map(|index| execution.2[index].to::<C>());
        let running = ProductRun {
            product: self,
            execution,
            alpha,
            beta: self.accumulate.then_some(beta),
        };
        self.schedule.run(&running, workspace);
    }
}

struct ProductRun<'a, C> {
    product: &'a ProductKernel,
    execution: &'a Execution<'a>,
    alpha: C,
    beta: Option<C>,
}

/// The matrices of one operand in one tile.
struct MatrixStack<C> {
    first: *mut C,
    /// From row to row, and from column to column.
    strides: [isize; 2],
    /// One for each batch mode.
    item_strides: Modes<isize>,
}

impl<C> MatrixStack<C> {
    fn item(&self, mut index: usize, batch: &[usize], tile: &Tile) -> *mut C {
        let mut item = self.first;
        for (&mode, &stride) in batch.iter().zip(&self.item_strides) {
            item = item.wrapping_offset((index % tile.size[mode]) as isize * stride);
            index /= tile.size[mode];
        }
        item
    }
}

impl<C: Compute> TileKernel<C> for ProductRun<'_, C> {
    fn add(&self, tile: &Tile, sums: &mut [C], first: bool, buffers: &mut [C]) {
        let (product, (inputs, outputs, _)) = (self.product, *self.execution);
        let (groups, matrices) = (&product.groups, &product.matrices);
        let [m, n, k, items] =
            [&groups.m, &groups.n, &groups.k, &groups.batch].map(|modes| tile.volume(modes));
        let (a_buffer, b_buffer) = buffers.split_at_mut(product.a_len);

        if product.small
            && let [Placement::Packed(a, _), Placement::Packed(b, _), _] = matrices
        {
            let a = inputs[0].load(tile, a, a_buffer);
            let b = inputs[1].load(tile, b, b_buffer);
            return small_products(a, b, &mut sums[..m * n * items], [m, k, items]);
        }

        // `first` is in the operand or in its packed copy, as its placement says.
        let stack = |first: *mut C, index, operand: &Strided, [rows, columns]: [usize; 2]| {
            let (batch, len) = (&groups.batch, rows * columns);
            let packed = (0..batch.len()).map(|at| (tile.volume(&batch[..at]) * len) as isize);
            let in_place = batch.iter().map(|&mode| operand.strides[mode]);
            let (strides, item_strides) = match matrices[index] {
                Placement::InPlace(strides) => (strides, in_place.collect()),
                Placement::Packed(_, true) => ([1, rows as isize], packed.collect()),
                Placement::Packed(_, false) => ([columns as isize, 1], packed.collect()),
            };
            MatrixStack {
                first,
                strides,
                item_strides,
            }
        };
        let input = |index: usize, shape, buffer: &mut [C]| {
            let source = &inputs[index];
            let (first, conjugate) = match &matrices[index] {
                Placement::InPlace(_) => (source.corner(tile).cast(), source.operand.conjugate),
                Placement::Packed(order, _) => {
                    (source.load(tile, order, buffer).as_ptr().cast_mut(), false)
                }
            };
            (stack(first, index, source.operand, shape), conjugate)
        };
        let (a, conjugate_a) = input(0, [m, k], a_buffer);
        let (b, conjugate_b) = input(1, [k, n], b_buffer);

        let one = C::one();
        let (target, alpha, beta) = match matrices[2] {
            Placement::InPlace(_) => (outputs[0].corner(tile).cast(), self.alpha, self.beta),
            Placement::Packed(..) => (sums[..m * n * items].as_mut_ptr(), one, None),
        };
        let beta = if first { beta } else { Some(one) };
        let out = stack(target, 2, outputs[0].operand, [m, n]);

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
        let (_, outputs, _) = self.execution;
        if let Placement::Packed(order, _) = &self.product.matrices[2] {
            let alpha = Some(self.alpha).filter(|alpha| !alpha.is_one());
            // SAFETY: the output does not overlap itself, and no other thread has this tile of it.
            unsafe { outputs[0].store(tile, order, sums, [alpha, self.beta]) };
        }
    }
}

/// Whole products of column-major matrices, each element of which is a run of `items` values.
fn small_products<C: Compute>(a: &[C], b: &[C], out: &mut [C], [m, k, items]: [usize; 3]) {
    out.fill(C::default());
    let out_columns = out.chunks_exact_mut(m * items);
    for (out_column, b_column) in out_columns.zip(b.chunks_exact(k * items)) {
        for (a_column, b) in a.chunks_exact(m * items).zip(b_column.chunks_exact(items)) {
            let sums = out_column.chunks_exact_mut(items);
            for (out, a) in sums.zip(a_column.chunks_exact(items)) {
                for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                    *out = *out + a * b;
                }
            }
        }
    }
}
