//! The cuTENSOR route.

use std::fmt;

use cuda_safe::cutensor::{
    self, Algorithm, BinaryOp, CacheMode, ComputeDescriptor, OperationDescriptor, PlanPreference,
    TensorDescriptor, UnaryOp, WorkspacePreference, kind,
};
use cuda_safe::{Element, Error, Result, Stream, View, ViewMut};
use num_complex::Complex64;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::pack::{Pack, Put};
use super::{Memory, Shared, with_element};
use crate::backend::ALIGNMENT;
use crate::base::Scalar;
use crate::ir::problem::{Contraction, MapReduce, Node, Operand, PerMode, Problem};
use crate::{DType, Precision, Reduction};

/// One of cuTENSOR's ways to compute a contraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Variant {
    Default,
    Patient,
    Ttgt,
    Tgett,
    /// The GETT kernel at this place in cuTENSOR's own ranking.
    Gett(u16),
    /// The default, with at most this many bytes of workspace.
    Within(usize),
}

impl Variant {
    /// Those worth timing after the default.
    pub(super) fn alternatives(problem: &Problem) -> Vec<Self> {
        match problem {
            Problem::Contraction(_) => [Self::Ttgt, Self::Tgett]
                .into_iter()
                .chain((0..8).map(Self::Gett))
                .chain([Self::Patient])
                .collect(),
            Problem::MapReduce(_) => Vec::new(),
        }
    }

    fn preference(self) -> PlanPreference {
        // The back end caches whole plans, and cuTENSOR's cache would hand every variant the first.
        let preference = PlanPreference::new().cache_mode(CacheMode::None);
        match self {
            Self::Default | Self::Within(_) => preference,
            Self::Patient => preference.algorithm(Algorithm::DefaultPatient),
            Self::Ttgt => preference.algorithm(Algorithm::Ttgt),
            Self::Tgett => preference.algorithm(Algorithm::Tgett),
            Self::Gett(rank) => preference.algorithm(Algorithm::Gett).kernel_rank(rank),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Within(bytes) => write!(f, "default within {bytes} bytes"),
            Self::Patient => f.write_str("patient"),
            Self::Ttgt => f.write_str("TTGT"),
            Self::Tgett => f.write_str("TGETT"),
            Self::Gett(rank) => write!(f, "GETT kernel {rank}"),
        }
    }
}

enum Operation {
    Contract(cutensor::Plan<kind::Contraction>),
    Reduce(cutensor::Plan<kind::Reduction>),
    Permute(cutensor::Plan<kind::Permutation>),
    Add(cutensor::Plan<kind::ElementwiseBinary>),
    /// With the factor of its second input.
    Combine(cutensor::Plan<kind::ElementwiseTrinary>, f64),
}

/// Where one of cuTENSOR's inputs comes from. All but the first are made in the workspace.
enum Feed {
    Input(usize),
    Packed(usize, Pack),
    Scalar(usize, Put),
}

impl Feed {
    fn workspace_bytes(&self) -> usize {
        match self {
            Self::Input(_) => 0,
            Self::Packed(_, pack) => pack.bytes.next_multiple_of(ALIGNMENT),
            Self::Scalar(..) => ALIGNMENT,
        }
    }
}

pub(super) struct Plan {
    operation: Operation,
    feeds: SmallVec<[Feed; 2]>,
    /// Indices of host scalars. Without them alpha is one and beta is zero.
    alpha: Option<usize>,
    beta: Option<usize>,
    /// Makes beta one.
    adds: bool,
    dtype: DType,
    variant: Variant,
}

/// An operand in cuTENSOR's terms.
struct Described {
    tensor: TensorDescriptor,
    modes: Vec<i32>,
    op: UnaryOp,
}

impl Described {
    fn operand(&self) -> cutensor::Operand<'_> {
        self.tensor.modes(&self.modes).map(self.op)
    }
}

struct Planner<'a> {
    shared: &'a Shared,
    extents: &'a [usize],
    variant: Variant,
}

