//! The consumers of one source queue: one for each lane, or one under a lock if it is ordered.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::FieldTable;
use tokio::sync::mpsc;
use tokio::task::unconstrained;

use super::acks::Acks;
use super::connection::Connection;
use super::error::{Error, describe, step};
use super::lock::Lock;
use super::siphon::{CONSUMER_TAG, RawDelivery};
use super::topology::{short, source_name};
use super::{Delivery, Link};
use crate::config::{Mode, Queue, Target};
use crate::message::Lane;

/// An ack has no answer, and a channel may still be holding some for a busy quorum queue. This
/// pause before closing it is a precaution against those messages being delivered again.
pub(super) const ACK_LINGER: Duration = Duration::from_millis(250);

/// Closes once its consumer and all its ack handles are gone.
pub(super) struct SharedChannel(pub(super) Channel, pub(super) u64);

impl SharedChannel {
    pub fn new(channel: Channel) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self(channel, NEXT_ID.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Drop for SharedChannel {
    fn drop(&mut self) {
        let channel = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(ACK_LINGER).await;
                drop(channel);
            });
        }
    }
}

/// Each has its own channel, so that an error of one does not return the other's messages.
struct Consumer {
    lane: Lane,
    channel: Arc<SharedChannel>,
    acks: Arc<Acks>,
    deliveries: mpsc::UnboundedReceiver<RawDelivery>,
    /// It gets no deliveries, but learns of their end.
    end: lapin::Consumer,
}

impl Consumer {
    async fn open(
        connection: &Connection,
        queue: &Queue,
        lane: Lane,
        prefetch: usize,
    ) -> Result<Self, Error> {
        let name = match lane {
            Lane::Source => source_name(queue, connection),
            Lane::Due => queue.names.queue(Target::Due),
        };
        let channel = connection.open_channel().await?;
        let prefetch = prefetch.try_into().unwrap_or(u16::MAX);
        step("set prefetch", channel.basic_qos(prefetch, BasicQosOptions { global: false })).await?;
        let deliveries = connection.outlets.open(channel.id());
        let end = consume(&channel, &name, CONSUMER_TAG).await?;
        // The next of a key waits for an ack, and so does a puller, whose window is as small as can be.
        let awaited = queue.order().is_some() || queue.mode == Mode::Pull;
        let acks = Acks::new(channel.clone(), if awaited { 1 } else { prefetch.into() });
        Ok(Self { lane, acks, channel: SharedChannel::new(channel), deliveries, end })
    }

    fn cancel(&self) {
        let channel = self.channel.0.clone();
        tokio::spawn(async move {
            let cancel = channel.basic_cancel(short(CONSUMER_TAG), BasicCancelOptions::default());
            if step("cancel a consumer", cancel).await.is_err() {
                // Closing ends the consumer too, and returns what it held.
                close(&channel).await;
            }
        });
    }
}

/// The request outlives its deadline and its caller. Dropped before the answer, it would leave a
/// consumer that holds messages and that nobody can cancel.
pub(super) async fn consume(channel: &Channel, queue: &str, tag: &str) -> Result<lapin::Consumer, Error> {
    let (channel, name, tag) = (channel.clone(), short(queue), short(tag));
    let request = tokio::spawn(async move {
        channel.basic_consume(name, tag, BasicConsumeOptions::default(), FieldTable::default()).await
    });
    step(&format!("consume {queue}"), async { request.await.map_err(std::io::Error::other)? }).await
}

async fn close(channel: &Channel) {
    step("close a channel", channel.close(REPLY_SUCCESS, "done".into())).await.ok();
}

pub struct Subscription {
    queue: Arc<Queue>,
    /// Those whose deliveries have not ended.
    consumers: Vec<Consumer>,
    cancelling: bool,
    problem: Option<String>,
    lock: Option<Lock>,
    /// The end of an ordered subscription.
    closing: Option<BoxFuture<'static, ()>>,
}

impl Subscription {
    pub async fn open(link: &Link, queue: Arc<Queue>, prefetch: usize) -> Result<Self, Error> {
        let connection = link.connection()?;
        let lock = match queue.order() {
            Some(_) => Some(Lock::take(connection.clone(), queue.names.lock()).await?),
            None => None,
        };
        let lanes = [Lane::Source].into_iter().chain(queue.has_retry_queues().then_some(Lane::Due));
        let mut subscription =
            Self { queue, consumers: Vec::new(), cancelling: false, problem: None, lock, closing: None };
        for lane in lanes {
            match Consumer::open(&connection, &subscription.queue, lane, prefetch).await {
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
        if !self.queue.limits.in_place {
            return self.consumers.iter().for_each(Consumer::cancel);
        }
        let (consumer, lock, linger) = (self.consumers.pop(), self.lock.take(), self.problem.is_none());
        let closing = async move {
            if let Some(consumer) = consumer {
                if linger {
                    tokio::time::sleep(ACK_LINGER).await;
                }
                close(&consumer.channel.0).await;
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
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Box<Delivery>>> {
        let mut index = 0;
        while let Some(Consumer { lane, channel, acks, deliveries, end }) = self.consumers.get_mut(index) {
            // With its budget spent, Tokio would report none, and `end` could overtake them.
            if let Poll::Ready(Some(raw)) = pin!(unconstrained(deliveries.recv())).poll(cx) {
                return Poll::Ready(Some(Box::new(Delivery::new(
                    raw,
                    self.queue.name(),
                    *lane,
                    channel,
                    acks,
                ))));
            }
            let cause = match end.poll_next_unpin(cx) {
                Poll::Pending => {
                    index += 1;
                    continue;
                }
                Poll::Ready(Some(Err(error))) => describe(&error),
                Poll::Ready(_) => "the broker cancelled the consumer".to_owned(),
            };
            let problem = format!("stopped consuming {}: {cause}", end.queue());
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
