//! Decompositions of matrices whose spectra are known, over size, scale and element type.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::linalg::{Truncation, eigh, qr, svd};
use tensor_ops::{Complex32, Complex64, Device, Element, Error, Result, Tensor, einsum};

use crate::{assert_refused, distance, tensor};

crate::on_every_device!(
    small_matrices_of_any_scale_and_spectrum,
    a_large_clustered_matrix_of_tiny_scale,
    no_singular_value_is_invented,
    eigenvalues_do_not_depend_on_scale,
    constant_matrices_have_one_value,
    a_tall_matrix_keeps_a_small_difference_between_columns,
    the_ends_of_the_range_are_right_or_refused,
    eigh_reads_only_the_lower_triangle,
);

type Matrix = Tensor<Complex64>;

/// Each gives value `i` of `n`. The largest is about 1.
const SPECTRA: [fn(f64, f64) -> f64; 6] = [
    |_, _| 1.0,
    |i, n| f64::from(i < n / 2.0),
    |i, n| 1e-20_f64.powf(i / n),
    |i, n| 1.0 - (3.0 * i / n).floor() / 4.0 - 1e-13 * i,
    |i, _| f64::from(i == 0.0),
    |i, n| 1e-16_f64.powf((i / 3.0).floor() * 3.0 / n),
];

/// `a` times `scale`, in another type.
fn convert<T: Element, U: Element>(a: &Tensor<T>, scale: f64) -> Result<Tensor<U>> {
    let values = a.to_vec()?.into_iter();
    let values = Vec::from_iter(values.map(|x| U::from_complex(x.to_complex() * scale)));
    Tensor::from_slice(a.device(), a.shape(), &values)
}

/// Random orthonormal columns, which are real if `T` is.
fn columns<T: Element>(device: &Device, shape: [usize; 2], seed: u64) -> Result<Matrix> {
    let random = Tensor::<T>::random_normal(device, shape, seed)?;
    Ok(qr(convert::<T, Complex64>(&random, 1.0)?, [0])?.q)
}

fn product(u: &Matrix, s: &[f64], vh: &Matrix) -> Result<Matrix> {
    let s = convert(&tensor(u.device(), &[s.len()], s), 1.0)?;
    einsum("ik,k,kj->ij", [u, &s, vh])
}

fn adjoint(a: &Matrix) -> Result<Matrix> {
    einsum("ij->ji", [a.view().conj()])
}

/// Checks the three decompositions of `scale · u · diag(values) · vᴴ`.
fn check<T: Element>(
    device: &Device,
    shape: [usize; 2],
    spectrum: usize,
    scale: f64,
    seed: u64,
) -> Result<()> {
    let (rank, single) = (shape[0].min(shape[1]), size_of::<T::Real>() == 4);
    let case = format!(
        "{} {shape:?}, spectrum {spectrum}, scale {scale:e}, seed {seed}",
        T::DTYPE
    );
    let small = |what: &str, error: f64| {
        assert!(
            error < if single { 4e-6 } else { 1e-13 },
            "{what} of {case}: {error:e}"
        );
    };
    let orthonormal = |what: &str, q: &Matrix| -> Result<()> {
        let gram = einsum("ki,kj->ij", [q.view().conj(), q.view()])?;
        distance(&gram, &Tensor::identity(q.device(), rank)?).map(|error| small(what, error))
    };
    let known = |what: &str, found: &Tensor<T::Real>, values: &[f64]| -> Result<Vec<f64>> {
        let found = convert(found, scale.recip())?;
        small(
            what,
            distance(&found, &tensor(found.device(), &[rank], values))?,
        );
        found.to_vec()
    };
    let mut values = Vec::from_iter((0..rank).map(|i| SPECTRA[spectrum](i as f64, rank as f64)));
    let u = columns::<T>(device, [shape[0], rank], seed)?;
    let a = product(
        &u,
        &values,
        &adjoint(&columns::<T>(device, [shape[1], rank], !seed)?)?,
    )?;
    let given: Tensor<T> = convert(&a, scale)?;

    let factors = qr(&given, [0])?;
    let (q, r) = (
        convert(&factors.q, 1.0)?,
        convert(&factors.r, scale.recip())?,
    );
    orthonormal("q", &q)?;
    small("q · r", distance(&einsum("ik,kj->ij", [&q, &r])?, &a)?);

    let factors = svd(&given, [0], Truncation::NONE)?;
    let (left, vh) = (convert(&factors.u, 1.0)?, convert(&factors.vh, 1.0)?);
    orthonormal("u", &left)?;
    orthonormal("v", &adjoint(&vh)?)?;
    let found = known("s", &factors.s, &values)?;
    small("u · s · vh", distance(&product(&left, &found, &vh)?, &a)?);

    if shape[0] == shape[1] {
        values
            .iter_mut()
            .step_by(3)
            .for_each(|value| *value *= -1.0);
        let a = product(&u, &values, &adjoint(&u)?)?;
        let factors = eigh(convert::<_, T>(&a, scale)?, [0])?;
        let vectors = convert(&factors.vectors, 1.0)?;
        orthonormal("eigenvectors", &vectors)?;
        values.sort_by(f64::total_cmp);
        let found = known("eigenvalues", &factors.values, &values)?;
        small(
            "eigh",
            distance(&product(&vectors, &found, &adjoint(&vectors)?)?, &a)?,
        );
    }
    Ok(())
}

