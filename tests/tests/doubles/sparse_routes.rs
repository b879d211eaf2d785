//! Sparse einsums on the cuSPARSE route. That double computes, and checks every pointer.

use std::time::Duration;

use tensor_ops::cuda_safe::{self, Stream};
use tensor_ops::{
    AsOperand, Device, Einsum, Route, SparseMatrix, Tensor, Triangle, TriangularSolver,
};
use tensor_ops_tests::doubles;

fn device() -> Device {
    let stream = Stream::new(&cuda_safe::Device::new(0).unwrap()).unwrap();
    Device::from_cuda_stream(&stream).unwrap()
}

fn einsum(expression: &str) -> Einsum {
    Einsum::new(expression).unwrap().route(Route::Cutensor)
}

/// Each row has 2 on the diagonal, and 1 in the next column round.
fn ring(device: &Device, rows: usize) -> SparseMatrix<f64> {
    let row = |row| [(row, row, 2.0), (row, (row + 1) % rows, 1.0)];
    SparseMatrix::from_triplets(device, [rows; 2], (0..rows).flat_map(row)).unwrap()
}

fn ones(device: &Device, shape: &[usize]) -> Tensor<f64> {
    Tensor::from_slice(device, shape, &vec![1.0; shape.iter().product()]).unwrap()
}

#[test]
fn every_operation_and_candidate_runs() {
    // The driver's double runs no kernel, so none may be compiled, even where NVRTC is installed.
    doubles::Doubles::new()
        .env("NVRTC_LIBRARY", "absent.so")
        .run(|| {
            let device = device();
            let mut a = ring(&device, 64);
            for shape in [&[64][..], &[64, 4]] {
                let x = ones(&device, shape);
                for expression in ["ij,j...->i...", "ji,j...->i..."] {
                    let tuned = einsum(expression).tune_for(Duration::from_secs(9));
                    let y = tuned.run([a.as_operand(), x.as_operand()]).unwrap();
                    assert_eq!(y.to_vec().unwrap(), vec![3.0; x.len()]);
                }
                let mut solver = TriangularSolver::new(&a, Triangle::Lower, shape).unwrap();
                solver.update(&a).unwrap();
                let mut y = ones(&device, shape);
                solver.solve_into(&x, &mut y).unwrap();
                assert_eq!(y.to_vec().unwrap()[0], 0.5);
            }
            assert!(doubles::count("cusparseCreateSlicedEll") > 0);
            a.set_values(&[1.0; 128]).unwrap();
            let square = einsum("ij,jk->ik").run_sparse([&a, &a]).unwrap();
            assert_eq!(square.values().to_vec().unwrap()[..3], [1.0, 2.0, 1.0]);
            let x = ones(&device, &[64, 4]);
            let sampled =
                einsum("ij,ik,jk->ij").run_sparse([a.as_operand(), x.as_operand(), x.as_operand()]);
            assert_eq!(
                (sampled.unwrap().nnz(), doubles::count("cusparseSDDMM")),
                (128, 2)
            );
        });
}

/// No other call names as many buffers as SpGEMM.
#[test]
fn a_planned_sparse_product_allocates_nothing() {
    doubles::run(|| {
        let a = ring(&device(), 8);
        let mut plan = einsum("ij,jk->ik").plan([&a, &a]).unwrap();
        let mut square = plan.run_sparse([&a, &a]).unwrap();
        let run = || plan.run_sparse_into([&a, &a], &mut square).unwrap();
        assert_eq!(allocation_counter::measure(run).count_total, 0);
    });
}

#[test]
fn graphs_own_their_copies_of_prepared_steps() {
    doubles::run(|| {
        let device = device();
        let (a, vectors) = (ring(&device, 8), [ones(&device, &[8]), ones(&device, &[8])]);
        let operands = |turn: usize| {
            [
                a.as_operand(),
                a.as_operand(),
                a.as_operand(),
                vectors[turn % 2].as_operand(),
            ]
        };
        let mut plan = einsum("ij,jk,kl,l->i").plan(operands(0)).unwrap();
        for turn in 0..10 {
            plan.run(operands(turn)).unwrap();
        }
        let counts = ["cuStreamBeginCapture_v2", "cuGraphLaunch"].map(doubles::count);
        // The first capture is the probe of green contexts.
        assert_eq!(counts, [1 + 2, 9]);
    });
}
