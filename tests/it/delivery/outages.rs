//! A failing app, a message that kills it, and a health check that tells them apart.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use crate::support::*;

#[test]
fn an_outage_over_a_backlog_gets_few_calls_and_no_dead_letter() {
    const OUTAGE: Duration = Duration::from_secs(30);
    let vhost = Vhost::with("classic");
    vhost.send_backlog(10_000);
    let began = Arc::new(std::sync::OnceLock::new());
    let clock = began.clone();
    let app = App::running(move |call| {
        Reply::Status(if call.at - *clock.get_or_init(|| call.at) < OUTAGE { 500 } else { 200 })
    });
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 3, "delays": ["1s"]}})).start();
    sidecar.await_status("state", "braked");
    assert_eq!(sidecar.probe("/readyz").0, 200);
    assert_eq!(sidecar.await_status("acked", 10_000)["state"], "consuming");

    let recovery = *began.get().unwrap() + OUTAGE;
    let (during, after): (Vec<_>, Vec<_>) = app.requests().into_iter().partition(|call| call.at < recovery);
    // Braked, the next 100 calls would take over 7 s.
    let full_speed_after = after[100].at - recovery;
    println!("{} calls in the outage; 100 more within {full_speed_after:?} of its end", during.len());
    assert!(during.len() <= 1000 && full_speed_after < Duration::from_secs(2));
    assert_eq!(vhost.depth(DLQ), 0);
}

#[test]
fn a_message_that_kills_the_app_takes_no_neighbour_with_it() {
    let vhost = Vhost::with("quorum");
    vhost.send_backlog(7);
    vhost.send([message("killer")]);
    let (all_in_flight, crashes) = (Barrier::new(8), Arc::new(AtomicUsize::new(0)));
    let (counted, first_crash) = (crashes.clone(), Gate::default());
    let over = first_crash.clone();
    let app = App::running(move |call| {
        let first_wave = !over.is_open();
        if first_wave {
            all_in_flight.wait();
        }
        if call.id() == "killer" {
            counted.fetch_add(1, SeqCst);
            return Reply::Crash;
        }
        over.pass();
        Reply::Status(200)
    });
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 2, "delays": ["50ms"]}})).start();
    sidecar.await_status("handedBack", 8);
    first_crash.open();
    until("the killer is dead-lettered and the rest accepted", || {
        let status = sidecar.status();
        if status["state"] == "app_away" {
            app.start();
        }
        status["deadLettered"] == 1 && status["acked"] == 7
    });
    assert_eq!((vhost.take(DLQ).stamp("x-retry-id").as_str(), vhost.depth(DLQ)), ("killer", 0));
    assert_eq!(crashes.load(SeqCst), 4);
    assert!(app.requests().iter().all(|call| call.id() == "killer" || call.retry_count() == 0));
}

#[test]
fn a_failing_health_check_rides_out_an_outage_longer_than_the_schedule() {
    let vhost = Vhost::with("classic");
    let down = Arc::new(AtomicBool::new(true));
    let failing = down.clone();
    let app = App::running(move |_| Reply::Status(if failing.load(SeqCst) { 500 } else { 200 }));
    let setup = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 2, "delays": ["10ms"]}}));
    let sidecar = setup.set("app/healthPath", json!("/healthz")).ready();
    app.set_healthy(false);
    vhost.send([message("m")]);
    assert_eq!(sidecar.await_problem("GET /healthz answered 503")["state"], "app_away");
    // The pauses between these add up to far more than the schedule.
    let checks = app.health_checks();
    until("five more checks have failed", || app.health_checks() >= checks + 5);

    down.store(false, SeqCst);
    app.set_healthy(true);
    sidecar.await_status("acked", 1);
    assert_eq!(app.requests().iter().map(Request::retry_count).collect::<Vec<_>>(), [0, 0]);
    assert_eq!(vhost.depth(DLQ), 0);
}

fn recover_when_away(app: &App, sidecar: &Sidecar) -> serde_json::Value {
    let status = sidecar.status();
    if status["state"] == "app_away" && status["inFlight"] == 0 {
        app.set_healthy(true);
    }
    status
}

#[test]
fn a_message_that_makes_the_app_unhealthy_still_runs_out_of_attempts() {
    let vhost = Vhost::with("classic");
    vhost.send([message("m")]);
    let app = App::running(|_| Reply::BecomeUnhealthy);
    let setup = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 2, "delays": ["10ms"]}}));
    let sidecar = setup.set("app/healthPath", json!("/healthz")).start();
    until("it is dead-lettered", || recover_when_away(&app, &sidecar)["deadLettered"] == 1);
    assert_eq!(app.requests().iter().map(Request::retry_count).collect::<Vec<_>>(), [0, 0, 1, 2]);
}

#[test]
fn an_app_that_keeps_leaving_is_tried_with_single_messages() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(500);
    let recovered = Gate::default();
    let has_recovered = recovered.clone();
    let app = App::running(
        move |_| if has_recovered.is_open() { Reply::Status(200) } else { Reply::BecomeUnhealthy },
    );
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"delays": ["10ms"]}}))
        .set("app/healthPath", json!("/healthz"))
        .start();
    let (mut handed_back, mut calls) = (Vec::new(), 0);
    while handed_back.len() < 5 {
        until("the app is called", || recover_when_away(&app, &sidecar).is_object() && app.calls() > calls);
        sidecar.await_status("state", "app_away");
        handed_back.push(sidecar.await_status("unacked", 0)["handedBack"].as_u64().unwrap());
        calls = app.calls();
    }
    println!("copies after each return: {handed_back:?}");
    assert!(handed_back[4] - handed_back[2] <= 6 && handed_back[4] <= 4 * 16);

    recovered.open();
    app.set_healthy(true);
    sidecar.await_status("acked", 500);
}

