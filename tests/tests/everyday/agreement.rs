//! Random formulas over all types, with casts, broadcasts and views, on data with NaN, infinities
//! and signed zeros. Each is built three times: as a formula, as a graph, and as plain arithmetic
//! on the host.

use std::any::Any;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_ops::graph::{Bindings, Graph, Options, Value};
use tensor_ops::{
    BinaryOp, Complex32, Complex64, DType, Device, Element, Expr, Promote, Reduction, Result,
    Route, Tensor, UnaryOp, bf16, f16,
};

crate::on_every_device!(
    heavy_correctly_rounded_operations_give_the_same_bits,
    heavy_other_functions_agree_within_rounding,
    heavy_reductions_agree_within_rounding,
);

const INF: f64 = f64::INFINITY;
const SPECIAL: [f64; 10] = [0.0, -0.0, INF, -INF, f64::NAN, 0.1, 1.0, 6e4, 3e-6, -1e-40];

/// Evaluates `$body` with `$T` as one of the six element types.
macro_rules! with_type {
    ($index:expr, $T:ident => $body:expr) => {
        with_type!(@ $index, $T, $body, 0 f16, 1 bf16, 2 f32, 3 f64, 4 Complex32, 5 Complex64)
    };
    (@ $index:expr, $T:ident, $body:expr, $($place:literal $type:ty),+) => {
        match $index % 6 {
            $($place => {
                type $T = $type;
                $body
            })+
            _ => unreachable!(),
        }
    };
}

/// The nearest `T`.
fn round<T: Element>(z: Complex64) -> Complex64 {
    T::from_complex(z).to_complex()
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::EPSILON.into(),
        DType::Bf16 => bf16::EPSILON.into(),
        DType::F32 | DType::C64 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The distance between the smallest numbers.
fn least(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(1).into(),
        DType::Bf16 => bf16::from_bits(1).into(),
        DType::F32 | DType::C64 => f32::from_bits(1).into(),
        _ => f64::from_bits(1),
    }
}

fn host_unary(op: UnaryOp, z: Complex64) -> Complex64 {
    match op {
        UnaryOp::Negate => -z,
        UnaryOp::Conjugate => z.conj(),
        UnaryOp::Real => z.re.into(),
        UnaryOp::Imaginary => z.im.into(),
        UnaryOp::Abs => z.re.abs().into(),
        UnaryOp::Sqrt => z.re.sqrt().into(),
        UnaryOp::Reciprocal => z.re.recip().into(),
        UnaryOp::Floor => z.re.floor().into(),
        UnaryOp::Ceil => z.re.ceil().into(),
        _ => unreachable!("{op} is not correctly rounded"),
    }
}

/// Rounding these to f32 gives what computing them in f32 does.
fn host_binary(op: BinaryOp, z: Complex64, w: Complex64) -> Complex64 {
    let (x, y) = (z.re, w.re);
    Complex64::from(match op {
        BinaryOp::Add => return z + w,
        BinaryOp::Subtract => return z - w,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => x / y,
        BinaryOp::Max if x > y || x.is_nan() => x,
        BinaryOp::Min if x < y || x.is_nan() => x,
        BinaryOp::Max | BinaryOp::Min => y,
        BinaryOp::Equal => f64::from(z == w),
        BinaryOp::NotEqual => f64::from(z != w),
        BinaryOp::Less => f64::from(x < y),
        BinaryOp::GreaterEqual => f64::from(x >= y),
        _ => unreachable!("{op} is not correctly rounded"),
    })
}

/// One value in its three forms. The host has it at every point of the square.
#[derive(Clone)]
struct Term<'a, T> {
    formula: Expr<'a, T>,
    value: Value<T>,
    host: Vec<Complex64>,
}

/// A square tensor of each type.
struct Data {
    device: Device,
    side: usize,
    tensors: Vec<Box<dyn Any>>,
}

