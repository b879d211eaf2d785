//! cuSPARSE's prepared operations. The raw side makes the one call, on descriptors that are already set.

use std::ffi::c_void;
use std::ptr;

use criterion::Criterion;
use cuda_safe::cusparse::*;
use cuda_safe::{Buffer, Device, Result, Stream};
use cusparse_sys::{
    cudaDataType, cusparseOperation_t, cusparseSDDMMAlg_t, cusparseSpMMAlg_t, cusparseSpMVAlg_t,
    cusparseSpSVAlg_t, cusparseStatus_t,
};

const OP: cusparseOperation_t = cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE;
const F32: cudaDataType = cudaDataType::CUDA_R_32F;

fn compare(
    criterion: &mut Criterion,
    name: &str,
    mut raw: impl FnMut() -> cusparseStatus_t,
    mut safe: impl FnMut() -> Result<()>,
) {
    let mut group = criterion.benchmark_group(name);
    group.bench_function("raw", |bencher| bencher.iter(|| assert_eq!(raw().0, 0)));
    group.bench_function("safe", |bencher| bencher.iter(|| safe().unwrap()));
    group.finish();
}

pub(crate) fn measure(criterion: &mut Criterion) -> Result<()> {
    let stream = Stream::new(&Device::new(0)?)?;
    // The raw calls need the context to be current.
    let _current = stream.enqueue()?;
    let (handle, library) = (Handle::new(&stream)?, library()?);
    let structure = Structure::from_host(&stream, Format::Csr, [2, 2], &[0, 1, 2], &[0, 1])?;
    let mut a = Matrix::new(structure, Buffer::from_slice(&stream, &[1.0f32; 2])?)?;
    let zeros = |len| Buffer::<f32>::zeroed(&stream, len);
    let (x, mut y, b, mut c, mut workspace) =
        (zeros(2)?, zeros(2)?, zeros(4)?, zeros(4)?, zeros(64)?);
    let (layout, options) = (
        DenseLayout::packed([2, 2], Order::RowMajor)?,
        MatrixOptions::default(),
    );
    let input = Dense::reading(layout, &b)?;
    let descriptors = [
        a.descriptor(&handle)?,
        Descriptor::of_vector(&handle, &x)?,
        Descriptor::of_vector(&handle, &y)?,
        input.descriptor(&handle)?,
        Dense::reading(layout, &c)?.descriptor(&handle)?,
    ];
    let [ra, rx, ry, rb, rc] = descriptors.each_ref().map(Descriptor::as_raw);
    let (raw, work) = (
        handle.as_raw(),
        stream.enqueue()?.write(&mut workspace)? as *mut c_void,
    );
    let one = ptr::from_ref(&1.0f32).cast();

    let mut solve = SpSv::new(&handle, &a, Triangle::Lower, Operation::None)?;
    let (mut analysis, algorithm) = (ptr::null_mut(), cusparseSpSVAlg_t(0));
    // SAFETY: here and below, the descriptors name live buffers that only this stream uses, and the
    // workspace is larger than any that the double asks for.
    let _analysis = unsafe {
        (library.cusparseSpSV_createDescr)(&mut analysis);
        (library.cusparseSpSV_analysis)(
            raw,
            OP,
            one,
            ra.cast(),
            rx.cast(),
            ry.cast(),
            F32,
            algorithm,
            analysis,
            work,
        );
        Descriptor::from_raw(&handle, DescriptorKind::SpSv, analysis.cast())
    };
    // SAFETY: see above.
    let call = || unsafe {
        (library.cusparseSpSV_solve)(
            raw,
            OP,
            one,
            ra.cast(),
            rx.cast(),
            ry.cast(),
            F32,
            algorithm,
            analysis,
        )
    };
    compare(criterion, "spsv", call, || {
        solve.run(&handle, 1.0, &x, &mut y)
    });

    let mut product = SpMv::<f32>::new(&handle, &a, Operation::None, Algorithm::Default)?;
    // SAFETY: see above.
    let call = || unsafe {
        (library.cusparseSpMV)(
            raw,
            OP,
            one,
            ra.cast(),
            rx.cast(),
            one,
            ry.cast(),
            F32,
            cusparseSpMVAlg_t(0),
            work,
        )
    };
    compare(criterion, "spmv", call, || {
        product.run(&handle, 1.0, &a, &x, 1.0, &mut y)
    });

    let mut product = SpMm::<f32>::new(&handle, &a, layout, layout, Algorithm::Default, options)?;
    // SAFETY: see above.
    let call = || unsafe {
        (library.cusparseSpMM)(
            raw,
            OP,
            OP,
            one,
            ra.cast(),
            rb.cast(),
            one,
            rc.cast(),
            F32,
            cusparseSpMMAlg_t(0),
            work,
        )
    };
    compare(criterion, "spmm", call, || {
        product.run(
            &handle,
            1.0,
            &a,
            input,
            1.0,
            Dense::writing(layout, &mut c)?,
        )
    });

    let mut product = Sddmm::<f32>::new(&handle, layout, layout, &a, options)?;
    // SAFETY: see above.
    let call = || unsafe {
        (library.cusparseSDDMM)(
            raw,
            OP,
            OP,
            one,
            rb.cast(),
            rb.cast(),
            one,
            ra.cast(),
            F32,
            cusparseSDDMMAlg_t(0),
            work,
        )
    };
    compare(criterion, "sddmm", call, || {
        product.run(&handle, 1.0, input, input, 1.0, &mut a)
    });
    stream.synchronize()
}
