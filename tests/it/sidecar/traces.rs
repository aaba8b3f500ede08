//! Export, and what a bad collector cannot do. `tests/formats` decodes the spans.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::support::*;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";

fn traced(id: &str) -> RawMessage {
    let mut raw = message(id);
    raw.properties.set_header("traceparent", Value::text(PARENT));
    raw
}

fn exporting(vhost: &Vhost, app: &App, collector: &App) -> Setup {
    Setup::new(vhost, app, json!({}))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
        .env("OTEL_BSP_SCHEDULE_DELAY", "1")
}

#[test]
fn with_export_off_the_producers_context_passes_unchanged() {
    let (vhost, collector) = (Vhost::with("classic"), App::answering(200));
    for (variable, warnings) in [
        (None, 0),
        (Some(("OTEL_SDK_DISABLED", "true")), 0),
        (Some(("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")), 1),
    ] {
        let app = App::answering(200);
        let setup = match variable {
            None => Setup::new(&vhost, &app, json!({})),
            Some((name, value)) => exporting(&vhost, &app, &collector).env(name, value),
        };
        let mut sidecar = setup.ready();
        vhost.send([traced("traced"), message("plain")]);
        app.await_calls(2);
        sidecar.stop();

        assert_eq!(app.requests_for("traced")[0].header("traceparent"), Some(PARENT));
        assert_eq!(app.requests_for("plain")[0].header("traceparent"), None);
        assert_eq!(sidecar.count_logs("exporting traces"), 0);
        assert_eq!(sidecar.count_logs("only http/protobuf is supported"), warnings);
    }
    assert_eq!(collector.connections().0, 0);
}

#[test]
fn a_silent_collector_delays_neither_deliveries_nor_the_exit() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let collector = App::running(|_| Reply::Silent);
    let setup = exporting(&vhost, &app, &collector)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "10");
    let mut sidecar = setup.ready();
    vhost.send([traced("first")]);
    collector.await_calls(1);
    vhost.send_backlog(300);
    sidecar.await_status("acked", 301);
    assert_eq!(collector.calls(), 1, "the first export still waits");

    let told = Instant::now();
    sidecar.stop();
    assert!(told.elapsed() < Duration::from_secs(10));
    assert_eq!(sidecar.count_logs("before the collector has taken the last spans"), 1);
}

#[test]
fn spans_that_find_the_queue_full_are_dropped_and_counted() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let (collector, gate) = App::gated(200);
    let setup = exporting(&vhost, &app, &collector)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "10");
    let sidecar = setup.ready();
    vhost.send([traced("first")]);
    collector.await_calls(1);
    vhost.send_backlog(50);
    sidecar.await_status("acked", 51);
    gate.open();

    assert_eq!(eventually("the loss is logged", || sidecar.logs("dropped spans").pop())["spans"], 40);
    collector.await_calls(2);
    assert_eq!(collector.connections().0, 1);
}

#[test]
fn a_missing_collector_gets_one_warning_and_spans_again_once_it_is_there() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let collector = App::stopped(|_| Reply::Status(200));
    let setup = exporting(&vhost, &app, &collector)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "200")
        .env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1");
    let sidecar = setup.ready();
    vhost.send_backlog(20);
    sidecar.await_status("acked", 20);
    let warning = eventually("the loss is logged", || sidecar.logs("dropped spans").pop());
    assert!(warning["problem"].as_str().unwrap().contains("refused"), "{warning}");

    collector.start();
    vhost.send([traced("later")]);
    collector.await_calls(1);
    assert_eq!(sidecar.count_logs("dropped spans"), 1);
}

#[test]
fn a_batch_is_sent_again_only_after_passing_trouble() {
    let (vhost, app, calls) = (Vhost::with("classic"), App::answering(200), AtomicUsize::new(0));
    let collector = App::running(move |_| match calls.fetch_add(1, SeqCst) {
        0 => Reply::HangUp,
        1 => Reply::Full(429, "Retry-After: 1\r\n".to_owned(), Vec::new()),
        _ => Reply::Full(401, String::new(), b"s3cret is wrong".to_vec()),
    });
    let setup = exporting(&vhost, &app, &collector).env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=s3cret");
    let sidecar = setup.ready();
    vhost.send([traced("m1")]);
    let warning = eventually("the loss is logged", || sidecar.logs("dropped spans").pop());

    let [first, second, third] = collector.requests().try_into().unwrap();
    assert!(first.body == second.body && second.body == third.body);
    assert!(third.at - second.at >= Duration::from_secs(1));
    assert_eq!(third.header("api-key"), Some("s3cret"));
    assert!(warning["problem"].as_str().unwrap().contains("401"), "{warning}");
    assert!(!sidecar.log_text().contains("s3cret"));
}

