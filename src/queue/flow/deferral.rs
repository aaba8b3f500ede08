//! When a risky attempt may be made on an unhealthy app: on credit that retries have earned, or as a probe.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::policy::{DeferredQueue, Risk};

/// What a failed retry costs, and the deepest debt. A success earns 1.
const FAILURE_COST: isize = 8;

const FIRST_GAP: Duration = Duration::from_secs(1);
const MAX_SPARE_GAP: Duration = Duration::from_secs(30);
const MAX_GAP: Duration = Duration::from_secs(24 * 3600);

/// The queue monitor's count can be from before a copy that was confirmed this recently.
const COUNT_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Granted,
    /// Here, until a call ends.
    Wait,
    Defer,
}

pub struct Deferral {
    /// How many risky attempts may be in flight.
    credit: isize,
    max_credit: isize,
    gap: Duration,
    gap_from: Instant,
    /// Those that may hold messages, each with the time until which no count can say otherwise.
    queues: BTreeMap<DeferredQueue, Instant>,
    /// When the queue monitor found messages that this replica had not deferred.
    pub(super) found_at: Option<Instant>,
    pub is_counted: bool,
    /// A message is being taken from this queue, since then.
    taking: Option<(DeferredQueue, Instant)>,
}

impl Deferral {
    pub(super) fn new(concurrency: usize, now: Instant) -> Self {
        Self {
            credit: 0,
            max_credit: concurrency.cast_signed(),
            gap: FIRST_GAP,
            gap_from: now,
            queues: BTreeMap::new(),
            found_at: None,
            is_counted: false,
            taking: None,
        }
    }

