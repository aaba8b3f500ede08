//! Which acks of one channel can go as one.
//!
//! A `multiple` ack covers every earlier delivery, so it reaches only as far as all of those are
//! settled. The rest go singly, and so never wait for a slow message.

use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub struct Unacked {
    /// Every tag up to this one has been seen.
    seen_through: u64,
    unsettled: BTreeSet<u64>,
    settled: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub tag: u64,
    pub multiple: bool,
}

impl Unacked {
    pub fn received(&mut self, tag: u64) {
        self.seen_through += u64::from(tag == self.seen_through + 1);
        self.unsettled.insert(tag);
    }

    pub fn settle(&mut self, tag: u64) {
        self.settled.extend(self.unsettled.take(&tag));
    }

    /// How many deliveries are not settled, and how many wait for their ack.
    pub fn counts(&self) -> (usize, usize) {
        (self.unsettled.len(), self.settled.len())
    }

    pub fn seen_through(&self) -> u64 {
        self.seen_through
    }

    fn held(&self) -> impl Iterator<Item = u64> {
        self.unsettled.iter().chain(&self.settled).copied()
    }

    pub fn is_acked(&self, tag: u64) -> bool {
        tag <= self.seen_through && self.held().all(|held| held != tag)
    }

    pub fn holds_any_after(&self, tag: u64) -> bool {
        self.held().any(|held| held > tag)
    }

    pub fn take_acks(&mut self) -> Vec<Ack> {
        let reach =
            self.unsettled.first().map_or(u64::MAX, |first| first.saturating_sub(1)).min(self.seen_through);
        let run = self.settled.iter().copied().filter(|tag| *tag <= reach).max();
        let singles =
            self.settled.drain(..).filter(|tag| *tag > reach).map(|tag| Ack { tag, multiple: false });
        run.map(|tag| Ack { tag, multiple: true }).into_iter().chain(singles).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::message::arbitrary::seeded;

    #[test]
    fn a_finished_run_is_one_ack_and_those_behind_a_slow_message_go_singly() {
        let mut unacked = Unacked::default();
        (1..=6).for_each(|tag| unacked.received(tag));
        [2, 6, 1, 3, 5].into_iter().for_each(|tag| unacked.settle(tag));
        let acks = [(3, true), (6, false), (5, false)].map(|(tag, multiple)| Ack { tag, multiple });
        assert_eq!(unacked.take_acks(), acks);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The broker closes the channel on a tag that it does not know.
        #[test]
        fn the_broker_forgets_exactly_what_is_settled(events in prop::collection::vec((0..20u8, any::<Index>()), 0..300)) {
            let (mut unacked, mut last_tag) = (Unacked::default(), 0);
            let (mut on_broker, mut held, mut never_seen) = (BTreeSet::new(), Vec::new(), Vec::new());
            for (event, which) in events {
                match event {
                    0..8 => {
                        last_tag += 1;
                        on_broker.insert(last_tag);
                        if event == 0 && last_tag > 40 {
                            never_seen.push(last_tag);
                        } else {
                            unacked.received(last_tag);
                            held.push(last_tag);
                        }
                    }
                    8..17 if !held.is_empty() => unacked.settle(held.remove(which.index(held.len()))),
                    _ => {
                        for Ack { tag, multiple } in unacked.take_acks() {
                            prop_assert!(on_broker.remove(&tag));
                            on_broker.retain(|other| !multiple || *other > tag);
                        }
                        prop_assert_eq!(&on_broker, &held.iter().chain(&never_seen).copied().collect());
                    }
                }
            }
        }
    }
}
