//! Solves and functions of matrices, checked by the identities that define them.

use tensor_ops::graph::{Bindings, Graph};
use tensor_ops::linalg::*;
use tensor_ops::{
    AsOperand, Complex32, Complex64, Device, Element, Result, Tensor, Triangle, einsum, f16, norm,
};

use crate::{assert_refused, distance, tensor};

crate::on_every_device!(
    small_batches_of_every_type,
    axes_group_in_any_way,
    a_bad_matrix_is_named,
    known_answers,
    empty_matrices,
    a_graph_replays_its_solves,
    a_fault_follows_its_tensor_to_another_stream,
);

const EACH: Matrices = Matrices::LAST_TWO;

type Wide = Tensor<Complex64>;

fn wide<T: Element>(a: &Tensor<T>) -> Result<Wide> {
    a.cast().eval()
}

fn times(
    a: impl AsOperand<Element = Complex64>,
    b: impl AsOperand<Element = Complex64>,
) -> Result<Wide> {
    einsum("zik,zkj->zij", (a, b))
}

fn adjoint(a: &Wide) -> Result<Wide> {
    einsum("zij->zji", [a.conj()])
}

fn check<T: Element>(device: &Device, batch: usize, n: usize, epsilon: f64) -> Result<()> {
    let near = |what: &str, found: Wide, exact: &Wide| {
        let error = norm(&found - exact)?.item()? / norm(exact)?.item()?;
        let case = format!("{what} of {batch} {} matrices of order {n}", T::DTYPE);
        assert!(error < epsilon * (30.0 + n as f64), "{case}: {error:e}");
        Result::<()>::Ok(())
    };
    let random = |columns, seed| Tensor::<T>::random_normal(device, [batch, n, columns], seed);
    let identity = Tensor::<T>::identity(device, n)?
        .broadcast([batch, n, n])?
        .to_tensor()?;
    let (any, b, one) = (random(n, 1)?, random(3, 2)?, wide(&identity)?);
    let a = (&any / (n as f64).sqrt() + &identity * 4.0).eval()?;
    let shuffled = a.reverse(1)?.to_tensor()?;
    let (wide_any, wide_a, wide_b) = (wide(&any)?, wide(&a)?, wide(&b)?);

    near(
        "solve",
        times(wide(&shuffled)?, wide(&solve(&shuffled, EACH, &b)?)?)?,
        &wide_b,
    )?;
    near("inverse", times(&wide_a, wide(&inverse(&a, EACH)?)?)?, &one)?;
    for (triangle, side, diagonal) in [
        (Triangle::Lower, 1, 1.0),
        (Triangle::Upper, -1, 1.0),
        (Triangle::UnitLower, 1, 0.0),
        (Triangle::UnitUpper, -1, 0.0),
    ] {
        let keep = |at: &[usize]| match at[0].cmp(&at[1]) as i32 {
            0 => diagonal,
            own => f64::from(own == side),
        };
        let part = &wide_a * Tensor::from_fn(device, [n, n], keep)? + &one * (1.0 - diagonal);
        let x = solve_triangular(&a, EACH, &b, triangle)?;
        near(
            "a triangular solve",
            times(part.eval()?, wide(&x)?)?,
            &wide_b,
        )?;
    }
    for view in [any.view(), b.view(), b.permute([0, 2, 1])?] {
        let (whole, (p, l, u)) = (wide(&view.to_tensor()?)?, lu(&view, EACH)?);
        near(
            "lu",
            times(wide(&p)?, times(wide(&l)?, wide(&u)?)?)?,
            &whole,
        )?;
        let (l, q) = lq(&view, EACH)?;
        near("lq", times(wide(&l)?, wide(&q)?)?, &whole)?;
        let heads = wide(&l)?
            .slice(1, ..l.shape()[2], 1)?
            .diagonal(1, 2)?
            .to_vec()?;
        assert!(heads.iter().all(|head| head.re > 0.0 && head.im == 0.0));
        let (u, p) = polar(&view, EACH)?;
        near("polar", times(wide(&u)?, wide(&p)?)?, &whole)?;
        assert_eq!(distance(wide(&p)?, adjoint(&wide(&p)?)?)?, 0.0);
    }
    let repeated = tensor_ops::concatenate([&b, &b], 2)?;
    let (deficient, pseudo) = (
        wide(&repeated)?,
        wide(&pinv(&repeated, EACH, Some(1e3 * epsilon))?)?,
    );
    near(
        "pinv",
        times(&deficient, times(&pseudo, &deficient)?)?,
        &deficient,
    )?;
    let x = lstsq(&repeated, EACH, &a, Some(1e3 * epsilon))?;
    near("lstsq", wide(&x)?, &times(&pseudo, &wide_a)?)?;

    let definite: Tensor<T> = times(&wide_a, adjoint(&wide_a)?)?.cast().eval()?;
    let l = wide(&cholesky(&definite, EACH)?)?;
    near("cholesky", times(&l, adjoint(&l)?)?, &wide(&definite)?)?;
    let hermitian: Tensor<T> = (&wide_any + adjoint(&wide_any)?).cast().eval()?;
    let found = generalized_eigh(&hermitian, EACH, &definite)?;
    let (x, values) = (
        wide(&found.vectors)?,
        wide(&found.values)?.reshape([batch, 1, n])?,
    );
    let images = times(wide(&definite)?, &x)?;
    near(
        "generalized_eigh",
        (&images * &values).eval()?,
        &times(wide(&hermitian)?, &x)?,
    )?;
    near("its vectors", times(adjoint(&x)?, &images)?, &one)?;
    near("eigvalsh", wide(&eigvalsh(&definite, EACH)?)?, &{
        let s = wide(&svdvals(&a, EACH)?)?;
        (s.reverse(1)? * s.reverse(1)?).eval()?
    })?;

    let (values, vectors) = eig(&any, EACH)?;
    let (values, vectors) = (wide(&values)?.reshape([batch, 1, n])?, wide(&vectors)?);
    near(
        "eig",
        (&vectors * &values).eval()?,
        &times(&wide_any, &vectors)?,
    )?;
    near(
        "its lengths",
        (&vectors * vectors.conj()).sum(1)?,
        &one.sum(1)?,
    )?;
    let (sign, logarithm) = slogdet(&any, EACH)?;
    let product = (values.ln().sum([1, 2])? - wide(&logarithm)?).exp() / wide(&sign)?;
    let gap = distance(
        product.eval()?,
        Tensor::full(device, [batch], Complex64::ONE)?,
    )?;
    assert!(
        gap < 1e3 * epsilon * n as f64,
        "slogdet of order {n}: {gap:e}"
    );

    let skew: Tensor<T> = ((&wide_any - adjoint(&wide_any)?) * 3.0).cast().eval()?;
    let (whole, half) = (
        wide(&expm(&skew, EACH)?)?,
        wide(&expm((&skew * 0.5).eval()?, EACH)?)?,
    );
    near("expm", times(&whole, adjoint(&whole)?)?, &one)?;
    near("its square", times(&half, &half)?, &whole)
}

