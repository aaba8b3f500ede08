//! What a request becomes.

use super::{OUT, only_publishing, outcome, shop};
use crate::support::*;

const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

fn with_every_property(text: &str) -> RawMessage {
    RawMessage { body: b"\xff\x00".as_slice().into(), ..message(text) }.with(|properties| {
        properties.content_type = Some("image/png".into());
        properties.content_encoding = Some("gzip:UTF-8".into());
        properties.correlation_id = Some(" 100% é".into());
        properties.reply_to = Some("answers".into());
        properties.kind = Some("order.paid".into());
        properties.app_id = Some("till".into());
        properties.user_id = Some("guest".into());
        properties.expiration = Some("600000".into());
        (properties.priority, properties.timestamp) = (Some(3), Some(1_700_000_000));
    })
}

#[test]
fn a_sidecar_with_no_queues_publishes_persistent_messages_and_gives_each_an_id() {
    let vhost = shop(Vhost::empty());
    let mut sidecar = only_publishing(json!(vhost.url())).ready();
    let from_json = sidecar.publish(json!({"exchange": "shop", "routingKey": "paid", "body": "1"})).id();
    let from_raw = sidecar.publish_raw("exchange=&routingKey=out", &[], "2").id();
    assert_ne!(from_json, from_raw);
    for (id, body) in [(from_json, "1"), (from_raw, "2")] {
        assert_eq!(vhost.take(OUT), RawMessage { body: body.into(), ..message(&id) });
    }
    assert_eq!([outcome(&sidecar, "confirmed"), outcome(&sidecar, "unavailable")], [2.0, 0.0]);
    let table = String::from_utf8(sidecar.command(&["status"]).stdout).unwrap();
    assert!(table.ends_with(&format!("Publishing to {}: connected\n", vhost.url())), "{table}");
    sidecar.stop();
}

#[test]
fn what_the_app_received_can_be_published_as_it_is() {
    for format in ["raw", "json"] {
        let vhost = shop(Vhost::with("classic"));
        let app = App::answering(200);
        let sidecar = Setup::new(&vhost, &app, json!({"format": format}))
            .set("publish/exchanges", json!(["", "shop"]))
            .ready();
        let mut sent = with_every_property("m1").with_header("größe 1", Value::text("a\nb"));
        if format == "json" {
            sent = sent.with_header("Tier", Value::Array(vec![Value::U8(2), Value::Bytes(vec![255].into())]));
        }
        vhost.bind("shop", "direct", Q, "paid");
        vhost.client().publish("shop", b"paid", [sent.clone()]).unwrap();
        let original = vhost.take(OUT);

        let call = app.await_calls(1).remove(0);
        let headers: Vec<_> = (call.headers.iter().filter(|(name, _)| name != "host"))
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        let query = if format == "raw" { "exchange=&routingKey=out" } else { "" };
        assert_eq!(sidecar.publish_raw(query, &headers, &call.body).id(), "m1");
        assert_eq!([vhost.take(OUT), original], [sent.clone(), sent], "{format}");
    }
}

#[test]
fn an_exported_dead_letter_is_published_as_a_new_message() {
    let vhost = Vhost::with("classic");
    let app = App::answering(422);
    let setup = Setup::new(&vhost, &app, json!({})).set("publish/exchanges", json!([""]));
    let sidecar = setup.ready();
    vhost.send([with_every_property("m1").with_header("x-retry-count", Value::I64(5))]);
    vhost.await_depth(DLQ, 1);
    let line = setup.command(&["dlq", "list", Q, "--json"]).output().unwrap().stdout;
    assert_eq!(sidecar.publish_raw("", &[], &line).id(), "m1");
    let calls = app.await_calls(2);
    assert_eq!([calls[0].retry_count(), calls[1].retry_count()], [5, 0]);
    assert_eq!(calls[0].body, calls[1].body);
}

#[test]
fn a_well_formed_trace_is_carried_unless_the_message_has_its_own() {
    let vhost = shop(Vhost::empty());
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let carried = |parent, own: serde_json::Value| {
        let form = json!({"exchange": "shop", "routingKey": "paid", "headers": own, "body": ""});
        sidecar.publish_raw("", &[("traceparent", parent), ("tracestate", "a=1")], form.to_string()).id();
        let raw = vhost.take(OUT);
        [raw.stamp("traceparent"), raw.stamp("tracestate")]
    };
    assert_eq!(carried(PARENT, json!({})), [PARENT, "a=1"]);
    assert_eq!(carried("00-nonsense", json!({})), ["", ""]);
    let own = PARENT.replace("4bf9", "1111");
    assert_eq!(carried(PARENT, json!({"traceparent": own})), [own.as_str(), ""]);

    // As a pull gives it.
    let pulled = json!({"exchange": "shop", "routingKey": "paid", "headers": {"traceparent": own}, "traceparent": PARENT, "body": ""});
    sidecar.publish(pulled).id();
    assert_eq!(vhost.take(OUT).stamp("traceparent"), PARENT);
}

#[test]
fn what_curl_calls_any_body_is_no_content_type_for_json() {
    let vhost = shop(Vhost::empty());
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let form_type = "application/x-www-form-urlencoded";
    let kept = ["{}", "a=1"].map(|body| {
        sidecar.publish_raw("exchange=shop&routingKey=paid", &[("content-type", form_type)], body).id();
        vhost.take(OUT).properties.content_type
    });
    assert_eq!(kept, [None, Some(form_type.into())]);
}

#[test]
fn cc_and_bcc_route_nowhere() {
    let vhost = shop(Vhost::empty()).and_queue("private", json!({}));
    vhost.bind("shop", "direct", "private", "private");
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let headers = json!({"CC": ["private"], "BCC": ["private"]});
    sidecar.publish(json!({"exchange": "shop", "routingKey": "paid", "headers": headers, "body": ""})).id();
    assert_eq!(vhost.take(OUT).stamp("x-original-cc"), r#"["private"]"#);
    assert_eq!(vhost.depth("private"), 0);
}

#[test]
fn many_large_publishes_take_bounded_memory() {
    const MIB: usize = 1024 * 1024;
    let vhost = Vhost::undisturbed().and_queue(OUT, json!({"x-queue-type": "classic", "x-max-length": 1}));
    let sidecar = only_publishing(json!(vhost.url())).ready();
    let (body, before) = (vec![7; 4 * MIB], sidecar.memory("VmHWM"));
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let publish = || sidecar.publish_raw("exchange=&routingKey=out", &[], &body).status;
        let threads: Vec<_> = (0..48).map(|_| scope.spawn(publish)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let grown = (sidecar.memory("VmHWM") - before) / 1024;
    let confirmed = statuses.iter().filter(|status| **status == 200).count();
    println!("48 publishes of 4 MiB at once: {confirmed} confirmed, and the peak grew by {grown} MiB");
    assert!(confirmed > 8 && statuses.iter().all(|status| [200, 503].contains(status)), "{statuses:?}");
    assert!(grown < 128);
}
