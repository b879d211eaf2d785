//! An einsum's expression and its options.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::expression::Expression;
use crate::{Error, Label, Objective, Order, Precision, Result, Route};

/// The choices that shape a plan.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Settings {
    pub(crate) precision: Precision,
    pub(crate) route: Route,
    pub(crate) order: Order,
    pub(crate) objective: Objective,
    /// The time to spend on the whole program.
    pub(crate) tuning: Option<Duration>,
    pub(crate) deterministic: bool,
    pub(crate) memory_limit: Option<usize>,
    /// The positions of operands whose values seldom change.
    pub(crate) constants: Vec<usize>,
    /// The type of the result, if the operands are FP8.
    pub(crate) fp8_into: Option<crate::DType>,
}

/// An [`einsum`](crate::einsum()) expression with options, to run once or to [plan](Self::plan) for reuse.
///
/// ```
/// # use tensor_ops::{Device, Einsum, Tensor};
/// let device = Device::cpu();
/// let x = Tensor::from_slice(&device, [2], &[1.0, 2.0])?;
/// let mut out = Tensor::from_slice(&device, [2, 2], &[1.0; 4])?;
/// Einsum::new("i,j->ij")?.run_scaled_into(10.0, [&x, &x], 1.0, &mut out)?;
/// assert_eq!(out.to_vec()?, [11.0, 21.0, 21.0, 41.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Einsum {
    pub(super) expression: Expression,
    pub(crate) settings: Settings,
    pub(super) progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
    pub(super) watcher: Option<Arc<dyn Fn(f64) -> ControlFlow<()> + Send + Sync>>,
}

impl Einsum {
    /// Parses an expression; [`einsum`](crate::einsum()) gives the notation.
    pub fn new(expression: &str) -> Result<Self> {
        Expression::parse(expression).map(Self::with_defaults)
    }

    /// Takes a list of labels for each operand: integers, characters or [`Label`]s.
    ///
    /// Without an `output`, it has the labels that occur once, sorted.
    ///
    /// ```
    /// # use tensor_ops::Einsum;
    /// let product = Einsum::from_labels([[0, 100], [100, 2]], Some(&[0, 2]))?;
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn from_labels<L: Copy + Into<Label>>(
        inputs: impl IntoIterator<Item: AsRef<[L]>>,
        output: Option<&[L]>,
    ) -> Result<Self> {
        Expression::from_labels(inputs, output).map(Self::with_defaults)
    }

    /// Takes labels as `ncon` does: each positive label joins two axes, and the labels −1, −2, …
    /// are the axes of the output, in that order. Joined axes have one extent: 1 does not broadcast.
    ///
    /// The numbers of the positive labels do not set the order of contraction; [`order`](Self::order)
    /// does.
    ///
    /// ```
    /// # use tensor_ops::{Device, Einsum, Tensor};
    /// let a = Tensor::from_slice(&Device::cpu(), [2, 2], &[1.0, 2.0, 3.0, 4.0])?;
    /// let transposed_square = Einsum::ncon([[-2, 1], [1, -1]])?.run([&a, &a])?;
    /// assert_eq!(transposed_square.to_vec()?, [7.0, 15.0, 10.0, 22.0]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn ncon(inputs: impl IntoIterator<Item: AsRef<[isize]>>) -> Result<Self> {
        Expression::ncon(inputs).map(Self::with_defaults)
    }

    fn with_defaults(expression: Expression) -> Self {
        Self {
            expression,
            settings: Settings::default(),
            progress: None,
            watcher: None,
        }
    }

    /// Allows faster, less exact products. The default is [`Precision::Full`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.settings.precision = precision;
        self
    }

    /// Sets how the order of contraction is chosen, or gives it. The default is [`Order::Auto`].
    pub fn order(mut self, order: Order) -> Self {
        self.settings.order = order;
        self
    }

    /// Sets what the order keeps small. The default is [`Objective::FlopsAndTraffic`].
    pub fn objective(mut self, objective: Objective) -> Self {
        self.settings.objective = objective;
        self
    }

    /// Forces one kind of kernel on a CUDA device. The default is [`Route::Auto`].
    pub fn route(mut self, route: Route) -> Self {
        self.settings.route = route;
        self
    }

    /// Keeps the operands, the result, the intermediates and the workspace within `bytes`, by
    /// slicing labels if it must. A limit that is too low gives [`Error::MemoryLimit`](crate::Error::MemoryLimit),
    /// with the least that would do. Tuning takes memory besides, while it lasts. An einsum with a
    /// sparse operand is held to the limit, but never sliced.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = Some(bytes);
        self
    }

    /// Marks the operands at these positions as seldom changing. A [plan](Self::plan) keeps the
    /// results of the steps that involve only them, until one is written or another takes its place.
    /// With a view of a caller's own memory, whose writes cannot be seen, those steps run every time.
    pub fn constants(mut self, operands: impl IntoIterator<Item = usize>) -> Self {
        self.settings.constants = operands.into_iter().collect();
        self
    }

    /// [Tunes](Self::tune_for) for 2 seconds.
    pub fn tune(self) -> Self {
        self.tune_for(Duration::from_secs(2))
    }

    /// Times candidate kernels on scratch memory for about this long, and keeps the fastest. The
    /// steps share the time by how long each should take to run. Those whose share would be too
    /// short only have the two routes compared, after compiling on all cores. The CPU has nothing to tune.
    pub fn tune_for(mut self, budget: Duration) -> Self {
        self.settings.tuning = Some(budget);
        self
    }

    /// Calls `callback` during planning and tuning with the fraction that is done, from 0 to 1.
    pub fn on_planning(mut self, callback: impl Fn(f64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Calls `watcher` during each run with the fraction that is done, between steps and after each
    /// slice. If it breaks, the run ends with [`Error::Cancelled`](crate::Error::Cancelled), and the
    /// output holds unspecified values. A watched run waits for the device, and is not replayed.
    pub fn watch(
        mut self,
        watcher: impl Fn(f64) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.watcher = Some(Arc::new(watcher));
        self
    }

    /// Gives the same bits in every run on one kind of device. Sparse steps are then not tuned, and
    /// use no algorithm whose sums may change their order. Dense steps repeat as long as their plan does.
    pub fn deterministic(mut self, deterministic: bool) -> Self {
        self.settings.deterministic = deterministic;
        self
    }

    /// Tells the watcher how much of a run is done, and fails if it breaks.
    pub(crate) fn report(&self) -> Option<impl Fn(f64) -> Result<()>> {
        let watcher = self.watcher.as_deref()?;
        Some(move |done| watcher(done).continue_value().ok_or(Error::Cancelled))
    }
}

/// The expression, with its output made explicit.
impl fmt::Display for Einsum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.expression, f)
    }
}

impl fmt::Debug for Einsum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Einsum({:?}, {:?})", self.to_string(), self.settings)
    }
}

/// The callbacks do not shape a plan, so they are left out.
impl Hash for Einsum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.expression, &self.settings).hash(state);
    }
}

impl AsRef<Self> for Einsum {
    fn as_ref(&self) -> &Self {
        self
    }
}
