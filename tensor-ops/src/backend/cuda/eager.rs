//! Plans without the compiler. The choice depends on the problem and the card alone, so the bits do too.

use super::choose::{self, Choice};
use super::generate::{self, AnyShape, Card};
use super::interpret::InterpretedPlan;
use super::product::ProductPlan;
use super::vendor::Variant;
use super::{CudaPlan, Routed, Shared, packing, swap};
use crate::ir::problem::{Output, Problem};
use crate::{Error, Result};

/// cuTENSOR's planning is worth its time only where the shipped kernel takes this many seconds.
const LONG: f64 = 120e-6;
/// No kernel of ours gains much where cuTENSOR should take at most this many times the floor.
const NEAR_FLOOR: f64 = 1.6;
/// The seconds that permutations around cuTENSOR's product must save.
const LEAST_SAVING: f64 = 20e-6;
/// The least that the interpreter is taken to need, over the floor.
const INTERPRETED: f64 = 1.25;

/// Whether a matrix product is left to cuTENSOR: a long one that is bound by arithmetic, or one
/// for which no exact-shape kernel in the shipped kernel's order could do well.
pub(super) fn suits_cutensor(problem: &Problem, shape: &AnyShape, card: &Card) -> bool {
    let [memory, math] = card.floors(problem);
    let near_floor = card.cutensor_seconds(problem) < NEAR_FLOOR * card.floor_seconds(problem);
    shape.seconds > LONG
        && (near_floor || shape.clashes || (shape.is_split() && 2.0 * math > memory))
}

pub(super) fn plan(shared: &Shared, problem: &Problem) -> Result<CudaPlan> {
    if let Problem::Contraction(product) = problem
        && generate::is_matrix_product(product)
        && AnyShape::new(product, &shared.card, usize::MAX)
            .is_none_or(|shape| suits_cutensor(problem, &shape, &shared.card))
    {
        let within = shared.card.cutensor_seconds(problem) - LEAST_SAVING;
        let staged =
            packing::matrices(&shared.card, problem).filter(|(seconds, _)| *seconds < within);
        let plan = match staged.min_by(|x, y| x.0.total_cmp(&y.0)) {
            Some((_, Choice::Matrices { with_output })) => {
                choose::through_matrices(shared, problem, with_output, plan)
            }
            _ => choose::build(shared, problem, &Choice::Cutensor(Variant::Default)),
        };
        match plan {
            Err(Error::Cuda(error))
                if matches!(
                    error.downcast_ref(),
                    Some(cuda_safe::Error::CutensorNotSupported(_))
                ) =>
            {
                tracing::debug!(%error, "using a shipped kernel");
            }
            outcome => return outcome,
        }
    }
    let (shipped, seconds) = shipped(shared, problem, usize::MAX)?;
    let formula = || Problem::MapReduce(generate::as_map_reduce(problem).into_owned());
    Ok(match &shipped.0 {
        Routed::Product(plan) if !plan.shape.is_split() => {
            swap::wrap(shared, problem, shipped, seconds)
        }
        Routed::Interpreted(_)
            if !generate::as_map_reduce(problem)
                .outputs
                .iter()
                .any(Output::reduces) =>
        {
            let seconds = seconds.max(INTERPRETED * shared.card.floor_seconds(problem));
            swap::wrap(shared, &formula(), shipped, seconds)
        }
        // No generated kernel has the order of these sums.
        _ => shipped,
    })
}

/// A shipped kernel with at most `room` bytes of workspace, and the seconds that it should take.
pub(super) fn shipped(shared: &Shared, problem: &Problem, room: usize) -> Result<(CudaPlan, f64)> {
    if let Problem::Contraction(product) = problem
        && let Some(shape) = AnyShape::new(product, &shared.card, room)
    {
        let seconds = shape.seconds;
        return Ok((
            CudaPlan(Routed::Product(ProductPlan::new(shared, product, shape)?)),
            seconds,
        ));
    }
    let plan = InterpretedPlan::new(shared, &generate::as_map_reduce(problem), room)?;
    let seconds = plan.script.seconds;
    Ok((CudaPlan(Routed::Interpreted(plan)), seconds))
}
