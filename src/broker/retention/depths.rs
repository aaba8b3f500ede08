//! Tells from a queue's depths that it drops a message for each that it takes. Pure.
//!
//! At a `drop-head` limit the depth rests at one number, short of the copies that were confirmed. Whatever
//! else removes messages makes the depth move, or has a consumer. Other replicas only add to it.

use std::time::{Duration, Instant};

use crate::broker::topology::QueueCounts;

/// The evidence: this many copies are missing, and the depth has not moved for this long.
const MIN_MISSING: u64 = 3;
const MIN_REST: Duration = Duration::from_secs(2);

/// A rise counts only over so short a time that an unseen purge within it is unlikely.
const MAX_RISE: Duration = Duration::from_secs(1);

/// How long after somebody has taken messages a short rise is put down to them.
const READER_STAYS: Duration = Duration::from_secs(60);

/// How old the sample before a copy may be. Once a copy is missing, only a fresh one will do: it shows
/// the dip when one message leaves just before each that comes.
const MAX_AGE: Duration = Duration::from_millis(250);
const MAX_AGE_IF_SUSPECT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at: Instant,
    pub counts: QueueCounts,
    /// Bounds on how many of this replica's copies the queue had ever taken when it was counted.
    pub stored_at_least: u64,
    pub stored_at_most: u64,
}

#[derive(Default)]
pub(super) struct DepthLog {
    rest: Option<Rest>,
    read_at: Option<Instant>,
    empty_at: Option<Instant>,
}

/// A run of samples with one depth.
struct Rest {
    since: Instant,
    last: Sample,
    /// The sample from which the depth is predicted. It may be from the rise before.
    base: Sample,
    /// The samples that found more copies missing than the one before.
    shortfalls: u64,
    /// Nothing but a limit explains a missing copy, so one shortfall is enough.
    undisturbed: bool,
}

impl Sample {
    /// How far `later` is below this depth and the copies that surely came between.
    fn missing_at(&self, later: &Self) -> u64 {
        let added = later.stored_at_least.saturating_sub(self.stored_at_most);
        (self.counts.messages + added).saturating_sub(later.counts.messages)
    }
}

impl Rest {
    fn missing(&self) -> u64 {
        self.base.missing_at(&self.last)
    }
}

impl DepthLog {
    /// `ttl` is the time after which the queue's messages are meant to leave it.
    pub fn record(&mut self, sample: Sample, ttl: Option<Duration>) {
        let (depth, before) = (sample.counts.messages, self.rest.take());
        let fell = before.as_ref().is_some_and(|rest| depth < rest.last.counts.messages);
        if sample.counts.consumers > 0 || (fell && ttl.is_none()) {
            self.read_at = Some(sample.at);
        }
        if depth == 0 {
            self.empty_at = Some(sample.at);
        }
        let within = |at: Option<Instant>, span| at.is_some_and(|at| sample.at - at < span);
        let undisturbed = !within(self.read_at, READER_STAYS)
            && ttl.is_none_or(|ttl| ttl > MIN_REST && within(self.empty_at, MAX_RISE));
        let mut rest = Rest { since: sample.at, last: sample, base: sample, shortfalls: 0, undisturbed };
        if let Some(before) = before.filter(|_| depth > 0 && !fell) {
            let missing = before.base.missing_at(&sample);
            if depth == before.last.counts.messages {
                let shortfalls = before.shortfalls + u64::from(missing > before.missing());
                let unchanged = missing == 0 && sample.stored_at_most == before.base.stored_at_most;
                let (base, undisturbed) = if unchanged {
                    (sample, undisturbed)
                } else {
                    (before.base, before.undisturbed && (undisturbed || before.missing() > 0))
                };
                rest = Rest { since: before.since, last: sample, base, shortfalls, undisturbed };
            } else if undisturbed && within(Some(before.base.at), MAX_RISE) {
                rest.base = before.base;
            }
        }
        self.rest = (sample.counts.consumers == 0).then_some(rest);
    }

    pub fn is_suspect(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.missing() > 0)
    }

    pub fn max_age(&self) -> Duration {
        if self.is_suspect() { MAX_AGE_IF_SUSPECT } else { MAX_AGE }
    }

    /// The depth that the queue does not pass.
    pub fn stuck_at(&self) -> Option<u64> {
        let rest = self.rest.as_ref()?;
        let repeated = rest.undisturbed || rest.shortfalls >= MIN_MISSING;
        (repeated && rest.missing() >= MIN_MISSING && rest.last.at - rest.since >= MIN_REST)
            .then_some(rest.last.counts.messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is the milliseconds, the depth, and the copies confirmed so far.
    fn verdict(ttl: Option<u64>, consumers: u64, samples: &[(u64, u64, u64)]) -> Option<u64> {
        let (mut log, start) = (DepthLog::default(), Instant::now());
        for &(millis, messages, stored) in samples {
            let (at, counts) = (start + Duration::from_millis(millis), QueueCounts { messages, consumers });
            let sample = Sample { at, counts, stored_at_least: stored, stored_at_most: stored };
            log.record(sample, ttl.map(Duration::from_secs));
        }
        log.stuck_at()
    }

    const BURST: &[(u64, u64, u64)] = &[(0, 0, 0), (10, 3, 3), (110, 5, 20), (4000, 5, 20)];
    const TRICKLE: &[(u64, u64, u64)] = &[(0, 5, 0), (9, 5, 1), (5000, 5, 1), (5009, 5, 2), (9000, 5, 3)];

    #[test]
    fn a_limit_shows_in_a_burst_and_in_a_trickle() {
        for (samples, ttl) in [(BURST, None), (BURST, Some(60)), (TRICKLE, None), (TRICKLE, Some(60))] {
            assert_eq!(verdict(ttl, 0, samples), Some(5));
            assert_eq!(verdict(ttl, 1, samples), None);
        }
    }

    #[test]
    fn the_verdict_ends_when_the_depth_moves() {
        for depth in [0, 4, 6] {
            assert_eq!(verdict(None, 0, &[BURST, &[(8000, depth, 20)]].concat()), None);
        }
    }

    #[test]
    fn readers_and_other_replicas_are_no_limit() {
        let purged_between = [(0, 3, 0), (3000, 0, 0), (3010, 5, 5), (9000, 5, 5)];
        let purged_again = [(0, 9, 0), (100, 1, 4), (200, 4, 12), (4000, 4, 12)];
        let one_for_one = [(0, 5, 0), (9, 6, 1), (900, 5, 1), (909, 6, 2), (3000, 5, 2), (3009, 6, 3)];
        let kept_empty = [(0, 0, 0), (9, 0, 9), (3000, 0, 20), (6000, 0, 30)];
        let with_others = [(0, 0, 0), (9, 40, 9), (4000, 40, 9)];
        for samples in [&purged_between[..], &purged_again, &one_for_one, &kept_empty, &with_others] {
            assert_eq!(verdict(None, 0, samples), None, "{samples:?}");
        }
    }

    #[test]
    fn retries_that_expire_as_others_come_are_no_limit() {
        for depth in [5, 8] {
            let samples =
                [(0, 0, 0), (9, 5, 5), (9990, 5, 5), (10_090, depth, 5 + depth), (14_000, depth, 5 + depth)];
            assert_eq!(verdict(Some(10), 0, &samples), None);
        }
    }
}
