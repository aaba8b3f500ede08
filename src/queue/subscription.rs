//! Whether a queue has consumers, and when to try for them again.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::message::PerLane;

const REOPENING: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
const STANDBY_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Closed,
    Opening,
    Open,
    Cancelling,
    /// It ends by itself.
    Failing,
}

pub(super) struct SubscriptionState {
    pub phase: Phase,
    pub open_at: Instant,
    reopening: Backoff,
    pub standing_by: bool,
    /// It has tried for consumers since it last had nothing to do.
    pub may_hold_lock: bool,
    /// Why the last one failed.
    pub problem: Option<String>,
    /// A message waited too long. All that waits goes back to the broker, and new consumers start when
    /// a slot is free.
    pub restarting: bool,
    /// The consumers were cancelled for that, and the try for new ones has not ended.
    pub between_consumers: bool,
    /// For each lane, what the broker was last asked for.
    pub prefetch: PerLane<usize>,
    /// For each lane, whether it takes one message at a time because a crash may have returned them.
    pub narrow: PerLane<bool>,
}

impl SubscriptionState {
    pub fn new(narrow: bool, now: Instant) -> Self {
        Self {
            phase: Phase::Closed,
            open_at: now,
            reopening: REOPENING,
            standing_by: false,
            may_hold_lock: false,
            problem: None,
            restarting: false,
            between_consumers: false,
            prefetch: PerLane::new(|_| 1),
            narrow: PerLane::new(|_| narrow),
        }
    }

    pub fn cancelled(&mut self) {
        (self.phase, self.between_consumers) = (Phase::Cancelling, self.restarting);
    }

    pub fn opened(&mut self) {
        (self.phase, self.standing_by, self.problem) = (Phase::Open, false, None);
    }

    pub fn stand_by(&mut self, now: Instant) {
        (self.phase, self.standing_by, self.open_at) = (Phase::Closed, true, now + STANDBY_CHECK);
    }

    pub fn closed(&mut self, now: Instant) {
        if self.phase != Phase::Cancelling {
            self.open_at = now + self.reopening.next_wait();
        }
        (self.phase, self.standing_by) = (Phase::Closed, false);
    }

    pub fn made_progress(&mut self) {
        if self.phase == Phase::Open {
            self.reopening.reset();
        }
    }

    /// The cause of the last failure is gone, so its wait is over.
    pub fn reconnected(&mut self, now: Instant) {
        (self.open_at, self.problem) = (now, None);
    }
}
