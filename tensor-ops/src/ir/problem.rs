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

use crate::{BinaryOp, DType, Precision, Reduction};

pub(crate) use super::Node;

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
    pub(crate) fn modes(&self) -> (&[usize], Vec<&Strided>) {
        match self {
            Self::Contraction(p) => (&p.extents, vec![&p.a, &p.b, &p.out]),
            Self::MapReduce(p) => (&p.extents, p.operands().collect()),
        }
    }

    /// Inputs, then outputs.
    pub(crate) fn operands_mut(&mut self) -> Vec<&mut Strided> {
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
        operands.iter().map(|operand| operand.bytes(extents)).sum()
    }

    /// The type in which it is computed.
    pub(crate) fn compute(&self) -> DType {
        match self {
            Self::Contraction(problem) => problem.out.dtype.compute(),
            Self::MapReduce(problem) => problem.compute,
        }
    }

    /// Real floating-point operations, with a multiply-add as 2, or 8 when it is complex. Any
    /// function of an expression counts as a product.
    pub(crate) fn flops(&self) -> f64 {
        let (extents, products, sums) = match self {
            Self::Contraction(p) => (&p.extents, 1, 1),
            Self::MapReduce(p) => {
                let computes =
                    |node| matches!(node, Node::Unary(..) | Node::Binary(..) | Node::Scale(..));
                let products = p.nodes.iter().filter(|node| computes(node.0));
                let sums = p.outputs.iter().filter(|output| output.reduces());
                (&p.extents, products.count(), sums.count())
            }
        };
        let complex = self.compute().is_complex();
        let [product, sum] = if complex { [6, 2] } else { [1, 1] };
        let points: f64 = extents.iter().map(|&extent| extent as f64).product();
        points * (product * products + sum * sums) as f64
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
pub(crate) struct Strided {
    pub(crate) dtype: DType,
    /// Counted in elements; negative in a reversed view.
    pub(crate) strides: PerMode<isize>,
    /// Whether an input is read conjugated. False for real types and for outputs.
    pub(crate) conjugate: bool,
    /// A power of two that divides the address of the lowest element: at least the element size
    /// and at most 256.
    pub(crate) alignment: u32,
}

impl Strided {
    /// The distance from the first element to the last along each mode.
    fn distances(&self, extents: &[usize]) -> impl Iterator<Item = isize> {
        let modes = self.strides.iter().zip(extents);
        modes.map(|(stride, &extent)| stride * (extent - 1) as isize)
    }

    /// Elements from the lowest one to the one whose indices are all zero.
    pub(crate) fn origin(&self, extents: &[usize]) -> usize {
        let backwards = self.distances(extents).filter(|&distance| distance < 0);
        backwards.map(isize::unsigned_abs).sum()
    }

    /// Elements from the lowest one to the highest, both included.
    pub(crate) fn span(&self, extents: &[usize]) -> usize {
        let distances = self.distances(extents).map(isize::unsigned_abs);
        1 + distances.sum::<usize>()
    }

    /// The bytes of its elements, each counted once.
    pub(crate) fn bytes(&self, extents: &[usize]) -> f64 {
        let moving = (0..extents.len()).filter(|&mode| self.strides[mode] != 0);
        moving.map(|mode| extents[mode] as f64).product::<f64>() * self.dtype.size() as f64
    }

    /// The modes that move it, from the fastest to the slowest.
    pub(crate) fn fastest_first(&self) -> PerMode<usize> {
        let moving = (0..self.strides.len()).filter(|&mode| self.strides[mode] != 0);
        let mut modes: PerMode<usize> = moving.collect();
        modes.sort_by_key(|&mode| self.strides[mode].unsigned_abs());
        modes
    }
}

/// `out = alpha · Σ a · b + beta · out`, with `[alpha, beta]` as the scalars of an execution.
///
/// All three operands have one element type, but that an input may be FP8 beside bf16 or f32.
/// A mode may move any subset of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Contraction {
    pub(crate) extents: PerMode<usize>,
    pub(crate) a: Strided,
    pub(crate) b: Strided,
    pub(crate) out: Strided,
    pub(crate) precision: Precision,
    /// False when beta is zero, in which case the output is never read.
    pub(crate) accumulate: bool,
}

/// An expression evaluated at every point of the modes, then stored in or reduced into outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MapReduce {
    pub(crate) extents: PerMode<usize>,
    pub(crate) inputs: Vec<Strided>,
    /// Those of a [`Formula`](super::Formula), with host scalars below [`SCALARS`].
    pub(crate) nodes: Vec<(Node, DType)>,
    /// All outputs that reduce do so over the same modes.
    pub(crate) outputs: Vec<Output>,
    /// The type in which every output's value is held and reduced: f32, f64, a complex type or i64.
    pub(crate) compute: DType,
}

impl MapReduce {
    /// Inputs, then outputs.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Strided> {
        let outputs = self.outputs.iter().map(|output| &output.operand);
        self.inputs.iter().chain(outputs)
    }

    /// `to = from`, summed over the modes along which `to` stays. It is scaled by the host scalar
    /// `alpha`, and `beta` times the old `to` is added.
    pub(crate) fn copy(
        extents: PerMode<usize>,
        from: Strided,
        to: Strided,
        [alpha, beta]: [Option<usize>; 2],
    ) -> Problem {
        let compute = from.dtype.widest(to.dtype);
        let mut nodes = vec![Node::Input(0)];
        if let Some(alpha) = alpha {
            nodes.extend([Node::Scalar(alpha), Node::Scale(1, 0)]);
        }
        let problem = Self::summing(extents, vec![from], nodes, (to, beta), compute);
        Problem::MapReduce(problem).normalized()
    }

    /// A problem whose nodes all have the type `compute`, and whose one output sums the last.
    pub(crate) fn summing(
        extents: PerMode<usize>,
        inputs: Vec<Strided>,
        nodes: impl IntoIterator<Item = Node>,
        (operand, beta): (Strided, Option<usize>),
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
    /// How many of its inputs are FP8.
    #[cfg(feature = "cuda")]
    pub(crate) fn fp8_inputs(&self) -> usize {
        usize::from(self.a.dtype.is_fp8()) + usize::from(self.b.dtype.is_fp8())
    }

    /// The same as a formula, with each product scaled by alpha if `scaled`.
    pub(crate) fn as_formula(&self, scaled: bool) -> MapReduce {
        let mut nodes = vec![Node::Input(0), Node::Input(1)];
        nodes.push(Node::Binary(BinaryOp::Multiply, 0, 1));
        if scaled {
            nodes.extend([Node::Scalar(0), Node::Scale(3, 2)]);
        }
        let (extents, inputs) = (self.extents.clone(), vec![self.a.clone(), self.b.clone()]);
        let target = (self.out.clone(), self.accumulate.then_some(1));
        MapReduce::summing(extents, inputs, nodes, target, self.out.dtype.compute())
    }
}

/// The most host scalars that a problem may use; `Scalars` in numbers.cuh has as many.
pub(crate) const SCALARS: usize = 8;

/// `operand = reduction(value) + beta · operand`, over the modes in which its stride is zero.
///
/// Beta is applied as by [`Node::Scale`]. A real operand takes the real part of a complex value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub(crate) operand: Strided,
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