impl Planner<'_> {
    fn describe(&self, operand: &Operand) -> Result<Described> {
        let mut modes: Vec<usize> = (0..self.extents.len())
            .filter(|&mode| operand.strides[mode] != 0)
            .collect();
        modes.sort_by_key(|&mode| operand.strides[mode]);
        let shape: Vec<_> = modes.iter().map(|&mode| self.extents[mode]).collect();
        let strides: Vec<_> = modes
            .iter()
            .map(|&mode| operand.strides[mode].unsigned_abs())
            .collect();
        let data_type = with_element!(operand.dtype, T => <T as Element>::DTYPE);
        Ok(Described {
            tensor: TensorDescriptor::create_with_strides(
                &self.shared.handle,
                &shape,
                &strides,
                data_type,
                operand.alignment,
            )?,
            modes: modes.into_iter().map(|mode| mode as i32).collect(),
            op: if operand.conjugate {
                UnaryOp::Conjugate
            } else {
                UnaryOp::Identity
            },
        })
    }

    /// Describes an input, or a packed copy if it runs backwards, lacks a mode that it `must_have`, or
    /// is less aligned than `alignment`.
    fn feed(
        &self,
        index: usize,
        input: &Operand,
        alignment: u32,
        must_have: impl Fn(usize) -> bool,
    ) -> Result<(Feed, Described)> {
        let usable =
            |(mode, &stride): (usize, &isize)| stride > 0 || (stride == 0 && !must_have(mode));
        if input.alignment >= alignment && input.strides.iter().enumerate().all(usable) {
            return Ok((Feed::Input(index), self.describe(input)?));
        }
        let (pack, packed) = self.shared.packer.pack(input, self.extents, |mode| {
            input.strides[mode] != 0 || must_have(mode)
        })?;
        Ok((Feed::Packed(index, pack), self.describe(&packed)?))
    }

    fn plan<K: kind::Kind>(&self, operation: &OperationDescriptor<K>) -> Result<cutensor::Plan<K>> {
        let preference = self.variant.preference();
        if let Variant::Within(bytes) = self.variant {
            return cutensor::Plan::new(operation, preference, bytes);
        }
        let size = if self.variant == Variant::Default {
            WorkspacePreference::Default
        } else {
            WorkspacePreference::Max
        };
        cutensor::Plan::new(
            operation,
            preference,
            operation.estimate_workspace(preference, size)?,
        )
    }

    fn contraction(&self, problem: &Contraction) -> Result<Plan> {
        let dtype = problem.out.dtype;
        let compute = match (dtype, problem.precision) {
            (DType::F32, Precision::F16) => ComputeDescriptor::F16,
            (DType::F32, Precision::Bf16) => ComputeDescriptor::Bf16,
            (DType::F32 | DType::C64, precision) if precision != Precision::Full => {
                ComputeDescriptor::Tf32
            }
            _ => full_precision(dtype),
        };
        // cuTENSOR does not broadcast here, so `a` takes on the modes that only the output has.
        let (feed_a, a) = self.feed(0, &problem.a, 1, |mode| problem.b.strides[mode] == 0)?;
        let (feed_b, b) = self.feed(1, &problem.b, 1, |_| false)?;
        let operation = OperationDescriptor::contraction(
            a.operand(),
            b.operand(),
            self.describe(&problem.out)?.operand(),
            compute,
        )?;
        Ok(Plan {
            operation: Operation::Contract(self.plan(&operation)?),
            feeds: [feed_a, feed_b].into(),
            alpha: Some(0),
            beta: problem.accumulate.then_some(1),
            adds: false,
            dtype,
            variant: self.variant,
        })
    }

    /// Describes a node that is a function of one input of type `dtype`, or a host scalar.
    fn leaf(
        &self,
        problem: &MapReduce,
        node: usize,
        dtype: DType,
        reduces: bool,
    ) -> Result<(Feed, Described)> {
        match problem.nodes[node].0 {
            Node::Input(index) if problem.inputs[index].dtype == dtype => self.feed(
                index,
                &problem.inputs[index],
                if reduces { 16 } else { 1 },
                |_| reduces,
            ),
            Node::Scalar(index) if !reduces => {
                let constant = Operand {
                    dtype,
                    strides: PerMode::from_elem(0, self.extents.len()),
                    conjugate: false,
                    alignment: 256,
                };
                Ok((
                    Feed::Scalar(index, self.shared.packer.put()?),
                    self.describe(&constant)?,
                ))
            }
            Node::Unary(op, x)
                if !dtype.is_complex() && matches!(problem.nodes[x].0, Node::Input(_)) =>
            {
                let (feed, described) = self.leaf(problem, x, dtype, reduces)?;
                let op = unary(op).ok_or_else(beyond)?;
                Ok((feed, Described { op, ..described }))
            }
            _ => Err(beyond()),
        }
    }

    /// cuTENSOR has one output, from one scaled leaf, or the sum, difference or product of two. It
    /// can add that to what the output holds.
    fn map_reduce(&self, problem: &MapReduce) -> Result<Plan> {
        use crate::BinaryOp::{Add, Multiply, Subtract};
        let [output] = &problem.outputs[..] else {
            return Err(beyond());
        };
        let (dtype, reduces) = (output.operand.dtype, output.operand.strides.contains(&0));
        let scaled = |node: usize| match problem.nodes[node].0 {
            Node::Binary(Multiply, x, y) | Node::Scale(x, y) => {
                match (problem.nodes[x].0, problem.nodes[y].0) {
                    (Node::Scalar(alpha), _) => (Some(alpha), y),
                    (_, Node::Scalar(alpha)) => (Some(alpha), x),
                    _ => (None, node),
                }
            }
            _ => (None, node),
        };
        let (adds, value) = match problem.nodes[output.value].0 {
            Node::Binary(Add, x, y) | Node::Binary(Add, y, x)
                if problem.nodes[x].0 == Node::Previous(0) && output.beta.is_none() =>
            {
                (true, y)
            }
            _ => (false, output.value),
        };
        let (alpha, source) = scaled(value);
        let (out, compute) = (self.describe(&output.operand)?, full_precision(dtype));
        let plan = |operation, feeds| Plan {
            operation,
            feeds,
            alpha,
            beta: output.beta,
            adds,
            dtype,
            variant: self.variant,
        };
        if let Node::Binary(op @ (Add | Subtract | Multiply), x, y) = problem.nodes[source].0
            && !reduces
            && alpha.is_none()
        {
            let (feed_a, a) = self.leaf(problem, x, dtype, false)?;
            let (feed_b, b) = self.leaf(problem, y, dtype, false)?;
            let inner = if op == Multiply {
                BinaryOp::Multiply
            } else {
                BinaryOp::Add
            };
            let operation = OperationDescriptor::elementwise_trinary(
                a.operand(),
                b.operand(),
                out.operand(),
                [inner, BinaryOp::Add],
                compute,
            )?;
            let sign = if op == Subtract { -1.0 } else { 1.0 };
            return Ok(plan(
                Operation::Combine(self.plan(&operation)?, sign),
                [feed_a, feed_b].into(),
            ));
        }
        let (feed, a) = self.leaf(problem, source, dtype, reduces)?;
        let (a, out) = (a.operand(), out.operand());
        let operation = match (reduces, adds || output.beta.is_some()) {
            (true, _) => {
                // cuTENSOR does not promise that its greatest and least keep a NaN.
                let join = match output.reduction {
                    Reduction::Sum => BinaryOp::Add,
                    Reduction::Product if alpha.is_none() && output.beta.is_none() => {
                        BinaryOp::Multiply
                    }
                    _ => return Err(beyond()),
                };
                Operation::Reduce(
                    self.plan(&OperationDescriptor::reduction(a, out, join, compute)?)?,
                )
            }
            (false, false) => {
                Operation::Permute(self.plan(&OperationDescriptor::permutation(a, out, compute)?)?)
            }
            (false, true) => Operation::Add(self.plan(
                &OperationDescriptor::elementwise_binary(a, out, BinaryOp::Add, compute)?,
            )?),
        };
        Ok(plan(operation, [feed].into_iter().collect()))
    }
}

