//! The operands that a command line names: files, or shapes to fill at random.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};
use tensor_ops::{Complex64, DType, Device, Element, Tensor};

use crate::array::{AnyArray, InputFile};
use crate::sizes::Shapes;

pub(crate) enum Given {
    Files(Vec<InputFile>),
    /// With the seed.
    Random(Shapes, u64),
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

impl Given {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let files = paths.iter().map(|path| InputFile::read(path));
        files.collect::<Result<_>>().map(Self::Files)
    }

    pub(crate) fn shapes(&self) -> Vec<&[usize]> {
        match self {
            Self::Files(files) => files.iter().map(InputFile::shape).collect(),
            Self::Random(shapes, _) => shapes.0.iter().map(Vec::as_slice).collect(),
        }
    }

    /// The narrowest type that holds every operand.
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Files(files) => InputFile::common_type(files),
            Self::Random(..) => DType::F64,
        }
    }

    pub(crate) fn into_arrays<T: Element>(self, device: &Device) -> Result<Vec<AnyArray<T>>> {
        match self {
            Self::Files(files) => files.into_iter().map(|f| f.into_array(device)).collect(),
            Self::Random(Shapes(shapes), seed) => {
                let mut rng = ChaCha12Rng::seed_from_u64(seed);
                let mut tensor = |shape| Tensor::from_fn(device, shape, |_| random(&mut rng));
                let arrays = shapes
                    .iter()
                    .map(|shape| Ok(AnyArray::Dense(tensor(shape)?)));
                arrays.collect()
            }
        }
    }
}

/// Real and imaginary parts are uniform in [-1, 1).
fn random<T: Element>(rng: &mut ChaCha12Rng) -> T {
    let mut part = || rng.random_range(-1.0..1.0);
    let (re, im) = (part(), T::DTYPE.is_complex().then(part));
    T::from_complex(Complex64::new(re, im.unwrap_or(0.0)))
}
