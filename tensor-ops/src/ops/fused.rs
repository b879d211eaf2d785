//! One pass over memory that stores or reduces several values of one formula. Every other
//! element-wise operation and reduction lowers to it, and solvers use it directly.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use smallvec::SmallVec;

use super::map::broadcast;
use super::{Arguments, Call, Op, Rules, View};
use crate::base::Scalar;
use crate::ir::{Coefficient, Formula, MapReduce, Node, Output, Problem, Program, Step, Workload};
use crate::{BinaryOp, DType, Reduction, Result, UnaryOp};

/// A formula that fits one kernel. All its views broadcast together, and an output reduces over the
/// axes along which it is broadcast. Every read sees the values from before the pass.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Fused {
    formula: Formula,
    /// For each output: a node, its reduction, and the scalar by which the old value is kept. The
    /// nodes are computed in one type.
    stores: SmallVec<[(usize, Reduction, Option<usize>); 2]>,
    /// One more shape that takes part in broadcasting.
    domain: SmallVec<[usize; 6]>,
    description: &'static str,
}

impl Rules for Fused {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        self.shape(arguments).map(|_| arguments.outputs.clone())
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let shape = self.shape(arguments)?;
        if shape.contains(&0) {
            let stores = arguments.outputs.iter().zip(&self.stores);
            let mut fills =
                stores.filter(|(view, store)| view.layout.len() > 0 && store.2.is_none());
            return fills.try_for_each(|(view, store)| fill(program, view, store.1.identity()));
        }
        let operand = |view: &View| view.broadcast(&shape).map(|view| view.operand());

        let (mut formula, mut inputs) = (Formula::default(), SmallVec::<[&View; 4]>::new());
        // Where each node went, and the narrowest type that is known to hold its values.
        let mut places = SmallVec::<[(usize, DType); 16]>::new();
        for &(node, dtype) in &self.formula.nodes {
            let (node, exact) = match node {
                Node::Input(index) => {
                    let view = &arguments.inputs[index];
                    match arguments.outputs.iter().position(|output| output == view) {
                        Some(output) => (Node::Previous(output), view.dtype),
                        None => (Node::Input(intern(&mut inputs, view)), view.dtype),
                    }
                }
                Node::Cast(x) if places[x].1 == dtype || places[x].1.compute() == dtype => {
                    places.push(places[x]);
                    continue;
                }
                Node::Cast(x) => (Node::Cast(places[x].0), dtype),
                _ => (node.renumbered(|x| places[x].0), dtype.compute()),
            };
            places.push((intern(&mut formula.nodes, (node, dtype)), exact));
        }

        let mut outputs = Vec::new();
        for (view, &(node, reduction, beta)) in arguments.outputs.iter().zip(&self.stores) {
            outputs.push(Output {
                operand: operand(view)?,
                value: places[node].0,
                beta,
                reduction,
            });
        }
        let operands = inputs.iter().map(|view| operand(view));
        let mut problem = MapReduce {
            extents: shape[..].into(),
            inputs: operands.collect::<Result<_>>()?,
            compute: formula.dtype(outputs[0].value).compute(),
            nodes: formula.nodes.into_vec(),
            outputs,
        };
        remove_constant_modes(&mut problem);
        program.steps.push(Step::new(
            Workload::Dense(Problem::MapReduce(problem).normalized()),
            inputs.iter().map(|view| view.access()),
            arguments.outputs.iter().map(View::access),
            arguments.scalars.iter().copied(),
            self.description.to_owned(),
        ));
        Ok(())
    }
}

impl Fused {
    fn shape(&self, arguments: &Arguments) -> Result<SmallVec<[usize; 6]>> {
        let views = arguments.inputs.iter().chain(&arguments.outputs);
        broadcast(views.map(View::shape).chain([&self.domain[..]]))
    }
}

