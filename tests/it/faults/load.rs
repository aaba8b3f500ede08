//! A producer that never stops: a burst up to each new target, and a trickle between.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::ledger::{KEYS, Kind, Ledger};
use super::rig::is_ordered;
use crate::support::{Client, RawMessage, RawMessageExt, Value, message};

/// What the producer sends. It holds the lock from a batch's first message to its last confirm.
pub struct Mix {
    pub queues: Vec<&'static str>,
    pub only_healthy: bool,
    /// Half of this queue's messages are hopeless.
    pub failing: Option<&'static str>,
}

pub struct Load(Arc<Shared>);

struct Shared {
    ledger: Mutex<Ledger>,
    mix: Mutex<Mix>,
    target: AtomicUsize,
    stopped: AtomicBool,
}

impl Load {
    pub fn start(
        ports: Vec<u16>,
        vhost: String,
        queues: Vec<&'static str>,
        mut random: fastrand::Rng,
    ) -> Self {
        let mix = Mutex::new(Mix { queues, only_healthy: false, failing: None });
        let shared =
            Arc::new(Shared { ledger: Mutex::default(), mix, target: 0.into(), stopped: false.into() });
        let load = Self(shared.clone());
        std::thread::spawn(move || {
            let mut client = None;
            while !shared.stopped.load(SeqCst) {
                let behind = shared.ledger.lock().unwrap().confirmed < shared.target.load(SeqCst);
                client = client.or_else(|| Client::connect(*random.choice(&ports).unwrap(), &vhost).ok());
                client
                    .take_if(|client| !shared.send_batch(client, if behind { 200 } else { 10 }, &mut random));
                std::thread::sleep(Duration::from_millis(if behind && client.is_some() { 5 } else { 50 }));
            }
        });
        load
    }

    pub fn raise_to(&self, confirmed: usize) {
        self.0.target.fetch_max(confirmed, SeqCst);
    }

    pub fn is_on_target(&self) -> bool {
        self.ledger().confirmed >= self.0.target.load(SeqCst)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock().unwrap()
    }

    /// Returns how many ids had been issued by then, all of which have had their confirm or never will.
    pub fn change_mix(&self, change: impl FnOnce(&mut Mix)) -> usize {
        let mut mix = self.0.mix.lock().unwrap();
        change(&mut mix);
        self.ledger().issued()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
    }
}

impl Shared {
    /// Returns whether the connection is still good.
    fn send_batch(&self, client: &mut Client, size: usize, random: &mut fastrand::Rng) -> bool {
        let mix = self.mix.lock().unwrap();
        let Some(queue) = random.choice(&mix.queues) else { return true };
        let issue = |_| {
            let kind = match random.u8(..200) {
                _ if mix.only_healthy => Kind::Healthy,
                0 => Kind::Hopeless,
                100.. if mix.failing == Some(*queue) => Kind::Hopeless,
                1..=2 => Kind::Rejected,
                3..=6 => Kind::Flaky,
                _ => Kind::Healthy,
            };
            let id = self.ledger.lock().unwrap().issue(kind, is_ordered(queue).then_some(*queue));
            let raw = RawMessage { body: vec![kind as u8; 256].into(), ..message(&id.to_string()) };
            (id, raw.with_header("key", Value::U8((id % KEYS) as u8)))
        };
        let (ids, messages): (Vec<_>, Vec<_>) = (0..size).map(issue).unzip();
        let confirmed = client.publish("", queue.as_bytes(), messages).is_ok();
        if confirmed {
            let mut ledger = self.ledger.lock().unwrap();
            ids.into_iter().for_each(|id| ledger.confirm(id));
        }
        confirmed
    }
}
