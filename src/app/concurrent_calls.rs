//! Which calls overlap, across all queues. They share one app, so any of them may have crashed it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct ConcurrentCalls {
    started: AtomicU64,
    in_flight: AtomicUsize,
}

pub(super) struct RunningCall<'a> {
    calls: &'a ConcurrentCalls,
    number: u64,
    joined_others: bool,
}

impl ConcurrentCalls {
    pub fn start(&self) -> RunningCall<'_> {
        RunningCall {
            calls: self,
            number: self.started.fetch_add(1, Relaxed) + 1,
            joined_others: self.in_flight.fetch_add(1, Relaxed) > 0,
        }
    }
}

impl RunningCall<'_> {
    pub fn overlapped(self) -> bool {
        self.joined_others || self.calls.started.load(Relaxed) != self.number
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        self.calls.in_flight.fetch_sub(1, Relaxed);
    }
}
