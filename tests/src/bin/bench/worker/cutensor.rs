//! cuTENSOR's default plan, called as a C program would. Only memory comes from `cuda-safe`.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Buffer, Device, Stream};
use cutensor_sys::*;
use tensor_ops::{DType, Element};

use super::{Contender, Loaded, fetch, milliseconds_since, operands, time};
use crate::data::{Type, with_element};
use crate::protocol::{Details, Load, Measurement, Task};

/// Every operand starts at a multiple of this many bytes.
const ALIGNMENT: u32 = 256;

/// Calls a function of the library and checks its status. The caller supplies the `unsafe`.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),*)) => {{
        let status = ($library.$function)($($argument),*);
        ensure!(
            status == cutensorStatus_t::CUTENSOR_STATUS_SUCCESS,
            "{} gave {:?}",
            stringify!($function),
            CStr::from_ptr(($library.cutensorGetErrorString)(status))
        );
    }};
}

pub(super) struct Direct {
    library: Library,
    /// Lives as long as the process.
    handle: cutensorHandle_t,
    stream: Stream,
}

impl Direct {
    pub(super) fn open() -> Result<Self> {
        let stream = Stream::new(&Device::new(0)?)?;
        let (current, mut handle) = (stream.enqueue()?, ptr::null_mut());
        // SAFETY: the file is the cuTENSOR that `cuda-safe` loaded, and the context is current.
        let library = unsafe {
            let library = Library::load_from(cuda_safe::cutensor::library()?.path())?;
            call!(library, cutensorCreate(&mut handle));
            library
        };
        drop(current);
        Ok(Self {
            library,
            handle,
            stream,
        })
    }
}

impl Contender for Direct {
    fn describe(&self) -> Result<Vec<String>> {
        let (major, minor) = cuda_safe::driver_version()?;
        Ok(vec![
            self.stream.device().properties().name.clone(),
            format!("driver for CUDA {major}.{minor}"),
            format!("cuTENSOR {}", self.library.version()),
        ])
    }

    fn load(&self, load: Load) -> Result<Box<dyn Loaded + '_>> {
        with_element!(load.dtype, upload(self, load))
    }
}

/// A plan and what it was made from. Whatever is not made yet is null.
struct Plan<'a> {
    on: &'a Direct,
    tensors: [cutensorTensorDescriptor_t; 3],
    operation: cutensorOperationDescriptor_t,
    preference: cutensorPlanPreference_t,
    raw: cutensorPlan_t,
    workspace_bytes: u64,
}

impl<'a> Plan<'a> {
    fn new(on: &'a Direct, dtype: Type, task: &Task) -> Result<Self> {
        let Direct {
            library, handle, ..
        } = on;
        let element = match dtype.element() {
            DType::F64 => CUTENSOR_R_64F,
            DType::F32 => CUTENSOR_R_32F,
            DType::Bf16 => CUTENSOR_R_16BF,
            DType::F16 => CUTENSOR_R_16F,
            DType::C64 => CUTENSOR_C_32F,
            _ => CUTENSOR_C_64F,
        };
        let compute = match dtype {
            Type::F64 | Type::Complex128 => library.CUTENSOR_COMPUTE_DESC_64F,
            Type::Tf32 => library.CUTENSOR_COMPUTE_DESC_TF32,
            _ => library.CUTENSOR_COMPUTE_DESC_32F,
        };
        // Without strides a tensor is column-major, so each list is reversed.
        let terms = task
            .expression
            .split([',', '>'])
            .map(|term| term.trim_end_matches('-'));
        let modes: Vec<Vec<i32>> = terms
            .map(|term| term.bytes().rev().map(i32::from).collect())
            .collect();
        let mut plan = Self {
            on,
            tensors: [ptr::null_mut(); 3],
            operation: ptr::null_mut(),
            preference: ptr::null_mut(),
            raw: ptr::null_mut(),
            workspace_bytes: 0,
        };
        // SAFETY: each list has one entry for each mode, and the out-pointers are valid.
        unsafe {
            for (tensor, shape) in plan.tensors.iter_mut().zip(&task.shapes) {
                let extents: Vec<i64> = shape.iter().rev().map(|&extent| extent as i64).collect();
                let rank = extents.len() as u32;
                call!(
                    library,
                    cutensorCreateTensorDescriptor(
                        *handle,
                        tensor,
                        rank,
                        extents.as_ptr(),
                        ptr::null(),
                        element,
                        ALIGNMENT
                    )
                );
            }
            let [a, b, c] = plan.tensors;
            let [modes_a, modes_b, modes_c] = [0, 1, 2].map(|tensor| modes[tensor].as_ptr());
            let same = cutensorOperator_t::CUTENSOR_OP_IDENTITY;
            call!(
                library,
                cutensorCreateContraction(
                    *handle,
                    &mut plan.operation,
                    a,
                    modes_a,
                    same,
                    b,
                    modes_b,
                    same,
                    c,
                    modes_c,
                    same,
                    c,
                    modes_c,
                    compute
                )
            );
            let (algorithm, jit) = (
                cutensorAlgo_t::CUTENSOR_ALGO_DEFAULT,
                cutensorJitMode_t::CUTENSOR_JIT_MODE_NONE,
            );
            call!(
                library,
                cutensorCreatePlanPreference(*handle, &mut plan.preference, algorithm, jit)
            );
            let size = cutensorWorksizePreference_t::CUTENSOR_WORKSPACE_DEFAULT;
            call!(
                library,
                cutensorEstimateWorkspaceSize(
                    *handle,
                    plan.operation,
                    plan.preference,
                    size,
                    &mut plan.workspace_bytes
                )
            );
            call!(
                library,
                cutensorCreatePlan(
                    *handle,
                    &mut plan.raw,
                    plan.operation,
                    plan.preference,
                    plan.workspace_bytes
                )
            );
        }
        Ok(plan)
    }

