//! A plain loop over an expression's points, against which both back ends are tested.

use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::base::Scalar;
use crate::base::dtype::with_element;
use crate::ir::problem::{MapReduce, Node, Output, Problem, SCALARS, Strided};
use crate::{BinaryOp, DType, Element, Reduction, UnaryOp};

pub(super) fn encode(dtype: DType, values: &[Complex64]) -> Vec<u8> {
    with_element!(dtype, T => bytemuck::cast_slice(&values.iter().map(|value| T::from_complex(*value)).collect::<Vec<_>>()).to_vec())
}

pub(super) fn decode(dtype: DType, bytes: &[u8]) -> Vec<Complex64> {
    with_element!(dtype, T => bytemuck::pod_collect_to_vec::<u8, <T as Element>::Bits>(bytes).into_iter().map(Element::to_complex).collect())
}

fn unary(op: UnaryOp, x: Complex64, complex: bool) -> Complex64 {
    use UnaryOp::*;
    match op {
        Sqrt | Ln if !complex && x.re < 0.0 => f64::NAN.into(),
        Negate => -x,
        Conjugate => x.conj(),
        Real => x.re.into(),
        Imaginary => x.im.into(),
        Abs => x.norm().into(),
        AbsSquared => x.norm_sqr().into(),
        Sign => x / x.norm().max(1e-300),
        Reciprocal => x.inv(),
        Sqrt => x.sqrt(),
        Exp => x.exp(),
        Ln => x.ln(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Sigmoid => ((x / 2.0).tanh() + 1.0) / 2.0,
        Asin => x.re.asin().into(),
        Acos => x.re.acos().into(),
        Atan => x.re.atan().into(),
        Relu => binary(BinaryOp::Max, x, 0.0.into(), complex),
        Floor => x.re.floor().into(),
        Ceil => x.re.ceil().into(),
        Expm1 => x.re.exp_m1().into(),
        Log1p => x.re.ln_1p().into(),
        Erf => libm::erf(x.re).into(),
        Gelu => (x.re * libm::erfc(-x.re / 2_f64.sqrt()) / 2.0).into(),
        GeluTanh => (x.re
            * (1.0 + (0.797_884_560_802_865_4 * (x.re + 0.044_715 * x.re.powi(3))).tanh())
            / 2.0)
            .into(),
    }
}

fn binary(op: BinaryOp, x: Complex64, y: Complex64, complex: bool) -> Complex64 {
    use BinaryOp::*;
    let truth = |holds: bool| f64::from(holds).into();
    match op {
        Add => x + y,
        Subtract => x - y,
        Multiply => x * y,
        Divide => x / y,
        Power if complex => x.powc(y),
        Power => x.re.powf(y.re).into(),
        Max | Min if x.is_nan() || y.is_nan() => f64::NAN.into(),
        Max => [y, x][usize::from(x.re > y.re)],
        Min => [y, x][usize::from(x.re < y.re)],
        Equal => truth(x == y),
        NotEqual => truth(x != y),
        Less => truth(x.re < y.re),
        LessEqual => truth(x.re <= y.re),
        Greater => truth(x.re > y.re),
        GreaterEqual => truth(x.re >= y.re),
        Remainder => (x.re - (x.re / y.re).floor() * y.re).into(),
        BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => {
            unreachable!("the reference has no integers")
        }
    }
}

/// A problem with small integers as its data, so that sums of products are exact.
pub(super) struct Case<'a> {
    problem: &'a MapReduce,
    pub(super) scalars: Vec<Complex64>,
    /// Inputs, then outputs, gaps included.
    operands: Vec<(DType, Vec<Complex64>)>,
}

impl<'a> Case<'a> {
    pub(super) fn new(problem: &'a MapReduce, random: &mut StdRng) -> Self {
        let mut number = |dtype: DType| {
            let [re, im] = [(); 2].map(|()| f64::from(random.random_range(-2..=2)));
            Complex64::new(re, if dtype.is_complex() { im } else { 0.0 })
        };
        let scalars = (0..SCALARS)
            .map(|_| number(problem.compute) + 3.0)
            .collect();
        let outputs = problem.outputs.iter().map(|output| &output.operand);
        let operands = problem.inputs.iter().chain(outputs).map(|operand| {
            let values = (0..operand.span(&problem.extents)).map(|_| number(operand.dtype));
            (operand.dtype, values.collect())
        });
        Self {
            problem,
            scalars,
            operands: operands.collect(),
        }
    }

