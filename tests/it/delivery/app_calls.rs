//! Reaching the app, and the habits of HTTP clients that would lose or delay messages.

use std::time::{Duration, Instant, SystemTime};

use crate::support::*;

fn no_retries() -> serde_json::Value {
    json!({"retry": {"maxRetries": 0}})
}

#[test]
fn an_app_that_is_late_or_leaves_costs_no_attempt() {
    let vhost = Vhost::with("quorum");
    vhost.send([message("early")]);
    let app = App::stopped(|_| Reply::Status(200));
    let sidecar = Setup::new(&vhost, &app, no_retries()).start();
    until("the queues are declared", || !sidecar.status()["depths"].is_null());
    sidecar.await_problem("cannot connect to http://127.0.0.1");
    sidecar.await_status("state", "app_away");
    assert_eq!((sidecar.probe("/readyz").0, sidecar.probe("/livez").0), (503, 200));
    assert_eq!((vhost.depth(Q), vhost.consumers(Q)), (1, 0));
    app.start();
    sidecar.await_status("acked", 1);

    until("no connection is left to break", || app.connections().1 == 0);
    app.stop();
    vhost.send_backlog(40);
    sidecar.await_status("state", "app_away");
    let handed_back = sidecar.await_status("unacked", 0)["handedBack"].as_u64().unwrap() as usize;
    assert_eq!((vhost.depth(DUE), vhost.depth(Q), vhost.consumers(Q)), (handed_back, 40 - handed_back, 0));

    let returned = Instant::now();
    app.start();
    sidecar.await_status("acked", 41);
    let calls = app.requests();
    assert!(calls[1].at - returned < Duration::from_secs(5));
    assert!(calls.len() == 41 && calls.iter().all(|call| call.retry_count() == 0));
    assert_eq!(vhost.depth(DLQ), 0);
}

#[test]
fn a_redirect_is_a_failure_and_is_not_followed() {
    let vhost = Vhost::with("classic");
    let app = App::running(|call| match call.path.as_str() {
        "/" => Reply::Full(call.id().parse().unwrap(), "Location: /login\r\n".into(), Vec::new()),
        _ => Reply::Status(200),
    });
    let _sidecar = Setup::new(&vhost, &app, no_retries()).ready();
    for status in ["301", "302", "303", "307", "308"] {
        vhost.send([message(status)]);
        assert_eq!(vhost.take(DLQ).stamp("x-retry-reason"), format!("http-{status}"));
    }
    assert_eq!(app.calls(), 5);
}

#[test]
fn proxy_variables_are_ignored() {
    let vhost = Vhost::with("classic");
    let (app, proxy) = (App::answering(200), App::answering(200));
    let variables = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY", "all_proxy"];
    let sidecar = variables
        .into_iter()
        .fold(Setup::new(&vhost, &app, json!({})), |setup, name| setup.env(name, proxy.url()))
        .ready();
    vhost.send([message("m")]);
    sidecar.await_status("acked", 1);
    assert_eq!((app.calls(), proxy.connections().0), (1, 0));
}

#[test]
fn no_answer_in_time_is_a_failed_attempt() {
    let vhost = Vhost::with("classic");
    let (app, gate) = App::gated(200);
    let _sidecar =
        Setup::new(&vhost, &app, json!({"timeout": "1s", "retry": {"maxRetries": 1, "delays": ["10ms"]}}))
            .ready();
    let sent = SystemTime::now();
    vhost.send([message("m")]);
    assert_eq!(vhost.take(DLQ).stamp("x-retry-reason"), "timeout");
    gate.open();
    let calls = app.await_calls(2);
    assert_eq!(calls[1].header("x-retry-reason"), Some("timeout"));
    let deadline = humantime::parse_rfc3339(calls[0].header("backstop-deadline").unwrap()).unwrap();
    assert!(sent + Duration::from_millis(999) <= deadline && deadline <= SystemTime::now());
}

#[test]
fn connections_are_reused_and_dropped_when_idle() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(200);
    let app = App::answering(200);
    let sidecar = Setup::new(&vhost, &app, json!({"concurrency": 2})).start();
    sidecar.await_status("acked", 200);
    let idle_since = Instant::now();
    until("no connection is open", || app.connections().1 == 0);
    // Servers commonly close theirs after 2 s or more.
    assert!(idle_since.elapsed() < Duration::from_secs(2));
    assert!(app.connections().0 < 20, "{:?}", app.connections());
}

