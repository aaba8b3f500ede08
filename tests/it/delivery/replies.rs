//! `reply: true`.

use crate::support::*;

const REPLIES: &str = "replies";

fn vhost() -> Vhost {
    Vhost::with("quorum").and_queue(REPLIES, json!({}))
}

fn request(id: &str, reply_to: impl AsRef<[u8]>) -> RawMessage {
    message(id).with(|properties| {
        properties.correlation_id = Some(format!("for {id}").into());
        properties.reply_to = Some(reply_to.as_ref().to_vec().into());
    })
}

fn answer(status: u16, call: &Request) -> Reply {
    let body = format!("{} {}", call.id(), call.retry_count());
    Reply::Full(status, "Content-Type: text/plain; charset=utf-8\r\n".to_owned(), body.into())
}

fn fails_once(call: &Request) -> Reply {
    answer(if call.retry_count() == 0 { 500 } else { 200 }, call)
}

fn replying() -> serde_json::Value {
    json!({"reply": true, "retry": {"maxRetries": 1, "delays": ["50ms"]}, "brakeAfter": 0})
}

fn counted(sidecar: &Sidecar, outcome: &str) -> usize {
    sidecar.metric(&format!("backstop_replies_total{{outcome=\"{outcome}\",queue=\"orders\"}}")).unwrap()
        as usize
}

#[test]
fn only_the_final_success_replies() {
    for ordered in [false, true] {
        let vhost = vhost();
        let app = App::running(|call| match call.id() {
            "failing" => answer(500, call),
            "rejected" => answer(422, call),
            "vetoed" => Reply::Full(200, "Backstop-Action: dead-letter\r\n".to_owned(), Vec::new()),
            _ => fails_once(call),
        });
        let sidecar =
            Setup::new(&vhost, &app, replying()).set("queues/orders/ordered", json!(ordered)).ready();
        vhost.send(["failing", "rejected", "vetoed", "good"].map(|id| request(id, REPLIES)));
        vhost.send([message("nobody waits"), request("empty address", "")]);
        sidecar.await_status("deadLettered", 3);
        sidecar.await_status("acked", 3);

        let RawMessage { properties, body } = vhost.take(REPLIES);
        assert_eq!(body, "good 1");
        assert_eq!(properties.correlation_id.unwrap(), "for good");
        assert_eq!(properties.content_type.unwrap(), "text/plain; charset=utf-8");
        assert_eq!((properties.reply_to, vhost.depth(REPLIES), counted(&sidecar, "confirmed")), (None, 0, 1));
    }
}

#[test]
fn without_the_setting_nothing_is_published() {
    let (vhost, app) = (vhost(), App::running(|call| answer(200, call)));
    let sidecar = Setup::new(&vhost, &app, json!({})).ready();
    vhost.send([request("a", REPLIES)]);
    sidecar.await_status("acked", 1);
    assert_eq!(vhost.depth(REPLIES), 0);
    assert!(!sidecar.probe("/metrics").1.contains("replies_total"));
}

#[test]
fn direct_reply_to_works_after_a_retry_and_opens_one_connection_for_a_caller() {
    let (vhost, app) = (vhost(), App::running(fails_once));
    let proxy = Proxy::to(vhost.node.amqp_port());
    let sidecar =
        Setup::new(&vhost, &app, replying()).set("broker/url", json!(vhost.url_via(proxy.port()))).ready();
    let (mut caller, before) = (vhost.connect(), proxy.connections());
    for id in 1..=5 {
        let reply = caller.ask_directly(Q, request(&id.to_string(), "")).unwrap();
        assert_eq!(reply.body, format!("{id} 1"));
        assert_eq!(reply.properties.correlation_id.unwrap(), format!("for {id}"));
        sidecar.await_status("acked", id);
    }
    // The other is the one that replies share.
    assert_eq!((counted(&sidecar, "confirmed"), proxy.connections() - before), (5, 2));
}

#[test]
fn a_reply_that_cannot_be_delivered_is_counted_and_costs_no_retry() {
    let vhost = vhost().and_queue("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    let app = App::running(|call| match call.id() {
        "largest" => Reply::Full(200, String::new(), vec![7; 4 << 20]),
        "too large" => Reply::Full(200, String::new(), vec![7; (4 << 20) + 1]),
        "endless" => Reply::Endless(200),
        _ => answer(200, call),
    });
    let sidecar = Setup::new(&vhost, &app, replying()).ready();
    vhost.send([
        request("a", "gone"),
        request("b", "full"),
        request("c", b"\xff"),
        request("d", "replies\n"),
    ]);
    vhost.send(["largest", "too large", "endless"].map(|id| request(id, REPLIES)));
    sidecar.await_status("acked", 7);
    let outcomes = ["unroutable", "refused", "too_large", "confirmed"];
    assert_eq!(outcomes.map(|outcome| counted(&sidecar, outcome)), [1, 3, 2, 1]);
    assert_eq!((vhost.take(REPLIES).body.len(), vhost.depth(REPLIES)), (4 << 20, 0));

    vhost.send([request("e", "amq.rabbitmq.reply-to.a.b"), request("f", "amq.rabbitmq.reply-to.g2o=.g2o=")]);
    sidecar.await_status("acked", 9);
    assert_eq!((app.calls(), sidecar.count_logs("no broker connection")), (9, 0));
}

