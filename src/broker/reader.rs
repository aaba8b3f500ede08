//! Takes messages from any queue, never more than were asked for.
//!
//! Whatever is taken and not acked goes back when the reader and its ack handles are gone, and that
//! counts towards a quorum queue's delivery limit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicCancelOptions, BasicGetOptions, BasicQosOptions};
use tokio::time::timeout;

use super::error::{Error, step};
use super::subscription::{SharedChannel, consume};
use super::topology::short;
use super::{Link, Taken};

/// A queue that sends nothing for this long has nothing more.
const SILENCE: Duration = Duration::from_secs(3);

pub struct Reader {
    queue: String,
    channel: Arc<SharedChannel>,
    /// Oldest first.
    consumers: Vec<lapin::Consumer>,
}

impl Reader {
    pub async fn open(link: &Link, queue: &str) -> Result<Self, Error> {
        let channel = SharedChannel::new(link.connection()?.open_channel().await?);
        Ok(Self { queue: queue.to_owned(), channel, consumers: Vec::new() })
    }

    /// The next message, if one is ready. It makes no consumer, so it suits a TTL queue.
    pub async fn get(&self) -> Result<Option<Taken>, Error> {
        let get = self.channel.0.basic_get(short(&self.queue), BasicGetOptions { no_ack: false });
        let got = step(&format!("read {}", self.queue), get).await?;
        Ok(got.map(|got| Taken::new(got.delivery, self.channel.clone())))
    }

    /// Starts a consumer for a batch of `count`, and ends the one before it. Each ack would earn
    /// a consumer another message, so ack a batch only after the next `ask`, or after [`Self::stop`].
    pub async fn ask(&mut self, count: u16) -> Result<(), Error> {
        let channel = &self.channel.0;
        step("set prefetch", channel.basic_qos(count.max(1), BasicQosOptions { global: false })).await?;
        let consumer = consume(channel, &self.queue, "").await?;
        self.cancel_newest().await?;
        self.consumers.push(consumer);
        Ok(())
    }

    /// Up to `count` of the messages that were asked for; fewer if the queue runs dry.
    pub async fn receive(&mut self, count: u16) -> Result<Vec<Taken>, Error> {
        let Some(mut newest) = self.consumers.pop() else { return Ok(Vec::new()) };
        let mut batch = self.stragglers();
        let mut received = 0;
        while received < count {
            let Ok(Some(raw)) = timeout(SILENCE, newest.next()).await else { break };
            let raw = raw.map_err(|error| Error::doing(&format!("read {}", self.queue), &error))?;
            batch.push(Taken::new(raw, self.channel.clone()));
            received += 1;
        }
        self.consumers.push(newest);
        Ok(batch)
    }

    /// Ends the consumer, and returns what it was sent and [`Self::receive`] has not given out.
    pub async fn stop(&mut self) -> Result<Vec<Taken>, Error> {
        self.cancel_newest().await?;
        Ok(self.stragglers())
    }

    async fn cancel_newest(&self) -> Result<(), Error> {
        let Some(consumer) = self.consumers.last() else { return Ok(()) };
        step("cancel a consumer", self.channel.0.basic_cancel(consumer.tag(), BasicCancelOptions::default()))
            .await
    }

    /// What reached cancelled consumers before their end.
    fn stragglers(&mut self) -> Vec<Taken> {
        let mut late = Vec::new();
        for mut consumer in self.consumers.drain(..) {
            while let Some(Some(Ok(raw))) = consumer.next().now_or_never() {
                late.push(Taken::new(raw, self.channel.clone()));
            }
        }
        late
    }
}
