//! Sends one channel's acks several at a time, which spares both the broker and the sidecar.

mod unacked;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use unacked::{Ack, Unacked};

/// How long a few acks wait for more, if the window is full and so the broker waits for them too.
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// The same while the broker can still deliver, so that the wait holds up nothing.
const LONG_WAIT: Duration = Duration::from_millis(10);

/// Every delivery of the channel is reported here.
pub struct Acks {
    channel: Channel,
    window: usize,
    pending: Mutex<PendingAcks>,
    flush: Notify,
}

#[derive(Default)]
struct PendingAcks {
    unacked: Unacked,
    waiting: Vec<oneshot::Sender<bool>>,
    sending: bool,
}

impl Acks {
    /// Acks wait until they free a quarter of `window`, so with 1 none waits.
    pub fn new(channel: Channel, window: usize) -> Arc<Self> {
        Arc::new(Self { channel, window, pending: Mutex::default(), flush: Notify::new() })
    }

    fn max_wait(&self, unacked: &Unacked) -> Option<Duration> {
        let (_, settled) = unacked.counts();
        (4 * settled < self.window).then_some(if self.is_full(unacked) { SHORT_WAIT } else { LONG_WAIT })
    }

    fn is_full(&self, unacked: &Unacked) -> bool {
        let (unsettled, settled) = unacked.counts();
        unsettled + settled >= self.window
    }

    pub fn received(&self, tag: u64) {
        let mut pending = self.pending.lock();
        pending.unacked.received(tag);
        if self.is_full(&pending.unacked) && !pending.waiting.is_empty() {
            self.flush.notify_waiters();
        }
    }

    /// Returns whether the ack was written.
    pub async fn ack(self: &Arc<Self>, tag: u64) -> bool {
        let (sender, sent) = oneshot::channel();
        {
            let mut pending = self.pending.lock();
            pending.unacked.settle(tag);
            pending.waiting.push(sender);
            if !std::mem::replace(&mut pending.sending, true) {
                tokio::spawn(self.clone().send_all());
            } else if self.max_wait(&pending.unacked).is_none() {
                self.flush.notify_waiters();
            }
        }
        sent.await.unwrap_or(false)
    }

    async fn send_all(self: Arc<Self>) {
        loop {
            let flush = self.flush.notified();
            let max_wait = self.max_wait(&self.pending.lock().unacked);
            if let Some(max_wait) = max_wait {
                tokio::time::timeout(max_wait, flush).await.ok();
            }
            let (acks, waiting) = {
                let mut pending = self.pending.lock();
                (pending.unacked.take_acks(), std::mem::take(&mut pending.waiting))
            };
            let send = |Ack { tag, multiple }| self.channel.basic_ack(tag, BasicAckOptions { multiple });
            let written = try_join_all(acks.into_iter().map(send)).await.is_ok();
            for sender in waiting {
                sender.send(written).ok();
            }
            let mut pending = self.pending.lock();
            pending.sending = !pending.waiting.is_empty();
            if !pending.sending {
                return;
            }
        }
    }
}
