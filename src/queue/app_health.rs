//! Whether the app is there, and when to probe it again.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::policy::{CallResult, Outcome};

const PROBES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    Away,
}

pub(super) struct AppHealth {
    pub health: Health,
    /// What the last probe or call found wrong.
    pub problem: Option<String>,
    /// `None` while the app is up, or a probe runs.
    probe_at: Option<Instant>,
    probes: Backoff,
}

impl AppHealth {
    /// An app that is called is away until a probe finds it.
    pub fn new(is_called: bool, now: Instant) -> Self {
        Self {
            health: if is_called { Health::Away } else { Health::Up },
            problem: None,
            probe_at: is_called.then_some(now),
            probes: PROBES,
        }
    }

    pub fn call_ended(&mut self, CallResult { answer, health_problem, .. }: &CallResult, now: Instant) {
        if health_problem.is_some() || answer.outcome == Outcome::Unreachable {
            self.problem = Some(health_problem.as_ref().unwrap_or(&answer.detail).clone());
            self.left(now);
        }
    }

    fn left(&mut self, now: Instant) {
        if self.health != Health::Away {
            self.health = Health::Away;
            self.probes.reset();
            self.probe_at = Some(now + self.probes.next_wait());
        }
    }

    pub fn next_probe_at(&self) -> Option<Instant> {
        self.probe_at
    }

    pub fn start_probe(&mut self, now: Instant) -> bool {
        self.probe_at.take_if(|at| *at <= now).is_some()
    }

    pub fn probed(&mut self, found: Result<(), String>, now: Instant) {
        self.problem = found.err();
        match self.problem {
            None => self.health = Health::Up,
            Some(_) => self.probe_at = Some(now + self.probes.next_wait()),
        }
    }
}
