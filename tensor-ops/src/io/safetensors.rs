//! Files in the safetensors format.
//!
//! ```
//! use tensor_ops::{Device, Tensor, safetensors};
//!
//! let device = Device::cpu();
//! let mut writer = safetensors::Writer::new();
//! writer.add("bias", Tensor::from_slice(&device, [2], &[1.5_f32, 2.5])?)?;
//! let bytes = writer.to_bytes()?;
//! let bias = safetensors::Reader::new(&bytes)?.tensor::<f64>("bias", &device)?;
//! assert_eq!(bias.to_vec()?, [1.5, 2.5]);
//! # Ok::<(), tensor_ops::Error>(())
//! ```

use std::collections::BTreeMap;
use std::fmt;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::base::dtype::{narrow, overwrite, unravel};
use crate::base::{Scalar, check_room, host_zeros, with_element};
use crate::{AsOperand, DType, Device, Element, Error, Result, Tensor};

const TYPES: [(DType, Dtype); 11] = [
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

const _: () = assert!(
    cfg!(target_endian = "little"),
    "the format is little-endian"
);

fn unusable(problem: impl fmt::Display) -> Error {
    err!(Interop: "safetensors: {problem}")
}

/// The bytes of a file, whose header has been checked against them.
pub struct Reader<'a>(SafeTensors<'a>);

impl<'a> Reader<'a> {
    /// Reads the header.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        SafeTensors::deserialize(bytes).map(Self).map_err(unusable)
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> Vec<&str> {
        let mut names = self.0.names();
        names.sort_unstable();
        names
    }

    /// The type in which a tensor is stored.
    ///
    /// # Errors
    ///
    /// If there is none of this name, or it holds integers, booleans or floats of under 16 bits.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        let stored = self.0.tensor(name).map_err(unusable)?.dtype();
        match TYPES.iter().find(|(_, theirs)| *theirs == stored) {
            Some(&(ours, _)) => Ok(ours),
            None => {
                bail!(Interop: "safetensors: {name:?} holds {stored:?}, which is no element type")
            }
        }
    }

    /// Converts a tensor to `T`, rounding it if that is narrower, and copies it to a device.
    ///
    /// # Errors
    ///
    /// As [`dtype`](Self::dtype); also if the tensor is complex and `T` is real, or if it holds a
    /// finite number that is too large for `T`.
    pub fn tensor<T: Element>(&self, name: &str, device: &Device) -> Result<Tensor<T>> {
        let (dtype, stored) = (self.dtype(name)?, self.0.tensor(name).map_err(unusable)?);
        if dtype.is_complex() && !T::DTYPE.is_complex() {
            bail!(Interop: "safetensors: {name:?} is complex, and cannot be converted to {}",
                T::DTYPE);
        }
        let mut values: Vec<T> = host_zeros(stored.data().len() / dtype.size())?;
        if dtype == T::DTYPE {
            overwrite(&mut values, |to| {
                to.copy_from_slice(stored.data());
                Ok(())
            })?;
        } else {
            let elements = stored.data().chunks_exact(dtype.size());
            for (position, (value, bytes)) in values.iter_mut().zip(elements).enumerate() {
                let exact = with_element!(dtype, Stored => Scalar::of(bytemuck::pod_read_unaligned::<<Stored as Element>::Bits>(bytes)).cast(dtype));
                *value = narrow(exact).map_err(|problem| {
                    let index = unravel(position, stored.shape());
                    unusable(format!("element {index:?} of {name:?}: {problem}"))
                })?;
            }
        }
        Tensor::from_slice(device, stored.shape(), &values)
    }
}

/// Collects tensors of any types on the host, for one file.
#[derive(Default)]
pub struct Writer(BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>);

impl Writer {
    /// A writer without tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies a tensor or a view.
    ///
    /// # Errors
    ///
    /// If the name is taken or reserved, or for complex128, which the format lacks.
    pub fn add<O: AsOperand>(&mut self, name: &str, operand: O) -> Result<&mut Self> {
        let Some(&(_, dtype)) = TYPES.iter().find(|(ours, _)| *ours == O::Element::DTYPE) else {
            return Err(unusable(format!("the format has no {}", O::Element::DTYPE)));
        };
        if name == "__metadata__" || self.0.contains_key(name) {
            return Err(unusable(format!("the name {name:?} is taken")));
        }
        let view = operand.as_operand().dense()?;
        let values = view.to_vec()?;
        let mut bytes = host_zeros(size_of_val(&values[..]))?;
        bytes.copy_from_slice(bytemuck::cast_slice(&values));
        self.0
            .insert(name.to_owned(), (dtype, view.shape().into(), bytes));
        Ok(self)
    }

    /// The contents of the file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        check_room(self.0.values().map(|(.., bytes)| bytes.len()).sum())?;
        let views = self.0.iter().map(|(name, (dtype, shape, bytes))| {
            Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        let views = views.collect::<Result<Vec<_>, _>>();
        let bytes = views.and_then(|views| safetensors::serialize(views, None));
        bytes.map_err(unusable)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.names()).finish()
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Writer").field(&self.0.keys()).finish()
    }
}