/// Checks each spectrum, with a random type, scale and shape.
fn check_random(
    device: &Device,
    sizes: std::ops::Range<usize>,
    seeds: std::ops::Range<u64>,
) -> Result<()> {
    for seed in seeds {
        let mut random = StdRng::seed_from_u64(seed);
        let [height, width] = [(); 2].map(|()| random.random_range(sizes.clone()));
        let shape = [height, if random.random() { height } else { width }];
        let (spectrum, power) = (seed as usize % SPECTRA.len(), random.random_range(-1..=1));
        let [single, double] = [1e30_f64, 1e300].map(|scale| scale.powi(power));
        match random.random_range(0..6) {
            0 => check::<f32>(device, shape, spectrum, single, seed)?,
            1 => check::<Complex32>(device, shape, spectrum, single, seed)?,
            2 | 3 => check::<f64>(device, shape, spectrum, double, seed)?,
            _ => check::<Complex64>(device, shape, spectrum, double, seed)?,
        }
    }
    Ok(())
}

fn small_matrices_of_any_scale_and_spectrum(device: &Device) -> Result<()> {
    check_random(device, 1..24, 0..72)
}

fn a_large_clustered_matrix_of_tiny_scale(device: &Device) -> Result<()> {
    check::<f64>(device, [258, 258], 3, 1e-300, 1)
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn large_matrices_of_any_scale_and_spectrum() -> Result<()> {
    check_random(&Device::cpu(), 120..340, 0..18)
}

/// The sizes lie on both sides of each change of method.
#[test]
#[ignore = "needs a GPU"]
fn gpu_large_matrices_of_any_scale_and_spectrum() -> Result<()> {
    let device = &Device::cuda(0)?.new_stream()?;
    check_random(device, 24..140, 0..60)?;
    check_random(device, 140..600, 0..18)?;
    for (spectrum, shape) in [
        [1025, 1025],
        [2100, 300],
        [200, 4200],
        [9000, 40],
        [1030, 1100],
        [40, 20_000],
    ]
    .into_iter()
    .enumerate()
    {
        check::<Complex64>(device, shape, spectrum, 1e-300, 1)?;
        check::<f64>(device, shape, (spectrum + 1) % 6, 1e300, 2)?;
    }
    Ok(())
}

/// faer's divide and conquer finds a singular value of 2⁻¹³ in this matrix.
fn no_singular_value_is_invented(device: &Device) -> Result<()> {
    let columns = |seed| qr(Tensor::<f64>::random_normal(device, [300, 150], seed)?, [0]);
    let a = einsum("ik,jk->ij", [&columns(0)?.q, &columns(u64::MAX)?.q])?;
    for (index, value) in svd(&a, [0], Truncation::NONE)?
        .s
        .to_vec()?
        .into_iter()
        .enumerate()
    {
        assert!(
            (value - f64::from(index < 150)).abs() < 1e-13,
            "{index}: {value:e}"
        );
    }
    Ok(())
}

fn eigenvalues_do_not_depend_on_scale(device: &Device) -> Result<()> {
    let a = Tensor::from_fn(device, [129, 129], |at| match at[0].abs_diff(at[1]) {
        0 => 2e-20_f64,
        1 => -1e-20,
        _ => 0.0,
    })?;
    for (index, value) in eigh(&a, [0])?.values.to_vec()?.into_iter().enumerate() {
        let known = 2.0 - 2.0 * (std::f64::consts::PI * (index + 1) as f64 / 130.0).cos();
        assert!((value * 1e20 - known).abs() < 1e-14, "{index}: {value:e}");
    }
    Ok(())
}

/// The remainders of these matrices shrink by a rounding error in each step, down to subnormals.
fn constant_matrices_have_one_value(device: &Device) -> Result<()> {
    for order in [30, 70] {
        let a = Tensor::full(device, [order, order], Complex64::new(0.6, 0.8))?;
        let s = svd(&a, [0], Truncation::NONE)?.s.to_vec()?;
        let q = qr(&a, [0])?.q;
        let gram = einsum("ki,kj->ij", [q.view().conj(), q.view()])?;
        assert!(distance(&gram, &Tensor::identity(q.device(), order)?)? < 1e-13);
        assert!((s[0] - order as f64).abs() < 1e-12 && s[1] < 1e-12);
        let a = Tensor::full(device, [order, order], Complex64::ONE)?;
        let values = eigh(&a, [0])?.values.to_vec()?;
        assert!((values[order - 1] - order as f64).abs() < 1e-12 && values[0].abs() < 1e-12);
    }
    Ok(())
}

fn a_tall_matrix_keeps_a_small_difference_between_columns(device: &Device) -> Result<()> {
    let element = |at: &[usize]| 1.0 + 1e-11 * (at[1] * (at[0] % 2)) as f64;
    let a = Tensor::from_fn(device, [10_000, 2], element)?;
    let (r, s) = (
        qr(&a, [0])?.r.to_vec()?,
        svd(&a, [0], Truncation::NONE)?.s.to_vec()?,
    );
    assert!((r[3].abs() / 5e-10 - 1.0).abs() < 1e-2, "{r:?}");
    assert!((s[1] * 2_f64.sqrt() / 5e-10 - 1.0).abs() < 1e-2, "{s:?}");
    Ok(())
}

fn the_ends_of_the_range_are_right_or_refused(device: &Device) -> Result<()> {
    let square = |elements: [f64; 4]| tensor(device, &[2, 2], &elements);
    for scale in [5e-324, 1e-170, 1e155, 4e307] {
        let a = square([0.0, 3.0 * scale, 4.0 * scale, 0.0]);
        let factors = svd(&a, [0], Truncation::NONE.cutoff(0.5))?;
        assert_eq!(factors.s.to_vec()?, [4.0 * scale]);
        assert!((factors.discarded_weight - 0.36).abs() < 1e-15);
    }
    let graded = square([1.0, 0.0, 0.0, 1e-200]);
    assert_eq!(svd(&graded, [0], Truncation::NONE.cutoff(0.0))?.s.len(), 2);
    let r = qr(square([1e300, 0.0, 0.0, 1e-300]), [0])?.r.to_vec()?;
    assert_eq!([r[0].abs(), r[3].abs()], [1e300, 1e-300]);

    let (double, single) = (
        square([1.5e308; 4]),
        Tensor::full(device, [2, 2], 3e38_f32)?,
    );
    let waited = |outcome: Result<()>| outcome.and_then(|()| device.synchronize());
    assert_refused(waited(qr(&double, [0]).map(drop)), "too large for f64");
    assert_refused(
        waited(svd(&double, [0], Truncation::NONE).map(drop)),
        "too large for f64",
    );
    assert_refused(waited(eigh(&single, [0]).map(drop)), "too large for f32");
    Ok(())
}

fn eigh_reads_only_the_lower_triangle(device: &Device) -> Result<()> {
    for above in [0.0, 1e300] {
        let a = tensor(device, &[2, 2], &[2e-300_f64, above, 1e-300, 2e-300]);
        let values = eigh(&a, [0])?.values.to_vec()?;
        assert!((values[0] - 1e-300).abs() < 1e-314 && (values[1] - 3e-300).abs() < 1e-314);
    }
    Ok(())
}

/// It runs itself again in a process whose address space is capped.
#[test]
#[cfg(target_os = "linux")]
fn a_lack_of_memory_is_an_error() -> Result<()> {
    if std::env::var_os("TENSOR_OPS_TEST_CAPPED").is_none() {
        let script = "ulimit -v 1000000; exec \"$0\" a_lack_of_memory_is_an_error";
        let output = std::process::Command::new("sh")
            .args(["-c", script])
            .arg(std::env::current_exe()?)
            .envs([("TENSOR_OPS_TEST_CAPPED", "1"), ("RAYON_NUM_THREADS", "2")])
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && text.contains("1 passed"),
            "{output:?}"
        );
        return Ok(());
    }
    let a = Tensor::<f64>::identity(&Device::cpu(), 300)?;
    // The threads start while there is memory for their stacks.
    rayon::broadcast(|_| ());
    // This leaves room for the matrices, but not for the buffers of their products.
    let block = || {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(16 << 20).ok().map(|()| block)
    };
    let mut held = Vec::with_capacity(64);
    held.extend(std::iter::from_fn(block));
    held.pop();
    let errors = [
        qr(&a, [0]).err(),
        svd(&a, [0], Truncation::NONE).err(),
        eigh(&a, [0]).err(),
    ];
    drop(std::hint::black_box(held));
    for error in errors {
        assert!(
            matches!(error, Some(Error::OutOfMemory { .. })),
            "{error:?}"
        );
    }
    Ok(())
}
