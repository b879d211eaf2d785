//! Turns a formula into the interpreter's instructions, over numbered slots.

use crate::backend::cuda::shipped::{Ptx, ptx};
use crate::ir::problem::{MapReduce, Node, Strided};
use crate::{BinaryOp, DType, Reduction, UnaryOp};

/// One build of formula.cu. The driver compiles a small one sooner.
pub(in crate::backend::cuda) struct Build {
    pub(in crate::backend::cuda) ptx: Ptx,
    /// The type that holds every value.
    pub(super) dtype: DType,
    /// The highest level of function that it has for f32, f64, complex64 and complex128.
    levels: [u8; 4],
    halves: bool,
    integers: bool,
}

const fn build(ptx: Ptx, dtype: DType, levels: [u8; 4], halves: bool) -> Build {
    Build {
        ptx,
        dtype,
        levels,
        halves,
        integers: false,
    }
}

const fn with_integers(build: Build) -> Build {
    Build {
        integers: true,
        ..build
    }
}

/// The last computes everything.
pub(in crate::backend::cuda) static BUILDS: [Build; 8] = [
    build(ptx!("formula_f32"), DType::F32, [2, 0, 0, 0], false),
    build(ptx!("formula_single"), DType::F32, [3, 0, 0, 0], true),
    build(ptx!("formula_f64"), DType::F64, [0, 2, 0, 0], false),
    build(ptx!("formula_real"), DType::F64, [3, 3, 0, 0], true),
    with_integers(build(
        ptx!("formula_integer"),
        DType::F64,
        [1, 1, 0, 0],
        true,
    )),
    build(ptx!("formula_c64"), DType::C64, [2, 0, 2, 0], false),
    build(ptx!("formula_c128"), DType::C128, [0, 2, 0, 2], false),
    with_integers(build(ptx!("formula_any"), DType::C128, [3, 3, 1, 3], true)),
];

/// The kernel's number for a type.
pub(in crate::backend::cuda) fn type_code(dtype: DType) -> u8 {
    dtype as u8
}

// The instructions that precede the functions, and the flags of a reduction.
const WIDEN: u8 = 0;
const NARROW: u8 = 1;
const ROUND: u8 = 2;
const SELECT: u8 = 3;
const REDUCE: u8 = 4;
const SCALE: u8 = 5;
const INTEGRAL: u8 = 8;
const OF_PRODUCTS: u8 = 16;
const SCALED: u8 = 32;
/// Marks the type of a rounding whose argument is an integer.
const OF_INTEGER: u8 = 16;

/// The type in which the kernel computes a node's function, and the level that has it.
fn level(node: Node, dtype: DType) -> Option<(DType, u8)> {
    use UnaryOp::*;
    let dtype = dtype.compute();
    let level = match node {
        _ if dtype.is_integral() => return None,
        Node::Unary(Asin | Acos | Atan | Expm1 | Log1p | Erf | Gelu, _)
        | Node::Binary(BinaryOp::Remainder, ..) => return Some((dtype.real(), 3)),
        Node::Unary(GeluTanh, _) => return Some((dtype.real(), 2)),
        Node::Unary(Sin | Cos | Tan | Sinh | Cosh, _) | Node::Binary(BinaryOp::Power, ..) => 3,
        Node::Unary(Sign | Sqrt | Ln | Tanh | Sigmoid, _) if dtype.is_complex() => 3,
        Node::Unary(Exp | Ln | Tanh | Sigmoid, _) => 2,
        Node::Unary(..) | Node::Binary(..) | Node::Scale(..) => 1,
        _ => return None,
    };
    Some((dtype, level))
}

impl Build {
    fn has(&self, (dtype, level): (DType, u8)) -> bool {
        (self.levels.get(usize::from(type_code(dtype) - 2)))
            .map_or(self.integers, |&own| own >= level)
    }

    fn holds(&self, dtype: DType) -> bool {
        match dtype.is_integral() {
            true => self.integers,
            false => self.dtype.widest(dtype) == self.dtype && (self.halves || dtype.size() > 2),
        }
    }