    /// # Safety
    ///
    /// The addresses are those of the planned operands, output and workspace, ready on the stream.
    /// `scalars` is alpha and beta in the plan's scalar type.
    unsafe fn contract<S>(&self, scalars: &[S; 2], addresses: [u64; 4]) -> Result<()> {
        let Direct {
            library,
            handle,
            stream,
        } = self.on;
        let [a, b, c, workspace] = addresses.map(|address| address as *mut c_void);
        let [alpha, beta] = scalars
            .each_ref()
            .map(|scalar| ptr::from_ref(scalar).cast());
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                library,
                cutensorContract(
                    *handle,
                    self.raw,
                    alpha,
                    a,
                    b,
                    beta,
                    c,
                    c,
                    workspace,
                    self.workspace_bytes,
                    stream.as_raw().cast()
                )
            );
        }
        Ok(())
    }
}

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        /// # Safety
        ///
        /// `object` is null, or alive and not used again.
        unsafe fn destroy<T>(
            function: unsafe extern "C" fn(*mut T) -> cutensorStatus_t,
            object: *mut T,
        ) {
            if !object.is_null() {
                // SAFETY: the caller's promise. A failure here changes no measurement.
                let _ = unsafe { function(object) };
            }
        }
        let library = &self.on.library;
        // SAFETY: these are this plan's own.
        unsafe {
            destroy(library.cutensorDestroyPlan, self.raw);
            destroy(library.cutensorDestroyPlanPreference, self.preference);
            destroy(library.cutensorDestroyOperationDescriptor, self.operation);
            for tensor in self.tensors {
                destroy(library.cutensorDestroyTensorDescriptor, tensor);
            }
        }
    }
}

struct Buffers<'a, T> {
    on: &'a Direct,
    load: Load,
    input: Buffer<T>,
    output: Buffer<T>,
}

fn upload<T: Element + bytemuck::Pod>(on: &Direct, load: Load) -> Result<Box<dyn Loaded + '_>> {
    Ok(Box::new(Buffers {
        input: Buffer::from_slice(&on.stream, &operands::<T>(&load)?)?,
        output: Buffer::for_overwrite(&on.stream, load.output_length)?,
        on,
        load,
    }))
}

impl<T: Element + bytemuck::Pod> Loaded for Buffers<'_, T> {
    fn measure(&mut self, task: &Task, samples: &[usize]) -> Result<Measurement> {
        let (on, stream, dtype) = (self.on, &self.on.stream, self.load.dtype);
        let length = |tensor: usize| task.shapes[tensor].iter().product::<usize>();
        let _current = stream.enqueue()?;
        // These bytes are a NaN in every type.
        stream.fill_bytes(self.output.view_mut().slice(..length(2))?, 0xff)?;
        let start = Instant::now();
        let plan = Plan::new(on, dtype, task)?;
        let plan_ms = Some(milliseconds_since(start));
        let mut workspace = Buffer::<u8>::for_overwrite(stream, plan.workspace_bytes as usize)?;

        let operand = |tensor: usize| {
            self.input
                .view()
                .slice(task.offsets[tensor]..)?
                .slice(..length(tensor))
        };
        let mut work = stream.enqueue()?;
        let addresses = [
            work.read(operand(0)?)?,
            work.read(operand(1)?)?,
            work.write(&mut self.output)?,
            work.write(&mut workspace)?,
        ];
        let scalars = [1.0, 0.0].map(|value| T::Scalar::from_complex(value.into()));
        let call = || {
            let fresh = task
                .one_shot
                .then(|| Plan::new(on, dtype, task))
                .transpose()?;
            let used = fresh.as_ref().unwrap_or(&plan);
            ensure!(
                used.workspace_bytes <= plan.workspace_bytes,
                "the workspace grew"
            );
            // SAFETY: the ranges were checked against the task's shapes, and the guard is alive.
            unsafe { used.contract(&scalars, addresses) }
        };
        let ms = time(self.load.batch_seconds, call, || Ok(stream.synchronize()?))?;
        drop(work);
        let values = fetch(samples, |index| {
            Ok(self.output.view().slice(index..=index)?.to_vec(stream)?)
        })?;
        Ok(Measurement {
            ms,
            values,
            details: Details {
                plan_ms,
                ..Details::default()
            },
        })
    }

    fn time_copy(&self, bytes: usize) -> Result<f64> {
        let stream = &self.on.stream;
        let source = Buffer::<u8>::for_overwrite(stream, bytes)?;
        let mut target = Buffer::for_overwrite(stream, bytes)?;
        time(
            self.load.batch_seconds,
            || Ok(stream.copy(&source, &mut target)?),
            || Ok(stream.synchronize()?),
        )
    }
}
