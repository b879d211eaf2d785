//! An operation with its kernel chosen.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use cutensor_sys::{
    cutensorOperationDescriptor, cutensorPlan, cutensorPlan_t, cutensorPlanAttribute_t,
    cutensorPlanPreference,
};
use parking_lot::Mutex;

use super::handle::{Destructor, Owned, call};
use super::kind::Kind;
use super::operation::{Operation, Source};
use super::{Autotune, Handle, OperationDescriptor, PlanPreference};
use crate::timeline::{InFlight, Resource};
use crate::{Error, Result};

/// Held while planning with JIT, which fills a cache that all handles share.
static COMPILING: Mutex<()> = Mutex::new(());

/// An operation with its kernel chosen, which threads may run at once on any streams of its device.
///
/// It owns all that it was built from. Dropping it waits for the streams that have run it, and
/// then destroys the plan, the preference, the operation, the tensors and the handle, in that order,
/// except those still shared. A graph that has captured it keeps it alive.
///
/// It is `Send` and `Sync` because it owns no scratch memory, and every call into cuTENSOR holds
/// the handle's lock.
///
/// # Running
///
/// Each term of the formula is one tuple: its scalar, then its tensors. A scalar is an `f64` or a
/// `Complex64`, rounded to the [scalar type](OperationDescriptor::scalar_type). A run
/// allocates nothing, and enqueues nothing unless
///
/// - the stream and all memory belong to the plan's device;
/// - each operand has its descriptor's type, reach and alignment, even if its scalar is zero;
/// - the workspace has [`Plan::workspace_bytes`] bytes, aligned to 256;
/// - nothing overlaps the output or the workspace.
#[doc(alias = "cutensorPlan_t")]
pub struct Plan<K>(pub(super) Arc<Planned>, PhantomData<K>);

/// The fields drop in this order.
pub(super) struct Planned {
    pub(super) raw: Owned<cutensorPlan>,
    preference: Option<Owned<cutensorPlanPreference>>,
    pub(super) operation: Arc<Operation>,
    pub(super) workspace_bytes: usize,
    /// What keeps its executions out of a graph, if anything does.
    pub(super) uncapturable: Option<&'static str>,
    /// Room for the block addresses of a block-sparse execution.
    pub(super) addresses: Mutex<Vec<usize>>,
    in_flight: InFlight,
}

fn destructor(handle: &Handle) -> Destructor<cutensorPlan> {
    ("cutensorDestroyPlan", handle.library().cutensorDestroyPlan)
}

fn create(
    operation: &Owned<cutensorOperationDescriptor>,
    preference: PlanPreference,
    workspace_limit: usize,
) -> Result<(Owned<cutensorPlan>, Owned<cutensorPlanPreference>)> {
    let handle = &operation.handle;
    let preference = preference.create(handle)?;
    // Larger limits mean the same, and might be negative inside the library.
    let limit = (workspace_limit as u64).min(1 << 62);
    // SAFETY: both objects are alive and belong to the handle, and the call stores a new plan.
    let plan = unsafe {
        Owned::create(handle, destructor(handle), |out| {
            call!(
                handle,
                cutensorCreatePlan(out, operation.get(), preference.get(), limit)
            )
        })
    }?;
    Ok((plan, preference))
}

/// Plans a contraction on a handle that no other thread knows, which leaves its kernel in the
/// library's cache. The seconds that compiling takes then lock nobody out of the shared handle.
fn compile_aside(
    operation: &Operation,
    preference: PlanPreference,
    workspace_limit: usize,
) -> Result<()> {
    match &operation.source {
        Source::Dense(recipe) if recipe.function.is_contraction() => {
            let recipe = recipe.copy_to(&Handle::new(recipe.handle().device())?)?;
            // SAFETY: it is a copy of a checked recipe.
            let copy = unsafe { recipe.describe() }?;
            create(&copy, preference, workspace_limit).map(drop)
        }
        _ => Ok(()),
    }
}

fn required_workspace<K: Kind>(plan: &Owned<cutensorPlan>) -> Result<usize> {
    let mut bytes = 0u64;
    if K::TAKES_WORKSPACE {
        let (which, place) = (
            cutensorPlanAttribute_t::CUTENSOR_PLAN_REQUIRED_WORKSPACE,
            ptr::from_mut(&mut bytes),
        );
        // SAFETY: the plan is alive, and the attribute is a `u64`.
        unsafe {
            call!(
                plan.handle,
                cutensorPlanGetAttribute(plan.get(), which, place.cast(), 8)
            )
        }?;
    }
    usize::try_from(bytes).map_err(|_| Error::Overflow("the size of the workspace"))
}

