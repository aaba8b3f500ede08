//! A signal stops the console's jobs in good order, in a sidecar and in `backstop console`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::thread::JoinHandle;

use super::*;

/// Few enough that a stopped job still completes its scan, and so keeps the order.
const COUNT: usize = 200;

/// Its DLQ deletes any message that goes back unacked.
fn strict_dlq() -> Vhost {
    Vhost::with("classic").and_queue(DLQ, json!({"x-queue-type": "quorum", "x-delivery-limit": 0}))
}

fn settings(broker_url: String, app: &App) -> Setup {
    Setup::between(json!(broker_url), &app.url(), json!({Q: {}}))
}

/// Paused, so that replays stay in the due queue.
fn paused_sidecar(setup: &Setup) -> Sidecar {
    let sidecar = setup.ready();
    assert_eq!(sidecar.post(&format!("/v1/queues/{Q}/pause"), Json::Null).0, 204);
    sidecar.await_status("state", "paused");
    sidecar
}

struct Console {
    child: Child,
    address: String,
}

impl Console {
    fn start(setup: &Setup) -> Self {
        let mut child =
            setup.command(&["console"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.split('/').nth(2).unwrap().to_owned() }
    }

    fn terminate(&mut self) -> Option<i32> {
        signal(self.child.id(), "TERM");
        eventually("the console exits", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn start_slow_replay(vhost: &Vhost, address: &str) -> JoinHandle<Option<(u16, String)>> {
    fill(vhost, COUNT);
    let url = format!("http://{address}/v1/queues/{Q}/dead-letters/replay");
    let headers = [("content-type", "application/json")];
    let caller = std::thread::spawn(move || http("POST", &url, &headers, r#"{"all": true, "rate": 1}"#));
    until("it replays", || vhost.depth(DUE) > 0);
    caller
}

#[track_caller]
fn assert_stopped_in_good_order(vhost: &Vhost, caller: JoinHandle<Option<(u16, String)>>) {
    assert!(!vhost.queues().contains(&format!("{Q}.dlq-lock")));
    let (replayed, left) = (bodies(&drain(vhost, DUE)), bodies(&drain(vhost, DLQ)));
    assert_eq!([replayed.as_slice(), &left].concat(), numbers(COUNT));
    let (_, answer) = caller.join().unwrap().expect("the answer broke off");
    let events: Vec<Json> = answer.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [.., progress, end] = events.as_slice() else { panic!("{answer}") };
    assert_eq!(progress["tally"]["done"], replayed.len());
    assert_eq!(*end, json!({"end": true, "error": "Backstop is stopping, and has stopped the job"}));
}

#[test]
fn a_sidecar_stops_its_job_and_tells_the_caller() {
    let (vhost, app) = (strict_dlq(), App::answering(204));
    let mut sidecar = paused_sidecar(&settings(vhost.url(), &app));
    let caller = start_slow_replay(&vhost, &sidecar.control_address);
    sidecar.stop();
    assert_stopped_in_good_order(&vhost, caller);
}

#[test]
fn the_console_stops_its_job_and_tells_the_caller() {
    let (vhost, app) = (strict_dlq().and_queue(DUE, json!({})), App::answering(204));
    let mut console = Console::start(&settings(vhost.url(), &app));
    let caller = start_slow_replay(&vhost, &console.address);
    assert_eq!(console.terminate(), Some(0));
    assert_stopped_in_good_order(&vhost, caller);
}

#[test]
fn a_caller_that_reads_nothing_does_not_hold_up_the_stop() {
    let (vhost, app) = (strict_dlq(), App::answering(204));
    // Far more than the socket buffers take.
    let large = |id: &String| RawMessage { body: vec![b'x'; 256 * 1024].into(), ..dead(id) };
    vhost.send_to(DLQ, numbers(60).iter().map(large));
    let mut sidecar = settings(vhost.url(), &app).set("shutdownTimeout", json!("25s")).ready();
    let mut caller = TcpStream::connect(&sidecar.control_address).unwrap();
    let headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 2";
    write!(caller, "POST /v1/queues/{Q}/dead-letters/export HTTP/1.1\r\n{headers}\r\n\r\n{{}}").unwrap();
    until("the answer piles up", || caller.peek(&mut [0; 16 * 1024]).unwrap() == 16 * 1024);
    sidecar.stop();
    let id = |raw: &RawMessage| raw.stamp("x-retry-id");
    assert_eq!(drain(&vhost, DLQ).iter().map(id).collect::<Vec<_>>(), numbers(60));
}

#[test]
fn a_job_that_cannot_reach_the_broker_is_left_at_the_shutdown_timeout() {
    let (vhost, app) = (with_dlq(json!({})), App::answering(204));
    let proxy = Proxy::to(vhost.node.amqp_port());
    let setup = settings(vhost.url_via(proxy.port()), &app).set("shutdownTimeout", json!("1s"));
    let mut console = Console::start(&setup);
    let caller = start_slow_replay(&vhost, &console.address);
    proxy.set(ProxyMode::Silent);
    assert_eq!(console.terminate(), Some(1));
    assert_eq!(caller.join().unwrap(), None);
}
