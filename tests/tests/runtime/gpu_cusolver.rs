//! `cuda_safe::cusolver` on a card. The large cases of `tests/everyday` check it further.

use cuda_safe::cusolver::{Handle, SingularVectors};
use cuda_safe::{Buffer, Complex32, Device, Error, Result, Stream};

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_routine_gives_known_answers() -> Result<()> {
    let stream = &Stream::new(&Device::new(0)?)?;
    let handle = Handle::new(stream)?;
    let matrix = || Buffer::from_slice(stream, &[4.0_f32, 3.0, 3.0, 4.0]);
    let near = |found: &Buffer<f32>, exact: &[f32]| {
        let found = found.to_vec(stream).unwrap();
        assert!(
            found
                .iter()
                .zip(exact)
                .all(|(x, y)| (x.abs() - y).abs() < 1e-5),
            "{found:?}"
        );
    };
    let (mut a, mut two) = (matrix()?, Buffer::zeroed(stream, 2)?);
    handle.qr([2, 2], &mut a, &mut two)?;
    handle.form_q([2, 2], &mut a, &two)?;
    near(&a, &[0.8, 0.6, 0.6, 0.8]);
    handle.svd([2, 2], &mut matrix()?, &mut two, None)?;
    near(&two, &[7.0, 1.0]);
    handle.eigh(2, &mut matrix()?, &mut two, false)?;
    near(&two, &[1.0, 7.0]);
    let (mut u, mut v) = (matrix()?, matrix()?);
    let (left, right) = (u.view_mut(), v.view_mut());
    handle.svd_polar(
        [2, 2],
        &mut matrix()?,
        &mut two,
        SingularVectors { left, right },
    )?;
    near(&two, &[7.0, 1.0]);
    let mut values = Buffer::<Complex32>::zeroed(stream, 2)?;
    handle.eig(2, &mut matrix()?, &mut values, &mut v)?;
    assert!((values.to_vec(stream)?.iter().product::<Complex32>() - 7.0).norm() < 1e-5);
    a = matrix()?;
    let pivots = handle.lu([2, 2], &mut a)?;
    handle.lu_solve(&a, &pivots, &mut two)?;
    near(&two, &[25.0 / 7.0, 17.0 / 7.0]);
    let outcome = handle.cholesky(2, &mut Buffer::from_slice(stream, &[1.0, 2.0, 2.0, 1.0])?);
    assert!(matches!(
        outcome,
        Err(Error::NotPositiveDefinite { order: 2, .. })
    ));
    Ok(())
}

/// Whatever each call returns, the context must outlive it.
#[test]
#[ignore = "needs a GPU"]
fn gpu_a_matrix_of_nan_leaves_the_card_usable() -> Result<()> {
    let (stream, n) = (&Stream::new(&Device::new(0)?)?, 70);
    let handle = Handle::new(stream)?;
    let nan = |len| Buffer::from_slice(stream, &vec![f64::NAN; len]);
    let (mut u, mut v, mut values) = (nan(n * n)?, nan(n * n)?, nan(n)?);
    let (left, right) = (u.view_mut(), v.view_mut());
    let outcomes = [
        handle
            .svd_polar(
                [n, n],
                &mut nan(n * n)?,
                &mut values,
                SingularVectors { left, right },
            )
            .map(drop),
        handle.svd([n, n], &mut nan(n * n)?, &mut values, None),
        handle.eigh(n, &mut nan(n * n)?, &mut values, true),
        handle.eigh(n, &mut nan(2 * n * n)?, &mut nan(2 * n)?, true),
        handle.eig(n, &mut nan(n * n)?, &mut Buffer::zeroed(stream, n)?, &mut v),
        handle.cholesky(n, &mut nan(n * n)?),
        handle.lu([n, n], &mut nan(n * n)?).map(drop),
    ];
    assert!(stream.synchronize().is_ok(), "{outcomes:?}");
    Ok(())
}
