//! ndarray, DLPack, .npz and safetensors.

use std::io::Cursor;

use dlpark::ffi::{DLManagedTensor, DLManagedTensorVersioned};
use ndarray::{array, s};
use tensor_ops::npy::{NpzReader, NpzWriter};
use tensor_ops::{
    Complex32, Complex64, DType, Device, Result, Tensor, TensorView, TensorViewMut, bf16, dlpack,
    safetensors,
};

use crate::{assert_refused, counting, tensor};

crate::on_every_device!(
    ndarray_is_copied_both_ways,
    dlpack_goes_round_and_frees_once,
    legacy_dlpack_goes_round_and_frees_once,
    an_empty_dlpack_tensor_has_null_data,
    integers_go_round
);

fn integers_go_round(device: &Device) -> Result<()> {
    fn check<T: tensor_ops::Element>(device: &Device, values: &[T], descr: &str) -> Result<()> {
        let (own, mut file) = (tensor(device, &[values.len()], values), Vec::new());
        tensor_ops::npy::write(&mut file, &own)?;
        assert!(String::from_utf8_lossy(&file).contains(descr), "{descr}");
        let array = tensor_ops::npy::read(&file[..])?;
        assert_eq!(array.stored_dtype(), Some(T::DTYPE));
        assert_eq!(array.into_tensor::<T>(device)?.to_vec()?, values);
        let bytes = safetensors::Writer::new().add("x", &own)?.to_bytes()?;
        assert_eq!(
            safetensors::Reader::new(&bytes)?
                .tensor::<T>("x", device)?
                .to_vec()?,
            values
        );
        // SAFETY: the pointer is a fresh export, which nothing else uses.
        let imported = unsafe { dlpack::import::<T>(dlpack::export(own, device)?, device) }?;
        assert_eq!(imported.view().to_vec()?, values);
        Ok(())
    }
    check(device, &[i64::MIN, i64::MAX, -1], "<i8")?;
    check(device, &[i32::MIN, 7], "<i4")?;
    check(device, &[0_u8, 255], "u1")?;
    check(device, &[true, false], "b1")?;
    let mut file = Vec::new();
    tensor_ops::npy::write(&mut file, tensor(device, &[1], &[256_i64]))?;
    assert_refused(
        tensor_ops::npy::read(&file[..])?.into_tensor::<u8>(device),
        "256, which u8 does not",
    );
    Ok(())
}

fn ndarray_is_copied_both_ways(device: &Device) -> Result<()> {
    let array = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let corners = Tensor::from_ndarray(device, &array.slice(s![..;-1, ..;2]))?;
    assert_eq!(
        corners.view().permute([1, 0])?.to_ndarray()?,
        array![[4.0, 1.0], [6.0, 3.0]].into_dyn()
    );
    Ok(())
}

#[test]
fn ndarray_is_borrowed_unless_it_has_gaps() -> Result<()> {
    let mut array = array![[1.0, 2.0], [3.0, 4.0]];
    assert_eq!(
        TensorView::try_from(array.t().slice(s![..;-1, ..]))?.to_vec()?,
        [2.0, 4.0, 1.0, 3.0]
    );
    assert_refused(TensorView::try_from(array.column(0)), "gaps");
    TensorViewMut::try_from(array.slice_mut(s![1, ..;-1]))?
        .axpy(10.0, counting(&Device::cpu(), &[2]))?;
    assert_eq!(array, array![[1.0, 2.0], [13.0, 4.0]]);
    Ok(())
}

fn dlpack_goes_round_and_frees_once(device: &Device) -> Result<()> {
    let pool = device.new_pool(1 << 20)?;
    let managed = dlpack::export(counting(&pool, &[2, 3]), device)?;
    // SAFETY: the tensor is ours until an import succeeds. The changed layout, which reverses the
    // rows, has the same elements.
    let mut imported = unsafe {
        assert_refused(dlpack::import::<f32>(managed, device), "not f32");
        let tensor = &mut managed
            .cast::<DLManagedTensorVersioned>()
            .as_mut()
            .dl_tensor;
        (*tensor.strides, tensor.byte_offset) = (-3, 24);
        dlpack::import::<f64>(managed, device)?
    };
    imported.view_mut()?.select(1, 0)?.assign(9.0)?;
    assert_eq!(imported.view().to_vec()?, [9.0, 4.0, 5.0, 9.0, 1.0, 2.0]);
    assert_eq!(pool.pool_in_use()?, Some(48));
    drop(imported);
    assert_eq!(pool.pool_in_use()?, Some(0));
    Ok(())
}

fn legacy_dlpack_goes_round_and_frees_once(device: &Device) -> Result<()> {
    let pool = device.new_pool(1 << 20)?;
    for read_only in [false, true] {
        let managed = dlpack::export_legacy(counting(&pool, &[2, 2]), device)?;
        // SAFETY: the tensor is ours until an import succeeds.
        let mut imported = unsafe {
            assert_refused(
                dlpack::import_legacy::<f32>(managed, device, read_only),
                "not f32",
            );
            dlpack::import_legacy::<f64>(managed, device, read_only)?
        };
        assert_eq!(imported.view().to_vec()?, [0.0, 1.0, 2.0, 3.0]);
        assert_eq!(imported.view_mut().is_err(), read_only);
        assert_eq!(pool.pool_in_use()?, Some(32));
        drop(imported);
        assert_eq!(pool.pool_in_use()?, Some(0));
    }
    Ok(())
}

