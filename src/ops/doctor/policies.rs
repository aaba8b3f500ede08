//! Which policy applies to each queue or exchange. Only one does: policies are never merged.

use std::cmp::Reverse;

use serde::Serialize;

use super::pattern::{Compiled, Pattern};
use super::snapshot::{BrokerPolicy, Version};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectKind {
    Classic,
    Quorum,
    Stream,
    Exchange,
}

#[derive(Clone, Copy, Default)]
pub struct Choice<'a> {
    pub winner: Option<&'a BrokerPolicy>,
    /// Matches with the same priority, so the broker may pick it instead.
    pub rival: Option<&'a BrokerPolicy>,
}

/// A choice for each of `objects`, which are sorted by name.
/// Policies whose patterns cannot be run go to `unchecked`.
pub fn choose<'a>(
    policies: &[&'a BrokerPolicy],
    objects: &[(&str, ObjectKind)],
    version: Version,
    unchecked: &mut Vec<&'a BrokerPolicy>,
) -> Vec<Choice<'a>> {
    let mut choices = vec![Choice::default(); objects.len()];
    let mut ranked = policies.to_vec();
    ranked.sort_by_key(|policy| (Reverse(policy.priority), &policy.name));
    let mut compiled = Compiled::default();
    for policy in ranked {
        if offer(policy, objects, version, &mut compiled, &mut choices).is_none() {
            unchecked.push(policy);
        }
    }
    choices
}

fn offer<'a>(
    policy: &'a BrokerPolicy,
    objects: &[(&str, ObjectKind)],
    version: Version,
    compiled: &mut Compiled,
    choices: &mut [Choice<'a>],
) -> Option<()> {
    let kinds = [ObjectKind::Classic, ObjectKind::Quorum, ObjectKind::Stream, ObjectKind::Exchange];
    let kinds: Vec<_> = kinds.into_iter().filter(|kind| suits(policy, *kind, version)).collect();
    let Pattern { prefix, skip, rest } = Pattern::split(&policy.pattern);
    let first = objects.partition_point(|(name, _)| *name < prefix.as_str());
    let candidates = objects.get(first..)?.iter().zip(choices.get_mut(first..)?);
    let mut candidates = candidates
        .take_while(|((name, _), _)| name.starts_with(&prefix))
        .filter(|((_, kind), choice)| {
            kinds.contains(kind) && choice.winner.is_none_or(|winner| winner.priority == policy.priority)
        })
        .peekable();
    if candidates.peek().is_none() {
        return Some(());
    }
    let rest = compiled.get(rest)?;
    for ((name, _), choice) in candidates {
        if rest.is_match(name.get(skip..)?).ok()? {
            let place = if choice.winner.is_none() { &mut choice.winner } else { &mut choice.rival };
            *place = Some(policy);
        }
    }
    Some(())
}

/// The broker passes over a whole policy if it has one key that the type of queue does not support.
fn suits(policy: &BrokerPolicy, kind: ObjectKind, version: Version) -> bool {
    let aimed = match policy.apply_to.as_deref().unwrap_or("all") {
        "all" => true,
        "queues" => kind != ObjectKind::Exchange,
        "classic_queues" => kind == ObjectKind::Classic,
        "quorum_queues" => kind == ObjectKind::Quorum,
        "streams" => kind == ObjectKind::Stream,
        "exchanges" => kind == ObjectKind::Exchange,
        _ => false,
    };
    let unsupported = |key: &String| match key.as_str() {
        "max-age" | "stream-max-segment-size-bytes" | "initial-cluster-size" => {
            matches!(kind, ObjectKind::Classic | ObjectKind::Quorum)
        }
        "delivery-limit" | "dead-letter-strategy" => kind == ObjectKind::Classic,
        "queue-leader-locator" => kind == ObjectKind::Classic && version < (3, 13),
        "max-in-memory-length" | "max-in-memory-bytes" | "target-group-size" => {
            kind == ObjectKind::Classic && version >= (3, 13)
        }
        "max-priority" | "queue-mode" | "queue-master-locator" => kind == ObjectKind::Quorum,
        "ha-mode" | "ha-params" | "ha-sync-mode" | "ha-promote-on-shutdown" | "ha-promote-on-failure" => {
            kind == ObjectKind::Quorum
        }
        _ => false,
    };
    aimed && !policy.definition.keys().any(unsupported)
}
