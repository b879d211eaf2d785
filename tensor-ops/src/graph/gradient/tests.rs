//! Every rule against finite differences, to the first order and the second.

use std::collections::BTreeSet;

use crate::graph::{Bindings, Graph, Lazy, Value};
use crate::linalg::{Absorb, Matrices, Truncation};
use crate::ops::Op;
use crate::{
    BinaryOp, Complex64, Device, Einsum, Element, Result, SparseMatrix, Tensor, Triangle, UnaryOp,
};

/// A function of one tensor of shape `[2, 4, 4]`, and of a sparse 4×4 matrix whose entries are its first numbers.
type Differentiable<T> = Box<dyn Fn(&mut Graph, Value<T>, Value<T>) -> Result<Lazy<T>>>;

const EACH: Matrices = Matrices::LAST_TWO;

fn indices(graph: &mut Graph, shape: &[usize]) -> Result<Lazy<i64>> {
    let count = graph.arange::<i64>(0.0, shape.iter().product::<usize>() as f64, 1.0)?;
    Ok((count * count % 7 - 3).reshape(shape))
}

fn dot<T: Element>(
    text: &str,
    first: impl Into<Lazy<T>>,
    others: impl IntoIterator<Item = Lazy<T>>,
) -> Result<Lazy<T>> {
    Ok(first.into().einsum(&Einsum::new(text)?, others))
}

