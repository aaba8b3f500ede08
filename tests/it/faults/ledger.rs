//! What was confirmed, what the app saw, and what is dead: no loss is arithmetic on the three.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

pub const MAX_RETRIES: usize = 5;
pub const MAX_DEFERRAL: Duration = Duration::from_secs(5);

/// For the last two delays, a replica that is killed, and a busy machine.
const DEFERRAL_SLACK: Duration = Duration::from_secs(10);

/// An ordered queue's messages have their id, modulo this, as their key.
pub const KEYS: usize = 64;

/// One call from the source queue, and one for each interruption that the due queue allows.
const MAX_CALLS_FOR_ONE_ATTEMPT: u8 = 11;

/// How the app treats a message. It is the first byte of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Healthy = b'h',
    /// Fails twice.
    Flaky = b'f',
    Rejected = b'r',
    Hopeless = b'x',
}

#[derive(Debug)]
struct Entry {
    kind: Kind,
    /// Its queue, if that is ordered.
    ordered_in: Option<&'static str>,
    confirmed: bool,
    /// By retry count. The last place is for any count past the limit.
    calls: [u8; MAX_RETRIES + 2],
    /// From the last call that cannot be deferred, to the first call of the latest attempt.
    deferrable: Option<Range<SystemTime>>,
    accepted: u8,
    dead: Vec<String>,
}

impl Entry {
    fn is_open(&self) -> bool {
        self.confirmed && self.accepted == 0 && self.dead.is_empty()
    }

    fn was_deferred_too_long(&self, undisturbed: &[Range<SystemTime>]) -> bool {
        self.deferrable.as_ref().is_some_and(|wait| {
            let deadline = wait.start + MAX_DEFERRAL + DEFERRAL_SLACK;
            wait.end > deadline
                && undisturbed.iter().any(|time| time.start <= wait.start && deadline < time.end)
        })
    }

    fn violation(&self, undisturbed: &[Range<SystemTime>]) -> Option<&'static str> {
        let allowed = |reason: &String| match self.kind {
            Kind::Healthy | Kind::Flaky => false,
            Kind::Rejected => reason == "rejected",
            // The app can die once between taking a call and recording it.
            Kind::Hopeless => {
                reason == "retries-exhausted"
                    && self.calls.iter().filter(|calls| **calls > 0).count() >= MAX_RETRIES
            }
        };
        if self.is_open() {
            Some("lost")
        } else if !self.dead.iter().all(allowed) {
            Some("wrongly dead")
        } else if self.calls[MAX_RETRIES + 1] > 0
            || self.calls.iter().any(|calls| *calls > MAX_CALLS_FOR_ONE_ATTEMPT)
        {
            Some("past its bound")
        } else if self.was_deferred_too_long(undisturbed) {
            Some("deferred too long")
        } else {
            None
        }
    }
}

/// A message's id is its place here.
#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// No entry before this one is open or can still be confirmed.
    closed_before: usize,
    /// The ordered queues' messages, as they were first accepted.
    accepted_in_order: Vec<usize>,
    undisturbed: Vec<Range<SystemTime>>,
    pub confirmed: usize,
}

impl Ledger {
    pub fn issue(&mut self, kind: Kind, ordered_in: Option<&'static str>) -> usize {
        self.entries.push(Entry {
            kind,
            ordered_in,
            confirmed: false,
            calls: Default::default(),
            deferrable: None,
            accepted: 0,
            dead: Vec::new(),
        });
        self.entries.len() - 1
    }

    pub fn issued(&self) -> usize {
        self.entries.len()
    }

    pub fn confirm(&mut self, id: usize) {
        self.entries[id].confirmed = true;
        self.confirmed += 1;
    }

    pub fn called(&mut self, id: usize, retry_count: usize, accepted: bool, at: SystemTime) {
        let entry = &mut self.entries[id];
        let is_first_call = entry.calls.get(retry_count) == Some(&0);
        if is_first_call && retry_count >= MAX_RETRIES - 2 {
            entry.deferrable.get_or_insert(at..at).end = at;
        }
        entry.calls[retry_count.min(MAX_RETRIES + 1)] += 1;
        entry.accepted += u8::from(accepted);
        if accepted && entry.accepted == 1 && entry.ordered_in.is_some() {
            self.accepted_in_order.push(id);
        }
    }

