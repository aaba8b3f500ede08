//! Publishes that cannot succeed, and their neighbours.

use serde_json::Value as Json;

use super::{OUT, only_publishing, outcome, shop};
use crate::support::*;

/// A good form with these fields changed.
fn form(changes: Json) -> Json {
    let mut form = json!({"exchange": "shop", "routingKey": "paid", "body": "card number"});
    form.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    form
}

fn bad_forms() -> Vec<(Json, u16, &'static str)> {
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    [
        (json!({"routingKey": "unpaid"}), 422, "routes the key `unpaid` to no queue"),
        (json!({"exchange": "amq.topic"}), 403, "not in publish.exchanges"),
        (json!({"exchange": "missing"}), 404, "no exchange 'missing'"),
        (json!({"exchange": "amq.fanout"}), 403, "ACCESS_REFUSED"),
        (json!({"properties": {"userId": "root"}}), 403, "user_id"),
        (json!({"properties": {"expiration": "soon"}}), 400, "invalid expiration"),
        (json!({"properties": {"replyTo": "amq.rabbitmq.reply-to"}}), 400, "replyTo"),
        (json!({"headers": {"big": "x".repeat(131_072)}}), 413, "the properties and headers take"),
        (json!({"headers": {"a\u{0}b": 1}}), 400, "no NUL"),
        (json!({"headers": {"deep": deep}}), 400, "64 deep"),
        (json!({"headers": {"n": "NaN"}, "headerTypes": {"n": "float64"}}), 400, "must be finite"),
        (json!({"routingKey": "k".repeat(256)}), 400, "routingKey: it has 256 bytes"),
        (json!({"body": {"card number": 1}}), 400, "body: invalid type"),
    ]
    .map(|(changes, status, fragment)| (form(changes), status, fragment))
    .into()
}

