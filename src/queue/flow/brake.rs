//! Slows a queue whose calls keep failing. It never stops one.

use std::time::{Duration, Instant};

use super::Limit;
use crate::policy::Outcome;
use crate::queue::backlog::Need;
use crate::queue::table::MessageCounts;

const GAP_PER_FAILURE: Duration = Duration::from_micros(100);
const MAX_GAP: Duration = Duration::from_secs(1);

pub(super) struct Brake {
    /// Failures in a row that engage the brake, or 0 for never.
    after: u32,
    streak: u32,
    last_failure: Option<Instant>,
}

impl Brake {
    pub fn new(after: u32) -> Self {
        Self { after, streak: 0, last_failure: None }
    }

    pub fn is_engaged(&self) -> bool {
        self.after > 0 && self.streak >= self.after
    }
}

impl Limit for Brake {
    /// Leases from before the brake say nothing of the trouble, and could stop the queue for long.
    fn free_slots(&self, counts: &MessageCounts, _: Need, now: Instant) -> usize {
        let busy = counts.calls + counts.leases_under_brake > 0;
        self.timer().map_or(usize::MAX, |next_call| usize::from(!busy && next_call <= now))
    }

    fn observe(&mut self, outcome: Outcome, _: Option<Duration>, now: Instant) {
        if outcome.is_success() {
            self.streak = 0;
        } else if outcome.is_failure() {
            (self.streak, self.last_failure) = (self.streak.saturating_add(1), Some(now));
        }
    }

    fn timer(&self) -> Option<Instant> {
        let gap = GAP_PER_FAILURE.saturating_mul(self.streak).min(MAX_GAP);
        Some(self.last_failure.filter(|_| self.is_engaged())? + gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_allows_one_call_after_a_gap_whatever_was_leased_before() {
        let (mut brake, now) = (Brake::new(20), Instant::now());
        let free = |brake: &Brake, leases_under_brake, at| {
            brake.free_slots(
                &MessageCounts { leases: 5, leases_under_brake, ..MessageCounts::default() },
                Need::Call,
                at,
            )
        };
        (0..20).for_each(|_| brake.observe(Outcome::LeaseExpired, None, now));
        let later = now + 20 * GAP_PER_FAILURE;
        assert_eq!([free(&brake, 0, now), free(&brake, 0, later), free(&brake, 1, later)], [0, 1, 0]);
        brake.observe(Outcome::status(200), None, now);
        assert_eq!(free(&brake, 1, now), usize::MAX);
    }
}
