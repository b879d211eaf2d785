//! Checks arrays that are in device memory, where they are.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Facts, Problem, Rules, check_on_host};
use crate::cusparse::Handle;
use crate::cusparse::structure::download_indices;
use crate::{Buffer, Compiler, Cubin, Device, Grid, Kernel, Module, Result, View};

const NONE: u64 = u64::MAX;
const THREADS: usize = 256;
const MOST_BLOCKS: usize = 1024;
const PROBLEMS: [Problem; 8] = [
    Problem::OutOfRange,
    Problem::NonZeroStart,
    Problem::Decreasing,
    Problem::WrongEnd,
    Problem::Ragged,
    Problem::AfterPadding,
    Problem::PastLastRow,
    Problem::Duplicate,
];

/// The kernels of `validate.cu`.
pub(in crate::cusparse) struct Kernels {
    outer: Kernel,
    inner: Kernel,
    duplicates: Kernel,
}

impl Kernels {
    /// Gives `None` without an NVRTC that knows the card. The source is compiled once for each compute capability.
    fn load(device: &Device) -> Result<Option<Self>> {
        static COMPILED: Mutex<BTreeMap<(u32, u32), Cubin>> = Mutex::new(BTreeMap::new());
        let capability = device.properties().compute_capability;
        let Ok(compiler) = Compiler::load_for(capability) else {
            tracing::debug!("without NVRTC, sparse structures are downloaded to be checked");
            return Ok(None);
        };
        let mut compiled = COMPILED.lock();
        let cubin = match compiled.get(&capability) {
            Some(cubin) => cubin,
            None => {
                let cubin = compiler.compile(include_str!("validate.cu"), &[], &[], capability)?;
                compiled.entry(capability).or_insert(cubin)
            }
        };
        let module = Module::load(device, cubin)?;
        Ok(Some(Self {
            outer: module.kernel("check_outer")?,
            inner: module.kernel("check_inner")?,
            duplicates: module.kernel("find_duplicates")?,
        }))
    }
}

/// The arrays have the lengths and the index type that `rules` gives them.
pub(in crate::cusparse) fn check_on_device(
    handle: &Handle,
    rules: &Rules,
    arrays: [View<'_, u8>; 2],
) -> Result<Facts> {
    let (stream, header) = (handle.stream(), rules.header);
    stream.refuse_capture("checking a sparse structure")?;
    let kernels = match handle.kernels.get() {
        Some(kernels) => kernels,
        None => {
            let loaded = Kernels::load(stream.device())?;
            handle.kernels.get_or_init(|| loaded)
        }
    };
    let download = |view| download_indices(stream, header.index_type, view);
    let Some(kernels) = kernels else {
        return check_on_host(rules, &download(arrays[0])?, &download(arrays[1])?);
    };

    let size = header.index_type.size();
    let parameters = [
        rules.kind as usize,
        rules.lines,
        rules.places,
        rules.group,
        header.outer,
        header.inner,
        size,
    ];
    let launch =
        |kernel: &Kernel, len: usize, report: &mut Buffer<u64>, table: Option<&mut Buffer<u64>>| {
            let mut launch = kernel.on(stream)?;
            launch
                .value(parameters.map(|value| value as i64))?
                .read(arrays[0])?
                .read(arrays[1])?
                .write(report)?;
            if let Some(table) = table {
                launch.write(table)?;
            }
            let blocks = len.div_ceil(THREADS).clamp(1, MOST_BLOCKS);
            // SAFETY: the arguments are the kernel's. It reads each array below the length in
            // `parameters`, uses no index as an address, and writes report and table atomically.
            unsafe { launch.launch(Grid::linear(blocks as u32, THREADS as u32)) }
        };
    let read = |report: &Buffer<u64>| {
        let mut fields = [0; 5];
        stream.download(report, &mut fields)?;
        let [outer_fault, inner_fault, disorder, entries, diagonal] = fields;
        for (array, fault) in [outer_fault, inner_fault].into_iter().enumerate() {
            if fault != NONE {
                let position = (fault / 8) as usize;
                let value =
                    download(arrays[array].slice(position * size..(position + 1) * size)?)?[0];
                return Err(rules.fault(array, position, value, PROBLEMS[(fault % 8) as usize]));
            }
        }
        let disorder = (disorder != NONE).then_some(disorder as usize);
        Ok(Facts {
            entries: entries as usize,
            diagonal: diagonal as usize,
            disorder,
        })
    };

    let mut report = Buffer::from_slice(stream, &[NONE, NONE, NONE, 0, 0])?;
    launch(&kernels.outer, header.outer, &mut report, None)?;
    launch(&kernels.inner, header.inner, &mut report, None)?;
    let facts = read(&report)?;
    if facts.disorder.is_none() {
        return Ok(facts);
    }
    let mut table = Buffer::for_overwrite(stream, 2 * header.inner)?;
    stream.fill_bytes(&mut table, 0xff)?;
    launch(
        &kernels.duplicates,
        header.inner,
        &mut report,
        Some(&mut table),
    )?;
    read(&report)
}
