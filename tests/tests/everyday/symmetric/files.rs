//! Symmetric tensors in .npz files.

use std::io::Cursor;

use tensor_ops::npy::{NpzReader, NpzWriter};
use tensor_ops::symmetric::{Direction, SymmetricTensor};
use tensor_ops::{Device, Element, Result, Tensor, einsum};

use super::{Draw, SMALL, each_type};
use crate::assert_refused;

crate::on_every_device!(tensors_come_back_whole);

fn round_trip<T: Element>(draw: &mut Draw<'_>) -> Result<()> {
    let legs = draw.legs(3, SMALL);
    let a = draw.tensor::<T>(&legs)?;
    let (scalar, mut writer) = (
        einsum("abc,abc", [&a, &a.conj()?])?,
        NpzWriter::new(Cursor::new(Vec::new())),
    );
    writer
        .add_symmetric("a", &a)?
        .add_symmetric("scalar", &scalar)?;
    let mut reader = NpzReader::new(writer.finish()?)?;
    for (name, saved) in [("a", a), ("scalar", scalar)] {
        let loaded = reader.symmetric::<T>(name, draw.device)?;
        assert_eq!(
            (loaded.legs(), loaded.charge(), loaded.values().to_vec()?),
            (saved.legs(), saved.charge(), saved.values().to_vec()?)
        );
    }
    Ok(())
}

fn tensors_come_back_whole(device: &Device) -> Result<()> {
    each_type!(round_trip, device, 28)
}

/// A file of version 1, written out here so that it stays one. One array can be replaced, or with no shape left out.
fn version_one(part: &str, shape: &[usize], numbers: &[f64]) -> Result<Vec<u8>> {
    let arrays: [(_, &[usize], &[f64]); 7] = [
        ("version", &[1], &[1.0]),
        ("moduli", &[1], &[2.0]),
        ("charge", &[1], &[1.0]),
        ("legs", &[2, 2], &[1.0, 2.0, -1.0, 2.0]),
        (
            "sectors",
            &[4, 2],
            &[0.0, 1.0, 1.0, 2.0, 0.0, 1.0, 1.0, 1.0],
        ),
        ("blocks", &[2, 3], &[0.0, 0.0, 1.0, 1.0, 1.0, 0.0]),
        ("values", &[3], &[7.0, 8.0, 9.0]),
    ];
    let mut writer = NpzWriter::new(Cursor::new(Vec::new()));
    for (name, shape, numbers) in arrays.map(|own| {
        if own.0 == part {
            (part, shape, numbers)
        } else {
            own
        }
    }) {
        if !shape.is_empty() {
            writer.add(
                &format!("t/{name}"),
                Tensor::from_slice(&Device::cpu(), shape, numbers)?,
            )?;
        }
    }
    Ok(writer.finish()?.into_inner())
}

#[test]
fn loading_checks_everything() -> Result<()> {
    let load = |file: Vec<u8>| -> Result<SymmetricTensor<f64>> {
        NpzReader::new(Cursor::new(file))?.symmetric("t", &Device::cpu())
    };
    let mut file = version_one("", &[], &[])?;
    let good = load(file.clone())?;
    assert_eq!(
        (good.to_dense()?.to_vec()?, good.legs()[1].direction()),
        (vec![0.0, 7.0, 8.0, 0.0, 9.0, 0.0], Direction::In)
    );
    let at = file
        .windows(8)
        .position(|bytes| bytes == 9_f64.to_le_bytes())
        .unwrap();
    file[at] = 1;
    assert_refused(load(file), "checksum");
    let cases: [(_, &[usize], &[f64], _); 11] = [
        ("version", &[1], &[2.0], "its version is [2]"),
        ("moduli", &[], &[], "t/moduli"),
        ("moduli", &[1], &[-2.0], "modulus"),
        ("charge", &[1], &[0.5], "in `charge`"),
        ("charge", &[1], &[0.0], "`blocks` does not list"),
        (
            "legs",
            &[2, 2],
            &[1.0, 2.0, 0.0, 2.0],
            "leg 1 needs a direction",
        ),
        ("legs", &[1, 2], &[1.0, 2.0], "belong to no leg"),
        ("legs", &[4], &[1.0, 2.0, -1.0, 2.0], "needs 2 columns"),
        (
            "sectors",
            &[4, 2],
            &[0.0, 1.0, 1.0, -2.0, 0.0, 1.0, 1.0, 1.0],
            "out of range",
        ),
        (
            "sectors",
            &[4, 2],
            &[0.0, 1.0, 2.0, 2.0, 0.0, 1.0, 1.0, 1.0],
            "twice",
        ),
        ("values", &[2], &[7.0, 8.0], "its blocks have 3 elements"),
    ];
    for (part, shape, numbers, cause) in cases {
        assert_refused(load(version_one(part, shape, numbers)?), cause);
    }
    Ok(())
}