fn beyond() -> Error {
    Error::CutensorNotSupported("this expression, which needs NVRTC".to_owned())
}

/// cuTENSOR's function for real numbers, if it has the same one.
fn unary(op: crate::UnaryOp) -> Option<UnaryOp> {
    macro_rules! table {
        ($($own:ident $theirs:ident),*) => {
            match op {
                $(crate::UnaryOp::$own => Some(UnaryOp::$theirs),)*
                _ => None,
            }
        };
    }
    table!(
        Negate Negate, Conjugate Identity, Real Identity, Abs Abs, Reciprocal Reciprocal, Sqrt Sqrt, Exp Exp,
        Ln Ln, Sin Sin, Cos Cos, Tan Tan, Sinh Sinh, Cosh Cosh, Tanh Tanh, Sigmoid Sigmoid,
        Asin Asin, Acos Acos, Atan Atan, Floor Floor, Ceil Ceil
    )
}

fn full_precision(dtype: DType) -> ComputeDescriptor {
    if matches!(dtype, DType::F64 | DType::C128) {
        ComputeDescriptor::F64
    } else {
        ComputeDescriptor::F32
    }
}

impl Plan {
    pub(super) fn new(shared: &Shared, problem: &Problem, variant: Variant) -> Result<Self> {
        let planner = Planner {
            shared,
            extents: problem.modes().0,
            variant,
        };
        match problem {
            Problem::Contraction(problem) => planner.contraction(problem),
            Problem::MapReduce(problem) => planner.map_reduce(problem),
        }
    }

