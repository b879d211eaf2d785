//! The operands that a command line names: files, or shapes to fill at random.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};
use tensor_ops::{Complex64, DType, Device, Element, Tensor};

use crate::array::{Array, Source};
use crate::sizes::Shapes;

pub(crate) enum Operands {
    Files(Vec<Source>),
    Random { shapes: Shapes, seed: u64 },
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

impl Operands {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let files = paths.iter().map(|path| Source::read(path));
        files.collect::<Result<_>>().map(Self::Files)
    }

    pub(crate) fn shapes(&self) -> Vec<&[usize]> {
        match self {
            Self::Files(files) => files.iter().map(Source::shape).collect(),
            Self::Random { shapes, .. } => shapes.0.iter().map(Vec::as_slice).collect(),
        }
    }

    /// The narrowest type that holds every operand.
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Files(files) => Source::common_type(files),
            Self::Random { .. } => DType::F64,
        }
    }

    pub(crate) fn into_arrays<T: Element>(self, device: &Device) -> Result<Vec<Array<T>>> {
        match self {
            Self::Files(files) => files
                .into_iter()
                .map(|file| file.into_array(device))
                .collect(),
            Self::Random { shapes, seed } => {
                let mut rng = ChaCha12Rng::seed_from_u64(seed);
                shapes
                    .0
                    .iter()
                    .map(|shape| random(device, shape, &mut rng).map(Array::Dense))
                    .collect()
            }
        }
    }
}

/// Real and imaginary parts are uniform in [-1, 1).
fn random<T: Element>(
    device: &Device,
    shape: &[usize],
    rng: &mut ChaCha12Rng,
) -> Result<Tensor<T>> {
    let mut part = |wanted: bool| {
        if wanted {
            rng.random_range(-1.0..1.0)
        } else {
            0.0
        }
    };
    Ok(Tensor::from_fn(device, shape, |_| {
        T::from_complex(Complex64::new(part(true), part(T::DTYPE.is_complex())))
    })?)
}