fn table<T: Element>() -> Vec<(String, Differentiable<T>)> {
    let (mut table, real) = (
        Vec::<(String, Differentiable<T>)>::new(),
        !T::DTYPE.is_complex(),
    );
    macro_rules! cases {
        (|$graph:ident, $x:ident, $a:ident| $($case:expr;)+) => {$(
            #[allow(unused_variables, reason = "not every case takes each")]
            table.push((stringify!($case).to_owned(), Box::new(move |$graph, $x, $a| Ok($case.into()))));
        )+};
    }
    for &op in UnaryOp::ALL.iter().filter(|op| real || op.takes_complex()) {
        table.push((op.to_string(), Box::new(move |_, x, _| Ok(x.unary(op) * x))));
    }
    for &op in BinaryOp::ALL
        .iter()
        .filter(|op| op.takes_floats() && (real || op.takes_complex()))
    {
        table.push((
            op.to_string(),
            Box::new(move |_, x, _| {
                Ok(x.select(0, 0)
                    .binary(op, x.slice(0, 1.., 1).slice(2, ..1, 1))
                    * x)
            }),
        ));
    }
    cases! { |graph, x, a|
        x.permute([2, 0, 1]).reverse(0).conj() * 2.0;
        x.slice(1, 1.., 2).reverse(2).reshape([16]).exp();
        x.diagonal(1, 2).broadcast([3, 2, 4]).sin();
        x.where_(indices(graph, &[4])?.less(0), x * x).cast::<Complex64>().cast::<T>();
        graph.concatenate([x, x], 1)?.exp() + graph.stack([x.sum(1), x.mean(2)], 0)?.sum(..);
        x.product(1) + (x * indices(graph, &[4])?.cast::<T>()).product(2) + x.norm().cast::<T>() + graph.dot(x, x)?;
        x.pad([[0, 1], [1, 0], [2, 1]], T::from_complex(2.0.into())).triu(1).tril(2).exp();
        x.select(0, 0).kron(x.select(1, 1)).sum(..) + x.tensordot(x, [[1, 2]]).sum(..) + x.var(1, 1.0).cast::<T>();
        x.matmul(x.select(0, 1)).matmul(x.conj());
        dot("zii,jk,zkl->lj", x, [x.select(0, 0).slice(1, ..1, 1), x.exp()])?;
        x.cumsum(1) * x.cumprod(2);
        x.take(indices(graph, &[2, 3])?, 1).exp();
        x.gather(indices(graph, &[2, 1, 5])?, 2).exp();
        x.scatter(indices(graph, &[4])?, x * x, 1) * x.scatter_add(indices(graph, &[2, 4, 4])?, x.sum(0), 2);
        x.masked_select(indices(graph, &[4, 4])?.less(0)).0.exp();
        a.matmul(x.select(0, 1)).exp();
        dot("ij,jj->i", a, [x.select(0, 1)])? * dot("ij,jk->i", a, [x.select(0, 1)])? * dot("ii,ij->j", a, [x.select(0, 1)])?;
        dot("ij,jk->ik", a, [x.select(0, 1).slice(0, ..1, 1)])? * dot("ij,ij->", a, [x.select(0, 1)])?;
        { let sampled = graph.eval(dot("ij,ik,jk->ij", a, [x.select(0, 0), x.select(0, 1)])?)?; graph.values(sampled)?.exp() };
        { let square = graph.matmul(a, a)?; graph.values(square)?.exp() };
        graph.solve(x, EACH, x)? + graph.inverse(x, EACH)?;
        { let b = graph.eval(x.sin())?; graph.solve_triangular(x, EACH, b, Triangle::UnitUpper)? + graph.solve_triangular(x, EACH, b, Triangle::Lower)? };
        { let (sign, log) = graph.slogdet(x, EACH)?; sign * log.cast::<T>() + graph.det(x, EACH)? };
        { let one = graph.identity::<T>(4)?; let positive = graph.eval(x * 0.1 + x.matmul(x.permute([0, 2, 1]).conj()) + one)?; graph.cholesky(positive, EACH)? };
        { let found = graph.eigh(x, EACH)?; found.vectors.abs().cast::<T>() * found.values.cast::<T>().reshape([2, 1, 4]) };
        graph.svdvals(x, EACH)?.cast::<T>() * graph.eigvalsh(x, EACH)?.cast::<T>();
        { let cut = graph.truncated_eigh(x, EACH, Truncation::NONE.max_rank(2).renormalize().absorb(Absorb::Left))?; cut.u.matmul(cut.vh) };
        graph.expm(x, EACH)?;
    }
    for rows in [vec![0], vec![0, 1]] {
        let rows: &'static [usize] = rows.leak();
        let limits = Truncation::NONE
            .max_rank(2)
            .relative(0.2)
            .absorb(Absorb::Both);
        cases! { |graph, x, a|
            { let parts = graph.qr(x, rows)?; parts.q.exp().sum(..) * parts.r };
            { let (l, q) = graph.lq(x, rows)?; l.exp().sum(..) * q };
            { let cut = graph.svd(x, rows, limits)?; cut.u.tensordot(cut.vh, [[rows.len(), 0]]) * (cut.discarded_weight + 1.0).cast::<T>() };
            { let (u, p) = graph.polar(x, rows)?; u * p.exp().sum(..) };
            graph.pinv(x, rows, None)?;
            { let b = graph.eval(x.sin())?; graph.lstsq(x, rows, b, None)? };
        }
    }
    if real {
        cases! { |graph, x, a|
            x.max(1) * x.min(2);
            x.softmax(1) + x.log_softmax(2) * x.layer_norm(1, 0.01) + x.logsumexp(0);
            x.sort(1, true) * x.top_k(1, 2).0;
            x.cross_entropy(indices(graph, &[2, 4])?.abs());
        }
    }
    table
}

/// The inner product with numbers that have no pattern, as a real scalar.
fn weighed<T: Element>(graph: &mut Graph, value: impl Into<Lazy<T>>) -> Result<Value<f64>> {
    let value = graph.eval(value)?;
    let shape = graph.shape(value)?.to_vec();
    let count = graph.arange::<T>(0.0, shape.iter().product::<usize>() as f64, 1.0)?;
    let weights = (count + Lazy::scalar(T::from_complex(Complex64::new(1.0, 0.5)))).sin();
    graph.eval((value * weights.reshape(shape)).sum(..).cast::<f64>())
}

