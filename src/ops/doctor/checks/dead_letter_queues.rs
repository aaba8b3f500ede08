//! Dead letters must rest, in one place.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::Case;
use super::losses::vanishes;
use crate::ops::doctor::effective::Origin;
use crate::ops::doctor::finding::{Finding, Hop, Place, Severity};
use crate::ops::doctor::routing::Reach;
use crate::ops::doctor::vhost::Queue;
use crate::ops::words::{listed, spelled};

/// How far the way back from one dead-letter queue is looked for.
const MAX_LEGS_TRIED: usize = 1000;
const MAX_NAMES: usize = 5;

pub fn check(case: &Case, queue: &Queue) -> Vec<Finding> {
    let mut findings = Vec::from_iter(several(case, queue));
    if let Some(feeders) = case.roles.dlqs.get(queue.name) {
        findings.extend(leaks(case, queue, feeders));
        findings.extend(refuses(case, queue, feeders));
        findings.extend(routes_back(case, queue, feeders));
    }
    findings
}

fn leaks(case: &Case, queue: &Queue, feeders: &BTreeSet<&str>) -> Vec<Finding> {
    let (name, settings) = (queue.name, &queue.settings);
    // What a policy does to Backstop's queues is reported as that.
    let reported_here = |origin: Origin| !(origin.is_policy() && case.roles.is_own(name));
    let deletes = |origin| reported_here(origin) && settings.dead_letter_exchange.is_none();
    let mut leaks = Vec::new();
    if let Some(ttl) = settings.message_ttl.filter(|ttl| deletes(ttl.from)) {
        let when = format!("after {}", spelled(ttl.duration()));
        leaks.push((
            "dlq-expires",
            "each dead letter in",
            when,
            format!("Remove message-ttl from {}.", ttl.from),
        ));
    }
    if let Some((when, mend)) =
        vanishes(queue).filter(|_| settings.expires.is_none_or(|it| reported_here(it.from)))
    {
        leaks.push(("dlq-expires", "the whole of", when, mend));
    }
    if let Some((key, limit)) =
        settings.length_limit().filter(|(_, it)| deletes(it.from) && settings.drops_head())
    {
        let mend = format!("Remove {key} from {}, and alert on the queue's depth.", limit.from);
        leaks.push((
            "dlq-drops-head",
            "the oldest dead letters in",
            format!("past {key} {}", limit.value),
            mend,
        ));
    }
    let findings = leaks.into_iter().map(|(code, what, when, mend)| Finding {
        severity: Severity::Error,
        code,
        consequence: format!("The broker deletes {what} {name} {when}, whether or not anybody has looked."),
        path: (feeders.first().map(|feeder| Hop::queue(feeder)).into_iter())
            .chain([Hop::queue(name).via("dead letters"), Hop::deleted().via(when)])
            .collect(),
        mend,
    });
    findings.collect()
}

/// Backstop keeps a message whose copy is refused. The broker's own dead-lettering need not.
fn refuses(case: &Case, queue: &Queue, feeders: &BTreeSet<&str>) -> Option<Finding> {
    let name = queue.name;
    let (key, limit) = queue.settings.length_limit().filter(|_| !queue.settings.drops_head())?;
    let feeder =
        feeders.iter().find(|feeder| case.routes.legs_from(feeder).any(|(_, to)| to.queue == name))?;
    Some(Finding {
        severity: Severity::Advice,
        code: "dlq-refuses",
        path: vec![
            Hop::queue(feeder),
            Hop::queue(name).via("dead letters"),
            Hop::new(Place::End, "refused").via(format!("past {key} {}", limit.value)),
        ],
        consequence: format!(
            "Once {name} is full, new dead letters are lost, unless {feeder} dead-letters at least once."
        ),
        mend: format!("Remove {key} from {}, or alert well before the queue is full.", limit.from),
    })
}

fn routes_back(case: &Case, queue: &Queue, feeders: &BTreeSet<&str>) -> Option<Finding> {
    let (name, settings) = (queue.name, &queue.settings);
    let exchange = settings.dead_letter_exchange?;
    let (mut seen, mut open, mut tried) = (HashSet::from([name]), VecDeque::from([(name, Vec::new())]), 0);
    while let Some((at, before)) = open.pop_front() {
        for leg @ (_, arrival) in case.routes.legs_from(at).take(MAX_LEGS_TRIED - tried) {
            tried += 1;
            if !seen.insert(arrival.queue) {
                continue;
            }
            let legs = [before.as_slice(), &[leg]].concat();
            let source = case.roles.working.get(arrival.queue).map_or(arrival.queue, |(source, _)| source);
            if feeders.contains(source) {
                let by_itself = settings.message_ttl.is_some() || settings.length_limit().is_some();
                let which = if by_itself { "Dead letters" } else { "Dead letters that a reader rejects" };
                let mut path = case.path(&legs);
                path.push(Hop::queue(name).via("when it fails again"));
                return Some(Finding {
                    severity: Severity::error_if(by_itself),
                    code: "dlq-routes-back",
                    path,
                    consequence: format!(
                        "{which} leave {name} for {source} again, so no limit on retries holds."
                    ),
                    mend: format!("Remove dead-letter-exchange from {}, and replay by hand.", exchange.from),
                });
            }
            if case.queue(arrival.queue).is_some_and(Queue::is_for_waiting) {
                open.push_back((arrival.queue, legs));
            }
        }
    }
    None
}

fn several(case: &Case, queue: &Queue) -> Option<Finding> {
    let name = queue.name;
    let own = case.roles.own_dlqs.get(name).cloned().unwrap_or_default();
    // Routes that part by key or header are meant to. Copies of one message are not.
    let by_broker = case.routes.from(name).map(|departure| {
        let always = departure.legs().filter(|(_, arrival)| arrival.reach == Reach::All);
        let queues = always.map(|(_, arrival)| arrival.queue);
        queues.filter(|queue| case.roles.dlqs.contains_key(queue)).chain(own.iter().copied()).collect()
    });
    let dlqs: BTreeSet<_> = by_broker.chain([own.clone()]).find(|dlqs: &BTreeSet<_>| dlqs.len() > 1)?;
    if case.roles.is_own(name) {
        return None;
    }
    let shown = || dlqs.iter().take(MAX_NAMES);
    let names = listed(shown()) + if dlqs.len() > MAX_NAMES { " and more" } else { "" };
    let (consequence, mend) = if own.is_empty() {
        (
            format!(
                "Each dead letter of {name} is copied to {names}. Replaying them all handles it more than once."
            ),
            "Keep one binding, unless the others are archives that nobody replays.",
        )
    } else {
        (
            format!(
                "Dead letters of {name} are spread over {names}. Backstop counts and replays only one of them."
            ),
            "Set deadLetter.queue to the one to keep, and empty and unbind the others.",
        )
    };
    Some(Finding {
        severity: Severity::Advice,
        code: "two-dlqs",
        path: vec![Hop::queue(name), Hop::queue(&names).via("dead letters")],
        consequence,
        mend: mend.to_owned(),
    })
}
