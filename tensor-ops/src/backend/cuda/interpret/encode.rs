//! Writes the parameter of one launch of formula.cu, which has the same structures.

use bytemuck::{Pod, Zeroable};
use cuda_safe::Grid;
use smallvec::SmallVec;

use super::code::{Area, Build, Code, Location, type_code};
use super::tile::{InterpreterTile, ModeGroup, ModeGroups};
use crate::DType;
use crate::backend::cuda::shipped::RESIZABLE;
use crate::base::Scalar;
use crate::ir::problem::{MapReduce, Node, Strided};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct GroupRecord {
    extent: u64,
    blocks: u32,
    length: u32,
    modes_at: u16,
    modes: u16,
    summed: u16,
    advance: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StridesRecord {
    last: i64,
    others_at: u16,
    group: u16,
    shift: u16,
    mask: u16,
    width: u16,
    step: u16,
    shared: u16,
    length: u16,
}

const HEADER_BYTES: usize = 96;
const MOVE_BYTES: usize = 64;

/// Where an operand starts: in the memory with this number, after this many bytes.
pub(super) type Start = (usize, usize);

/// One launch, but for its addresses and host scalars.
pub(in crate::backend::cuda) struct Encoded {
    pub(in crate::backend::cuda) build: &'static Build,
    pub(in crate::backend::cuda) grid: Grid,
    bytes: Vec<u8>,
    /// The places to which the address of some memory is added, and that memory's number.
    pub(in crate::backend::cuda) addresses: Vec<(usize, usize)>,
    /// The place, index and type of each host scalar.
    scalars: Vec<(usize, usize, DType)>,
}

/// A cell in which every lane holds `value`.
#[inline]
fn cell(value: Scalar, dtype: DType) -> [u64; 2] {
    let bits = match value {
        Scalar::I64(_) => value.bits(),
        _ => value.cast(dtype).bits(),
    };
    match dtype.size() {
        4 => [bits[0] * 0x1_0000_0001; 2],
        8 => [bits[0]; 2],
        _ => bits,
    }
}

impl Encoded {
    /// The size of the kernel's parameter. Each size is a module of its own, so there are few.
    pub(in crate::backend::cuda) fn parameter_bytes(&self) -> usize {
        let sizes = [RESIZABLE, 4096].into_iter();
        { sizes }
            .find(|&size| size >= self.bytes.len())
            .unwrap_or(self.bytes.len().next_multiple_of(16_000))
    }

    #[inline]
    pub(in crate::backend::cuda) fn parameter(
        &self,
        addresses: &[u64],
        scalars: &[Scalar],
    ) -> SmallVec<[u8; RESIZABLE]> {
        let mut bytes = SmallVec::from_elem(0, self.parameter_bytes());
        bytes[..self.bytes.len()].copy_from_slice(&self.bytes);
        for &(at, memory) in &self.addresses {
            let place = &mut bytes[at..at + 8];
            let address = bytemuck::pod_read_unaligned::<u64>(place) + addresses[memory];
            place.copy_from_slice(&address.to_ne_bytes());
        }
        for &(at, index, dtype) in &self.scalars {
            let cell = cell(scalars[index].cast(dtype), self.build.dtype);
            bytes[at..at + 16].copy_from_slice(bytemuck::bytes_of(&cell));
        }
        bytes
    }

    /// Appends values at their alignment, and gives their place.
    fn push<T: Pod>(&mut self, values: impl IntoIterator<Item = T>) -> usize {
        let start = self.bytes.len().next_multiple_of(align_of::<T>());
        self.bytes.resize(start, 0);
        values
            .into_iter()
            .for_each(|value| self.bytes.extend(bytemuck::bytes_of(&value)));
        start
    }

    fn put(&mut self, at: usize, value: impl Pod) {
        self.bytes[at..][..size_of_val(&value)].copy_from_slice(bytemuck::bytes_of(&value));
    }

    fn put_address(
        &mut self,
        at: usize,
        (memory, start): Start,
        operand: &Strided,
        extents: &[usize],
    ) {
        self.put(
            at,
            (start + operand.origin(extents) * operand.dtype.size()) as u64,
        );
        self.addresses.push((at, memory));
    }

    /// The stride of a group's last mode, and the place of the others unless the group is one run.
    fn strides(&mut self, operand: &Strided, group: &ModeGroup, extents: &[usize]) -> (i64, u16) {
        let stride = |mode: &usize| operand.strides[*mode] as i64 * operand.dtype.size() as i64;
        let continues = |pair: &[usize]| {
            stride(&pair[0]).checked_mul(extents[pair[0]] as i64) == Some(stride(&pair[1]))
        };
        match group.modes.split_last() {
            Some((last, others)) if !group.modes.windows(2).all(continues) => {
                (stride(last), self.push(others.iter().map(stride)) as u16)
            }
            _ => (group.modes.first().map_or(0, stride), 0),
        }
    }

    /// `starts` has one for each operand. Blocks that share a sum write `split_bytes` apart.
    /// It is `None` if the parameter would be too long.
    pub(super) fn new(
        problem: &MapReduce,
        (groups, code, tile): (&ModeGroups, &Code, &InterpreterTile),
        starts: &[Start],
        split_bytes: usize,
        brief: bool,
    ) -> Option<Self> {
        let (extents, build, operands) = (
            &problem.extents,
            code.build,
            Vec::from_iter(problem.operands()),
        );
        let moves = code.loads.len() + code.stores.len();
        let mut this = Self {
            build,
            grid: Grid::linear(
                (tile.blocks[0] * tile.blocks[1]) as u32,
                tile.threads as u32,
            ),
            bytes: vec![0; HEADER_BYTES + moves * MOVE_BYTES],
            addresses: Vec::new(),
            scalars: Vec::new(),
        };

        // Shared memory is counted in units of 16 bytes.
        let mut used = code.constants.len();
        let mut reserve = |bytes: usize| {
            used += bytes.div_ceil(16);
            (used - bytes.div_ceil(16)) as u16
        };
        let slots = Vec::from_iter(
            code.slots
                .iter()
                .map(|&slot| reserve(tile.slot_bytes(slot))),
        );
        let totals = Vec::from_iter(code.totals.iter().map(|_| reserve(16 * tile.threads)));
        let locate = |location| match location {
            Location::Constant(index) => (index as u16, [false; 2]),
            Location::Slot(index) => (slots[index], code.slots[index].varies),
            Location::Total(index) => (totals[index], [false; 2]),
        };

        // The constants come first, where they are aligned.
        let constants_at = this.bytes.len();
        for &(node, dtype) in &code.constants {
            let bits = if let Node::Constant(bits) = node {
                bits
            } else {
                0
            };
            let at = this.push(cell(
                Scalar::F64(f64::from_bits(bits)).cast(dtype),
                build.dtype,
            ));
            if let Node::Scalar(index) = node {
                this.scalars.push((at, index, dtype));
            }
        }

        // A plain sum needs each block to stay at one place in the group that it does not run along.
        let (along, across) = (&groups.0[tile.along], &groups.0[1 - tile.along]);
        let mut plain_sum =
            code.is_plain_sum() && along.summed && (!across.summed || across.extent == 1);
        let mut has_tables = false;
        for (number, &(index, location)) in code.loads.iter().chain(&code.stores).enumerate() {
            let (operand, (slot, varies)) = (operands[index], locate(location));
            let (inner, is_load) = (groups.inner(operand), number < code.loads.len());
            let mut sides = [0, 1].map(|group| {
                let (last, others_at) = this.strides(operand, &groups.0[group], extents);
                StridesRecord {
                    last,
                    others_at,
                    group: group as u16,
                    ..Zeroable::zeroed()
                }
            });
            let width = if inner == 0 {
                piece(operand, &groups.0[0], sides[0], extents, build.lanes())
            } else {
                1
            };
            share_out(
                &mut sides,
                Area {
                    dtype: operand.dtype,
                    varies,
                },
                is_load,
                (inner, width),
                tile,
                build.lanes(),
            );
            let listed = sides[inner].others_at != 0;
            let table = if listed {
                reserve(8 * tile.lengths[inner])
            } else {
                0
            };
            has_tables |= listed;
            plain_sum &= inner == 0
                && sides[tile.along].others_at == 0
                && (!listed || width == build.lanes());

            let at = HEADER_BYTES + number * MOVE_BYTES;
            this.put_address(at, starts[index], operand, extents);
            this.put(at + 8, [sides[1 - inner], sides[inner]]);
            this.put(
                at + 56,
                [slot, (width * operand.dtype.size()) as u16, table],
            );
        }

        let kept = &groups.0[usize::from(groups.0[0].summed)];
        let strides = Vec::from_iter(
            code.totals
                .iter()
                .map(|total| this.strides(operands[total.operand], kept, extents)),
        );
        let totals_at = this.push(code.totals.iter().map(|_| [0_u64; 4]));
        for (number, (total, (last, others_at))) in code.totals.iter().zip(strides).enumerate() {
            let (at, operand) = (totals_at + 32 * number, operands[total.operand]);
            let beta = total.beta.map_or(0, |beta| locate(beta).0 + 1);
            this.put_address(at, starts[total.operand], operand, extents);
            this.put(at + 8, last);
            this.put(
                at + 16,
                [
                    others_at,
                    totals[number],
                    total.join.into(),
                    type_code(operand.dtype).into(),
                    beta,
                ],
            );
        }

        let instructions_at = this.push(code.statements.iter().map(|statement| {
            let [x, y, z] = statement
                .arguments
                .map(locate)
                .map(|(slot, [x, y])| slot | u16::from(x) << 14 | u16::from(y) << 15);
            [
                u16::from_le_bytes([statement.code, statement.detail]),
                locate(statement.to).0,
                x,
                y,
                z,
            ]
        }));

        let records = [0, 1].map(|index| {
            let group = &groups.0[index];
            let others = group
                .modes
                .split_last()
                .map_or(&[][..], |(_, others)| others);
            let reciprocal = |extent: usize| {
                (1_u128 << (64 + (extent - 1).ilog2())).div_ceil(extent as u128) as u64
            };
            let modes = others
                .iter()
                .map(|&mode| [extents[mode] as u64, reciprocal(extents[mode])]);
            GroupRecord {
                extent: group.extent as u64,
                blocks: tile.blocks[index] as u32,
                length: tile.lengths[index] as u32,
                modes_at: this.push(modes) as u16,
                modes: others.len() as u16,
                summed: group.summed.into(),
                advance: ([tile.team, tile.threads / tile.team][index]
                    * usize::from(index == tile.along)) as u16,
            }
        });
        let fields = [
            [
                tile.team.ilog2() as usize,
                tile.cells,
                tile.pitch,
                code.loads.len(),
                moves,
            ],
            [
                (has_tables && !plain_sum).into(),
                brief.into(),
                totals_at,
                code.totals.len(),
                instructions_at,
            ],
            [
                code.statements.len(),
                constants_at,
                code.constants.len(),
                plain_sum.into(),
                0,
            ],
        ];
        this.put(0, records);
        this.put(48, split_bytes as u64);
        this.put(56, fields.map(|row| row.map(|field| field as u16)));
        this.grid.shared_bytes = 16 * used as u32;
        (this.bytes.len() <= 32_000).then_some(this)
    }
}

/// The most elements, up to `lanes`, that move as one aligned piece along X.
fn piece(
    operand: &Strided,
    x: &ModeGroup,
    strides: StridesRecord,
    extents: &[usize],
    lanes: usize,
) -> usize {
    let Some(&first) = x
        .modes
        .first()
        .filter(|&&first| operand.strides[first] == 1)
    else {
        return 1;
    };
    let (run, within) = match strides.others_at {
        0 => (x.extent, &x.modes[..]),
        _ => (extents[first], &x.modes[..1]),
    };
    let others = (0..extents.len()).filter(|mode| !within.contains(mode));
    let bits = others.fold(run | lanes, |bits, mode| {
        bits | operand.strides[mode].unsigned_abs()
    });
    1 << (bits | (operand.alignment as usize / operand.dtype.size())).trailing_zeros()
}

/// Shares a move out among the threads. Those along the `inner` group take `width` elements at a time.
fn share_out(
    sides: &mut [StridesRecord; 2],
    slot: Area,
    is_load: bool,
    (inner, width): (usize, usize),
    tile: &InterpreterTile,
    lanes: usize,
) {
    let (size, mut lengths) = (slot.dtype.size(), tile.lengths);
    let row = if slot.varies[0] { tile.pitch } else { 1 };
    for (group, (shared, constant)) in [(size, lanes), (row * lanes * size, 1)]
        .into_iter()
        .enumerate()
    {
        // A load fills every lane of a cell with a constant operand, and a store reads it again and again.
        if is_load && !slot.varies[group] {
            (lengths[group], sides[group].length) = (constant, constant as u16);
        }
        sides[group].shared = if is_load || slot.varies[group] {
            shared as u16
        } else {
            0
        };
    }
    let along = (tile.threads / lengths[1 - inner]).max((lengths[inner] / width).min(32));
    for (group, shift, threads, width) in [
        (inner, 0, along, width),
        (1 - inner, along.ilog2(), tile.threads / along, 1),
    ] {
        let side = &mut sides[group];
        (side.shift, side.mask) = (shift as u16, threads as u16 - 1);
        (side.width, side.step) = (width as u16, (threads * width) as u16);
    }
}
