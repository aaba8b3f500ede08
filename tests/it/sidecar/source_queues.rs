//! Source queues of every sort that somebody else may have declared.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn a_stream_is_refused_with_the_cause() {
    for policy in [json!({}), json!({"pull": true}), json!({"ordered": true})] {
        let (vhost, app) = (Vhost::with("stream"), App::answering(200));
        vhost.send_backlog(3);
        let sidecar = Setup::new(&vhost, &app, policy).start();
        sidecar.await_problem("orders is a stream");
        assert_eq!((sidecar.probe("/readyz").0, app.calls()), (503, 0));

        vhost.manage("DELETE", "queues", Q, json!(null));
        vhost.declare(Q, json!({"x-queue-type": "classic"}));
        sidecar.await_status("state", "consuming");
    }
}

#[test]
fn a_message_that_is_held_while_the_prefetch_widens_is_delivered_once() {
    let kinds = ["classic", "quorum"].into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
    for (kind, single_active) in kinds {
        let arguments = json!({"x-queue-type": kind, "x-single-active-consumer": single_active});
        for policy in [json!({}), json!({"ordered": {"key": {"header": "key"}}})] {
            let vhost = Vhost::empty().and_queue(Q, arguments.clone());
            let (app, gate) = App::gated(200);
            let sidecar = Setup::new(&vhost, &app, policy).ready();
            vhost.send((0..40).map(|id| message(&id.to_string()).with_header("key", Value::U8(id))));
            app.await_calls(8);
            gate.open();
            sidecar.await_status("acked", 40);
            sidecar.await_status("unacked", 0);
            assert_eq!((app.calls(), vhost.depth(Q)), (40, 0), "{arguments}");
            until("one consumer is left", || vhost.consumers(Q) == 1);
        }
    }
}

#[test]
fn leases_on_a_queue_with_a_single_active_consumer_hold_up_no_later_pull() {
    let arguments = json!({"x-queue-type": "quorum", "x-single-active-consumer": true});
    let (vhost, app) = (Vhost::empty().and_queue(Q, arguments), App::answering(200));
    let sidecar = Setup::new(&vhost, &app, json!({"pull": true})).ready();
    vhost.send_backlog(3);
    for id in ["0", "1", "2"] {
        let answer = sidecar.post("/v1/queues/orders/receive", json!({"lease": "10m"})).1;
        assert_eq!(answer["messages"][0]["id"], id);
        until("it has let go", || vhost.consumers(DUE) == 0);
    }
}

#[test]
fn acks_after_a_pause_bring_no_further_message() {
    let vhost = Vhost::with("quorum");
    let app = App::answering(200);
    let sidecar = Setup::new(&vhost, &app, json!({"pull": true})).ready();
    let pull = || sidecar.post("/v1/queues/orders/receive", json!({"max": 4, "wait": 0, "lease": "10m"})).1;
    pull();
    vhost.send_backlog(20);
    let mut leased = Vec::new();
    until("four are leased", || {
        leased.extend(pull()["messages"].as_array().unwrap().clone());
        leased.len() >= 4
    });
    assert_eq!(sidecar.control("POST", "/v1/queues/orders/pause", &[]).0, 204);
    until("it has let go", || vhost.consumers(DUE) == 0);
    sidecar.await_status("unacked", leased.len());
    for (acked, message) in (1..).zip(&leased) {
        until("a live consumer holds them", || {
            !vhost.node.manage("GET", &format!("consumers/{}", vhost.name), json!(null))[0].is_null()
        });
        assert_eq!(sidecar.lease(message["receipt"].as_str().unwrap(), "ack", json!(null)).0, 204);
        sidecar.await_status("acked", acked);
        assert_eq!(vhost.depth(Q) + vhost.depth(DUE), 20 - leased.len());
    }
    until("no consumer is left", || vhost.consumers(Q) == 0);
    assert!(vhost.take(Q).properties.header("x-delivery-count").is_none_or(|it| it.as_count() == Some(0)));
}

fn vanishing(auto_delete: bool, arguments: serde_json::Value) -> Vhost {
    let vhost = Vhost::empty();
    vhost.manage(
        "PUT",
        "queues",
        Q,
        json!({"durable": true, "auto_delete": auto_delete, "arguments": arguments}),
    );
    vhost
}

#[test]
fn an_auto_delete_queue_outlasts_a_pause_and_an_absent_app() {
    for may_configure in [".*", r"^orders\."] {
        let (vhost, app) = (vanishing(true, json!({})), App::answering(200));
        let user = vhost.add_user("secret", [may_configure, ".*", ".*"]);
        let sidecar = Setup::new(&vhost, &app, json!({}))
            .env("BACKSTOP_BROKER_USERNAME", user)
            .env("BACKSTOP_BROKER_PASSWORD", "secret")
            .ready();
        assert_eq!(sidecar.control("POST", "/v1/queues/orders/pause", &[]).0, 204);
        until("it has let go", || vhost.consumers(DUE) == 0 && vhost.consumers(Q) <= 1);
        vhost.send_backlog(200);
        app.stop();
        assert_eq!(sidecar.control("POST", "/v1/queues/orders/resume", &[]).0, 204);
        sidecar.await_status("state", "app_away");
        until("it has let go", || vhost.consumers(DUE) == 0 && vhost.consumers(Q) <= 1);
        assert_eq!(app.calls(), 0);
        app.start();
        sidecar.await_status("acked", 200);
    }
}

