//! Source queues of every sort that somebody else may have declared.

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
    let single_active = json!({"x-queue-type": "quorum", "x-single-active-consumer": true});
    for arguments in [json!({"x-queue-type": "classic"}), json!({"x-queue-type": "quorum"}), single_active] {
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