#[test]
fn a_killer_in_one_queue_costs_another_queue_nothing() {
    let vhost = Vhost::with("classic").and_queue("mail", json!({}));
    let (both_in_flight, first_crash) = (Barrier::new(2), Gate::default());
    let over = first_crash.clone();
    let app = App::running(move |call| {
        if !over.is_open() {
            both_in_flight.wait();
        }
        if call.id() == "killer" {
            return Reply::Crash;
        }
        over.pass();
        std::thread::sleep(Duration::from_millis(300));
        Reply::Status(200)
    });
    let setup = Setup::new(&vhost, &app, json!({"retry": {"maxRetries": 2, "delays": ["10ms"]}}));
    let sidecar = setup.set("queues/mail", json!({"retry": {"maxRetries": 0}})).ready();
    vhost.send([message("killer")]);
    vhost.send_to("mail", [message("email")]);
    let count = |index: usize, name: &str| sidecar.whole_status()["queues"][index][name].take();
    until("both were excused", || count(0, "handedBack") != 0 && count(1, "handedBack") != 0);
    first_crash.open();
    until("the killer is dead-lettered and the other message has ended", || {
        if count(1, "state") == "app_away" || count(0, "state") == "app_away" {
            app.start();
        }
        count(1, "deadLettered") == 1 && (count(0, "acked") == 1 || count(0, "deadLettered") == 1)
    });
    assert_eq!(vhost.depth("mail.dlq"), 0);
}

#[test]
fn an_isolated_call_in_one_queue_blocks_no_other() {
    let vhost = Vhost::with("classic").and_queue("mail", json!({}));
    let app = App::running(|call| if call.id() == "slow" { Reply::Silent } else { Reply::Status(200) });
    let sidecar = Setup::new(&vhost, &app, json!({"timeout": "10m"})).set("queues/mail", json!({})).ready();
    let isolated = |id| message(id).with_header("x-retry-alone", Value::Bool(true));
    vhost.send([isolated("slow")]);
    app.await_calls(1);
    vhost.send_to("mail", [isolated("suspect"), message("email")]);
    assert_eq!(app.await_calls(2)[1].id(), "email");
    sidecar.signal("TERM");
    assert_eq!((vhost.take("mail.retry.due").body, app.calls()), ("suspect".into(), 2));
}

#[test]
fn a_message_that_could_no_longer_finish_in_time_is_handed_back() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(6);
    let (app, gate) = App::gated(200);
    let setup = Setup::new(&vhost, &app, json!({"concurrency": 1, "prefetch": 4, "timeout": "60s"}));
    let sidecar = setup.set("broker/consumerTimeout", json!("61s")).start();
    assert_eq!(sidecar.await_status("handedBack", 3)["state"], "consuming");
    // Nothing more is taken until it can be started.
    assert_eq!((vhost.consumers(Q), vhost.depth(Q), vhost.depth(DUE)), (0, 2, 3));
    gate.open();
    sidecar.await_status("acked", 6);
    assert_eq!(app.calls(), 6);
}

#[test]
fn a_redelivered_backlog_is_moved_no_faster_than_it_is_worked() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(300);
    let mut crashed = Client::connect(vhost.node.amqp_port(), &vhost.name).unwrap();
    while crashed.get(Q, false).unwrap().is_some() {}
    drop(crashed);
    vhost.await_depth(Q, 300);
    let app = App::running(|_| {
        std::thread::sleep(Duration::from_millis(40));
        Reply::Status(200)
    });
    let sidecar = Setup::new(&vhost, &app, json!({"concurrency": 4})).start();
    let mut most_ahead = 0;
    until("all are accepted", || {
        let status = sidecar.status();
        let [moved, acked] = ["handedBack", "acked"].map(|count| status[count].as_i64().unwrap());
        most_ahead = most_ahead.max(moved - acked);
        acked == 300
    });
    assert!((1..100).contains(&most_ahead), "{most_ahead}");
}

#[test]
#[cfg(target_os = "linux")]
fn large_failing_messages_take_under_two_and_a_half_times_their_size() {
    const MIB: usize = 1 << 20;
    let vhost = Vhost::with("classic");
    let body = bytes::Bytes::from(vec![b'x'; 8 * MIB]);
    vhost.send((0..16).map(|number| RawMessage { body: body.clone(), ..message(&number.to_string()) }));
    let (app, gate) = App::gated(500);
    let sidecar = Setup::new(
        &vhost,
        &app,
        json!({"concurrency": 16, "retry": {"maxRetries": 1, "delays": ["10ms"]}, "brakeAfter": 0}),
    )
    .start();
    until("all are in flight", || app.calls() == 16);
    gate.open();
    sidecar.await_status("deadLettered", 16);
    let times = (sidecar.memory("VmHWM") * 1024) as f64 / (16 * 8 * MIB) as f64;
    println!("peak memory was {times:.2} times the messages");
    assert!(times < 2.5);
}
