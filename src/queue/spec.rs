//! What the settings tell the machine.

use std::time::Duration;

use super::{Backlog, FailureRoute, Feed, Names};
use crate::message::{Message, Selector};
use crate::policy::{Matcher, Policy};

pub struct QueueSpec {
    pub names: Names,
    pub limits: Limits,
    pub id: Option<Selector>,
    pub rules: Vec<(Matcher, Policy)>,
    /// For messages that match no rule.
    pub usual_policy: Policy,
    /// For a lease whose length the app does not give.
    pub usual_lease: Duration,
}

/// A mode is a choice of these.
pub struct Parts {
    pub backlog: Backlog,
    pub feed: Feed,
    pub failure_route: FailureRoute,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub concurrency: usize,
    pub prefetch: usize,
    pub brake_after: u32,
    /// How long a message may wait here and still finish before the broker's consumer timeout.
    pub max_wait: Duration,
    /// How long after its arrival a message's call or lease must have ended.
    pub max_hold: Duration,
    /// How long after the start of its call a lease must have ended.
    pub max_lease: Duration,
}

impl QueueSpec {
    pub(super) fn policy(&self, message: &Message) -> &Policy {
        let rule = self.rules.iter().find(|(matcher, _)| matcher.matches(message));
        rule.map_or(&self.usual_policy, |(_, policy)| policy)
    }
}