    fn suits(&self, problem: &MapReduce) -> bool {
        let node = |&(node, dtype): &(Node, DType)| {
            self.holds(dtype) && level(node, dtype).is_none_or(|level| self.has(level))
        };
        problem.operands().all(|operand| self.holds(operand.dtype))
            && problem.nodes.iter().all(node)
            && self.has((problem.compute, 1))
    }

    /// The elements of a cell, which is what a thread computes at a time.
    pub(super) fn lanes(&self) -> usize {
        16 / self.dtype.size()
    }
}

/// Where an instruction finds or leaves a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Constant(usize),
    Slot(usize),
    /// The partial results of one of [`Code::totals`].
    Total(usize),
}

/// Shared memory for one value over a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Area {
    pub(super) dtype: DType,
    /// Whether the value varies along each of the two groups of modes.
    pub(super) varies: [bool; 2],
}

pub(super) struct Statement {
    pub(super) code: u8,
    /// A type, or the flags of a reduction.
    pub(super) detail: u8,
    pub(super) to: Location,
    pub(super) arguments: [Location; 3],
}

/// An output that reduces.
pub(super) struct Reducing {
    /// Operands are numbered with the inputs first.
    pub(super) operand: usize,
    pub(super) join: u8,
    pub(super) beta: Option<Location>,
}

pub(super) struct Code {
    pub(super) build: &'static Build,
    /// Each is a host scalar or a constant, with the type that it is rounded to.
    pub(super) constants: Vec<(Node, DType)>,
    pub(super) slots: Vec<Area>,
    /// The operands that are copied to slots, and those that are copied back.
    pub(super) loads: Vec<(usize, Location)>,
    pub(super) stores: Vec<(usize, Location)>,
    pub(super) totals: Vec<Reducing>,
    pub(super) statements: Vec<Statement>,
}

struct CodeWriter<'a> {
    code: Code,
    problem: &'a MapReduce,
    varies: &'a dyn Fn(&Strided) -> [bool; 2],
    /// Where each node is, once it has been computed.
    nodes: Vec<Option<Location>>,
}

impl Code {
    /// Whether it does nothing but sum one input of the build's type.
    pub(super) fn is_plain_sum(&self) -> bool {
        match (&self.loads[..], &self.statements[..], &self.stores[..]) {
            ([(_, input)], [sum], []) => {
                (sum.code, sum.detail, sum.arguments[0]) == (REDUCE, 0, *input)
            }
            _ => false,
        }
    }

    pub(super) fn new(problem: &MapReduce, varies: &dyn Fn(&Strided) -> [bool; 2]) -> Self {
        let [small @ .., complete] = &BUILDS;
        let code = Self {
            build: small
                .iter()
                .find(|build| build.suits(problem))
                .unwrap_or(complete),
            constants: Vec::new(),
            slots: Vec::new(),
            loads: Vec::new(),
            stores: Vec::new(),
            totals: Vec::new(),
            statements: Vec::new(),
        };
        let nodes = vec![None; problem.nodes.len()];
        let mut writer = CodeWriter {
            code,
            problem,
            varies,
            nodes,
        };
        (0..problem.outputs.len()).for_each(|index| writer.output(index));
        writer.code.share_slots();
        writer.code
    }

