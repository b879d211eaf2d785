//! One line of a results file.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::protocol::Details;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Implementation {
    /// A tuned plan
    TensorOps,
    /// A plan without tuning
    TensorOpsUntuned,
    /// One-shot calls, once the compiles in the background have finished
    TensorOpsEager,
    /// A whole process with empty cache folders, the driver's too
    TensorOpsCold,
    /// A tuned plan that may use only cuTENSOR
    TensorOpsCutensor,
    /// An operation graph held to one stream
    TensorOpsOneStream,
    /// Our dense tensors, in place of block-sparse ones
    Dense,
    /// A tuned plan in bf16, in place of FP8
    Bf16,
    /// cuTENSOR's default plan, through cutensor-sys
    Cutensor,
    /// torch.einsum, with a contiguous output
    Torch,
    /// PyTorch's own function for a formula that the others write out
    TorchFused,
    /// The same steps, replayed as a CUDA graph
    TorchGraph,
    /// cuTensorNet, autotuned
    Cutensornet,
    /// A network under jax.jit
    Jax,
    /// cuSPARSE's fastest CSR algorithm
    Cusparse,
    /// cuSOLVER's polar SVD, through cuda-safe
    Cusolver,
    /// CuPy
    Cupy,
    /// symmray on PyTorch, in the faster of its two modes
    Symmray,
    /// TeNPy, on all the cores of the host
    Tenpy,
    /// PyAMG's smoothed aggregation with its defaults, under SciPy's CG
    Pyamg,
    /// NumPy; its einsum with optimize=True, and a contiguous output
    Numpy,
    /// The time to move the bytes once or to do the flops, whichever is longer
    Floor,
}

impl Implementation {
    pub(crate) const PEERS: [Self; 15] = [
        Self::Bf16,
        Self::Pyamg,
        Self::Dense,
        Self::Symmray,
        Self::Tenpy,
        Self::Cutensor,
        Self::Torch,
        Self::TorchFused,
        Self::TorchGraph,
        Self::Cutensornet,
        Self::Jax,
        Self::Cusparse,
        Self::Cusolver,
        Self::Cupy,
        Self::Numpy,
    ];

    pub(crate) fn is_ours(self) -> bool {
        self != Self::Floor && !Self::PEERS.contains(&self)
    }
}

/// A value's name on the command line.
pub(crate) fn name(value: impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("no value is hidden");
    value.get_name().into()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) suite: String,
    pub(crate) case: String,
    pub(crate) dtype: String,
    pub(crate) implementation: Implementation,
    /// `None` if it failed, or gave a wrong result.
    pub(crate) ms: Option<f64>,
    /// In units of rounding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<String>,
    #[serde(flatten)]
    pub(crate) details: Details,
    pub(crate) group: String,
    /// In the form that `--case` takes.
    pub(crate) contraction: String,
    /// The device and the libraries of the run.
    pub(crate) machine: String,
}

impl Record {
    pub(crate) fn append_to(&self, path: &Path) -> Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        let file = File::options().append(true).create(true).open(path);
        let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<Record>> {
    let context = || format!("cannot read {}", path.display());
    let file = BufReader::new(File::open(path).with_context(context)?);
    let records = serde_json::Deserializer::from_reader(file).into_iter();
    records.collect::<Result<_, _>>().with_context(context)
}
