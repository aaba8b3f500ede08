//! Publishes copies, and knows for certain whether each one reached its queue.

mod chute;
mod pause;
mod waves;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::Connection;
use super::error::{Error, step};
use super::header_frame::{header_room, publishable};
use super::topology::short;
use super::{Link, Topology};
use crate::config::Target;
use crate::message::{Custody, RawMessage};
pub use chute::Chute;
use waves::Waves;

/// Copies in flight for one queue. Each has a channel to itself: with several on one, the client
/// can pin a return on the wrong copy, and the lost one looks confirmed.
const MAX_IN_FLIGHT: u32 = 16;

/// A large copy counts as several, since the client holds a second copy of its body.
const BYTES_PER_SHARE: usize = 1024 * 1024;

const CONFIRM_DEADLINE: Duration = Duration::from_secs(30);

/// Proof that the broker has a routed, persistent copy.
pub struct Confirmed(());

impl Custody for Confirmed {}

pub struct Copier {
    link: Link,
    topology: Arc<Topology>,
    shares: Semaphore,
    waves: Mutex<Waves>,
}

impl Copier {
    pub fn new(link: Link, topology: Arc<Topology>) -> Self {
        let waves = Mutex::new(Waves::new(topology.prefetch()));
        Self { link, topology, shares: Semaphore::new(MAX_IN_FLIGHT as usize), waves }
    }

    /// One try. After a failure the next one declares and binds the target again.
    pub async fn copy(&self, raw: &RawMessage, target: Target) -> Result<Confirmed, Error> {
        self.topology.ensure(target).await?;
        let join_wave = || self.waves.lock().unwrap_or_else(PoisonError::into_inner).join(Instant::now());
        if let Some(at) = matches!(target, Target::Waiting(_)).then(join_wave).flatten() {
            tokio::time::sleep_until(at.into()).await;
        }
        let shares =
            u32::try_from(raw.body.len() / BYTES_PER_SHARE).unwrap_or(u32::MAX).clamp(1, MAX_IN_FLIGHT);
        let _shares = self.shares.acquire_many(shares).await.map_err(|_| Error::Disconnected)?;
        let connection = self.link.connection()?;
        let published = connection.with_channel(|channel| self.publish(&connection, channel, raw, target));
        published.await.inspect_err(|_| self.topology.invalidate(target))
    }

    async fn publish(
        &self,
        connection: &Connection,
        channel: Channel,
        raw: &RawMessage,
        target: Target,
    ) -> Result<Confirmed, Error> {
        let names = self.topology.names();
        let queue = names.queue(target);
        let failed = |why: &str| Error::Failed(format!("cannot copy to {queue}: {why}"));
        if !channel.status().confirm() {
            step("ask for confirms", channel.confirm_select(ConfirmSelectOptions::default())).await?;
        }

        let (properties, body) =
            plain_or_wrapped(connection, raw).ok_or_else(|| failed("its envelope cannot be encoded"))?;
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let mut confirm = std::pin::pin!(async {
            channel
                .basic_publish(short(&names.exchange()), short(&queue), options, &body, properties)
                .await?
                .await
        });
        let confirmation = loop {
            let was_blocked = connection.amqp.status().blocked();
            match timeout(CONFIRM_DEADLINE, &mut confirm).await {
                Ok(confirmation) => break confirmation,
                // The broker reads the copy when its alarm ends. Another would be a duplicate.
                Err(_) if was_blocked || connection.amqp.status().blocked() => {}
                Err(_) => return Err(failed(&format!("no confirm in {CONFIRM_DEADLINE:?}"))),
            }
        };
        match confirmation.map_err(|error| Error::doing(&format!("copy to {queue}"), &error))? {
            Confirmation::Ack(None) => Ok(Confirmed(())),
            Confirmation::Ack(Some(_returned)) => Err(failed("the queue or its binding is gone")),
            _ => Err(failed("the broker refused it; the queue may be full")),
        }
    }
}

fn plain_or_wrapped(connection: &Connection, raw: &RawMessage) -> Option<(BasicProperties, bytes::Bytes)> {
    let room = header_room(connection);
    if let Ok(properties) = publishable(&raw.properties, room) {
        return Some((properties, raw.body.clone()));
    }
    let envelope = raw.wrapped(room);
    Some((publishable(&envelope.properties, usize::MAX).ok()?, envelope.body))
}

#[cfg(test)]
mod tests {
    use lapin::protocol::basic::gen_properties;
    use proptest::prelude::*;

    use super::*;
    use crate::message::{arbitrary, wire};

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn every_copy_can_be_published_unchanged_or_wrapped(message in arbitrary::message()) {
            let copy = message.copy("orders", None);
            prop_assert!(publishable(&copy.wrapped(4000).properties, usize::MAX).is_ok());
            if let Ok(properties) = publishable(&copy.properties, usize::MAX) {
                let written: Vec<u8> = gen_properties(&properties)(Vec::new().into()).unwrap().into_inner().0;
                prop_assert_eq!(wire::decode(written.into()), Some(copy.properties));
            }
        }
    }
}
