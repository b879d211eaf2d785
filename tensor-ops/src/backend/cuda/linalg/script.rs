//! The launches and library calls of one decomposition, over memory that is not yet known. matrix.cuh has
//! the same structures, and each kernel says what its four matrices are.

use bytemuck::{Pod, Zeroable};
use cuda_safe::Grid;

use super::library::SolverCall;
use crate::DType;
use crate::backend::ALIGNMENT;
use crate::backend::cuda::generate::Card;
use crate::backend::cuda::interpret::type_code;
use crate::backend::cuda::shipped::{Ptx, ptx};
use crate::ir::decomposition::{Decomposition, ItemShape};

pub(super) const CONJUGATE: u32 = 1;
pub(super) const UPPER: u32 = 2;
pub(super) const LOWER: u32 = 4;
pub(super) const UNIT: u32 = 8;
pub(super) const HERMITIAN: u32 = 16;
pub(super) const REAL_DIAGONAL: u32 = 32;
pub(super) const BY_COLUMN: u32 = 64;

/// Until a launch, an address has the number of its memory above this bit, and zero is null. The
/// workspace's zeroed part is the first memory, its other part the second, and the operands follow.
const MEMORY_BIT: u32 = 56;

/// The bytes of a column that one thread holds, and of what precedes the panels in shared memory.
const THREAD_BYTES: usize = 128;
const COMMON_BYTES: usize = 6160;
pub(super) const MOST_SWEEPS: usize = 60;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(in crate::backend::cuda) struct DeviceMatrix {
    pub(super) address: u64,
    /// In bytes: of the items, the rows and the columns.
    pub(super) strides: [i64; 3],
    /// Lists that say where each row, and each column, really lies.
    pub(super) orders: [u64; 2],
    pub(super) exponents: u64,
    pub(super) size: [i32; 2],
    pub(super) dtype: u32,
    pub(super) flags: u32,
}

pub(super) const NONE: DeviceMatrix = DeviceMatrix {
    address: 0,
    strides: [0; 3],
    orders: [0; 2],
    exponents: 0,
    size: [0; 2],
    dtype: 0,
    flags: 0,
};

impl DeviceMatrix {
    pub(super) fn size(self) -> [usize; 2] {
        self.size.map(|extent| extent as usize)
    }

    /// Its first rows and columns.
    pub(super) fn corner(mut self, size: [usize; 2]) -> Self {
        self.size = size.map(|extent| extent as i32);
        self
    }

    pub(super) fn transposed(mut self) -> Self {
        self.strides.swap(1, 2);
        self.orders.reverse();
        self.size.reverse();
        self
    }

    pub(super) fn adjoint(mut self) -> Self {
        self.flags ^= CONJUGATE;
        self.transposed()
    }

    pub(super) fn with(mut self, flags: u32) -> Self {
        self.flags |= flags;
        self
    }

    /// With its rows (0) or its columns (1) in the order of a list.
    pub(super) fn ordered(mut self, axis: usize, list: Self) -> Self {
        self.orders[axis] = list.address;
        self
    }

    /// With its rows or its columns from the last to the first.
    pub(super) fn reversed(mut self, axis: usize) -> Self {
        let stride = &mut self.strides[1 + axis];
        self.address += (*stride * i64::from(self.size[axis] - 1)) as u64;
        *stride = -*stride;
        self
    }

    /// Is divided by the scale of `like` where it is read, and multiplied where it is written.
    pub(super) fn scaled(mut self, like: Self) -> Self {
        self.exponents = like.exponents;
        self.with(like.flags & BY_COLUMN)
    }

    /// The first element of each row, in each of `columns`.
    pub(super) fn repeated(mut self, columns: usize) -> Self {
        (self.strides[2], self.size[1]) = (0, columns as i32);
        self
    }

    pub(super) fn diagonal(mut self) -> Self {
        self.strides[1] += self.strides[2];
        self.size = [self.size[0].min(self.size[1]), 1];
        self
    }