fn small_batches_of_every_type(device: &Device) -> Result<()> {
    for (batch, n) in [(1, 1), (3, 2), (2, 7), (1, 35)] {
        check::<f64>(device, batch, n, 4.0 * f64::EPSILON)?;
        check::<Complex64>(device, batch, n, 4.0 * f64::EPSILON)?;
    }
    check::<f32>(device, 2, 9, f32::EPSILON.into())?;
    check::<Complex32>(device, 2, 9, f32::EPSILON.into())
}

/// The sizes lie on both sides of each change of method.
#[test]
#[ignore = "needs a GPU"]
fn gpu_large_matrices_and_batches() -> Result<()> {
    let device = &Device::cuda(0)?.new_stream()?;
    for (batch, n) in [(3000, 3), (300, 33), (3, 65), (2, 257), (1, 1030)] {
        check::<f64>(device, batch, n, 4.0 * f64::EPSILON)?;
        check::<Complex64>(device, batch, n, 4.0 * f64::EPSILON)?;
    }
    check::<f32>(device, 2, 150, f32::EPSILON.into())?;
    let mut a = Tensor::<f64>::identity(device, 2100)?
        .broadcast([2, 2100, 2100])?
        .to_tensor()?;
    a.view_mut().select(0, 1)?.select(0, 2000)?.assign(0.0)?;
    assert_refused(inverse(&a, EACH), "matrix 1 of the batch is singular");
    assert_refused(cholesky(&a, EACH), "matrix 1 of the batch is not positive");
    assert_eq!(det(&a, EACH)?.to_vec()?, [1.0, 0.0]);
    Ok(())
}

