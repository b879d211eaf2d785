//! A replay cannot reach a structure's indices, or an operation's state behind its borrow.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda_safe::{Graph, Loans};
use tensor_ops_tests::doubles;

use super::*;

#[test]
fn a_launch_needs_the_operation_until_the_graph_owns_it() {
    setting().run(|| {
        let (stream, mut handle) = start();
        let other = Stream::new(stream.device()).unwrap();
        let (a, [x, mut y]) = (triangle::<f32>(&stream), zeros(&stream, 4));
        let (mut product, mut solve) = (
            spmv(&handle, &a).unwrap(),
            SpSv::new(&handle, &a, LOWER, Operation::None).unwrap(),
        );
        let mut work = |handle: &Handle| {
            product.run(handle, 1.0, &a, &x, 0.0, &mut y)?;
            solve.run_in_place(handle, 1.0, &mut y)
        };
        let mut graph = Graph::capture(stream.device(), |capture| {
            handle.with_stream(capture, &mut work)
        })
        .unwrap();
        assert_eq!((graph.node_count(), handle.stream()), (2, &stream));
        work(&handle).unwrap();

        assert_fails(
            graph.launch(
                &other,
                solve.lend(Loans::new().read(a.values()).read(&x).write(&mut y)),
            ),
            "not lent",
        );
        assert_fails(
            graph.launch(
                &other,
                product.lend(Loans::new().read(a.values()).read(&x).write(&mut y)),
            ),
            "not lent",
        );
        assert_fails(
            graph.launch(
                &other,
                solve.lend(product.lend(Loans::new().read(&x).write(&mut y))),
            ),
            "not lent",
        );
        graph
            .launch(
                &other,
                solve.lend(product.lend(Loans::new().read(a.values()).read(&x).write(&mut y))),
            )
            .unwrap();
        product.run(&handle, 1.0, &a, &x, 0.0, &mut y).unwrap();

        drop((product, solve, a, handle));
        graph
            .launch(&stream, Loans::new().read(&x).write(&mut y))
            .unwrap();
    });
}

#[test]
fn indices_that_a_graph_can_write_are_copied_before_they_are_checked() {
    setting().run(|| {
        let (stream, handle) = start();
        let [offsets, mut columns] =
            [&OFFSETS[..], &COLUMNS].map(|array| Buffer::from_slice(&stream, array).unwrap());
        let mut graph = Graph::capture(stream.device(), |capture| {
            capture.fill_bytes(&mut columns, 0x7f)
        })
        .unwrap();
        let written = stream.enqueue().unwrap().read(&columns).unwrap();
        let structure =
            Structure::from_device(&handle, Format::Csr, [4, 4], offsets, columns).unwrap();
        graph.launch(&stream, Loans::new()).unwrap();
        let [_, frozen] = structure.arrays::<i32>().unwrap();
        assert_ne!(stream.enqueue().unwrap().read(frozen).unwrap(), written);
        assert_eq!(frozen.to_vec(&stream).unwrap(), COLUMNS);
    });
}

#[test]
fn only_runs_are_captured() {
    setting().run(|| {
        let (stream, mut handle) = start();
        let (a, [x]) = (triangle::<f32>(&stream), zeros(&stream, 16));
        let mut solve = SpSv::new(&handle, &a, LOWER, Operation::None).unwrap();
        let (mut product, mut c) = SpGemm::new(&handle, &a, &a, SpGemmAlgorithm::Default).unwrap();
        let refuse_all = |handle: &Handle| -> Result<()> {
            const TEXT: &str = "cannot be captured";
            assert_fails(Handle::new(handle.stream()), TEXT);
            assert_fails(spmv(handle, &a), TEXT);
            assert_fails(solve.update(handle, &a), TEXT);
            assert_fails(product.run(handle, 1.0, &a, &a, &mut c), TEXT);
            assert_fails(a.convert(handle, Format::Coo), TEXT);
            assert_fails(a.to_dense(handle, Order::RowMajor), TEXT);
            assert_fails(
                Matrix::from_dense(
                    handle,
                    Format::Csr,
                    IndexType::I32,
                    Dense::reading(square(), &x)?,
                ),
                TEXT,
            );
            Ok(())
        };
        let graph = Graph::capture(stream.device(), |capture| {
            handle.with_stream(capture, refuse_all)
        })
        .unwrap();
        assert_eq!(graph.node_count(), 0);
    });
}

#[test]
fn a_panic_leaves_the_handle_on_its_own_stream() {
    setting().run(|| {
        let (stream, mut handle) = start();
        let other = Stream::new(stream.device()).unwrap();
        let visit = || handle.with_stream(&other, |_| -> Result<()> { panic!("on purpose") });
        assert!(catch_unwind(AssertUnwindSafe(visit)).is_err());
        drop(other);
        spmv(&handle, &triangle(&stream)).unwrap();
        let launched = doubles::take_journal()
            .into_iter()
            .rfind(|record| record.subject == "cusparseSpMV");
        assert_eq!(launched.unwrap().stream, stream.as_raw().addr());
    });
}

#[test]
fn f32_on_blocked_ell_runs_on_a_copy_without_padding_unless_tf32_is_asked_for() {
    setting().run(|| {
        let (stream, mut handle) = start();
        let format = Format::BlockedEll { block: 2, width: 1 };
        let structure = Structure::from_host(&stream, format, [4, 4], &[], &[-1, 0]).unwrap();
        let mut values = [f32::NAN; 8];
        values[4..].copy_from_slice(&[1.0, 2.0, 3.0, 1024.5]);
        let a = Matrix::new(structure, Buffer::from_slice(&stream, &values).unwrap()).unwrap();
        let identity: [f32; 16] = std::array::from_fn(|at| (at % 5 == 0).into());
        let b = Buffer::from_slice(&stream, &identity).unwrap();
        for (algorithm, gathers) in [(Algorithm::Tf32, 0), (Algorithm::Default, 2)] {
            let ([mut c], options) = (zeros(&stream, 16), MatrixOptions::default());
            let mut product =
                SpMm::<f32>::new(&handle, &a, square(), square(), algorithm, options).unwrap();
            let mut run = |handle: &Handle, c: &mut Buffer<f32>| {
                let (b, c) = (Dense::reading(square(), &b)?, Dense::writing(square(), c)?);
                product.run(handle, 1.0, &a, b, 0.0, c)
            };
            run(&handle, &mut c).unwrap();
            assert_eq!(
                c.to_vec(&stream).unwrap()[8..],
                [1.0, 2.0, 0.0, 0.0, 3.0, 1024.5, 0.0, 0.0]
            );
            assert_eq!(c.to_vec(&stream).unwrap()[..8], [0.0; 8]);
            let record =
                |capture: &Stream| handle.with_stream(capture, |handle| run(handle, &mut c));
            let mut graph = Graph::capture(stream.device(), record).unwrap();
            let loans = Loans::new().read(a.values()).read(&b).write(&mut c);
            graph.launch(&stream, product.lend(loans)).unwrap();
            assert_eq!(tensor_ops_tests::doubles::count("cusparseGather"), gathers);
        }
    });
}
