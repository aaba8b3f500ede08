//! Messages that come back.

use std::collections::HashSet;

use super::Case;
use crate::ops::doctor::finding::{Finding, Hop, Place, Severity};
use crate::ops::doctor::routes::{Leg, Routes};
use crate::ops::doctor::vhost::Queue;
use crate::ops::words::spelled;

pub fn check(case: &Case) -> Vec<Finding> {
    let (mut findings, mut reported) = (Vec::new(), HashSet::new());
    for_each_cycle(case.routes, |legs| {
        // Among queues that are all tied to each other, one cycle for each is enough.
        let ends = [legs.first(), legs.last()].into_iter().flatten();
        if ends.clone().all(|(departure, _)| reported.contains(&(departure.queue, Severity::Error))) {
            return;
        }
        let finding = cycle(case, legs);
        let known = reported.len();
        reported.extend(legs.iter().map(|(departure, _)| (departure.queue, finding.severity)));
        if reported.len() > known {
            findings.push(finding);
        }
    });
    let in_cycle: HashSet<_> = reported.into_iter().map(|(queue, _)| queue).collect();
    let others = case.vhost.queues.values().filter(|queue| !in_cycle.contains(queue.name));
    findings.extend(others.filter_map(|queue| retry_queue(case, queue)));
    findings
}

/// A depth-first search, with a stack of its own since a chain of queues can be long.
fn for_each_cycle<'r, 'a>(routes: &'r Routes<'a>, mut found: impl FnMut(&[Leg<'r, 'a>])) {
    #[derive(Clone, Copy)]
    enum Visit {
        Not,
        AtDepth(usize),
        Done,
    }

    let mut visits = vec![Visit::Not; routes.departures.len()];
    let (mut stack, mut legs) = (Vec::new(), Vec::new());
    for root in 0..visits.len() {
        let mut next = Some(root);
        loop {
            if let Some(index) = next.take()
                && let Some((visit, departure)) = visits.get_mut(index).zip(routes.departures.get(index))
            {
                match *visit {
                    Visit::Not => {
                        *visit = Visit::AtDepth(stack.len());
                        stack.push((index, departure, departure.arrivals.iter()));
                    }
                    Visit::AtDepth(depth) => found(legs.get(depth..).unwrap_or_default()),
                    Visit::Done => {}
                }
            }
            legs.truncate(stack.len().saturating_sub(1));
            let Some((index, departure, arrivals)) = stack.last_mut() else { break };
            if let Some((arrival, following)) = arrivals.next() {
                legs.push((*departure, arrival));
                next = *following;
            } else {
                if let Some(visit) = visits.get_mut(*index) {
                    *visit = Visit::Done;
                }
                stack.pop();
            }
        }
    }
}

fn cycle(case: &Case, legs: &[Leg]) -> Finding {
    let queues = || legs.iter().filter_map(|(departure, _)| case.queue(departure.queue));
    let consumed = || queues().filter(|queue| !queue.is_for_waiting());
    let is_backstops =
        |queue: &&Queue| case.roles.sources.contains_key(queue.name) || case.roles.is_own(queue.name);
    let ttls = queues().filter_map(|queue| queue.settings.message_ttl);
    let pace = match ttls.map(|ttl| ttl.duration()).reduce(std::time::Duration::saturating_add) {
        Some(round) => format!("every {}", spelled(round)),
        None if queues().any(Queue::is_for_waiting) => "whenever it expires".to_owned(),
        None => "at once".to_owned(),
    };
    let (severity, consequence, mend) = match consumed().find(|queue| !is_backstops(queue)) {
        Some(Queue { name, .. }) => (
            Severity::Error,
            format!(
                "A message that the consumer of {name} rejects comes back {pace}, without end. The broker \
                 counts no rounds, and a delivery limit starts again in each."
            ),
            format!(
                "Dead-letter {name} to a queue that routes nowhere, and let Backstop or the consumer count \
                 the retries."
            ),
        ),
        None if consumed().next().is_some() => (
            Severity::Advice,
            format!(
                "Backstop rejects nothing, so it does not drive this cycle. A message that any other client \
                 rejects comes back {pace}, without end."
            ),
            "Point the dead-letter exchange at a queue that routes nowhere.".to_owned(),
        ),
        None => (
            Severity::Error,
            format!(
                "A message that a consumer rejects comes back {pace}, without end. One that only expires is \
                 taken for a cycle after one round, and the broker deletes it or holds it for good."
            ),
            "End the chain in a queue with no TTL and no dead-letter exchange.".to_owned(),
        ),
    };
    Finding { severity, code: "dead-letter-cycle", path: case.path(legs), consequence, mend }
}

/// A TTL queue that feeds a work queue. The way back is the consumer's own publish, which no topology shows.
fn retry_queue(case: &Case, queue: &Queue) -> Option<Finding> {
    let name = queue.name;
    if !queue.is_for_waiting() || case.roles.is_own(name) || case.roles.dlqs.contains_key(name) {
        return None;
    }
    let leg =
        case.routes.legs_from(name).find(|(_, arrival)| !case.roles.dlqs.contains_key(arrival.queue))?;
    let fed = leg.1.queue;
    let mut path = case.path(&[leg]);
    path.push(Hop::new(Place::Consumer, format!("a consumer of {fed}")));
    path.push(Hop::queue(name).via("if it publishes its failures here"));
    let pace = queue.settings.message_ttl.map(|ttl| format!(" every {}", spelled(ttl.duration())));
    Some(Finding {
        severity: Severity::Advice,
        code: "consumer-bound-loop",
        path,
        consequence: format!(
            "A message that keeps failing returns to {fed}{}. Only the consumer's code can end that loop: \
             the broker sees a new message each time.",
            pace.unwrap_or_default()
        ),
        mend: if case.roles.sources.contains_key(fed) {
            format!(
                "Backstop does not use {name}. Delete it once the old consumers are gone and it is empty."
            )
        } else {
            format!("Make the consumer count attempts and stop at a limit, or let Backstop consume {fed}.")
        },
    })
}
