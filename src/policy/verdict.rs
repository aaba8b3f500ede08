//! What becomes of a message after a call.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::{Action, Decision, Delay, Outcome, Reply, Schedule, Wait};
use crate::message::{DeadReason, History};

/// Deliveries of one message that may be cut short before it is dead-lettered.
pub const MAX_INTERRUPTIONS: u64 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub schedule: Schedule,
    pub dead_letter_statuses: Vec<u16>,
    /// No retry comes later than this after the first failure.
    pub max_age: Option<Duration>,
    pub max_retry_after: Delay,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// No other call overlapped this one.
    pub alone: bool,
    pub draining: bool,
    /// The health check failed right after the call.
    pub unhealthy: bool,
    /// The outcome is that of a whole batch, with other messages in it.
    pub shared: bool,
    /// A lease could not run its course, because the message had waited here too long.
    pub cut_short: bool,
}

/// Why an attempt failed. It prints as the token in `x-retry-reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Status(u16),
    UnsuccessfulBody,
    Timeout,
    ConnectionBroken,
    LeaseExpired,
    /// By receipt, or in the results of a batch.
    Requested,
    MissingResult,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "http-{status}"),
            Self::UnsuccessfulBody => f.write_str("unsuccessful-body"),
            Self::Timeout => f.write_str("timeout"),
            Self::ConnectionBroken => f.write_str("connection-broken"),
            Self::LeaseExpired => f.write_str("lease-expired"),
            Self::Requested => f.write_str("requested"),
            Self::MissingResult => f.write_str("missing-result"),
        }
    }
}

/// Proof that the app took a message. Only [`Policy::judge`] makes one.
#[derive(Debug, PartialEq, Eq)]
pub struct Accepted(());

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack(Accepted),
    Retry {
        failure: Failure,
        /// Without one, it is due at once.
        wait: Option<Wait>,
        isolated: bool,
    },
    DeadLetter {
        failure: Failure,
        reason: DeadReason,
    },
    /// The call was no attempt.
    HandBack {
        isolated: bool,
    },
    /// No attempt: it would be dead for what may be another message's fault. It goes again by itself.
    Unbatch,
    /// The attempt goes on.
    Lease(Duration),
}

impl Policy {
    pub fn judge(
        &self,
        history: &History,
        outcome: Outcome,
        around: Circumstances,
        now: SystemTime,
    ) -> Verdict {
        let told = |action, retry_after| Reply { action: Some(action), retry_after, ..Reply::default() };
        let (failure, reply) = match outcome {
            Outcome::Answered(_) if outcome.is_success() => return Verdict::Ack(Accepted(())),
            Outcome::Told(Decision::Ack) => return Verdict::Ack(Accepted(())),
            Outcome::Leased(term) => return Verdict::Lease(term),
            Outcome::Unreachable => return Verdict::HandBack { isolated: history.isolated },
            Outcome::Answered(reply) if reply.unsuccessful_body => (Failure::UnsuccessfulBody, reply),
            Outcome::Answered(reply) => (Failure::Status(reply.status), reply),
            Outcome::TimedOut => (Failure::Timeout, Reply::default()),
            Outcome::Broken => (Failure::ConnectionBroken, Reply::default()),
            // In a drain, the app is stopping too.
            Outcome::LeaseExpired if around.draining || around.cut_short => {
                return Verdict::HandBack { isolated: history.isolated };
            }
            Outcome::LeaseExpired => (Failure::LeaseExpired, Reply::default()),
            Outcome::Told(Decision::Retry(delay)) => (Failure::Requested, told(Action::Retry, delay)),
            Outcome::Told(Decision::DeadLetter) => (Failure::Requested, told(Action::DeadLetter, None)),
            Outcome::Told(Decision::Missing) => (Failure::MissingResult, Reply::default()),
        };

        let broken = failure == Failure::ConnectionBroken;
        // A marked call ran alone on an app that was well, so whatever followed is its doing.
        // Without this, a message that harms the app would be excused for ever.
        let to_blame = history.isolated && !around.draining;
        let doubtful = around.unhealthy || (broken && (!around.alone || around.shared || around.draining));
        if doubtful && !to_blame {
            return Verdict::HandBack { isolated: true };
        }

        let rejected = match reply.action {
            Some(action) => action == Action::DeadLetter,
            None => self.dead_letter_statuses.contains(&reply.status),
        };
        let dead =
            |reason| if around.shared { Verdict::Unbatch } else { Verdict::DeadLetter { failure, reason } };
        if rejected {
            return dead(DeadReason::Rejected);
        }
        let Some(planned) = self.schedule.delay_after(history.retry_count) else {
            return dead(DeadReason::RetriesExhausted);
        };
        let wait =
            reply.retry_after.map_or(Wait { delay: planned, queue: planned }, |asked| self.grant(asked));
        // The lease was its wait.
        let wait = Some(wait).filter(|_| failure != Failure::LeaseExpired);
        if self.outlasts_max_age(history.first_failed_at.unwrap_or(now), now + Wait::length(wait)) {
            return dead(DeadReason::TooOld);
        }
        Verdict::Retry { failure, wait, isolated: broken || around.unhealthy }
    }

    /// Whether a retry has come too late to be made, as after a pause or behind other retries.
    pub fn is_too_old(&self, history: &History, now: SystemTime) -> bool {
        history.retry_count > 0
            && history.first_failed_at.is_some_and(|first| self.outlasts_max_age(first, now))
    }

    fn outlasts_max_age(&self, first_failure: SystemTime, retry: SystemTime) -> bool {
        self.max_age.is_some_and(|max_age| retry.duration_since(first_failure).is_ok_and(|age| age > max_age))
    }

    fn grant(&self, asked: Duration) -> Wait {
        let delay = Delay::at_least(asked).min(self.max_retry_after);
        Wait {
            delay,
            queue: self.waiting_queues().range(delay..).next().copied().unwrap_or(self.max_retry_after),
        }
    }

    /// Every TTL queue that a retry can wait in. An app's own delays share a few standard ones.
    pub fn waiting_queues(&self) -> BTreeSet<Delay> {
        let mut queues = self.schedule.distinct_delays();
        if !queues.is_empty() {
            let standard = [Delay::seconds(1), Delay::seconds(5), self.max_retry_after]
                .into_iter()
                .chain(Schedule::default_delays());
            queues.extend(standard.filter(|delay| *delay <= self.max_retry_after));
        }
        queues
    }
}

#[cfg(test)]
impl Policy {
    pub(super) fn retrying(schedule: Schedule) -> Self {
        Self {
            schedule,
            dead_letter_statuses: vec![400, 422],
            max_age: None,
            max_retry_after: Delay::seconds(7200),
        }
    }
}

#[cfg(test)]
mod tests;
