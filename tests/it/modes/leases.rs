//! Work that outlasts its request: a 202, and then the app's decision by receipt.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde_json::Value as Json;

use crate::support::*;

fn leasing(seconds: &str) -> App {
    let header = format!("Backstop-Lease: {seconds}\r\n");
    App::running(move |_| Reply::Full(202, header.clone(), Vec::new()))
}

fn receipt(request: &Request) -> &str {
    request.header("backstop-receipt").unwrap()
}

#[test]
fn a_leased_message_stays_unacked_until_the_app_says_how_it_ends() {
    let (vhost, app) = (Vhost::with("quorum"), leasing("600"));
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"delays": ["1h"]}})).ready();
    vhost.send(["done", "bad", "later", "soon"].map(message));
    let status = sidecar.await_status("leased", 4);
    assert_eq!([&status["unacked"], &status["acked"], &status["inFlight"]], [4, 0, 0]);
    assert_eq!(sidecar.metric(r#"backstop_leased{queue="orders"}"#), Some(4.0));

    let decide = |id, verb, body| sidecar.lease(receipt(&app.requests_for(id)[0]), verb, body).0;
    assert_eq!(decide("done", "ack", Json::Null), 204);
    assert_eq!(decide("bad", "dead-letter", json!({"reason": "no-such-sku", "detail": "sku 7"})), 204);
    assert_eq!(decide("later", "retry", Json::Null), 204);
    assert_eq!(decide("soon", "retry", json!({"delay": 0.1, "reason": "busy"})), 204);

    let dead = vhost.take(DLQ);
    let stamps =
        ["x-retry-id", "x-dead-reason", "x-retry-reason", "x-retry-detail"].map(|name| dead.stamp(name));
    assert_eq!(stamps, ["bad", "rejected", "no-such-sku", "sku 7"]);
    assert_eq!(vhost.take("orders.retry.1h").stamp("x-retry-reason"), "requested");
    let again = app.await_calls(5).pop().unwrap();
    assert_eq!((again.id(), again.retry_count(), again.header("x-retry-reason")), ("soon", 1, Some("busy")));
    sidecar.await_status("acked", 1);

    // Each attempt has a receipt of its own, good for one decision.
    for verb in ["ack", "retry", "dead-letter", "extend"] {
        assert_eq!(
            [decide("done", verb, Json::Null), decide("soon", verb, Json::Null)],
            [409, 409],
            "{verb}"
        );
    }
    for never_given in ["x", "0-0", "0-9", &receipt(&again)[1..].replace('4', "5")] {
        assert_eq!(sidecar.lease(never_given, "ack", Json::Null).0, 409, "{never_given}");
    }
    assert_eq!(sidecar.lease(receipt(&again), "retry", json!({"delay": "soon"})).0, 400);
    assert_eq!(sidecar.lease(receipt(&again), "ack", Json::Null).0, 204);
}

#[test]
fn a_lease_that_runs_out_is_an_attempt_and_ends_in_the_dlq_at_the_bound() {
    let (vhost, app) = (Vhost::with("classic"), leasing("0.2"));
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 2, "delays": ["1h"]}})).ready();
    vhost.send([message("slow")]);

    let dead = vhost.take(DLQ);
    let stamps = ["x-retry-count", "x-retry-reason", "x-dead-reason"].map(|name| dead.stamp(name));
    assert_eq!(stamps, ["2", "lease-expired", "retries-exhausted"]);
    let calls = app.requests();
    assert_eq!(calls.iter().map(Request::retry_count).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(sidecar.lease(receipt(&calls[2]), "ack", Json::Null).0, 409);
    sidecar.await_status("deadLettered", 1);
    assert_eq!(
        sidecar.metric(r#"backstop_failures_total{queue="orders",reason="lease-expired"}"#),
        Some(3.0)
    );
}

#[test]
fn leases_count_against_concurrency() {
    let (vhost, app) = (Vhost::with("classic"), leasing("600"));
    let sidecar = Setup::new(&vhost, &app, json!({"concurrency": 2})).ready();
    vhost.send_backlog(4);
    sidecar.await_status("unacked", 4);
    assert_eq!((sidecar.await_status("leased", 2)["inFlight"].as_u64(), app.calls()), (Some(0), 2));
    sidecar.lease(receipt(&app.requests()[0]), "ack", Json::Null);
    app.await_calls(3);
    assert_eq!((sidecar.await_status("leased", 2)["inFlight"].as_u64(), app.calls()), (Some(0), 3));
}

#[test]
fn a_lease_can_be_moved_but_not_past_the_consumer_timeout() {
    let (vhost, app) = (Vhost::with("classic"), leasing("99999999999999999999999"));
    let sidecar = Setup::new(&vhost, &app, json!({})).set("broker/consumerTimeout", json!("10m")).ready();
    vhost.send([message("long")]);
    sidecar.await_status("leased", 1);
    let first = &app.requests()[0];
    let extend = |lease: Json| {
        let (status, answer) = sidecar.lease(receipt(first), "extend", json!({"lease": lease}));
        assert_eq!(status, 200);
        humantime::parse_rfc3339(answer["leaseExpiresAt"].as_str().unwrap()).unwrap()
    };
    let (now, minutes) = (SystemTime::now(), |count: u64| Duration::from_secs(60 * count));
    assert!((now + minutes(8)..now + minutes(10)).contains(&extend(json!("5h"))));
    assert!((now + minutes(1)..now + minutes(4)).contains(&extend(json!(120))));
    extend(json!("100ms"));
    assert_eq!(app.await_calls(2)[1].header("x-retry-reason"), Some("lease-expired"));
}

#[test]
fn a_decision_that_arrives_before_its_202_is_honoured() {
    let (vhost, address) = (Vhost::with("classic"), Arc::new(OnceLock::<String>::new()));
    let control = address.clone();
    let app = App::running(move |request| {
        let url = format!("http://{}/v1/leases/{}/{}", control.wait(), receipt(request), request.id());
        assert_eq!(http("POST", &url, &[], "").unwrap().0, 204);
        Reply::Full(202, "Backstop-Lease: 600\r\n".into(), Vec::new())
    });
    let sidecar = Setup::new(&vhost, &app, json!({})).ready();
    address.set(sidecar.control_address.clone()).unwrap();
    vhost.send(["ack", "dead-letter"].map(message));
    assert_eq!(vhost.take(DLQ).stamp("x-retry-id"), "dead-letter");
    assert_eq!(sidecar.await_status("unacked", 0)["acked"], 1);
}

#[test]
fn a_202_is_an_ack_only_if_it_names_no_lease() {
    let app = App::running(|request| match request.id() {
        "plain" => Reply::Status(202),
        _ => Reply::Full(202, "Backstop-Lease: a while\r\n".into(), Vec::new()),
    });
    let vhost = Vhost::with("classic");
    let sidecar = Setup::new(&vhost, &app, json!({})).ready();
    vhost.send(["plain", "garbled"].map(message));
    sidecar.await_status("acked", 1);
    sidecar.await_status("leased", 1);
    until("the header is logged", || sidecar.count_logs("backstop-lease is `a while`") == 1);
    assert_eq!(sidecar.lease(receipt(&app.requests_for("plain")[0]), "retry", Json::Null).0, 409);
}

#[test]
fn a_drain_waits_for_leases_and_hands_back_the_rest_at_no_cost() {
    let (vhost, app) = (Vhost::with("quorum"), leasing("600"));
    let mut sidecar = Setup::new(&vhost, &app, json!({})).set("shutdownTimeout", json!("10s")).ready();
    vhost.send(["finished", "unfinished"].map(message));
    sidecar.await_status("leased", 2);
    sidecar.signal("TERM");
    sidecar.await_status("state", "draining");
    assert_eq!(sidecar.lease(receipt(&app.requests_for("finished")[0]), "ack", Json::Null).0, 204);
    assert_eq!(sidecar.exit_code(), Some(0));
    let back = vhost.take(DUE);
    assert_eq!([back.stamp("x-retry-id"), back.stamp("x-retry-count")], ["unfinished", "0"]);
    assert_eq!([vhost.depth(Q), vhost.depth(DUE)], [0, 0]);
}

#[test]
fn a_receipt_is_stale_once_the_broker_has_taken_its_message_back() {
    let (vhost, app) = (Vhost::with("quorum"), leasing("600"));
    let proxy = Proxy::to(vhost.node.amqp_port());
    let sidecar = Setup::between(json!(vhost.url_via(proxy.port())), &app.url(), json!({Q: {}})).ready();
    vhost.send([message("m")]);
    sidecar.await_status("leased", 1);
    proxy.cut();
    let calls = app.await_calls(2);
    assert_eq!(calls[1].retry_count(), 0);
    assert_eq!([0, 1].map(|call| sidecar.lease(receipt(&calls[call]), "ack", Json::Null).0), [409, 204]);
    assert_eq!(sidecar.await_status("unacked", 0)["acked"], 1);
}

#[test]
fn in_an_ordered_queue_a_lease_blocks_its_key() {
    let (vhost, app) = (Vhost::with("quorum"), leasing("600"));
    let sidecar = Setup::new(&vhost, &app, json!({"ordered": {"key": {"header": "key"}}})).ready();
    vhost.send(["first", "second"].map(message));
    sidecar.await_status("unacked", 2);
    for (call, verb, body) in [(0, "retry", json!({"delay": 0})), (1, "ack", Json::Null)] {
        assert_eq!(sidecar.lease(receipt(&app.await_calls(call + 1)[call]), verb, body).0, 204);
    }
    let calls = app.await_calls(3);
    assert_eq!(calls.iter().map(Request::id).collect::<Vec<_>>(), ["first", "first", "second"]);
}

#[test]
fn in_an_ordered_queue_a_lease_leaves_time_for_the_rest_of_its_key() {
    let (vhost, app) = (Vhost::with("classic"), leasing("600"));
    let sidecar = Setup::new(&vhost, &app, json!({"ordered": {"key": {"header": "key"}}})).ready();
    vhost.send([message("m")]);
    let (_, answer) = sidecar.lease(receipt(&app.await_calls(1)[0]), "extend", json!({"lease": "1h"}));
    let granted = humantime::parse_rfc3339(answer["leaseExpiresAt"].as_str().unwrap()).unwrap();
    assert!((13..15).contains(&(granted.duration_since(SystemTime::now()).unwrap().as_secs() / 60)));
}

#[test]
fn a_lease_that_is_cut_because_the_message_waited_here_is_no_attempt() {
    let app = App::running(|request| {
        // The first holds the only slot for a while.
        let lease = if request.id() == "first" { 2 } else { 60 };
        Reply::Full(202, format!("Backstop-Lease: {lease}\r\n"), Vec::new())
    });
    let vhost = Vhost::with("classic");
    vhost.send(["first", "second"].map(message));
    let policy = json!({"concurrency": 1, "timeout": "2s", "retry": {"maxRetries": 0}});
    let _sidecar = Setup::new(&vhost, &app, policy).set("broker/consumerTimeout", json!("12s")).ready();
    let calls = app.await_calls(3);
    assert_eq!((calls[2].id(), calls[2].retry_count()), ("second", 0));
}
