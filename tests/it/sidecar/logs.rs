//! Log readers that stall, go away, or keep up.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

const DROPPED: &str = "backstop_logs_dropped_total";
const ACCEPTED: &str = r#""message":"accepted""#;

/// Each message makes one line, and a batch makes 500 at once.
fn logging_each(vhost: &Vhost, app: &App) -> Setup {
    Setup::new(vhost, app, json!({"batch": {"maxSize": 500}})).env("BACKSTOP_LOG", "debug")
}

#[test]
fn a_stalled_reader_costs_only_lines_and_each_is_counted() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    let mut sidecar = logging_each(&vhost, &app).ready();
    sidecar.stall_log();
    vhost.send_backlog(20_000);
    sidecar.await_status("acked", 20_000);
    assert_eq!(sidecar.probe("/readyz").0, 200);
    let dropped = sidecar.metric(DROPPED).unwrap() as usize;
    assert!(dropped > 0);

    sidecar.read_log();
    let report = eventually("the gap is logged", || {
        sidecar.logs("dropped log lines, because standard error was not read fast enough").pop()
    });
    assert_eq!(report["lines"], dropped);
    sidecar.stop();
    assert!((20_000..20_010).contains(&(sidecar.count_logs(ACCEPTED) + dropped)));
    assert_eq!(sidecar.logs("stopped").len(), 1);
}

#[test]
fn a_stalled_reader_does_not_hold_up_the_exit() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    let mut sidecar = logging_each(&vhost, &app).ready();
    sidecar.stall_log();
    vhost.send_backlog(1000);
    sidecar.await_status("acked", 1000);
    let asked = Instant::now();
    sidecar.stop();
    assert!(asked.elapsed() < Duration::from_secs(5), "{:?}", asked.elapsed());
    assert!(sidecar.logs_containing(ACCEPTED).len() < 1000);
}

#[test]
fn a_reader_that_keeps_up_gets_every_line_of_a_burst() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    vhost.send_backlog(20_000);
    let mut sidecar = logging_each(&vhost, &app).ready();
    sidecar.await_status("acked", 20_000);
    assert_eq!(sidecar.metric(DROPPED), Some(0.0));
    sidecar.stop();
    assert_eq!((sidecar.count_logs(ACCEPTED), sidecar.logs("stopped").len()), (20_000, 1));
}

#[test]
fn a_full_socket_that_does_not_block_loses_no_line() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    vhost.send_backlog(5000);
    let (mut reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let setup = logging_each(&vhost, &app);
    let mut child = setup.command(&["run"]).stderr(OwnedFd::from(writer)).spawn().unwrap();
    app.await_calls(10);
    signal(child.id(), "TERM");
    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(log.matches(ACCEPTED).count() + vhost.depth(Q) + vhost.depth(DUE), 5000);
}

#[test]
fn a_reader_that_has_gone_stops_nothing() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    let setup = logging_each(&vhost, &app);
    let mut child = setup.command(&["run"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let listening = lines.find(|line| line.contains("listening")).unwrap();
    drop(lines);
    let listening: serde_json::Value = serde_json::from_str(&listening).unwrap();
    let url = format!("http://{}/metrics", listening["metrics"].as_str().unwrap());
    vhost.send_backlog(100);
    until("the lines are counted", || {
        let (_, page) = http("GET", &url, &[], "").unwrap();
        page.lines().filter_map(|line| line.strip_prefix(DROPPED)?.trim().parse().ok()).any(|n: u64| n >= 100)
    });
    signal(child.id(), "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_planned_restart_of_the_consumers_is_no_change_of_state() {
    let (vhost, app) = (Vhost::with("quorum"), App::answering(204));
    vhost.send_backlog(10);
    // What waits for the rate limit is handed back every few seconds, which restarts the consumers.
    let setup = Setup::new(&vhost, &app, json!({"rateLimit": "1/h", "timeout": "1s"}));
    let sidecar = setup.set("broker/consumerTimeout", json!("4s")).ready();
    until("the consumers restart twice", || sidecar.status()["handedBack"].as_u64() >= Some(5));
    assert_eq!(sidecar.count_logs(r#""state":"consuming""#), 1, "{}", sidecar.log_text());
}

#[test]
fn an_absent_app_is_not_given_as_the_reason_for_a_missing_connection() {
    let (vhost, app) = (Vhost::with("classic"), App::stopped(|_| Reply::Status(204)));
    let sidecar = Setup::new(&vhost, &app, json!({})).start();
    until("the state is logged", || sidecar.count_logs(r#""state":"app_away""#) > 0);
    assert_eq!(sidecar.count_logs(r#""state":"disconnected""#), 0, "{}", sidecar.log_text());
}
