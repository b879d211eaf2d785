//! Element-wise formulas, in which each node has its own type.

use smallvec::SmallVec;

use crate::base::Scalar;
use crate::{BinaryOp, DType, UnaryOp};

/// One value of a formula. Functions name their arguments by node index.
///
/// A value is held in the type that its own is [computed](DType::compute) in, and so are the
/// arguments of every node but a cast. In complex arithmetic, a function that is defined only for
/// real numbers looks at real parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The element of the input with this index. An input whose strides are all zero is a scalar
    /// on the device.
    Input(usize),
    /// The host scalar with this index, which is given at execution.
    Scalar(usize),
    /// The f64 with these bits. It takes up no host scalar, but each value makes another kernel.
    Constant(u64),
    /// What the output with this index, which does not reduce, held before the execution.
    Previous(usize),
    /// The nearest number of this node's type. No other node rounds to f16 or bf16, or wraps an integer
    /// to less than 64 bits.
    Cast(usize),
    Unary(UnaryOp, usize),
    Binary(BinaryOp, usize, usize),
    /// The product with a scale factor, which comes first. One whose imaginary part is zero scales
    /// each part on its own, so an infinite part does not make the other NaN.
    Scale(usize, usize),
    /// The second node where the first is not zero, otherwise the third. A NaN in the one that is
    /// not taken has no effect.
    Select(usize, usize, usize),
}

impl Node {
    /// The same node, with `place(index)` for the index of each node that it takes.
    pub(crate) fn renumbered(self, mut place: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Cast(x) => Self::Cast(place(x)),
            Self::Unary(op, x) => Self::Unary(op, place(x)),
            Self::Binary(op, x, y) => Self::Binary(op, place(x), place(y)),
            Self::Scale(factor, x) => Self::Scale(place(factor), place(x)),
            Self::Select(condition, x, y) => Self::Select(place(condition), place(x), place(y)),
            leaf => leaf,
        }
    }

    /// The nodes that it takes.
    pub(crate) fn arguments(self) -> SmallVec<[usize; 3]> {
        let mut arguments = SmallVec::new();
        self.renumbered(|argument| {
            arguments.push(argument);
            argument
        });
        arguments
    }
}

/// Nodes, of which each refers to earlier ones only. Its methods hold the rules of mixing types,
/// and give the index of the node that they add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula {
    pub(crate) nodes: SmallVec<[(Node, DType); 6]>,
}

impl Formula {
    /// A formula whose nodes are its inputs, which have these types.
    pub(crate) fn over(inputs: impl IntoIterator<Item = DType>) -> Self {
        let nodes = (0..).map(Node::Input).zip(inputs).collect();
        Self { nodes }
    }

    pub(crate) fn last(&self) -> usize {
        self.nodes.len() - 1
    }

    pub(crate) fn dtype(&self, node: usize) -> DType {
        self.nodes[node].1
    }

    pub(crate) fn push(&mut self, node: Node, dtype: DType) -> usize {
        self.nodes.push((node, dtype));
        self.last()
    }

    /// `x` as it would be stored, which differs from how it is held only in narrow types.
    fn stored(&mut self, x: usize) -> usize {
        match self.dtype(x) {
            half if half != half.compute() => self.push(Node::Cast(x), half),
            _ => x,
        }
    }

    /// What storing `x`, and converting it after that, would give.
    pub(crate) fn cast(&mut self, x: usize, dtype: DType) -> usize {
        let x = self.stored(x);
        match self.dtype(x) == dtype {
            true => x,
            false => self.push(Node::Cast(x), dtype),
        }
    }

    /// The arguments in one type that loses nothing of any, and that type.
    fn promoted<const N: usize>(&mut self, arguments: [usize; N]) -> ([usize; N], DType) {
        let types = arguments.map(|x| self.dtype(x));
        if types.iter().all(|&dtype| dtype == types[0]) {
            return (arguments, types[0]);
        }
        let dtype = types.into_iter().fold(DType::F32, DType::widest);
        (arguments.map(|x| self.cast(x, dtype)), dtype)
    }

    /// Adds a number that the user wrote as an f64, and gives the host scalar that holds it. One outside the
    /// normal range of f16, or beside FP8, stays an f32. One that an integer type lacks is a constant, which inference refuses.
    pub(crate) fn number(&mut self, value: f64, dtype: DType) -> Scalar {
        let node = if dtype.holds(value) {
            Node::Scalar(0)
        } else {
            Node::Constant(value.to_bits())
        };
        self.push(node, dtype);
        let fits =
            !dtype.is_fp8() && (dtype != DType::F16 || half::f16::from_f64(value).is_normal());
        Scalar::F64(value).cast(if fits { dtype } else { DType::F32 })
    }

    /// `!x` of an integer or a `bool`.
    pub(crate) fn not(&mut self, x: usize) -> usize {
        let ones = Scalar::I64(-1).cast(self.dtype(x)).to::<f64>();
        let ones = self.push(Node::Constant(ones.to_bits()), self.dtype(x));
        self.binary(BinaryOp::BitXor, x, ones)
    }

    /// Without the nodes that `value`, which becomes the last, does not take.
    pub(crate) fn pruned(&self, value: usize) -> Self {
        let mut needed = vec![false; value + 1];
        needed[value] = true;
        for index in (0..=value).rev() {
            for argument in self.nodes[index].0.arguments() {
                needed[argument] |= needed[index];
            }
        }
        let (mut pruned, mut places) = (Self::default(), vec![0; value + 1]);
        for (index, &(node, dtype)) in self.nodes[..=value]
            .iter()
            .enumerate()
            .filter(|node| needed[node.0])
        {
            places[index] = pruned.push(node.renumbered(|argument| places[argument]), dtype);
        }
        pruned
    }

    pub(crate) fn unary(&mut self, op: UnaryOp, x: usize) -> usize {
        let value = self.push(Node::Unary(op, x), self.dtype(x));
        self.wrapped(value)
    }

    /// Integers overflow at every step, so that no later one sees their extra bits.
    fn wrapped(&mut self, x: usize) -> usize {
        if self.dtype(x).is_integral() {
            self.stored(x)
        } else {
            x
        }
    }

    /// A comparison sees its arguments as they would be stored.
    pub(crate) fn binary(&mut self, op: BinaryOp, x: usize, y: usize) -> usize {
        let (pair, dtype) = self.promoted([x, y]);
        let [x, y] = pair.map(|x| if op.compares() { self.stored(x) } else { x });
        let value = self.push(Node::Binary(op, x, y), dtype);
        self.wrapped(value)
    }

    pub(crate) fn select(&mut self, condition: usize, x: usize, y: usize) -> usize {
        let ([condition, x, y], dtype) = self.promoted([condition, x, y]);
        // A kernel may hold an integer in the bits of an f64, where the lowest i64 is a zero.
        let condition = if dtype == DType::I64 {
            self.cast(condition, DType::Bool)
        } else {
            condition
        };
        self.push(Node::Select(condition, x, y), dtype)
    }

    /// Adds the nodes of `other`, and gives the index of its last. `leaf` gives the node of this
    /// formula that stands for one that takes no arguments.
    pub(crate) fn append(
        &mut self,
        other: &Self,
        mut leaf: impl FnMut(&mut Self, Node, DType) -> usize,
    ) -> usize {
        let mut places = SmallVec::<[usize; 8]>::new();
        for &(node, dtype) in &other.nodes {
            places.push(match node.arguments().is_empty() {
                true => leaf(self, node, dtype),
                false => self.push(node.renumbered(|argument| places[argument]), dtype),
            });
        }
        places[other.last()]
    }
}
