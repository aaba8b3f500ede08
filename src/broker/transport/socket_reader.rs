//! Reads a connection. Each message goes to the inbox of its channel, and lapin gets the rest.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, ReadHalf};
use tokio::sync::mpsc;

use super::decoder::{Decoder, HEARTBEAT, RawDelivery};
use crate::net::Stream;

const READ_BYTES: usize = 64 * 1024;

/// A busy broker sends no heartbeats, and lapin would take the connection for dead.
const HEARTBEAT_AFTER: Duration = Duration::from_millis(500);

/// The deliveries, gets and returns of one channel, which its prefetch or its publishes bound.
///
/// A message is here before lapin sees the method after it, such as a confirm or a consumer's end.
pub type ChannelInbox = mpsc::UnboundedReceiver<RawDelivery>;

/// By channel number.
#[derive(Clone, Default)]
pub struct ChannelInboxes(Arc<Mutex<HashMap<u16, mpsc::UnboundedSender<RawDelivery>>>>);

impl ChannelInboxes {
    /// A delivery that nobody takes goes back to the broker with its channel.
    pub fn open(&self, channel: u16) -> ChannelInbox {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut senders = self.0.lock();
        senders.retain(|_, sender| !sender.is_closed());
        senders.insert(channel, sender);
        inbox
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
            let mut frames = Vec::new();
            decoder.decode(&mut received, &mut frames, |channel, raw| {
                inboxes.0.lock().get(&channel).map(|inbox| inbox.send(raw).ok());
            })?;
            if frames.is_empty() && last_passed.elapsed() >= HEARTBEAT_AFTER {
                frames.extend(HEARTBEAT);
            }
            if !frames.is_empty() {
                last_passed = Instant::now();
                lapin.send(Ok(frames.into())).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
    };
    if let Err(error) = ended.await {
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
        let mut kept: Vec<_> = inboxes.0.lock().keys().copied().collect();
        kept.sort_unstable();
        assert_eq!(kept, [1, 99]);
    }
}
