//! A priority counts in the source queue and for the app, and in none of Backstop's queues.

use std::time::Duration;

use crate::support::*;

fn urgent(id: &str) -> RawMessage {
    message(id).with(|properties| properties.priority = Some(9))
}

/// Every other one is urgent.
fn mixed(count: usize) -> impl Iterator<Item = RawMessage> {
    (0..count).map(|number| [message, urgent][number % 2](&number.to_string()))
}

fn run(setup: &Setup, args: &[&str]) -> Finished {
    Finished::run(&mut setup.command(args)).succeeded()
}

#[test]
fn urgent_retries_make_no_other_late() {
    let vhost = Vhost::with("classic");
    let app = App::running(|call| Reply::Status(if call.retry_count() == 0 { 500 } else { 200 }));
    let _sidecar = Setup::new(&vhost, &app, json!({"retry": {"delays": ["2s"]}, "brakeAfter": 0})).ready();
    vhost.send_backlog(60);
    let mut later = 0;
    until("the first 60 are retried", || {
        later += 1;
        vhost.send([urgent(&format!("urgent {later}"))]);
        std::thread::sleep(Duration::from_millis(200));
        app.requests_for("59").len() == 2
    });
    let calls = app.requests_for("59");
    assert!(calls[1].at - calls[0].at < Duration::from_secs(5), "{:?}", calls[1].at - calls[0].at);
    let retried = eventually("an urgent one is retried", || app.requests_for("urgent 1").into_iter().nth(1));
    assert_eq!(retried.header("backstop-priority"), Some("9"));
    assert_eq!(retried.header("backstop-header-x-original-priority"), None);
}

#[test]
fn dead_letters_keep_their_order_and_their_priority_through_an_export_and_a_replay() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(422));
    let setup = Setup::new(&vhost, &app, json!({"prefetch": 1, "brakeAfter": 0}));
    let mut sidecar = setup.ready();
    vhost.send(mixed(12));
    vhost.await_depth(DLQ, 12);
    sidecar.stop();
    let numbers: Vec<_> = (0..12).map(|number| number.to_string()).collect();
    let exported = run(&setup, &["dlq", "export", Q]);
    assert_eq!(exported.ids(), numbers);
    assert_eq!(exported.lines()[1]["properties"]["priority"], 9);
    let shown = run(&setup, &["dlq", "show", Q, "1"]).out;
    assert!(shown.lines().any(|line| line.split_whitespace().eq(["priority:", "9"])), "{shown}");

    run(&setup, &["dlq", "replay", Q, "--all", "--yes"]);
    let _sidecar = setup.ready();
    let replayed = app.await_calls(24).split_off(12);
    assert_eq!(replayed.iter().map(Request::id).collect::<Vec<_>>(), numbers);
    let priorities: Vec<_> = replayed.iter().map(|call| call.header("backstop-priority")).collect();
    assert_eq!(priorities, [None, Some("9")].repeat(6));
}

#[test]
fn a_scan_moves_aside_the_priority_of_a_dead_letter_that_still_has_one() {
    let vhost = Vhost::with("classic").and_queue(DLQ, json!({"x-max-priority": 9}));
    let stamps =
        |queue| [("x-retry-queue", queue), ("x-original-exchange", "shop"), ("x-dead-reason", "rejected")];
    let stamp = |raw: RawMessage, (name, value)| raw.with_header(name, Value::text(value));
    let of = |queue| move |raw| stamps(queue).into_iter().fold(raw, stamp);
    vhost.send_to(DLQ, mixed(600).map(of(Q)));
    let setup = Setup::new(&vhost, &App::answering(200), json!({}));
    let lines = run(&setup, &["dlq", "export", Q]).lines();
    assert_eq!(lines.len(), 600);
    assert_eq!(lines.iter().filter(|line| line["properties"]["priority"] == 9).count(), 300);
    assert_eq!(run(&setup, &["dlq", "export", Q]).lines(), lines);

    vhost.send_to(DLQ, [of("mail")(urgent("theirs"))]);
    run(&setup, &["dlq", "export", Q]);
    assert_eq!(vhost.take(DLQ).properties.priority, Some(9));
}

#[test]
fn a_message_that_returns_to_its_source_queue_has_its_priority_again() {
    let release = (json!({"retry": {"delays": ["1h"]}}), "retried", &["release", Q][..]);
    let ordered = json!({"ordered": true, "retry": {"maxRetries": 0}});
    for (policy, outcome, command) in
        [release, (ordered, "deadLettered", &["dlq", "replay", Q, "--all", "--yes"])]
    {
        let (vhost, app) = (Vhost::with("classic"), App::answering(500));
        let setup = Setup::new(&vhost, &app, policy);
        let mut sidecar = setup.ready();
        vhost.send([urgent("plain"), urgent("wrapped").with_header(b"\xff", Value::Void)]);
        sidecar.await_status(outcome, 2);
        sidecar.stop();
        run(&setup, command);
        for raw in [vhost.take(Q), vhost.take(Q)] {
            assert_eq!((raw.properties.priority, raw.stamp("x-original-priority").as_str()), (Some(9), ""));
        }
    }
}