    /// Lets a result take the slot of a value that is no longer needed. Only slots of one layout
    /// are shared, so that each cell stays with one thread.
    fn share_slots(&mut self) {
        let whole = Area {
            dtype: self.build.dtype,
            varies: [true; 2],
        };
        let mut last_use = vec![usize::MAX; self.slots.len()];
        let reads = self.statements.iter().enumerate();
        let reads =
            reads.flat_map(|(time, statement)| statement.arguments.map(|from| (time, from)));
        for (time, from) in reads.chain(self.stores.iter().map(|store| (usize::MAX, store.1))) {
            if let Location::Slot(slot) = from {
                last_use[slot] = time;
            }
        }
        let (old, mut free) = (std::mem::take(&mut self.slots), Vec::new());
        let mut renamed = vec![0; old.len()];
        let mut define = |location: &mut Location, free: &mut Vec<usize>, renamed: &mut [usize]| {
            if let Location::Slot(slot) = location {
                let reused = (old[*slot] == whole).then(|| free.pop()).flatten();
                renamed[*slot] = reused.unwrap_or_else(|| {
                    self.slots.push(old[*slot]);
                    self.slots.len() - 1
                });
                *slot = renamed[*slot];
            }
        };
        for (_, to) in &mut self.loads {
            define(to, &mut free, &mut renamed);
        }
        for (time, statement) in self.statements.iter_mut().enumerate() {
            for from in &mut statement.arguments {
                if let Location::Slot(slot) = from {
                    if last_use[*slot] == time
                        && old[*slot] == whole
                        && !free.contains(&renamed[*slot])
                    {
                        free.push(renamed[*slot]);
                    }
                    *slot = renamed[*slot];
                }
            }
            define(&mut statement.to, &mut free, &mut renamed);
        }
        for (_, from) in &mut self.stores {
            if let Location::Slot(slot) = from {
                *slot = renamed[*slot];
            }
        }
    }
}