    /// Where it starts in the part of the workspace that is not zeroed, if it lies there.
    pub(super) fn offset(self) -> usize {
        (self.address % (1 << MEMORY_BIT)) as usize
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(in crate::backend::cuda) struct LinalgTask {
    matrices: [DeviceMatrix; 4],
    counters: u64,
    mailbox: u64,
    pitch: i32,
    counter_pitch: i32,
    blocks: i32,
    items: i32,
    mode: i32,
    lane_bits: i32,
    pub(super) numbers: [f64; 6],
}

impl LinalgTask {
    /// Every address but that of the mailbox.
    fn addresses(&mut self) -> impl Iterator<Item = &mut u64> {
        let matrices = self.matrices.iter_mut().flat_map(|matrix| {
            let [rows, columns] = &mut matrix.orders;
            [&mut matrix.address, rows, columns, &mut matrix.exponents]
        });
        matrices
            .chain([&mut self.counters])
            .filter(|address| **address != 0)
    }

    /// With real addresses, given those at which each memory starts.
    pub(in crate::backend::cuda) fn placed(mut self, starts: &[u64], mailbox: u64) -> Self {
        for address in self.addresses() {
            *address = starts[(*address >> MEMORY_BIT) as usize - 1] + *address % (1 << MEMORY_BIT);
        }
        Self { mailbox, ..self }
    }
}

/// The modes of chores.cu, in its order.
#[derive(Clone, Copy)]
pub(super) enum Chore {
    Scan,
    Copy,
    CopyPhased,
    CopyPaired,
    Lengths,
    Sort,
    SortBySize,
    Pivots,
    Determinant,
    Logarithm,
    Truncate,
}

pub(super) const CHORES: Ptx = ptx!("chores");

/// A kernel's real and complex module.
pub(super) type Modules = [Ptx; 2];

pub(super) const QR: Modules = [ptx!("qr_real"), ptx!("qr_complex")];
pub(super) const REFLECT: Modules = [ptx!("reflect_real"), ptx!("reflect_complex")];
pub(super) const ORTHOGONALIZE: Modules =
    [ptx!("orthogonalize_real"), ptx!("orthogonalize_complex")];
pub(super) const MULTIPLY: Modules = [ptx!("multiply_real"), ptx!("multiply_complex")];
pub(super) const DIAGONALIZE: Modules = [ptx!("diagonalize_real"), ptx!("diagonalize_complex")];
pub(super) const LU: Modules = [ptx!("lu_real"), ptx!("lu_complex")];
pub(super) const SUBSTITUTE: Modules = [ptx!("substitute_real"), ptx!("substitute_complex")];
pub(super) const CHOLESKY: Modules = [ptx!("cholesky_real"), ptx!("cholesky_complex")];

pub(in crate::backend::cuda) enum LinalgStage {
    Launch(Ptx, Grid, LinalgTask),
    /// By now the kernels have reported whatever is wrong with the input.
    Checked,
    Library(SolverCall),
    /// The rest runs only if the polar method perturbed a matrix too much.
    Fallback,
}

/// How a block holds columns: `lanes` threads for each of `width`.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    lanes: usize,
    pub(super) width: usize,
}

pub(in crate::backend::cuda) struct LinalgScript {
    pub(super) problem: Decomposition,
    /// The type in which the crate's own kernels compute.
    pub(super) wide: DType,
    card: Card,
    pub(in crate::backend::cuda) stages: Vec<LinalgStage>,
    /// Those of the workspace's zeroed part, and of the rest.
    pub(in crate::backend::cuda) bytes: [usize; 2],
}

impl LinalgScript {
    pub(super) fn new(problem: &Decomposition, card: &Card) -> Self {
        Self {
            problem: *problem,
            wide: problem.dtype.widest(DType::F64),
            card: card.clone(),
            stages: Vec::new(),
            bytes: [0; 2],
        }
    }

    /// The inputs, and then the results.
    pub(super) fn operands(&self) -> Vec<DeviceMatrix> {
        let items = self
            .problem
            .inputs()
            .into_iter()
            .chain(self.problem.results());
        let operand = |(([m, n], dtype), memory): (ItemShape, u64)| {
            Self::packed(memory << MEMORY_BIT, ([n, m], dtype)).transposed()
        };
        items.zip(3..).map(operand).collect()
    }

