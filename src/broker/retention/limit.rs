//! Keeps copies out of a queue that is at a `drop-head` limit, as `reject-publish` would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedRwLockReadGuard, RwLock};

use crate::broker::error::Error;
use crate::broker::topology::Topology;
use crate::config::Target;

/// Others fill the queue too. So one count is good for a short time, and for a small part of the room.
const COUNT_LASTS: Duration = Duration::from_millis(100);
const PARTS: u64 = 16;

#[derive(Clone, Debug)]
pub struct DropHeadLimit {
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    /// The limits and where they come from.
    pub in_words: String,
    /// What the queue held when it was checked. AMQP counts no bytes, so they are estimated from this.
    pub messages: u64,
    pub bytes: u64,
}

/// Held while a copy is in flight.
pub(super) type Place = OwnedRwLockReadGuard<()>;

#[derive(Default)]
pub(super) struct Limiter {
    tally: Mutex<Tally>,
    /// A count waits for the copies in flight, so that it includes them.
    in_flight: Arc<RwLock<()>>,
}

#[derive(Default)]
struct Tally {
    counted_at: Option<Instant>,
    /// What the last count left for this replica, and how much of that it has used.
    room: Amount,
    used: Amount,
    /// All that it has ever let through.
    sent: Amount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Amount {
    messages: u64,
    bytes: u64,
}

impl Amount {
    fn and_one_of(self, bytes: u64) -> Self {
        Self { messages: self.messages + 1, bytes: self.bytes.saturating_add(bytes) }
    }

    fn fits(self, room: Self, parts: u64) -> bool {
        self.messages <= room.messages / parts && self.bytes <= room.bytes / parts
    }
}

impl DropHeadLimit {
    /// Each other replica may be sending one copy that the `depth` does not show yet.
    fn room(&self, depth: u64, replicas: u64, sent: Amount) -> Amount {
        let mean = self
            .bytes
            .saturating_add(sent.bytes)
            .div_ceil(self.messages.saturating_add(sent.messages).max(1));
        let left = |limit: Option<u64>, size: u64| {
            limit.map_or(u64::MAX, |limit| {
                let kept_free = (replicas - 1).saturating_mul(size).min(limit / 2);
                (limit - kept_free).saturating_sub(depth.saturating_mul(size))
            })
        };
        let (messages, bytes) = (left(self.max_length, 1), left(self.max_bytes, mean));
        Amount { messages, bytes }
    }
}

impl Limiter {
    pub async fn enter(
        &self,
        topology: &Topology,
        target: Target,
        limit: &DropHeadLimit,
        bytes: u64,
    ) -> Result<Place, Error> {
        let mut tally = self.tally.lock().await;
        let fresh = tally.counted_at.is_some_and(|at| at.elapsed() < COUNT_LASTS);
        if !fresh || (tally.used.messages > 0 && !tally.used.and_one_of(bytes).fits(tally.room, PARTS)) {
            let _none_in_flight = self.in_flight.write().await;
            let replicas = topology.count_source().await?.consumers.max(1);
            let depth = topology.count_target(target).await?.messages;
            tally.room = limit.room(depth, replicas, tally.sent.and_one_of(bytes));
            (tally.counted_at, tally.used) = (Some(Instant::now()), Amount::default());
        }
        if !tally.used.and_one_of(bytes).fits(tally.room, 1) {
            let (name, limit) = (topology.names().queue(target), &limit.in_words);
            return Err(Error::Failed(format!(
                "cannot copy to {name}: it is full ({limit}), and would drop its oldest message"
            )));
        }
        (tally.used, tally.sent) = (tally.used.and_one_of(bytes), tally.sent.and_one_of(bytes));
        Ok(self.in_flight.clone().read_owned().await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_leaves_a_place_for_each_other_replica_and_estimates_bytes() {
        let limit = DropHeadLimit {
            max_length: Some(10),
            max_bytes: Some(1000),
            in_words: String::new(),
            messages: 3,
            bytes: 100,
        };
        let room = |depth, replicas| {
            let Amount { messages, bytes } = limit.room(depth, replicas, Amount { messages: 1, bytes: 100 });
            (messages, bytes)
        };
        assert_eq!(
            [room(4, 1), room(4, 3), room(0, 50), room(30, 1)],
            [(6, 800), (4, 700), (5, 500), (0, 0)]
        );
    }
}
