//! Puts a queue's state and troubles into words.

use super::Queue;
use super::stall::Stall;
use crate::message::Lane;
use crate::queue::subscription::Phase;
use crate::queue::{QueueSnapshot, State};

const RESTING: &str = "the app went down before it answered any call; waiting before trying it again";

fn in_words(stall: Stall) -> &'static str {
    match stall {
        Stall::WindowFull(Lane::Source) => {
            "the source queue's prefetch is full of messages that wait for the broker to confirm a publish"
        }
        Stall::WindowFull(Lane::Due) => {
            "the due queue's prefetch is full of messages that wait for the broker to confirm a publish"
        }
        Stall::OrderBlocked => {
            "this ordered queue is blocked by a message that waits for the broker to confirm a publish"
        }
        Stall::TooManyHeld => {
            "not consuming, because too many messages wait for the broker to confirm a publish"
        }
        Stall::NoRoom => "not consuming while another message exceeds maxBufferedBytes",
        Stall::NearDeliveryLimit => {
            "not consuming until the broker confirms a copy that keeps failing, because its message is \
             near the queue's delivery limit"
        }
    }
}

impl<H> Queue<H> {
    pub fn snapshot(&self) -> QueueSnapshot {
        let (state, counts) = (self.state(), self.table.counts());
        QueueSnapshot {
            state,
            problem: self.problem(state),
            slowed: self.flow.explain(self.now.instant).or_else(|| self.explain_rate()),
            concurrency_limit: self.flow.concurrency_limit(),
            in_flight: counts.calls,
            leased: counts.leases,
            unacked: counts.unacked,
            buffered: counts.waiting + counts.stuck.all,
            blocked_keys: self.blocked_keys.status(&self.backlog),
        }
    }

    fn state(&self) -> State {
        let (phase, on_demand) = (self.subscription.phase, self.feed.demand().is_some());
        // Consumers that follow demand are absent most of the time, so their absence says nothing.
        let cannot_consume = !self.broker.connected
            || (on_demand && (!self.broker.topology_ok || self.consuming_problem().is_some()));
        if self.is_draining() {
            State::Draining
        } else if self.stall().is_some() {
            State::Stalled
        } else if phase == Phase::Failing
            || (matches!(phase, Phase::Closed | Phase::Opening) && cannot_consume)
        {
            State::Disconnected
        } else if self.broker.paused {
            State::Paused
        } else if self.app_is_away() {
            State::AppAway
        } else if self.subscription.standing_by {
            State::Standby
        } else if phase != Phase::Open
            && !self.subscription.restarting
            && !self.subscription.between_consumers
            && !on_demand
            && !self.waits_for_room()
        {
            State::Disconnected
        } else if self.flow.is_braked() || self.flow.is_deferring() {
            State::Braked
        } else {
            State::Consuming
        }
    }

    /// Between consumers, because of a shortage.
    fn waits_for_room(&self) -> bool {
        (self.shortage.problem().is_some() || self.shortage.consumers_must_end)
            && self.subscription.problem.is_none()
    }

    fn consuming_problem(&self) -> Option<&str> {
        // A lost connection explains itself better.
        self.subscription.problem.as_deref().filter(|_| self.broker.connected)
    }

    fn problem(&self, state: State) -> Option<String> {
        if self.subscription.phase == Phase::Failing {
            return self.subscription.problem.clone();
        }
        let topology = self.broker.topology_problem.as_deref();
        let mut problems = Vec::from_iter(self.stall().filter(|_| state == State::Stalled).map(in_words));
        if matches!(state, State::Disconnected | State::AppAway) {
            let app =
                self.app.problem.as_deref().or(self.trial.is_resting(self.now.instant).then_some(RESTING));
            problems.extend([self.consuming_problem(), topology].into_iter().flatten());
            // By itself, it would read as the reason for the missing connection.
            let is_explained =
                state == State::AppAway || !problems.is_empty() || self.broker.problem.is_some();
            problems.extend(app.filter(|_| is_explained));
        } else {
            problems.extend(topology);
        }
        problems.extend(self.broker.problem.as_deref().or(self.table.copy_problem()));
        problems.extend(self.shortage.problem());
        problems.dedup();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}
