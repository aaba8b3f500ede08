//! Several messages in one call, and a result for each.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::Value as Json;

use crate::support::*;

fn messages(request: &Request) -> Vec<Json> {
    serde_json::from_slice(&request.body).unwrap()
}

fn ids(request: &Request) -> Vec<String> {
    messages(request).iter().map(|message| message["id"].as_str().unwrap().to_owned()).collect()
}

fn results(request: &Request, result: impl Fn(&Json) -> Option<Json>) -> Reply {
    let indexed = messages(request).into_iter().enumerate().filter_map(|(index, message)| {
        let mut result = result(&message)?;
        result["index"] = index.into();
        Some(result)
    });
    Reply::Full(200, String::new(), json!({"results": indexed.collect::<Vec<_>>()}).to_string().into())
}

/// Ten messages, which make the first batch however slowly they come.
fn ten(vhost: &Vhost, app: &App, retry: Json) -> Sidecar {
    vhost.send_backlog(10);
    Setup::new(vhost, app, json!({"batch": {"maxSize": 10, "maxWait": "3s"}, "retry": retry})).ready()
}

fn sizes(app: &App) -> Vec<usize> {
    app.requests().iter().map(|request| ids(request).len()).collect()
}

#[test]
fn one_failure_in_a_batch_of_ten_retries_exactly_one() {
    let app = App::running(|request| {
        results(request, |message| {
            let fails = message["id"] == "3" && message["retryCount"] == 0;
            Some(if fails {
                json!({"action": "retry", "reason": "locked", "retryAfter": 0.1})
            } else {
                json!({"action": "ack"})
            })
        })
    });
    let vhost = Vhost::with("quorum");
    let sidecar = ten(&vhost, &app, json!({"delays": ["1h"]}));
    assert_eq!(sidecar.await_status("acked", 10)["retried"], 1);
    assert_eq!(sizes(&app), [10, 1]);
    let calls = app.requests();
    let headers =
        ["content-type", "backstop-queue", "backstop-batch-size"].map(|name| calls[0].header(name).unwrap());
    assert_eq!(headers, ["application/json", "orders", "10"]);
    let again = &messages(&calls[1])[0];
    assert_eq!(
        json!([again["id"], again["body"], again["retryCount"], again["reason"]]),
        json!(["3", "3", 1, "locked"])
    );
    assert_eq!(sidecar.metric(r#"backstop_call_duration_seconds_count{queue="orders"}"#), Some(2.0));
}

#[test]
fn a_result_can_dead_letter_and_a_missing_one_is_retried() {
    let app = App::running(|request| {
        results(request, |message| match message["id"].as_str().unwrap() {
            "1" => Some(json!({"action": "dead-letter", "reason": "no-such-sku"})),
            "2" => None,
            _ => Some(json!({"action": "ack"})),
        })
    });
    let vhost = Vhost::with("classic");
    let sidecar = ten(&vhost, &app, json!({"delays": ["1h"]}));
    let stamps = |queue| {
        let copy = vhost.take(queue);
        ["x-retry-id", "x-retry-reason"].map(|name| copy.stamp(name))
    };
    assert_eq!([stamps(DLQ), stamps("orders.retry.1h")], [["1", "no-such-sku"], ["2", "missing-result"]]);
    sidecar.await_status("acked", 8);
}

#[test]
fn a_status_for_the_whole_batch_dead_letters_only_what_was_tried_singly() {
    // Rejected at once; out of retries at once; and retried first.
    for (status, max_retries, culprit_calls) in [(422, 5, 2), (500, 0, 2), (500, 2, 3)] {
        let app = App::running(move |request| {
            Reply::Status(if ids(request).contains(&"6".into()) { status } else { 204 })
        });
        let vhost = Vhost::with("classic");
        let sidecar = ten(&vhost, &app, json!({"maxRetries": max_retries, "delays": ["100ms"]}));
        let dead = vhost.take(DLQ);
        assert_eq!([dead.stamp("x-retry-id"), dead.stamp("x-retry-unbatched")], ["6", ""]);
        sidecar.await_status("acked", 9);
        assert_eq!(sizes(&app), [vec![10], vec![1; 9 + culprit_calls - 1]].concat());
        assert_eq!(sidecar.await_status("unacked", 0)["deadLettered"], 1);
    }
}

#[test]
fn results_that_cannot_be_read_ack_nothing() {
    let app = App::running(|_| Reply::Full(200, String::new(), br#"{"results": [{"index": 0, "act"#.into()));
    let vhost = Vhost::with("classic");
    let sidecar = ten(&vhost, &app, json!({"delays": ["1h"]}));
    assert_eq!(sidecar.await_status("retried", 10)["acked"], 0);
    assert!(vhost.take("orders.retry.1h").stamp("x-retry-detail").contains("cannot be read"));
}

#[test]
fn a_message_that_breaks_the_connection_takes_no_neighbour_with_it() {
    let app =
        App::running(
            |request| if ids(request).contains(&"6".into()) { Reply::HangUp } else { Reply::Status(204) },
        );
    let vhost = Vhost::with("classic");
    let sidecar = ten(&vhost, &app, json!({"maxRetries": 0}));
    assert_eq!(vhost.take(DLQ).stamp("x-retry-id"), "6");
    sidecar.await_status("acked", 9);
}

#[test]
fn a_batch_is_bounded_in_bytes_and_a_larger_message_goes_by_itself() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    // Each of these bytes takes six in JSON.
    let sized =
        |(id, size): (usize, usize)| RawMessage { body: vec![1; size].into(), ..message(&id.to_string()) };
    vhost.send([400, 400, 400, 400, 5000, 400].into_iter().enumerate().map(sized));
    let batch = json!({"batch": {"maxSize": 6, "maxWait": "3s", "maxBytes": "8KiB"}, "concurrency": 1});
    Setup::new(&vhost, &app, batch).ready().await_status("acked", 6);
    assert_eq!(sizes(&app), [3, 1, 1, 1]);
    assert!(app.requests().iter().all(|request| request.body.len() <= 8192 || ids(request) == ["4"]));
}

#[test]
fn a_batch_can_be_leased_and_each_message_ended_by_its_receipt() {
    let app = App::running(|_| Reply::Full(202, "Backstop-Lease: 600\r\n".into(), Vec::new()));
    let vhost = Vhost::with("classic");
    let sidecar = ten(&vhost, &app, json!({}));
    sidecar.await_status("leased", 10);
    for message in messages(&app.requests()[0]) {
        let verb = if message["id"] == "4" { "dead-letter" } else { "ack" };
        assert_eq!(sidecar.lease(message["receipt"].as_str().unwrap(), verb, Json::Null).0, 204);
    }
    assert_eq!(vhost.take(DLQ).stamp("x-retry-id"), "4");
    sidecar.await_status("acked", 9);
}

#[test]
fn a_drain_hands_back_a_batch_that_has_not_filled() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    let mut sidecar = Setup::new(&vhost, &app, json!({"batch": {"maxWait": "10m"}})).ready();
    vhost.send_backlog(3);
    sidecar.await_status("unacked", 3);
    sidecar.stop();
    assert_eq!((app.calls(), vhost.depth(DUE)), (0, 3));
}

#[test]
fn a_batch_whose_lease_runs_out_dead_letters_only_what_was_tried_singly() {
    let app = App::running(|request| match ids(request).contains(&"6".into()) {
        true => Reply::Full(202, "Backstop-Lease: 0.1\r\n".into(), Vec::new()),
        false => Reply::Status(204),
    });
    let vhost = Vhost::with("classic");
    let sidecar = ten(&vhost, &app, json!({"maxRetries": 1}));
    assert_eq!(vhost.take(DLQ).stamp("x-retry-id"), "6");
    sidecar.await_status("acked", 9);
}

#[test]
fn a_message_of_a_lost_channel_is_not_sent_again_when_its_call_fails() {
    let (gate, vhost) = (Gate::default(), Vhost::with("quorum"));
    let (held, calls) = (gate.clone(), AtomicUsize::new(0));
    let app = App::running(move |_| {
        let is_first = calls.fetch_add(1, SeqCst) == 0;
        is_first.then(|| held.pass()).map_or(Reply::Status(200), |()| Reply::Status(500))
    });
    vhost.send_backlog(2);
    let proxy = Proxy::to(vhost.node.amqp_port());
    let policy = json!({"batch": {"maxSize": 2, "maxWait": "10s"}, "retry": {"maxRetries": 0}});
    let sidecar = Setup::between(vhost.url_via(proxy.port()).into(), &app.url(), json!({Q: policy})).ready();
    app.await_calls(1);
    proxy.cut();
    sidecar.await_status("acked", 2);

    // With no retry left, each would now be tried by itself.
    gate.open();
    sidecar.await_status("unacked", 0);
    assert_eq!(sizes(&app).iter().sum::<usize>(), 4);
}
