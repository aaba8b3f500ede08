//! The consumers of one source queue: one for each lane, or one under a lock if it is ordered.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::channel::{ACK_LINGER, ConsumingChannel, poll_delivery};
use super::delivery::{AckHandle, delivery};
use super::lock::Lock;
use crate::bodies::BodyStore;
use crate::broker::error::{Error, describe};
use crate::broker::topology::source_name;
use crate::broker::transport::{ChannelInbox, Connection, Link};
use crate::config::{Mode, Queue, Target};
use crate::message::{Delivery, Lane};

const CONSUMER_TAG: &str = "backstop";

/// Each has its own channel, so that an error of one does not return the other's messages.
struct LaneConsumer {
    lane: Lane,
    channel: Arc<ConsumingChannel>,
    inbox: ChannelInbox,
    amqp: lapin::Consumer,
}

impl LaneConsumer {
    async fn open(
        connection: &Connection,
        queue: &Queue,
        lane: Lane,
        prefetch: usize,
        bodies: &Arc<BodyStore>,
    ) -> Result<Self, Error> {
        let name = match lane {
            Lane::Source => source_name(queue, connection),
            Lane::Due => queue.names.queue(Target::Due),
        };
        let prefetch = prefetch.try_into().unwrap_or(u16::MAX);
        // The next of a key waits for an ack, and so does a puller, whose window is as small as can be.
        let awaited = queue.order().is_some() || queue.mode == Mode::Pull;
        let (channel, inbox) =
            ConsumingChannel::open(connection, if awaited { 1 } else { usize::from(prefetch) }).await?;
        connection.inboxes.store_bodies(channel.amqp.id(), bodies.clone(), prefetch);
        let amqp = channel.consume(&name, CONSUMER_TAG, prefetch).await?;
        Ok(Self { lane, channel, inbox, amqp })
    }

    fn cancel(&self) {
        let channel = self.channel.clone();
        tokio::spawn(async move {
            if channel.cancel(CONSUMER_TAG).await.is_err() {
                // Closing ends the consumer too, and returns what it held.
                channel.close().await;
            }
        });
    }
}

pub struct Subscription {
    queue: Arc<Queue>,
    /// Those whose deliveries have not ended.
    consumers: Vec<LaneConsumer>,
    cancelling: bool,
    problem: Option<String>,
    lock: Option<Lock>,
    /// The end of an ordered subscription.
    closing: Option<BoxFuture<'static, ()>>,
}

impl Subscription {
    pub async fn open(
        link: &Link,
        queue: Arc<Queue>,
        prefetch: usize,
        bodies: &Arc<BodyStore>,
    ) -> Result<Self, Error> {
        let connection = link.connection()?;
        let lock = match queue.order() {
            Some(_) => Some(Lock::take(connection.clone(), queue.names.lock()).await?),
            None => None,
        };
        let lanes = [Lane::Source].into_iter().chain(queue.has_retry_queues().then_some(Lane::Due));
        let mut subscription =
            Self { queue, consumers: Vec::new(), cancelling: false, problem: None, lock, closing: None };
        for lane in lanes {
            match LaneConsumer::open(&connection, &subscription.queue, lane, prefetch, bodies).await {
                Ok(consumer) => subscription.consumers.push(consumer),
                // There may be deliveries or a lock by now, so it ends in the ordinary way.
                Err(error) => {
                    subscription.fail(error.to_string());
                    break;
                }
            }
        }
        Ok(subscription)
    }

    /// Asks the broker to stop. Deliveries already on their way still arrive, unless they wait
    /// in place: then the channel is closed, which returns all it holds in order.
    pub fn cancel(&mut self) {
        if std::mem::replace(&mut self.cancelling, true) {
            return;
        }
        if self.queue.has_retry_queues() {
            return self.consumers.iter().for_each(LaneConsumer::cancel);
        }
        let (consumer, lock, linger) = (self.consumers.pop(), self.lock.take(), self.problem.is_none());
        let closing = async move {
            if let Some(consumer) = consumer {
                if linger {
                    tokio::time::sleep(ACK_LINGER).await;
                }
                consumer.channel.close().await;
            }
            if let Some(lock) = lock {
                lock.release().await;
            }
        };
        self.closing = Some(closing.boxed());
    }

    fn fail(&mut self, problem: String) {
        if !self.cancelling {
            self.problem = Some(problem);
            self.cancel();
        }
    }

    /// Why it is ending, if not because it was cancelled.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// `None` once both consumers have ended. If one ends by itself, the other is cancelled.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Box<Delivery<AckHandle>>>> {
        let mut index = 0;
        while let Some(LaneConsumer { lane, channel, inbox, amqp }) = self.consumers.get_mut(index) {
            let cause = match poll_delivery(inbox, amqp, cx) {
                Poll::Ready(Ok(raw)) => {
                    return Poll::Ready(Some(Box::new(delivery(raw, self.queue.name(), *lane, channel))));
                }
                Poll::Ready(Err(Some(error))) => describe(&error),
                Poll::Ready(Err(None)) => "the broker cancelled the consumer".to_owned(),
                Poll::Pending => {
                    index += 1;
                    continue;
                }
            };
            let problem = format!("stopped consuming {}: {cause}", amqp.queue());
            // Failing an ordered subscription takes its consumer, so as to close the channel.
            self.fail(problem);
            if index < self.consumers.len() {
                self.consumers.remove(index);
            }
        }
        if let Some(closing) = &mut self.closing {
            std::task::ready!(closing.poll_unpin(cx));
            self.closing = None;
        }
        if self.consumers.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }
}
