//! Reads a connection. Each message or confirm goes to its channel, and lapin gets the rest.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use lapin::{ConnectionState, ErrorKind};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, ReadHalf};
use tokio::sync::mpsc;
use tokio::time::{timeout, timeout_at};

use super::decoder::{Decoder, HEARTBEAT, PublishEvent, RawDelivery, Rest};
use crate::bodies::BodyStore;
use crate::net::Stream;

const READ_BYTES: usize = 64 * 1024;

/// A busy broker sends no heartbeats, and lapin would take the connection for dead.
const HEARTBEAT_AFTER: Duration = Duration::from_millis(500);

/// The deliveries and gets of one channel, which its prefetch bounds.
///
/// A message is here before lapin sees the method after it, such as a consumer's end.
pub type ChannelInbox = mpsc::UnboundedReceiver<RawDelivery>;

/// Those of one channel, which its publishes bound.
pub type PublishEvents = mpsc::UnboundedReceiver<PublishEvent>;

#[derive(Clone, Default)]
pub struct ChannelInboxes {
    /// By channel number.
    receivers: Arc<Mutex<BTreeMap<u16, Receiver>>>,
    publishers: Arc<Mutex<BTreeMap<u16, mpsc::UnboundedSender<PublishEvent>>>>,
    /// How many reads of the socket have ended within a message.
    partial_reads: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Receiver {
    inbox: mpsc::UnboundedSender<RawDelivery>,
    /// With whether a body must be kept even over the budget. Without it, bodies stay in memory.
    store: Option<(Arc<BodyStore>, bool)>,
}

impl Receiver {
    fn keeps(&self, raw: &mut RawDelivery) -> bool {
        self.store.as_ref().is_none_or(|(store, _)| store.keep(&mut raw.body))
    }

    async fn keep_or_spool(self, mut raw: RawDelivery) {
        if let Some((store, must_keep)) = &self.store
            && !store.keep(&mut raw.body)
        {
            raw.placement = store.spool(&mut raw.body, &raw.properties, *must_keep).await;
        }
        self.inbox.send(raw).ok();
    }
}

impl ChannelInboxes {
    /// A delivery that nobody takes goes back to the broker with its channel.
    pub fn open(&self, channel: u16) -> ChannelInbox {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut receivers = self.receivers.lock();
        receivers.retain(|_, receiver| !receiver.inbox.is_closed());
        receivers.insert(channel, Receiver { inbox: sender, store: None });
        inbox
    }

    pub fn open_for_publishing(&self, channel: u16) -> PublishEvents {
        let (sender, events) = mpsc::unbounded_channel();
        self.receivers.lock().remove(&channel);
        let mut publishers = self.publishers.lock();
        publishers.retain(|_, publisher| !publisher.is_closed());
        publishers.insert(channel, sender);
        events
    }

    /// Channel 0 stands for all.
    fn announce(&self, channel: u16, event: PublishEvent) {
        let channels = if channel == 0 { 0..=u16::MAX } else { channel..=channel };
        self.publishers.lock().range(channels).for_each(|(_, publisher)| drop(publisher.send(event.clone())));
    }

    /// Has the bodies of an open channel's deliveries kept within the store's budget.
    /// `must_keep` is as for [`BodyStore::spool`].
    pub fn store_bodies(&self, channel: u16, store: Arc<BodyStore>, must_keep: bool) {
        self.receivers.lock().entry(channel).and_modify(|receiver| receiver.store = Some((store, must_keep)));
    }

    /// Like a timeout, but it starts again if part of a message has arrived meanwhile. So it is only for a
    /// connection that gets a bounded number of messages.
    pub async fn unless_silent<T>(&self, silence: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let before = self.partial_reads.load(Relaxed);
            let done = timeout(silence, &mut work).await.ok();
            if done.is_some() || self.partial_reads.load(Relaxed) == before {
                return done;
            }
        }
    }
}

/// Ends when the socket is shut down, which dropping its connection does.
pub async fn read(
    mut stream: ReadHalf<Stream>,
    inboxes: ChannelInboxes,
    lapin: mpsc::Sender<io::Result<Bytes>>,
) {
    let (mut decoder, mut received, mut last_passed) = (Decoder::default(), BytesMut::new(), Instant::now());
    let ended = async {
        loop {
            received.reserve(READ_BYTES);
            if stream.read_buf(&mut received).await? == 0 {
                return Ok(());
            }
            let (mut rest, mut delayed) = (Rest::default(), Vec::new());
            decoder.decode(&mut received, &mut rest, |channel, mut raw| {
                match inboxes.receivers.lock().get(&channel) {
                    Some(receiver) if delayed.is_empty() && receiver.keeps(&mut raw) => {
                        drop(receiver.inbox.send(raw))
                    }
                    // None may overtake a message that waits for the spool.
                    Some(receiver) => delayed.push((receiver.clone(), raw)),
                    None => {}
                }
            })?;
            let Rest { for_lapin: mut frames, events } = rest;
            events.into_iter().for_each(|(channel, event)| inboxes.announce(channel, event));
            if decoder.is_within_a_message() {
                inboxes.partial_reads.fetch_add(1, Relaxed);
            }
            for (receiver, raw) in delayed {
                let mut delivering = pin!(receiver.keep_or_spool(raw));
                while timeout_at((last_passed + HEARTBEAT_AFTER).into(), &mut delivering).await.is_err() {
                    last_passed = Instant::now();
                    lapin.try_send(Ok(Bytes::from_static(&HEARTBEAT))).ok();
                }
            }
            if frames.is_empty() && last_passed.elapsed() >= HEARTBEAT_AFTER {
                frames.extend(HEARTBEAT);
            }
            if !frames.is_empty() {
                last_passed = Instant::now();
                lapin.send(Ok(frames.into())).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
    };
    let ended: io::Result<()> = ended.await;
    let why = match &ended {
        Ok(()) => ErrorKind::InvalidConnectionState(ConnectionState::Closed).into(),
        Err(error) => io::Error::new(error.kind(), error.to_string()).into(),
    };
    inboxes.announce(0, PublishEvent::Closed(why));
    if let Err(error) = ended {
        lapin.send(Err(error)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inboxes_of_closed_channels_do_not_pile_up() {
        let inboxes = ChannelInboxes::default();
        let _live = inboxes.open(1);
        (2..100).for_each(|channel| drop(inboxes.open(channel)));
        let kept: Vec<_> = inboxes.receivers.lock().keys().copied().collect();
        assert_eq!(kept, [1, 99]);
    }
}