fn axes_group_in_any_way(device: &Device) -> Result<()> {
    // The batch is axis 2, the rows are axes 3 and 0, and the columns axis 1.
    let (a, matrices) = (
        Tensor::<f64>::random_normal(device, [2, 6, 4, 3], 1)?,
        || Matrices::new([2], [3, 0]),
    );
    let b = Tensor::random_normal(device, [4, 3, 2, 5, 1], 2)?;
    let x = solve(&a, matrices(), &b)?;
    assert!(distance(&einsum("qczp,zcrs->zpqrs", [&a, &x])?, &b)? < 1e-11);
    let again = einsum("zcpq,zpqrs->zcrs", [&inverse(&a, matrices())?, &b])?;
    assert!(distance(again, x)? < 1e-10);
    assert_eq!(expm(&a, matrices())?.shape(), [4, 3, 2, 6]);
    assert_eq!(det(&a, matrices())?.shape(), [4]);
    assert_refused(
        solve(&a, matrices(), &a),
        "should start with the batch and the rows, [4, 3, 2]",
    );
    assert_refused(qr(&a, Matrices::new([0], [0])), "repeated");
    assert_refused(
        qr(a.select(0, 0)?.select(0, 0)?.select(0, 0)?, EACH),
        "two axes",
    );
    Ok(())
}

fn a_bad_matrix_is_named(device: &Device) -> Result<()> {
    let good = [2.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 2.0];
    let batch = |bad: [f64; 9]| tensor(device, &[3, 3, 3], &[good, good, bad].concat());
    let counting = batch([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]);
    assert_refused(
        inverse(&counting, EACH),
        "matrix 2 of the batch is singular",
    );
    assert_refused(
        cholesky(&counting, EACH),
        "matrix 2 of the batch is not positive definite",
    );
    assert_refused(
        generalized_eigh(batch(good), EACH, &counting),
        "not positive definite",
    );
    let b = batch(good);
    assert_refused(
        solve_triangular(batch([0.0; 9]), EACH, &b, Triangle::Upper),
        "singular",
    );
    let (nan, cause) = (batch([f64::NAN; 9]), "infinite or NaN in matrix 2");
    for outcome in [
        solve(&b, EACH, &nan),
        inverse(&nan, EACH),
        pinv(&nan, EACH, None),
        expm(&nan, EACH),
        det(&nan, EACH),
        cholesky(&nan, EACH),
        eigvalsh(&nan, EACH),
        eig(&nan, EACH).and_then(|found| found.0.abs().eval()),
    ] {
        assert_refused(outcome, cause);
    }
    let too_large = |outcome: Result<Tensor<f64>>| {
        assert_refused(outcome.and_then(|x| x.to_vec()), "too large")
    };
    too_large(expm((&b * 400.0).eval()?, EACH));
    too_large(det((&b * 1e200).eval()?, EACH));
    assert_eq!(det(&b, EACH)?.to_vec()?, [8.0; 3]);
    Ok(())
}

