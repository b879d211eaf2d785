//! Faults that users of other tools have reported.

use cuda_safe::cusparse::{
    Algorithm, Dense, DenseLayout, Format, IndexType, Matrix, MatrixOptions, Operation, Order,
    SpGemm, SpMm, SpMv, Structure,
};
use cuda_safe::{Buffer, Error, Result};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::model::{C, Model, ZERO};
use crate::products::SPGEMM_ALGORITHMS;
use crate::rig::*;

pub(crate) fn small_inputs(rig: &mut Rig) {
    let real = |values: &[f64]| {
        values
            .iter()
            .map(|&value| C::from(value))
            .collect::<Vec<_>>()
    };
    rig.check("unsorted triplets", (), Support::Certain, |rig| {
        let (rows, columns) = (
            Buffer::from_slice(&rig.stream, &[1, 0, 1])?,
            Buffer::from_slice(&rig.stream, &[0, 1, 1])?,
        );
        let values = rig.upload::<f64>(&real(&[3.0, 1.0, 2.0]))?;
        let a = Matrix::from_triplets(
            &rig.handle,
            Format::Coo,
            [2, 2],
            [rows.view(), columns.view()],
            values.view(),
        )?;
        let (x, mut y) = (
            rig.upload(&real(&[1.0, 1.0]))?,
            Buffer::zeroed(&rig.stream, 2)?,
        );
        SpMv::<f64>::new(&rig.handle, &a, Operation::None, Algorithm::Default)?.run(
            &rig.handle,
            1.0,
            &a,
            &x,
            0.0,
            &mut y,
        )?;
        rig.expect_values(y.view(), &real(&[1.0, 5.0]))?;
        let wild = Matrix::from_triplets(
            &rig.handle,
            Format::Csr,
            [1, 2],
            [rows.view(), columns.view()],
            values.view(),
        );
        ensure(
            matches!(
                wild,
                Err(Error::InvalidStructure {
                    position: 0,
                    value: 1,
                    ..
                })
            ),
            &wild,
        )?;
        let repeated = Matrix::from_triplets(
            &rig.handle,
            Format::Csr,
            [2, 2],
            [rows.view(), rows.view()],
            values.view(),
        );
        ensure(
            matches!(
                repeated,
                Err(Error::InvalidStructure {
                    position: 2,
                    value: 1,
                    ..
                })
            ),
            &repeated,
        )
    });
    rig.check("index out of range", (), Support::Certain, |rig| {
        let upload = |array| Buffer::<i32>::from_slice(&rig.stream, array);
        let outcome = Structure::from_device(
            &rig.handle,
            Format::Csr,
            [1, 2],
            upload(&[0, 1])?,
            upload(&[5])?,
        );
        ensure(
            matches!(
                outcome,
                Err(Error::InvalidStructure {
                    position: 0,
                    value: 5,
                    ..
                })
            ),
            &outcome,
        )
    });
    rig.check(
        "output not aligned to 16 bytes",
        (),
        Support::Certain,
        |rig| {
            let a = rig.matrix::<f64>(
                &Model::from_fn([3, 3], |row, column| f64::from(row == column).into()),
                Format::Csr,
                IndexType::I32,
            )?;
            let (x, mut y) = (
                rig.upload(&real(&[1.0, 2.0, 3.0]))?,
                Buffer::zeroed(&rig.stream, 4)?,
            );
            SpMv::<f64>::new(&rig.handle, &a, Operation::None, Algorithm::Default)?.run(
                &rig.handle,
                1.0,
                &a,
                &x,
                0.0,
                y.view_mut().slice(1..)?,
            )?;
            rig.expect_values(y.view(), &real(&[0.0, 1.0, 2.0, 3.0]))
        },
    );
    rig.check("adjoint of complex CSC", (), Support::Certain, |rig| {
        let a = Matrix::new(
            Structure::from_host(&rig.stream, Format::Csc, [2, 2], &[0, 0, 1], &[0])?,
            rig.upload(&[C::I])?,
        )?;
        let (x, mut y) = (
            rig.upload(&real(&[1.0, 0.0]))?,
            Buffer::zeroed(&rig.stream, 2)?,
        );
        SpMv::<C>::new(&rig.handle, &a, Operation::Adjoint, Algorithm::Default)?.run(
            &rig.handle,
            C::ONE,
            &a,
            &x,
            ZERO,
            &mut y,
        )?;
        rig.expect_values(y.view(), &[ZERO, -C::I])
    });
    for algorithm in SPGEMM_ALGORITHMS {
        rig.check(
            "entry count past 2³¹",
            algorithm,
            Support::Certain,
            |rig| {
                let ones = |shape| {
                    rig.matrix::<f32>(
                        &Model::from_fn(shape, |_, _| C::ONE),
                        Format::Csr,
                        IndexType::I32,
                    )
                };
                let outcome = SpGemm::new(
                    &rig.handle,
                    &ones([46_341, 1])?,
                    &ones([1, 46_341])?,
                    algorithm,
                );
                ensure(
                    matches!(
                        outcome,
                        Err(Error::IndexTooNarrow {
                            count: 2_147_488_281,
                            ..
                        })
                    ),
                    &outcome,
                )
            },
        );
    }
}

