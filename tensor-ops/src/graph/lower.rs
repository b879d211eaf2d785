//! Turns a graph into one program.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::fuse::{Fusion, merge};
use super::{Graph, Operation, OperationId, Role};
use crate::ir::problem::Problem;
use crate::ir::{Buffer, Phase, Program, Workload};
use crate::{DType, Error, Result};

pub(super) struct Lowered {
    pub(super) program: Program,
    /// The operations that each step computes.
    pub(super) sources: Vec<Vec<OperationId>>,
}

impl Graph {
    /// The operations after their dependencies, and otherwise as they were added.
    fn sorted(&self) -> Result<Vec<&Operation>> {
        let mut followers = vec![Vec::new(); self.operations.len()];
        for operation in &self.operations {
            for earlier in &operation.dependencies {
                followers[earlier.index].push(operation.id.index);
            }
        }
        let mut missing: Vec<usize> = self
            .operations
            .iter()
            .map(|operation| operation.dependencies.len())
            .collect();
        let mut ready: BinaryHeap<_> = (0..missing.len())
            .filter(|&index| missing[index] == 0)
            .map(Reverse)
            .collect();
        let mut order = Vec::with_capacity(missing.len());
        while let Some(Reverse(index)) = ready.pop() {
            order.push(&self.operations[index]);
            for &follower in &followers[index] {
                missing[follower] -= 1;
                ready.extend((missing[follower] == 0).then_some(Reverse(follower)));
            }
        }
        match missing.iter().position(|&count| count > 0) {
            None => Ok(order),
            Some(stuck) => Err(self.cycle(stuck, &missing)),
        }
    }

    /// Each operation that is stuck waits for another, so following them must lead in a circle.
    fn cycle(&self, start: usize, missing: &[usize]) -> Error {
        let next = |&index: &usize| {
            let mut earlier = self.operations[index]
                .dependencies
                .iter()
                .map(|id| id.index);
            earlier.find(|&earlier| missing[earlier] > 0)
        };
        let inside = std::iter::successors(Some(start), next)
            .nth(missing.len())
            .unwrap_or(start);
        let rest = std::iter::successors(next(&inside), next).take_while(|&index| index != inside);
        let mut circle: Vec<usize> = [inside].into_iter().chain(rest).collect();
        let lowest = (0..circle.len())
            .min_by_key(|&place| circle[place])
            .unwrap_or(0);
        circle.rotate_left(lowest);
        circle.push(circle[0]);
        let names: Vec<String> = circle
            .into_iter()
            .map(|index| self.operations[index].to_string())
            .collect();
        Error::Graph(format!(
            "there is a cycle: {} waits for {}",
            names[0],
            names[1..].join(", which waits for ")
        ))
    }

    pub(super) fn lower(&self, fusion: bool) -> Result<Lowered> {
        let order = self.sorted()?;
        let analysis = Fusion::new(self, &order);
        let roots = if fusion {
            analysis.roots()
        } else {
            (0..order.len()).collect()
        };
        let (mut program, mut sources) = (Program::default(), Vec::new());
        let (mut inputs, mut outputs) = (0.., 0..);
        // Where each tensor lies, and in which type.
        let mut homes: Vec<(Buffer, DType)> = Vec::new();
        for (index, tensor) in self.tensors.iter().enumerate() {
            let buffer = match tensor.role {
                Role::Input(_) => inputs.next().map(Buffer::Input),
                Role::Output(_) => outputs.next().map(Buffer::Output),
                Role::Temporary => None,
            };
            let whole = &self.views[tensor.whole];
            homes.push((buffer.unwrap_or(Buffer::Temporary(index)), whole.dtype));
            program.temporaries.push(whole.bytes().end);
        }
        for tensor in analysis.unrounded() {
            homes[tensor].1 = DType::F32;
            program.temporaries[tensor] *= 2;
        }

        let mut groups = vec![Vec::new(); order.len()];
        // For each operation with a declared dependency, the steps that are over when it is.
        let mut ends: Vec<Vec<usize>> = vec![Vec::new(); order.len()];
        for (place, &operation) in order.iter().enumerate() {
            groups[roots[place]].push(operation);
            let members = std::mem::take(&mut groups[place]);
            if members.is_empty() {
                continue;
            }
            let (mut call, first_step) = (merge(&members), program.steps.len());
            for view in call
                .arguments
                .inputs
                .iter_mut()
                .chain(&mut call.arguments.outputs)
            {
                (view.buffer, view.dtype) = homes[view.tensor()];
            }
            call.lower(&mut program)?;
            let earlier = operation.dependencies.iter().flat_map(|id| &ends[id.index]);
            let mut after: Vec<usize> = earlier.copied().collect();
            after.sort_unstable();
            after.dedup();
            let names: Vec<&str> = members.iter().map(|member| &*member.name).collect();
            let (name, several) = (names.join(", "), program.steps.len() > first_step + 1);
            for step in &mut program.steps[first_step..] {
                if let Workload::Dense(Problem::Contraction(problem)) = &mut step.problem {
                    problem.precision = operation.precision;
                }
                step.description = match several {
                    true => format!("{name}: {}", step.description),
                    false => name.clone(),
                };
                if step.phase != Phase::Once {
(step.after, step.priority) = (after.clone(), operation.priority);
}
                sources.push(members.iter().map(|member| member.id).collect());
            }
            if operation.declared {
                let own = first_step..program.steps.len();
                ends[operation.id.index] = if own.is_empty() { after } else { own.collect() };
            }
        }
        Ok(Lowered { program, sources })
    }
}
