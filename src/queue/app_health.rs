//! Whether the app is there, and when to probe it again.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::policy::{CallResult, DYING_TIME, Outcome};

const PROBES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
const AFTER_BREAKS: Backoff = Backoff::new(DYING_TIME, Duration::from_secs(2));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    /// A connection broke. Calls wait for a probe, but messages stay.
    Suspect,
    Away,
}

pub(super) struct AppHealth {
    pub health: Health,
    /// What the last probe or call found wrong.
    pub problem: Option<String>,
    probe_at: Option<Instant>,
    probing: bool,
    probes: Backoff,
    after_breaks: Backoff,
}

impl AppHealth {
    /// An app that is called is away until a probe finds it.
    pub fn new(is_called: bool, now: Instant) -> Self {
        Self {
            health: if is_called { Health::Away } else { Health::Up },
            problem: None,
            probe_at: is_called.then_some(now),
            probing: false,
            probes: PROBES,
            after_breaks: AFTER_BREAKS,
        }
    }

    pub fn call_ended(&mut self, CallResult { answer, health_problem, .. }: &CallResult, now: Instant) {
        if answer.outcome.is_answer() {
            self.after_breaks.reset();
        } else if answer.outcome == Outcome::Broken && self.health == Health::Up {
            self.health = Health::Suspect;
            self.probe_at = Some(now + self.after_breaks.next_wait());
        }
        if health_problem.is_some() || answer.outcome == Outcome::Unreachable {
            self.problem = Some(health_problem.as_ref().unwrap_or(&answer.detail).clone());
            self.left(now);
        }
    }

    fn left(&mut self, now: Instant) {
        if self.health != Health::Away {
            self.health = Health::Away;
            self.probes.reset();
            self.probe_at = self.probe_at.max(Some(now + self.probes.next_wait()));
        }
    }

    pub fn next_probe_at(&self) -> Option<Instant> {
        self.probe_at.filter(|_| !self.probing)
    }

    pub fn start_probe(&mut self, now: Instant) -> bool {
        let due = self.next_probe_at().is_some_and(|at| at <= now);
        if due {
            (self.probing, self.probe_at) = (true, None);
        }
        due
    }

    pub fn probed(&mut self, found: Result<(), String>, now: Instant) {
        (self.probing, self.problem) = (false, found.err());
        if self.probe_at.is_some() {
            // Worse news arrived while this probe ran.
            return;
        }
        match (&self.problem, self.health) {
            (None, _) => self.health = Health::Up,
            (Some(_), Health::Away) => self.probe_at = Some(now + self.probes.next_wait()),
            (Some(_), _) => self.left(now),
        }
    }
}
