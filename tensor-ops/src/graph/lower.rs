//! Turns a graph into one program.

use std::cmp::Reverse;
use std::iter::successors;

use super::fuse::{Fusion, merge};
use super::{Graph, Operation, OperationId, Role};
use crate::base::distinct;
use crate::ir::{Buffer, Phase, Problem, Program, Workload, topological_order};
use crate::{DType, Result};

impl Graph {
    /// The operations after their dependencies, and otherwise as they were added.
    fn sorted(&self) -> Result<Vec<&Operation>> {
        let earlier = |own: &Operation| own.dependencies.iter().map(|id| id.index).collect();
        let dependencies: Vec<Vec<usize>> = self.operations.iter().map(earlier).collect();
        let order = topological_order(&dependencies, Reverse);
        let mut stuck = vec![true; dependencies.len()];
        order.iter().for_each(|&index| stuck[index] = false);
        let Some(start) = stuck.iter().position(|&stuck| stuck) else {
            return Ok(order.iter().map(|&index| &self.operations[index]).collect());
        };

        // Each operation that is stuck waits for another, so following them must lead in a circle.
        let next = |&index: &usize| dependencies[index].iter().copied().find(|&at| stuck[at]);
        let inside = successors(Some(start), next).skip(stuck.len());
        let lowest = inside.take(stuck.len()).min().unwrap_or(start);
        let rest = successors(next(&lowest), next).take_while(|&index| index != lowest);
        let name = |index: usize| self.operations[index].to_string();
        let names: Vec<String> = rest.chain([lowest]).map(name).collect();
        bail!(Graph: "there is a cycle: {} waits for {}",
            name(lowest), names.join(", which waits for "))
    }

    /// The program, and the operations that each of its steps computes.
    pub(super) fn lower(&self, fusion: bool) -> Result<(Program, Vec<Vec<OperationId>>)> {
        let order = self.sorted()?;
        let analysis = Fusion::new(self, &order);
        let roots = match fusion {
            true => analysis.roots(),
            false => (0..order.len()).collect(),
        };
        let (mut program, mut sources) = (Program::default(), Vec::new());
        program.steps.reserve(order.len());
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
            let (inputs, outputs) = (&mut call.arguments.inputs, &mut call.arguments.outputs);
            for view in inputs.iter_mut().chain(outputs) {
                (view.buffer, view.dtype) = homes[view.tensor()];
            }
            call.lower(&mut program)?;
            let earlier = operation.dependencies.iter().flat_map(|id| &ends[id.index]);
            let after = distinct(earlier.copied());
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
        Ok((program, sources))
    }
}
