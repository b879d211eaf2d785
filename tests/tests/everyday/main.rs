//! Everyday operations, fixed shapes, decompositions and interop, on every device.

mod agreement;
mod expressions;
mod fixed;
mod fp8;
mod functions;
mod gpu_kernels;
mod gradients;
mod indexing;
mod integers;
#[cfg(feature = "optional")]
mod interop;
#[cfg(feature = "optional")]
mod linalg;
#[cfg(feature = "optional")]
mod linalg_in_graphs;
#[cfg(feature = "optional")]
mod linalg_solves;
#[cfg(feature = "optional")]
mod linalg_spectra;
#[cfg(feature = "optional")]
mod linalg_truncation;
mod lines;
mod long_formulas;
mod plain_calls;
mod programs;
mod rounding;
mod series;
mod short_forms;
#[cfg(feature = "optional")]
mod symmetric;

use tensor_ops::{AsOperand, Device, Element, Expr, Result, Tensor};

fn tensor<T: Element>(device: &Device, shape: &[usize], values: &[T]) -> Tensor<T> {
    Tensor::from_slice(device, shape, values).unwrap()
}

/// 0, 1, 2 and so on.
fn counting(device: &Device, shape: &[usize]) -> Tensor<f64> {
    let values: Vec<_> = (0..shape.iter().product())
        .map(|n: usize| n as f64)
        .collect();
    tensor(device, shape, &values)
}

/// The largest difference, found on the host.
fn distance<O: AsOperand>(a: O, b: O) -> Result<f64> {
    let [a, b] = [Expr::from(&a).eval()?, Expr::from(&b).eval()?];
    assert_eq!(a.shape(), b.shape());
    let pairs = a.to_vec()?.into_iter().zip(b.to_vec()?);
    let gaps = pairs.map(|(a, b)| (a.to_complex() - b.to_complex()).norm());
    Ok(gaps.max_by(f64::total_cmp).unwrap_or(0.0))
}

/// Within 10⁻¹² of `expected`, where NaN matches only NaN.
#[track_caller]
fn assert_near(found: Result<Tensor<f64>>, expected: &[f64]) {
    let found = found.and_then(|found| found.to_vec()).unwrap();
    let near = |(a, b): (&f64, &f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-12 * b.abs().clamp(1e-3, 1e300)
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(near),
        "{found:?}, not {expected:?}"
    );
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let message = outcome.err().expect("it should fail").to_string();
    assert!(message.contains(cause), "{message}");
}

/// Makes a test on the CPU and one on the GPU from functions that take a device.
macro_rules! on_every_device {
    ($($check:ident),+ $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() -> tensor_ops::Result<()> {
                super::$check(&tensor_ops::Device::cpu())
            })+
        }

        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $check() -> tensor_ops::Result<()> {
                super::$check(&tensor_ops::Device::cuda(0)?.new_stream()?)
            })+
        }
    };
}
use on_every_device;
