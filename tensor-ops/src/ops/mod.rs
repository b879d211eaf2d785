//! Every operation, defined once for eager calls, graphs and solvers. It knows no tensors.
//!
//! Each family has a file with its two [`Rules`] side by side. A front fills in a [`Call`] over
//! [`View`]s, which stand for tensors, and either compiles it alone or lowers it among others.

pub(crate) mod adam;
pub(crate) mod builder;
pub(crate) mod composite;
pub(crate) mod concatenate;
pub(crate) mod contract;
pub(crate) mod fused;
pub(crate) mod generate;
pub(crate) mod gradient;
pub(crate) mod indexed;
#[cfg(feature = "linalg")]
pub(crate) mod linalg;
pub(crate) mod lines;
pub(crate) mod map;
pub(crate) mod reduce;
mod rows;
mod split;
mod view;

pub(crate) use view::{View, alignment_class};

use crate::backend::{Backend, Effort, PlanOptions};
use crate::ir::{Coefficient, Formula, Program};
use crate::runtime::{Arrangement, Executable};
use crate::{Error, Result};
use contract::Work;

/// What an operation reads and writes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arguments {
    pub(crate) inputs: Vec<View>,
    /// They may be left out until inference has said what they are.
    pub(crate) outputs: Vec<View>,
    pub(crate) scalars: Vec<Coefficient>,
}

impl Arguments {
    pub(crate) fn new(inputs: Vec<View>, outputs: Vec<View>, scalars: Vec<Coefficient>) -> Self {
        Self {
            inputs,
            outputs,
            scalars,
        }
    }

    pub(crate) fn parts(&self) -> (&[View], &[View], &[Coefficient]) {
        (&self.inputs, &self.outputs, &self.scalars)
    }
}

/// What defines a family of operations.
trait Rules {
    /// Finds every error in the arguments, and gives the results as packed outputs.
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>>;

    /// Adds the steps for arguments that passed [`infer`](Self::infer). No input overlaps an output,
    /// unless it is the same view and the operation works element by element.
    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()>;
}

macro_rules! operations {
    ($($(#[$only:meta])* $variant:ident($rules:ty),)+) => {
        /// What is computed, apart from the tensors and the host scalars that it is computed on.
        #[derive(Clone, Debug, Hash)]
        pub(crate) enum Op {
            $($(#[$only])* $variant($rules),)+
        }

        #[cfg(all(test, feature = "linalg"))]
        impl Op {
            pub(crate) const FAMILIES: &[&str] = &[$(stringify!($variant)),+];

            pub(crate) fn family(&self) -> &'static str {
                match self {
                    $($(#[$only])* Self::$variant(_) => stringify!($variant),)+
                }
            }
        }

        impl Rules for Op {
            fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
                match self {
                    $($(#[$only])* Self::$variant(op) => op.infer(arguments),)+
                }
            }

            fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
                match self {
                    $($(#[$only])* Self::$variant(op) => op.lower(program, arguments),)+
                }
            }
        }
    };
}

operations! {
    Map(map::Map),
    Reduce(reduce::Reduce),
    Fused(fused::Fused),
    Concatenate(concatenate::Concatenate),
    Generate(generate::Generate),
    Contract(Box<contract::Contract>),
    Blocks(Box<contract::blocks::ContractBlocks>),
    Lines(lines::AlongAxis),
    Indexed(indexed::ByIndex),
    Rows(crate::ir::rows::RowWork),
    Composite(Box<composite::Composite>),
    Embed(gradient::view::Embed),
    Adam(adam::AdamUpdate),
    #[cfg(feature = "linalg")]
    Decompose(linalg::Decompose),
    #[cfg(feature = "linalg")]
    Linalg(Box<linalg::Linalg>),
}

impl Op {
    /// The formula that an element-wise operation or a reduction evaluates at each point.
    pub(crate) fn formula(&self) -> Option<&Formula> {
        match self {
            Self::Map(op) => Some(&op.formula),
            Self::Reduce(op) => Some(&op.formula),
            _ => None,
        }
    }

    pub(crate) fn formula_mut(&mut self) -> Option<&mut Formula> {
        match self {
            Self::Map(op) => Some(&mut op.formula),
            Self::Reduce(op) => Some(&mut op.formula),
            _ => None,
        }
    }
}

/// An operation with its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) op: Op,
    pub(crate) arguments: Arguments,
}

impl Call {
    /// Checks the call, and gives its results. Any outputs that it has must have their shapes.
    pub(crate) fn infer(&mut self) -> Result<Vec<View>> {
        let is_sparse = |view: &View| view.pattern.is_some();
        if !matches!(self.op, Op::Contract(_)) && self.arguments.inputs.iter().any(is_sparse) {
            return Err(Error::needs_dense());
        }
        let takes_fp8 = matches!(
            self.op,
            Op::Map(_) | Op::Reduce(_) | Op::Concatenate(_) | Op::Composite(_)
        );
        let check = |views: &[View]| {
            (views.iter().filter(|_| !takes_fp8))
                .try_for_each(|view| view.dtype.check_wide("this operation"))
        };
        check(&self.arguments.inputs)?;
        let results = self.op.infer(&self.arguments)?;
        check(&results)?;
        for (result, output) in results.iter().zip(&self.arguments.outputs) {
            check_output(result.shape(), output.shape())?;
        }
        Ok(results)
    }

    /// Adds the steps of a call that was inferred and has its outputs. An input that is overwritten
    /// before it is read is copied first.
    pub(crate) fn lower(&self, program: &mut Program) -> Result<()> {
        let clashes = |input: &View| {
            let in_place = |output| input == output && matches!(self.op, Op::Map(_) | Op::Fused(_));
            let mut outputs = self.arguments.outputs.iter();
            outputs.any(|output| input.may_overlap(output) && !in_place(output))
        };
        if !self.arguments.inputs.iter().any(clashes) {
            return self.op.lower(program, &self.arguments);
        }
        let mut arguments = self.arguments.clone();
        for input in arguments.inputs.iter_mut().filter(|input| clashes(input)) {
            *input = map::copied_alike(program, input)?;
        }
        self.op.lower(program, &arguments)
    }

    /// Infers, lowers and plans a call that is to run at once, and gives its results too.
    pub(crate) fn compile(&mut self, backend: &Backend) -> Result<(Vec<View>, Work)> {
        if let Op::Contract(op) = &self.op {
            // Only an einsum has settings that reach planning, such as a limit that slices it.
            let planned = op.plan(&self.arguments, backend, Effort::OneShot, None)?;
            return Ok((vec![planned.result], planned.work));
        }
        let (results, mut program) = (self.infer()?, Program::default());
        if self.arguments.outputs.is_empty() {
            self.arguments.outputs.clone_from(&results);
        }
        self.lower(&mut program)?;
        let options = PlanOptions::new(Effort::OneShot);
        let executable = Executable::new(program, backend, &options, Arrangement::InOrder, None)?;
        Ok((results, Work::Whole(Box::new(executable))))
    }
}

fn check_output(result: &[usize], output: &[usize]) -> Result<()> {
    if result != output {
        bail!(ShapeMismatch { expected: result, found: output }:
            "the result has shape {result:?}, but the output has shape {output:?}");
    }
    Ok(())
}
