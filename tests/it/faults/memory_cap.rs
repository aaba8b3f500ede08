//! A further replica, which is killed whenever it passes a cap on memory, as a container would be.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::ledger::Kind;
use super::rig::{Rig, arguments};
use crate::support::*;

const CAP_KIB: usize = 128 * 1024;

/// Only this replica consumes it. Its backlog is larger than the cap, and within the prefetch.
const LARGE: &str = "large-quorum";
const COUNT: usize = 40;
const BYTES: usize = 4 << 20;

impl Rig {
    pub fn memory_cap(&mut self) {
        self.vhost.declare(LARGE, arguments(LARGE));
        let mut client = self.vhost.connect();
        for number in 0..COUNT {
            let kind = if number % 8 == 0 { Kind::Flaky } else { Kind::Healthy };
            let id = self.load.ledger().issue(kind, None);
            let raw = RawMessage { body: vec![kind as u8; BYTES].into(), ..message(&id.to_string()) };
            client.publish("", LARGE.as_bytes(), [raw]).unwrap();
            self.load.ledger().confirm(id);
        }
        let policy = &self.replicas[0].0.settings["queues"]["quorum"];
        let setup = Setup::between(
            json!(self.vhost.url()),
            &self.app.url(),
            json!({LARGE: policy, "quorum": policy}),
        );

        let (issued, done) = (self.load.change_mix(|_| ()), AtomicBool::new(false));
        let (all_ended, kills) = std::thread::scope(|scope| {
            let capped = scope.spawn(|| run_capped(&setup, &done));
            let all_ended = self.reconcile(issued);
            done.store(true, SeqCst);
            (all_ended, capped.join().unwrap())
        });
        assert!(all_ended && kills == 0, "killed {kills} times: {}", self.load.ledger().report());
        // Nobody is left to consume a duplicate.
        for queue in self.vhost.queues().iter().filter(|queue| queue.starts_with(LARGE)) {
            self.vhost.manage("DELETE", "queues", queue, json!(null));
        }
    }
}

/// Returns how often it was killed. The kernel keeps the peak, so none is missed between two looks.
fn run_capped(setup: &Setup, done: &AtomicBool) -> usize {
    let (mut sidecar, mut kills) = (setup.start(), 0);
    while !done.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(10));
        if sidecar.memory("VmHWM") > CAP_KIB {
            drop(sidecar);
            (sidecar, kills) = (setup.start(), kills + 1);
        }
    }
    sidecar.stop();
    kills
}
