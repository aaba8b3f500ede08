//! Every replica gets every message, once.

use serde_json::Value as Json;

use crate::support::*;

fn with_exchange(vhost: Vhost) -> Vhost {
    vhost.manage("PUT", "exchanges", "cache", json!({"type": "topic"}));
    vhost
}

fn setup(vhost: &Vhost, app: &App, mut broadcast: Json) -> Setup {
    broadcast["exchange"] = json!("cache");
    Setup::new(vhost, app, json!({"broadcast": broadcast, "concurrency": 1}))
}

fn announce(vhost: &Vhost, key: &str, ids: &[&str]) {
    vhost.client().publish("cache", key.as_bytes(), ids.iter().copied().map(message)).unwrap();
}

fn ids(calls: &[Request]) -> Vec<&str> {
    calls.iter().map(Request::id).collect()
}

#[test]
fn two_replicas_each_get_every_message_and_leave_no_queue_behind() {
    let (vhost, apps) = (with_exchange(Vhost::empty()), [App::answering(204), App::answering(204)]);
    let mut replicas =
        apps.each_ref().map(|app| setup(&vhost, app, json!({"routingKeys": ["price.*", "stock"]})).ready());
    let mut stray = Client::connect(vhost.node.amqp_port(), &vhost.name).unwrap();
    assert!(stray.publish("cache", b"other", [message("unbound")]).is_err());
    announce(&vhost, "price.eu", &["a", "b"]);
    announce(&vhost, "stock", &["c"]);
    for (app, replica) in apps.iter().zip(&mut replicas) {
        replica.await_status("acked", 3);
        replica.stop();
        assert_eq!(ids(&app.requests()), ["a", "b", "c"]);
    }
    until("only the pause queue is left", || vhost.queues() == ["orders.is-paused"]);
}

#[test]
fn a_failure_is_logged_and_counted_and_not_retried() {
    let app = App::running(|request| Reply::Status(request.id().parse().unwrap()));
    let vhost = with_exchange(Vhost::empty());
    let sidecar = setup(&vhost, &app, json!({})).ready();
    announce(&vhost, "any", &["500", "422", "204"]);
    sidecar.await_status("acked", 1);
    assert_eq!(sidecar.await_status("unacked", 0)["dropped"], 2);
    assert_eq!(ids(&app.requests()), ["500", "422", "204"]);
    assert_eq!(sidecar.metric(r#"backstop_messages_total{outcome="dropped",queue="orders"}"#), Some(2.0));
    assert_eq!(sidecar.metric(r#"backstop_failures_total{queue="orders",reason="http-500"}"#), Some(1.0));
    let logged = eventually("both are logged", || sidecar.logs("dropped a broadcast").get(1).cloned());
    assert_eq!([&logged["id"], &logged["reason"]], ["422", "http-422"]);
}

#[test]
fn while_the_app_is_away_the_newest_wait_up_to_the_bound() {
    let (vhost, app) = (with_exchange(Vhost::empty()), App::stopped(|_| Reply::Status(204)));
    let sidecar = setup(&vhost, &app, json!({"maxLength": 3})).start();
    until("its queue is bound", || !sidecar.status()["depths"].is_null());
    announce(&vhost, "any", &["a", "b", "c", "d", "e"]);
    app.start();
    assert_eq!(ids(&app.await_calls(3)), ["c", "d", "e"]);

    // What it holds when the app leaves is kept too, in order.
    sidecar.await_status("acked", 3);
    app.stop();
    announce(&vhost, "any", &["f", "g", "h"]);
    sidecar.await_status("state", "app_away");
    app.start();
    assert_eq!(ids(&app.await_calls(6)[3..]), ["f", "g", "h"]);
}

#[test]
fn it_waits_for_its_exchange_can_be_paused_and_binds_anew_after_a_lost_connection() {
    let (vhost, app) = (Vhost::empty(), App::answering(204));
    let proxy = Proxy::to(vhost.node.amqp_port());
    let setup = setup(&vhost, &app, json!({})).set("broker/url", json!(vhost.url_via(proxy.port())));
    let sidecar = setup.start();
    sidecar.await_problem("no exchange 'cache'");
    let vhost = with_exchange(vhost);
    sidecar.await_status("state", "consuming");

    assert!(setup.command(&["pause", Q]).output().unwrap().status.success());
    sidecar.await_status("state", "paused");
    announce(&vhost, "any", &["a"]);
    assert!(setup.command(&["resume", Q]).output().unwrap().status.success());
    sidecar.await_status("acked", 1);

    let own_queues =
        || vhost.queues().into_iter().filter(|name| name.starts_with("orders.replica.")).collect::<Vec<_>>();
    let before = own_queues();
    proxy.cut();
    until(
        "it consumes a new queue",
        || matches!(&own_queues()[..], [own] if *own != before[0] && sidecar.status()["state"] == "consuming"),
    );
    announce(&vhost, "any", &["b"]);
    assert_eq!(ids(&app.await_calls(2)), ["a", "b"]);
}

#[test]
fn a_call_that_outlasts_its_connection_is_counted_and_promises_no_redelivery() {
    let (vhost, (app, gate)) = (with_exchange(Vhost::empty()), App::gated(204));
    let proxy = Proxy::to(vhost.node.amqp_port());
    let sidecar =
        setup(&vhost, &app, json!({})).set("broker/url", json!(vhost.url_via(proxy.port()))).ready();
    announce(&vhost, "any", &["a"]);
    app.await_calls(1);
    let connections = proxy.connections();
    proxy.cut();
    until("it has connected again", || proxy.connections() >= 2 * connections);
    gate.open();
    assert_eq!(sidecar.await_status("unacked", 0)["acked"], 1);
    assert_eq!(sidecar.count_logs("will deliver it again"), 0);
}
