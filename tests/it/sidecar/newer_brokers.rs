//! What RabbitMQ 4.2.6 and 4.3 do differently, by their source and release notes. A relay rewrites
//! an older broker's frames to match.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::support::*;

const DELIVER: [u8; 4] = [0, 60, 0, 60];
const QUEUE_DECLARE: [u8; 4] = [0, 50, 0, 10];

fn via(relay: &FrameRelay, vhost: &Vhost, app: &App, policy: serde_json::Value) -> Setup {
    Setup::new(vhost, app, policy).set("broker/url", json!(vhost.url_via(relay.port())))
}

#[test]
fn the_channel_is_closed_after_the_broker_cancels_its_consumer() {
    let vhost = Vhost::with("quorum");
    let (timed_out, delivered) = (Arc::new(AtomicBool::new(false)), Mutex::new(None));
    let is_timed_out = timed_out.clone();
    let relay = FrameRelay::to(vhost.node.amqp_port(), move |frame| {
        let mut delivered = delivered.lock().unwrap();
        if let Some(fields @ [length, ..]) = frame.method(DELIVER) {
            let (tag, nowait) = (&fields[..=usize::from(*length)], [1]);
            let payload = [&[0, 60, 0, 30], tag, &nowait].concat();
            *delivered = Some(Frame { payload, ..frame.clone() });
        }
        let cancel = delivered.take_if(|cancel| {
            frame.from_broker && cancel.connection == frame.connection && is_timed_out.swap(false, SeqCst)
        });
        cancel.into_iter().chain([frame]).collect()
    });
    let app = App::running(|_| Reply::Full(202, "Backstop-Lease: 600\r\n".into(), Vec::new()));
    let sidecar = via(&relay, &vhost, &app, json!({})).ready();
    vhost.send_backlog(2);
    sidecar.await_status("leased", 2);
    timed_out.store(true, SeqCst);

    let calls = app.await_calls(4);
    assert!(calls.iter().all(|call| call.retry_count() == 0));
    assert_eq!(sidecar.lease(calls[0].header("backstop-receipt").unwrap(), "ack", json!(null)).0, 409);
}

#[test]
fn returns_that_raise_only_the_acquired_count_are_interruptions() {
    let (vhost, app) = (Vhost::with("quorum"), App::answering(200));
    vhost.declare(DUE, json!({"x-queue-type": "quorum", "x-delivery-limit": i32::MAX}));
    vhost.send_to(DUE, [message("m")]);
    for _ in 0..12 {
        eventually("it is back", || vhost.connect().get(DUE, false).unwrap());
    }
    let relay = FrameRelay::to(vhost.node.amqp_port(), |mut frame| {
        let (old, new) = (b"x-delivery-count", b"x-acquired-count");
        if let Some(at) = frame.payload.windows(old.len()).position(|name| name == old) {
            frame.payload[at..at + new.len()].copy_from_slice(new);
        }
        vec![frame]
    });
    let _sidecar = via(&relay, &vhost, &app, json!({})).start();
    until("it has ended", || vhost.depth(DLQ) + app.calls() > 0);
    assert_eq!(app.calls(), 0);
    let dead = vhost.take(DLQ);
    assert_eq!([dead.stamp("x-dead-reason"), dead.stamp("x-acquired-count")], ["interrupted", ""]);
}

#[test]
fn a_passive_declare_that_needs_the_configure_permission_is_explained() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let relay = FrameRelay::to(vhost.node.amqp_port(), |mut frame| {
        // The broker checks that permission on a declare that is not passive.
        let passive = b"\0\0\x06orders\x01";
        if frame.method(QUEUE_DECLARE).is_some_and(|fields| fields.starts_with(passive)) {
            let durable = 2;
            frame.payload[QUEUE_DECLARE.len() + passive.len() - 1] = durable;
        }
        vec![frame]
    });
    let user = vhost.add_user("secret", [r"^orders\.", ".*", ".*"]);
    let sidecar = via(&relay, &vhost, &app, json!({}))
        .env("BACKSTOP_BROKER_USERNAME", user)
        .env("BACKSTOP_BROKER_PASSWORD", "secret")
        .start();
    sidecar.await_problem("need the configure permission even to look at a queue");
    assert_eq!(sidecar.probe("/readyz").0, 503);
}