#[test]
fn a_collector_with_tls_is_trusted_by_the_certificate_variable() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let collector = App::with_tls(&vhost.node);
    let authority = vhost.node.tls_file("ca.crt").display().to_string();
    let _sidecar =
        exporting(&vhost, &app, &collector).env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority).ready();
    vhost.send([traced("m1")]);
    assert_eq!(collector.await_calls(1)[0].path, "/v1/traces");
}

#[test]
fn a_replaced_certificate_file_needs_no_restart() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let collector = App::with_tls(&vhost.node);
    let pem = |name| std::fs::read_to_string(vhost.node.tls_file(name)).unwrap();
    let setup = exporting(&vhost, &app, &collector).env("OTEL_EXPORTER_OTLP_TIMEOUT", "1000");
    let authority = setup.file("ca.crt", &pem("other-ca.crt")).display().to_string();
    let setup = setup.env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority);
    let sidecar = setup.ready();
    vhost.send([traced("m1")]);
    let warning = eventually("the loss is logged", || sidecar.logs("dropped spans").pop());
    assert!(warning["problem"].as_str().unwrap().contains("certificate"), "{warning}");

    setup.file("ca.crt", &pem("ca.crt"));
    vhost.send([traced("m2")]);
    collector.await_calls(1);
}

#[test]
fn the_endpoint_for_traces_is_used_as_it_is_and_its_query_is_not_logged() {
    let (vhost, app, collector) = (Vhost::with("classic"), App::answering(200), App::answering(404));
    let endpoint = format!("{}/spans?key=s3cret", collector.url());
    let setup = exporting(&vhost, &app, &collector)
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, tenant = a%2Cb,");
    let sidecar = setup.ready();
    vhost.send([traced("m1")]);
    eventually("the loss is logged", || sidecar.logs("dropped spans").pop());

    let [export] = collector.requests().try_into().unwrap();
    assert_eq!(export.path, "/spans?key=s3cret");
    assert_eq!([export.header("authorization"), export.header("tenant")], [Some("Basic YQ=="), Some("a,b")]);
    assert!(!sidecar.log_text().contains("s3cret"));
}

#[test]
fn a_ratio_samples_all_attempts_of_a_message_or_none() {
    let (vhost, app, collector) = (Vhost::with("classic"), App::answering(500), App::answering(200));
    let setup = exporting(&vhost, &app, &collector)
        .set(&format!("queues/{Q}"), json!({"brakeAfter": 0, "retry": {"maxRetries": 1, "delays": ["10ms"]}}))
        .env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        .env("OTEL_TRACES_SAMPLER_ARG", "0.5");
    let _sidecar = setup.ready();
    let ids: Vec<_> = (0..40).map(|number| format!("m{number}")).collect();
    vhost.send(ids.iter().map(|id| message(id)));
    app.await_calls(80);

    let is_sampled = |id: &&String| {
        let flag = |call: &Request| call.header("traceparent").unwrap().ends_with("-01");
        let calls = app.requests_for(id);
        assert_eq!(flag(&calls[0]), flag(&calls[1]), "{id}");
        flag(&calls[0])
    };
    assert!((10..=30).contains(&ids.iter().filter(is_sampled).count()));
}

#[test]
fn a_traceparent_in_upper_case_is_not_passed_on() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(200));
    let _sidecar = Setup::new(&vhost, &app, json!({})).ready();
    let parent = "00-0AF7651916CD43DD8448EB211C80319C-B7AD6B7169203331-01";
    vhost.send([message("m").with_header("traceparent", Value::text(parent))]);
    assert_eq!(app.await_calls(1)[0].header("traceparent"), None);
}
