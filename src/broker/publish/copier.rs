//! Publishes one queue's copies, and knows for certain whether each one reached its target.

mod pause;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::confirm::copy_failed;
use super::content::{Publishable, header_room};
use super::groups::{Groups, Members};
use super::size_limit::SizeLimit;
use crate::bodies::{BodyStore, SMALL_BYTES};
use crate::broker::error::Error;
use crate::broker::retention::Retention;
use crate::broker::topology::Topology;
use crate::broker::transport::Link;
use crate::config::Target;
use crate::message::{RawMessage, SpooledBody};
use crate::queue::CopyTry;
use writer::{Copied, MAX_WRITING, Writer};

/// For each message that the prefetch allows.
const WAIT_PER_MESSAGE: Duration = Duration::from_micros(80);
const MAX_WAIT: Duration = Duration::from_millis(8);
/// No timer is finer.
const MIN_WAIT: Duration = Duration::from_millis(1);

/// It is an error if the copy was never sent, which says nothing about its target.
type Sent = Result<Copied, Error>;

pub struct Copier {
    link: Link,
    topology: Arc<Topology>,
    retention: Option<Arc<Retention>>,
    permits: Arc<Semaphore>,
    groups: Groups<Target, Publishable, Sent>,
    size_limit: Mutex<SizeLimit>,
}

impl Copier {
    pub fn new(link: Link, topology: Arc<Topology>) -> Self {
        Self {
            link,
            topology,
            retention: None,
            permits: Arc::new(Semaphore::new(MAX_WRITING as usize)),
            groups: Groups::default(),
            size_limit: Mutex::default(),
        }
    }

    /// Makes no copy for which its target would drop another.
    pub fn within(self, retention: Arc<Retention>) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// One try. After a failure the next one declares and binds the target again.
    pub async fn copy(&self, copy: CopyTry, bodies: &BodyStore) -> Copied {
        let Some(retention) = &self.retention else { return self.copy_admitted(copy, bodies).await };
        let admission = retention.admit(&self.topology, copy.target, body_size(&copy)).await?;
        self.copy_admitted(copy, bodies).await.inspect(|_| admission.confirmed())
    }

    async fn copy_admitted(&self, copy: CopyTry, bodies: &BodyStore) -> Copied {
        let (size, CopyTry { raw, spooled, target, is_first_try }) = (body_size(&copy), copy);
        self.topology.ensure(target).await?;
        let writer = Writer {
            connection: self.link.connection()?,
            topology: self.topology.clone(),
            permits: self.permits.clone(),
            target,
            queue: self.topology.names().queue(target),
        };
        // A copy that makes the broker close the channel takes its group with it. So one that could be too
        // large goes alone, and so does one that has failed.
        let may_share = is_first_try
            && spooled.is_none()
            && size <= SMALL_BYTES
            && self.size_limit.lock().is_known_to_fit(size);
        let content = may_share.then(|| publishable(&raw, &writer)).transpose()?;
        let copied = match content.filter(|content| content.size() <= SMALL_BYTES) {
            Some(content) => {
                let sent = self.groups.join(target, content, |members| write_group(writer, members)).await;
                sent.unwrap_or(Err(Error::Disconnected))?
            }
            None => self.write_alone(&writer, raw, spooled, size, bodies).await?,
        };
        match &copied {
            Ok(_) => self.size_limit.lock().confirmed(size),
            Err(error) if self.size_limit.lock().refused(&error.to_string(), Instant::now()) => {}
            Err(_) => self.topology.invalidate(target),
        }
        copied
    }

    async fn write_alone(
        &self,
        writer: &Writer,
        mut raw: RawMessage,
        spooled: Option<Arc<SpooledBody>>,
        size: usize,
        bodies: &BodyStore,
    ) -> Sent {
        let (channel, queue) = (writer.channel().await?, &writer.queue);
        if let Err(limit) = self.size_limit.lock().admit(size, Instant::now()) {
            channel.give_back();
            let why = format!("message size {size} is larger than configured max size {limit}");
            return Err(copy_failed(queue, why));
        }
        raw.body = bodies.for_copy(raw.body, spooled).await.map_err(|error| copy_failed(queue, error))?;
        let mut results = writer.write(channel, vec![publishable(&raw, writer)?]).await;
        results.pop().ok_or(Error::Disconnected)
    }
}

/// How long a group may grow while the one ahead of it is unconfirmed. Its messages count against the
/// prefetch meanwhile, so with a small prefetch none waits.
fn longest_wait(prefetch: usize) -> Option<Duration> {
    Some(WAIT_PER_MESSAGE.saturating_mul(prefetch as u32).min(MAX_WAIT)).filter(|wait| *wait >= MIN_WAIT)
}

async fn write_group(writer: Writer, members: Members<Publishable, Sent>) {
    if let Some(limit) = longest_wait(writer.topology.prefetch()) {
        members.wait_for_group_ahead(limit).await;
    }
    members.wait_for_ready_members().await;
    let channel = writer.channel().await;
    let (copies, senders): (Vec<_>, Vec<_>) = members.close().into_iter().unzip();
    let results = match channel {
        Ok(channel) => writer.write(channel, copies).await.into_iter().map(Ok).collect(),
        Err(error) => Vec::from_iter(copies.iter().map(|_| Err(error.clone()))),
    };
    senders.into_iter().zip(results).for_each(|(sender, result)| drop(sender.send(result)));
}

fn publishable(raw: &RawMessage, writer: &Writer) -> Result<Publishable, Error> {
    Publishable::plain_or_wrapped(raw, header_room(&writer.connection))
        .map_err(|why| copy_failed(&writer.queue, why))
}

fn body_size(copy: &CopyTry) -> usize {
    copy.spooled.as_deref().map_or(copy.raw.body.len(), SpooledBody::size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_the_prefetch_up_to_a_bound() {
        let millis = |prefetch| longest_wait(prefetch).map(|wait| wait.as_millis());
        assert_eq!([1, 12, 25, 100, 65_535].map(millis), [None, None, Some(2), Some(8), Some(8)]);
    }
}
