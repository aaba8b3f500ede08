//! What the rate limit asks of the other stages.
//!
//! It has no say in whether to consume: a replica that waits for its next call must still be counted.

use super::Queue;
use crate::queue::Action;
use crate::queue::backlog::Need;
use crate::queue::subscription::Phase;

impl<H> Queue<H> {
    pub(super) fn count_replicas(&mut self) -> bool {
        let now = self.now.instant;
        // It cannot consume again before it has called what it holds, and may not call without a count.
        let cannot_consume = self.table.counts().unacked > self.max_held() || !self.has_turn();
        let must_call_first = cannot_consume && !self.is_stopping();
        (self.subscription.phase == Phase::Open || must_call_first)
            && self.flow.replicas().is_some_and(|replicas| replicas.start_count(now))
            && self.act(Action::CountReplicas)
    }

    pub(super) fn replicas_counted(&mut self, consumers: Option<u64>) {
        let (uncounted, now) = (u64::from(self.subscription.phase == Phase::Closed), self.now.instant);
        let sharers = consumers.map(|consumers| consumers.saturating_add(uncounted));
        self.flow.replicas().into_iter().for_each(|replicas| replicas.counted(sharers, now));
    }

    /// The free slots in which a call may start at this moment.
    pub(super) fn startable(&self, need: Need) -> usize {
        self.free_slots(need).min(self.flow.rate_allows(self.table.counts(), self.now.instant))
    }

    /// Only while a message waits for nothing else.
    pub(super) fn explain_rate(&self) -> Option<String> {
        let now = self.now.instant;
        let holds_back = self.flow.rate_allows(self.table.counts(), now) == 0
            && !self.is_stopping()
            && self.backlog.heads(false, now).any(|head| self.free_slots(head.need) > 0)
            && self.feed.demand().is_none_or(|demand| demand.wanted(1) > 0);
        holds_back.then(|| self.flow.explain_rate(now))?
    }
}
