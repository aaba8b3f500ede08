//! When to consume and when to stop, and what becomes of the messages that are here by then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Queue;
use crate::message::{Delivery, Lane, PerLane};
use crate::policy::{Checkpoint, MAX_RETURNS};
use crate::queue::app_health::Health;
use crate::queue::backlog::Need;
use crate::queue::subscription::Phase;
use crate::queue::table::{Entry, MessageState};
use crate::queue::{Action, Report, Subscribed};

/// Decisions.
impl<H> Queue<H> {
    pub(super) fn consume(&mut self) -> bool {
        self.widen_when_due();
        if self.stop_deliveries() {
            return true;
        }
        self.subscription.restarting |= self.wait_limit().is_some_and(|at| at <= self.now.instant);
        if self.subscription.phase == Phase::Closed && self.table.counts().waiting == 0 {
            self.subscription.restarting &= self.free_slots(Need::Call) == 0;
        }
        match (self.must_not_consume(), self.failure_route.has_due_queue()) {
            (true, true) => self.cancel() || self.hand_back_oldest(),
            (true, false) => self.close_channel(),
            // What the consumer that keeps the source queue alive has brought is for the active replica.
            (false, true) if self.subscription.standing_by => self.hand_back_oldest() || self.subscribe(),
            // Prefetch changes only with new consumers.
            (false, _) => {
                self.subscribe()
                    || ((self.shortage.consumers_must_end || self.needs_wider_window()) && self.cancel())
            }
        }
    }

    /// No call starts, and the consumers end.
    pub(super) fn is_stopping(&self) -> bool {
        self.subscription.standing_by || self.must_not_consume()
    }

    fn must_not_consume(&self) -> bool {
        let restarting =
            self.subscription.restarting && (self.can_give_back() || self.table.counts().waiting == 0);
        let draining = self.is_draining() && !self.calls_in_drain();
        draining || self.broker.paused || self.app_is_away() || self.is_unasked() || restarting
    }

    /// What waits in place goes back at each restart, so a drain still calls those that have gone back
    /// often. Otherwise the end of a long line would run out of deliveries before its call.
    fn calls_in_drain(&self) -> bool {
        let mut heads =
            self.backlog.heads(false, self.now.instant).filter_map(|head| self.table.get(head.id));
        self.subscription.phase == Phase::Open
            && self.deadlines.last_start.is_some_and(|last| self.now.instant < last)
            && !self.failure_route.has_due_queue()
            && heads.any(|entry| entry.returns >= MAX_RETURNS / 2 || self.return_would_reorder())
    }

    pub(super) fn is_draining(&self) -> bool {
        self.deadlines.drain_at.is_some()
    }

    pub fn is_drained(&self) -> bool {
        self.is_draining() && self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.subscription.phase == Phase::Closed
            && self.table.counts().unacked == 0
            && !self.flow.deferral.is_taking()
    }

    /// Only after the last call and lease, or two replicas would work at once.
    pub(super) fn release_lock(&mut self) -> bool {
        self.is_idle()
            && std::mem::take(&mut self.subscription.may_hold_lock)
            && self.act(Action::ReleaseLock)
    }

    pub(super) fn app_is_away(&self) -> bool {
        self.app.health == Health::Away || self.trial.is_resting(self.now.instant)
    }

    fn is_unasked(&self) -> bool {
        self.feed.demand().is_some_and(|demand| demand.is_idle(self.now.instant))
            && !self.flow.rate.as_ref().is_some_and(|rate| rate.is_in_gap(self.now.instant))
    }

    /// While the broker takes no copies, messages stay here, where they can still run.
    fn can_give_back(&self) -> bool {
        !(self.broker.blocked && self.failure_route.has_due_queue())
    }

    /// When the oldest waiting message must go back, or it could not finish before the consumer timeout.
    pub(super) fn wait_limit(&self) -> Option<Instant> {
        let (_, oldest) = self.table.oldest_waiting().filter(|_| self.can_give_back())?;
        Some(oldest.received_at + self.deadlines.max_wait)
    }