/// The position of `item`, which is added if it is new.
fn intern<A: smallvec::Array<Item: PartialEq>>(items: &mut SmallVec<A>, item: A::Item) -> usize {
    let known = items.iter().position(|own| *own == item);
    known.unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// Removes the modes along which no operand moves: reducing over them only repeats each value.
fn remove_constant_modes(problem: &mut MapReduce) {
    let (mut repeats, nodes) = (1.0, &mut problem.nodes);
    for (mode, extent) in problem.extents.iter_mut().enumerate() {
        let outputs = problem.outputs.iter().map(|output| &output.operand);
        let mut operands = outputs.chain(&problem.inputs);
        if operands.all(|operand| operand.strides[mode] == 0) {
            repeats *= std::mem::replace(extent, 1) as f64;
        }
    }
    // An f32 cannot hold every count.
    let double = if problem.compute.is_integral() {
        DType::I64
    } else {
        problem.compute.widest(DType::F64)
    };
    for output in problem.outputs.iter_mut().filter(|_| repeats > 1.0) {
        let (value, count) = (nodes.len(), nodes.len() + 1);
        let repeated = match output.reduction {
            Reduction::Sum if double.is_integral() => {
                Node::Binary(BinaryOp::Multiply, count, value)
            }
            Reduction::Sum => Node::Scale(count, value),
            Reduction::Product => Node::Binary(BinaryOp::Power, value, count),
            Reduction::Max | Reduction::Min => continue,
        };
        nodes.push((Node::Cast(output.value), double));
        nodes.push((Node::Constant(repeats.to_bits()), double));
        nodes.extend([(repeated, double), (Node::Cast(count + 1), problem.compute)]);
        output.value = count + 2;
    }
}

/// Adds the step for `view = value`.
pub(super) fn fill(program: &mut Program, view: &View, value: f64) -> Result<()> {
    Pass::lower(program, "fill", |pass| {
        let value = Coefficient::Constant(Scalar::F64(value).cast(view.dtype));
        pass.store(view, pass.scalar(value, view.dtype));
    })
}

/// Adds the step for `to = from`.
pub(super) fn copy(program: &mut Program, from: &View, to: &View) -> Result<()> {
    Pass::lower(program, "copy", |pass| pass.store(to, pass.read(from)))
}

/// Writes a [`Fused`] operation and its arguments as ordinary arithmetic.
#[derive(Default)]
pub(crate) struct Pass(RefCell<(Fused, Arguments)>);

/// A number in a [`Pass`]. As a condition, it holds unless it is zero.
#[derive(Clone, Copy)]
pub(crate) struct Symbol<'p>(&'p Pass, usize);

impl Pass {
    pub(crate) fn finish(self, description: &'static str) -> Call {
        let (mut fused, arguments) = self.0.into_inner();
        fused.description = description;
        let op = Op::Fused(fused);
        Call { op, arguments }
    }

    /// Adds the step that `write` describes.
    pub(super) fn lower(
        program: &mut Program,
        description: &'static str,
        write: impl FnOnce(&Self),
    ) -> Result<()> {
        let pass = Self::default();
        write(&pass);
        let Call { op, arguments } = pass.finish(description);
        op.lower(program, &arguments)
    }

    /// The formula that `write` gives, which ends with its value, and what it reads.
    pub(super) fn formula(write: impl FnOnce(&Self) -> Symbol<'_>) -> (Formula, Arguments) {
        let pass = Self::default();
        let value = write(&pass).1;
        let (fused, arguments) = pass.0.into_inner();
        let (mut formula, mut inputs, mut scalars) = (
            fused.formula.pruned(value),
            SmallVec::<[_; 4]>::new(),
            Vec::new(),
        );
        for (node, _) in &mut formula.nodes {
            match node {
                Node::Input(index) => {
                    *index = intern(&mut inputs, arguments.inputs[*index].clone())
                }
                Node::Scalar(index) => {
                    scalars.push(arguments.scalars[std::mem::replace(index, scalars.len())])
                }
                _ => {}
            }
        }
        (
            formula,
            Arguments::new(inputs.into_vec(), Vec::new(), scalars),
        )
    }

    /// Makes the pass run over this shape, even where no view has it.
    pub(super) fn cover(&self, shape: &[usize]) {
        self.0.borrow_mut().0.domain = shape.into();
    }

