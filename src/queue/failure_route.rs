//! Where a message goes after its verdict.

use std::time::Duration;

use super::{Proof, Target};
use crate::message::Custody;
use crate::policy::{Verdict, Wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureRoute {
    /// A retry waits on the broker, in a TTL queue.
    RetryQueues,
    /// A retry waits here, unacked.
    InPlace,
    /// Nothing is retried or kept.
    Dropped,
}

pub(super) enum Step {
    Ack(Proof),
    /// Publish a copy to [`target`], then ack.
    Copy,
    /// Go back into the backlog, to its old place.
    PutBack,
    /// Go back into the backlog, and block its key for this long.
    RetryHere(Duration),
    Lease(Duration),
}

/// Whoever sets up a queue that drops its failures has waived the promise.
struct Waiver;

impl Custody for Waiver {}

impl FailureRoute {
    /// Without one, a message cannot be handed back by a copy. It goes back only with its channel.
    pub fn has_due_queue(self) -> bool {
        self == Self::RetryQueues
    }

    pub fn has_dlq(self) -> bool {
        self != Self::Dropped
    }

    /// A queue that drops its failures is a replica's own, and goes with its connection.
    pub(super) fn keeps_messages(self) -> bool {
        self != Self::Dropped
    }

    pub fn adapt(self, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::DeadLetter { failure, reason } if !self.has_dlq() => Verdict::Drop { failure, reason },
            other => other,
        }
    }

    /// While a queue is `stopping`, a message waits with the others until the consumers are gone.
    pub(super) fn step(self, verdict: Verdict, stopping: bool) -> Step {
        match verdict {
            Verdict::Ack(accepted) => Step::Ack(Proof::of(accepted)),
            Verdict::Drop { .. } => Step::Ack(Proof::of(Waiver)),
            Verdict::Lease(term) => Step::Lease(term),
            Verdict::Unbatch => Step::PutBack,
            Verdict::HandBack { .. } if stopping || !self.has_due_queue() => Step::PutBack,
            Verdict::Retry { wait, .. } if !self.has_due_queue() => Step::RetryHere(Wait::length(wait)),
            Verdict::HandBack { .. }
            | Verdict::Retry { .. }
            | Verdict::Defer(_)
            | Verdict::DeadLetter { .. } => Step::Copy,
        }
    }
}

/// The queue that takes the copy for a verdict.
pub(super) fn target(verdict: Verdict) -> Target {
    match verdict {
        Verdict::DeadLetter { .. } => Target::Dead,
        Verdict::Retry { wait: Some(wait), .. } => Target::Waiting(wait.queue),
        Verdict::Defer(queue) => Target::Deferred(queue),
        _ => Target::Due,
    }
}