    fn packed(address: u64, (size @ [m, n], dtype): ItemShape) -> DeviceMatrix {
        let strides = [m * n, 1, m].map(|elements| (elements * dtype.size()) as i64);
        let dtype = type_code(dtype).into();
        DeviceMatrix {
            address,
            strides,
            dtype,
            ..NONE
        }
        .corner(size)
    }

    fn reserve(&mut self, zeroed: bool, bytes: usize) -> u64 {
        let part = usize::from(!zeroed);
        let start = self.bytes[part];
        self.bytes[part] += (bytes * self.problem.batch).next_multiple_of(ALIGNMENT);
        (part as u64 + 1) << MEMORY_BIT | start as u64
    }

    /// New column-major matrices, one item after another.
    pub(super) fn matrix_of(&mut self, size @ [m, n]: [usize; 2], dtype: DType) -> DeviceMatrix {
        Self::packed(self.reserve(false, m * n * dtype.size()), (size, dtype))
    }

    pub(super) fn matrix(&mut self, size: [usize; 2]) -> DeviceMatrix {
        self.matrix_of(size, self.wide)
    }

    pub(super) fn reals(&mut self, len: usize) -> DeviceMatrix {
        self.matrix_of([len, 1], DType::F64)
    }

    pub(super) fn zeros(&mut self, len: usize) -> DeviceMatrix {
        Self::packed(self.reserve(true, 8 * len), ([len, 1], DType::F64))
    }

    pub(super) fn pitch(&self) -> usize {
        self.problem.size[0].max(self.problem.size[1])
    }

    /// Room for an order of the rows or the columns.
    pub(super) fn list(&mut self) -> DeviceMatrix {
        self.matrix_of([self.pitch(), 1], DType::F32)
    }

    /// Checks that `a` is finite, and gives it with the scale of its largest element, or of each column's.
    pub(super) fn scan(&mut self, a: DeviceMatrix, flags: u32) -> DeviceMatrix {
        let exponents = self.reserve(true, 4 * self.pitch());
        let scaled = DeviceMatrix { exponents, ..a }.with(flags);
        self.chore(Chore::Scan, &[a, scaled]);
        scaled
    }

    pub(super) fn copy(&mut self, from: DeviceMatrix, to: DeviceMatrix) {
        self.chore(Chore::Copy, &[from, to]);
    }

    /// A column-major copy of this type.
    pub(super) fn copied(&mut self, from: DeviceMatrix, dtype: DType) -> DeviceMatrix {
        let to = self.matrix_of(from.size(), dtype);
        self.copy(from, to);
        to
    }

    /// The list that sorts real keys.
    pub(super) fn sort(&mut self, how: Chore, keys: DeviceMatrix) -> DeviceMatrix {
        let list = self.list();
        self.chore(how, &[keys, list]);
        list
    }

    pub(super) fn chore(&mut self, chore: Chore, matrices: &[DeviceMatrix]) -> &mut LinalgTask {
        let [rows, columns] = matrices[0].size();
        let most = (8 * 256 * self.card.multiprocessors / self.problem.batch).max(32);
        let threads = match chore {
            Chore::Scan => (rows * columns).min(most / 4),
            Chore::Copy | Chore::CopyPhased | Chore::CopyPaired => {
                matrices[1].size().iter().product::<usize>().min(most)
            }
            Chore::Lengths => 32 * columns,
            Chore::Sort | Chore::SortBySize | Chore::Pivots => 32 * rows,
            Chore::Determinant | Chore::Logarithm | Chore::Truncate => 32,
        };
        let block = threads.next_multiple_of(32).min(256);
        let task = self.launch(CHORES, [threads.div_ceil(block), block, 0], matrices, 0);
        task.mode = chore as i32;
        task
    }

