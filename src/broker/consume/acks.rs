//! Sends one channel's acks several at a time, which spares both the broker and the sidecar.

mod holding;
mod unacked;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::Channel;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::broker::transport::{Frames, SocketWriter};
pub use holding::HoldingConsumer;
use unacked::{Ack, Unacked};

/// How long a few acks wait for more, if the window is full and so the broker waits for them too.
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// The same while the broker can still deliver, so that the wait holds up nothing.
const LONG_WAIT: Duration = Duration::from_millis(10);

/// With no consumer on a channel, nothing announces its loss.
const CHANNEL_CHECK: Duration = Duration::from_millis(500);

/// Every delivery of the channel is reported here.
pub struct Acks {
    channel: Channel,
    writer: Arc<SocketWriter>,
    window: AtomicUsize,
    pending: Mutex<PendingAcks>,
    flush: Notify,
    sent: Notify,
    /// No ack is sent while this is locked.
    holding: tokio::sync::Mutex<Option<HoldingConsumer>>,
}

#[derive(Default)]
struct PendingAcks {
    unacked: Unacked,
    waiting: Vec<oneshot::Sender<bool>>,
    sending: bool,
}

impl Acks {
    /// Acks wait until they free half of `window`, so with 1 none waits.
    pub fn new(channel: Channel, writer: Arc<SocketWriter>, window: usize) -> Arc<Self> {
        let (pending, flush, sent, holding) = Default::default();
        Arc::new(Self { channel, writer, window: window.into(), pending, flush, sent, holding })
    }

    pub fn set_window(&self, window: usize) {
        self.window.store(window, Ordering::Relaxed);
    }

    fn window(&self) -> usize {
        self.window.load(Ordering::Relaxed)
    }

    /// Holds back every ack while `work` runs, so that a full consumer is sent nothing meanwhile.
    pub async fn withheld_during<T>(&self, work: impl Future<Output = T>) -> T {
        let _locked = self.holding.lock().await;
        work.await
    }

    /// How many deliveries are unacked.
    pub fn held(&self) -> usize {
        let (unsettled, settled) = self.pending.lock().unacked.counts();
        unsettled + settled
    }

    pub fn last_received(&self) -> u64 {
        self.pending.lock().unacked.seen_through()
    }

    /// Resolves once the first delivery is acked, or the channel is gone.
    pub async fn first_is_acked(&self) {
        while self.channel.status().connected() && !self.pending.lock().unacked.is_acked(1) {
            tokio::time::timeout(CHANNEL_CHECK, self.sent.notified()).await.ok();
        }
    }

    /// Runs `consumer` until its messages are acked.
    pub async fn hold_with(&self, consumer: HoldingConsumer) {
        let mut holding = self.holding.lock().await;
        *holding = Some(consumer);
        self.resume_holding(&mut holding).await;
    }

    async fn resume_holding(&self, holding: &mut Option<HoldingConsumer>) {
        let Some(consumer) = holding else { return };
        let holds = self.pending.lock().unacked.holds_any_after(consumer.after);
        if !holds || consumer.start(&self.channel).await.is_err() {
            *holding = None;
        }
    }

    fn max_wait(&self, unacked: &Unacked) -> Option<Duration> {
        let (_, settled) = unacked.counts();
        (2 * settled < self.window()).then_some(if self.is_full(unacked) { SHORT_WAIT } else { LONG_WAIT })
    }

    fn is_full(&self, unacked: &Unacked) -> bool {
        let (unsettled, settled) = unacked.counts();
        unsettled + settled >= self.window()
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
            let mut holding = self.holding.lock().await;
            if let Some(consumer) = &mut *holding
                && consumer.stop(&self.channel).await.is_err()
            {
                *holding = None;
            }
            let (acks, waiting) = {
                let mut pending = self.pending.lock();
                (pending.unacked.take_acks(), std::mem::take(&mut pending.waiting))
            };
            let mut frames = Frames::on(self.channel.id());
            for Ack { tag, multiple } in acks {
                frames.ack(tag, multiple);
            }
            let written = self.writer.insert(frames, || self.channel.status().connected()).await;
            for sender in waiting {
                sender.send(written).ok();
            }
            self.sent.notify_one();
            self.resume_holding(&mut holding).await;
            let mut pending = self.pending.lock();
            pending.sending = !pending.waiting.is_empty();
            if !pending.sending {
                return;
            }
        }
    }
}