    pub fn has_messages(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn is_taking(&self) -> bool {
        self.taking.is_some()
    }

    fn next_queue(&self) -> Option<DeferredQueue> {
        self.queues.keys().next().copied()
    }

    /// `in_flight` counts the risky attempts.
    pub(super) fn permit(&self, risk: Risk, in_flight: usize) -> Permit {
        // Scarce credit goes to attempts that can afford to fail.
        let is_outranked =
            self.credit < self.max_credit && self.next_queue().is_some_and(|next| next.risk < risk);
        if self.credit <= 0 || is_outranked {
            Permit::Defer
        } else if in_flight.cast_signed() < self.credit {
            Permit::Granted
        } else {
            Permit::Wait
        }
    }

    pub(super) fn retry_ended(&mut self, succeeded: bool, was_deferred: bool) {
        let change = if succeeded { 1 } else { -FAILURE_COST };
        self.credit = (self.credit + change).clamp(-FAILURE_COST, self.max_credit);
        if succeeded && was_deferred {
            (self.credit, self.gap) = (self.credit.max(1), FIRST_GAP);
        }
    }

    pub(super) fn reset_gap(&mut self) {
        self.gap = FIRST_GAP;
    }

    fn gap_for(&self, risk: Risk) -> Duration {
        if risk == Risk::Spare { self.gap.min(MAX_SPARE_GAP) } else { self.gap }
    }

    pub(super) fn next_probe_at(&self) -> Option<Instant> {
        Some(self.gap_from + self.gap_for(self.next_queue()?.risk))
    }

    pub(super) fn take(
        &mut self,
        releases_all: bool,
        in_flight: usize,
        spares_last_attempts: bool,
        now: Instant,
    ) -> Option<DeferredQueue> {
        let queue = self.next_queue().filter(|_| !self.is_taking())?;
        let may_probe = in_flight == 0
            && self.next_probe_at().is_some_and(|at| at <= now)
            && !(spares_last_attempts && queue.risk == Risk::Last);
        let may = releases_all || self.permit(queue.risk, in_flight) == Permit::Granted || may_probe;
        self.taking = may.then_some((queue, now));
        may.then_some(queue)
    }

    /// The answer to [`Self::take`].
    pub fn taken(&mut self, found_one: bool, now: Instant) {
        let Some((queue, asked_at)) = self.taking.take() else { return };
        if found_one {
            // A success resets it.
            if self.credit <= 0 && self.gap_from + self.gap_for(queue.risk) <= now {
                self.gap = (2 * self.gap_for(queue.risk)).min(MAX_GAP);
            }
            self.gap_from = now;
        } else if self.queues.get(&queue).is_some_and(|until| *until <= asked_at + COUNT_LAG) {
            self.queues.remove(&queue);
        }
    }

    /// The broker has confirmed a copy of this replica's.
    pub fn stored(&mut self, queue: DeferredQueue, now: Instant) {
        if !self.has_messages() {
            (self.gap_from, self.found_at) = (now, None);
        }
        self.queues.insert(queue, now + COUNT_LAG);
    }

    /// The queue monitor found messages in these, and in no others.
    pub fn counted(&mut self, queues: &[DeferredQueue], now: Instant) {
        if !self.has_messages() && !queues.is_empty() {
            (self.gap_from, self.found_at) = (now, Some(now));
        }
        self.queues.retain(|queue, until| now < *until || queues.contains(queue));
        queues.iter().for_each(|queue| _ = self.queues.entry(*queue).or_insert(now));
        self.is_counted = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Delay;

    fn queue(risk: Risk) -> DeferredQueue {
        DeferredQueue { risk, ttl: Delay::seconds(3600) }
    }

    #[test]
    fn a_failure_costs_eight_successes() {
        let mut deferral = Deferral::new(4, Instant::now());
        let mut permits_after = |outcomes: &[bool]| {
            outcomes.iter().for_each(|succeeded| deferral.retry_ended(*succeeded, false));
            [0, 3, 4].map(|in_flight| deferral.permit(Risk::Last, in_flight))
        };
        assert_eq!(permits_after(&[]), [Permit::Defer; 3]);
        assert_eq!(permits_after(&[true; 100]), [Permit::Granted, Permit::Granted, Permit::Wait]);
        assert_eq!(permits_after(&[false, true, true, true, true]), [Permit::Defer; 3]);
        assert_eq!(permits_after(&[true]), [Permit::Granted, Permit::Wait, Permit::Wait]);
    }

    #[test]
    fn the_gap_between_probes_doubles_and_stops_at_thirty_seconds_while_attempts_are_spare() {
        let mut now = Instant::now();
        let mut deferral = Deferral::new(8, now);
        deferral.counted(&[queue(Risk::Last), queue(Risk::Spare)], now);
        let mut probe = |deferral: &mut Deferral, found_one| {
            let due = deferral.next_probe_at().unwrap().max(now);
            assert!(due == now || deferral.take(false, 0, false, due - Duration::from_millis(1)).is_none());
            let (risk, gap) = (deferral.take(false, 0, false, due).unwrap().risk, due - now);
            now = due;
            deferral.taken(found_one, now);
            (risk, gap.as_secs())
        };
        for gap in [1, 2, 4, 8, 16, 30, 30] {
            assert_eq!(probe(&mut deferral, true), (Risk::Spare, gap));
        }
        probe(&mut deferral, false);
        for gap in [30, 120, 240] {
            assert_eq!(probe(&mut deferral, true), (Risk::Last, gap));
        }
        deferral.retry_ended(true, true);
        assert_eq!((deferral.gap, deferral.permit(Risk::Last, 0)), (FIRST_GAP, Permit::Granted));
    }

    #[test]
    fn old_news_does_not_hide_a_message_that_was_just_deferred() {
        let now = Instant::now();
        let mut deferral = Deferral::new(8, now);
        deferral.stored(queue(Risk::Last), now);
        deferral.counted(&[], now + COUNT_LAG / 2);
        assert!(deferral.take(true, 0, false, now + COUNT_LAG / 2).is_some());
        deferral.stored(queue(Risk::Last), now + COUNT_LAG);
        deferral.taken(false, now + COUNT_LAG);
        assert!(deferral.has_messages());
        deferral.counted(&[], now + 2 * COUNT_LAG);
        assert!(!deferral.has_messages());
    }
}