impl<K: Kind> Plan<K> {
    /// Chooses a kernel that needs at most `workspace_limit` bytes; see
    /// [`OperationDescriptor::estimate_workspace`].
    ///
    /// A contraction is JIT-compiled outside the handle's lock, so other threads' executions go on.
    #[doc(alias = "cutensorCreatePlan")]
    pub fn new(
        operation: &OperationDescriptor<K>,
        preference: PlanPreference,
        workspace_limit: usize,
    ) -> Result<Self> {
        preference.check(operation.handle())?;
        let _alone = preference.jit.then(|| COMPILING.lock());
        if preference.jit {
            compile_aside(&operation.0, preference, workspace_limit)?;
        }
        let made = create(&operation.0.raw, preference, workspace_limit)?;
        let workspace_bytes = required_workspace::<K>(&made.0)?;
        let tuning = (preference.autotune != Autotune::None).then_some("a plan that autotunes");
        Ok(Self::assemble(
            made.0,
            Some(made.1),
            operation,
            workspace_bytes,
            tuning,
        ))
    }

    /// Takes over a caller's plan. On failure it stays the caller's.
    ///
    /// # Safety
    ///
    /// - `raw` is a live plan of `operation`, made with its handle and for its device.
    /// - Nothing else uses or destroys it, and work that used it before has run.
    /// - If it autotunes, it is not captured into a graph.
    pub unsafe fn from_raw(
        raw: cutensorPlan_t,
        operation: &OperationDescriptor<K>,
    ) -> Result<Self> {
        let handle = operation.handle();
        // SAFETY: the caller gives the plan up.
        let mut raw = unsafe { Owned::adopt(handle, destructor(handle), raw) };
        let workspace_bytes = required_workspace::<K>(&raw).inspect_err(|_| _ = raw.release())?;
        Ok(Self::assemble(raw, None, operation, workspace_bytes, None))
    }

    fn assemble(
        raw: Owned<cutensorPlan>,
        preference: Option<Owned<cutensorPlanPreference>>,
        operation: &OperationDescriptor<K>,
        workspace_bytes: usize,
        mut uncapturable: Option<&'static str>,
    ) -> Self {
        let mut blocks = 0;
        if let Source::BlockSparse([d, b, a]) = &operation.0.source {
            blocks = [a, b, d, d]
                .iter()
                .map(|tensor| tensor.offsets().len())
                .sum();
            // A replay might read the lists of block addresses from host memory that has changed.
            uncapturable = Some("a block-sparse contraction");
        }
        let planned = Planned {
            raw,
            preference,
            operation: Arc::clone(&operation.0),
            workspace_bytes,
            uncapturable,
            addresses: Mutex::new(Vec::with_capacity(blocks)),
            in_flight: InFlight::default(),
        };
        Self(Arc::new(planned), PhantomData)
    }

    /// The bytes of workspace that each run needs.
    #[inline]
    pub fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes
    }

    /// The handle that it was made with.
    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.0.raw.handle
    }

    /// The C plan, which stays this object's.
    #[inline]
    pub fn as_raw(&self) -> cutensorPlan_t {
        self.0.raw.get()
    }

    /// Waits for its work to run and gives up the C plan. The caller destroys it, and keeps its
    /// operation descriptor alive until then.
    ///
    /// Gives the plan back while a graph shares it.
    pub fn into_raw(mut self) -> Result<cutensorPlan_t, Self> {
        Arc::get_mut(&mut self.0)
            .map(|planned| planned.raw.release())
            .ok_or(self)
    }
}

impl Resource for Planned {
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }
}

impl Drop for Planned {
    fn drop(&mut self) {
        // cuTENSOR does not say that queued work outlives its plan, so a failed wait leaks it all.
        let operation = &self.operation;
        let leak = |_: &Error| {
            self.raw.release();
            mem::forget((self.preference.take(), Arc::clone(operation)));
        };
        let context = operation.raw.handle.device().context();
        context.clean_up(|| self.in_flight.wait().inspect_err(leak));
    }
}

impl<K: Kind> fmt::Debug for Plan<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Plan({}, {} bytes of workspace)",
            K::NAME,
            self.workspace_bytes()
        )
    }
}
