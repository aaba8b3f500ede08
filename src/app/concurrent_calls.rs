//! The calls in flight and those that broke, across all queues. They share one app, so any of them
//! may have crashed it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use crate::policy::{Breakage, DYING_TIME};

#[derive(Default)]
pub(super) struct ConcurrentCalls {
    in_flight: AtomicUsize,
    /// Recent ones only. Concurrency bounds them, as a broken call keeps its slot until it is judged.
    breaks: Mutex<Vec<Instant>>,
    last_unreachable: Mutex<Option<Instant>>,
}

pub(super) struct RunningCall<'a>(&'a ConcurrentCalls);

impl ConcurrentCalls {
    pub fn start(&self) -> RunningCall<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        RunningCall(self)
    }

    pub fn note_unreachable(&self) {
        *self.last_unreachable.lock() = Some(Instant::now());
    }

    pub fn note_break(&self) -> Instant {
        let (now, mut breaks) = (Instant::now(), self.breaks.lock());
        breaks.retain(|at| now - *at < 10 * DYING_TIME);
        breaks.push(now);
        now
    }

    /// A call that breaks twice is not two calls that broke together.
    pub fn forget_break(&self, at: Instant) {
        self.breaks.lock().retain(|other| *other != at);
    }

    /// For a call that has just broken. Waits to see what breaks with it.
    pub async fn judge_break(&self) -> Breakage {
        let (at, in_flight) = (self.note_break(), self.in_flight.load(Relaxed));
        tokio::time::sleep(DYING_TIME).await;
        // The app may be back already.
        let went_away = *self.last_unreachable.lock() >= Some(at);
        if went_away { Breakage::Crash } else { Breakage::of(at, in_flight, &self.breaks.lock()) }
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