#[test]
fn a_broken_call_is_repeated_only_if_its_connection_was_reused() {
    let vhost = Vhost::with("classic");
    let app = App::running(|call| if call.id() == "warm" { Reply::Status(200) } else { Reply::HangUp });
    let _sidecar = Setup::new(
        &vhost,
        &app,
        json!({"concurrency": 1, "brakeAfter": 0, "retry": {"maxRetries": 2, "delays": ["10ms"]}}),
    )
    .start();
    // On a busy machine, the connection can be dropped as idle, or the break can come too late.
    until("a call is repeated", || {
        let id = format!("m{}", app.calls());
        vhost.send([message("warm"), message(&id)]);
        let dead = vhost.take(DLQ);
        assert_eq!(dead.stamp("x-retry-reason"), "connection-broken");
        assert!(dead.stamp("x-retry-detail").contains("closed"), "{}", dead.stamp("x-retry-detail"));
        let counts: Vec<_> = app.requests_for(&id).iter().map(Request::retry_count).collect();
        assert!(counts == [0, 0, 1, 2] || counts == [0, 1, 2], "{counts:?}");
        counts.len() == 4
    });
}

#[test]
fn only_the_start_of_an_answer_is_read() {
    let vhost = Vhost::with("classic");
    let app = App::running(|call| match call.id() {
        "accents" => Reply::Full(500, String::new(), format!("x{}", "é".repeat(400)).into()),
        status => Reply::Endless(status.parse().unwrap()),
    });
    let sidecar = Setup::new(&vhost, &app, no_retries()).ready();
    vhost.send([message("200"), message("500")]);
    assert_eq!(vhost.take(DLQ).stamp("x-retry-detail"), "x".repeat(512));
    sidecar.await_status("acked", 1);
    vhost.send([message("accents")]);
    assert_eq!(vhost.take(DLQ).stamp("x-retry-detail"), format!("x{}", "é".repeat(255)));
}

#[test]
fn a_unix_socket_is_called_with_the_latest_token() {
    let vhost = Vhost::with("classic");
    let dir = tempfile::tempdir().unwrap();
    let app = App::on_unix_socket(&dir.path().join("app.sock"));
    let setup = Setup::new(&vhost, &app, json!({"path": "/events"}));
    let token = setup.file("token", "first\n");
    let setup = setup.set("app/tokenFile", json!(token));
    let _sidecar = setup.ready();
    vhost.send([message("m")]);
    let call = app.await_calls(1).remove(0);
    assert_eq!((call.path.as_str(), call.header("authorization")), ("/events", Some("Bearer first")));

    setup.file("token", "second");
    until("the new token is sent", || {
        vhost.send([message("m")]);
        app.requests().pop().unwrap().header("authorization") == Some("Bearer second")
    });
}

#[test]
fn https_needs_a_trusted_certificate_and_a_bad_one_costs_nothing() {
    let vhost = Vhost::with("classic");
    vhost.send_backlog(30);
    let app = App::with_tls(&vhost.node);
    let pem = |name| std::fs::read_to_string(vhost.node.tls_file(name)).unwrap();
    let setup = Setup::new(&vhost, &app, no_retries());
    let authority = setup.file("ca.crt", &pem("other-ca.crt"));
    let setup = setup.set("app/tls/caFile", json!(authority));
    let sidecar = setup.start();
    sidecar.await_problem("certificate");
    until("it has tried several times", || app.connections().0 >= 4);
    assert_eq!((vhost.depth(Q), &sidecar.status()["handedBack"]), (30, &json!(0)));

    setup.file("ca.crt", &format!("\u{feff}{}", pem("ca.crt").replace('\n', "\r\n")));
    sidecar.await_status("acked", 30);
}

#[test]
fn a_proxy_with_nothing_behind_it_is_an_absent_app() {
    let vhost = Vhost::with("classic");
    vhost.send([message("m")]);
    let app = App::stopped(|_| Reply::Status(200));
    let proxy = Proxy::to(app.url().rsplit(':').next().unwrap().parse().unwrap());
    let sidecar = Setup::new(&vhost, &app, json!({"retry": {"delays": ["10ms"], "maxRetries": 1000}}));
    let sidecar = sidecar.set("app/url", json!(format!("http://127.0.0.1:{}", proxy.port()))).start();
    sidecar.await_problem("hangs up");
    sidecar.await_status("state", "app_away");
    app.start();
    sidecar.await_status("acked", 1);
}

#[test]
fn the_deadline_of_an_isolated_call_counts_from_the_end_of_its_health_check() {
    let app = App::running(|request| {
        if request.method == "GET" {
            std::thread::sleep(Duration::from_millis(200));
        }
        Reply::Status(200)
    });
    let vhost = Vhost::with("classic");
    vhost.send([message("m").with_header("x-retry-alone", Value::Bool(true))]);
    let setup = Setup::new(&vhost, &app, json!({"timeout": "30s"})).set("app/healthPath", json!("/slow"));
    setup.ready().await_status("acked", 1);
    let [.., check, call] = &app.requests()[..] else { panic!("no health check") };
    let deadline = humantime::parse_rfc3339(call.header("backstop-deadline").unwrap()).unwrap();
    let check_began = SystemTime::now() - check.at.elapsed();
    assert!(deadline >= check_began + Duration::from_millis(30_100));
}
