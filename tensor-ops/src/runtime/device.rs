//! Where tensors live and operations run.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{HostPool, Lease, ProgramCache};
use crate::backend::Backend;
use crate::{CacheStatistics, CompileStatistics, DeviceReport, Error, Result};

/// The host memory that the cached one-shot operations of one stream may take.
const CACHE_BYTES: usize = 256 << 20;

/// The CPU, or one CUDA card with a stream on it. Cheap to clone.
///
/// An operation runs on the stream of its output, and a new result is created on the stream of
/// the first operand. Two devices are equal when they share memory, whatever their streams.
///
/// It parses from `auto`, `cpu`, `cuda` and `cuda:N`.
///
/// ```
/// # use tensor_ops::{Device, Tensor};
/// let device: Device = "auto".parse()?;
/// let there = Tensor::full(&device, [2], 1.5)?;
/// let here = there.to_device(&Device::cpu())?;
/// assert!(here.device().is_cpu());
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<DeviceState>);

struct DeviceState {
    backend: Backend,
    programs: ProgramCache,
    /// Only on the CPU, and only with a limit.
    pool: Option<Arc<HostPool>>,
    #[cfg(feature = "linalg")]
    side_streams: Mutex<Vec<Device>>,
}

impl Device {
    fn new(backend: Backend) -> Self {
        Self::pooled(backend, None)
    }

    fn pooled(backend: Backend, pool: Option<Arc<HostPool>>) -> Self {
        Self(Arc::new(DeviceState {
            pool,
            backend,
            programs: ProgramCache::new(CACHE_BYTES),
            #[cfg(feature = "linalg")]
            side_streams: Mutex::default(),
        }))
    }

    /// The host's processors. Work runs on the current rayon thread pool.
    pub fn cpu() -> Self {
        Self::host().clone()
    }

