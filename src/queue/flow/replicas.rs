//! How many replicas share a rate: as many as the due queue has consumers.
//!
//! The source queue would count a keep-alive consumer, and other programs. A replica that counts with no
//! consumer adds itself. One that is paused or has no app is not.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(500);

/// By then the others have counted a new replica.
pub const NOTICE: Duration = Duration::from_secs(1);

/// A count falls only after this, since a consumer is away for a moment when its prefetch changes.
const MEMORY: Duration = Duration::from_secs(3);

/// After this long with no consumer, the others may have forgotten a replica.
const ABSENCE: Duration = Duration::from_secs(2);

pub struct Replicas {
    /// The highest recent count, and when it was last seen.
    peak: (u32, Instant),
    /// How long this replica must have consumed before a count is good.
    notice: Duration,
    joined_at: Option<Instant>,
    is_known: bool,
    /// `None` while a count is under way.
    next_at: Option<Instant>,
}

impl Replicas {
    pub fn new(notice: Duration, now: Instant) -> Self {
        Self { peak: (1, now), notice, joined_at: None, is_known: false, next_at: Some(now) }
    }

    pub fn count(&self) -> u32 {
        self.peak.0
    }

    pub fn is_known(&self) -> bool {
        self.is_known
    }

    pub fn next_count_at(&self) -> Option<Instant> {
        self.next_at
    }

    /// For a replica that has calls to make. Returns whether to count now.
    pub fn start_count(&mut self, now: Instant) -> bool {
        let Some(due) = self.next_at.take_if(|at| *at <= now) else { return false };
        if self.joined_at.is_none() || due + ABSENCE <= now {
            (self.joined_at, self.is_known) = (Some(now), false);
        }
        true
    }

    /// If the broker did not say, the last count stands.
    pub fn counted(&mut self, consumers: Option<u64>, now: Instant) {
        self.next_at = Some(now + PERIOD);
        let Some(consumers) = consumers else { return };
        let count = u32::try_from(consumers).unwrap_or(u32::MAX).clamp(1, u16::MAX.into());
        if count >= self.peak.0 || self.peak.1 + MEMORY <= now {
            self.peak = (count, now);
        }
        self.is_known |= self.joined_at.is_some_and(|at| at + self.notice <= now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_rises_at_once_falls_late_and_is_doubted_after_an_absence() {
        let start = Instant::now();
        let mut replicas = Replicas::new(NOTICE, start);
        let mut count = |second, consumers| {
            let now = start + Duration::from_secs(second);
            assert!(replicas.start_count(now) && !replicas.start_count(now));
            replicas.counted(consumers, now);
            replicas.is_known().then(|| replicas.count())
        };
        assert_eq!([count(0, Some(1)), count(1, Some(3)), count(2, Some(2))], [None, Some(3), Some(3)]);
        assert_eq!([count(4, None), count(5, Some(0))], [Some(3), Some(1)]);
        assert_eq!([count(9, Some(2)), count(10, None), count(11, Some(2))], [None, None, Some(2)]);
    }
}
