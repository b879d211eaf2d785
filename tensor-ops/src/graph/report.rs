//! What the scheduler decided, and drawings of graphs and plans.

use std::time::Duration;

use super::{Graph, GraphPlan, OperationId};
use crate::runtime::Executable;

/// One step of a [`GraphPlan`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// What it computes: several fused operations, one operation, or a part of one.
    pub operations: Vec<OperationId>,
    /// The same in words.
    pub description: String,
    /// Its stream, counted from 0.
    pub stream: usize,
    /// The earlier launches that it waits for: the one before it on its stream, and any on others.
    pub follows: Vec<usize>,
    /// When it is predicted to start.
    pub start: Duration,
    /// When it is predicted to end.
    pub end: Duration,
}

pub(super) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Launch {
    /// `sources` has the operations of each step.
    pub(super) fn list(executable: &Executable, mut sources: Vec<Vec<OperationId>>) -> Vec<Self> {
        let launches = executable.schedule().slots.iter().map(|slot| Self {
            operations: std::mem::take(&mut sources[slot.step]),
            description: executable.program().steps[slot.step].description.clone(),
            stream: slot.stream,
            follows: slot.follows.to_vec(),
            start: duration(slot.time[0]),
            end: duration(slot.time[1]),
        });
        launches.collect()
    }
}

/// A drawing of numbered nodes, each with a label, one of the palette's colours, and its predecessors.
fn dot(nodes: impl Iterator<Item = (String, usize, Vec<usize>)>) -> String {
    let mut text = "digraph {\n  node [shape=box, style=filled, colorscheme=set312];\n".to_owned();
    for (index, (label, colour, earlier)) in nodes.enumerate() {
        let label = label
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
            // Graphviz reads entities in a label, and copies control characters into its drawings.
            .replace('&', "&amp;")
            .replace(char::is_control, "\u{fffd}");
        text += &format!(
            "  {index} [label=\"{label}\", fillcolor={}];\n",
            colour % 12 + 1
        );
        text.extend(
            earlier
                .iter()
                .map(|earlier| format!("  {earlier} -> {index};\n")),
        );
    }
    text + "}\n"
}

impl Graph {
    /// The operations and their dependencies in Graphviz's DOT language, coloured by kind.
    pub fn to_dot(&self) -> String {
        dot(self.operations.iter().map(|operation| {
            let label = format!(
                "{operation}\n{:?}, priority {}\n{:.2e} flops, {:.2e} bytes",
                operation.output_shapes, operation.priority, operation.flops, operation.moved_bytes
            );
            (
                label,
                operation.kind as usize,
                operation.dependencies.iter().map(|id| id.index).collect(),
            )
        }))
    }
}

impl GraphPlan {
    /// The launches and what each waits for in Graphviz's DOT language, coloured by stream.
    pub fn to_dot(&self) -> String {
        dot(self.launches().iter().zip(1..).map(|(launch, number)| {
            let Launch {
                description,
                stream,
                start,
                end,
                ..
            } = launch;
            (
                format!("{number}: {description}\nstream {stream}, {start:.1?} to {end:.1?}"),
                *stream,
                launch.follows.clone(),
            )
        }))
    }
}
