//! What becomes of a message, with every reason to dead-letter one.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::{ActionHeader, Answer, Breakage, Decision, DeferredQueue, Delay, Outcome, Reply, Schedule, Wait};
use crate::message::{Custody, History};

/// Deliveries of one message that may be cut short before it is dead-lettered.
pub const MAX_INTERRUPTIONS: u64 = 10;

/// The same for a message that waits in place. The last of 16 goes back this often, less one, if each
/// restart finishes one message. A quorum queue deletes it after 20.
pub const MAX_RETURNS: u64 = 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub schedule: Schedule,
    pub dead_letter_statuses: Vec<u16>,
    /// No retry comes later than this after the first failure.
    pub max_age: Option<Duration>,
    pub max_retry_after: Delay,
    pub max_deferral: Delay,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// If the connection broke.
    pub breakage: Breakage,
    pub draining: bool,
    /// The health check failed right after the call.
    pub unhealthy: bool,
    /// The outcome is that of a whole batch, with other messages in it.
    pub shared: bool,
    /// A lease could not run its course, because the message had waited here too long.
    pub cut_short: bool,
    /// So many calls in a row have failed that a rejection may not be about this message.
    pub all_fail: bool,
}

/// A point at which a message may be dead-lettered with no call.
#[derive(Clone, Copy, Debug)]
pub enum Checkpoint {
    Arrival {
        undecodable: bool,
    },
    /// Its call is next. `returns` counts the deliveries cut short that its history does not.
    Start {
        returns: u64,
    },
    /// An operator wants it out of the way.
    Skip,
}

/// Why a message is in the dead-letter queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadReason {
    RetriesExhausted,
    Rejected,
    TooOld,
    Interrupted,
    Undecodable,
    Skipped,
}

impl DeadReason {
    pub fn token(self) -> &'static str {
        match self {
            Self::RetriesExhausted => "retries-exhausted",
            Self::Rejected => "rejected",
            Self::TooOld => "too-old",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
            Self::Undecodable => "undecodable",
        }
    }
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

impl Failure {
    /// Then the detail is Backstop's own text, and may be logged. An answer's body may echo the message.
    pub fn had_no_answer(self) -> bool {
        matches!(self, Self::Timeout | Self::ConnectionBroken | Self::LeaseExpired)
    }
}

/// Proof that the app took a message. Only [`Policy::judge`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted(());

impl Custody for Accepted {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack(Accepted),
    Retry {
        failure: Failure,
        /// Without one, it is due at once.
        wait: Option<Wait>,
        isolated: bool,
        /// It was rejected, and the next rejection will be believed.
        doubted: bool,
        /// This one included.
        retries_left: u64,
    },
    /// Without a failure, there was no call.
    DeadLetter {
        failure: Option<Failure>,
        reason: DeadReason,
    },
    /// In place of a dead letter, where there is no DLQ.
    Drop {
        failure: Option<Failure>,
        reason: DeadReason,
    },
    /// The call, if there was one, was no attempt.
    HandBack {
        isolated: bool,
    },
    /// No call: the attempt waits for a healthier app.
    Defer(DeferredQueue),
    /// No attempt: it would be dead for what may be another message's fault. It goes again by itself.
    Unbatch,
    /// The attempt goes on.
    Lease(Duration),
}

impl Verdict {
    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Retry { failure, .. } => Some(failure),
            Self::DeadLetter { failure, .. } | Self::Drop { failure, .. } => failure,
            _ => None,
        }
    }

    pub fn dead_reason(self) -> Option<DeadReason> {
        if let Self::DeadLetter { reason, .. } = self { Some(reason) } else { None }
    }

    /// Writes it into the history that it was judged by.
    pub fn record(self, history: &mut History, answer: &Answer, around: Circumstances, now: SystemTime) {
        history.unbatched |= around.shared && answer.outcome.is_failure();
        if let Some(failure) = self.failure() {
            let reason = answer.reason.clone().unwrap_or_else(|| failure.to_string());
            history.record_failure(reason, &answer.detail, now);
            (history.interruptions, history.isolated) = (0, false);
        }
        if let Self::Retry { isolated, .. } | Self::HandBack { isolated } = self {
            history.isolated = isolated;
        }
        history.doubted |= matches!(self, Self::Retry { doubted: true, .. });
        history.retry_count += u64::from(matches!(self, Self::Retry { .. }));
    }
}

