//! What every prepared operation owns, and how it points that at each run's operands.

use std::fmt;

use cusparse_sys::cusparseOperation_t;

use super::routine::{Arguments, Routine, Step};
use crate::cusparse::densify::address;
use crate::cusparse::library::{ALIGNMENT, pointer, require_aligned};
use crate::cusparse::types::{Aligned, Scalar, raw_type};
use crate::cusparse::{DenseLayout, Descriptor, Format, Handle, Operation, Structure};
use crate::driver;
use crate::memory::{Access, Frozen, Region};
use crate::{Buffer, DType, Enqueue, Error, Loans, Result, Stream};

/// How to prepare an operation whose output is not empty.
pub(super) struct Recipe {
    pub(super) routine: Routine,
    pub(super) operations: [Operation; 2],
    /// The structure as cuSPARSE sees it. It has entries, in the order of the caller's values.
    pub(super) structure: Structure,
    pub(super) batches: usize,
    /// The types of the sparse operand and the two dense ones.
    pub(super) types: [DType; 3],
    pub(super) layouts: [DenseLayout; 2],
    pub(super) staging: bool,
    /// Whether the inputs are replaced by zeros, to scale the output when the sum is empty.
    pub(super) on_zeros: bool,
}

/// One dense operand.
struct Port {
    descriptor: Descriptor,
    access: Access,
    element_size: usize,
    /// Bytes up to the last element, and with the gap after it.
    reach: usize,
    padded_reach: usize,
    /// Stands in for a view that cuSPARSE cannot take, or for zeros.
    spare: Option<Buffer<u8>>,
}

impl Port {
    /// The address at which cuSPARSE finds `given`, which is the spare's if that is `None`.
    #[inline]
    fn bind<'a>(
        &'a self,
        given: Option<Region<'a>>,
        stream: &Stream,
        work: &mut Enqueue<'a>,
    ) -> Result<u64> {
        let Self {
            access,
            element_size,
            reach,
            padded_reach,
            ref spare,
            ..
        } = *self;
        let direct = given.map(|given| work.touch(given, access)).transpose()?;
        if let (Some(address), Some(given)) = (direct, given) {
            let alignment = 1 << address.trailing_zeros().min(8);
            if alignment >= ALIGNMENT && given.bytes >= padded_reach {
                return Ok(address);
            } else if spare.is_none() {
                require_aligned("without staging, a dense matrix", alignment)?;
                let (needed, available) = (padded_reach / element_size, given.bytes / element_size);
                return Err(Error::OutOfBounds {
                    what: "without staging, a dense matrix with its last gap",
                    needed,
                    available,
                });
            }
        }
        let Some(spare) = spare else {
            return Err(Error::InvalidArgument("a dense operand is missing".into()));
        };
        let staged = work.touch(spare.view().region(), Access::Write)?;
        if let Some(direct) = direct {
            // SAFETY: the view and the spare both hold the reach, and the guard orders both.
            unsafe { driver::cuMemcpyDtoDAsync_v2(staged, direct, reach, stream.raw()) }?;
        }
        Ok(staged)
    }
}

/// A prepared operation's descriptors and memory. Only its own runs write that memory.
pub(super) struct Plan {
    pub(super) routine: Routine,
    operations: [cusparseOperation_t; 2],
    arrays: [Frozen<u8>; 2],
    pub(super) sparse: Descriptor,
    /// Values that replace the caller's: zeros, or the copy that a solve has analysed.
    pub(super) values: Option<Buffer<u8>>,
    ports: [Port; 2],
    pub(super) workspace: Buffer<u8>,
    on_zeros: bool,
}

/// `array`, `times` over.
fn repeated(stream: &Stream, array: &Frozen<u8>, times: usize) -> Result<Frozen<u8>> {
    if times == 1 {
        return Ok(array.clone());
    }
    let len = array.view().len();
    let total = len
        .checked_mul(times)
        .ok_or(Error::Overflow("the size of the batch's indices"))?;
    let mut all = Buffer::for_overwrite(stream, total)?;
    stream.copy(array.view(), all.view_mut().slice(..len)?)?;
    let mut filled = len;
    while filled < total {
        let (done, rest) = all.view_mut().split_at(filled)?;
        let more = filled.min(total - filled);
        stream.copy(done.view().slice(..more)?, rest.slice(..more)?)?;
        filled += more;
    }
    all.freeze(stream)
}