    pub(super) fn host_scalars(&self) -> Vec<Scalar> {
        self.scalars.iter().copied().map(Scalar::of).collect()
    }

    /// The memory of each operand before the execution.
    pub(super) fn bytes(&self) -> Vec<Vec<u8>> {
        self.operands
            .iter()
            .map(|(dtype, values)| encode(*dtype, values))
            .collect()
    }

    fn evaluate(&self) -> Vec<Vec<Complex64>> {
        let Self {
            problem,
            scalars,
            operands,
        } = self;
        let (complex, first_output) = (problem.compute.is_complex(), problem.inputs.len());
        let mut results: Vec<Vec<Option<Complex64>>> = operands
            .iter()
            .map(|(_, values)| vec![None; values.len()])
            .collect();
        for point in 0..problem.extents.iter().product() {
            let place = |operand: &Strided| {
                let steps = problem.extents.iter().zip(&operand.strides);
                let (_, offset) = steps.fold((point, 0), |(rest, offset), (extent, stride)| {
                    (rest / extent, offset + (rest % extent) as isize * stride)
                });
                operand.origin(&problem.extents).wrapping_add_signed(offset)
            };
            let mut values: Vec<Complex64> = Vec::new();
            for &(node, dtype) in &problem.nodes {
                let complex = dtype.is_complex();
                values.push(match node {
                    Node::Cast(x) => Scalar::of(values[x]).cast(dtype).to(),
                    Node::Scale(factor, x) => values[factor] * values[x],
                    Node::Input(index) => {
                        let value = operands[index].1[place(&problem.inputs[index])];
                        if problem.inputs[index].conjugate {
                            value.conj()
                        } else {
                            value
                        }
                    }
                    Node::Scalar(index) => scalars[index],
                    Node::Constant(bits) => f64::from_bits(bits).into(),
                    Node::Previous(index) => {
                        operands[first_output + index].1[place(&problem.outputs[index].operand)]
                    }
                    Node::Unary(op, x) => unary(op, values[x], complex),
                    Node::Binary(op, x, y) => binary(op, values[x], values[y], complex),
                    Node::Select(condition, x, y) => {
                        values[if values[condition] == 0.0.into() {
                            y
                        } else {
                            x
                        }]
                    }
                });
            }
            for (output, results) in problem.outputs.iter().zip(&mut results[first_output..]) {
                let (result, value) = (&mut results[place(&output.operand)], values[output.value]);
                *result = Some(result.map_or(value, |so_far| {
                    binary(output.reduction.operator(), so_far, value, complex)
                }));
            }
        }
        let finish = |(index, results): (usize, Vec<Option<Complex64>>)| {
            let beta = index
                .checked_sub(first_output)
                .and_then(|output| problem.outputs[output].beta);
            let beta = beta.map_or(0.0.into(), |beta| scalars[beta]);
            let pairs = results.into_iter().zip(&operands[index].1);
            pairs
                .map(|(new, &old)| new.map_or(old, |new| new + beta * old))
                .collect()
        };
        results.into_iter().enumerate().map(finish).collect()
    }

    /// Compares the memory of each operand after the execution. All non-finite values are alike.
    pub(super) fn check(
        &self,
        memory: impl Iterator<Item = Vec<u8>>,
        tolerance: f64,
    ) -> Result<(), String> {
        for (index, (bytes, expected)) in memory.zip(self.evaluate()).enumerate() {
            let dtype = self.operands[index].0;
            let (actual, expected) = (
                decode(dtype, &bytes),
                decode(dtype, &encode(dtype, &expected)),
            );
            for (at, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
                let close = if expected.is_finite() {
                    (actual - expected).norm() <= tolerance * (1.0 + expected.norm())
                } else {
                    !actual.is_finite()
                };
                if !close {
                    return Err(format!(
                        "element {at} of operand {index} is {actual}, not {expected}"
                    ));
                }
            }
        }
        Ok(())
    }
}