    /// With more messages than this, no new consumers start.
    pub(super) fn max_held(&self) -> usize {
        2 * self.spec.limits.prefetch
    }

    pub(super) fn may_subscribe(&self) -> bool {
        let counts = self.table.counts();
        self.subscription.phase == Phase::Closed
            && self.subscription.open_at <= self.now.instant
            && self.app.health == Health::Up
            // Take no message that could not be copied.
            && self.broker.connected
            // Each further delivery of such a message could be its last.
            && counts.copies_near_delivery_limit == 0
            && counts.unacked <= self.max_held()
            && self.feed.demand().is_none_or(|demand| demand.wanted(self.free_slots(Need::Call)) > 0)
    }

    fn subscribe(&mut self) -> bool {
        if !self.may_subscribe() {
            return false;
        } else if !self.has_turn() {
            return self.await_turn();
        }
        (self.subscription.phase, self.subscription.restarting) = (Phase::Opening, false);
        self.subscription.may_hold_lock = true;
        // Under an alarm, one failed message would fill a window of one.
        self.trial.running = self.trial.is_needed() && !self.broker.blocked;
        self.table.update_all(|entry| entry.in_window = false);
        self.shortage.consumers_started();
        let (free_slots, most) = (self.free_slots(Need::Call), self.max_pull_window());
        self.feed.demand_mut().into_iter().for_each(|demand| demand.start_consumers(free_slots, most));
        // A puller starts consumers all the time, and so declares again only after trouble.
        let redeclare = self.feed.demand().is_none() || self.subscription.problem.is_some();
        self.subscription.prefetch = PerLane::new(|lane| self.lane_prefetch(lane));
        let (prefetch, narrow) = (self.usual_prefetch(), self.subscription.narrow);
        self.act(Action::Subscribe { prefetch, narrow, redeclare })
    }

    fn needs_wider_window(&self) -> bool {
        self.feed.demand().is_some_and(|demand| {
            let started = self.table.counts().started_in_window;
            demand.has_outgrown_window(self.free_slots(Need::Call), started, self.max_pull_window())
        })
    }

    fn cancel(&mut self) -> bool {
        if self.subscription.phase != Phase::Open {
            return false;
        }
        self.subscription.cancelled();
        self.act(Action::Cancel)
    }

    /// Closing keeps the order but counts as a delivery, so a pause or an absent app is waited out.
    fn close_channel(&mut self) -> bool {
        let counts = *self.table.counts();
        let must_close = self.is_draining() || self.subscription.restarting || counts.unacked == 0;
        let closes =
            must_close && counts.unacked == counts.waiting && !self.expects_delivery() && self.cancel();
        if closes && counts.waiting > 0 {
            self.report(Report::ClosingChannel(counts.waiting));
        }
        closes
    }

    /// Only once the consumers are gone, or the copy would come straight back.
    fn hand_back_oldest(&mut self) -> bool {
        let may = self.subscription.phase == Phase::Closed && self.can_give_back();
        let Some((id, _)) = self.table.oldest_waiting().filter(|_| may) else { return false };
        if self.app_is_away() {
            self.trial.handed_back(self.now.instant);
        }
        self.hand_back(id);
        true
    }
}