    fn launch(
        &mut self,
        ptx: Ptx,
        [blocks, threads, shared_bytes]: [usize; 3],
        matrices: &[DeviceMatrix],
        counters: usize,
    ) -> &mut LinalgTask {
        let mut task = LinalgTask {
            counters: if counters > 0 {
                self.reserve(true, 4 * counters)
            } else {
                0
            },
            pitch: self.pitch() as i32,
            counter_pitch: counters as i32,
            blocks: blocks as i32,
            items: self.problem.batch as i32,
            ..LinalgTask::default()
        };
        task.matrices[..matrices.len()].copy_from_slice(matrices);
        // A grid that is too large is refused at its launch.
        let blocks = u32::try_from(blocks * self.problem.batch).unwrap_or(u32::MAX);
        let grid = Grid::linear(blocks, threads as u32).with_shared_bytes(shared_bytes as u32);
        self.stages.push(LinalgStage::Launch(ptx, grid, task));
        match self.stages.last_mut() {
            Some(LinalgStage::Launch(.., task)) => task,
            _ => unreachable!("a launch was added"),
        }
    }

    fn module(&self, modules: Modules) -> Ptx {
        modules[usize::from(self.wide.is_complex())]
    }

    /// The most threads of a block that has two panels in shared memory.
    fn most_threads(&self) -> usize {
        let fit = (self.card.shared_bytes - COMMON_BYTES) / (2 * THREAD_BYTES);
        1 << fit.min(512).ilog2()
    }

    fn lanes(&self, rows: usize) -> usize {
        (rows * self.wide.size())
            .div_ceil(THREAD_BYTES)
            .next_power_of_two()
    }

    /// How many columns of so many rows a block can hold.
    pub(super) fn widest_panel(&self, rows: usize) -> usize {
        self.most_threads() / self.lanes(rows)
    }

    /// Few warps make each step quick, and wide panels make few hand-overs between blocks.
    pub(super) fn panel(&self, rows: usize, columns: usize) -> Panel {
        let lanes = self.lanes(rows);
        let wanted = (128 / lanes).max(8).min(columns.next_power_of_two());
        let width = wanted.max(2).max(32 / lanes).min(self.widest_panel(rows));
        Panel { lanes, width }
    }

    /// Launches a kernel of columns.cuh.
    pub(super) fn columns(
        &mut self,
        modules: Modules,
        Panel { lanes, width }: Panel,
        [blocks, counters]: [usize; 2],
        matrices: &[DeviceMatrix],
    ) {
        let panels = 1 + usize::from(modules[0].name == ORTHOGONALIZE[0].name);
        let shared = COMMON_BYTES + panels * lanes * width * THREAD_BYTES;
        // Blocks that take tickets gain nothing from being more than can run at once.
        let resident = (512 / (lanes * width)).min(16) * self.card.multiprocessors;
        let blocks = match counters {
            0 => blocks,
            _ => blocks.min((resident / self.problem.batch).max(1)),
        };
        let task = self.launch(
            self.module(modules),
            [blocks, lanes * width, shared],
            matrices,
            counters,
        );
        task.lane_bits = lanes.ilog2() as i32;
    }

    /// The shared memory in which a block diagonalizes a matrix, if the card has that much.
    pub(super) fn diagonalizing_bytes(&self, order: usize) -> Option<usize> {
        let even = order.next_multiple_of(2);
        let bytes = COMMON_BYTES + 24 * even + 2 * even * (even + 1) * self.wide.size();
        (bytes <= self.card.shared_bytes).then_some(bytes)
    }

    pub(super) fn diagonalize(&mut self, shared: usize, matrices: [DeviceMatrix; 3]) {
        let threads = (matrices[0].size()[0].div_ceil(2).pow(2))
            .next_power_of_two()
            .clamp(32, 512);
        let task = self.launch(self.module(DIAGONALIZE), [1, threads, shared], &matrices, 0);
        task.lane_bits = threads.ilog2() as i32;
    }

    /// Without a fourth matrix, the third is the product of the first two.
    pub(super) fn multiply(&mut self, matrices: &[DeviceMatrix]) {
        let tiles = matrices[2].size().map(|extent| extent.div_ceil(64));
        let blocks =
            (tiles[0] * tiles[1]).min((2 * self.card.multiprocessors / self.problem.batch).max(1));
        let shared = 16 + 2 * 16 * 65 * self.wide.size();
        let task = self.launch(self.module(MULTIPLY), [blocks, 256, shared], matrices, 2);
        task.mode = (matrices.len() == 4).into();
    }
}
