//! Spares the broker when an app passes its probes and then serves no call.
//!
//! Each such round hands back a whole prefetch window by copies. After the first, the queue rests
//! between rounds, and tries the app with a prefetch of 1.

use std::time::{Duration, Instant};

const REST: Duration = Duration::from_secs(3);

pub(super) struct Trial {
    window: usize,
    /// Since the app last served a call.
    hand_backs: usize,
    pub rests_until: Option<Instant>,
    /// The consumers have a prefetch of 1.
    pub running: bool,
}

impl Trial {
    pub fn new(window: usize) -> Self {
        Self { window, hand_backs: 0, rests_until: None, running: false }
    }

    pub fn is_needed(&self) -> bool {
        self.hand_backs > self.window
    }

    pub fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until)
    }

    /// A message was handed back because the app is away.
    pub fn handed_back(&mut self, now: Instant) {
        self.hand_backs = self.hand_backs.saturating_add(1);
        if self.is_needed() {
            self.rests_until = Some(now + REST);
        }
    }

    pub fn app_served(&mut self) {
        (self.hand_backs, self.running) = (0, false);
    }
}
