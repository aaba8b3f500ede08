//! The one step from a verdict to an ack.
//!
//! An ack needs [`Custody`], and only the app's acceptance and a confirmed copy have that, outside a
//! broadcast. Every other way out of here leaves the message with the broker.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::Context;
use crate::app::Answer;
use crate::backoff::Backoff;
use crate::broker::{Confirmed, Delivery};
use crate::config::{Broadcast, Queue, Target};
use crate::message::{Custody, DeadReason, Message, RawMessage};
use crate::policy::{Accepted, Failure, Policy, Verdict, Wait};
use crate::telemetry::{Cause, Ending};

const COPYING: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));

/// A queue with no leader neither confirms nor refuses.
const SLOW_COPY: Duration = Duration::from_secs(5);

impl Custody for Accepted {}

/// Whoever sets up a broadcast has waived the promise.
impl Custody for &Broadcast {}

pub(super) enum Fate {
    Ack(Accepted),
    Retry(Cause, Option<Wait>),
    DeadLetter(Option<Cause>, DeadReason),
    HandBack,
}

pub(super) enum Next {
    Settle(Fate),
    Lease(Duration),
    CallAgain,
}

impl Next {
    /// Writes a verdict into the message's history.
    pub fn after(verdict: Verdict, policy: &Policy, message: &mut Message, answer: &Answer) -> Self {
        let history = &mut message.history;
        let mut charge = |failure: Failure| {
            let reason = answer.reason.clone().unwrap_or_else(|| failure.to_string());
            history.record_failure(reason, &answer.detail, SystemTime::now());
            (history.interruptions, history.isolated) = (0, false);
            Cause {
                token: failure.to_string(),
                transport_error: answer.transport_error(),
                retry_count: history.retry_count,
                retries_left: policy.schedule.retries_left(history.retry_count),
            }
        };
        Self::Settle(match verdict {
            Verdict::Ack(accepted) => Fate::Ack(accepted),
            Verdict::DeadLetter { failure, reason } => Fate::DeadLetter(Some(charge(failure)), reason),
            Verdict::Retry { failure, wait, isolated } => {
                let cause = charge(failure);
                (history.retry_count, history.isolated) = (history.retry_count + 1, isolated);
                Fate::Retry(cause, wait)
            }
            Verdict::HandBack { isolated } => {
                history.isolated = isolated;
                Fate::HandBack
            }
            Verdict::Lease(term) => return Self::Lease(term),
            Verdict::Unbatch => return Self::CallAgain,
        })
    }

    /// `None` if the attempt goes on.
    pub fn ending(&self, queue: &Queue) -> Option<Ending<'_>> {
        Some(match self {
            Self::Lease(_) => return None,
            Self::CallAgain => Ending::Unbatched,
            Self::Settle(Fate::Ack(_)) => Ending::Acked,
            Self::Settle(Fate::Retry(cause, _)) => Ending::Retried(cause),
            Self::Settle(Fate::DeadLetter(cause, _)) if queue.broadcast().is_some() => {
                Ending::Dropped(cause.as_ref())
            }
            Self::Settle(Fate::DeadLetter(cause, reason)) => Ending::DeadLettered(cause.as_ref(), *reason),
            Self::Settle(Fate::HandBack) => Ending::HandedBack,
        })
    }
}

pub(super) async fn settle(context: &Arc<Context>, delivery: Box<Delivery>, fate: Fate) {
    let (message, events) = (&delivery.message, &context.events);
    match (fate, context.queue.broadcast()) {
        (Fate::Ack(accepted), _) => {
            if delivery.handle.ack(accepted).await {
                events.accepted(message)
            } else {
                events.taken_back(message)
            }
        }
        (Fate::DeadLetter(cause, reason), Some(broadcast)) => {
            delivery.handle.ack(broadcast).await;
            events.dropped(message, cause.as_ref(), reason);
        }
        // Boxed, so that a plain ack does not carry its size.
        (fate, _) => Box::pin(copy_and_ack(context, *delivery, fate)).await,
    }
}

