//! What a back end is asked to compute.
//!
//! A problem is validated, hashable, and holds no pointers, labels or scalar values. It is a list
//! of modes, each with one extent, and one stride per mode for every operand. A stride of zero
//! means that the operand does not vary along the mode; in an output, that the mode is summed.
//!
//! Back ends may rely on these invariants:
//!
//! - Every extent is at least 2, so a problem over scalars has no modes.
//! - Modes that are contiguous in every operand are merged, and every mode moves some operand.
//! - Over the modes that it keeps, an output never addresses an element twice.
//! - No output overlaps an input or another output.
//!
//! At execution each operand comes as exactly the bytes from its lowest to its highest element.

use smallvec::SmallVec;

pub(crate) use super::Node;
use crate::{BinaryOp, DType, Precision, Reduction};

/// One value for each mode.
pub(crate) type PerMode<T> = SmallVec<[T; 8]>;

/// One unit of work for a back end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    Contraction(Contraction),
    MapReduce(MapReduce),
}

impl Problem {
    /// The extents, and the operands: inputs, then outputs.
    pub(crate) fn modes(&self) -> (&[usize], Vec<&Operand>) {
        match self {
            Self::Contraction(problem) => {
                (&problem.extents, vec![&problem.a, &problem.b, &problem.out])
            }
            Self::MapReduce(problem) => (&problem.extents, problem.operands().collect()),
        }
    }

    /// Inputs, then outputs.
    pub(crate) fn operands_mut(&mut self) -> Vec<&mut Operand> {
        match self {
            Self::Contraction(problem) => vec![&mut problem.a, &mut problem.b, &mut problem.out],
            Self::MapReduce(problem) => {
                let outputs = problem.outputs.iter_mut().map(|output| &mut output.operand);
                problem.inputs.iter_mut().chain(outputs).collect()
            }
        }
    }

    /// The bytes of every operand's elements, each counted once.
    pub(crate) fn bytes(&self) -> f64 {
        let (extents, operands) = self.modes();
        let bytes = |operand: &Operand| {
            let moving = extents
                .iter()
                .zip(&operand.strides)
                .filter(|(_, stride)| **stride != 0);
            moving.fold(operand.dtype.size() as f64, |bytes, (&extent, _)| {
                bytes * extent as f64
            })
        };
        operands.into_iter().map(bytes).sum()
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn input_count(&self) -> usize {
        match self {
            Self::Contraction(_) => 2,
            Self::MapReduce(problem) => problem.inputs.len(),
        }
    }
}

/// How one tensor is laid over the modes of a problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) dtype: DType,
    /// Counted in elements; negative in a reversed view.
    pub(crate) strides: PerMode<isize>,
    /// Whether an input is read conjugated. False for real types and for outputs.
    pub(crate) conjugate: bool,
    /// A power of two that divides the address of the lowest element: at least the element size
    /// and at most 256.
    pub(crate) alignment: u32,
}

impl Operand {
    /// Elements from the lowest one to the one whose indices are all zero.
    pub(crate) fn origin(&self, extents: &[usize]) -> usize {
        let backwards = self
            .strides
            .iter()
            .zip(extents)
            .filter(|(stride, _)| **stride < 0);
        backwards
            .map(|(stride, extent)| stride.unsigned_abs() * (extent - 1))
            .sum()
    }

    /// Elements from the lowest one to the highest, both included.
    pub(crate) fn span(&self, extents: &[usize]) -> usize {
        let steps = self.strides.iter().zip(extents);
        1 + steps
            .map(|(stride, extent)| stride.unsigned_abs() * (extent - 1))
            .sum::<usize>()
    }
}

/// `out = alpha · Σ a · b + beta · out`, with `[alpha, beta]` as the scalars of an execution.
///
/// All three operands have one element type. A mode may move any subset of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Contraction {
    pub(crate) extents: PerMode<usize>,
    pub(crate) a: Operand,
    pub(crate) b: Operand,
    pub(crate) out: Operand,
    pub(crate) precision: Precision,
    /// False when beta is zero, in which case the output is never read.
    pub(crate) accumulate: bool,
}

