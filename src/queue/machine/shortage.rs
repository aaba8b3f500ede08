//! Narrows the prefetch when a body had no room, and widens it again.

use super::Queue;
use crate::message::{Lane, Shortage};
use crate::queue::Action;
use crate::queue::shortage::{IN_TRANSIT, TURN, Turn};
use crate::queue::subscription::Phase;

impl<H> Queue<H> {
    /// Whether a delivery may enter the table. One that does not goes back to the broker with its channel.
    pub(super) fn admit(&mut self, shortage: Option<Box<Shortage>>, returns: u64) -> bool {
        let (now, has_due_queue) = (self.now.instant, self.failure_route.has_due_queue());
        let discarded = shortage.as_ref().is_some_and(|shortage| shortage.discarded);
        if returns > 0 {
            self.shortage.prolong(now);
        }
        if shortage.is_some() {
            self.shortage.turn = Turn::Needed;
        }
        // Without a due queue, new consumers cost each waiting message a delivery.
        match shortage {
            Some(shortage) if has_due_queue || discarded => {
                self.shortage.met(*shortage, now);
                self.replace_consumers();
            }
            Some(_) => self.shortage.prolong(now),
            None => {}
        }
        // It would overtake the one that was discarded.
        !discarded && (has_due_queue || !self.shortage.has_discarded)
    }

    pub(super) fn has_turn(&self) -> bool {
        match self.shortage.turn {
            Turn::NotNeeded => true,
            Turn::Needed | Turn::Awaited(_) => false,
            Turn::Until(end) => self.now.instant < end,
        }
    }

    /// The subscription stays closed meanwhile, so that the message it waits for can still be handed back.
    pub(super) fn await_turn(&mut self) -> bool {
        let (was_awaited, counts) = (matches!(self.shortage.turn, Turn::Awaited(_)), self.table.counts());
        if !was_awaited || counts.unacked > counts.stuck.all {
            self.shortage.turn = Turn::Awaited(self.now.instant);
        }
        !was_awaited && self.act(Action::AwaitTurn(TURN))
    }

    pub(super) fn widen_when_due(&mut self) {
        if self.shortage.widens_at().is_none_or(|at| self.now.instant < at) {
            return;
        }
        // Discarded messages come back when the last message of their channel is done.
        let more_may_return = self.subscription.phase != Phase::Open
            || !self.table.select(|entry| entry.returns > 0 || !entry.in_window).is_empty();
        if more_may_return {
            self.shortage.prolong(self.now.instant);
        } else {
            self.shortage.end();
            self.replace_consumers();
        }
    }

    fn replace_consumers(&mut self) {
        if self.failure_route.has_due_queue() {
            self.shortage.consumers_must_end = true;
        } else {
            self.subscription.restarting = true;
        }
    }

    /// A quorum queue puts a message that goes back behind those that were discarded. So while an ordered
    /// queue takes those one at a time, its channel should close only with nothing on it.
    pub(super) fn return_would_reorder(&self) -> bool {
        self.shortage.is_narrow()
            && self.backlog.order().is_some()
            && self.subscription.phase == Phase::Open
            && !self.subscription.restarting
    }

    /// Otherwise the last ack of a drain would earn one more message.
    pub(super) fn stop_deliveries(&mut self) -> bool {
        if !self.is_draining() || !self.return_would_reorder() || self.shortage.last_delivery_by.is_some() {
            return false;
        }
        self.shortage.last_delivery_by = Some(self.now.instant + IN_TRANSIT);
        self.act(Action::SetPrefetch(Lane::Source, 0))
    }

    pub(super) fn expects_delivery(&self) -> bool {
        self.return_would_reorder() && self.shortage.last_delivery_by.is_none_or(|by| self.now.instant < by)
    }

    pub(super) fn max_prefetch(&self) -> usize {
        if self.shortage.is_narrow() { 1 } else { self.spec.limits.prefetch }
    }
}