impl Data {
    fn new(device: &Device, side: usize, seed: u64) -> Result<Self> {
        let mut random = StdRng::seed_from_u64(seed);
        let mut part = || match random.random_bool(0.8 / side as f64) {
            true => *SPECIAL.choose(&mut random).unwrap(),
            false => random.random_range(-3.0..3.0),
        };
        let mut tensors: Vec<Box<dyn Any>> = Vec::new();
        for index in 0..6 {
            with_type!(index, T => {
                let draw = |_: &[usize]| T::from_complex(Complex64::new(part(), part()));
                tensors.push(Box::new(Tensor::from_fn(device, [side; 2], draw)?));
            });
        }
        let device = device.clone();
        Ok(Self {
            device,
            side,
            tensors,
        })
    }

    fn tensor<T: Element>(&self) -> &Tensor<T> {
        self.tensors
            .iter()
            .find_map(|any| any.downcast_ref())
            .unwrap()
    }
}

/// Draws terms. One seed always gives the same.
struct Builder<'a> {
    data: &'a Data,
    random: StdRng,
    graph: Graph,
    bindings: Bindings<'a>,
}

impl<'a> Builder<'a> {
    fn new(data: &'a Data, seed: u64) -> Self {
        let (random, graph, bindings) =
            (StdRng::seed_from_u64(!seed), Graph::new(), Bindings::new());
        Self {
            data,
            random,
            graph,
            bindings,
        }
    }

