//! Sparse matrices, their products, files and solvers: one list of checks, on every device and route.

mod assembly;
mod conversions;
mod eigen;
mod files;
mod graphs;
mod lanczos;
mod matrices;
mod methods;
mod models;
mod preconditioners;
mod products;
mod solvers;

use std::path::PathBuf;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::{Complex64, Device, Einsum, Element, Route, SparseMatrix, Tensor};

/// Where a check runs.
struct Target {
    device: Device,
    route: Route,
    random: StdRng,
}

impl Target {
    fn new(device: Device, route: Route) -> Self {
        let random = StdRng::seed_from_u64(6);
        Self {
            device,
            route,
            random,
        }
    }

    fn einsum(&self, expression: &str) -> Einsum {
        Einsum::new(expression).unwrap().route(self.route)
    }

    fn vector<T: Element>(&self, values: &[T]) -> Tensor<T> {
        Tensor::from_slice(&self.device, [values.len()], values).unwrap()
    }

    fn matrix<T: Element>(
        &self,
        shape: [usize; 2],
        triplets: &[(usize, usize, T)],
    ) -> SparseMatrix<T> {
        SparseMatrix::from_triplets(&self.device, shape, triplets.iter().copied()).unwrap()
    }

    /// A small integer, so that sums are exact in any order.
    fn number<T: Element>(&mut self) -> T {
        let [re, im] = [(); 2].map(|()| f64::from(self.random.random_range(-2..=2)));
        T::from_complex(Complex64::new(re, im))
    }

    fn dense<T: Element>(&mut self, shape: &[usize]) -> Tensor<T> {
        let values: Vec<T> = (0..shape.iter().product()).map(|_| self.number()).collect();
        Tensor::from_slice(&self.device, shape, &values).unwrap()
    }

    /// About this fraction of the places have an entry, and all of row 1.
    fn sparse<T: Element>(&mut self, shape: [usize; 2], density: f64) -> SparseMatrix<T> {
        let mut triplets = Vec::new();
        for (row, column) in (0..shape[0] * shape[1]).map(|at| (at / shape[1], at % shape[1])) {
            if self.random.random_bool(density) || (row == 1 && density > 0.0) {
                triplets.push((row, column, self.number()));
            }
        }
        self.matrix(shape, &triplets)
    }
}

#[track_caller]
fn fails<T>(outcome: tensor_ops::Result<T>, message: &str) {
    match outcome {
        Ok(_) => panic!("no error, where {message:?} was expected"),
        Err(error) => assert!(error.to_string().contains(message), "{error}"),
    }
}

/// The rows of the public matrices' index, each as its file and its other columns.
fn collection() -> Vec<(PathBuf, Vec<String>)> {
    let folder = tensor_ops_tests::data::require("mtx");
    let index = std::fs::read_to_string(folder.join("index.tsv")).unwrap();
    assert!(index.lines().count() > 1, "the index lists no matrix");
    let row = |line: &str| {
        let columns: Vec<String> = line.split('\t').map(String::from).collect();
        (folder.join(&columns[0]), columns)
    };
    index.lines().skip(1).map(row).collect()
}

/// Makes a test on the CPU, and one in each named GPU module, from functions that take a [`Target`].
macro_rules! on_targets {
    ($($module:ident = $route:ident),+: $checks:tt) => {
        crate::on_targets!(@ cpu, tensor_ops::Device::cpu(), Auto, [], $checks);
        $(crate::on_targets!(
            @ $module, tensor_ops::Device::cuda(0).unwrap().new_stream().unwrap(), $route,
            [ignore = "needs a GPU"], $checks
        );)+
    };
    (@ $module:ident, $device:expr, $route:ident, $attributes:tt, [$($check:ident),+ $(,)?]) => {
        mod $module {
            $(crate::on_targets!(@test $check, $device, $route, $attributes);)+
        }
    };
    (@test $check:ident, $device:expr, $route:ident, [$($attribute:meta)?]) => {
        #[test]
        $(#[$attribute])?
        fn $check() {
            super::$check(&mut crate::Target::new($device, tensor_ops::Route::$route));
        }
    };
}
use on_targets;
