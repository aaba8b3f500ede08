//! Writes copies to one target on one channel, and waits for the broker's word on each.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::broker::error::Error;
use crate::broker::publish::confirm::{
    COPY_DEADLINE, ConfirmError, Confirmed, InFlight, copy_nacked, copy_timed_out,
};
use crate::broker::publish::content::Publishable;
use crate::broker::topology::Topology;
use crate::broker::transport::{Connection, LentChannel};
use crate::config::Target;

/// One queue's writes that are under way. The wait for a confirm takes no permit, so a target that
/// does not answer holds up no other.
pub(super) const MAX_WRITING: u32 = 16;

/// A large write counts as several, so that a deadline does not run out behind other writes.
const BYTES_PER_PERMIT: usize = 1024 * 1024;

pub(super) type Copied = Result<Confirmed, Error>;

pub(super) struct Writer {
    pub connection: Arc<Connection>,
    pub topology: Arc<Topology>,
    pub permits: Arc<Semaphore>,
    pub target: Target,
    pub queue: String,
}

impl Writer {
    /// No other write shares it, so a return or a closed channel fails only this one.
    pub async fn channel(&self) -> Result<LentChannel<'_>, Error> {
        self.connection.lend_channel(Some(&self.queue)).await
    }

    /// A result for each copy.
    pub async fn write(&self, channel: LentChannel<'_>, copies: Vec<Publishable>) -> Vec<Copied> {
        let count = copies.len();
        let result = |proof: Option<_>| proof.ok_or_else(|| copy_nacked(&self.queue));
        match self.proofs(channel, copies).await {
            Ok(proofs) => proofs.into_iter().map(result).collect(),
            Err(error) => (0..count).map(|_| Err(error.clone())).collect(),
        }
    }

    async fn proofs(
        &self,
        channel: LentChannel<'_>,
        copies: Vec<Publishable>,
    ) -> Result<Vec<Option<Confirmed>>, Error> {
        let Self { connection, topology, queue, .. } = self;
        let bytes: usize = copies.iter().map(Publishable::size).sum();
        let permits = u32::try_from(bytes / BYTES_PER_PERMIT).unwrap_or(u32::MAX).clamp(1, MAX_WRITING);
        let permits = self.permits.acquire_many(permits).await.map_err(|_| Error::Disconnected)?;
        let mut publish = std::pin::pin!(async {
            let copies = copies.into_iter().map(|copy| (queue.into(), copy)).collect();
            let in_flight = InFlight::write(channel, &topology.names().exchange(), copies).await?;
            drop(permits);
            in_flight.confirm_each().await
        });
        let proofs = loop {
            let was_blocked = connection.is_blocked();
            match timeout(COPY_DEADLINE, &mut publish).await {
                Ok(proofs) => break proofs,
                // The broker reads the copy when its alarm ends. Another would be a duplicate.
                Err(_) if was_blocked || connection.is_blocked() => {}
                Err(_) => return Err(copy_timed_out(queue)),
            }
        };
        let is_returned = matches!(proofs, Err(ConfirmError::Returned));
        let proofs = proofs.map_err(|error| error.copying_to(queue));
        topology.note_routing(self.target, !is_returned && !matches!(proofs, Err(Error::NotFound(_))));
        proofs
    }
}
