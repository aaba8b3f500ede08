//! Who pays for a connection that breaks.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

fn one_at_a_time() -> serde_json::Value {
    json!({"concurrency": 1, "retry": {"maxRetries": 0}})
}

#[test]
fn a_reused_connection_that_was_closing_costs_no_attempt() {
    let vhost = Vhost::with("classic");
    vhost.send([message("warm"), message("m")]);
    let closed = AtomicBool::new(false);
    let app = App::running(move |call| {
        if call.id() == "m" && !closed.swap(true, SeqCst) { Reply::HangUp } else { Reply::Status(200) }
    });
    let status = Setup::new(&vhost, &app, one_at_a_time()).start().await_status("acked", 2);
    assert_eq!(status["handedBack"], 0);
    assert_eq!(Vec::from_iter(app.requests_for("m").into_iter().map(|call| call.body)), [b"m"; 2]);
}

#[test]
fn a_call_that_broke_late_or_in_its_answer_is_not_repeated() {
    let vhost = Vhost::with("classic");
    vhost.send(["warm", "late", "warm", "midway"].map(message));
    let app = App::running(|call| match call.id() {
        "late" => {
            std::thread::sleep(Duration::from_millis(150));
            Reply::HangUp
        }
        "midway" => Reply::HangUpMidway,
        _ => Reply::Status(200),
    });
    Setup::new(&vhost, &app, one_at_a_time()).start().await_status("deadLettered", 2);
    assert_eq!(app.calls(), 4);
}

#[test]
fn a_connection_that_carried_a_500_is_not_reused() {
    let vhost = Vhost::with("classic");
    let app = App::answering(500);
    let sidecar = Setup::new(&vhost, &app, one_at_a_time()).ready();
    let before = app.connections().0;
    vhost.send_backlog(5);
    sidecar.await_status("deadLettered", 5);
    assert_eq!(app.connections().0 - before, 5);
}

#[test]
fn a_single_break_is_an_attempt_and_isolates_nobody() {
    let vhost = Vhost::with("classic");
    let app = App::running(|call| if call.id() == "slow" { Reply::Silent } else { Reply::HangUp });
    let policy = json!({"timeout": "10m", "retry": {"maxRetries": 2, "delays": ["10ms"]}});
    let sidecar = Setup::new(&vhost, &app, policy).ready();
    vhost.send([message("slow")]);
    app.await_calls(1);
    // An isolated call would wait for the slow one.
    vhost.send([message("m")]);
    assert_eq!(sidecar.await_status("deadLettered", 1)["handedBack"], 0);
    assert_eq!(Vec::from_iter(app.requests_for("m").iter().map(Request::retry_count)), [0, 1, 2]);
}

#[test]
fn calls_that_break_together_are_no_attempts_though_the_app_still_listens() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(8);
    let (app, gate) = App::gated(200);
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 0}})).start();
    app.await_calls(8);
    app.cut();
    gate.open();
    assert_eq!(sidecar.await_status("acked", 8)["handedBack"], 8);
}

#[test]
fn a_message_that_kills_the_app_at_once_on_a_reused_connection_runs_out_of_attempts() {
    let vhost = Vhost::with("classic");
    vhost.send([message("warm"), message("killer")]);
    let app = App::running(|call| if call.id() == "warm" { Reply::Status(200) } else { Reply::Crash });
    let sidecar = Setup::new(&vhost, &app, one_at_a_time()).start();
    until("it is dead-lettered", || {
        let status = sidecar.status();
        if status["state"] == "app_away" {
            app.start();
        }
        status["deadLettered"] == 1
    });
    assert_eq!(app.requests_for("killer").len(), 2);
}
