//! Plans without the compiler. The choice depends on the problem and the card alone, so the bits do too.

use super::choose::{self, Choice};
use super::generate::{self, AnyShape, Card};
use super::vendor::Variant;
use super::{Plan, Routed, Shared, interpret, product, shipped, swap};
use crate::ir::problem::{MapReduce, Node, Problem};
use crate::{BinaryOp, Result, UnaryOp};

/// cuTENSOR's planning is worth its time only where the shipped kernel takes this many seconds.
const LONG: f64 = 120e-6;
/// No kernel of ours gains much where cuTENSOR should take at most this many times the floor.
const NEAR_FLOOR: f64 = 1.6;
/// The seconds that permutations around cuTENSOR's product must save.
const LEAST_SAVING: f64 = 20e-6;
/// What the interpreter takes, over the floor.
const INTERPRETED: f64 = 1.5;

/// Whether a matrix product is left to cuTENSOR: a long one that is bound by arithmetic, or one
/// for which no exact-shape kernel in the shipped kernel's order could do well.
pub(super) fn suits_cutensor(problem: &Problem, shape: &AnyShape, card: &Card) -> bool {
    let [memory, math] = card.floors(problem);
    let near_floor = card.cutensor_seconds(problem) < NEAR_FLOOR * card.floor_seconds(problem);
    shape.seconds > LONG && (near_floor || shape.clashes || (shape.is_split() && 2.0 * math > memory))
}

/// The workspace is at most `room` bytes if a shipped kernel can see to that.
pub(super) fn plan(shared: &Shared, problem: &Problem, room: usize) -> Result<Plan> {
    let contraction = match problem {
        Problem::Contraction(product) if generate::is_matrix_product(product) => product,
        _ => return interpreted(shared, problem),
    };
    let shape = AnyShape::new(contraction, &shared.card, room);
    let vendor = || {
        let within = shared.card.cutensor_seconds(problem) - LEAST_SAVING;
        let staged = choose::matrices(shared, problem).filter(|(seconds, _)| *seconds < within);
        match staged.min_by(|x, y| x.0.total_cmp(&y.0)) {
            Some((_, Choice::Matrices { with_output })) => {
                choose::through_matrices(shared, problem, with_output, interpreted)
            }
            _ => choose::build(shared, problem, &Choice::Cutensor(Variant::Default)),
        }
    };
    if shape.as_ref().is_none_or(|shape| room == usize::MAX && suits_cutensor(problem, shape, &shared.card)) {
        match vendor() {
            Ok(plan) => return Ok(plan),
            Err(error) if error.is_refusal() => tracing::debug!(%error, "using a shipped kernel"),
            Err(error) => return Err(error),
        }
    }
    let Some(shape) = shape else {
        return interpreted(shared, problem);
    };
    let (seconds, split) = (shape.seconds, shape.is_split());
    let shipped = Routed::Product(product::Plan::new(shared, contraction, shape)?);
    Ok(match split {
        true => Plan(shipped),
        false => swap::wrap(shared, problem, shipped, seconds),
    })
}

fn interpreted(shared: &Shared, problem: &Problem) -> Result<Plan> {
    let map = generate::as_map_reduce(problem);
    let shipped = Routed::Interpreted(interpret::Plan::new(shared, &map)?);
    if map.outputs.iter().any(|output| output.operand.strides.contains(&0)) {
        return Ok(Plan(shipped));
    }
    let seconds = INTERPRETED * shared.card.floor_seconds(problem);
    Ok(swap::wrap(shared, &Problem::MapReduce(map.into_owned()), shipped, seconds))
}

/// Whether this version of NVRTC gives every function the interpreter's bits. Any version does
/// for those that are correctly rounded.
pub(super) fn agrees_with(map: &MapReduce, version: (u32, u32)) -> bool {
    use UnaryOp::*;
    version == shipped::NVRTC
        || map.nodes.iter().all(|&(node, dtype)| match node {
            Node::Unary(Negate | Conjugate | Real | Imaginary | Relu | Floor | Ceil | AbsSquared, _) => true,
            Node::Unary(Abs | Sign | Reciprocal | Sqrt, _) | Node::Binary(BinaryOp::Divide, ..) => !dtype.is_complex(),
            Node::Unary(..) | Node::Binary(BinaryOp::Power, ..) => false,
            _ => true,
        })
}