/// An expression evaluated at every point of the modes, then stored in or reduced into outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MapReduce {
    pub(crate) extents: PerMode<usize>,
    pub(crate) inputs: Vec<Operand>,
    /// Those of a [`Formula`](super::Formula), with host scalars below [`SCALARS`].
    pub(crate) nodes: Vec<(Node, DType)>,
    /// All outputs that reduce do so over the same modes.
    pub(crate) outputs: Vec<Output>,
    /// The type in which every output's value is held and reduced: f32, f64, complex64 or complex128.
    pub(crate) compute: DType,
}

impl MapReduce {
    /// Inputs, then outputs.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Operand> {
        let outputs = self.outputs.iter().map(|output| &output.operand);
        self.inputs.iter().chain(outputs)
    }

    /// `to = from`, summed over the modes along which `to` stays. It is scaled by the host scalar
    /// `alpha`, and `beta` times the old `to` is added.
    pub(crate) fn copy(
        extents: PerMode<usize>,
        from: Operand,
        to: Operand,
        [alpha, beta]: [Option<usize>; 2],
    ) -> Problem {
        let compute = from.dtype.widest(to.dtype);
        let scaling = alpha.map(|alpha| [Node::Scalar(alpha), Node::Scale(1, 0)]);
        let nodes = [Node::Input(0)]
            .into_iter()
            .chain(scaling.into_iter().flatten());
        Problem::MapReduce(Self::summing(
            extents,
            vec![from],
            nodes,
            (to, beta),
            compute,
        ))
        .normalized()
    }

    /// A problem whose nodes all have the type `compute`, and whose one output sums the last.
    pub(crate) fn summing(
        extents: PerMode<usize>,
        inputs: Vec<Operand>,
        nodes: impl IntoIterator<Item = Node>,
        (operand, beta): (Operand, Option<usize>),
        compute: DType,
    ) -> Self {
        let nodes: Vec<_> = nodes.into_iter().map(|node| (node, compute)).collect();
        let (value, reduction) = (nodes.len() - 1, Reduction::Sum);
        let outputs = vec![Output {
            operand,
            value,
            beta,
            reduction,
        }];
        Self {
            extents,
            inputs,
            nodes,
            outputs,
            compute,
        }
    }

    /// The type in which it takes each host scalar.
    #[cfg(feature = "cuda")]
    pub(crate) fn scalar_types(&self) -> [DType; SCALARS] {
        let mut types = [self.compute; SCALARS];
        for &(node, dtype) in &self.nodes {
            if let Node::Scalar(index) = node {
                types[index] = dtype.compute();
            }
        }
        types
    }
}

impl Contraction {
    /// The same as a formula, with each product scaled by alpha if `scaled`.
    pub(crate) fn as_formula(&self, scaled: bool) -> MapReduce {
        let product = [
            Node::Input(0),
            Node::Input(1),
            Node::Binary(BinaryOp::Multiply, 0, 1),
        ];
        let scaling = [Node::Scalar(0), Node::Scale(3, 2)]
            .into_iter()
            .filter(|_| scaled);
        MapReduce::summing(
            self.extents.clone(),
            vec![self.a.clone(), self.b.clone()],
            product.into_iter().chain(scaling),
            (self.out.clone(), self.accumulate.then_some(1)),
            self.out.dtype.compute(),
        )
    }
}

/// The most host scalars that a problem may use; `Scalars` in numbers.cuh has as many.
pub(crate) const SCALARS: usize = 8;

/// `operand = reduction(value) + beta · operand`, over the modes in which its stride is zero.
///
/// Beta is applied as by [`Node::Scale`]. A real operand takes the real part of a complex value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub(crate) operand: Operand,
    /// The index of a node.
    pub(crate) value: usize,
    /// The index of a host scalar. Without one, only [`Node::Previous`] reads the output.
    pub(crate) beta: Option<usize>,
    /// Each output has its own. It has no effect unless a stride is zero.
    pub(crate) reduction: Reduction,
}

impl Output {
    pub(crate) fn reduces(&self) -> bool {
        self.operand.strides.contains(&0)
    }
}
