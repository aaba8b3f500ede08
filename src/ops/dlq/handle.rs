//! How a caller follows a running job, and stops it.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Tally;

#[derive(Clone, Default)]
pub struct JobHandle {
    pub tally: watch::Sender<Tally>,
    pub(super) stop: CancellationToken,
}

impl JobHandle {
    /// The job puts back what it holds, and ends.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn now(&self) -> Tally {
        *self.tally.borrow()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Tally)) {
        self.tally.send_modify(change);
    }
}
