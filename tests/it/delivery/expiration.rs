//! A message's `expiration` outlives a hand-back, until its first attempt or a replay.

use std::time::{Duration, SystemTime};

use backstop::message::parse_rfc3339;

use crate::support::*;

const STAMP: &str = "x-retry-expires-at";

fn expiring(id: &str, millis: u64) -> RawMessage {
    message(id).with(|properties| properties.expiration = Some(millis.to_string().into()))
}

/// Runs a sidecar that is busy with one call while the others arrive, and stops it. Returns when it had them all.
fn hand_back(vhost: &Vhost, queue: &str, messages: Vec<RawMessage>) -> SystemTime {
    let (app, gate) = App::gated(200);
    let mut sidecar = Setup::new(vhost, &app, json!({"concurrency": 1, "prefetch": 10})).ready();
    vhost.send([message("busy")]);
    app.await_calls(1);
    let count = messages.len();
    vhost.send_to(queue, messages);
    sidecar.await_status("unacked", count + 1);
    let arrived_by = SystemTime::now();
    sidecar.signal("TERM");
    vhost.await_depth(DUE, count);
    gate.open();
    assert_eq!(sidecar.exit_code(), Some(0));
    arrived_by
}

#[test]
fn a_message_that_expires_after_a_hand_back_is_too_old_unless_it_was_tried_or_replayed() {
    let vhost = Vhost::with("classic");
    let tried = expiring("tried", 2000).with_header("x-retry-count", Value::I64(1));
    let replayed = expiring("replayed", 2000).with_header("x-replay-count", Value::I64(1));
    let messages =
        vec![expiring("late", 2000), expiring("in time", 600_000), message("plain"), tried, replayed];
    let expired_by = hand_back(&vhost, Q, messages) + Duration::from_secs(2);
    until("the expiration has passed", || SystemTime::now() > expired_by);

    let app = App::answering(200);
    let setup = Setup::new(&vhost, &app, json!({}));
    let sidecar = setup.ready();
    vhost.await_depth(DLQ, 1);
    sidecar.await_status("acked", 4);
    assert!(app.requests_for("late").is_empty());
    assert_eq!(app.requests_for("in time")[0].header("backstop-header-x-retry-expires-at"), None);
    let dead = Finished::run(&mut setup.command(&["dlq", "export", Q])).succeeded().lines().remove(0);
    assert_eq!((&dead["id"], &dead["deadReason"]), (&json!("late"), &json!("too-old")));

    Finished::run(&mut setup.command(&["dlq", "replay", Q, "--all", "--yes"])).succeeded();
    until("the replay is called", || app.requests_for("late").len() == 1);
}

#[test]
fn the_time_counts_from_the_first_arrival_and_ends_with_an_attempt() {
    let (vhost, sent_at) = (Vhost::with("classic"), SystemTime::now());
    let arrived_by = hand_back(&vhost, Q, vec![expiring("m", 600_000)]);
    let copy = vhost.take(DUE);
    let stamp = copy.stamp(STAMP);
    let counted_from = parse_rfc3339(&stamp).unwrap() - Duration::from_secs(600);
    assert!((sent_at..=arrived_by).contains(&counted_from), "{stamp}");

    hand_back(&vhost, DUE, vec![copy]);
    let copy = vhost.take(DUE);
    assert_eq!(copy.stamp(STAMP), stamp);

    vhost.send_to(DUE, [copy]);
    let app = App::answering(500);
    let _sidecar = Setup::new(&vhost, &app, json!({"retry": {"delays": ["1h"]}})).ready();
    app.await_calls(1);
    until("it waits", || vhost.queues().iter().any(|name| name == "orders.retry.1h"));
    assert_eq!(vhost.take("orders.retry.1h").properties.header(STAMP), None);
}
