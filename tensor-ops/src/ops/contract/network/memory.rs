//! The memory that a network needs, from planning it as a run would, but without its tensors.

use super::{PathInfo, TensorNetwork};
use crate::backend::Effort;
use crate::ir::Buffer;
use crate::ops::View;
use crate::ops::contract::PLAIN;
use crate::ops::contract::Scaling;
use crate::ops::contract::einsum::Settings;
use crate::ops::contract::job::Job;
use crate::order::{Slicing, find_path};
use crate::{DType, Device, Einsum, Error, Result};

/// A path for a [`TensorNetwork`], with the memory that it takes on a device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The path and its cost.
    pub info: PathInfo,
    /// The operands, the result, the intermediates and the workspace together. It is `None` if a
    /// tensor or a step is too large to address.
    pub peak_bytes: Option<usize>,
    /// The base-2 logarithm of `peak_bytes`, or else of the bytes of the tensors alone.
    pub log2_peak_bytes: f64,
    /// How many times the path is followed, each time over other ranges of the `sliced` labels.
    pub slices: u64,
    /// Each sliced label, with the length of its ranges.
    pub sliced: Vec<(String, usize)>,
}

impl TensorNetwork {
    /// Orders the network and plans it untuned for packed operands on `device`, but allocates no tensor.
    ///
    /// Under the einsum's [memory limit](crate::Einsum::memory_limit) it slices labels as far as is
    /// needed, or fails with [`Error::MemoryLimit`].
    ///
    /// ```
    /// # use tensor_ops::{DType, Device, Einsum, TensorNetwork};
    /// let shapes = [&[100_000, 100][..], &[20, 100, 100], &[100_000, 100]];
    /// let einsum = Einsum::new("ab,cbe,ae->ac")?.memory_limit(256 << 20);
    /// let plan = TensorNetwork::new(einsum, shapes)?.plan_memory(&Device::cpu(), DType::F64)?;
    /// assert_eq!(plan.sliced[0].0, "a");
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn plan_memory(&self, device: &Device, dtype: DType) -> Result<MemoryPlan> {
        let bound = self.bind()?;
        let network = self.network(&bound, |extent| extent != 1);
        let settings = Settings {
            // Tuning would allocate operands.
            tuning: None,
            ..self.einsum.settings.clone()
        };
        let packed = |shape: &Vec<usize>| View::packed(Buffer::Input(0), shape, dtype);
        let inputs = self.shapes.iter().map(packed).collect::<Result<Vec<_>>>();
        let scaling = Scaling::new(self.shapes.len(), PLAIN);
        let quiet = Einsum {
            progress: None,
            ..self.einsum.clone()
        };
        let job =
            inputs.and_then(|inputs| Job::new(&quiet, settings.clone(), &inputs, None, scaling));
        let mut path = match &job {
            Ok(job) => job.order()?,
            Err(_) => find_path(&network, &settings.order, settings.objective, None)?,
        };
        let job = job.map_err(|_| Error::TooLarge("an operand or the result".to_owned()));
        let planned = job.and_then(|job| {
            let (work, slicing) =
                job.plan_along(device.backend(), &mut path, None, Effort::Reused)?;
            Ok((
                job.signature
                    .given_bytes()
                    .checked_add(work.scratch_bytes()),
                slicing,
            ))
        });
        let (peak_bytes, slicing) = match planned {
            Err(Error::TooLarge(_)) if settings.memory_limit.is_none() => {
                (None, Slicing::default())
            }
            planned => planned?,
        };
        let names = self.label_names(&bound);
        let sliced = slicing
            .cuts
            .iter()
            .map(|cut| (names[cut.label].clone(), cut.length));
        Ok(MemoryPlan {
            info: PathInfo::new(self, &bound, &path, &slicing)?,
            peak_bytes,
            log2_peak_bytes: match peak_bytes {
                Some(bytes) => (bytes as f64).log2(),
                None => path.log2_held(&network) + (dtype.size() as f64).log2(),
            },
            slices: slicing.count(&bound.extents),
            sliced: sliced.collect(),
        })
    }
}
