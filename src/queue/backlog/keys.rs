//! The backlog of an ordered queue: one line for each key, of which only the first may run.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

use super::{Key, Startable, Waiting};
use crate::message::{Message, Selector, hash_of};
use crate::queue::DeliveryId;

/// For a message whose key cannot be read, and so could be any. It waits for all that came before
/// it, and all that come after it wait.
const ANY_KEY: Key = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Whole,
    ByKey(Selector),
}

impl Order {
    /// Messages that lack the key share one line.
    pub fn key_bytes(&self, message: &Message) -> Option<Bytes> {
        match self {
            Self::Whole => None,
            Self::ByKey(selector) => selector.select(message),
        }
    }

    pub(super) fn key_of(&self, message: &Message) -> Key {
        match (self.key_bytes(message), self) {
            (None, Self::ByKey(Selector::Body(_))) if !message.body_is_json() => ANY_KEY,
            (key, _) => hash_of(key),
        }
    }
}

pub(super) struct Keys {
    pub order: Order,
    /// The first of each line, while it waits.
    pub startable: Startable,
    /// A message stays in its line until it is settled.
    lines: HashMap<Key, VecDeque<Waiting>>,
    /// Not yet in a line, because of a message with [`ANY_KEY`].
    outside: VecDeque<Waiting>,
}

impl Keys {
    pub fn new(order: Order) -> Self {
        Self { order, startable: Startable::default(), lines: HashMap::new(), outside: VecDeque::new() }
    }

    pub fn add(&mut self, waiting: Waiting) {
        self.outside.push_back(waiting);
        self.admit();
    }

    fn admit(&mut self) {
        while let Some(&waiting) = self.outside.front() {
            if self.lines.contains_key(&ANY_KEY) || (waiting.key == ANY_KEY && !self.lines.is_empty()) {
                return;
            }
            self.outside.pop_front();
            let line = self.lines.entry(waiting.key).or_default();
            if line.is_empty() {
                self.startable.insert(waiting);
            }
            line.push_back(waiting);
        }
    }

    pub fn remove(&mut self, id: DeliveryId, key: Key) {
        self.outside.retain(|waiting| waiting.id != id);
        if let Some(line) = self.lines.get_mut(&key)
            && let Some(place) = line.iter().position(|waiting| waiting.id == id)
        {
            line.remove(place);
            match line.front() {
                Some(next) if place == 0 => self.startable.insert(*next),
                Some(_) => {}
                None => drop(self.lines.remove(&key)),
            }
        }
        self.admit();
    }

    pub fn blocks_every_key(&self) -> bool {
        let has_one_line = self.order == Order::Whole && !self.lines.is_empty();
        has_one_line || self.lines.contains_key(&ANY_KEY) || !self.outside.is_empty()
    }

    pub fn behind(&self, id: DeliveryId, key: Key) -> Option<usize> {
        let line = self.lines.get(&key).filter(|line| line.front().is_some_and(|first| first.id == id))?;
        Some(line.len() - 1 + self.outside.len())
    }
}
