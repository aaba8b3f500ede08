//! Publish batching: retries go to the broker together. A quorum queue takes ten copies at once for
//! little more than one, and a retry is about to wait anyway.

use std::time::{Duration, Instant};

/// A copy holds a prefetch slot while it waits, so a small prefetch gets a short period.
const PERIOD_PER_SLOT: Duration = Duration::from_micros(80);
const MAX_SLOTS: u32 = 100;
/// No timer is finer.
const MIN_PERIOD: Duration = Duration::from_millis(1);

pub(super) struct Batching {
    period: Option<Duration>,
    latest: Option<Instant>,
}

impl Batching {
    pub fn new(prefetch: usize) -> Self {
        let slots = u32::try_from(prefetch).unwrap_or(u32::MAX).min(MAX_SLOTS);
        Self { period: Some(PERIOD_PER_SLOT * slots).filter(|period| *period >= MIN_PERIOD), latest: None }
    }

    /// When a copy may go, if not now.
    pub fn join(&mut self, now: Instant) -> Option<Instant> {
        let period = self.period?;
        let at =
            self.latest.map_or(now, |latest| if latest > now { latest } else { (latest + period).max(now) });
        Some(*self.latest.insert(at)).filter(|at| *at > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For copies that come at these times, in milliseconds.
    fn send_times<const N: usize>(prefetch: usize, arrivals: [u64; N]) -> [Option<u128>; N] {
        let (mut batching, start) = (Batching::new(prefetch), Instant::now());
        arrivals
            .map(|millis| Some((batching.join(start + Duration::from_millis(millis))? - start).as_millis()))
    }

    #[test]
    fn a_lone_copy_goes_at_once_and_those_close_behind_it_go_together() {
        assert_eq!(send_times(100, [0, 1, 7, 9, 100]), [None, Some(8), Some(8), Some(16), None]);
    }

    #[test]
    fn the_wait_follows_the_prefetch_up_to_a_bound() {
        let second = |prefetch| send_times(prefetch, [0, 0])[1];
        assert_eq!([1, 12, 25, 100, 65_535].map(second), [None, None, Some(2), Some(8), Some(8)]);
    }
}
