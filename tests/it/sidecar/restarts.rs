//! Restarts and crashes of the sidecar are not the messages' fault.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

/// Answers 200, but only as many times as `allowed` says.
fn rationed(allowed: &Arc<AtomicUsize>) -> App {
    let (allowed, calls) = (allowed.clone(), AtomicUsize::new(0));
    App::running(move |_| {
        let number = calls.fetch_add(1, SeqCst);
        until("the call's turn", || number < allowed.load(SeqCst));
        Reply::Status(200)
    })
}

/// How many different messages the app has seen since its `earlier_calls`.
fn called(app: &App, earlier_calls: usize) -> usize {
    app.requests()[earlier_calls..].iter().map(Request::id).collect::<BTreeSet<_>>().len()
}

fn one_key(count: usize) -> Vec<RawMessage> {
    (0..count).map(|number| message(&number.to_string()).with_header("account", Value::text("a"))).collect()
}

/// Each run is stopped during its first call.
fn restart_thirty_times(prefetch: usize) {
    let (vhost, allowed, total) = (Vhost::with("quorum"), Arc::default(), 400);
    vhost.send(one_key(total));
    let app = rationed(&allowed);
    let setup =
        Setup::new(&vhost, &app, json!({"ordered": {"key": {"header": "account"}}, "prefetch": prefetch}));
    for _ in 0..30 {
        let calls = app.calls();
        allowed.store(calls, SeqCst);
        let mut sidecar = setup.start();
        app.await_calls(calls + 1);
        sidecar.await_status("unacked", prefetch);
        sidecar.signal("TERM");
        sidecar.await_status("state", "draining");
        allowed.store(usize::MAX, SeqCst);
        assert_eq!(sidecar.exit_code(), Some(0));
    }
    let _sidecar = setup.start();
    let called: Vec<usize> = app.await_calls(total).iter().map(|call| call.id().parse().unwrap()).collect();
    assert_eq!((called, vhost.depth(DLQ)), ((0..total).collect(), 0));
}

#[test]
fn clean_restarts_cost_an_ordered_queue_nothing() {
    restart_thirty_times(16);
}

#[test]
fn clean_restarts_cost_nothing_when_the_line_is_longer_than_the_delivery_limit() {
    restart_thirty_times(40);
}

#[test]
fn kills_cost_only_a_message_whose_call_was_the_only_one() {
    for kind in ["classic", "quorum"] {
        let (vhost, total) = (Vhost::with(kind), 60);
        vhost.send_backlog(total);
        let (app, gate) = App::gated(200);
        let setup = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 0}}));
        let mut only_calls = Vec::new();
        for _ in 0..25 {
            let (calls, killed) = (app.calls(), setup.start());
            app.await_calls(calls + 1);
            drop(killed);
            if let [only] = &app.requests()[calls..] {
                only_calls.push(only.id().to_owned());
            }
        }
        let (earlier_calls, _sidecar) = (app.calls(), setup.start());
        gate.open();
        until("every message", || called(&app, earlier_calls) + vhost.depth(DLQ) >= total);
        for _ in 0..vhost.depth(DLQ) {
            let dead = vhost.take(DLQ).stamp("x-retry-id");
            assert!(
                only_calls.iter().filter(|id| **id == dead).count() >= 8,
                "{kind}: {dead} of {only_calls:?}"
            );
        }
    }
}

#[test]
fn a_crash_loop_in_which_no_copy_is_stored_brings_no_message_to_the_delivery_limit() {
    let (private, total) = (PrivateNode::new("", None), 40);
    let vhost = Vhost::on(private.node.clone())
        .and_queue(Q, json!({"x-queue-type": "quorum", "x-delivery-limit": 8}));
    vhost.send_backlog(total);
    let (app, gate) = App::gated(200);
    let setup = Setup::new(&vhost, &app, json!({}));
    private.set_memory_alarm(true);
    for run in 0..14 {
        let killed = setup.start();
        until("deliveries", || killed.status()["unacked"].as_u64() >= Some(if run < 2 { 16 } else { 1 }));
    }
    private.set_memory_alarm(false);
    let (earlier_calls, _sidecar) = (app.calls(), setup.start());
    gate.open();
    until("every message", || called(&app, earlier_calls) == total);
}