#[test]
fn replies_that_are_ready_together_each_get_their_own_outcome() {
    let private = PrivateNode::new("{max_message_size, 1024}", None);
    let vhost = Vhost::on(private.node.clone())
        .and_queue(Q, json!({}))
        .and_queue(REPLIES, json!({}))
        .and_queue("small", json!({"x-max-length": 10, "x-overflow": "reject-publish"}));
    let app = App::running(|call| {
        let size = if call.id().starts_with("large") { 2000 } else { 100 };
        Reply::Full(200, String::new(), vec![7; size])
    });
    let sidecar = Setup::new(&vhost, &app, json!({"reply": true, "concurrency": 100})).ready();
    vhost.send([request("first", REPLIES)]);
    sidecar.await_status("acked", 1);

    // A NUL in the id is in the correlation id too, so that reply cannot be published.
    for (bad, elsewhere) in [("large", "gone"), ("nul\0", "small")] {
        let kinds = [("good", REPLIES), (bad, REPLIES), ("other", elsewhere)];
        vhost.send((0..100).flat_map(|n| kinds.map(|(kind, to)| request(&format!("{kind} {n}"), to))));
    }
    sidecar.await_status("acked", 601);
    let outcomes = ["confirmed", "refused", "too_large", "unroutable"];
    assert_eq!(outcomes.map(|outcome| counted(&sidecar, outcome)), [211, 190, 100, 100]);
    assert_eq!((vhost.depth(REPLIES), vhost.depth("small"), app.calls()), (201, 10, 601));
}

#[test]
fn no_reply_reaches_the_source_queue_or_one_of_backstops_kinds() {
    let others = [
        "other.is-paused",
        "other.retry.due",
        "other.retry.10s",
        "other.dlq",
        "other.lock1",
        "other.replay.1",
    ];
    let vhost = others.iter().fold(vhost(), |vhost, name| vhost.and_queue(name, json!({})));
    let app = App::running(|call| answer(200, call));
    let sidecar = Setup::new(&vhost, &app, replying())
        .set("queues/refunds", json!({"declare": {}, "deadLetter": {"queue": "failed"}}))
        .ready();
    let aims = [others.as_slice(), &[DLQ, "orders.is-paused", "failed", Q]].concat();
    vhost.send(aims.iter().map(|aim| request(aim, aim)));
    sidecar.await_status("acked", aims.len());
    assert_eq!((counted(&sidecar, "forbidden"), app.calls()), (aims.len(), aims.len()));
    assert_eq!(aims.iter().find(|aim| vhost.depth(aim) > 0), None);
}

#[test]
fn plan_prints_the_permission_and_its_width_and_without_it_replies_are_refused() {
    let (vhost, app) = (vhost(), App::running(|call| answer(200, call)));
    for (printed_for, outcome) in [(json!({}), "refused"), (replying(), "confirmed")] {
        let plan = Setup::new(&vhost, &app, printed_for)
            .command(&["plan", "--format", "permissions"])
            .output()
            .unwrap();
        let says_how_wide = String::from_utf8(plan.stderr).unwrap().contains("every queue in the vhost");
        let printed = String::from_utf8(plan.stdout).unwrap();
        let patterns = Vec::from_iter(printed.lines().filter_map(|line| line.split_whitespace().nth(1)));
        let user = vhost.add_user("secret", patterns.try_into().unwrap());
        let mut sidecar = Setup::new(&vhost, &app, replying())
            .env("BACKSTOP_BROKER_USERNAME", user)
            .env("BACKSTOP_BROKER_PASSWORD", "secret")
            .ready();
        vhost.send([request("a", REPLIES)]);
        sidecar.await_status("acked", 1);
        assert_eq!((counted(&sidecar, outcome), says_how_wide), (1, outcome == "confirmed"));
        sidecar.stop();
    }
    assert_eq!((app.calls(), vhost.depth(REPLIES)), (2, 1));
}

#[test]
fn under_an_alarm_the_ack_waits_for_the_reply() {
    let private = PrivateNode::new("", None);
    let vhost = Vhost::on(private.node.clone()).and_queue(Q, json!({})).and_queue(REPLIES, json!({}));
    let (app, gate) = App::gated(204);
    let sidecar = Setup::new(&vhost, &app, json!({"reply": true, "ordered": true})).ready();
    // The broker blocks a connection only after its first publish.
    vhost.send(["a", "b", "c"].map(|id| request(id, REPLIES)));
    app.await_calls(1);
    private.set_memory_alarm(true);
    gate.open();
    let status = sidecar.await_problem("cannot reply");
    assert_eq!((&status["acked"], &status["unacked"]), (&json!(counted(&sidecar, "confirmed")), &json!(1)));
    private.set_memory_alarm(false);
    sidecar.await_status("acked", 3);
    assert_eq!((vhost.take(REPLIES).body.len(), counted(&sidecar, "confirmed"), app.calls()), (0, 3, 3));
}