    pub(super) fn variant(&self) -> Variant {
        self.variant
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        let own = match &self.operation {
            Operation::Contract(plan) => plan.workspace_bytes(),
            Operation::Reduce(plan) => plan.workspace_bytes(),
            Operation::Permute(_) | Operation::Add(_) | Operation::Combine(..) => 0,
        };
        own + self.feeds.iter().map(Feed::workspace_bytes).sum::<usize>()
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        let Memory {
            inputs,
            mut outputs,
            mut workspace,
        } = memory;
        let mut made: [Option<ViewMut<'_, u8>>; 2] = [None, None];
        for (feed, made) in self
            .feeds
            .iter()
            .zip(&mut made)
            .filter(|(feed, _)| !matches!(feed, Feed::Input(_)))
        {
            let mut room;
            (room, workspace) = workspace.split_at(feed.workspace_bytes())?;
            match feed {
                Feed::Input(_) => {}
                Feed::Packed(index, pack) => pack.run(stream, inputs[*index], room.view_mut())?,
                Feed::Scalar(index, put) => {
                    put.run(stream, scalars[*index].to(), self.dtype, room.view_mut())?
                }
            }
            *made = Some(room);
        }
        let fed = |at: usize| match (&made[at], &self.feeds[at]) {
            (Some(room), _) => room.view(),
            (None, Feed::Input(index) | Feed::Packed(index, _) | Feed::Scalar(index, _)) => {
                inputs[*index]
            }
        };
        let sources = [fed(0), fed(self.feeds.len() - 1)];
        let scalars = [
            self.alpha.map_or(1.0.into(), |index| scalars[index].to()),
            self.beta
                .map_or(f64::from(self.adds).into(), |index| scalars[index].to()),
        ];
        with_element!(self.dtype, T => self.call::<T>(stream, sources, outputs[0].view_mut(), workspace, scalars))
    }

    fn call<'a, T: Element>(
        &self,
        stream: &'a Stream,
        [a, b]: [View<'a, u8>; 2],
        out: ViewMut<'a, u8>,
        workspace: ViewMut<'a, u8>,
        [alpha, beta]: [Complex64; 2],
    ) -> Result<()> {
        let (a, b, out) = (a.cast::<T>()?, b.cast::<T>()?, out.cast::<T>()?);
        match &self.operation {
            Operation::Contract(plan) => plan.run(stream, (alpha, a, b), (beta, out), workspace),
            Operation::Reduce(plan) => plan.run(stream, (alpha, a), (beta, out), workspace),
            Operation::Permute(plan) => plan.run(stream, (alpha, a), out),
            Operation::Combine(plan, sign) => plan.run(stream, (alpha, a), (*sign, b), (beta, out)),
            Operation::Add(plan) => plan.run(stream, (alpha, a), (beta, out)),
        }
    }
}