fn an_empty_dlpack_tensor_has_null_data(device: &Device) -> Result<()> {
    let versioned = dlpack::export(counting(device, &[3, 0]), device)?;
    let legacy = dlpack::export_legacy(counting(device, &[3, 0]), device)?;
    // SAFETY: both tensors are ours until they are imported.
    unsafe {
        assert!(
            versioned
                .cast::<DLManagedTensorVersioned>()
                .as_ref()
                .dl_tensor
                .data
                .is_null()
        );
        assert!(
            legacy
                .cast::<DLManagedTensor>()
                .as_ref()
                .dl_tensor
                .data
                .is_null()
        );
        assert_eq!(
            dlpack::import::<f64>(versioned, device)?.view().shape(),
            [3, 0]
        );
        assert_eq!(
            dlpack::import_legacy::<f64>(legacy, device, false)?
                .view()
                .shape(),
            [3, 0]
        );
    }
    Ok(())
}

#[test]
fn npz_holds_named_arrays() -> Result<()> {
    let device = Device::cpu();
    let mut writer = NpzWriter::new(Cursor::new(Vec::new()));
    writer
        .add("a", counting(&device, &[2, 2]).view().permute([1, 0])?)?
        .add("z", tensor(&device, &[], &[Complex32::I]))?;
    assert_refused(writer.add("a", counting(&device, &[1])), "cannot add \"a\"");
    let bytes = writer.finish()?.into_inner();
    let mut reader = NpzReader::new(Cursor::new(&bytes))?;
    assert_eq!(reader.names(), ["a", "z"]);
    assert_eq!(
        reader.array("a")?.into_tensor::<f64>(&device)?.to_vec()?,
        [0.0, 2.0, 1.0, 3.0]
    );
    assert_refused(reader.array("b"), "\"b\"");
    assert_refused(NpzReader::new(Cursor::new(&bytes[..100])), ".npz");

    // numpy.savez_compressed(file, x=numpy.arange(3))
    let mut numpys = NpzReader::new(Cursor::new(include_bytes!("compressed.npz")))?;
    assert_eq!(
        numpys.array("x")?.into_tensor::<f32>(&device)?.to_vec()?,
        [0.0, 1.0, 2.0]
    );
    Ok(())
}

#[test]
fn safetensors_keeps_types() -> Result<()> {
    let device = Device::cpu();
    let mut writer = safetensors::Writer::default();
    writer
        .add("w", tensor(&device, &[1, 1], &[bf16::from_f32(1.5)]))?
        .add("z", tensor(&device, &[], &[Complex32::I]))?;
    assert_refused(writer.add("w", counting(&device, &[1])), "taken");
    assert_refused(
        writer.add("c", tensor(&device, &[], &[Complex64::I])),
        "no complex128",
    );
    let bytes = writer.to_bytes()?;
    let reader = safetensors::Reader::new(&bytes)?;
    assert_eq!(
        (reader.names(), reader.dtype("w")?),
        (vec!["w", "z"], DType::Bf16)
    );
    assert_eq!(reader.tensor::<f64>("w", &device)?.to_string(), "[[1.5]]");
    assert_eq!(
        reader.tensor::<Complex32>("z", &device)?.item()?,
        Complex32::I
    );
    assert_refused(reader.tensor::<f32>("z", &device), "complex");
    assert_refused(
        safetensors::Reader::new(&100_000_001_u64.to_le_bytes()),
        "header too large",
    );
    assert_refused(
        safetensors::Reader::new(&bytes[..bytes.len() - 1]),
        "safetensors",
    );
    Ok(())
}

#[test]
fn fp8_goes_to_files_and_through_dlpack() -> Result<()> {
    use tensor_ops::{F8E4M3, F8E5M2};
    let device = Device::cpu();
    let (wide, mut writer) = (
        tensor(&device, &[2], &[-0.25, 512.0_f32]),
        safetensors::Writer::default(),
    );
    let small = wide.cast::<F8E5M2>().eval()?;
    let bytes = writer.add("w", &small)?.to_bytes()?;
    let reader = safetensors::Reader::new(&bytes)?;
    assert_eq!(reader.dtype("w")?, DType::F8E5M2);
    assert_eq!(
        reader.tensor::<f32>("w", &device)?.to_vec()?,
        wide.to_vec()?
    );
    assert_refused(
        reader.tensor::<F8E4M3>("w", &device),
        "too large for f8e4m3",
    );
    // SAFETY: the export is whole, and is given up here.
    let back = unsafe { dlpack::import::<F8E5M2>(dlpack::export(small, &device)?, &device) }?;
    assert_eq!(back.view().cast::<f32>().eval()?.to_vec()?, wide.to_vec()?);
    Ok(())
}
