//! Graceful shutdown, and what a forced one costs.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::*;

#[test]
fn twenty_five_restarts_over_a_backlog_lose_and_repeat_nothing() {
    let backlog = 2500;
    let vhost = Vhost::with("quorum");
    vhost.send_backlog(backlog);
    let app = App::running(|_| {
        std::thread::sleep(Duration::from_millis(20));
        Reply::Status(200)
    });
    let setup = Setup::new(&vhost, &app, json!({}));
    for _ in 0..25 {
        let calls = app.calls();
        let mut sidecar = setup.start();
        until("calls are flowing", || app.calls() > calls + 10);
        sidecar.stop();
    }
    assert!(app.calls() < backlog, "the backlog did not last");
    let mut sidecar = setup.start();
    app.await_calls(backlog);
    sidecar.stop();

    let calls = app.requests();
    assert_eq!(
        (calls.len(), calls.iter().map(Request::id).collect::<BTreeSet<_>>().len()),
        (backlog, backlog)
    );
    assert!(calls.iter().all(|call| call.retry_count() == 0));
    assert!(vhost.queues().iter().all(|queue| vhost.depth(queue) == 0));
}

#[test]
fn a_signal_lets_calls_finish_and_hands_back_the_rest_unchanged() {
    for signal in ["TERM", "INT"] {
        let vhost = Vhost::with("quorum");
        vhost.send(
            (0..10).map(|number| message(&number.to_string()).with_header("x-retry-count", Value::I64(2))),
        );
        let (app, gate) = App::gated(200);
        let mut sidecar = Setup::new(&vhost, &app, json!({"concurrency": 2, "prefetch": 6})).start();
        sidecar.await_status("unacked", 6);
        sidecar.signal(signal);
        assert_eq!(sidecar.await_status("handedBack", 4)["state"], "draining");
        assert_eq!(sidecar.probe("/readyz"), (503, "orders: draining\n".into()));
        gate.open();
        assert_eq!(sidecar.exit_code(), Some(0));
        assert_eq!((app.calls(), vhost.depth(Q), vhost.depth(DUE)), (2, 4, 4));
        assert_eq!(vhost.take(DUE).stamp("x-retry-count"), "2");
    }
}

#[test]
fn drain_waits_and_leaves_the_process_up() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(10);
    let (app, gate) = App::gated(200);
    let mut sidecar = Setup::new(&vhost, &app, json!({"concurrency": 1})).start();
    sidecar.await_status("unacked", 2);
    std::thread::scope(|scope| {
        let drain = scope.spawn(|| sidecar.command(&["drain"]));
        sidecar.await_status("handedBack", 1);
        assert!(!drain.is_finished());
        gate.open();
        assert!(drain.join().unwrap().status.success());
    });
    assert_eq!((&sidecar.status()["unacked"], sidecar.probe("/livez").0), (&json!(0), 200));
    assert!(sidecar.command(&["drain"]).status.success());
    assert_eq!((app.calls(), vhost.depth(Q), vhost.depth(DUE), vhost.consumers(Q)), (1, 8, 1, 0));
    sidecar.stop();
}

#[test]
fn a_call_that_breaks_during_a_drain_is_no_attempt() {
    let vhost = Vhost::with("classic");
    vhost.send([message("m")]);
    let (app, _gate) = App::gated(200);
    let mut sidecar = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 0}})).start();
    app.await_calls(1);
    sidecar.signal("TERM");
    sidecar.await_status("state", "draining");
    app.stop();
    assert_eq!(sidecar.exit_code(), Some(0));
    let copy = vhost.take(DUE);
    assert_eq!((copy.stamp("x-retry-count"), copy.stamp("x-retry-alone")), ("0".into(), "true".into()));
}

#[test]
fn past_the_shutdown_timeout_nothing_is_acked() {
    let vhost = Vhost::with("classic");
    vhost.send([message("m")]);
    let (app, _gate) = App::gated(200);
    let mut sidecar = Setup::new(&vhost, &app, json!({})).set("shutdownTimeout", json!("200ms")).start();
    app.await_calls(1);
    let drain = sidecar.command(&["drain"]);
    assert!(
        drain.status.code() == Some(1) && String::from_utf8_lossy(&drain.stderr).contains("shutdownTimeout")
    );
    sidecar.signal("TERM");
    assert_eq!(sidecar.exit_code(), Some(1));
    assert_eq!(vhost.take(Q).body, "m");
}

#[test]
fn a_sidecar_with_no_broker_stops_at_once() {
    let vhost = Vhost::with("classic");
    let nowhere = vhost.url_via(Proxy::to(vhost.node.amqp_port()).port());
    let mut sidecar =
        Setup::new(&vhost, &App::answering(200), json!({})).set("broker/url", json!(nowhere)).start();
    sidecar.await_problem("cannot connect");
    sidecar.stop();
}

#[test]
fn a_message_whose_calls_are_always_cut_short_is_dead_lettered_as_interrupted() {
    for kind in ["classic", "quorum"] {
        let vhost = Vhost::with(kind);
        vhost.send([message("m")]);
        let (app, _gate) = App::gated(200);
        let setup = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 0}}));
        // One call from the source queue, then ten from the queue that counts.
        for calls in 1..=11 {
            let killed = setup.start();
            app.await_calls(calls);
            killed.await_status("unacked", 1);
        }
        let _sidecar = setup.start();
        let dead = vhost.take(DLQ);
        assert_eq!(
            (dead.stamp("x-dead-reason"), dead.stamp("x-retry-count")),
            ("interrupted".into(), "0".into())
        );
        assert_eq!(app.calls(), 11);
    }
}