#[test]
fn an_expiring_queue_outlasts_an_absent_app_and_a_drain_hands_its_message_back() {
    let expiring = json!({
        "x-queue-type": "quorum", "x-expires": 8000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "k",
    });
    let (vhost, app) = (vanishing(false, expiring.clone()), App::stopped(|_| Reply::Status(200)));
    vhost.send_backlog(20);
    let mut sidecar = Setup::new(&vhost, &app, json!({})).start();
    vhost.declare("unused", expiring);
    until("a younger queue has expired", || !vhost.queues().contains(&"unused".to_owned()));
    sidecar.stop();
    assert_eq!(vhost.depth(Q) + vhost.depth(DUE), 20);
    assert_eq!(vhost.take(DUE).stamp("x-retry-interruptions"), "");
}

#[test]
fn a_replica_without_an_app_keeps_no_message_from_one_that_has() {
    let vhost = vanishing(true, json!({"x-single-active-consumer": true}));
    let (away, app) = (App::stopped(|_| Reply::HangUp), App::answering(200));
    let _idle = Setup::new(&vhost, &away, json!({})).start();
    until("it keeps the queue", || vhost.consumers(Q) == 1);
    vhost.send_backlog(200);
    let began = Instant::now();
    Setup::new(&vhost, &app, json!({})).ready().await_status("acked", 200);
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
}

#[test]
fn a_queue_that_cannot_vanish_has_no_consumer_while_the_app_is_away() {
    for kind in ["classic", "quorum"] {
        let arguments =
            json!({"x-queue-type": kind, "x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "k"});
        let (vhost, app) = (vanishing(false, arguments), App::answering(200));
        let sidecar = Setup::new(&vhost, &app, json!({})).ready();
        app.stop();
        vhost.send_backlog(1);
        sidecar.await_status("state", "app_away");
        until("it has let go", || vhost.consumers(Q) == 0);
    }
}

#[test]
fn an_auto_delete_queue_is_refused_as_an_ordered_one() {
    let (vhost, app) = (vanishing(true, json!({})), App::answering(200));
    vhost.send_backlog(3);
    Setup::new(&vhost, &app, json!({"ordered": true})).start().await_problem("orders is auto-delete");
    assert_eq!(vhost.depth(Q), 3);
}

#[test]
fn a_message_that_a_crash_returned_is_not_held_for_the_next_crash() {
    let vhost = vanishing(false, json!({"x-queue-type": "quorum", "x-expires": 600_000}));
    let app = App::stopped(|_| Reply::Status(200));
    vhost.send_backlog(3);
    let setup = Setup::new(&vhost, &app, json!({}));
    let killed = setup.start();
    vhost.await_depth(Q, 2);
    drop(killed);
    vhost.await_depth(Q, 3);
    let (began, sidecar) = (Instant::now(), setup.start());
    sidecar.await_status("handedBack", 1);
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
    assert_eq!(vhost.take(DUE).stamp("x-retry-id"), "0");
}

#[test]
fn an_auto_delete_queue_and_its_retries_go_on_without_a_spool() {
    let vhost = vanishing(true, json!({}));
    let app = App::running(|call| Reply::Status(if call.retry_count() == 0 { 500 } else { 200 }));
    vhost.send((0..12).map(|id| RawMessage { body: vec![0; 200_000].into(), ..message(&id.to_string()) }));
    Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 1, "delays": ["10ms"]}, "brakeAfter": 0}))
        .set("maxBufferedBytes", json!("1KiB"))
        .env("TMPDIR", "/nonexistent")
        .start()
        .await_status("acked", 12);
}

#[test]
fn the_keep_alive_consumer_does_not_stay_the_single_active_one() {
    let (vhost, (app, _gate)) = (vanishing(true, json!({"x-single-active-consumer": true})), App::gated(200));
    vhost.send([message("slow")]);
    let sidecar = Setup::new(&vhost, &app, json!({"timeout": "10m"})).ready();
    app.await_calls(1);
    assert_eq!(sidecar.control("POST", "/v1/queues/orders/pause", &[]).0, 204);
    until("it has let go", || vhost.consumers(DUE) == 0 && vhost.consumers(Q) == 1);
    assert_eq!(sidecar.control("POST", "/v1/queues/orders/resume", &[]).0, 204);
    sidecar.await_status("state", "consuming");
    vhost.send_backlog(20);
    app.await_calls(8);
}

#[test]
fn an_auto_delete_queue_outlasts_the_consumer_timeout_of_a_message_that_cannot_be_handed_back() {
    let private = PrivateNode::new("{consumer_timeout, 6000}, {channel_tick_interval, 200}", None);
    let (vhost, app) = (Vhost::on(private.node.clone()), App::stopped(|_| Reply::Status(200)));
    vhost.manage("PUT", "queues", Q, json!({"durable": true, "auto_delete": true}));
    vhost.send_backlog(20);
    private.set_memory_alarm(true);
    let sidecar =
        Setup::new(&vhost, &app, json!({"timeout": "1s"})).set("broker/consumerTimeout", json!("6s")).start();
    until("the consumer timeout", || sidecar.count_logs("the broker will deliver it again") > 0);
    private.set_memory_alarm(false);
    app.start();
    until("every message", || (0..20).all(|id| !app.requests_for(&id.to_string()).is_empty()));
}
