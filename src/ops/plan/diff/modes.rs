//! What changes with a queue's mode, and with what may be published.

use std::collections::BTreeSet;

use super::{Comparison, RISKY_FACTOR, brief};
use crate::config::{Batch, Broadcast, Mode, Publish, Queue};
use crate::ops::plan::modes::keys_in_words;
use crate::ops::words::{exchange_named, sized};

impl Comparison {
    /// Another mode is always risky: the app must change in the same rollout.
    pub(super) fn mode(&mut self, old: &Queue, new: &Queue) {
        let effect = match (&old.mode, &new.mode) {
            (Mode::Push | Mode::Ordered(_), Mode::Push | Mode::Ordered(_)) | (Mode::Pull, Mode::Pull) => {
                return;
            }
            (Mode::Batch(old), Mode::Batch(new)) => return self.batches([old, new]),
            (Mode::Broadcast(old), Mode::Broadcast(new)) => return self.broadcasts([old, new]),
            (_, Mode::Broadcast(_)) => {
                "failures are dropped, and nothing consumes the queue or the retries that still wait on the broker"
            }
            (Mode::Broadcast(_), _) => {
                "a queue of this name must exist, and each message reaches only one replica"
            }
            (_, Mode::Pull) => "the app is no longer called, and must ask for its messages",
            (_, Mode::Batch(_)) => "the app is called with a JSON array",
            (_, Mode::Push | Mode::Ordered(_)) => "the app is called once for each message",
        };
        self.note(
            true,
            format!("the mode changes from {} to {}: {effect}", old.mode.token(), new.mode.token()),
        );
    }

    fn batches(&mut self, both: [&Batch; 2]) {
        self.load("batch.maxSize", both.map(|batch| batch.max_size.into()));
        let bytes @ [old, new] = both.map(|batch| batch.max_bytes);
        self.amount(new as f64 > old as f64 * RISKY_FACTOR, "batch.maxBytes", bytes, sized);
        self.amount(false, "batch.maxWait", both.map(|batch| batch.max_wait), brief);
    }

    fn broadcasts(&mut self, both: [&Broadcast; 2]) {
        self.value(true, "broadcast.exchange", both.map(|broadcast| &broadcast.exchange));
        let [old, new] = both.map(|broadcast| BTreeSet::from_iter(&broadcast.routing_keys));
        for (keys, risky, effect) in [(&old - &new, true, "no longer"), (&new - &old, false, "now")] {
            if !keys.is_empty() {
                self.note(risky, format!("these keys are {effect} bound: {}", keys_in_words(keys)));
            }
        }
        let lengths @ [old, new] = both.map(|broadcast| broadcast.max_length);
        let much_shorter = f64::from(old) > f64::from(new) * RISKY_FACTOR;
        self.amount(much_shorter, "broadcast.maxLength", lengths, |length| length.to_string());
    }

    pub(super) fn publishing(&mut self, old: &Publish, new: &Publish) {
        let [before, after] = [old, new].map(|publish| BTreeSet::from_iter(&publish.exchanges));
        for (names, risky, effect) in
            [(&before - &after, true, "no longer"), (&after - &before, false, "now")]
        {
            for name in names {
                self.note(risky, format!("the app may {effect} publish to {}", exchange_named(name)));
            }
        }
        if !before.is_disjoint(&after) {
            let bytes = [old.max_bytes, new.max_bytes];
            self.amount(new.max_bytes < old.max_bytes, "publish.maxBytes", bytes, sized);
        }
    }
}
