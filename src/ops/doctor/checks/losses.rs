//! Ways in which the broker deletes messages that nobody has handled.

use super::{Case, described};
use crate::config::{Names, Target};
use crate::ops::doctor::finding::{Finding, Hop, Place, Severity};
use crate::ops::doctor::routes::Departure;
use crate::ops::doctor::routing::Reach;
use crate::ops::doctor::vhost::Queue;
use crate::ops::words::spelled;
use crate::policy::MAX_INTERRUPTIONS;

/// The deliveries that Backstop may spend on a message while the broker refuses its copy.
const SPARE_DELIVERIES: u64 = 5;

pub fn check(case: &Case, queue: &Queue) -> Vec<Finding> {
    [unroutable(case, queue), delivery_limit(case, queue), vanishing(case, queue)]
        .into_iter()
        .flatten()
        .collect()
}

fn unroutable(case: &Case, queue: &Queue) -> Option<Finding> {
    let name = queue.name;
    // Of Backstop's own queues, only those with a TTL ever dead-letter.
    if case.roles.is_own(name) && queue.settings.message_ttl.is_none() {
        return None;
    }
    let leaks = |departure: &&Departure| departure.legs().all(|(_, arrival)| arrival.reach == Reach::Some);
    let departure = case.routes.from(name).filter(leaks).min_by_key(|departure| departure.arrivals.len())?;
    let (letter, exchange) = (described(departure.letter), case.leaving(departure));
    let (all, place) = (departure.arrivals.is_empty(), exchange.label());
    let (consequence, mend) = if !case.vhost.exchanges.contains_key(departure.exchange) {
        (
            format!("There is no {place}, so the dead letters of {name} reach no queue."),
            "Declare that exchange, and bind a queue to it.".to_owned(),
        )
    } else if all {
        (
            format!("No queue gets dead letters of {name} that have {letter}."),
            format!(
                "Bind a queue to {place} for them, or give {name} a dead-letter-routing-key that is bound."
            ),
        )
    } else {
        (
            format!("Dead letters of {name} can have {letter}, and the bindings take only some of those."),
            format!("Give {place} a binding that takes them all, or an alternate exchange."),
        )
    };
    let fate = match case.roles.working.get(name) {
        Some(_) => "They wait until the route is back.",
        None => "The broker deletes what it cannot route, unless it dead-letters at least once.",
    };
    Some(Finding {
        severity: Severity::error_if(all),
        code: "unroutable-dead-letters",
        path: vec![Hop::queue(name), exchange, Hop::new(Place::End, "nowhere").via(letter)],
        consequence: format!("{consequence} {fate}"),
        mend,
    })
}

fn delivery_limit(case: &Case, queue: &Queue) -> Option<Finding> {
    let name = queue.name;
    let limit = queue.settings.delivery_limit.filter(|_| queue.settings.dead_letter_exchange.is_none())?;
    if case.roles.is_own(name) && limit.from.is_policy() {
        return None;
    }
    let guarded = case.roles.sources.get(name).is_some_and(|settings| {
        let has_due = || case.queue(&Names::of(name).queue(Target::Due)).is_some();
        let ordered = !settings.map_or_else(has_due, |settings| settings.has_retry_queues());
        let needed = SPARE_DELIVERIES + if ordered { MAX_INTERRUPTIONS + 1 } else { 0 };
        limit.value.unsigned_abs() >= needed
    });
    let cause = if guarded {
        "Backstop moves such a message out long before that, unless the broker refuses its copy."
    } else if case.roles.dlqs.contains_key(name) {
        "Looking at dead letters and putting them back counts."
    } else {
        "Requeues, crashes and closed channels all count."
    };
    Some(Finding {
        severity: Severity::error_if(!guarded),
        code: "delivery-limit-deletes",
        path: vec![Hop::queue(name), Hop::deleted().via(format!("delivery limit {}", limit.value))],
        consequence: format!(
            "{name} has a delivery limit of {}, from {}, and no dead-letter exchange. A message that goes \
             back more often is deleted. {cause}",
            limit.value, limit.from
        ),
        mend: format!("Give {name} a dead-letter exchange, or a delivery-limit of {}.", i32::MAX),
    })
}

/// A queue that is deleted with its messages. Those with no failure handling are taken to be meant so.
fn vanishing(case: &Case, queue: &Queue) -> Option<Finding> {
    let name = queue.name;
    let is_source = case.roles.sources.contains_key(name);
    let handles_failures =
        queue.settings.dead_letter_exchange.is_some() && queue.declared.exclusive != Some(true);
    if !(is_source || handles_failures) || case.roles.is_own(name) || case.roles.dlqs.contains_key(name) {
        return None;
    }
    let (when, mend) = vanishes(queue)?;
    let stops =
        if is_source { " Backstop stops consuming in a pause, and while the app is away." } else { "" };
    Some(Finding {
        severity: Severity::error_if(is_source),
        code: "source-queue-vanishes",
        consequence: format!(
            "The broker deletes {name} {when}, and dead-letters none of its messages.{stops}"
        ),
        path: vec![Hop::queue(name), Hop::deleted().via(when)],
        mend,
    })
}

/// When the broker deletes this queue, and how to stop that.
pub fn vanishes(queue: &Queue) -> Option<(String, String)> {
    let again = |flag| format!("Declare {} again without {flag}.", queue.name);
    if queue.declared.exclusive == Some(true) {
        return Some(("when its connection closes".to_owned(), again("exclusive")));
    }
    if queue.declared.auto_delete == Some(true) {
        return Some(("when its last consumer stops".to_owned(), again("auto-delete")));
    }
    let expires = queue.settings.expires?;
    Some((
        format!("after {} without a consumer", spelled(expires.duration())),
        format!("Remove expires from {}.", expires.from),
    ))
}
