//! How many calls may start. Each limit is a small type, and the strictest one wins.

mod brake;

use std::time::{Duration, Instant};

use super::Limits;
use super::backlog::Need;
use super::table::MessageCounts;
use crate::policy::Outcome;
use brake::Brake;

trait Limit {
    /// How many more calls or leases it allows now, for a message with this need.
    fn free_slots(&self, counts: &MessageCounts, need: Need, now: Instant) -> usize;

    fn call_started(&mut self, _now: Instant) {}

    /// How a call or a lease ended, and how long a call took.
    fn observe(&mut self, _outcome: Outcome, _took: Option<Duration>, _now: Instant) {}

    /// When it may allow more with no event in between.
    fn timer(&self) -> Option<Instant> {
        None
    }
}

pub(super) struct FlowControl {
    concurrency: ConcurrencyLimit,
    brake: Brake,
    isolation: Isolation,
}

impl FlowControl {
    pub fn new(limits: &Limits) -> Self {
        Self {
            concurrency: ConcurrencyLimit(limits.concurrency),
            brake: Brake::new(limits.brake_after),
            isolation: Isolation,
        }
    }

    fn limits(&self) -> impl Iterator<Item = &dyn Limit> {
        [&self.concurrency as &dyn Limit, &self.brake, &self.isolation].into_iter()
    }

    fn limits_mut(&mut self) -> impl Iterator<Item = &mut dyn Limit> {
        [&mut self.concurrency as &mut dyn Limit, &mut self.brake, &mut self.isolation].into_iter()
    }

    pub fn free_slots(&self, counts: &MessageCounts, need: Need, now: Instant) -> usize {
        self.limits().map(|limit| limit.free_slots(counts, need, now)).min().unwrap_or(0)
    }

    pub fn timers(&self) -> impl Iterator<Item = Option<Instant>> {
        self.limits().map(Limit::timer)
    }

    pub fn call_started(&mut self, now: Instant) {
        self.limits_mut().for_each(|limit| limit.call_started(now));
    }

    pub fn observe(&mut self, outcome: Outcome, took: Option<Duration>, now: Instant) {
        self.limits_mut().for_each(|limit| limit.observe(outcome, took, now));
    }

    pub fn is_braked(&self) -> bool {
        self.brake.is_engaged()
    }
}

/// A call takes a slot, and so does a lease.
struct ConcurrencyLimit(usize);

impl Limit for ConcurrencyLimit {
    fn free_slots(&self, counts: &MessageCounts, _: Need, _: Instant) -> usize {
        self.0.saturating_sub(counts.calls + counts.leases)
    }
}

/// An isolated call overlaps no other. It may overlap a lease, or it would wait too long.
struct Isolation;

impl Limit for Isolation {
    fn free_slots(&self, counts: &MessageCounts, need: Need, _: Instant) -> usize {
        let overlaps = counts.isolated_calls > 0 || (need == Need::IsolatedCall && counts.calls > 0);
        if overlaps { 0 } else { usize::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_leases_share_the_concurrency() {
        let free = |calls, leases| {
            let counts = MessageCounts { calls, leases, ..MessageCounts::default() };
            ConcurrencyLimit(8).free_slots(&counts, Need::Call, Instant::now())
        };
        assert_eq!([free(0, 0), free(2, 3), free(0, 8), free(1, 20)], [8, 3, 0, 0]);
    }

    #[test]
    fn an_isolated_call_waits_for_calls_but_not_for_leases() {
        let may_start = |calls, isolated_calls, need| {
            let counts = MessageCounts { calls, isolated_calls, leases: 3, ..MessageCounts::default() };
            Isolation.free_slots(&counts, need, Instant::now()) > 0
        };
        assert!(may_start(0, 0, Need::IsolatedCall) && may_start(1, 0, Need::Call));
        assert!(!may_start(1, 0, Need::IsolatedCall) && !may_start(1, 1, Need::Call));
    }
}
