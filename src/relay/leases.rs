//! The receipts of one queue that the app may use, and when each lease runs out.
//!
//! A receipt is good from the start of its call, since a quick worker can be done with a message
//! before the answer that asks for the lease has been read.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::receipt::Receipt;
use crate::app::Answer;

enum State<T> {
    /// With the last word, if that came while the call ran.
    Offered(Option<Box<Answer>>),
    Held(T, Instant),
}

struct Entry<T> {
    began: Instant,
    /// The broker takes the message back soon after.
    limit: Instant,
    /// What the app last asked for.
    term: Option<Duration>,
    state: State<T>,
}

pub(super) struct Leases<T> {
    entries: HashMap<Receipt, Entry<T>>,
    deadlines: BTreeSet<(Instant, Receipt)>,
    /// In a drain, no lease lasts longer.
    last_call: Option<Instant>,
}

pub(super) struct Grant {
    pub until: Instant,
    /// From the start of the attempt to the end that was asked for.
    pub asked_in_all: Duration,
}

pub(super) enum Ended<T> {
    Now(T, Box<Answer>),
    WithItsCall,
}

impl<T> Leases<T> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), deadlines: BTreeSet::new(), last_call: None }
    }

    pub fn offer(&mut self, receipt: Receipt, limit: Instant, now: Instant) {
        self.entries.insert(receipt, Entry { began: now, limit, term: None, state: State::Offered(None) });
    }

    /// Returns the last word, if it came during the call. Unless a lease follows, the receipt is stale.
    pub fn call_ended(&mut self, receipt: Receipt, leased: bool) -> Option<Box<Answer>> {
        if leased && matches!(self.entries.get(&receipt)?.state, State::Offered(None)) {
            return None;
        }
        match self.entries.remove(&receipt)?.state {
            State::Offered(word) => word,
            State::Held(..) => None,
        }
    }

    /// An extension that overtook the call's answer outranks its `term`.
    pub fn hold(&mut self, receipt: Receipt, held: T, term: Duration, now: Instant) -> Option<Grant> {
        self.entries.get_mut(&receipt)?.state = State::Held(held, now);
        self.extend(receipt, None, term, now)
    }

    /// Moves the end of a lease, either way: by `term`, else as last time, else by `usual`. `None` if the
    /// receipt is stale.
    pub fn extend(
        &mut self,
        receipt: Receipt,
        term: Option<Duration>,
        usual: Duration,
        now: Instant,
    ) -> Option<Grant> {
        let last_call = self.last_call;
        let entry =
            self.entries.get_mut(&receipt).filter(|entry| !matches!(entry.state, State::Offered(Some(_))))?;
        let asked = now + *entry.term.insert(term.or(entry.term).unwrap_or(usual));
        let until = asked.min(entry.limit).min(last_call.unwrap_or(asked));
        if let State::Held(_, deadline) = &mut entry.state {
            self.deadlines.remove(&(std::mem::replace(deadline, until), receipt));
            self.deadlines.insert((until, receipt));
        }
        Some(Grant { until, asked_in_all: asked.saturating_duration_since(entry.began) })
    }

    /// `None` if the receipt is stale.
    pub fn end(&mut self, receipt: Receipt, last_word: Box<Answer>) -> Option<Ended<T>> {
        match &mut self.entries.get_mut(&receipt)?.state {
            State::Offered(place @ None) => {
                *place = Some(last_word);
                Some(Ended::WithItsCall)
            }
            State::Offered(_) => None,
            State::Held(..) => Some(Ended::Now(self.take(receipt)?, last_word)),
        }
    }

    pub fn held(&self, receipt: Receipt) -> Option<&T> {
        match &self.entries.get(&receipt)?.state {
            State::Held(held, _) => Some(held),
            State::Offered(_) => None,
        }
    }

    pub fn take(&mut self, receipt: Receipt) -> Option<T> {
        let State::Held(held, deadline) = self.entries.remove(&receipt)?.state else { return None };
        self.deadlines.remove(&(deadline, receipt));
        Some(held)
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        let (first, _) = self.deadlines.first()?;
        Some(self.last_call.map_or(*first, |last_call| last_call.min(*first)))
    }

    pub fn take_expired(&mut self, now: Instant) -> Option<T> {
        self.next_expiry().filter(|at| *at <= now)?;
        self.take(self.deadlines.first()?.1)
    }

    pub fn end_all_by(&mut self, last_call: Instant) {
        self.last_call.get_or_insert(last_call);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.deadlines.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Decision;

    fn ack() -> Box<Answer> {
        Box::new(Answer::told(Decision::Ack, None, String::new()))
    }

    fn offered() -> (Leases<u8>, Receipt, impl Fn(u64) -> Instant) {
        let (mut leases, receipt, now) = (Leases::new(), Receipt::new(3), Instant::now());
        let at = move |seconds| now + Duration::from_secs(seconds);
        leases.offer(receipt, at(100), now);
        (leases, Receipt::parse(&receipt.to_string()).unwrap(), at)
    }

    #[test]
    fn a_lease_moves_either_way_but_never_past_its_limit_or_a_drain() {
        let (mut leases, receipt, at) = offered();
        leases.call_ended(receipt, true);
        let seconds = Duration::from_secs;
        assert_eq!(leases.hold(receipt, 7, seconds(10), at(0)).unwrap().until, at(10));
        let mut extend =
            |term: Option<u64>, now| leases.extend(receipt, term.map(seconds), seconds(1), at(now)).unwrap();
        assert_eq!(extend(None, 5).until, at(15));
        let grant = extend(Some(490), 10);
        assert_eq!((grant.until, grant.asked_in_all.as_secs()), (at(100), 500));
        extend(Some(39), 11);
        assert_eq!((leases.take_expired(at(49)), leases.next_expiry()), (None, Some(at(50))));
        leases.end_all_by(at(20));
        assert_eq!(leases.take_expired(at(20)), Some(7));
        assert!(leases.end(receipt, ack()).is_none() && leases.next_expiry().is_none());
    }

    #[test]
    fn a_word_during_the_call_is_kept_and_is_the_last() {
        let (mut leases, receipt, at) = offered();
        assert!(matches!(leases.end(receipt, ack()), Some(Ended::WithItsCall)));
        assert!(
            leases.end(receipt, ack()).is_none()
                && leases.extend(receipt, None, Duration::ZERO, at(5)).is_none()
        );
        assert!(leases.call_ended(receipt, true).is_some());
        assert!(leases.entries.is_empty());
    }
}