#[test]
fn each_bad_publish_gets_its_answer_and_fails_no_other_publish_or_copy() {
    const ROUNDS: usize = 5;
    let vhost = shop(Vhost::with("classic"));
    let user = vhost.add_user("secret", [".*", "^(shop|missing|amq.default|orders.*)$", ".*"]);
    let app = App::answering(500);
    let sidecar = Setup::new(&vhost, &app, json!({"brakeAfter": 0, "retry": {"delays": ["1h"]}}))
        .set("publish/exchanges", json!(["", "shop", "missing", "amq.fanout"]))
        .env("BACKSTOP_BROKER_USERNAME", user)
        .env("BACKSTOP_BROKER_PASSWORD", "secret")
        .env("BACKSTOP_LOG", "debug")
        .ready();
    let (sidecar, bad) = (&sidecar, bad_forms());
    std::thread::scope(|scope| {
        for (number, (form, status, fragment)) in bad.iter().enumerate() {
            scope.spawn(move || {
                (0..ROUNDS).for_each(|_| sidecar.publish(form.clone()).assert_refused(*status, fragment))
            });
            // Each of these fails in the app, and so is copied.
            scope.spawn(move || {
                (0..ROUNDS).for_each(|n| drop(sidecar.publish_to(Q, &format!("{number}.{n}")).id()))
            });
        }
    });
    let good = bad.len() * ROUNDS;
    vhost.await_depth("orders.retry.1h", good);
    assert_eq!([app.calls(), vhost.depth(OUT)], [good, 0]);
    assert_eq!(sidecar.metric(r#"backstop_copy_failures_total{queue="orders"}"#), Some(0.0));
    let counts = ["confirmed", "invalid", "forbidden", "too_large", "unroutable", "unavailable"]
        .map(|name| outcome(sidecar, name) as usize / ROUNDS);
    assert_eq!(counts, [13, 7, 3, 1, 2, 0]);
    let logged =
        ["not confirmed", "no broker connection", "card number"].map(|fragment| sidecar.count_logs(fragment));
    assert_eq!(logged, [0; 3]);
}

#[test]
fn headers_and_keys_that_the_broker_reads_cannot_close_the_shared_connection() {
    let vhost = shop(Vhost::empty());
    let sidecar = only_publishing(json!(vhost.url())).ready();
    for name in ["x-death", "CC", "BCC", "x-delivery-count", "x-first-death-queue", "x-stream-filter-value"] {
        for value in [json!("text"), json!([1]), json!([{"count": "1"}]), json!(null)] {
            sidecar.publish(form(json!({"headers": {name: value}}))).id();
        }
    }
    for key in ["amq.rabbitmq.reply-to.", "amq.rabbitmq.reply-to.a.b", "amq.rabbitmq.reply-to.g2o=.g2o="] {
        let answer = sidecar.publish_to(key, "m");
        // Some brokers find no such client, and others fail the connection that this one has to itself.
        let crashed = answer.status == 503 && answer.body["detail"].to_string().contains("INTERNAL_ERROR");
        assert!(crashed || [200, 422].contains(&answer.status), "{key}: {answer:?}");
    }
    assert_eq!(sidecar.count_logs("no broker connection"), 0);
}

#[test]
fn a_bad_raw_request_is_told_why() {
    let vhost = shop(Vhost::empty());
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let good = "exchange=shop&routingKey=paid";
    for (query, headers, fragment) in [
        ("routingKey=paid", [].as_slice(), "routingKey but no exchange"),
        ("exchange=shop&routing_key=paid", &[], "unknown field `routing_key`"),
        ("", &[], "without ?exchange="),
        ("", &[("backstop-message-id", "mine")], "it is for a raw body"),
        ("exchange=shop&routingKey=%FF", &[], "must be UTF-8"),
        (good, &[("backstop-priority", "256")], "backstop-priority: use a whole number from 0 to 255"),
        (good, &[("backstop-tenant", "eu")], "backstop-tenant: no such property"),
        (good, &[("backstop-type", "a"), ("backstop-type", "b")], "given twice"),
        (good, &[("backstop-type", "%ff")], "must be UTF-8"),
    ] {
        sidecar.publish_raw(query, headers, "text").assert_refused(400, fragment);
    }
    sidecar.publish(form(json!({"headers": {"big": "x".repeat(600_000)}}))).assert_refused(413, "headers");
    assert_eq!(vhost.depth(OUT), 0);
}

#[test]
fn a_body_over_max_bytes_is_413_however_it_is_sent() {
    let vhost = shop(Vhost::empty());
    let sidecar = only_publishing(json!(vhost.url())).set("publish/maxBytes", json!("100KiB")).ready();
    let query = "exchange=shop&routingKey=paid";
    for (size, status) in [(102_400, 200), (102_401, 413), (8_000_000, 413)] {
        let body = vec![0; size];
        let chunked = sidecar.publish_raw(query, &[], ureq::SendBody::from_reader(&mut body.as_slice()));
        assert_eq!([sidecar.publish_raw(query, &[], &body).status, chunked.status], [status; 2], "{size}");
    }
    assert_eq!(
        [vhost.take(OUT).body.len(), vhost.take(OUT).body.len(), vhost.depth(OUT)],
        [102_400, 102_400, 0]
    );
}

#[test]
fn a_full_queue_is_503_and_is_not_sent_to_again() {
    let vhost = shop(Vhost::empty());
    vhost.declare(
        "full",
        json!({"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish"}),
    );
    vhost.bind("shop", "direct", "full", "paid");
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let answer = sidecar.publish(form(json!({})));
    answer.assert_refused(503, "it may be full");
    assert_eq!(answer.body["id"].as_str().unwrap(), vhost.take(OUT).properties.message_id.unwrap());
    assert_eq!(vhost.depth(OUT), 0);
}

/// RabbitMQ 3.10 goes on refusing on that channel, if the cause was a lost leader.
#[test]
fn a_channel_on_which_a_queue_refused_is_not_used_again() {
    let full = json!({"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish"});
    let vhost = shop(Vhost::empty()).and_queue("full", full);
    vhost.bind("shop", "direct", "full", "refused");
    let user = vhost.add_user("secret", [".*"; 3]);
    let sidecar = only_publishing(json!(vhost.url()))
        .env("BACKSTOP_BROKER_USERNAME", user)
        .env("BACKSTOP_BROKER_PASSWORD", "secret")
        .ready();
    let channels = || {
        let all = vhost.node.manage("GET", &format!("vhosts/{}/channels", vhost.name), json!(null));
        all.as_array().unwrap().iter().filter(|channel| channel["user"] == user).count()
    };
    assert_eq!(sidecar.publish(form(json!({}))).status, 200);
    until("the channel is listed", || channels() == 1);
    sidecar.publish(form(json!({"routingKey": "refused"}))).assert_refused(503, "it may be full");
    until("the channel is closed", || channels() == 0);
    assert_eq!(sidecar.publish(form(json!({}))).status, 200);
}

#[test]
fn without_exchanges_nothing_is_published_and_no_connection_is_made() {
    let vhost = Vhost::with("classic");
    let sidecar = Setup::new(&vhost, &App::answering(200), json!({})).ready();
    sidecar.publish_to(Q, "m").assert_refused(403, "not in publish.exchanges");
    assert_eq!(sidecar.logs("connected to the broker").len(), 2);
}
