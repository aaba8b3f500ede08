//! How many messages each lane may hold.
//!
//! A crash returns all that is unacked, and the broker counts that against each message. So a lane starts
//! narrow, with a prefetch of 1, and widens at the first message that has not been through crashes. Those
//! that have come first, and so pass one by one.

use super::Queue;
use crate::message::{Lane, PerLane, SUSPECT_AFTER};
use crate::queue::Action;
use crate::queue::subscription::Phase;
use crate::queue::table::Entry;

impl<H> Queue<H> {
    /// The prefetch of a lane that is not narrow.
    pub(super) fn usual_prefetch(&self) -> usize {
        match self.feed.demand() {
            Some(demand) => demand.window(),
            None if self.trial.running => 1,
            None if self.failure_route.has_due_queue() => {
                let most = self.max_prefetch();
                self.flow.prefetch(most, self.now.instant).max(self.feed.largest_call().min(most))
            }
            None => self.max_prefetch(),
        }
    }

    pub(super) fn max_pull_window(&self) -> usize {
        self.flow.prefetch_at_rate(self.max_prefetch())
    }

    /// The most that a lane can come to hold.
    pub(super) fn window(&self) -> usize {
        if self.feed.demand().is_some() { self.max_pull_window() } else { self.usual_prefetch() }
    }

    pub(super) fn lane_prefetch(&self, lane: Lane) -> usize {
        if self.subscription.narrow.of(lane) { 1 } else { self.usual_prefetch() }
    }

    /// Without a due queue the order matters, and a quorum queue reorders what returns to a narrow lane.
    pub(super) fn narrow_lanes(&mut self) {
        self.subscription.narrow = PerLane::new(|_| self.failure_route.has_due_queue());
    }

    pub(super) fn widen_unless_suspect(&mut self, entry: &Entry<H>) {
        *self.subscription.narrow.of_mut(entry.lane) &=
            entry.returns >= SUSPECT_AFTER || entry.message.history.is_suspect();
    }

    pub(super) fn adjust_prefetch(&mut self) -> bool {
        if self.subscription.phase != Phase::Open
            || self.shortage.consumers_must_end
            || !self.failure_route.has_due_queue()
        {
            return false;
        }
        // One message that cannot be copied would fill a narrow lane.
        if self.table.counts().stuck.all > 0 {
            self.subscription.narrow = PerLane::new(|_| false);
        }
        let mut changed = false;
        for lane in [Lane::Source, Lane::Due] {
            let wanted = self.lane_prefetch(lane);
            if std::mem::replace(self.subscription.prefetch.of_mut(lane), wanted) != wanted {
                changed = self.act(Action::SetPrefetch(lane, wanted));
            }
        }
        changed
    }
}
