//! Copies that are stuck: how other messages get past them, and when none can.

use std::time::{Duration, Instant};

use super::Queue;
use crate::message::Lane;
use crate::queue::DeliveryId;
use crate::queue::shortage::Turn;
use crate::queue::subscription::Phase;
use crate::queue::table::Copying;

/// A copy is stuck when it has no confirm this long after its first try.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(5);

/// Why a queue cannot move its messages.
#[derive(Clone, Copy)]
pub(super) enum Stall {
    WindowFull(Lane),
    OrderBlocked,
    TooManyHeld,
    NearDeliveryLimit,
    NoRoom,
}

impl<H> Queue<H> {
    /// Otherwise a redelivered message is called where it is.
    pub(super) fn can_move(&self) -> bool {
        !self.broker.blocked && self.table.counts().stuck.moves == 0
    }

    /// A message that cannot be handed back or deferred needs no copy if the app accepts it, so it waits for
    /// a call again. Returns whether it does.
    pub(super) fn give_up_hand_back(&mut self, id: DeliveryId) -> bool {
        let now = self.now.instant;
        let Some(entry) = self.table.get(id).filter(|entry| entry.is_put_off() && !entry.stale) else {
            return false;
        };
        // Those that follow get one try, or a backlog would spend the whole wait on each window.
        let has_tried_enough = entry.copying().is_some_and(Copying::is_stuck)
            || self.gave_up_hand_back_at.is_some_and(|at| now < at + STUCK_AFTER);
        let can_run = !self.is_stopping() && now < entry.received_at + self.deadlines.max_wait;
        if has_tried_enough && can_run {
            self.gave_up_hand_back_at = Some(now);
            self.table
                .update(id, |entry| (entry.must_move, entry.was_deferred) = (false, entry.risk.is_some()));
            self.put_back(id, None);
        }
        has_tried_enough && can_run
    }

    /// A pause, an absent app and a lost connection have states of their own.
    pub(super) fn stall(&self) -> Option<Stall> {
        let stuck = self.table.counts().stuck;
        if self.broker.paused || self.app_is_away() {
            return None;
        } else if self.stalls_for_room_at().is_some_and(|at| at <= self.now.instant) {
            return Some(Stall::NoRoom);
        } else if stuck.all == 0 {
            return None;
        }
        match self.subscription.phase {
            Phase::Open if stuck.in_source_window >= self.window() => Some(Stall::WindowFull(Lane::Source)),
            Phase::Open if stuck.in_due_window >= self.window() => Some(Stall::WindowFull(Lane::Due)),
            Phase::Open => self.is_order_blocked().then_some(Stall::OrderBlocked),
            Phase::Closed if !self.broker.connected => None,
            Phase::Closed if stuck.near_delivery_limit > 0 => Some(Stall::NearDeliveryLimit),
            Phase::Closed if stuck.all > self.max_held() => Some(Stall::TooManyHeld),
            _ => None,
        }
    }

    /// The message that is over the memory budget may be another queue's.
    pub(super) fn stalls_for_room_at(&self) -> Option<Instant> {
        let (Turn::Awaited(since), counts) = (self.shortage.turn, self.table.counts()) else { return None };
        // A stuck copy has had its wait already.
        let wait = if counts.stuck.all > 0 { Duration::ZERO } else { STUCK_AFTER };
        (counts.unacked <= counts.stuck.all && self.may_subscribe()).then(|| since + wait)
    }

    /// All that an ordered queue holds waits for a stuck copy, and so would the next message.
    fn is_order_blocked(&self) -> bool {
        let counts = self.table.counts();
        let is_idle = counts.waiting + counts.stuck.all >= counts.unacked;
        let takes_no_more = counts.unacked >= self.window() || self.backlog.blocks_every_key();
        let none_can_start = self.backlog.timers().iter().all(Option::is_none);
        // A restart starts no call, and closes the channel only after the last copy.
        self.backlog.order().is_some()
            && is_idle
            && (self.subscription.restarting || (takes_no_more && none_can_start))
    }
}
