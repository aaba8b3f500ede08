//! The channel limit of a user or a node. AMQP does not announce it: the broker closes the connection
//! that passes it. So it is learnt from that, and holds for all connections of the process.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tracing::warn;

use crate::backoff::Backoff;

/// Enough for four busy targets, and one for each of several more.
const MAX_LENT: usize = 80;

/// Other replicas share the limit, so the first step down is a long one.
const MAX_LENT_UNDER_A_LIMIT: usize = 8;

/// Only passing the limit shows whether it still holds, and that costs the connection.
const CEILING_LASTS: Backoff = Backoff::new(Duration::from_secs(30), Duration::from_secs(15 * 60));

static LENDABLE: AtomicUsize = AtomicUsize::new(MAX_LENT);

/// How many channels each connection may lend.
pub fn lendable() -> usize {
    LENDABLE.load(Relaxed)
}

/// How many channels one link may have open, when lending fewer has not been enough.
#[derive(Clone)]
pub struct Ceiling {
    pub channels: usize,
    pub until: Instant,
    /// In the broker's words.
    pub cause: String,
}

/// What one link has learnt.
pub struct ChannelLimit {
    pub ceiling: Option<Ceiling>,
    lasts: Backoff,
}

impl ChannelLimit {
    pub fn new() -> Self {
        Self { ceiling: None, lasts: CEILING_LASTS }
    }

    /// Takes in why a connection with `open` channels ended. Returns whether it was the limit.
    pub fn learn(&mut self, cause: &str, open: usize) -> bool {
        let Some(limit) = limit_named_in(cause) else { return false };
        let before = lendable();
        let lendable = (before / 2).min(limit / 4).clamp(1, MAX_LENT_UNDER_A_LIMIT);
        LENDABLE.store(lendable, Relaxed);
        if before == 1 {
            let until = Instant::now() + self.lasts.next_wait();
            self.ceiling = Some(Ceiling { channels: open, until, cause: cause.to_owned() });
        }
        warn!(limit, lendable, "the broker limits channels; using fewer");
        true
    }
}

/// As in "number of channels opened for user 'u' has reached the maximum allowed user limit of (20)".
fn limit_named_in(cause: &str) -> Option<usize> {
    let rest = cause.strip_prefix("NOT_ALLOWED - number of channels opened")?;
    // A long name pushes the number out of the text.
    let number = rest.rsplit_once('(').and_then(|(_, end)| end.strip_suffix(')')?.parse().ok());
    Some(number.unwrap_or(usize::MAX))
}
