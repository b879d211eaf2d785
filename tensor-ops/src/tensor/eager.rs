//! Runs one operation at once, through its device's cache.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use super::operand::{Destination, Inputs};
use crate::backend::{BytesMut, Contents, RunMemory};
use crate::base::Scalar;
use crate::base::cache::CacheKey;
use crate::ir::sectors::Structure;
use crate::ir::{Buffer, Coefficient};
use crate::ops::contract::{PLAIN, Scaling, Work, check_result};
use crate::ops::{Arguments, Call, Op, View};
use crate::{Device, Einsum, Element, Result, Tensor};

/// An operation, or what it is made from if the cache does not have it.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Request<'a> {
    Op(&'a Op),
    Einsum(&'a Einsum, Scaling),
    Text(&'a str),
}

/// An operation for one set of layouts on one device.
pub(crate) struct Compiled {
    pub(crate) results: Vec<View>,
    pub(crate) work: Work,
    /// That of the result, if it is a symmetric tensor.
    pub(crate) structure: Option<Structure>,
}

/// An entry of a device's cache, which knows nothing of operations.
pub(crate) struct Cached(Arc<Box<dyn Any + Send + Sync>>);

impl Deref for Cached {
    type Target = Compiled;

    fn deref(&self) -> &Compiled {
        self.0.downcast_ref().expect("the cache holds one type")
    }
}

impl Compiled {
    /// Room for the result with this index.
    pub(crate) fn allocate<T: Element>(&self, device: &Device, index: usize) -> Result<Tensor<T>> {
        Tensor::allocate(
            device,
            self.results[index].layout.clone(),
            Contents::ForOverwrite,
        )
    }
}

pub(crate) struct Eager<'a> {
    request: Request<'a>,
    inputs: &'a dyn Inputs,
    scalars: &'a [Scalar],
}

impl<'a> Eager<'a> {
    pub(crate) fn new(request: Request<'a>, inputs: &'a dyn Inputs, scalars: &'a [Scalar]) -> Self {
        Self {
            request,
            inputs,
            scalars,
        }
    }

    pub(crate) fn op(op: &'a Op, inputs: &'a dyn Inputs, scalars: &'a [Scalar]) -> Self {
        Self::new(Request::Op(op), inputs, scalars)
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.inputs.device()
    }

    /// Computes the one result as a new tensor, on the stream of the first input.
    pub(crate) fn allocate<T: Element>(&self) -> Result<Tensor<T>> {
        self.allocate_on(self.device())
    }

    pub(crate) fn allocate_on<T: Element>(&self, device: &Device) -> Result<Tensor<T>> {
        let compiled = self.compile(device, None)?;
        check_result(compiled.results[0].pattern.as_ref(), None)?;
        let mut result = compiled.allocate(device, 0)?;
        self.run(&compiled, device, &mut [result.storage.bytes_mut()])?;
        Ok(result)
    }

    /// Computes both results as new tensors.
    pub(crate) fn allocate_two<T: Element, U: Element>(&self) -> Result<(Tensor<T>, Tensor<U>)> {
        let (device, compiled) = (self.device(), self.compile(self.device(), None)?);
        let (mut first, mut second) =
            (compiled.allocate(device, 0)?, compiled.allocate(device, 1)?);
        self.run(
            &compiled,
            device,
            &mut [first.storage.bytes_mut(), second.storage.bytes_mut()],
        )?;
        Ok((first, second))
    }

    /// Computes the one result into `out`, on its stream.
    pub(crate) fn write(&self, out: Destination<'_>) -> Result<()> {
        let compiled = self.compile(out.device, Some(&out))?;
        check_result(compiled.results[0].pattern.as_ref(), None)?;
        self.run(&compiled, out.device, &mut [out.bytes])
    }

    /// Without `out`, the results are new tensors.
    pub(crate) fn compile(&self, device: &Device, out: Option<&Destination<'_>>) -> Result<Cached> {
        let (mut key, mut cache) = (CacheKey::default(), None);
        let written = out.map(|out| out.as_input().key());
        key.push((self.request, self.inputs.count(), written));
        for input in self.inputs.iter() {
            device.check_holds(input.device)?;
            key.push(input.key());
            cache = cache.or(input.sparse.map(|sparse| &sparse.programs));
        }
        let compile = || {
            let op = match self.request {
                Request::Op(op) => op.clone(),
                Request::Einsum(einsum, scaling) => Op::contract(einsum.clone(), scaling),
                Request::Text(text) => {
                    Op::contract(Einsum::new(text)?, Scaling::new(self.inputs.count(), PLAIN))
                }
            };
            let scalars = (0..self.scalars.len())
                .map(Coefficient::parameter)
                .collect();
            let arguments = Arguments {
                scalars,
                ..arguments(self.inputs, out)
            };
            let mut call = Call { op, arguments };
            let (results, work) = call.compile(device.backend())?;
            let structure = call.op.found().map(|found| found.0.clone());
            let bytes = key.0.len() + size_of_val(&results[..]) + work.host_bytes();
            Ok((
                Box::new(Compiled {
                    results,
                    work,
                    structure,
                }) as _,
                bytes,
            ))
        };
        let cache = cache.unwrap_or(device.programs());
        cache.get_or_insert(&key.0[..], compile).map(Cached)
    }

    /// Runs in the scratch of `device`'s stream.
    pub(crate) fn run(
        &self,
        compiled: &Compiled,
        device: &Device,
        outputs: &mut [BytesMut<'_>],
    ) -> Result<()> {
        let (backend, work) = (device.backend(), &compiled.work);
        let report = match self.request {
            Request::Einsum(einsum, _) => einsum.report(),
            Request::Op(Op::Blocks(op)) => op.einsum.report(),
            Request::Op(_) | Request::Text(_) => None,
        };
        backend.with_scratch(work.scratch_bytes(), |mut scratch| {
            let mut memory = RunMemory {
                inputs: &|index| self.inputs.at(index).bytes,
                outputs,
                parameters: self.scalars,
                scratch: scratch.reborrow(),
            };
            let report = report.as_ref().map(|report| report as _);
            work.run(backend, &mut memory, 0..work.slices(), None, report)
        })
    }
}

/// The tensors of a call, each in a buffer of its own. A sparse matrix is written as a new result is.
pub(crate) fn arguments(inputs: &dyn Inputs, out: Option<&Destination<'_>>) -> Arguments {
    let inputs = inputs.iter().enumerate();
    let dense = out.filter(|out| out.pattern.is_none());
    Arguments {
        inputs: inputs
            .map(|(index, input)| input.describe(Buffer::Input(index)))
            .collect(),
        outputs: dense
            .iter()
            .map(|out| out.as_input().describe(Buffer::Output(0)))
            .collect(),
        scalars: Vec::new(),
    }
}
