//! Einsums and their gradients: parse, bind extents, order, slice, and lower along the path.

mod bind;
pub(super) mod blocks;
mod einsum;
mod expression;
mod gradient;
mod job;
mod lower;
mod mixed;
pub(crate) mod network;
mod reverse;
mod signature;
mod slices;
mod term;

use std::hash::{Hash, Hasher};

use super::builder::Expansion;
use super::{Arguments, Op, Rules, View};
use crate::Result;
use crate::backend::{Backend, Effort};
use crate::ir::Program;
use crate::order::{Path, Slicing};

use job::Job;

pub use einsum::Einsum;
pub(crate) use job::{RunState, Work, check_result};
pub(crate) use signature::{AlphaBeta, PLAIN, Scaling, Signature};

/// `out = alpha · einsum(inputs) + beta · out`, whose scalars are `[alpha, beta]`, or its gradients.
#[derive(Clone, Debug)]
pub(crate) struct Contract {
    pub(crate) einsum: Einsum,
    scaling: Scaling,
    /// The operands whose gradients are the results. The last input is then the cotangent, and no
    /// input is sparse or repeats elements.
    gradients: Option<Vec<usize>>,
    /// Inference has to order the einsum and find the patterns of sparse products, which is most of
    /// lowering it.
    steps: Expansion,
}

/// An einsum that is ready to run on operands like those of its signature.
pub(crate) struct Planned {
    pub(crate) signature: Signature,
    pub(crate) result: View,
    pub(crate) path: Path,
    pub(crate) slicing: Slicing,
    pub(crate) work: Work,
}

impl Hash for Contract {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.einsum, self.scaling, &self.gradients).hash(state);
    }
}

impl Contract {
    pub(crate) fn new(einsum: Einsum, scaling: Scaling) -> Self {
        Self {
            einsum,
            scaling,
            gradients: None,
            steps: Expansion::default(),
        }
    }

    /// Plans it alone, with all its settings. `effort` is the one to make unless tuning was asked for.
    /// A call that is to slice `like` an earlier one follows its path too.
    pub(crate) fn plan(
        &self,
        arguments: &Arguments,
        backend: &Backend,
        effort: Effort,
        like: Option<&Planned>,
    ) -> Result<Planned> {
        let (einsum, settings) = (&self.einsum, self.einsum.settings.clone());
        let (inputs, output) = (&arguments.inputs, arguments.outputs.first());
        Job::new(einsum, settings, inputs, output, self.scaling)?.plan(backend, effort, like)
    }
}

impl Rules for Contract {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (inputs, outputs, _) = arguments.parts();
        // Among other operations it is never sliced, and none of its steps is skipped.
        let mut settings = self.einsum.settings.clone();
        (settings.memory_limit, settings.constants) = (None, Vec::new());
        let (inputs, output) = match (&self.gradients, inputs) {
            (Some(_), [operands @ .., cotangent]) => (operands, Some(cotangent)),
            _ => (inputs, outputs.first()),
        };
        let mut job = Job::new(&self.einsum, settings, inputs, output, self.scaling)?;
        let (program, results) = match &self.gradients {
            Some(of) => gradient::lower(&job, &job.order()?, of)?,
            None => {
                let program = job.lower_whole()?.0;
                if output.is_some() {
                    check_result(job.result.pattern.as_ref(), None)?;
                }
                (program, vec![job.result])
            }
        };
        self.steps = Expansion::of(program);
        Ok(results)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        self.steps.lower(program, arguments);
        Ok(())
    }
}

impl Op {
    pub(crate) fn contract(einsum: Einsum, scaling: Scaling) -> Self {
        Self::Contract(Box::new(Contract::new(einsum, scaling)))
    }

    /// The gradients of an einsum with respect to the operands at the positions `of`.
    pub(crate) fn contract_gradient(einsum: Einsum, of: &[usize]) -> Self {
        let mut contract = Contract::new(einsum, Scaling::new(1, PLAIN));
        contract.gradients = Some(of.to_vec());
        Self::Contract(Box::new(contract))
    }
}

impl Einsum {
    /// NumPy's `matmul`: leading axes are batches and broadcast, and either side may be a vector.
    pub(crate) fn matmul(a: &[usize], b: &[usize]) -> Result<Self> {
        let (expression, inner) = match (a, b) {
            (&[j], &[k]) => ("j,j->", [j, k]),
            (&[.., j], &[k]) => ("...ij,j->...i", [j, k]),
            (&[j], &[.., k, _]) => ("j,...jk->...k", [j, k]),
            (&[.., j], &[.., k, _]) => ("...ij,...jk->...ik", [j, k]),
            _ => bail!(Shape: "each needs at least one axis"),
        };
        match inner[0] == inner[1] {
            true => Self::new(expression),
            false => bail!(Shape: "the inner extents {inner:?} differ"),
        }
    }
}
