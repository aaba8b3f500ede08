//! Which waiting message goes next.

mod keys;
mod lanes;

use std::collections::BTreeMap;
use std::time::Instant;

use super::DeliveryId;
use crate::message::{History, Lane, Message};
use keys::Keys;
pub use keys::Order;
use lanes::Lanes;

/// A hash of the ordering key. Two keys that collide merely wait for each other.
pub(super) type Key = u64;

/// What a waiting message needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Call,
    /// A call that carries no other message.
    UnbatchedCall,
    /// A call with no other in flight.
    IsolatedCall,
    /// A copy to the due queue.
    Move,
}

impl Need {
    pub fn of(history: &History) -> Self {
        match history {
            _ if history.needs_isolation() => Self::IsolatedCall,
            History { unbatched: true, .. } => Self::UnbatchedCall,
            _ => Self::Call,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiting {
    pub id: DeliveryId,
    pub lane: Lane,
    pub key: Key,
    pub need: Need,
    pub ready_at: Instant,
}

/// Messages that wait for nothing but their time and a free slot.
#[derive(Default)]
struct Startable(BTreeMap<(Instant, DeliveryId), Waiting>);

impl Startable {
    fn insert(&mut self, waiting: Waiting) {
        self.0.insert((waiting.ready_at, waiting.id), waiting);
    }

    fn remove(&mut self, waiting: Waiting) {
        self.0.remove(&(waiting.ready_at, waiting.id));
    }

    fn ready(&self, now: Instant) -> impl Iterator<Item = Waiting> {
        self.0.values().copied().take_while(move |waiting| waiting.ready_at <= now)
    }

    fn first_ready_at(&self) -> Option<Instant> {
        self.0.values().next().map(|waiting| waiting.ready_at)
    }
}

pub struct Backlog(Kind);

enum Kind {
    Lanes(Lanes),
    Keys(Keys),
}

impl Backlog {
    /// New messages and due retries alternate.
    pub fn in_lanes() -> Self {
        Self(Kind::Lanes(Lanes::default()))
    }

    /// A message waits for all earlier ones of its key.
    pub fn by_key(order: Order) -> Self {
        Self(Kind::Keys(Keys::new(order)))
    }

    pub(super) fn order(&self) -> Option<&Order> {
        match &self.0 {
            Kind::Lanes(_) => None,
            Kind::Keys(keys) => Some(&keys.order),
        }
    }

    pub(super) fn key_of(&self, message: &Message) -> Key {
        self.order().map_or(0, |order| order.key_of(message))
    }

    pub(super) fn add(&mut self, waiting: Waiting) {
        match &mut self.0 {
            Kind::Lanes(lanes) => lanes.lane(waiting.lane).insert(waiting),
            Kind::Keys(keys) => keys.add(waiting),
        }
    }

    /// The messages that could go next, in order of preference.
    pub(super) fn heads(&self, new_first: bool, now: Instant) -> impl Iterator<Item = Waiting> + use<> {
        let heads = match &self.0 {
            Kind::Lanes(lanes) => lanes.heads(new_first, now),
            Kind::Keys(keys) => [keys.startable.ready(now).next(), None],
        };
        heads.into_iter().flatten()
    }

    /// Whether a group of `size` could wait for no further message.
    pub(super) fn can_fill(&self, size: usize, now: Instant) -> bool {
        match &self.0 {
            Kind::Lanes(lanes) => lanes.can_fill(size, now),
            Kind::Keys(keys) => keys.startable.ready(now).take(size).count() == size,
        }
    }

    /// A message waits no longer. Its key stays blocked until it is [removed](Self::remove).
    pub(super) fn take(&mut self, waiting: Waiting) {
        match &mut self.0 {
            Kind::Lanes(lanes) => lanes.lane(waiting.lane).remove(waiting),
            Kind::Keys(keys) => keys.startable.remove(waiting),
        }
    }

    /// Takes one of the [heads](Self::heads), and lets the other lane go next.
    pub(super) fn start(&mut self, waiting: Waiting) {
        self.take(waiting);
        if let Kind::Lanes(lanes) = &mut self.0 {
            lanes.last_started = Some(waiting);
        }
    }

    pub(super) fn put_back(&mut self, waiting: Waiting) {
        match &mut self.0 {
            Kind::Lanes(lanes) => lanes.lane(waiting.lane).insert(waiting),
            Kind::Keys(keys) => keys.startable.insert(waiting),
        }
    }

    /// A message that was taken is gone for good.
    pub(super) fn remove(&mut self, id: DeliveryId, key: Key) {
        if let Kind::Keys(keys) = &mut self.0 {
            keys.remove(id, key);
        }
    }

    /// How many wait for this message, if it is the first of its key.
    pub(super) fn behind(&self, id: DeliveryId, key: Key) -> Option<usize> {
        match &self.0 {
            Kind::Lanes(_) => None,
            Kind::Keys(keys) => keys.behind(id, key),
        }
    }

    /// Whether a new message would have to wait, whatever its key.
    pub(super) fn blocks_every_key(&self) -> bool {
        matches!(&self.0, Kind::Keys(keys) if keys.blocks_every_key())
    }

    pub(super) fn timers(&self) -> [Option<Instant>; 2] {
        match &self.0 {
            Kind::Lanes(lanes) => lanes.timers(),
            Kind::Keys(keys) => [keys.startable.first_ready_at(), None],
        }
    }
}
