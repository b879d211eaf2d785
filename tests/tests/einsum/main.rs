//! Einsum against the naive evaluator: one list of checks, on every device and route.

mod allocations;
mod cases;
mod check;
mod devices;
mod errors;
mod exhaustion;
mod large;
mod non_finite;
mod plans;
mod properties;
mod routes;
mod user_cases;
mod views;

use tensor_ops::{Device, Einsum, Element, Route, Tensor};

/// Where a check runs.
struct Target {
    device: Device,
    route: Route,
}

impl Target {
    fn cpu() -> Self {
        Self {
            device: Device::cpu(),
            route: Route::Auto,
        }
    }

    /// A stream of its own, so that tests do not wait for each other.
    fn gpu(route: Route) -> Self {
        Self {
            device: Device::cuda(0).unwrap().new_stream().unwrap(),
            route,
        }
    }

    fn einsum(&self, expression: &str) -> Einsum {
        Einsum::new(expression).unwrap().route(self.route)
    }

    fn tensor<T: Element>(&self, shape: &[usize], values: &[T]) -> Tensor<T> {
        Tensor::from_slice(&self.device, shape, values).unwrap()
    }

    fn filled<T: Element>(&self, shape: &[usize], value: T) -> Tensor<T> {
        self.tensor(shape, &vec![value; shape.iter().product()])
    }

    /// The values of a one-shot einsum.
    fn values<O: tensor_ops::AsOperand>(
        &self,
        expression: &str,
        operands: &[O],
    ) -> Vec<O::Element> {
        self.einsum(expression)
            .run(operands)
            .unwrap()
            .to_vec()
            .unwrap()
    }
}

/// Makes a test on the CPU and one on each GPU route from functions that take a [`Target`].
macro_rules! on_every_target {
    ($($check:ident),+ $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() {
                super::$check(&crate::Target::cpu());
            })+
        }
        crate::on_every_target!(@gpu gpu_auto Auto $($check)+);
        crate::on_every_target!(@gpu gpu_cutensor Cutensor $($check)+);
        crate::on_every_target!(@gpu gpu_generated Generated $($check)+);
    };
    (@gpu $module:ident $route:ident $($check:ident)+) => {
        mod $module {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $check() {
                super::$check(&crate::Target::gpu(tensor_ops::Route::$route));
            })+
        }
    };
}
use on_every_target;
