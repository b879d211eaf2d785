//! `cuda_safe::cusolver` on the doubles. Its results are checked on a card, in `tests/runtime`.

use cuda_safe::cusolver::{Handle, SingularVectors};
use cuda_safe::{Buffer, Complex64, Device, Error, Graph, Result, Stream};
use static_assertions::{assert_impl_all, assert_not_impl_any};
use tensor_ops_tests::doubles::{self, Doubles};

assert_impl_all!(Handle: Send);
assert_not_impl_any!(Handle: Sync, Clone);

fn start() -> Handle {
    Handle::new(&Stream::new(&Device::new(0).unwrap()).unwrap()).unwrap()
}

/// Calls one of the routines on operands of the right lengths, but for `short` fewer in its last.
fn routine(handle: &Handle, which: usize, short: usize) -> Result<()> {
    let zeros = |len| Buffer::<f64>::zeroed(handle.stream(), len);
    let (mut tall, mut square, mut two) = (zeros(6)?, zeros(4 - short)?, zeros(2 - short)?);
    let mut left = zeros(6)?;
    let (left, right) = (left.view_mut(), square.view_mut());
    match which {
        0 => handle.qr([3, 2], &mut tall, &mut two),
        1 => handle.form_q([3, 2], &mut tall, &two),
        2 => handle.svd(
            [3, 2],
            &mut tall,
            &mut two,
            Some(SingularVectors { left, right }),
        ),
        3 => (handle.svd_polar([3, 2], &mut tall, &mut two, SingularVectors { left, right }))
            .map(drop),
        4 => handle.eigh(2, &mut square, &mut two, true),
        5 => handle.eigh(2, &mut zeros(12)?, &mut zeros(6 - short)?, false),
        6 => handle.eig(
            2,
            &mut zeros(4)?,
            &mut Buffer::<Complex64>::zeroed(handle.stream(), 2)?,
            right,
        ),
        7 => handle.cholesky(2, &mut square),
        8 => handle
            .lu([2, 2], &mut square)
            .map(|pivots| assert_eq!(pivots, [1, 1])),
        _ => handle.lu_solve(&zeros(4)?, &[1, 1], &mut zeros(6 - short)?),
    }
}

#[test]
fn a_failure_at_any_call_is_named_and_leaks_nothing() {
    doubles::run(|| {
        let handle = start();
        let mut outcomes = doubles::fail_each_call(|| Handle::new(handle.stream()));
        for which in 0..10 {
            outcomes.extend(doubles::fail_each_call(|| routine(&handle, which, 0)));
        }
        outcomes.retain(|(call, _)| call.starts_with("cusolver"));
        assert_eq!(outcomes.len(), 23);
        for (call, error) in outcomes {
            let expected = format!("{call} failed with CUSOLVER_STATUS_INTERNAL_ERROR (7)");
            assert_eq!(error.map(|error| error.to_string()), Some(expected));
        }
    });
}

#[test]
fn bad_operands_never_reach_the_library() {
    doubles::run(|| {
        let handle = start();
        let zeros = |len| Buffer::<f64>::zeroed(handle.stream(), len).unwrap();
        let refused = |outcome: Result<()>, cause: &str| {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        };
        (0..10).for_each(|which| refused(routine(&handle, which, 1), "is required"));
        refused(handle.cholesky(0, &mut zeros(0)), "from 1 to");
        refused(handle.cholesky(1 << 32, &mut zeros(0)), "from 1 to");
        refused(
            handle.svd([2, 3], &mut zeros(6), &mut zeros(2), None),
            "no more columns",
        );
        refused(
            handle.lu_solve(&zeros(4), &[0, 2], &mut zeros(2)),
            "pivot 1 is 2",
        );
        let captured = Graph::capture(handle.stream().device(), |stream| {
            Handle::new(stream).map(drop)
        });
        refused(captured.map(drop), "cannot be captured");
        assert!(
            doubles::take_journal()
                .iter()
                .all(|record| record.action != "launch" || !record.subject.starts_with("cusolver"))
        );
    });
}

#[test]
fn info_becomes_an_error() {
    Doubles::new().env("DOUBLE_CUSOLVER_INFO", "2").run(|| {
        let outcomes = Vec::from_iter((2..9).map(|which| routine(&start(), which, 0)));
        assert!(matches!(
            outcomes[..],
            [
                Err(Error::NotConverged { item: 0, .. }),
                Err(Error::NotConverged { item: 0, .. }),
                Err(Error::NotConverged { item: 0, .. }),
                Err(Error::NotConverged { item: 2, .. }),
                Err(Error::NotConverged { item: 0, .. }),
                Err(Error::NotPositiveDefinite { order: 2, .. }),
                Ok(()),
            ]
        ));
    });
    Doubles::new().env("DOUBLE_CUSOLVER_INFO", "-4").run(|| {
        assert!(
            routine(&start(), 7, 0)
                .unwrap_err()
                .to_string()
                .contains("argument 4")
        );
    });
}

#[cfg(feature = "optional")]
mod above {
    use tensor_ops::linalg::{Truncation, eigh, svd};
    use tensor_ops::{Device, Tensor};

    use super::*;

    #[test]
    fn without_the_library_the_host_computes_and_the_report_says_so() {
        Doubles::new()
            .env("CUSOLVER_LIBRARY", "/absent")
            .allow_leaks()
            .run(|| {
                let device = Device::cuda(0).unwrap();
                assert!(
                    device
                        .report()
                        .description
                        .contains("pip install nvidia-cusolver")
                );
                let a = Tensor::from_fn(&device, [130, 130], |at| f64::from(at[0] == at[1]) * 3.0)
                    .unwrap();
                assert_eq!(eigh(&a, [0]).unwrap().values.to_vec().unwrap(), [3.0; 130]);
            });
    }

    #[test]
    fn a_perturbed_matrix_is_decomposed_again() {
        Doubles::new().allow_leaks().run(|| {
            let a = Tensor::<f64>::zeros(&Device::cuda(0).unwrap(), [20_000, 3]).unwrap();
            svd(&a, [0], Truncation::NONE).unwrap();
            assert_eq!(
                ["cusolverDnXgesvdp", "cusolverDnXgesvd"].map(doubles::count),
                [1, 1]
            );
        });
    }
}