    pub(crate) fn host() -> &'static Self {
        static CPU: LazyLock<Device> = LazyLock::new(|| Device::new(Backend::Cpu));
        &CPU
    }

    /// The CUDA card with this number. Every call gives the same stream.
    ///
    /// # Errors
    ///
    /// If the driver, the card or a library is missing; the error says which.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if let Some(device) = open.get(&ordinal) {
            return Ok(device.clone());
        }
        let device = Self::new(Backend::cuda(ordinal)?);
        open.insert(ordinal, device.clone());
        Ok(device)
    }

    /// Works on a caller's stream, and allocates from its device's pool.
    ///
    /// # Errors
    ///
    /// If cuTENSOR is missing or does not support the card.
    #[cfg(feature = "cuda")]
    pub fn from_cuda_stream(stream: &cuda_safe::Stream) -> Result<Self> {
        Backend::on_cuda_stream(stream).map(Self::new)
    }

    /// The stream of a CUDA device, on which other work can be ordered or timed.
    #[cfg(feature = "cuda")]
    pub fn cuda_stream(&self) -> Option<&cuda_safe::Stream> {
        self.backend().cuda_stream()
    }

    /// The first CUDA card if it is usable, and otherwise the CPU.
    ///
    /// When this gives the CPU, the error from [`Device::cuda(0)`](Self::cuda) says why.
    pub fn best() -> Self {
        static BEST: LazyLock<Device> = LazyLock::new(|| {
            Device::cuda(0).unwrap_or_else(|reason| {
                tracing::info!("using the CPU: {reason}");
                Device::cpu()
            })
        });
        BEST.clone()
    }

    /// Whether this is the CPU.
    pub fn is_cpu(&self) -> bool {
        self.backend().same_memory(&Backend::Cpu)
    }

    /// A device with the same memory and another stream, whose work may overlap with this one's.
    ///
    /// Tensors can be used on either; accesses to the same tensor stay in order.
    pub fn new_stream(&self) -> Result<Self> {
        Ok(Self::pooled(
            self.backend().new_stream()?,
            self.0.pool.clone(),
        ))
    }

    /// At least one and at most `wanted` streams for work side by side, which keep their caches between calls.
    #[cfg(feature = "linalg")]
    pub(crate) fn side_streams(&self, wanted: usize) -> Result<Vec<Self>> {
        if wanted <= 1 || self.is_cpu() {
            return Ok(vec![self.clone()]);
        }
        let mut streams = self.0.side_streams.lock();
        while streams.len() < wanted.min(16) {
            streams.push(self.new_stream()?);
        }
        Ok(streams.clone())
    }

    /// As [`new_stream`](Self::new_stream), with a pool of its own that holds at most `limit` bytes.
    ///
    /// Tensors that are created on it come from that pool, as do the results of operations whose
    /// first operand is, and go back to it on drop. On CUDA, so does scratch memory. An allocation
    /// past the limit is an [`Error::OutOfMemory`].
    ///
    /// ```
    /// # use tensor_ops::{Device, Tensor1};
    /// let pool = Device::best().new_pool(6000)?;
    /// let first = Tensor1::<f32, 1000>::new(&pool)?;
    /// assert!(first.try_clone().is_err());
    /// drop(first);
    /// assert!(Tensor1::<f32, 1000>::new(&pool).is_ok());
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn new_pool(&self, limit: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(card) = self.cuda_stream().map(cuda_safe::Stream::device) {
            let pool = cuda_safe::Pool::new(card, Some(limit))?;
            return Self::from_cuda_stream(&cuda_safe::Stream::new(&card.with_pool(&pool)?)?);
        }
        Ok(Self::pooled(Backend::Cpu, Some(HostPool::new(limit))))
    }

    /// The bytes that are in use in its pool. It is `None` for [`Device::cpu`], which has no pool.
    pub fn pool_in_use(&self) -> Result<Option<usize>> {
        #[cfg(feature = "cuda")]
        if let Some(stream) = self.cuda_stream() {
            return Ok(Some(stream.device().pool().statistics()?.in_use));
        }
        Ok(self.0.pool.as_deref().map(HostPool::in_use))
    }

    pub(crate) fn lease(&self, bytes: usize) -> Result<Option<Lease>> {
        self.0
            .pool
            .as_ref()
            .map(|pool| pool.lease(bytes))
            .transpose()
    }

    /// Waits for all work on this stream, and reports a failure of any of it.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    /// Sets whether plans and solvers are captured and replayed as CUDA graphs, as they are at first.
    /// It holds for every device equal to this one, until the last is dropped. The CPU ignores it.
    ///
    /// Without it, steps are launched one by one on one stream, which suits a profiler or a debugger.
    pub fn set_replay(&self, enabled: bool) {
        self.backend().set_replay(enabled);
    }

    /// Counters of the cache that holds the plans of this stream's one-shot operations.
    pub fn cache_statistics(&self) -> CacheStatistics {
        self.programs().statistics()
    }

    /// Counters of the kernels that were compiled for this card, and of the time spent waiting for them.
    pub fn compile_statistics(&self) -> CompileStatistics {
        self.backend().compile_statistics()
    }

    /// Waits for the kernels that are being compiled in the background. Results never depend on
    /// those, so only a benchmark of the steady state needs this.
    pub fn finish_compiles(&self) {
        self.backend().finish_compiles();
    }

    /// The hardware, and the libraries that drive it.
    pub fn report(&self) -> DeviceReport {
        self.backend().report()
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub(crate) fn programs(&self) -> &ProgramCache {
        &self.0.programs
    }

    /// Checks that an operation on this device can write a tensor on `other`.
    #[inline]
    pub(crate) fn check_writes(&self, other: &Self) -> Result<()> {
        self.check_holds(other)
            .and_then(|()| other.check_holds(self))
    }

    /// Checks that an operation on this device can use a tensor on `other`.
    #[inline]
    pub(crate) fn check_holds(&self, other: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ok(());
        } else if self == other {
            self.backend().follow(other.backend());
            return Ok(());
        }
        Err(Error::WrongDevice {
            expected: self.to_string(),
            found: other.to_string(),
        })
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.backend().same_memory(other.backend())
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.backend(), f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::best()),
            "cpu" => Ok(Self::cpu()),
            "cuda" => Self::cuda(0),
            other => match other.strip_prefix("cuda:").and_then(|n| n.parse().ok()) {
                Some(ordinal) => Self::cuda(ordinal),
                None => Err(Error::UnknownName {
                    kind: "device",
                    name: name.to_owned(),
                    expected: "auto, cpu, cuda, cuda:N".to_owned(),
                }),
            },
        }
    }
}
