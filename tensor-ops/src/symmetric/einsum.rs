//! Einsums of symmetric tensors, at once or as a plan.

use std::fmt;
use std::marker::PhantomData;

use super::SymmetricTensor;
use super::lists::{Charged, SymmetricKind, listed};
use crate::backend::{Contents, RunMemory, Storage};
use crate::ir::sectors::Structure;
use crate::ops::contract::{RunState, Work};
use crate::ops::{Call, Op};
use crate::order::Path;
use crate::tensor::eager::{Eager, arguments};
use crate::tensor::operand::Input;
use crate::tensor::operand::sealed::OperandList;
use crate::{AsOperand, Device, Einsum, EinsumKind, EinsumOperands, Element, Error, Result};

fn parts<'a, T: Element>(
    einsum: &Einsum,
    tensors: &[&'a SymmetricTensor<T>],
) -> (Op, Vec<Input<'a>>) {
    let op = Op::contract_blocks(
        einsum.clone(),
        tensors.iter().map(|own| own.structure.clone()).collect(),
    );
    (
        op,
        tensors
            .iter()
            .map(|own| own.values.as_operand().input)
            .collect(),
    )
}

/// The bytes of a run, unless they pass the einsum's limit. Blocks are never sliced.
fn peak<T: Element>(
    einsum: &Einsum,
    operands: &[&SymmetricTensor<T>],
    result: &Structure,
    work: &Work,
) -> Result<usize> {
    let given: usize = operands
        .iter()
        .map(|own| own.values.len())
        .chain([result.len()])
        .sum();
    let least = (given * size_of::<T>()).saturating_add(work.scratch_bytes());
    match einsum.settings.memory_limit {
        Some(limit) if limit < least => Err(Error::MemoryLimit { limit, least }),
        _ => Ok(least),
    }
}

/// Writes `out`, or else gives a new tensor.
fn run<T: Element>(
    einsum: &Einsum,
    tensors: &[&SymmetricTensor<T>],
    out: Option<&mut SymmetricTensor<T>>,
) -> Result<Option<SymmetricTensor<T>>> {
    let (op, inputs) = parts(einsum, tensors);
    let eager = Eager::op(&op, &inputs, &[]);
    let device = out
        .as_ref()
        .map_or(eager.device(), |out| out.device())
        .clone();
    let (compiled, mut new) = (eager.compile(&device, None)?, None);
    let structure = compiled
        .structure
        .as_ref()
        .expect("the result is symmetric");
    peak(einsum, tensors, structure, &compiled.work)?;
    let out = match out {
        Some(out) => out,
        None => new.insert(SymmetricTensor::allocate(&device, structure.clone())?),
    };
    out.structure
        .check_same(structure, "the output and the result")?;
    eager.run(&compiled, &device, &mut [out.values.storage.bytes_mut()])?;
    Ok(new)
}

macro_rules! kinds {
    ($($kind:ty),+) => {$(
        impl<T: Element> EinsumKind for $kind {
            type Item = T;
            type Output = SymmetricTensor<T>;
            type Target<'o> = &'o mut SymmetricTensor<T>;
            type Plan = SymmetricPlan<T>;

            fn contract(list: &impl OperandList<Self>, einsum: &Einsum) -> Result<Self::Output> {
                Ok(run(einsum, &listed(list), None)?.expect("there was no output"))
            }

            fn contract_into(list: &impl OperandList<Self>, einsum: &Einsum, factors: Option<[T::Scalar; 2]>, out: Self::Target<'_>) -> Result<()> {
                match factors {
                    Some(factors) => out.accumulate(&Self::contract(list, einsum)?, factors),
                    None => run(einsum, &listed(list), Some(out)).map(drop),
                }
            }

            fn plan_contraction(list: &impl OperandList<Self>, einsum: &Einsum) -> Result<Self::Plan> {
                SymmetricPlan::new(einsum, &listed(list))
            }
        }
    )+};
}
kinds!(SymmetricTensor<T>, &SymmetricTensor<T>, Charged<T>);

/// An [`Einsum`] for symmetric tensors with given legs and charges on one device, with the memory for its
/// intermediate results. [`Einsum::plan`] makes one.
///
/// Displaying it gives a table of its launches.
pub struct SymmetricPlan<T> {
    einsum: Einsum,
    device: Device,
    operands: Vec<Structure>,
    result: Structure,
    path: Path,
    work: Work,
    state: RunState,
    scratch: Storage,
    peak_bytes: usize,
    element: PhantomData<T>,
}

