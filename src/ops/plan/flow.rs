//! The plan as diagrams: one for each queue and rule, since Mermaid draws at most 500 edges.

use std::collections::BTreeMap;

use super::attempts::{AttemptPlan, conditions};
use super::modes::keys_in_words;
use super::queues::{dead_letter_queue, replica_queue};
use crate::config::{Config, Mode, Publish, Queue, Target};
use crate::ops::diagram::{Diagram, NodeId, Shape};
use crate::ops::words::{counted, exchange_named, listed, sized, spelled};
use crate::policy::Delay;

const MAX_BINDINGS: usize = 10;

pub fn diagrams(config: &Config) -> String {
    let of_queues =
        config.queues.iter().flat_map(|queue| AttemptPlan::all(queue).map(|plan| draw(queue, &plan)));
    let of_publishing = (!config.publish.exchanges.is_empty()).then(|| draw_publishing(&config.publish));
    of_queues.chain(of_publishing).map(|diagram| format!("{diagram}\n")).collect()
}

fn draw_publishing(Publish { exchanges, max_bytes }: &Publish) -> Diagram {
    let mut diagram = Diagram::default();
    let app = diagram.node(Shape::End, &["the app"]);
    let endpoint = diagram.node(Shape::Step, &["POST /v1/publish"]);
    diagram.edge(app, &format!("up to {}", sized(*max_bytes)), endpoint);
    for name in exchanges.iter().take(MAX_BINDINGS) {
        let exchange = diagram.node(Shape::Exchange, &[&exchange_named(name)]);
        diagram.edge(endpoint, "confirmed", exchange);
    }
    if exchanges.len() > MAX_BINDINGS {
        let rest = diagram.node(Shape::Exchange, &[&format!("{} more", exchanges.len() - MAX_BINDINGS)]);
        diagram.edge(endpoint, "confirmed", rest);
    }
    diagram
}

fn draw(queue: &Queue, plan: &AttemptPlan) -> Diagram {
    let mut diagram = Diagram::default();
    let source = publishing(&mut diagram, queue);

    let app = attempt(&mut diagram, queue, plan);
    let prefetch = format!("prefetch {}", queue.limits.prefetch);
    let taken = match plan.rule {
        Some((_, matcher)) => format!("{prefetch}, where {}", conditions(matcher)),
        None if queue.rules.is_empty() => prefetch.clone(),
        None => format!("{prefetch}, where no rule matches"),
    };
    diagram.edge(source, &taken, app);
    let ack = diagram.node(Shape::End, &["ack"]);
    let success = match (plan.path, &queue.success_when) {
        (None, _) => "the app acks",
        (_, Some(_)) => "2xx that meets successWhen",
        (_, None) => "2xx",
    };
    diagram.edge(app, success, ack);
    let Some(dead) = dead_letter_queue(queue) else {
        let dropped = diagram.node(Shape::End, &["logged and dropped"]);
        diagram.edge(app, "any failure", dropped);
        return diagram;
    };

    let due =
        queue.has_retry_queues().then(|| diagram.node(Shape::Queue, &[&queue.names.queue(Target::Due)]));
    for (delay, retries) in retries_by_delay(plan) {
        let wait = match due {
            Some(_) => diagram.node(Shape::Queue, &[&queue.names.queue(Target::Waiting(delay))]),
            None => diagram.node(Shape::Step, &[&format!("wait {delay} in place")]),
        };
        diagram.edge(app, &format!("retry {}", ranges(&retries)), wait);
        diagram.edge(wait, &format!("after {delay}"), due.unwrap_or(app));
    }
    if let Some(due) = due {
        diagram.edge(due, &prefetch, app);
        if let Some(longest) = plan.max_deferral {
            let deferred = diagram.node(Shape::Queue, &[&format!("{}.retry.deferred.*", queue.name())]);
            diagram.edge(due, "last attempts, while the app is unhealthy", deferred);
            diagram.edge(deferred, &format!("once it works, or after {longest}"), app);
        }
    }

    let dead = diagram.node(Shape::Queue, &[&dead]);
    let attempts = counted(plan.retries.len() + 1, "failure");
    diagram.edge(app, &format!("{attempts}, with {} of waiting", spelled(plan.waited())), dead);
    let pulled = plan.path.is_none().then(|| "the app dead-letters it".to_owned());
    if let Some(rejection) = plan.rejection().or(pulled) {
        diagram.edge(app, &rejection, dead);
    }
    diagram.dotted_edge(dead, "backstop dlq replay", due.unwrap_or(source));
    diagram
}

/// Draws the step in which the app has a message.
fn attempt(diagram: &mut Diagram, queue: &Queue, plan: &AttemptPlan) -> NodeId {
    let (step, limit) = match plan.path {
        Some(path) => (format!("POST {}", path.path()), "timeout"),
        None => ("the app pulls".to_owned(), "lease"),
    };
    let limits =
        format!("{limit} {}, concurrency {}", spelled(plan.handling.timeout), queue.limits.concurrency);
    match queue.mode {
        Mode::Batch(batch) => {
            diagram.node(Shape::Step, &[&step, &limits, &format!("batches of up to {}", batch.max_size)])
        }
        _ => diagram.node(Shape::Step, &[&step, &limits]),
    }
}

/// Draws the ways into the source queue, and returns that.
fn publishing(diagram: &mut Diagram, queue: &Queue) -> NodeId {
    let producer = diagram.node(Shape::End, &["publish"]);
    if let Some((broadcast, name)) = queue.broadcast().zip(replica_queue(queue)) {
        let exchange = diagram.node(Shape::Exchange, &[&broadcast.exchange]);
        let bound = format!("one for each replica, with the newest {}", broadcast.max_length);
        let source = diagram.node(Shape::Queue, &[&name, &bound]);
        diagram.edge(producer, "", exchange);
        diagram.edge(exchange, &keys_in_words(&broadcast.routing_keys), source);
        return source;
    }
    let source = diagram.node(Shape::Queue, &[queue.name()]);
    let bindings = queue.declare.as_ref().and_then(|declare| declare.bindings.as_deref()).unwrap_or_default();
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for binding in bindings {
        keys.entry(&binding.exchange).or_default().extend(binding.routing_key.as_deref());
    }
    for (name, keys) in keys.iter().take(MAX_BINDINGS) {
        let exchange = diagram.node(Shape::Exchange, &[name]);
        diagram.edge(producer, "", exchange);
        diagram.edge(exchange, &listed(keys), source);
    }
    if keys.is_empty() {
        diagram.edge(producer, "", source);
    } else if keys.len() > MAX_BINDINGS {
        diagram.edge(producer, &format!("through {} more", keys.len() - MAX_BINDINGS), source);
    }
    source
}

fn retries_by_delay(plan: &AttemptPlan) -> BTreeMap<Delay, Vec<usize>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for (number, retry) in (1..).zip(&plan.retries) {
        numbers.entry(retry.delay).or_default().push(number);
    }
    numbers
}

/// Like `1, 3 to 16`.
fn ranges(numbers: &[usize]) -> String {
    listed(numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first} to {last}"),
        one => listed(one),
    }))
}
