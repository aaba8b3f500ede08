//! The checks, and the paths that they show.

mod dead_letter_queues;
mod loops;
mod losses;
mod policies;
mod traffic;

use super::finding::{Finding, Hop, Place};
use super::roles::Roles;
use super::routes::{Departure, Leg, Routes};
use super::routing::{Letter, Reach};
use super::vhost::{Queue, Vhost};
use crate::ops::words::spelled;

/// Of a longer path, only the start is shown.
const MAX_LEGS: usize = 12;
const MAX_EXCHANGES: usize = 4;

pub struct Case<'r, 'a> {
    pub vhost: &'r Vhost<'a>,
    pub routes: &'r Routes<'a>,
    pub roles: &'r Roles<'a>,
}

pub fn all(case: &Case) -> Vec<Finding> {
    let mut findings = loops::check(case);
    findings.extend(policies::unread(case));
    for queue in case.vhost.queues.values() {
        for check in [losses::check, dead_letter_queues::check, policies::check, traffic::check] {
            findings.extend(check(case, queue));
        }
    }
    findings
}

impl<'a> Case<'_, 'a> {
    fn queue(&self, name: &str) -> Option<&Queue<'a>> {
        self.vhost.queues.get(name)
    }

    /// From a queue to its dead-letter exchange.
    fn leaving(&self, departure: &Departure) -> Hop {
        let cause = match self.queue(departure.queue).map(|queue| (queue, queue.settings.message_ttl)) {
            Some((_, Some(ttl))) => format!("after {}", spelled(ttl.duration())),
            Some((queue, None)) if queue.is_for_waiting() => "when expired".to_owned(),
            _ => "when dead-lettered".to_owned(),
        };
        Hop::new(Place::Exchange, departure.exchange).via(cause)
    }

    /// The hops along legs that follow each other.
    fn path(&self, legs: &[Leg]) -> Vec<Hop> {
        let mut path = Vec::from_iter(legs.first().map(|(departure, _)| Hop::queue(departure.queue)));
        for (departure, arrival) in legs.iter().take(MAX_LEGS) {
            path.push(self.leaving(departure));
            let further = arrival.exchanges.iter().skip(1).take(MAX_EXCHANGES);
            path.extend(further.map(|name| Hop::new(Place::Exchange, *name)));
            let some = if arrival.reach == Reach::All { "" } else { "some with " };
            path.push(Hop::queue(arrival.queue).via(format!("{some}{}", described(arrival.letter))));
        }
        if let Some((_, last)) = legs.get(MAX_LEGS..).and_then(<[_]>::last) {
            path.push(Hop::queue(last.queue).via(format!("through {} more steps", legs.len() - MAX_LEGS)));
        }
        path
    }
}

fn described(Letter { key, headers }: Letter) -> String {
    let key = match key.text {
        "#" if key.is_pattern => "any key".to_owned(),
        pattern if key.is_pattern => format!("a key like {pattern}"),
        "" => "the empty key".to_owned(),
        key => format!("key {key}"),
    };
    headers.map_or(key.clone(), |headers| format!("{key} and header {headers}"))
}
