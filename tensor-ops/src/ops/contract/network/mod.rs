//! An einsum with the shapes of its operands, but no tensors.

mod info;
mod memory;

pub use info::{PathInfo, PathStep};
pub use memory::MemoryPlan;

use super::bind::Bound;
use crate::order::{Network, Slicing, find_path};
use crate::{Einsum, Label, Result};

/// An [`Einsum`] with the shapes of its operands. Ordering it needs no device and no tensors, so it
/// may be far too large to run.
///
/// ```
/// # use tensor_ops::{Einsum, Order, TensorNetwork};
/// let chain = Einsum::new("ab,bc,c->a")?.order(Order::Optimal);
/// let info = TensorNetwork::new(chain, [&[10, 20][..], &[20, 30], &[30]])?.find_path()?;
/// assert_eq!(info.path(), [[1, 2], [0, 1]]);
/// assert_eq!(10_f64.powf(info.log10_flops()).round(), 1600.0);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorNetwork {
    pub(crate) einsum: Einsum,
    pub(crate) shapes: Vec<Vec<usize>>,
    /// What a file calls each [`Label::Integer`].
    pub(crate) names: Vec<String>,
}

impl TensorNetwork {
    /// Takes one shape for each operand, and fails if they do not fit the expression.
    pub fn new(einsum: Einsum, shapes: impl IntoIterator<Item: AsRef<[usize]>>) -> Result<Self> {
        let network = Self {
            einsum,
            shapes: shapes.into_iter().map(|s| s.as_ref().to_vec()).collect(),
            names: Vec::new(),
        };
        network.bind()?;
        Ok(network)
    }

    /// The expression and its options, which can run on tensors of these [`shapes`](Self::shapes).
    pub fn einsum(&self) -> &Einsum {
        &self.einsum
    }

    /// The shape of each operand.
    pub fn shapes(&self) -> &[Vec<usize>] {
        &self.shapes
    }

    /// The shape of the result.
    pub fn output_shape(&self) -> Result<Vec<usize>> {
        Ok(self.bind()?.output_shape())
    }

    /// Changes the options of the einsum, as in `network.with(|einsum| einsum.order(order))`.
    #[must_use]
    pub fn with(mut self, options: impl FnOnce(Einsum) -> Einsum) -> Self {
        self.einsum = options(self.einsum);
        self
    }

    /// Orders the network as the einsum's [`Order`](crate::Order) says, and counts the cost.
    pub fn find_path(&self) -> Result<PathInfo> {
        let bound = self.bind()?;
        let settings = &self.einsum.settings;
        let varying = self.network(&bound, |extent| extent != 1);
        let path = find_path(&varying, &settings.order, settings.objective, None)?;
        PathInfo::new(self, &bound, &path, &Slicing::default())
    }

    fn bind(&self) -> Result<Bound> {
        let shapes: Vec<&[usize]> = self.shapes.iter().map(Vec::as_slice).collect();
        Bound::new(&self.einsum.expression, &shapes)
    }

    /// The labels of the axes whose extents pass `include`.
    fn network(&self, bound: &Bound, include: impl Fn(usize) -> bool) -> Network {
        let inputs = bound
            .inputs
            .iter()
            .zip(&self.shapes)
            .map(|(labels, shape)| {
                let axes = labels.iter().zip(shape).filter(|&(_, &e)| include(e));
                let mut labels: Vec<usize> = axes.map(|(&label, _)| label).collect();
                labels.sort_unstable();
                labels.dedup();
                labels
            });
        Network {
            inputs: inputs.collect(),
            output: bound.output.clone(),
            extents: bound.extents.clone(),
        }
    }

    fn label_names(&self, bound: &Bound) -> Vec<String> {
        let name = |(number, &label): (usize, &Label)| match label {
            Label::Ellipsis => format!("...{number}"),
            Label::Char(letter) => letter.to_string(),
            Label::Integer(n) => self.names.get(n).cloned().unwrap_or_else(|| n.to_string()),
            Label::Negative(n) => format!("-{n}"),
        };
        let names = bound.names.iter().enumerate().map(name);
        // A control character would garble a table.
        names
            .map(|name| name.replace(char::is_control, "\u{fffd}"))
            .collect()
    }
}