    /// A view or a number. A `whole` one has the shape of the square.
    fn leaf<T: Element>(&mut self, whole: bool) -> Result<Term<'a, T>> {
        let (tensor, side, graph) = (self.data.tensor::<T>(), self.data.side, &mut self.graph);
        let kind = self.random.random_range(0..if whole { 4 } else { 9 });
        if kind >= 7 {
            let number = T::from_complex((*SPECIAL.choose(&mut self.random).unwrap()).into());
            let (formula, value) = (Expr::scalar(number), graph.full([], number)?);
            return Ok(Term {
                formula,
                value,
                host: vec![number.to_complex(); side * side],
            });
        }
        let input = graph.input("input", [side; 2])?;
        self.bindings = std::mem::take(&mut self.bindings).input(input, tensor);
        let (view, value) = match kind {
            0 => (tensor.view(), input),
            1 => (tensor.permute([1, 0])?, graph.permute(input, [1, 0])?),
            2 => (tensor.reverse(1)?, graph.reverse(input, 1)?),
            3 => (tensor.conj(), graph.conj(input)?),
            4 => (tensor.select(0, 1)?, graph.select(input, 0, 1)?),
            5 => (tensor.slice(1, 3..4, 1)?, graph.slice(input, 1, 3..4, 1)?),
            _ => (tensor.diagonal(0, 1)?, graph.diagonal(input, 0, 1)?),
        };
        let values = tensor.to_vec()?;
        let at = |i: usize, j: usize| values[i * side + j].to_complex();
        let element = |(i, j)| match kind {
            0 => at(i, j),
            1 => at(j, i),
            2 => at(i, side - 1 - j),
            3 => round::<T>(at(i, j).conj()),
            4 => at(1, j),
            5 => at(i, 3),
            _ => at(j, j),
        };
        let host = itertools::iproduct!(0..side, 0..side)
            .map(element)
            .collect();
        Ok(Term {
            formula: view.into(),
            value,
            host,
        })
    }

    fn cast<U: Element, T: Element>(&mut self, x: Term<'a, T>) -> Result<Term<'a, U>> {
        Ok(Term {
            formula: x.formula.cast(),
            value: self.graph.cast(x.value)?,
            host: x.host.into_iter().map(round::<T>).map(round::<U>).collect(),
        })
    }

    /// A real term less a complex one, with no cast between them.
    fn mixed<R: Promote<Z, Output = Z>, Z: Element>(
        &mut self,
        depth: u32,
        whole: bool,
    ) -> Result<Term<'a, Z>> {
        let (x, z) = (self.term::<R>(depth, whole)?, self.term::<Z>(depth, false)?);
        Ok(Term {
            formula: x.formula - z.formula,
            value: self.graph.binary(BinaryOp::Subtract, x.value, z.value)?,
            host: x
                .host
                .iter()
                .zip(z.host)
                .map(|(x, z)| round::<Z>(x - z))
                .collect(),
        })
    }

    /// A term whose operations are all correctly rounded.
    fn term<T: Element>(&mut self, depth: u32, whole: bool) -> Result<Term<'a, T>> {
        use BinaryOp::*;
        use UnaryOp::*;
        let Some(depth) = depth.checked_sub(1) else {
            return self.leaf(whole);
        };
        let (complex, held) = (T::DTYPE.is_complex(), round::<T::Scalar>);
        match self.random.random_range(0..16) {
            0..=2 => with_type!(self.random.random_range(0..6), U => {
                let x = self.term::<U>(depth, whole)?;
                self.cast(x)
            }),
            3 if self.random.random() => {
                let z = self.mixed::<f32, Complex32>(depth, whole)?;
                self.cast(z)
            }
            3 => {
                let z = self.mixed::<f64, Complex64>(depth, whole)?;
                self.cast(z)
            }
            4 | 5 => {
                let ops = [
                    Negate, Conjugate, Real, Imaginary, Abs, Sqrt, Reciprocal, Floor, Ceil,
                ];
                let op = *ops[..if complex { 4 } else { 9 }]
                    .choose(&mut self.random)
                    .unwrap();
                let x = self.term::<T>(depth, whole)?;
                Ok(Term {
                    formula: x.formula.unary(op),
                    value: self.graph.unary(op, x.value)?,
                    host: x.host.iter().map(|&z| held(host_unary(op, z))).collect(),
                })
            }
            6 | 7 => {
                // `x` is used twice, so the formula is no tree.
                let (x, y) = (self.term::<T>(depth, whole)?, self.term::<T>(depth, false)?);
                let ops = [Equal, NotEqual, Less, GreaterEqual];
                let op = *ops[..if complex { 2 } else { 4 }]
                    .choose(&mut self.random)
                    .unwrap();
                let (test, z) = (
                    self.graph.binary(op, x.value, y.value)?,
                    self.leaf::<T>(false)?,
                );
                let holds = |x, y| host_binary(op, round::<T>(x), round::<T>(y)).re != 0.0;
                let points = itertools::izip!(x.host, y.host, z.host);
                Ok(Term {
                    formula: x
                        .formula
                        .clone()
                        .binary(op, y.formula)
                        .choose(x.formula, z.formula),
                    value: self.graph.choose(test, x.value, z.value)?,
                    host: points
                        .map(|(x, y, z)| if holds(x, y) { x } else { z })
                        .collect(),
                })
            }
            _ => {
                let ops = [Add, Subtract, Multiply, Multiply, Divide, Max, Min];
                let op = *ops[..if complex { 2 } else { 7 }]
                    .choose(&mut self.random)
                    .unwrap();
                let (x, y) = (self.term::<T>(depth, whole)?, self.term::<T>(depth, false)?);
                let pairs = x.host.into_iter().zip(y.host);
                Ok(Term {
                    formula: x.formula.binary(op, y.formula),
                    value: self.graph.binary(op, x.value, y.value)?,
                    host: pairs.map(|(x, y)| held(host_binary(op, x, y))).collect(),
                })
            }
        }
    }

    /// Plans the graph, and gives what it makes of `value`.
    fn run<T: Element>(mut self, value: Value<T>, options: &Options) -> Result<Vec<Complex64>> {
        let value = self.graph.output("result", value)?;
        let mut result = Tensor::zeros(&self.data.device, self.graph.shape(value)?)?;
        let mut plan = self.graph.plan_with(&self.data.device, options)?;
        plan.run(self.bindings.output(value, &mut result))?;
        values(&result)
    }
}

