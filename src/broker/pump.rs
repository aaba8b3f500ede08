//! Reads a connection. Subscriptions get their deliveries from here, and the AMQP client gets the rest.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, ReadHalf};
use tokio::sync::mpsc;

use super::shield::{HEARTBEAT, Shield};
use super::siphon::RawDelivery;
use crate::net::Stream;

const READ_BYTES: usize = 64 * 1024;

/// A busy broker sends no heartbeats, and the client would take the connection for dead.
const REASSURE_AFTER: Duration = Duration::from_millis(500);

/// Where each channel's deliveries go. Its prefetch bounds them.
#[derive(Clone, Default)]
pub(super) struct Outlets(Arc<Mutex<HashMap<u16, mpsc::UnboundedSender<RawDelivery>>>>);

impl Outlets {
    fn lock(&self) -> MutexGuard<'_, HashMap<u16, mpsc::UnboundedSender<RawDelivery>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every delivery is here before the client learns of its consumer's end. One that nobody takes
    /// goes back to the broker with its channel.
    pub fn open(&self, channel: u16) -> mpsc::UnboundedReceiver<RawDelivery> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let mut outlets = self.lock();
        outlets.retain(|_, outlet| !outlet.is_closed());
        outlets.insert(channel, sender);
        deliveries
    }
}

pub(super) async fn pump(
    mut stream: ReadHalf<Stream>,
    outlets: Outlets,
    client: mpsc::Sender<io::Result<Bytes>>,
) {
    let (mut shield, mut received, mut last_passed) = (Shield::default(), BytesMut::new(), Instant::now());
    let ended = async {
        loop {
            received.reserve(READ_BYTES);
            if stream.read_buf(&mut received).await? == 0 {
                return Ok(());
            }
            let mut frames = Vec::new();
            shield.translate(&mut received, &mut frames, |channel, raw| {
                outlets.lock().get(&channel).map(|outlet| outlet.send(raw).ok());
            })?;
            if frames.is_empty() && last_passed.elapsed() >= REASSURE_AFTER {
                frames.extend(HEARTBEAT);
            }
            if !frames.is_empty() {
                last_passed = Instant::now();
                client.send(Ok(frames.into())).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
    };
    if let Err(error) = ended.await {
        client.send(Err(error)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outlets_of_ended_consumers_do_not_pile_up() {
        let outlets = Outlets::default();
        let _live = outlets.open(1);
        (2..100).for_each(|channel| drop(outlets.open(channel)));
        let mut kept: Vec<_> = outlets.lock().keys().copied().collect();
        kept.sort_unstable();
        assert_eq!(kept, [1, 99]);
    }
}