    /// The broker and the app were up all this time, so no fault excuses a long wait in it.
    pub fn undisturbed(&mut self, time: Range<SystemTime>) {
        self.undisturbed.push(time);
    }

    pub fn died(&mut self, id: usize, reason: String) {
        self.entries[id].dead.push(reason);
    }

    /// How many confirmed messages below `limit` have not ended. All their confirms must be in.
    pub fn open_before(&mut self, limit: usize) -> usize {
        let rest = self.entries.get(self.closed_before..limit).unwrap_or_default();
        self.closed_before += rest.iter().take_while(|entry| !entry.is_open()).count();
        rest.iter().filter(|entry| entry.is_open()).count()
    }

    pub fn report(&self) -> Report {
        let count = |holds: fn(&Entry) -> bool| self.entries.iter().filter(|entry| holds(entry)).count();
        // A batch whose confirm never came may reach the queue after the next one.
        let mut latest = HashMap::new();
        let in_order = self.accepted_in_order.iter().filter(|id| self.entries[**id].confirmed);
        let overtaken = in_order
            .filter(|&&id| latest.insert((self.entries[id].ordered_in, id % KEYS), id) > Some(id))
            .map(|id| format!("{id} overtaken"));
        let violations = self.entries.iter().enumerate().filter_map(|(id, entry)| {
            Some(format!("{id} {}: {entry:?}", entry.violation(&self.undisturbed)?))
        });
        Report {
            confirmed: self.confirmed,
            accepted: count(|entry| entry.confirmed && entry.accepted > 0),
            dead: count(|entry| entry.confirmed && !entry.dead.is_empty()),
            lost: count(Entry::is_open),
            duplicates: self
                .entries
                .iter()
                .map(|entry| (usize::from(entry.accepted) + entry.dead.len()).saturating_sub(1))
                .sum(),
            violations: violations.chain(overtaken).collect(),
        }
    }
}

pub struct Report {
    pub confirmed: usize,
    accepted: usize,
    dead: usize,
    lost: usize,
    duplicates: usize,
    pub violations: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { confirmed, accepted, dead, lost, duplicates, .. } = self;
        write!(
            f,
            "{confirmed} confirmed, {accepted} accepted, {dead} dead, {lost} lost, {duplicates} duplicates"
        )
    }
}

#[test]
fn the_ledger_names_each_kind_of_violation() {
    let (mut ledger, now) = (Ledger::default(), SystemTime::now());
    let [lost, killed, looping, twice] =
        [Kind::Healthy, Kind::Flaky, Kind::Hopeless, Kind::Healthy].map(|kind| ledger.issue(kind, None));
    [lost, killed, looping, twice].into_iter().for_each(|id| ledger.confirm(id));
    let unconfirmed: Vec<_> = (0..=KEYS).map(|_| ledger.issue(Kind::Healthy, Some("ordered"))).collect();
    for id in [unconfirmed[KEYS], unconfirmed[0]] {
        ledger.confirm(id);
        ledger.called(id, 0, true, now);
    }
    ledger.died(killed, "interrupted".into());
    (0..=MAX_RETRIES + 1).for_each(|count| ledger.called(looping, count, false, now));
    ledger.died(looping, "retries-exhausted".into());
    (0..2).for_each(|_| ledger.called(twice, 0, true, now));
    let minute = Duration::from_secs(60);
    ledger.undisturbed(now..now + minute);
    for (start, waited) in [(now, minute), (now, MAX_DEFERRAL), (now + minute, minute)] {
        let id = ledger.issue(Kind::Hopeless, None);
        ledger.called(id, MAX_RETRIES - 2, false, start);
        ledger.called(id, MAX_RETRIES - 1, false, start + waited);
    }

    let report = ledger.report();
    let named: Vec<_> = report.violations.iter().filter_map(|text| text.split(':').next()).collect();
    assert_eq!(
        named,
        ["0 lost", "1 wrongly dead", "2 past its bound", "69 deferred too long", "4 overtaken"]
    );
    assert_eq!(report.to_string(), "6 confirmed, 3 accepted, 2 dead, 1 lost, 1 duplicates");
}
