//! What happens to a queue's messages. Each event writes its log line and moves its counters.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus::{Histogram, IntCounter, IntCounterVec};
use tracing::{debug, error, info, warn};

use super::metrics::{self, Metrics};
use super::{Depths, HoldupStatus, QueueStatus, State};
use crate::message::{DeadReason, IdSource, Message};

/// Why an attempt failed.
#[derive(Clone, Debug)]
pub struct Cause {
    /// One of Backstop's own tokens, so that the label has a bound.
    pub token: String,
    pub transport_error: Option<String>,
    /// The retry count that the app saw.
    pub retry_count: u64,
    pub retries_left: u64,
}

/// What a replica has in hand.
pub struct Load {
    pub in_flight: usize,
    pub leased: usize,
    pub unacked: usize,
}

pub struct QueueEvents {
    queue: String,
    status: Mutex<QueueStatus>,
    acked: IntCounter,
    retried: IntCounter,
    dead_lettered: IntCounter,
    handed_back: IntCounter,
    /// Only a broadcast has this series.
    dropped: Option<IntCounter>,
    copy_failures: IntCounter,
    failures: IntCounterVec,
    call_duration: Histogram,
    retry_count: Histogram,
    retries_left: Histogram,
}

/// Logs a line about a message. Text goes in as `&str`, which both formats escape.
macro_rules! about {
    ($level:ident, $events:expr, $message:expr, $count:expr, $($rest:tt)+) => {
        $level!(queue = $events.queue.as_str(), id = &*$message.id.text(), retry_count = $count, $($rest)+)
    };
}

/// Whoever chose an `id` wants to find each message's whole life by it.
fn is_followed(message: &Message) -> bool {
    message.id.source == IdSource::Selector
}

impl QueueEvents {
    pub fn new(metrics: &Metrics, queue: &str, prefetch: usize, broadcast: bool) -> Self {
        let outcome = |outcome| metrics.messages.with_label_values(&[queue, outcome]);
        metrics::set(&metrics.prefetch, &[queue], prefetch);
        Self {
            queue: queue.to_owned(),
            status: Mutex::new(QueueStatus { name: queue.to_owned(), ..QueueStatus::default() }),
            acked: outcome("acked"),
            retried: outcome("retried"),
            dead_lettered: outcome("dead_lettered"),
            handed_back: outcome("handed_back"),
            dropped: broadcast.then(|| outcome("dropped")),
            copy_failures: metrics.copy_failures.with_label_values(&[queue]),
            failures: metrics.failures.clone(),
            call_duration: metrics.call_duration.with_label_values(&[queue]),
            retry_count: metrics.retry_count.with_label_values(&[queue]),
            retries_left: metrics.retries_left.with_label_values(&[queue]),
        }
    }

    fn lock(&self) -> MutexGuard<'_, QueueStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> QueueStatus {
        QueueStatus {
            acked: self.acked.get(),
            retried: self.retried.get(),
            dead_lettered: self.dead_lettered.get(),
            handed_back: self.handed_back.get(),
            dropped: self.dropped.as_ref().map_or(0, IntCounter::get),
            ..self.lock().clone()
        }
    }

    pub fn measured(&self, depths: Option<Depths>) {
        self.lock().depths = depths;
    }

    pub fn held_up_by(&self, holdups: Vec<HoldupStatus>) {
        self.lock().held_up_by = holdups;
    }

    pub fn now_at(&self, state: State, problem: Option<&str>, load: Load) {
        let mut status = self.lock();
        Load { in_flight: status.in_flight, leased: status.leased, unacked: status.unacked } = load;
        if (status.state, status.problem.as_deref()) == (state, problem) {
            return;
        }
        (status.state, status.problem) = (state, problem.map(str::to_owned));
        let (queue, token) = (self.queue.as_str(), state.token());
        match (state, problem) {
            // The moment before the first connection, or between two consumers.
            (State::Disconnected | State::AppAway, None) => debug!(queue, state = token, "queue state"),
            (_, None) => info!(queue, state = token, "queue state"),
            _ => warn!(queue, state = token, problem, "queue state"),
        }
    }

    pub fn called(&self, took: Duration) {
        self.call_duration.observe(took.as_secs_f64());
    }

    pub fn attempted(&self, message: &Message) {
        self.retry_count.observe(message.history.retry_count as f64);
    }

    pub fn accepted(&self, message: &Message) {
        self.acked.inc();
        match message.history.retry_count {
            0 if !is_followed(message) => about!(debug, self, message, 0, "accepted"),
            count => about!(info, self, message, count, "accepted"),
        }
    }

    pub fn ignored_header(&self, message: &Message, problem: &str) {
        about!(warn, self, message, message.history.retry_count, problem, "ignored a header of the answer");
    }

    pub fn unbatched(&self, message: &Message) {
        about!(info, self, message, message.history.retry_count, "its batch failed; trying it by itself");
    }

    pub fn dropped(&self, message: &Message, cause: Option<&Cause>, why: DeadReason) {
        self.dropped.iter().for_each(IntCounter::inc);
        cause.inspect(|cause| self.failed(cause));
        let reason = cause.and(message.history.reason.as_deref()).unwrap_or(why.token());
        let error = cause.and_then(|cause| cause.transport_error.as_deref());
        about!(error, self, message, 0, reason, error, "dropped a broadcast");
    }

    pub fn retrying(&self, message: &Message, cause: &Cause, delay: Option<impl ToString>) {
        self.retried.inc();
        self.failed(cause);
        self.retries_left.observe(cause.retries_left as f64);
        let (reason, error) = (message.history.reason.as_deref(), cause.transport_error.as_deref());
        let delay = delay.map_or_else(|| "0s".to_owned(), |delay| delay.to_string());
        about!(warn, self, message, cause.retry_count, reason, error, delay, "will retry");
    }

    pub fn dead_lettered(&self, message: &Message, cause: Option<&Cause>, why: DeadReason) {
        self.dead_lettered.inc();
        cause.inspect(|cause| self.failed(cause));
        if why == DeadReason::RetriesExhausted {
            self.retries_left.observe(0.0);
        }
        let reason = message.history.reason.as_deref();
        let error = cause.and_then(|cause| cause.transport_error.as_deref());
        about!(
            error,
            self,
            message,
            message.history.retry_count,
            reason,
            error,
            dead_reason = why.token(),
            "dead-lettered"
        );
    }

    fn failed(&self, cause: &Cause) {
        self.failures.with_label_values(&[&self.queue, &cause.token]).inc();
    }

    pub fn handed_back(&self, message: &Message) {
        self.handed_back.inc();
        if message.history.isolated {
            about!(info, self, message, message.history.retry_count, "handed back to run alone");
        } else if is_followed(message) {
            about!(info, self, message, message.history.retry_count, "handed back");
        } else {
            about!(debug, self, message, message.history.retry_count, "handed back");
        }
    }

    /// An ordered queue closes its channel.
    pub fn giving_back(&self, messages: usize) {
        if messages > 0 {
            info!(queue = self.queue.as_str(), messages, "giving back what is held, in order");
        }
    }

    pub fn copy_failed(&self, message: &Message, error: &str, first_time: bool) {
        self.copy_failures.inc();
        if first_time {
            about!(
                warn,
                self,
                message,
                message.history.retry_count,
                error,
                "copy failed; holding the message and trying again"
            );
        }
    }

    pub fn taken_back(&self, message: &Message) {
        about!(
            warn,
            self,
            message,
            message.history.retry_count,
            "not acked; the broker will deliver it again"
        );
    }
}