impl Plan {
    /// Prepares, and runs once on zeros. That finds what cuSPARSE does not support, and makes it
    /// finish any setting up that it would otherwise do in a first run, which may be captured.
    ///
    /// `adjust` may change the sparse descriptor and the plan's zeroed values beforehand. The caller
    /// holds the lock for first use, and has checked that the shapes, batches and types agree.
    pub(super) fn new<S: Scalar>(
        handle: &Handle,
        recipe: Recipe,
        adjust: impl FnOnce(&Descriptor, &mut Buffer<u8>) -> Result<()>,
    ) -> Result<Self> {
        let Recipe {
            routine,
            operations,
            structure,
            batches,
            types,
            layouts,
            staging,
            on_zeros,
        } = recipe;
        let (stream, header) = (handle.stream(), structure.header());
        let vectors = matches!(routine, Routine::SpMv(_) | Routine::SpSv(_));
        let sparse_output = matches!(routine, Routine::Sddmm);
        // cuSPARSE wants the same count on every operand, also on one that the batch shares.
        let products = batches.max(layouts[1].batches());
        let layouts = layouts.map(|layout| layout.shared_by(products));
        for layout in layouts {
            layout.require_countable(header.index_type)?;
        }

        let port = |layout: DenseLayout, data_type: DType, access| {
            let element_size = data_type.size();
            let stride = layout.batch_stride() * element_size;
            require_aligned("the batch stride", 1 << stride.trailing_zeros().min(8))?;
            let (reach, padded_reach) = (
                layout.reach() * element_size,
                layout.padded_reach() * element_size,
            );
            let spare = Buffer::zeroed(stream, padded_reach)?;
            let descriptor = match vectors {
                true => {
                    Descriptor::dense_vector(handle, layout.reach(), address(&spare), data_type)?
                }
                false => Descriptor::dense_matrix(handle, layout, address(&spare), data_type)?,
            };
            Ok::<_, Error>(Port {
                descriptor,
                access,
                element_size,
                reach,
                padded_reach,
                spare: Some(spare),
            })
        };
        let last = if sparse_output {
            Access::Read
        } else {
            Access::Write
        };
        let ports = [
            port(layouts[0], types[1], Access::Read)?,
            port(layouts[1], types[2], last)?,
        ];

        // The whole batch is indexed with the structure's type.
        let count = header.values.max(header.outer) as u128 * batches as u128;
        header.index_type.require("the size of the batch", count)?;
        let [outer, inner] = structure.frozen();
        let arrays = [
            repeated(stream, outer, batches)?,
            repeated(stream, inner, batches)?,
        ];
        let mut values = Buffer::zeroed(stream, header.values * batches * types[0].size())?;
        let [outer, inner] = arrays
            .each_ref()
            .map(|array| array.view().region().address());
        let entries = structure.entries(handle)?;
        let mut sparse = Descriptor::sparse_matrix(
            handle,
            header,
            entries,
            [outer, inner, address(&values)],
            types[0],
        )?;
        sparse.set_batches(header, products, batches == 1)?;
        adjust(&sparse, &mut values)?;

        let compressed = matches!(header.format, Format::Csr | Format::Csc);
        let preprocess = match routine {
            Routine::SpMv(_) => compressed && handle.library().cusparseSpMV_preprocess.is_some(),
            Routine::SpMm(_) => compressed,
            _ => true,
        };
        let (operations, workspace) = (operations.map(Operation::raw), Buffer::zeroed(stream, 0)?);
        let mut plan = Self {
            routine,
            operations,
            arrays,
            sparse,
            values: Some(values),
            ports,
            workspace,
            on_zeros,
        };

        let (scalars, mut bytes) = ([S::ONE, S::zeroed()], 0);
        // SAFETY: every operand is the plan's own and matches its descriptor, and the steps are in order.
        unsafe {
            plan.step(handle, Step::Size(&mut bytes), scalars, None, [None; 2])?;
            plan.workspace = Buffer::zeroed(stream, bytes)?;
            if preprocess {
                plan.step(handle, Step::Preprocess, scalars, None, [None; 2])?;
            }
            plan.step(handle, Step::Run, scalars, None, [None; 2])?;
        }

        if plan.routine.analysis().is_none() && (sparse_output || !on_zeros) {
            plan.values = None;
        }
        for port in &mut plan.ports {
            let holds_zeros = on_zeros && port.access == Access::Read;
            if !(staging || holds_zeros) {
                port.spare = None;
            }
        }
        Ok(plan)
    }