/// Events.
impl<H> Queue<H> {
    pub(super) fn delivered(&mut self, delivery: Delivery<H>, was_deferred: bool) {
        let Delivery {
            mut message, lane, redelivered, returns, undecodable, shortage, channel, handle, ..
        } = delivery;
        if !self.admit(shortage, returns) {
            return;
        }
        if let Some(selector) = &self.spec.id {
            message.select_id(selector);
        }
        let (id, key, now) = (self.table.next_id(), self.backlog.key_of(&message), self.now.instant);
        let ready_at =
            redelivered.then(|| self.blocked_keys.recognise(id, key, &mut message)).flatten().unwrap_or(now);
        // A deferred message has waited longer than any other.
        let ready_at =
            self.table.oldest_waiting().filter(|_| was_deferred).map_or(ready_at, |(_, oldest)| {
                oldest.received_at.checked_sub(Duration::from_nanos(1)).unwrap_or(ready_at)
            });
        let is_deferrable = message.history.retry_count > 0 && self.failure_route.has_due_queue();
        let rule = self.spec.rule_for(&message);
        let entry = Entry {
            risk: is_deferrable.then(|| self.spec.policy(rule).risk(&message.history)).flatten(),
            message: Arc::new(message),
            state: MessageState::Waiting { ready_at },
            handle: Some(handle),
            stale: false,
            in_window: !was_deferred,
            was_deferred,
            must_move: redelivered && lane == Lane::Source && self.failure_route.has_due_queue(),
            received_at: now,
            channel,
            rule,
            lane,
            key,
            returns,
        };
        let moves_at_once = entry.must_move && entry.near_delivery_limit() && !self.broker.blocked;
        let waiting = entry.waiting(id);
        if !was_deferred {
            self.widen_unless_suspect(&entry);
        }
        self.table.insert(id, entry);
        if self.screen_out(id, Checkpoint::Arrival { undecodable }) {
            return;
        }
        match waiting {
            Some(waiting) if !moves_at_once => self.backlog.add(waiting),
            _ => self.hand_back(id),
        }
    }

    pub(super) fn subscribed(&mut self, result: Subscribed) {
        let now = self.now.instant;
        self.subscription.between_consumers = false;
        if let Some(demand) = self.feed.demand_mut() {
            demand.consumers_started(matches!(result, Subscribed::Open).then_some(now));
        }
        match result {
            Subscribed::Open => {
                self.subscription.opened();
                self.broker.topology_problem = None;
            }
            Subscribed::Standby => self.subscription.stand_by(now),
            Subscribed::Paused => {
                self.broker.paused = true;
                self.subscription.closed(now);
            }
            Subscribed::Failed(problem) => {
                self.subscription.problem = problem;
                self.subscription.closed(now);
            }
        }
    }

    pub(super) fn subscription_failing(&mut self, problem: String) {
        (self.subscription.phase, self.subscription.problem) = (Phase::Failing, Some(problem));
    }

    pub(super) fn unsubscribed(&mut self) {
        self.subscription.closed(self.now.instant);
        if !self.failure_route.has_due_queue() {
            self.invalidate(|_| true);
            self.blocked_keys.unsubscribed();
        }
    }

    pub(super) fn broker_changed(&mut self, connected: bool, blocked: bool, problem: Option<String>) {
        if connected && !self.broker.connected {
            self.subscription.reconnected(self.now.instant);
        }
        (self.broker.connected, self.broker.blocked, self.broker.problem) = (connected, blocked, problem);
    }

    pub(super) fn monitored(&mut self, paused: Option<bool>, topology: Result<(), Option<String>>) {
        self.broker.topology_ok = topology.is_ok();
        self.broker.paused = paused.unwrap_or(self.broker.paused);
        self.broker.topology_problem = topology.err().flatten();
        // No count will come, and risky attempts must not wait for one.
        self.flow.deferral.is_counted |= self.broker.topology_problem.is_some();
        // No new subscription will show that the trouble is over.
        if self.broker.topology_ok && self.is_unasked() {
            self.subscription.problem = None;
        }
    }

    pub(super) fn drain(&mut self, lease_grace: Duration) {
        self.deadlines.last_start.get_or_insert(self.now.instant + lease_grace / 2);
        let drain_at = *self.deadlines.drain_at.get_or_insert(self.now.instant + lease_grace);
        self.table.update_all(|entry| {
            if let MessageState::Leased { until, .. } = &mut entry.state {
                *until = drain_at.min(*until);
            }
        });
    }
}
