//! The faults that kernels find in their input. Each is an error of the host's next wait for its stream,
//! or for a stream that has used that stream's tensors.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use cuda_safe::{Mailbox, Stream};
use parking_lot::Mutex;

use crate::ir::fault::Fault;
use crate::{DType, Error, Result};

pub(super) struct Faults {
    stream: Stream,
    /// As faults.cuh writes it: the fault's number, and three numbers that describe it.
    mailbox: OnceLock<Mailbox>,
    /// Those of the streams whose results this one has used, directly or not.
    upstream: Mutex<Vec<Weak<Self>>>,
}

impl Faults {
    pub(super) fn new(stream: &Stream) -> Arc<Self> {
        Arc::new(Self {
            stream: stream.clone(),
            mailbox: OnceLock::new(),
            upstream: Mutex::default(),
        })
    }

    pub(super) fn mailbox(&self) -> cuda_safe::Result<&Mailbox> {
        if let Some(mailbox) = self.mailbox.get() {
            return Ok(mailbox);
        }
        let new = Mailbox::new(self.stream.device())?;
        Ok(self.mailbox.get_or_init(|| new))
    }

    pub(super) fn follow(&self, other: &Arc<Self>) {
        let further = other.upstream.lock().clone();
        let mut upstream = self.upstream.lock();
        upstream.retain(|known| known.strong_count() > 0);
        for source in further.into_iter().chain([Arc::downgrade(other)]) {
            if !upstream.iter().any(|known| known.ptr_eq(&source)) {
                upstream.push(source);
            }
        }
    }

    /// Fails with the first fault that has been reported, which is then forgotten.
    pub(super) fn take(&self) -> Result<()> {
        let upstream = self.upstream.lock().clone();
        (upstream.iter().filter_map(Weak::upgrade)).try_for_each(|other| other.take_own())?;
        self.take_own()
    }

    fn take_own(&self) -> Result<()> {
        let reported =
            |words: &&[_; 4]| std::sync::atomic::AtomicU64::load(&words[0], Relaxed) != 0;
        let Some(words) = self.mailbox.get().map(Mailbox::words).filter(reported) else {
            return Ok(());
        };
        // Work that is still queued may meet the same bad values, and must not report them again.
        self.stream.synchronize()?;
        let [_, item, detail, axis] = words.each_ref().map(|word| word.load(Relaxed) as i64);
        let named = |dtype: &&DType| **dtype as i64 == detail;
        let fault = match words[0].swap(0, Relaxed) {
            // Another thread has taken it.
            0 => return Ok(()),
            1 => Fault::NotFinite,
            2 => Fault::Singular,
            3 => Fault::Indefinite,
            4 => Fault::NotConverged,
            6 => {
                return Err(Error::InvalidIndex {
                    axis: axis as usize,
                    index: item,
                    extent: detail as usize,
                });
            }
            _ => Fault::TooLarge(*TYPES.iter().find(named).unwrap_or(&DType::F64)),
        };
        Err(fault.error(item.try_into().ok()))
    }
}

const TYPES: [DType; 6] = [
    DType::F16,
    DType::Bf16,
    DType::F32,
    DType::F64,
    DType::C64,
    DType::C128,
];