    /// Enqueues the operation. A solve has values of its own, and is given none.
    ///
    /// # Safety
    ///
    /// - The operands have the types and at least the reaches that were prepared, as has `S`.
    /// - The caller has the only borrow of the output, which a solve may also be given as its input.
    #[inline]
    pub(super) unsafe fn run<S: Scalar>(
        &mut self,
        handle: &Handle,
        scalars: [S; 2],
        values: Option<Region<'_>>,
        dense: [Region<'_>; 2],
    ) -> Result<()> {
        let values = values.filter(|_| self.values.is_none());
        let dense = [0, 1].map(|at| {
            (!self.on_zeros || self.ports[at].access == Access::Write).then_some(dense[at])
        });
        // SAFETY: the caller's promises, and the earlier steps were made by `new`.
        unsafe { self.step(handle, Step::Run, scalars, values, dense) }
    }

    /// # Safety
    ///
    /// As for [`Plan::run`], where `None` means the plan's own memory. The steps come in order.
    #[inline]
    unsafe fn step<S: Scalar>(
        &mut self,
        handle: &Handle,
        step: Step<'_>,
        scalars: [S; 2],
        values: Option<Region<'_>>,
        dense: [Option<Region<'_>>; 2],
    ) -> Result<()> {
        let stream = handle.stream();
        let mut work = self.order(handle)?;
        let workspace = pointer(address(&self.workspace));
        let mut addresses = [0; 2];
        for ((port, given), address) in self.ports.iter().zip(dense).zip(&mut addresses) {
            *address = port.bind(given, stream, &mut work)?;
            // SAFETY: `&mut self` keeps other threads from the descriptor.
            unsafe { port.descriptor.set_values(*address) }?;
        }
        if let Some(values) = values {
            let written = matches!(self.routine, Routine::Sddmm);
            let address = work.touch(values, if written { Access::Write } else { Access::Read })?;
            // SAFETY: as above. The values are this long, and are ordered for writing if cleared.
            unsafe {
                self.sparse.set_values(address)?;
                // SDDMM makes no promise to ignore a NaN that it multiplies by zero.
                if written && scalars[1] == S::zeroed() {
                    driver::cuMemsetD8Async(address, 0, values.bytes, stream.raw())?;
                }
            }
        }
        let scalars = scalars.map(Aligned);
        let arguments = Arguments {
            operations: self.operations,
            scalars: scalars.each_ref().map(Aligned::pointer),
            compute: raw_type(S::DTYPE),
            sparse: &self.sparse,
            dense: self.ports.each_ref().map(|port| &port.descriptor),
            workspace,
        };
        // SAFETY: the structure is valid and frozen, and the guard orders all memory. The dense
        // operands are aligned and padded, and the caller vouches for the rest.
        unsafe { self.routine.call(handle, step, &arguments) }?;
        let last = &self.ports[1];
        match dense[1].map(|given| given.address()) {
            // SAFETY: the view and the spare both hold the reach, and both are ordered for writing.
            Some(given) if last.access == Access::Write && given != addresses[1] => unsafe {
                driver::cuMemcpyDtoDAsync_v2(given, addresses[1], last.reach, stream.raw())
            },
            _ => Ok(()),
        }
    }

    /// A guard that has ordered the plan's indices, values and workspace. The caller has the only
    /// borrow of the plan.
    #[inline]
    pub(super) fn order<'a>(&'a self, handle: &'a Handle) -> Result<Enqueue<'a>> {
        let mut work = handle.enqueue()?;
        for array in &self.arrays {
            work.read(array.view())?;
        }
        for own in self.values.iter().chain([&self.workspace]) {
            work.touch(own.view().region(), Access::Write)?;
        }
        if let Some(analysis) = self.routine.analysis() {
            work.hold(analysis);
        }
        Ok(work)
    }
}

/// Adds all that a run of `plan` writes, apart from its output.
pub(super) fn lend<'a>(plan: &'a mut Option<Plan>, loans: Loans<'a>) -> Loans<'a> {
    let Some(Plan {
        values,
        ports,
        workspace,
        ..
    }) = plan
    else {
        return loans;
    };
    let spares = ports.iter_mut().filter_map(|port| port.spare.as_mut());
    spares
        .chain(values)
        .chain([workspace])
        .fold(loans, Loans::write)
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({} bytes of workspace)", self.workspace.len())
    }
}