async fn copy_and_ack(context: &Arc<Context>, delivery: Delivery, fate: Fate) {
    let (message, events) = (&delivery.message, &context.events);
    let (target, dead_reason, expiration) = match fate {
        Fate::Retry(_, Some(Wait { delay, queue })) => {
            (Target::Waiting(queue), None, (delay < queue).then_some(delay))
        }
        Fate::DeadLetter(_, reason) => (Target::Dead, Some(reason), None),
        _ => (Target::Due, None, None),
    };
    let mut raw = message.copy(context.queue.name(), dead_reason);
    raw.properties.expiration = expiration.map(|delay| delay.millis().to_string().into());

    let copying = if delivery.is_endangered() {
        copy_whatever_happens(context, message, raw, target).boxed()
    } else {
        copy(context, message, raw, target).boxed()
    };
    // Once the broker has the original again, a copy could only be a duplicate.
    let confirmed = tokio::select! {
        biased;
        () = delivery.handle.voided() => return events.taken_back(message),
        confirmed = copying => confirmed,
    };
    let acked = delivery.handle.ack(confirmed).await;
    match fate {
        Fate::Retry(cause, wait) => events.retrying(message, &cause, wait.map(|wait| wait.delay)),
        Fate::DeadLetter(cause, reason) => events.dead_lettered(message, cause.as_ref(), reason),
        _ => events.handed_back(message),
    }
    if !acked {
        events.taken_back(message);
    }
}

/// A message that cannot be copied is held until the consumer timeout, and comes again. So that this
/// stops short of the delivery limit, the copy outlives its delivery, and the queue takes no new
/// consumer until it succeeds.
async fn copy_whatever_happens(
    context: &Arc<Context>,
    message: &Message,
    raw: RawMessage,
    target: Target,
) -> Confirmed {
    let (context, message) = (context.clone(), message.clone());
    let pending = context.endangered.subscribe();
    let copying =
        tokio::spawn(async move { copy(&context, &message, raw, target).inspect(|_| drop(pending)).await });
    match copying.await {
        Ok(confirmed) => confirmed,
        Err(_shutting_down) => std::future::pending().await,
    }
}

/// Tries until the broker confirms.
async fn copy(context: &Context, message: &Message, raw: RawMessage, target: Target) -> Confirmed {
    let mut backoff = COPYING;
    let (mut complaint, mut failed_before) = (None, false);
    loop {
        let mut copying = pin!(context.copier.copy(&raw, target));
        let copied = match timeout(SLOW_COPY, &mut copying).await {
            Ok(copied) => copied,
            Err(_) => {
                let queue = context.queue.names.queue(target);
                complaint
                    .get_or_insert_with(|| Complaint::new(context))
                    .make(format!("the broker is slow to take a copy for {queue}"));
                copying.await
            }
        };
        let error = match copied {
            Ok(confirmed) => return confirmed,
            Err(error) => error.to_string(),
        };
        context.events.copy_failed(message, &error, !std::mem::replace(&mut failed_before, true));
        complaint.get_or_insert_with(|| Complaint::new(context)).make(error);
        tokio::time::sleep(backoff.next_wait()).await;
    }
}

/// Shows a failing copy in the queue's status for as long as it is tried.
struct Complaint<'a>(&'a Context);

impl<'a> Complaint<'a> {
    fn new(context: &'a Context) -> Self {
        context.complaints.fetch_add(1, Relaxed);
        Self(context)
    }

    fn make(&self, problem: String) {
        self.0.copy_problem.send_replace(Some(problem));
    }
}

impl Drop for Complaint<'_> {
    fn drop(&mut self) {
        if self.0.complaints.fetch_sub(1, Relaxed) == 1 {
            self.0.copy_problem.send_replace(None);
        }
    }
}
