//! Takes fewer messages while their bodies fit neither in memory nor in the spool.
//!
//! AMQP has no prefetch in bytes, so a consumer can be sent more than it can keep. Those go back to the
//! broker, which counts a delivery. A consumer with a prefetch of 1 keeps whatever it gets, so the
//! prefetch stays at 1 until they have all been through.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::message::Shortage;

const WIDENING: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));

/// How long a queue has to start consumers and get their first deliveries, before the next queue may.
pub(super) const TURN: Duration = Duration::from_millis(500);

/// How long a message may still be on its way after deliveries were stopped.
pub(super) const IN_TRANSIT: Duration = Duration::from_secs(1);

/// Each new consumer can bring a body over the budget, so after a shortage the next ones wait for a turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    NotNeeded,
    Needed,
    /// With when the queue last had something to do meanwhile.
    Awaited(Instant),
    Until(Instant),
}

pub(super) struct ShortageState {
    /// The cause, and when to try the whole prefetch again.
    current: Option<(String, Instant)>,
    widening: Backoff,
    wait: Duration,
    /// The latest consumers must end, for another prefetch or for another queue's turn.
    pub consumers_must_end: bool,
    /// The latest consumers were sent a body that was not kept.
    pub has_discarded: bool,
    pub turn: Turn,
    /// Set once a drain has stopped deliveries.
    pub last_delivery_by: Option<Instant>,
}

impl ShortageState {
    pub fn new() -> Self {
        Self {
            current: None,
            widening: WIDENING,
            wait: Duration::ZERO,
            consumers_must_end: false,
            has_discarded: false,
            turn: Turn::NotNeeded,
            last_delivery_by: None,
        }
    }

    pub fn problem(&self) -> Option<&str> {
        let waiting = matches!(self.turn, Turn::Awaited(_)).then_some("waiting for room in maxBufferedBytes");
        self.current.as_ref().map(|(problem, _)| problem.as_str()).or(waiting)
    }

    pub fn is_narrow(&self) -> bool {
        self.current.is_some()
    }

    pub fn widens_at(&self) -> Option<Instant> {
        self.current.as_ref().map(|(_, at)| *at)
    }

    pub fn met(&mut self, Shortage { problem, discarded }: Shortage, now: Instant) {
        if self.current.is_none() {
            self.wait = self.widening.next_wait();
        }
        self.current = Some((format!("taking one message at a time: {problem}"), now + self.wait));
        self.has_discarded |= discarded;
    }

    pub fn prolong(&mut self, now: Instant) {
        if let Some((_, widens_at)) = &mut self.current {
            *widens_at = now + self.wait;
        }
    }

    pub fn end(&mut self) {
        self.current = None;
    }

    pub fn turn_came(&mut self, now: Instant) {
        self.turn = Turn::Until(now + TURN);
    }

    pub fn consumers_started(&mut self) {
        (self.consumers_must_end, self.has_discarded, self.turn) = (false, false, Turn::NotNeeded);
    }
}