    fn build(&self, add: impl FnOnce(&mut Formula) -> usize) -> Symbol<'_> {
        Symbol(self, add(&mut self.0.borrow_mut().0.formula))
    }

    /// The last value of `formula`, whose inputs and scalars are those of `arguments`.
    pub(super) fn include(&self, formula: &Formula, arguments: &Arguments) -> Symbol<'_> {
        let (fused, own) = &mut *self.0.borrow_mut();
        let value = fused.formula.append(formula, |formula, leaf, dtype| {
            let leaf = match leaf {
                Node::Input(index) => read(own, &arguments.inputs[index]),
                Node::Previous(index) => read(own, &arguments.outputs[index]),
                Node::Scalar(index) => scalar(own, arguments.scalars[index]),
                _ => leaf,
            };
            formula.push(leaf, dtype)
        });
        Symbol(self, value)
    }

    pub(crate) fn read(&self, view: &View) -> Symbol<'_> {
        let leaf = read(&mut self.0.borrow_mut().1, view);
        self.build(|formula| formula.push(leaf, view.dtype))
    }

    /// A host scalar. Its value stays out of the kernel, which other passes can then share.
    pub(super) fn scalar(&self, value: Coefficient, dtype: DType) -> Symbol<'_> {
        let leaf = scalar(&mut self.0.borrow_mut().1, value);
        self.build(|formula| formula.push(leaf, dtype))
    }

    /// A host scalar that is known now, such as an extent.
    pub(crate) fn number(&self, value: f64, dtype: DType) -> Symbol<'_> {
        self.scalar(
            Coefficient::Constant(Scalar::F64(value).cast(dtype.compute())),
            dtype,
        )
    }

    pub(crate) fn constant(&self, value: f64, dtype: DType) -> Symbol<'_> {
        self.build(|formula| formula.push(Node::Constant(value.to_bits()), dtype))
    }

    /// Stores a value, summed over the axes along which `view` is broadcast.
    pub(crate) fn store(&self, view: &View, value: Symbol<'_>) {
        self.reduce(view, value, Reduction::Sum, false);
    }

    /// As [`store`](Self::store), with any reduction. If it `adds`, the old value is kept as a term.
    pub(crate) fn reduce(&self, view: &View, value: Symbol<'_>, reduction: Reduction, adds: bool) {
        let (fused, arguments) = &mut *self.0.borrow_mut();
        let beta = adds.then_some(arguments.scalars.len());
        arguments.scalars.extend(beta.and(Some(Coefficient::ONE)));
        arguments.outputs.push(view.clone());
        fused.stores.push((value.1, reduction, beta));
    }
}

fn read(arguments: &mut Arguments, view: &View) -> Node {
    arguments.inputs.push(view.clone());
    Node::Input(arguments.inputs.len() - 1)
}

fn scalar(arguments: &mut Arguments, value: Coefficient) -> Node {
    arguments.scalars.push(value);
    Node::Scalar(arguments.scalars.len() - 1)
}

impl Symbol<'_> {
    pub(super) fn dtype(self) -> DType {
        self.0.0.borrow().0.formula.dtype(self.1)
    }

    /// A constant of the same type.
    pub(crate) fn like(self, value: f64) -> Self {
        self.0.constant(value, self.dtype())
    }

    /// The same number in a type that holds it, with no rounding to 16 bits on the way.
    pub(super) fn widen(self, dtype: DType) -> Self {
        self.0.build(|own| own.push(Node::Cast(self.1), dtype))
    }

    pub(super) fn cast(self, dtype: DType) -> Self {
        self.0.build(|formula| formula.cast(self.1, dtype))
    }

    pub(crate) fn map(self, op: UnaryOp) -> Self {
        self.0.build(|formula| formula.unary(op, self.1))
    }

    pub(crate) fn with(self, op: BinaryOp, other: Self) -> Self {
        self.0.build(|formula| formula.binary(op, self.1, other.1))
    }

    pub(crate) fn select(self, then: Self, otherwise: Self) -> Self {
        self.0.build(|own| own.select(self.1, then.1, otherwise.1))
    }

    pub(crate) fn squared(self) -> Self {
        self.map(UnaryOp::AbsSquared)
    }

    /// One term of an inner product.
    pub(crate) fn dot(self, other: Self) -> Self {
        self.map(UnaryOp::Conjugate) * other
    }

    pub(super) fn conj(self) -> Self {
        if self.dtype().is_complex() {
            self.map(UnaryOp::Conjugate)
        } else {
            self
        }
    }

    /// Whether they are one node.
    pub(super) fn is(self, other: Self) -> bool {
        self.1 == other.1
    }

    pub(crate) fn is_zero(self) -> Self {
        self.with(BinaryOp::Equal, self.like(0.0))
    }

    pub(crate) fn is_finite(self) -> Self {
        self.with(BinaryOp::Subtract, self).is_zero()
    }

    /// The quotient, or zero where `divisor` is.
    pub(crate) fn over(self, divisor: Self) -> Self {
        divisor.select(self / divisor, self.like(0.0))
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl $trait for Symbol<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }
    )*};
}
arithmetic!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);