/// Gives the families of the operations that the gradients passed through.
fn check<T: Element>(device: &Device, function: &Differentiable<T>) -> Result<Vec<&'static str>> {
    let places = [(0, 0), (0, 3), (1, 1), (2, 0), (2, 1), (3, 2)];
    let matrix = SparseMatrix::from_triplets(
        device,
        [4, 4],
        places.map(|(i, j)| (i, j, T::from_complex(1.0.into()))),
    )?;
    let mut graph = Graph::new();
    let (x, like) = (
        graph.input::<T>("x", [2, 4, 4])?,
        graph.sparse_input("like", &matrix)?,
    );
    let entries = graph.eval(x.reshape([32]).slice(0, ..6, 1))?;
    let a = graph.with_values(like, entries)?;
    let value = function(&mut graph, x, a)?;
    let mut scalars = vec![weighed(&mut graph, value)?];
    let mut gradients = graph.gradient(scalars[0], [x])?;
    scalars.push(weighed(&mut graph, gradients[0])?);
    let families = Vec::from_iter(
        graph
            .operations
            .iter()
            .map(|operation| operation.call.op.family()),
    );
    gradients.extend(graph.gradient(scalars[1], [x])?);
    let (scalars, gradients) = (graph.stack(scalars, 0)?, graph.stack(gradients, 0)?);
    let (scalars, gradients) = (
        graph.output("scalars", scalars)?,
        graph.output("gradients", gradients)?,
    );

    let (mut plan, mut slopes) = (graph.plan(device)?, Tensor::zeros(device, [2, 2, 4, 4])?);
    let start = (Tensor::<T>::random_uniform(device, [2, 4, 4], 1)? * 0.8 + 0.1).eval()?;
    for seed in 2..4 {
        let (direction, step) = (Tensor::<T>::random_normal(device, [2, 4, 4], seed)?, 1e-6);
        let [up, down, _] = [step, -step, 0.0].map(|step| {
            let (point, mut values) = (
                (&start + &direction * step).eval()?,
                Tensor::zeros(device, [2])?,
            );
            plan.run(
                Bindings::new()
                    .input(x, &point)
                    .input(like, &matrix)
                    .output(scalars, &mut values)
                    .output(gradients, &mut slopes),
            )?;
            values.to_vec()
        });
        let exact = (slopes.conj() * &direction)
            .cast::<f64>()
            .sum([1, 2, 3])?
            .to_vec()?;
        for (order, ((up, down), exact)) in up?.into_iter().zip(down?).zip(exact).enumerate() {
            let difference = (up - down) / (2.0 * step);
            if (difference - exact)
                .abs()
                .total_cmp(&(2e-6 * (1.0 + exact.abs())))
                .is_gt()
            {
                bail!(Graph: "order {} is {exact}, and by differences {difference}", order + 1);
            }
        }
    }
    Ok(families)
}

fn every_rule(device: &Device) {
    // No gradient passes these: they take no tensor, write in place, are recorded as their parts, or are in no graph.
    let (mut missing, mut faults) = (BTreeSet::from_iter(Op::FAMILIES), Vec::new());
    missing.retain(|family| {
        !["Generate", "Fused", "Adam", "Composite", "Blocks", "Rows"].contains(family)
    });
    let real = table::<f64>()
        .into_iter()
        .map(|(name, function)| (name, "f64", check(device, &function)));
    let complex = table::<Complex64>()
        .into_iter()
        .map(|(name, function)| (name, "complex128", check(device, &function)));
    for (name, dtype, outcome) in real.chain(complex) {
        match outcome {
            Ok(families) => missing.retain(|family| !families.contains(family)),
            Err(fault) => faults.push(format!("{name} in {dtype}: {fault}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(missing.is_empty(), "no case has {missing:?}");
}

#[test]
fn every_rule_agrees_with_finite_differences() {
    every_rule(&Device::cpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_rule_agrees_with_finite_differences() -> Result<()> {
    Device::cuda(0)?
        .new_stream()
        .map(|device| every_rule(&device))
}
