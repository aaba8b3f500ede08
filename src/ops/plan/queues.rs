//! What a source queue's settings put on the broker, and in a replica's memory.

use std::collections::BTreeSet;

use serde::Serialize;

use super::attempts::AttemptPlan;
use crate::config::{Names, Queue, Target};
use crate::policy::Delay;

/// Queue names, by when they are declared.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Declared {
    pub at_start: Vec<String>,
    pub while_consuming: Vec<String>,
    pub on_first_use: Vec<String>,
    pub on_retry_after: Vec<String>,
    pub on_deferral: Vec<String>,
}

impl Declared {
    pub fn by(queue: &Queue) -> Self {
        let first: Vec<_> = queue.first_targets().collect();
        let source = queue.declare.iter().map(|_| queue.name().to_owned());
        let lock = queue.order().map(|_| queue.names.lock());
        let marker = lock.as_deref().and_then(|lock| Names::markers(lock).next());
        let scheduled = scheduled_delays(queue);
        let later = |in_schedule: bool| {
            let delays = queue.waiting_queues().into_iter();
            let targets =
                delays.filter(|delay| scheduled.contains(delay) == in_schedule).map(Target::Waiting);
            targets.filter(|target| !first.contains(target)).map(|target| queue.names.queue(target)).collect()
        };
        let deferred: BTreeSet<_> = AttemptPlan::all(queue).flat_map(|plan| plan.deferred_queues()).collect();
        Self {
            at_start: source.chain(first.iter().map(|target| queue.names.queue(*target))).collect(),
            while_consuming: lock.into_iter().chain(marker).chain(replica_queue(queue)).collect(),
            on_first_use: later(true),
            on_retry_after: later(false),
            on_deferral: deferred.into_iter().map(|it| queue.names.queue(Target::Deferred(it))).collect(),
        }
    }
}

/// The name of a broadcast's queue, with a stand-in for what each replica chooses.
pub fn replica_queue(queue: &Queue) -> Option<String> {
    queue.broadcast().map(|_| queue.names.replica("<id>"))
}

/// A broadcast has none.
pub fn dead_letter_queue(queue: &Queue) -> Option<String> {
    queue.broadcast().is_none().then(|| queue.names.queue(Target::Dead))
}

/// The TTL queues that retries use when the app asks for no delay of its own.
pub fn scheduled_delays(queue: &Queue) -> BTreeSet<Delay> {
    let retries = AttemptPlan::all(queue).flat_map(|plan| plan.retries);
    retries.filter(|retry| retry.queue.is_some()).map(|retry| retry.delay).collect()
}

/// `prefetch` applies to the source queue and to the due queue.
pub fn held_per_replica(queue: &Queue) -> usize {
    queue.limits.prefetch * if queue.has_retry_queues() { 2 } else { 1 }
}