fn values<T: Element>(tensor: &Tensor<T>) -> Result<Vec<Complex64>> {
    Ok(tensor.to_vec()?.into_iter().map(T::to_complex).collect())
}

/// Calls `$check` for each seed, with the element types in turn, on small and on large data. A GPU
/// compiles each formula, so it gets fewer.
macro_rules! for_each_seed {
    ($device:ident, $check:ident) => {{
        let (seeds, period) = if $device.is_cpu() { (240, 50) } else { (12, 2) };
        (0..seeds).try_for_each(|seed| {
            let data = Data::new($device, if seed % period == 1 { 131 } else { 5 }, seed)?;
            with_type!(seed + seed / 6, T => $check::<T>(&data, seed))
        })
    }};
}

/// Every way to plan a graph.
fn plans(device: &Device) -> Vec<Options> {
    let routes = [Route::Cutensor, Route::Generated].map(|route| Options::default().route(route));
    let fusions = [true, false].map(|fusion| Options::default().fusion(fusion));
    let routes = routes.into_iter().filter(|_| !device.is_cpu());
    fusions.into_iter().chain(routes).collect()
}

/// Each part is within `allowed` of the right one, or has its bits if nothing is allowed. NaN is NaN.
#[track_caller]
fn assert_agree(
    found: &[Complex64],
    right: &[Complex64],
    allowed: &dyn Fn(usize) -> f64,
    case: &str,
) {
    assert_eq!(found.len(), right.len(), "{case}");
    for (at, (z, w)) in found.iter().zip(right).enumerate() {
        let part = |x: f64, y: f64| {
            let near = y.is_finite() && (x - y).abs() < allowed(at);
            near || x.to_bits() == y.to_bits() || (x.is_nan() && y.is_nan())
        };
        assert!(
            part(z.re, w.re) && part(z.im, w.im),
            "element {at} is {z:?}, not {w:?}, in {case}"
        );
    }
}

fn heavy_correctly_rounded_operations_give_the_same_bits(device: &Device) -> Result<()> {
    fn check<T: Element>(data: &Data, seed: u64) -> Result<()> {
        // The deepest have more terms, tensors and numbers than one kernel takes.
        let depth = 1 + (seed / 2 % 7) as u32;
        let term = Builder::new(data, seed).term::<T>(depth, true)?;
        let right: Vec<_> = term.host.into_iter().map(round::<T>).collect();
        let case = format!("seed {seed}, {:?}", term.formula);
        assert_agree(&values(&term.formula.eval()?)?, &right, &|_| 0.0, &case);
        for options in plans(&data.device) {
            let mut builder = Builder::new(data, seed);
            let value = builder.term::<T>(depth, true)?.value;
            let found = builder.run(value, &options)?;
            assert_agree(&found, &right, &|_| 0.0, &format!("{options:?}, {case}"));
        }
        Ok(())
    }
    for_each_seed!(device, check)
}