fn known_answers(device: &Device) -> Result<()> {
    let square = |elements: [f64; 4]| tensor(device, &[2, 2], &elements);
    let relative = |found: Tensor<f64>, exact: [f64; 4], bound: f64| {
        for (found, exact) in found.to_vec()?.into_iter().zip(exact) {
            assert!(
                (found - exact).abs() <= bound * exact.abs(),
                "{found:e}, not {exact:e}"
            );
        }
        Result::<()>::Ok(())
    };
    // Scaling this matrix by its norm would lose eight digits.
    let (e, b) = (1_f64.exp(), 1e8);
    relative(
        expm(square([1.0, b, 0.0, -1.0]), [0])?,
        [e, b * 1_f64.sinh(), 0.0, 1.0 / e],
        1e-15,
    )?;
    relative(
        expm(square([-50.0, 0.0, 0.0, 0.0]), [0])?,
        [(-50_f64).exp(), 0.0, 0.0, 1.0],
        1e-13,
    )?;
    relative(expm(square([0.0; 4]), [0])?, [1.0, 0.0, 0.0, 1.0], 0.0)?;
    relative(
        inverse(square([1e-200, 0.0, 0.0, 1e200]), [0])?,
        [1e200, 0.0, 0.0, 1e-200],
        1e-15,
    )?;
    relative(
        inverse(square([1e-30, 2e-30, 3.0, 4.0]), [0])?,
        [-2e30, 1.0, 1.5e30, -0.5],
        1e-15,
    )?;
    relative(pinv(square([0.0; 4]), [0], None)?, [0.0; 4], 0.0)?;

    assert_eq!(det(square([0.0, 2.0, 4.0, 1.0]), [0])?.item()?, -8.0);
    let (sign, logarithm) = slogdet(square([0.0, 1e300, 1e300, 0.0]), [0])?;
    assert!(sign.item()? == -1.0 && (logarithm.item()? - 600.0 * 10_f64.ln()).abs() < 1e-12);
    let (sign, logarithm) = slogdet(square([0.0, 1.0, 0.0, 2.0]), [0])?;
    assert_eq!([sign.item()?, logarithm.item()?], [0.0, f64::NEG_INFINITY]);

    // A rotation, a Jordan block, and a matrix whose values only balancing saves.
    let values = eig(square([0.0, -1.0, 1.0, 0.0]), [0])?.0.to_vec()?;
    assert!(values[0] == values[1].conj() && (values[0].im.abs() - 1.0).abs() < 1e-15);
    assert_eq!(
        eig(square([2.0, 1.0, 0.0, 2.0]), [0])?.0.to_vec()?,
        [Complex64::from(2.0); 2]
    );
    let values = eig(square([1.0, 1e40, 4e-40, 1.0]), [0])?.0;
    assert!((values.product(0)?.item()? + 3.0).norm() < 1e-14);

    let halves: Tensor<f16> = square([4.0, 2.0, 2.0, 10.0]).cast().eval()?;
    assert_eq!(
        cholesky(&halves, [0])?.cast::<f64>().eval()?.to_vec()?,
        [2.0, 0.0, 1.0, 3.0]
    );
    Ok(())
}

fn empty_matrices(device: &Device) -> Result<()> {
    let zeros = |shape: [usize; 3]| Tensor::<f64>::zeros(device, shape);
    assert_eq!(det(zeros([2, 0, 0])?, EACH)?.to_vec()?, [1.0; 2]);
    assert_eq!(expm(zeros([0, 2, 2])?, EACH)?.shape(), [0, 2, 2]);
    assert_eq!(
        lu(zeros([1, 2, 0])?, EACH)?.0.to_vec()?,
        [1.0, 0.0, 0.0, 1.0]
    );
    assert_eq!(
        lstsq(zeros([1, 0, 2])?, EACH, zeros([1, 0, 1])?, None)?.to_vec()?,
        [0.0; 2]
    );
    assert_eq!(
        svd(zeros([0, 3, 2])?, EACH, Truncation::NONE.cutoff(0.1))?
            .u
            .shape(),
        [0, 3, 2]
    );
    assert_eq!(eigh(zeros([2, 0, 0])?, EACH)?.vectors.shape(), [2, 0, 0]);
    Ok(())
}

fn a_graph_replays_its_solves(device: &Device) -> Result<()> {
    let mut graph = Graph::new();
    let a = graph.input::<f64>("a", [2, 40, 40])?;
    let (exponential, (unitary, _)) = (graph.expm(a, EACH)?, graph.polar(a, EACH)?);
    let x = graph.solve(unitary, EACH, exponential)?;
    let x = graph.output("x", x)?;
    let mut plan = graph.plan(device)?;
    let (mut given, mut found) = (
        Tensor::zeros(device, [2, 40, 40])?,
        Tensor::zeros(device, [2, 40, 40])?,
    );
    for seed in 0..4 {
        given.assign(Tensor::random_normal(device, [2, 40, 40], seed)? * seed as f64)?;
        plan.run(Bindings::new().input(a, &given).output(x, &mut found))?;
        let expected = solve(polar(&given, EACH)?.0, EACH, expm(&given, EACH)?)?;
        assert!(norm(&found - &expected)?.item()? < 1e-12 * norm(&expected)?.item()?);
    }
    Ok(())
}

fn a_fault_follows_its_tensor_to_another_stream(device: &Device) -> Result<()> {
    let (mut graph, [other, unrelated]) =
        (Graph::new(), [device.new_stream()?, device.new_stream()?]);
    let a = graph.full([2, 2], 1.0)?;
    let x = graph.inverse(a, [0])?;
    let (x, mut found) = (graph.output("x", x)?, Tensor::zeros(&other, [2, 2])?);
    let run = graph
        .plan(device)?
        .run(Bindings::new().output(x, &mut found));
    unrelated.synchronize()?;
    assert_refused(run.and_then(|()| found.to_vec()), "the matrix is singular");
    device.synchronize()
}
