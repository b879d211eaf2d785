//! Draws a path as a tree, with a row of text for each tensor.
//!
//! A step's row lies between the rows of its two subtrees, so that no lines cross or cover text.

use std::f64::consts::LOG10_2;
use std::io::{self, Write};

use tensor_ops::PathInfo;

use crate::plan::{expression, scientific, share};

const MARGIN: f64 = 16.0;
const ROW: f64 = 18.0;
/// The width of a character, which is a little more than most monospaced fonts take.
const CHARACTER: f64 = 7.4;
/// The space between levels of the tree, unless the tree would then be wider than `WIDEST_TREE`.
const LEVEL: f64 = 28.0;
const WIDEST_TREE: f64 = 480.0;

#[derive(Clone, Default)]
struct Vertex {
    text: String,
    children: Vec<usize>,
    /// Operands are at level 0, and a step is above its children.
    level: usize,
    /// The number of rows of its subtree, besides its own.
    below: usize,
    row: usize,
    /// Its part of all flops.
    share: f64,
}

/// The operands and then the steps, with their places.
fn lay_out(info: &PathInfo) -> Vec<Vertex> {
    let steps = info.steps();
    let operands = steps.len() + steps[0].tensors.len() - 1;
    let total = info.log10_flops();
    let mut nodes = vec![Vertex::default(); operands];
    for (step, number) in steps.iter().zip(1..) {
        for (&tensor, term) in step.tensors.iter().zip(&step.terms) {
            if tensor < operands {
                nodes[tensor].text = format!("operand {tensor}: {term}");
            }
        }
        let children = || step.tensors.iter().map(|&tensor| &nodes[tensor]);
        let [flops, size] = [step.log10_flops, step.log2_size * LOG10_2].map(scientific);
        let (share, text) = (share(step, total), expression(step));
        let percent = 100.0 * share;
        nodes.push(Vertex {
            text: format!("step {number}: {flops} flops ({percent:.1}%), size {size}, {text}"),
            children: step.tensors.clone(),
            level: children().map(|child| child.level + 1).max().unwrap_or(1),
            below: children().map(|child| child.below + 1).sum(),
            row: 0,
            share,
        });
    }
    // Until a node's turn comes, `row` is the first row of its subtree.
    for index in (operands..nodes.len()).rev() {
        let (first, children) = (nodes[index].row, nodes[index].children.clone());
        let row = first + nodes[children[0]].below + 1;
        nodes[index].row = row;
        for (child, first) in children.into_iter().zip([first, row + 1]) {
            nodes[child].row = first;
        }
    }
    nodes
}

pub(crate) fn draw(mut out: impl Write, summary: &[String], info: &PathInfo) -> io::Result<()> {
    let nodes = lay_out(info);
    let levels = nodes[nodes.len() - 1].level as f64;
    let level = LEVEL.min(WIDEST_TREE / levels);
    let leaves = 1.5 * MARGIN + levels * level;
    let line = |number: usize| MARGIN + ROW * (number as f64 + 0.5);
    let top = summary.len() + 1;
    let place = |node: &Vertex| (leaves - node.level as f64 * level, line(top + node.row));
    let texts = nodes.iter().map(|node| &node.text).chain(summary);
    let longest = texts.map(|text| text.chars().count()).max().unwrap_or(0);
    let width = (leaves + 2.0 * MARGIN + CHARACTER * longest as f64).ceil();
    let height = line(top + nodes.len()) + MARGIN;

    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="monospace" font-size="12">
<title>Order of contraction</title>
<rect width="100%" height="100%" fill="#fff"/>"##
    )?;
    for (number, text) in summary.iter().enumerate() {
        write_text(&mut out, (MARGIN, line(number)), "#000", text)?;
    }
    for node in &nodes {
        let (x, y) = place(node);
        writeln!(
            out,
            r##"<path d="M{x:.1} {y}H{leaves:.1}" stroke="#e4e4e4"/>"##
        )?;
        for (to_x, to_y) in node.children.iter().map(|&child| place(&nodes[child])) {
            writeln!(
                out,
                r##"<path d="M{x:.1} {y}V{to_y}H{to_x:.1}" fill="none" stroke="#777"/>"##
            )?;
        }
    }
    for node in &nodes {
        let (x, y) = place(node);
        // A step's area grows with its flops, and the costly ones stand out in red.
        let radius = 2.5 + 6.0 * node.share.sqrt();
        let colour = match node.share {
            _ if node.children.is_empty() => "#666",
            0.1.. => "#b3261e",
            _ => "#17406d",
        };
        writeln!(
            out,
            r#"<circle cx="{x:.1}" cy="{y}" r="{radius:.1}" fill="{colour}"/>"#
        )?;
        write_text(&mut out, (leaves + MARGIN, y), colour, &node.text)?;
    }
    writeln!(out, "</svg>")?;
    out.flush()
}

fn write_text(out: &mut impl Write, at: (f64, f64), colour: &str, text: &str) -> io::Result<()> {
    let (x, y) = at;
    let text = text
        .trim()
        // XML has no way to write these. The library has already replaced control characters.
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    writeln!(
        out,
        r#"<text x="{x:.1}" y="{y}" dy="4" fill="{colour}">{text}</text>"#
    )
}