/// On one device, a formula and a graph give the same bits for these too.
fn heavy_other_functions_agree_within_rounding(device: &Device) -> Result<()> {
    fn build<'a, T: Element>(
        data: &'a Data,
        seed: u64,
    ) -> Result<(Expr<'a, T>, Value<T>, Builder<'a>)> {
        let (mut builder, real) = (Builder::new(data, seed), !T::DTYPE.is_complex());
        let (x, y) = (builder.term::<T>(2, true)?, builder.leaf::<T>(false)?);
        let unary = UnaryOp::ALL.iter().filter(|op| real || op.takes_complex());
        let unary: Vec<_> = unary.copied().collect();
        // A complex power magnifies the rounding of the logarithm, and has a test of its own.
        let binary = [
            BinaryOp::Divide,
            if real {
                BinaryOp::Power
            } else {
                BinaryOp::Multiply
            },
        ];
        let pick = builder.random.random_range(0..unary.len() + 6);
        let (formula, value) = match (unary.get(pick), binary[pick % 2]) {
            (Some(&op), _) => (x.formula.unary(op), builder.graph.unary(op, x.value)?),
            (None, op) => (
                x.formula.binary(op, y.formula),
                builder.graph.binary(op, x.value, y.value)?,
            ),
        };
        Ok((formula, value, builder))
    }
    fn check<T: Element>(data: &Data, seed: u64) -> Result<()> {
        let formula = build::<T>(data, seed)?.0;
        let (eager, case) = (
            values(&formula.eval()?)?,
            format!("seed {seed}, {formula:?}"),
        );
        for options in plans(&data.device) {
            let (_, value, builder) = build::<T>(data, seed)?;
            let found = builder.run(value, &options)?;
            assert_agree(&found, &eager, &|_| 0.0, &format!("{options:?}, {case}"));
        }
        if !data.device.is_cpu() {
            let on_cpu = values(
                &build::<T>(&Data::new(&Device::cpu(), data.side, seed)?, seed)?
                    .0
                    .eval()?,
            )?;
            let allowed =
                |at: usize| 8.0 * (epsilon(T::DTYPE) * size(on_cpu[at]) + least(T::DTYPE));
            assert_agree(&eager, &on_cpu, &allowed, &case);
        }
        Ok(())
    }
    for_each_seed!(device, check)
}

/// The larger finite part.
fn size(z: Complex64) -> f64 {
    let finite = [z.re, z.im].into_iter().filter(|part| part.is_finite());
    finite.map(f64::abs).fold(0.0, f64::max)
}

fn heavy_reductions_agree_within_rounding(device: &Device) -> Result<()> {
    fn check<T: Element>(data: &Data, seed: u64) -> Result<()> {
        let mut builder = Builder::new(data, seed);
        let (term, side) = (builder.term::<T>(3, true)?, data.side);
        let kinds = [
            Reduction::Sum,
            Reduction::Sum,
            Reduction::Max,
            Reduction::Min,
        ];
        let kinds = &kinds[..if T::DTYPE.is_complex() { 1 } else { 4 }];
        let reduction = *kinds.choose(&mut builder.random).unwrap();
        let axes = *[&[0][..], &[1], &[1, 0]]
            .choose(&mut builder.random)
            .unwrap();
        let groups: Vec<Vec<Complex64>> = match axes {
            [0] => (0..side)
                .map(|j| term.host[j..].iter().step_by(side).copied().collect())
                .collect(),
            [1] => term.host.chunks(side).map(Vec::from).collect(),
            _ => vec![term.host],
        };
        let join = match reduction {
            Reduction::Sum => BinaryOp::Add,
            Reduction::Max => BinaryOp::Max,
            _ => BinaryOp::Min,
        };
        let total = |terms: &Vec<_>| terms.iter().copied().reduce(|x, y| host_binary(join, x, y));
        let right: Vec<_> = groups.iter().flat_map(total).map(round::<T>).collect();
        // A sum is off by roundings of its terms' magnitudes, and then is rounded to be stored.
        let allowed = |at: usize| match reduction {
            Reduction::Sum => {
                let magnitudes: f64 = groups[at].iter().copied().map(size).sum();
                let roundings = 4.0 * (groups[at].len() as f64).sqrt() * epsilon(T::Scalar::DTYPE);
                roundings * magnitudes + epsilon(T::DTYPE) * size(right[at]) + 2.0 * least(T::DTYPE)
            }
            _ => f64::from_bits(1),
        };
        let case = format!(
            "seed {seed}, {reduction} over {axes:?} of {:?}",
            term.formula
        );
        assert_agree(
            &values(&term.formula.reduce(reduction, axes)?)?,
            &right,
            &allowed,
            &case,
        );
        for options in plans(&data.device) {
            let mut builder = Builder::new(data, seed);
            let value = builder.term::<T>(3, true)?.value;
            let value = builder.graph.reduce(reduction, value, axes)?;
            let found = builder.run(value, &options)?;
            assert_agree(&found, &right, &allowed, &format!("{options:?}, {case}"));
        }
        Ok(())
    }
    for_each_seed!(device, check)
}
