//! How long a message waits before each retry.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

/// A whole number of milliseconds, from 1 ms to 30 days. It prints as it stands in queue names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Delay(u64);

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

impl Delay {
    pub const MAX: Self = Self(30 * 24 * HOUR);

    pub fn new(duration: Duration) -> Option<Self> {
        let millis = u64::try_from(duration.as_millis()).ok()?;
        let delay = Some(Self(millis)).filter(|_| (1..=Self::MAX.0).contains(&millis))?;
        (delay.duration() == duration).then_some(delay)
    }

    /// The shortest delay that is not under `duration`, or the longest of all.
    pub fn at_least(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX).clamp(1, Self::MAX.0))
    }

    pub const fn seconds(seconds: u16) -> Self {
        Self(if seconds == 0 { 1 } else { seconds as u64 * SECOND })
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, unit) = [(HOUR, "h"), (MINUTE, "m"), (SECOND, "s")]
            .into_iter()
            .find(|(size, _)| self.0.is_multiple_of(*size))
            .unwrap_or((1, "ms"));
        f.pad(&format!("{}{unit}", self.0 / size))
    }
}

/// How long a retry waits, and in which TTL queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub delay: Delay,
    /// Longer than the delay, if the app chose one that has no queue of its own.
    pub queue: Delay,
}

impl Wait {
    pub fn length(wait: Option<Self>) -> Duration {
        wait.map_or(Duration::ZERO, |wait| wait.delay.duration())
    }
}

/// An attempt that is one of a message's last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Risk {
    /// If it fails, one more is left.
    Spare,
    Last,
}

/// A TTL queue of deferred messages. They are taken from it, or else expire into the due queue.
///
/// The order is that in which they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeferredQueue {
    pub risk: Risk,
    pub ttl: Delay,
}

/// One delay for each retry that a message may get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(Vec<Delay>);

impl Schedule {
    pub const DEFAULT_RETRIES: u16 = 16;

    pub fn default_delays() -> [Delay; 16] {
        [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200].map(Delay::seconds)
    }

    /// The last of `delays` repeats.
    pub fn listed(delays: &[Delay], max_retries: u16) -> Self {
        let endless = delays.iter().chain(delays.last().into_iter().cycle());
        Self(endless.take(max_retries.into()).copied().collect())
    }

    pub fn exponential(initial: Delay, multiplier: f64, max: Delay, max_retries: u16) -> Self {
        // Plain multiplication gives the same queue names on every platform; `powi` need not.
        let exact = std::iter::successors(Some(initial.0 as f64), |millis| Some(millis * multiplier));
        let delays = exact.map(|millis| Delay((millis.round() as u64).clamp(1, max.0)));
        Self(delays.take(max_retries.into()).collect())
    }

    pub fn delays(&self) -> &[Delay] {
        &self.0
    }

    pub fn distinct_delays(&self) -> BTreeSet<Delay> {
        self.0.iter().copied().collect()
    }

    /// The wait before the next retry, if one is left after `retries_made`.
    pub fn delay_after(&self, retries_made: u64) -> Option<Delay> {
        self.0.get(usize::try_from(retries_made).ok()?).copied()
    }

    pub fn retries_left(&self, retries_made: u64) -> u64 {
        (self.0.len() as u64).saturating_sub(retries_made)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::arbitrary::seeded;

    fn delay() -> impl Strategy<Value = Delay> {
        let round = (1..700u64, prop::sample::select(&[1, SECOND, MINUTE, HOUR]));
        prop_oneof![1..=Delay::MAX.0, round.prop_map(|(count, unit)| count * unit)].prop_map(Delay)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_label_reads_back_as_its_delay(delay in delay()) {
            prop_assert_eq!(Delay::new(humantime::parse_duration(&delay.to_string())?), Some(delay));
        }

        #[test]
        fn a_list_is_followed_and_its_last_delay_repeats(
            delays in prop::collection::vec(delay(), 1..20),
            max_retries in 0..=1000u16,
            made in prop_oneof![0..30u64, 0..1100u64, any::<u64>()],
        ) {
            let schedule = Schedule::listed(&delays, max_retries);
            let expected = (made < max_retries.into()).then(|| delays[(made as usize).min(delays.len() - 1)]);
            prop_assert_eq!(schedule.delay_after(made), expected);
            prop_assert_eq!(schedule.retries_left(made) > 0, expected.is_some());
        }

        #[test]
        fn exponential_delays_rise_from_initial_and_never_pass_max(
            (a, b) in (delay(), delay()),
            multiplier in 1.0..=100.0f64,
            max_retries in 1..=1000u16,
        ) {
            let (initial, max) = (a.min(b), a.max(b));
            let Schedule(delays) = Schedule::exponential(initial, multiplier, max, max_retries);
            prop_assert_eq!((delays.len(), delays[0]), (max_retries.into(), initial));
            prop_assert!(delays.is_sorted() && delays.iter().all(|delay| *delay <= max));
        }
    }

    #[test]
    fn labels_use_the_largest_unit_that_divides() {
        let labels = [500, 1500, 90_000, 300_000, 48 * HOUR].map(|millis| Delay(millis).to_string());
        assert_eq!(labels, ["500ms", "1500ms", "90s", "5m", "48h"]);
    }

    #[test]
    fn exponential_delays_multiply() {
        let schedule = Schedule::exponential(Delay::seconds(5), 2.0, Delay::seconds(30), 5);
        assert_eq!(schedule.delays(), [5, 10, 20, 30, 30].map(Delay::seconds));
    }
}
