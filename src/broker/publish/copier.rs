//! Publishes one queue's copies, and knows for certain whether each one reached its target.

mod batching;
mod pause;
mod size_limit;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::confirm::{COPY_DEADLINE, ConfirmError, Confirmed, InFlight, copy_failed};
use super::content::{Publishable, header_room};
use crate::bodies::BodyStore;
use crate::broker::error::Error;
use crate::broker::retention::Retention;
use crate::broker::topology::Topology;
use crate::broker::transport::{Connection, LentChannel, Link};
use crate::config::Target;
use crate::message::{RawMessage, SpooledBody};
use batching::Batching;
use size_limit::SizeLimit;

/// One queue's copies that are being written. The wait for a confirm takes no permit, so a target that
/// does not answer holds up no other.
const MAX_WRITING: u32 = 16;

/// A large copy counts as several, since lapin holds a second copy of its body.
const BYTES_PER_PERMIT: usize = 1024 * 1024;

pub struct Copier {
    link: Link,
    topology: Arc<Topology>,
    retention: Option<Arc<Retention>>,
    permits: Semaphore,
    batching: Mutex<Batching>,
    size_limit: Mutex<SizeLimit>,
}

impl Copier {
    pub fn new(link: Link, topology: Arc<Topology>) -> Self {
        let batching = Mutex::new(Batching::new(topology.prefetch()));
        Self {
            link,
            topology,
            retention: None,
            permits: Semaphore::new(MAX_WRITING as usize),
            batching,
            size_limit: Mutex::default(),
        }
    }

    /// Makes no copy for which its target would drop another.
    pub fn within(self, retention: Arc<Retention>) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// One try. After a failure the next one declares and binds the target again.
    pub async fn copy(
        &self,
        raw: RawMessage,
        spooled: Option<Arc<SpooledBody>>,
        bodies: &BodyStore,
        target: Target,
    ) -> Result<Confirmed, Error> {
        let Some(retention) = &self.retention else {
            return self.copy_admitted(raw, spooled, bodies, target).await;
        };
        let size = body_size(&raw, spooled.as_deref());
        let admission = retention.admit(&self.topology, target, size).await?;
        self.copy_admitted(raw, spooled, bodies, target).await.inspect(|_| admission.confirmed())
    }

    async fn copy_admitted(
        &self,
        mut raw: RawMessage,
        spooled: Option<Arc<SpooledBody>>,
        bodies: &BodyStore,
        target: Target,
    ) -> Result<Confirmed, Error> {
        self.topology.ensure(target).await?;
        let join_batch = || self.batching.lock().join(Instant::now());
        if let Some(at) = target.ttl().is_some().then(join_batch).flatten() {
            tokio::time::sleep_until(at.into()).await;
        }
        let (connection, queue) = (self.link.connection()?, self.topology.names().queue(target));
        // Each has a channel to itself, so that a return or a refusal fails no other.
        let channel = connection.lend_channel(Some(&queue)).await?;
        let size = body_size(&raw, spooled.as_deref());
        if let Err(limit) = self.size_limit.lock().admit(size, Instant::now()) {
            channel.give_back();
            return Err(copy_failed(
                &queue,
                format!("message size {size} is larger than configured max size {limit}"),
            ));
        }
        raw.body = bodies.for_copy(raw.body, spooled).await.map_err(|error| copy_failed(&queue, error))?;
        let copied = self.publish(&connection, channel, &raw, target, &queue).await;
        match &copied {
            Ok(_) => self.size_limit.lock().confirmed(size),
            Err(error) if self.size_limit.lock().refused(&error.to_string(), Instant::now()) => {}
            Err(_) => self.topology.invalidate(target),
        }
        copied
    }

    async fn publish(
        &self,
        connection: &Connection,
        channel: LentChannel<'_>,
        raw: &RawMessage,
        target: Target,
        queue: &str,
    ) -> Result<Confirmed, Error> {
        let permits =
            u32::try_from(raw.body.len() / BYTES_PER_PERMIT).unwrap_or(u32::MAX).clamp(1, MAX_WRITING);
        let permits = self.permits.acquire_many(permits).await.map_err(|_| Error::Disconnected)?;
        let exchange = self.topology.names().exchange();
        let content = Publishable::plain_or_wrapped(raw, header_room(connection))
            .map_err(|why| copy_failed(queue, why))?;
        let mut publish = std::pin::pin!(async {
            let in_flight = InFlight::write(channel, &exchange, vec![(queue.into(), content)]).await?;
            drop(permits);
            in_flight.confirm().await
        });
        loop {
            let was_blocked = connection.is_blocked();
            match timeout(COPY_DEADLINE, &mut publish).await {
                Ok(confirmed) => {
                    self.topology.note_routing(target, !matches!(confirmed, Err(ConfirmError::Returned)));
                    return confirmed.map_err(|error| error.copying_to(queue));
                }
                // The broker reads the copy when its alarm ends. Another would be a duplicate.
                Err(_) if was_blocked || connection.is_blocked() => {}
                Err(_) => return Err(copy_failed(queue, format!("no confirm in {COPY_DEADLINE:?}"))),
            }
        }
    }
}

fn body_size(raw: &RawMessage, spooled: Option<&SpooledBody>) -> usize {
    spooled.map_or(raw.body.len(), SpooledBody::size)
}
