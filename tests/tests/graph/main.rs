//! Operation graphs, gradients, and networks under a memory limit.

mod errors;
mod gradients;
mod limits;
mod operations;
mod random;
mod scheduling;
mod series;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::{Complex64, Device, Element, Tensor};

/// Makes a test on the CPU and one on the GPU from functions that take a device.
macro_rules! on_both {
    ($($check:ident),+ $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() {
                super::$check(&tensor_ops::Device::cpu());
            })+
        }
        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $check() {
                super::$check(&tensor_ops::Device::cuda(0).unwrap().new_stream().unwrap());
            })+
        }
    };
}
use on_both;

fn random<T: Element>(device: &Device, shape: &[usize], seed: u64) -> Tensor<T> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut part = || random.random_range(-1.0..1.0);
    let values =
        (0..shape.iter().product()).map(|_: usize| T::from_complex(Complex64::new(part(), part())));
    Tensor::from_slice(device, shape, &values.collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn assert_close<T: Element>(found: &[T], expected: &[T], context: &str) {
    let close = |(x, y): (&T, &T)| {
        (x.to_complex() - y.to_complex()).norm() <= 1e-9 * (1.0 + y.to_complex().norm())
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{context}\n{found:?}\n{expected:?}"
    );
}
