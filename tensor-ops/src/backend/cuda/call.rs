//! Launches of shipped kernels whose parameter is a list of words, over memory that is not yet known.

#![allow(unsafe_code, reason = "launches shipped kernels")]

use std::sync::Arc;

use cuda_safe::{Buffer, Frozen, Grid, Kernel, Stream};
use smallvec::SmallVec;

use super::shipped::{Ptx, RESIZABLE};
use super::{CudaBackend, CudaPlan, Memory, Routed, launch};
use crate::Result;
use crate::backend::ALIGNMENT;

/// The address that a field of a parameter holds.
#[derive(Clone, Copy)]
pub(super) enum Address {
    Null,
    /// Operands are numbered with the inputs first.
    Operand(usize),
    Workspace(usize),
    /// A word of the call's table.
    Table(usize),
    Mailbox,
}

use Address::{Mailbox, Null, Operand, Table, Workspace};

/// A launch whose parameter is addresses, then 64-bit numbers, then 32-bit ones.
pub(super) struct ShippedLaunch {
    pub(super) ptx: Ptx,
    pub(super) grid: Grid,
    pub(super) addresses: Vec<Address>,
    pub(super) numbers: Vec<u64>,
}

#[derive(Default)]
pub(super) struct ShippedCall {
    pub(super) launches: Vec<ShippedLaunch>,
    /// The workspace's bytes, and how many at its start must be zero.
    pub(super) bytes: [usize; 2],
    /// The bytes and the alignment of each operand.
    pub(super) needs: Vec<(usize, usize)>,
    /// Lists that the kernels follow, which move to the device when the call is planned.
    pub(super) table: Vec<u64>,
}

impl ShippedCall {
    pub(super) fn push(
        &mut self,
        ptx: Ptx,
        [blocks, threads, shared]: [usize; 3],
        addresses: &[Address],
        wide: &[usize],
        narrow: &[usize],
    ) {
        let pairs = narrow
            .chunks(2)
            .map(|pair| pair[0] as u64 | (*pair.get(1).unwrap_or(&0) as u64) << 32);
        // A grid that is too large is refused at its launch.
        let grid = Grid::linear(blocks.try_into().unwrap_or(u32::MAX), threads as u32);
        self.launches.push(ShippedLaunch {
            ptx,
            grid: grid.with_shared_bytes(shared as u32),
            addresses: addresses.to_vec(),
            numbers: wide
                .iter()
                .map(|&number| number as u64)
                .chain(pairs)
                .collect(),
        });
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> Address {
        let start = self.bytes[0];
        self.bytes[0] += bytes.next_multiple_of(ALIGNMENT);
        Workspace(start)
    }
}

pub(super) struct CallPlan {
    pub(super) script: ShippedCall,
    kernels: Vec<Kernel>,
    table: Option<Frozen<u64>>,
}

impl CudaBackend {
    pub(super) fn plan_call(&self, mut script: ShippedCall) -> Result<Arc<CudaPlan>> {
        let kernels = (script.launches.iter())
            .map(|launch| self.shared.shipped.kernel(launch.ptx, RESIZABLE));
        let kernels = kernels.collect::<Result<_>>()?;
        let table = std::mem::take(&mut script.table);
        let table = (!table.is_empty())
            .then(|| self.frozen(&table))
            .transpose()?;
        Ok(Arc::new(CudaPlan(Routed::Call(CallPlan {
            script,
            kernels,
            table,
        }))))
    }

    /// Uploads on a stream of its own, so that the host does not wait for the work that is queued.
    fn frozen(&self, words: &[u64]) -> cuda_safe::Result<Frozen<u64>> {
        let mut uploads = self.own.uploads.lock();
        let stream = match &mut *uploads {
            Some(stream) => stream,
            none => none.insert(Stream::new(self.stream.device())?),
        };
        Buffer::from_slice(stream, words)?.freeze(stream)
    }
}

impl CallPlan {
    /// The host keeps the lists from which the table was made.
    pub(super) fn host_bytes(&self) -> usize {
        2_000
            + self
                .table
                .as_ref()
                .map_or(0, |table| 8 * table.view().len())
    }

    pub(super) fn execute(
        &self,
        backend: &CudaBackend,
        mut memory: Memory<'_>,
    ) -> cuda_safe::Result<()> {
        launch::check(&self.script.needs, &memory)?;
        let ([bytes, zeroed], stream) = (self.script.bytes, &backend.stream);
        let mut workspace = memory.workspace.slice(..bytes)?;
        if zeroed > 0 {
            stream.fill_bytes(workspace.view_mut().slice(..zeroed)?, 0)?;
        }
        for (step, kernel) in self.script.launches.iter().zip(&self.kernels) {
            let (mut launch, mut operands) = (kernel.on(stream)?, SmallVec::<[u64; 9]>::new());
            for &input in &memory.inputs {
                operands.push(launch.readable(input)?);
            }
            for output in &mut memory.outputs {
                operands.push(launch.writable(output.view_mut())?);
            }
            let mut start = 0;
            if bytes > 0 {
                launch::check_alignment("the workspace", workspace.view(), 16)?;
                start = launch.writable(workspace.view_mut())?;
            }
            let table = self
                .table
                .as_ref()
                .map_or(Ok(0), |table| launch.readable(table.view()))?;
            let mut words = SmallVec::<[u64; 20]>::new();
            for &address in &step.addresses {
                words.push(match address {
                    Null => 0,
                    Operand(index) => operands[index],
                    Workspace(offset) => start + offset as u64,
                    Table(word) => table + 8 * word as u64,
                    Mailbox => launch.mailbox(backend.own.faults.mailbox()?)?,
                });
            }
            words.extend_from_slice(&step.numbers);
            launch.bytes(bytemuck::cast_slice(&words))?;
            // SAFETY: the parameter and the grid were made for this problem, whose operands `check` found
            // room for. The kernels check each of the user's indices, and an order is a permutation that a
            // sort wrote. Equal indices are ordered, so one thread writes each element. A table's lists
            // were checked against the operands' lengths, and cannot change. Compressed rows are valid, as
            // `RowWork` says. Blocks that share a
            // line wait by flags, which start at zero. Every thread waits for the kernel before it.
            unsafe { launch.launch_early(step.grid) }?;
        }
        Ok(())
    }
}