/// 1000², a quarter full, with values whose sums depend on their order.
pub(crate) fn repeatable(rig: &mut Rig) {
    const N: usize = 1000;
    let mut random = StdRng::seed_from_u64(0);
    let elements: Vec<f32> = (0..N * N)
        .map(|_| {
            if random.random_bool(0.25) {
                random.random()
            } else {
                0.0
            }
        })
        .collect();
    let same_bits = |times: usize, run: &mut dyn FnMut() -> Result<Vec<f32>>| {
        let first = run()?;
        ensure(first.iter().any(|value| *value != 0.0), "all zero")?;
        (1..times).try_for_each(|time| ensure(run()? == first, time))
    };
    for format in [Format::Csr, Format::Coo] {
        rig.check("repeatable", format, Support::Certain, |rig| {
            let (handle, stream) = (&rig.handle, &rig.stream);
            let dense = Dense::new(
                DenseLayout::packed([N, N], Order::RowMajor)?,
                Buffer::from_slice(stream, &elements)?,
            )?;
            let sparsify = || Matrix::from_dense(handle, format, IndexType::I32, dense.view());
            same_bits(3, &mut || sparsify()?.values().to_vec(stream))?;
            let (a, layout) = (sparsify()?, DenseLayout::packed([N, 32], Order::RowMajor)?);
            let (b, mut c) = (
                Buffer::from_slice(stream, &elements[..32 * N])?,
                Buffer::zeroed(stream, 32 * N)?,
            );
            let mut spmm = SpMm::<f32>::new(
                handle,
                &a,
                layout,
                layout,
                Algorithm::Deterministic,
                MatrixOptions::default(),
            )?;
            same_bits(50, &mut || {
                spmm.run(
                    handle,
                    1.0,
                    &a,
                    Dense::reading(layout, &b)?,
                    0.0,
                    Dense::writing(layout, &mut c)?,
                )?;
                c.to_vec(stream)
            })?;
            let mut spmv = SpMv::<f32>::new(handle, &a, Operation::None, Algorithm::Deterministic)?;
            same_bits(50, &mut || {
                spmv.run(
                    handle,
                    1.0,
                    &a,
                    b.view().slice(..N)?,
                    0.0,
                    c.view_mut().slice(..N)?,
                )?;
                c.view().slice(..N)?.to_vec(stream)
            })?;
            for algorithm in SPGEMM_ALGORITHMS
                .into_iter()
                .filter(|_| format == Format::Csr)
            {
                let corner = Dense::reading(
                    DenseLayout::strided([200, 200], Order::RowMajor, N)?,
                    dense.view().into_storage(),
                )?;
                let a = Matrix::from_dense(handle, format, IndexType::I32, corner)?;
                let square = || {
                    SpGemm::new(handle, &a, &a, algorithm)?
                        .1
                        .values()
                        .to_vec(stream)
                };
                let (first, second) = (square()?, square()?);
                println!(
                    "support: SpGEMM {algorithm:?} repeats its bits: {}",
                    first == second
                );
                ensure(
                    first.iter().zip(&second).all(|(a, b)| (a - b).abs() < 1e-3),
                    algorithm,
                )?;
            }
            Ok(())
        });
    }
}

/// f32 is rounded to TF32 only on request.
pub(crate) fn blocked_ell_precision(rig: &mut Rig) {
    let identity = Model::from_fn([32; 2], |row, column| f64::from(row == column).into());
    let (block, order) = (16, Order::RowMajor);
    let blocked = Format::BlockedEll { block, width: 0 };
    for (format, algorithm, allowed) in [
        (Format::Csr, Algorithm::Default, 0.0),
        (Format::Bsr { block, order }, Algorithm::Default, 0.0),
        (blocked, Algorithm::Default, 0.0),
        (blocked, Algorithm::Tf32, 0.5),
    ] {
        rig.check("precision", (format, algorithm), Support::Certain, |rig| {
            let a = rig.matrix::<f32>(
                &identity.map(|value| value * 1024.5),
                format,
                IndexType::I32,
            )?;
            let (b, mut c) = (
                rig.place(&identity, Order::ColumnMajor)?,
                rig.place(&identity, Order::ColumnMajor)?,
            );
            let mut product = SpMm::<f32>::new(
                &rig.handle,
                &a,
                b.layout,
                c.layout,
                algorithm,
                MatrixOptions::default(),
            )?;
            product.run(&rig.handle, 1.0, &a, b.matrix(), 0.0, c.matrix_mut())?;
            let first = c.buffer.to_vec(&rig.stream)?[0];
            println!("support: 1024.5 · 1 in f32 {format} is {first}");
            ensure((first - 1024.5).abs() <= allowed, first)
        });
    }
}
