//! What the app's process does with messages: in calls, in batches, on leases, and by pulling.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value as Json, json};

use super::ledger::Kind;
use crate::support::{Reply, Request};

/// Seconds. A flaky message's first lease is left to run out.
const LEASE: u8 = 2;

pub struct Handler {
    pub record: File,
    /// While this exists, each piece of work takes a second.
    pub slow_file: PathBuf,
    pub control: ureq::Agent,
}

struct Work {
    id: String,
    retry_count: u64,
    status: u16,
    receipt: String,
}

impl Work {
    fn new(id: &str, retry_count: u64, body: &[u8], receipt: &str) -> Self {
        let status = match body[0] {
            kind if kind == Kind::Rejected as u8 => 422,
            kind if kind == Kind::Hopeless as u8 => 500,
            kind if kind == Kind::Flaky as u8 && retry_count < 2 => 503,
            _ => 200,
        };
        Self { id: id.to_owned(), retry_count, status, receipt: receipt.to_owned() }
    }

    fn from_json(messages: &Json) -> Vec<Self> {
        let one = |message: &Json| {
            let text = |field: &str| message[field].as_str().unwrap();
            Self::new(
                text("id"),
                message["retryCount"].as_u64().unwrap(),
                text("body").as_bytes(),
                text("receipt"),
            )
        };
        messages.as_array().into_iter().flatten().map(one).collect()
    }

    fn verb(&self) -> &str {
        match self.status {
            200 => "ack",
            422 => "dead-letter",
            _ => "retry",
        }
    }
}

impl Handler {
    pub fn answer(self: &Arc<Self>, call: &Request) -> Reply {
        let queue = call.header("backstop-queue").unwrap();
        if queue.starts_with("batch-") {
            return self.batch(call);
        }
        let receipt = call.header("backstop-receipt").unwrap();
        let work = [Work::new(call.id(), call.retry_count(), &call.body, receipt)];
        if queue.starts_with("lease-") {
            // Each replica calls the path of its own control port.
            let (handler, port) = (self.clone(), call.path[1..].to_owned());
            std::thread::spawn(move || handler.finish_leases(&port, &work));
            return Reply::Full(202, format!("Backstop-Lease: {LEASE}\r\n"), Vec::new());
        }
        self.perform(&work);
        Reply::Status(work[0].status)
    }

    /// A hopeless or rejected message fails its whole batch, and a flaky one only itself.
    fn batch(&self, call: &Request) -> Reply {
        let mut batch = Work::from_json(&serde_json::from_slice(&call.body).unwrap());
        let whole = batch.iter().map(|work| work.status).find(|status| [422, 500].contains(status));
        batch.iter_mut().for_each(|work| work.status = whole.unwrap_or(work.status));
        self.perform(&batch);
        let results =
            batch.iter().enumerate().map(|(index, work)| json!({"index": index, "action": work.verb()}));
        let body = json!({"results": results.collect::<Vec<_>>()}).to_string();
        Reply::Full(whole.unwrap_or(200), String::new(), body.into())
    }

    pub fn pull(&self, port: &str, queue: &str) -> ! {
        loop {
            let url = format!("http://127.0.0.1:{port}/v1/queues/{queue}/receive");
            let answer =
                self.control.post(url).send(json!({"max": 8, "wait": 1, "lease": LEASE}).to_string());
            let answer = answer.ok().filter(|answer| answer.status().is_success());
            match answer.and_then(|mut answer| answer.body_mut().read_to_vec().ok()) {
                Some(body) => {
                    let answer: Json = serde_json::from_slice(&body).unwrap();
                    self.finish_leases(port, &Work::from_json(&answer["messages"]));
                }
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }

    fn finish_leases(&self, port: &str, leased: &[Work]) {
        self.perform(leased);
        for work in leased.iter().filter(|work| (work.status, work.retry_count) != (503, 0)) {
            let url = format!("http://127.0.0.1:{port}/v1/leases/{}/{}", work.receipt, work.verb());
            // If the sidecar is gone or the receipt is stale, the message comes again.
            self.control.post(url).send_empty().ok();
        }
    }

    fn perform(&self, all: &[Work]) {
        if self.slow_file.exists() {
            std::thread::sleep(Duration::from_secs(1));
        }
        let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
        let lines =
            all.iter().map(|work| format!("{} {} {} {now}\n", work.id, work.retry_count, work.status));
        (&self.record).write_all(lines.collect::<String>().as_bytes()).unwrap();
    }
}