impl<T: Element> SymmetricPlan<T> {
    fn new(einsum: &Einsum, tensors: &[&SymmetricTensor<T>]) -> Result<Self> {
        let (op, inputs) = parts(einsum, tensors);
        let device = Eager::op(&op, &inputs, &[]).device().clone();
        tensors
            .iter()
            .try_for_each(|own| device.check_holds(own.device()))?;
        let mut call = Call {
            op,
            arguments: arguments(&inputs, None),
        };
        let (_, work) = call.compile(device.backend())?;
        let (result, path) = call.op.found().cloned().expect("it was inferred");
        Ok(Self {
            peak_bytes: peak(einsum, tensors, &result, &work)?,
            scratch: device
                .backend()
                .allocate(work.scratch_bytes(), Contents::ForOverwrite)?,
            einsum: einsum.clone(),
            operands: tensors.iter().map(|own| own.structure.clone()).collect(),
            state: RunState::default(),
            element: PhantomData,
            device,
            result,
            path,
            work,
        })
    }

    /// Computes a new tensor, on the stream of the first operand.
    pub fn run<K: EinsumKind + SymmetricKind<T>>(
        &mut self,
        operands: impl EinsumOperands<K>,
    ) -> Result<SymmetricTensor<T>> {
        let tensors = listed(&operands);
        let device = tensors.first().map_or(&self.device, |first| first.device());
        let mut out = SymmetricTensor::allocate(device, self.result.clone())?;
        self.run_into(tensors, &mut out).map(|()| out)
    }

    /// `out = einsum(operands)`, on the stream of `out`. On a CUDA device the steps replay as a graph.
    ///
    /// # Errors
    ///
    /// If a tensor's legs, charge or device are not those of the plan.
    pub fn run_into<K: EinsumKind + SymmetricKind<T>>(
        &mut self,
        operands: impl EinsumOperands<K>,
        out: &mut SymmetricTensor<T>,
    ) -> Result<()> {
        let tensors = listed(&operands);
        let (expected, found) = (self.operands.len(), tensors.len());
        if expected != found {
            return Err(Error::OperandCount { expected, found });
        }
        for (index, (tensor, planned)) in tensors.iter().zip(&self.operands).enumerate() {
            self.device
                .check_holds(tensor.device())
                .and_then(|()| out.device().check_holds(tensor.device()))?;
            tensor.structure.check_same(
                planned,
                format_args!("operand {index} and that of the plan"),
            )?;
        }
        out.structure
            .check_same(&self.result, "the output and the result")?;
        let mut memory = RunMemory {
            inputs: &|index| tensors[index].values.storage.bytes(),
            outputs: &mut [out.values.storage.bytes_mut()],
            parameters: &[],
            scratch: self.scratch.bytes_mut(),
        };
        let report = self.einsum.report();
        let (backend, report) = (
            out.values.device.backend(),
            report.as_ref().map(|report| report as _),
        );
        self.work
            .run(backend, &mut memory, 0..1, Some(&mut self.state), report)
    }

    /// `out = alpha · einsum(operands) + beta · out`, through a new tensor. If `beta` is zero, `out` is not read.
    pub fn run_scaled_into<K: EinsumKind + SymmetricKind<T>>(
        &mut self,
        alpha: T::Scalar,
        operands: impl EinsumOperands<K>,
        beta: T::Scalar,
        out: &mut SymmetricTensor<T>,
    ) -> Result<()> {
        out.accumulate(&self.run(operands)?, [alpha, beta])
    }

    /// The order of contraction in opt_einsum's form, as [`Order::Path`](crate::Order::Path) takes it.
    pub fn path(&self) -> Vec<Vec<usize>> {
        self.path.positions()
    }

    /// The real floating-point operations of the blocks. A multiply-add is 2, or 8 when it is complex.
    pub fn flops(&self) -> f64 {
        self.work.flops()
    }

    /// The kernels that a run launches.
    pub fn launches(&self) -> usize {
        self.work.steps().program().steps.len()
    }

    /// The operands, the result and the scratch together: all the device memory of a run but its lists.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }
}

impl<T> AsRef<Einsum> for SymmetricPlan<T> {
    fn as_ref(&self) -> &Einsum {
        &self.einsum
    }
}

impl<T: Element> fmt::Display for SymmetricPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} in {} on {}\n{}",
            self.einsum,
            T::DTYPE,
            self.device,
            self.work.steps()
        )?;
        write!(
            f,
            "{:.2e} flops, {} bytes at the peak",
            self.flops(),
            self.peak_bytes
        )
    }
}

impl<T: Element> fmt::Debug for SymmetricPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