impl Policy {
    /// A dead letter for a message that must not be called.
    pub fn screen(&self, history: &History, checkpoint: Checkpoint, now: SystemTime) -> Option<Verdict> {
        let reason = match checkpoint {
            Checkpoint::Arrival { undecodable: true } => DeadReason::Undecodable,
            Checkpoint::Arrival { .. } if history.interruptions >= MAX_INTERRUPTIONS => {
                DeadReason::Interrupted
            }
            // Not on arrival, so that an ordered queue's messages reach the DLQ in order.
            Checkpoint::Start { returns } if returns >= MAX_RETURNS => DeadReason::Interrupted,
            Checkpoint::Start { .. } if self.is_too_old(history, now) => DeadReason::TooOld,
            Checkpoint::Start { .. } if history.expires_at.is_some_and(|at| at < now) => DeadReason::TooOld,
            Checkpoint::Skip => DeadReason::Skipped,
            _ => return None,
        };
        Some(Verdict::DeadLetter { failure: None, reason })
    }

    /// What the end of a call or a lease means for one message.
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
            Outcome::Told(Decision::Retry(delay)) => (Failure::Requested, told(ActionHeader::Retry, delay)),
            Outcome::Told(Decision::DeadLetter) => (Failure::Requested, told(ActionHeader::DeadLetter, None)),
            Outcome::Told(Decision::Missing) => (Failure::MissingResult, Reply::default()),
        };

        let broken = failure == Failure::ConnectionBroken;
        // An isolated call began on a healthy app, so whatever followed is its doing.
        // Without this, a message that harms the app would be excused for ever.
        let to_blame = history.isolated && !around.draining;
        let excusable =
            around.unhealthy || (broken && (around.breakage == Breakage::Crash || around.draining));
        if excusable && !to_blame {
            return Verdict::HandBack { isolated: true };
        }

        let rejected = match reply.action {
            Some(action) => action == ActionHeader::DeadLetter,
            None => self.dead_letter_statuses.contains(&reply.status),
        };
        let dead = |reason| match (around.shared, rejected) {
            // A worker that it shared may have died of another message.
            _ if broken && around.breakage == Breakage::Few && !to_blame => {
                Verdict::HandBack { isolated: true }
            }
            (true, _) => Verdict::Unbatch,
            (_, true) => Verdict::DeadLetter { failure: Some(failure), reason: DeadReason::Rejected },
            _ => Verdict::DeadLetter { failure: Some(failure), reason },
        };
        // A bad deploy answers 400 to everything. Whoever replays a message wants the app's word on it.
        let is_doubtful = around.all_fail && reply.action.is_none() && history.replay_count == 0;
        if rejected && (history.doubted || around.shared || !is_doubtful) {
            return dead(DeadReason::Rejected);
        }
        let Some(planned) = self.schedule.delay_after(history.retry_count) else {
            return dead(DeadReason::RetriesExhausted);
        };
        // Servers send `Retry-After: 1` with these by habit, which would spend a long schedule in seconds.
        let may_shorten = !matches!(reply.status, 429 | 503);
        let granted = reply.retry_after.map(|asked| self.grant(asked));
        let wait = granted
            .filter(|granted| may_shorten || granted.delay > planned)
            .unwrap_or(Wait { delay: planned, queue: planned });
        // The lease was its wait.
        let wait = Some(wait).filter(|_| failure != Failure::LeaseExpired);
        if self.outlasts_max_age(history.first_failed_at.unwrap_or(now), now + Wait::length(wait)) {
            return dead(DeadReason::TooOld);
        }
        let retries_left = self.schedule.retries_left(history.retry_count);
        Verdict::Retry {
            failure,
            wait,
            isolated: (broken && to_blame) || around.unhealthy,
            doubted: rejected,
            retries_left,
        }
    }

    /// Whether a retry has come too late to be made, as after a pause or behind other retries.
    fn is_too_old(&self, history: &History, now: SystemTime) -> bool {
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
    pub fn retrying(schedule: Schedule) -> Self {
        Self {
            schedule,
            dead_letter_statuses: vec![400, 422],
            max_age: None,
            max_retry_after: Delay::seconds(7200),
            max_deferral: Delay::seconds(3600),
        }
    }
}

#[cfg(test)]
mod tests;
