//! What only a running broker can tell: consumers and depths.

use super::Case;
use crate::config::{MAX_PREFETCH, Mode, Names, Target};
use crate::ops::doctor::finding::{Finding, Hop, Place, Severity};
use crate::ops::doctor::policies::Kind;
use crate::ops::doctor::vhost::Queue;
use crate::ops::words::counted;

pub fn check(case: &Case, queue: &Queue) -> Vec<Finding> {
    if queue.consumers.is_none() {
        return Vec::new();
    }
    [prefetch(queue), unattended(case, queue), retired(case, queue)].into_iter().flatten().collect()
}

fn prefetch(queue: &Queue) -> Option<Finding> {
    // A client's private queue and a stream have no backlog to take from others.
    if queue.declared.exclusive == Some(true) || queue.kind == Kind::Stream {
        return None;
    }
    let consumers = queue.consumers.iter().flatten();
    let greedy: Vec<_> =
        consumers.filter(|it| it.prefetch.is_none_or(|count| count > MAX_PREFETCH.into())).collect();
    let worst = greedy.iter().max_by_key(|consumer| consumer.prefetch.unwrap_or(u64::MAX))?;
    let (code, setting, amount) = match worst.prefetch {
        Some(count) => ("large-prefetch", format!("prefetch {count}"), format!("{count} messages")),
        None if worst.acks => {
            ("unlimited-prefetch", "no prefetch limit".to_owned(), "the backlog".to_owned())
        }
        None => ("unlimited-prefetch", "automatic acks".to_owned(), "the backlog".to_owned()),
    };
    let fate = if worst.acks { "all come back together" } else { "are lost" };
    Some(Finding {
        severity: Severity::Advice,
        code,
        consequence: format!(
            "With {setting}, one consumer of {} takes {amount} into memory, out of the others' reach. If it \
             dies, they {fate}.",
            queue.name
        ),
        path: vec![
            Hop::queue(queue.name),
            Hop::new(Place::Consumer, counted(greedy.len(), "consumer")).via(setting),
        ],
        mend: "Ack by hand, with a prefetch of about twice the messages that a consumer handles at once."
            .to_owned(),
    })
}

fn unattended(case: &Case, queue: &Queue) -> Option<Finding> {
    let (source, Target::Due) = *case.roles.working.get(queue.name)? else { return None };
    // A pull queue has a consumer only while the app asks.
    if case.roles.sources.get(source).copied().flatten().is_some_and(|settings| settings.mode == Mode::Pull) {
        return None;
    }
    let ready = queue
        .declared
        .messages_ready
        .filter(|ready| *ready > 0 && queue.consumers.iter().all(Vec::is_empty))?;
    let mark = case.queue(&Names::of(source).queue(Target::PauseMark));
    let mend = if case.roles.broadcasts.contains(source) {
        format!("{source} is now a broadcast: run `backstop release {source}` with its old settings.")
    } else if mark.is_some_and(|mark| mark.declared.messages_ready > Some(0)) {
        format!("The queue is paused: run `backstop resume {source}`.")
    } else {
        format!("Start a sidecar and its app. If they are gone for good, run `backstop release {source}`.")
    };
    Some(Finding {
        severity: Severity::Advice,
        code: "due-retries-unattended",
        path: vec![Hop::queue(queue.name), Hop::new(Place::End, "no consumer").via(format!("{ready} due"))],
        consequence: format!("Retries of {source} are due, and nothing takes them."),
        mend,
    })
}

fn retired(case: &Case, queue: &Queue) -> Option<Finding> {
    let (source, Target::Waiting(delay)) = *case.roles.working.get(queue.name)? else { return None };
    let reason = match case.roles.sources.get(source).copied().flatten() {
        None if case.roles.broadcasts.contains(source) => format!("{source} is now a broadcast"),
        Some(settings) if settings.waiting_queues().contains(&delay) => return None,
        Some(_) => format!("The settings of {source} no longer have the delay {delay}"),
        None if case.queue(source).is_none() => format!("{source} no longer exists"),
        None if case.queue(&Names::of(source).lock()).is_some() => format!("{source} is now ordered"),
        None => return None,
    };
    Some(Finding {
        severity: Severity::Advice,
        code: "retired-retry-queue",
        path: vec![Hop::queue(queue.name)],
        consequence: format!(
            "{reason}. This queue costs the broker memory, and no metric counts what waits in it."
        ),
        mend: match queue.declared.messages_ready {
            Some(0) => "It is empty: delete it once no sidecar runs with the old settings.".to_owned(),
            _ => format!(
                "Delete it once it is empty. `backstop retry-now {source} --delay {delay}` empties it now."
            ),
        },
    })
}