impl CodeWriter<'_> {
    fn slot(&mut self, dtype: DType, varies: [bool; 2]) -> Location {
        self.code.slots.push(Area { dtype, varies });
        Location::Slot(self.code.slots.len() - 1)
    }

    fn constant(&mut self, node: Node, dtype: DType) -> Location {
        self.code.constants.push((node, dtype.compute()));
        Location::Constant(self.code.constants.len() - 1)
    }

    fn state(&mut self, code: u8, detail: u8, to: Location, from: &[Location]) -> Location {
        let arguments = [0, 1, 2].map(|index| *from.get(index).unwrap_or(&from[0]));
        self.code.statements.push(Statement {
            code,
            detail,
            to,
            arguments,
        });
        to
    }

    fn compute(&mut self, code: u8, dtype: DType, from: &[Location]) -> Location {
        let held = if code == NARROW {
            dtype
        } else {
            self.code.build.dtype
        };
        let to = self.slot(held, [true; 2]);
        self.state(code, type_code(dtype), to, from)
    }

    /// The function of `node`, on other arguments.
    fn apply(&mut self, node: Node, dtype: DType, from: &[Location]) -> Location {
        let binary = |op: BinaryOp| SCALE + 1 + UnaryOp::ALL.len() as u8 + op as u8;
        let code = match node {
            Node::Unary(op, _) => SCALE + 1 + op as u8,
            Node::Binary(op, ..) => binary(op),
            _ if dtype.is_complex() => SCALE,
            _ => binary(BinaryOp::Multiply),
        };
        match level(node, dtype) {
            None => self.compute(code, DType::I64, from),
            Some(level) if self.code.build.has(level) => self.compute(code, level.0, from),
            // The functions of complex64 are those of complex128, rounded.
            _ => {
                let wide = self.compute(code, DType::C128, from);
                self.compute(ROUND, dtype, &[wide])
            }
        }
    }

    /// `value`, which is a number of type `from`, as the nearest of type `to`.
    fn round(&mut self, value: Location, from: DType, to: DType) -> Location {
        match [from, to].map(DType::is_integral) {
            [true, true] if to == DType::I64 => value,
            [true, _] => {
                let slot = self.slot(self.code.build.dtype, [true; 2]);
                let converted = self.state(ROUND, type_code(to) | OF_INTEGER, slot, &[value]);
                if to.is_integral() {
                    converted
                } else {
                    self.round(converted, DType::F64, to)
                }
            }
            [false, false] if to.size() > 2 && to.widest(from) == to => value,
            [false, _] => self.compute(ROUND, to, &[value]),
        }
    }

    fn load(&mut self, index: usize) -> (Location, &Strided) {
        let operand = self
            .problem
            .operands()
            .nth(index)
            .expect("a node names an operand");
        let known = self.code.loads.iter().find(|load| load.0 == index);
        let slot = known.map(|load| load.1).unwrap_or_else(|| {
            let slot = self.slot(operand.dtype, (self.varies)(operand));
            self.code.loads.push((index, slot));
            slot
        });
        (slot, operand)
    }

    fn read(&mut self, index: usize, dtype: DType) -> Location {
        let (
            mut value,
            &Strided {
                dtype: own,
                conjugate,
                ..
            },
        ) = self.load(index);
        if own != self.code.build.dtype {
            value = self.compute(WIDEN, own, &[value]);
        }
        if conjugate {
            value = self.compute(
                SCALE + 1 + UnaryOp::Conjugate as u8,
                self.code.build.dtype,
                &[value],
            );
        }
        self.round(value, own, dtype.compute())
    }

    fn node(&mut self, index: usize) -> Location {
        if let Some(known) = self.nodes[index] {
            return known;
        }
        let (node, dtype) = self.problem.nodes[index];
        let from: Vec<_> = node.arguments().iter().map(|&x| self.node(x)).collect();
        let value = match node {
            Node::Input(input) => self.read(input, dtype),
            Node::Previous(output) => self.read(self.problem.inputs.len() + output, dtype),
            Node::Scalar(_) | Node::Constant(_) => self.constant(node, dtype),
            Node::Cast(x) => self.round(from[0], self.problem.nodes[x].1, dtype),
            Node::Select(..) => self.compute(SELECT, self.code.build.dtype, &from),
            Node::Unary(..) | Node::Binary(..) | Node::Scale(..) => self.apply(node, dtype, &from),
        };
        *self.nodes[index].insert(value)
    }

    fn output(&mut self, index: usize) {
        let (problem, held) = (self.problem, self.code.build.dtype);
        let (output, operand) = (&problem.outputs[index], problem.inputs.len() + index);
        let (dtype, compute) = (output.operand.dtype, problem.compute);
        let beta = output
            .beta
            .map(|beta| self.constant(Node::Scalar(beta), compute));
        if output.reduces() {
            let join = match output.reduction {
                reduction if compute.is_integral() => reduction as u8 | INTEGRAL,
                Reduction::Product if held.is_complex() && !compute.is_complex() => 4,
                reduction => reduction as u8,
            };
            self.reduce(output.value, join);
            return self.code.totals.push(Reducing {
                operand,
                join,
                beta,
            });
        }
        let value = match (problem.nodes[output.value].0, beta) {
            (Node::Input(input), None)
                if problem.inputs[input].dtype == dtype && !problem.inputs[input].conjugate =>
            {
                self.load(input).0
            }
            _ => {
                let mut value = self.node(output.value);
                if let Some(beta) = beta {
                    let old = self.read(operand, compute);
                    let kept = self.apply(Node::Scale(0, 0), compute, &[beta, old]);
                    value = self.apply(Node::Binary(BinaryOp::Add, 0, 0), compute, &[value, kept]);
                }
                if dtype == held {
                    value
                } else {
                    self.compute(NARROW, dtype, &[value])
                }
            }
        };
        self.code.stores.push((operand, value));
    }

    /// The instruction of a sum can also multiply and scale its terms, which saves their slots.
    fn reduce(&mut self, mut value: usize, mut flags: u8) {
        let nodes = &self.problem.nodes;
        let fuses = flags == 0 && self.problem.compute == self.code.build.dtype;
        let mut factor = None;
        if let Node::Scale(alpha, terms) = nodes[value].0
            && fuses
            && matches!(nodes[alpha].0, Node::Scalar(_))
        {
            (factor, value, flags) = (Some(self.node(alpha)), terms, SCALED);
        }
        let [x, y] = match nodes[value].0 {
            Node::Binary(BinaryOp::Multiply, x, y) if fuses => {
                flags |= OF_PRODUCTS;
                [x, y]
            }
            _ => [value; 2],
        }
        .map(|node| self.node(node));
        let to = Location::Total(self.code.totals.len());
        self.state(REDUCE, flags, to, &[x, y, factor.unwrap_or(x)]);
    }
}
