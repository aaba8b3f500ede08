//! How a caller follows a running job, and stops it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use super::Tally;

#[derive(Clone, Default)]
pub struct JobHandle {
    pub tally: watch::Sender<Tally>,
    stop: Arc<AtomicBool>,
}

impl JobHandle {
    /// The job puts back what it holds, and ends.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Tally {
        *self.tally.borrow()
    }

    pub(super) fn note(&self, change: impl FnOnce(&mut Tally)) {
        self.tally.send_modify(change);
    }
}