/// Expressions that use every node and reduction, each with its tolerance.
pub(super) fn expressions() -> Vec<(MapReduce, f64)> {
    let operand = |dtype: DType, strides: &[isize]| Strided {
        dtype,
        strides: strides.into(),
        conjugate: false,
        alignment: dtype.size() as u32,
    };
    let output = |operand, value, reduction| Output {
        operand,
        value,
        beta: None,
        reduction,
    };
    let mut all = Vec::new();
    for (compute, tolerance) in [(DType::F32, 2e-5), (DType::C128, 1e-13)] {
        let vector = operand(compute, &[1]);
        let half = Node::Constant(0.375_f64.to_bits());
        let start = [
            Node::Input(0),
            Node::Input(1),
            half,
            Node::Binary(BinaryOp::Multiply, 0, 2),
        ];
        let functions: Vec<Node> = (UnaryOp::ALL.iter().map(|&op| Node::Unary(op, 3)))
            .chain(
                BinaryOp::ALL
                    .iter()
                    .filter(|op| op.takes_floats())
                    .map(|&op| Node::Binary(op, 0, 1)),
            )
            .filter(|node| !compute.is_complex() || *node != Node::Binary(BinaryOp::Power, 0, 1))
            .chain([Node::Binary(BinaryOp::Power, 2, 1)])
            .collect();
        for functions in functions.chunks(20) {
            let outputs = (0..functions.len())
                .map(|at| output(vector.clone(), start.len() + at, Reduction::Sum));
            let problem = MapReduce {
                extents: [67][..].into(),
                inputs: vec![vector.clone(); 2],
                nodes: (start.iter().chain(functions).map(|&node| (node, compute))).collect(),
                outputs: outputs.collect(),
                compute,
            };
            all.push((problem, tolerance));
        }
    }

    // Swaps two outputs where a half-precision input is not zero, and reduces in every way. The
    // root is NaN in some rows or columns only.
    for (compute, kept) in [(DType::F64, [1, 0]), (DType::C64, [0, 1])] {
        let (extents, full) = if kept[0] == 1 {
            ([3, 9_001], [1, 3])
        } else {
            ([6_001, 5], [1, 6_001])
        };
        let nodes = vec![
            Node::Input(0),
            Node::Previous(0),
            Node::Previous(1),
            Node::Select(0, 2, 1),
            Node::Select(0, 1, 2),
            Node::Input(1),
            Node::Input(2),
            Node::Binary(BinaryOp::Add, 0, 5),
            Node::Constant(1_f64.to_bits()),
            Node::Unary(UnaryOp::Sign, 0),
            Node::Select(0, 9, 8),
            Node::Unary(UnaryOp::Acos, 6),
            Node::Unary(UnaryOp::Ceil, 11),
            Node::Binary(BinaryOp::Subtract, 7, 12),
        ];
        let reduced = |value, reduction| output(operand(DType::F32, &kept), value, reduction);
        let problem = MapReduce {
            extents: extents[..].into(),
            inputs: vec![
                operand(DType::F16, &full),
                operand(DType::F32, &[0, 0]),
                operand(DType::F32, &kept),
            ],
            nodes: nodes.into_iter().map(|node| (node, compute)).collect(),
            outputs: vec![
                output(operand(compute, &full), 3, Reduction::Sum),
                output(operand(compute, &full), 4, Reduction::Sum),
                Output {
                    beta: Some(7),
                    ..reduced(7, Reduction::Sum)
                },
                reduced(10, Reduction::Product),
                reduced(13, Reduction::Max),
                reduced(13, Reduction::Min),
            ],
            compute,
        };
        all.push((problem, 0.0));
    }
    all
}

#[test]
fn the_cpu_matches_the_reference() {
    for (problem, tolerance) in expressions() {
        let case = Case::new(&problem, &mut StdRng::seed_from_u64(0));
        let plan = super::cpu::CpuPlan::new(&Problem::MapReduce(problem.clone())).unwrap();
        let before = case.bytes();
        let aligned = |bytes: &Vec<u8>| bytemuck::pod_collect_to_vec::<u8, u128>(bytes);
        let mut memory: Vec<_> = before.iter().map(aligned).collect();
        let mut operands: Vec<&mut [u8]> = (memory.iter_mut().zip(&before))
            .map(|(words, bytes)| &mut bytemuck::cast_slice_mut(words)[..bytes.len()])
            .collect();
        let (inputs, outputs) = operands.split_at_mut(problem.inputs.len());
        plan.execute(
            inputs.iter().map(|bytes| &**bytes),
            outputs.iter_mut().map(|bytes| &mut **bytes),
            &case.host_scalars(),
            bytemuck::cast_slice_mut(&mut aligned(&vec![0; plan.workspace_bytes()])),
        );
        case.check(operands.iter().map(|bytes| bytes.to_vec()), tolerance)
            .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}"));
    }
}
