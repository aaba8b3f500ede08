//! How long a message may stay, so that it is settled before the broker's consumer timeout.

use std::time::{Duration, Instant};

use super::Limits;

pub(super) struct Deadlines {
    limits: Limits,
    /// Under [`Limits::max_wait`] once leases have shown that the app needs longer than a call.
    pub max_wait: Duration,
    /// Set by a drain. No lease lasts longer.
    pub drain_at: Option<Instant>,
    /// Set by a drain. No call starts later.
    pub last_start: Option<Instant>,
}

impl Deadlines {
    pub fn new(limits: Limits) -> Self {
        Self { limits, max_wait: limits.max_wait, drain_at: None, last_start: None }
    }

    /// When the app must be done with a message.
    pub fn attempt_limit(&self, received_at: Instant, began: Instant) -> Instant {
        (received_at + self.limits.max_hold).min(began + self.limits.max_lease)
    }

    /// When a lease ends that the app wants until `asked`.
    ///
    /// From now on, no message may wait so long that it could not get a lease as long as this one.
    /// The floor is for apps that always ask for the most.
    pub fn grant(&mut self, received_at: Instant, began: Instant, asked: Instant) -> Instant {
        let Limits { max_wait, max_hold, max_lease, .. } = self.limits;
        let leaves = max_hold.saturating_sub(asked.saturating_duration_since(began).min(max_lease));
        self.max_wait = self.max_wait.min(leaves.max(max_wait / 8));
        asked.min(self.attempt_limit(received_at, began)).min(self.drain_at.unwrap_or(asked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_leases_shorten_the_wait_and_never_pass_the_limit_or_a_drain() {
        let (now, seconds) = (Instant::now(), Duration::from_secs);
        let (max_wait, max_hold) = (seconds(1700), seconds(1760));
        let mut deadlines =
            Deadlines::new(Limits { max_wait, max_hold, max_lease: max_hold, ..Limits::default() });
        let mut grant = |asked| {
            let until = deadlines.grant(now, now, now + seconds(asked));
            [until - now, deadlines.max_wait].map(|length| length.as_secs())
        };
        assert_eq!([grant(10), grant(1000), grant(9000)], [[10, 1700], [1000, 760], [1760, 212]]);
        deadlines.drain_at = Some(now + seconds(20));
        assert_eq!(deadlines.grant(now, now, now + seconds(50)), now + seconds(20));
    }
}
