//! The effective Hamiltonian as cuTENSOR's block-sparse contractions, in the faster of two orders.

use anyhow::{Context, Result};
use cuda_safe::Buffer;
use cuda_safe::cutensor::{
    Block, BlockSparseTensorDescriptor, Handle, OperationDescriptor, Plan, PlanPreference,
    WorkspacePreference,
};
use tensor_ops::einsum;

use super::{Blocks, Figure};
use crate::worker::time;

/// Each step names its two inputs, which are numbered with the four operands first.
const ORDERS: [[(&str, [usize; 2]); 4]; 2] = [
    [
        ("awb,bstd->awstd", [1, 0]),
        ("awstd,wxps->apxtd", [4, 2]),
        ("apxtd,xyqt->apqyd", [5, 2]),
        ("apqyd,cyd->apqc", [6, 3]),
    ],
    [
        ("awb,bstd->awstd", [1, 0]),
        ("wxps,xyqt->wstpqy", [2, 2]),
        ("awstd,wstpqy->apqyd", [4, 5]),
        ("apqyd,cyd->apqc", [6, 3]),
    ],
];

fn describe(handle: &Handle, tensor: &Blocks) -> Result<BlockSparseTensorDescriptor> {
    let sections = Vec::from_iter(
        tensor
            .legs()
            .iter()
            .map(|leg| Vec::from_iter(leg.sectors().iter().map(|sector| sector.1))),
    );
    let places = Vec::from_iter(tensor.blocks().map(|(charges, view)| {
        let legs = tensor.legs().iter().zip(charges);
        let sectors = legs.map(|(leg, charge)| {
            leg.sectors()
                .iter()
                .take_while(|sector| sector.0 != charge)
                .count()
        });
        let strides = (1..=view.shape().len()).map(|axis| view.shape()[axis..].iter().product());
        (Vec::from_iter(sectors), Vec::from_iter(strides))
    }));
    let blocks = Vec::from_iter(
        places
            .iter()
            .map(|(sectors, strides)| Block::at(sectors).strides(strides)),
    );
    let sections = Vec::from_iter(sections.iter().map(Vec::as_slice));
    Ok(BlockSparseTensorDescriptor::create(
        handle,
        &sections,
        &blocks,
        cuda_safe::DType::F64,
    )?)
}

fn in_order(operands: &[Blocks; 4], steps: &[(&str, [usize; 2])]) -> Result<Figure> {
    let device = operands[0].device();
    let stream = device.cuda_stream().context("it needs a card")?;
    let (handle, mut plans) = (Handle::new(stream.device())?, Vec::new());
    let mut tensors = operands
        .iter()
        .map(|own| own.to_device(device))
        .collect::<Result<Vec<_>, _>>()?;
    for &(expression, pair) in steps {
        let mut result = einsum(expression, pair.map(|at| &tensors[at]))?;
        result.values_mut().assign(0.0)?;
        let terms = expression
            .split([',', '-', '>'])
            .filter(|term| !term.is_empty());
        let modes = Vec::from_iter(terms.map(|term| Vec::from_iter(term.bytes().map(i32::from))));
        let [a, b, d] =
            [&tensors[pair[0]], &tensors[pair[1]], &result].map(|own| describe(&handle, own));
        let operation = OperationDescriptor::block_sparse_contraction(
            a?.modes(&modes[0]),
            b?.modes(&modes[1]),
            d?.modes(&modes[2]),
        )?;
        let limit =
            operation.estimate_workspace(PlanPreference::new(), WorkspacePreference::Default)?;
        plans.push(Plan::new(&operation, PlanPreference::new(), limit)?);
        tensors.push(result);
    }
    let mut workspace = Buffer::<u8>::for_overwrite(
        stream,
        plans.iter().map(Plan::workspace_bytes).fold(0, usize::max),
    )?;
    let call = || {
        for ((plan, (_, [a, b])), at) in plans.iter().zip(steps).zip(4..) {
            let (given, rest) = tensors.split_at_mut(at);
            let (a, b, mut out) = (
                given[*a].values().as_cuda()?,
                given[*b].values().as_cuda()?,
                rest[0].values_mut(),
            );
            plan.run(
                stream,
                (1.0, a, b),
                (0.0, out.as_cuda_mut()?),
                &mut workspace,
            )?;
        }
        Ok(())
    };
    let ms = time(0.02, call, || Ok(stream.synchronize()?))?;
    Ok((ms, tensors[tensors.len() - 1].norm()?.item()?, None))
}

pub(super) fn apply(operands: &[Blocks; 4]) -> Result<Figure> {
    let (first, second) = (
        in_order(operands, &ORDERS[0])?,
        in_order(operands, &ORDERS[1])?,
    );
    Ok(if first.0 < second.0 { first } else { second })
}
