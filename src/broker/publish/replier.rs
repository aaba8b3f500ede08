//! Publishes replies. Producers choose where those go, so they share no connection with copies.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::groups::{Groups, Members};
use super::publisher::{PublishError, PublishRefusal, Published, Publisher, is_direct_reply};
use crate::bodies::SMALL_BYTES;
use crate::config;
use crate::message::Outgoing;

/// It connects for the first reply.
pub struct Replier {
    config: Arc<config::Broker>,
    publisher: OnceLock<Arc<Publisher>>,
    /// By address, so that a return is the answer to the whole group.
    groups: Groups<String, Outgoing, Published>,
    largest_confirmed: AtomicUsize,
}

impl Replier {
    pub fn new(config: Arc<config::Broker>) -> Self {
        Self { config, publisher: OnceLock::new(), groups: Groups::default(), largest_confirmed: 0.into() }
    }

    pub async fn publish(&self, reply: &Outgoing) -> Published {
        let publisher = self.publisher.get_or_init(|| Publisher::connect(&self.config).into());
        let (size, mut published) = (reply.raw.body.len(), None);
        // One that is too large for the broker would close the channel under the others.
        if size <= self.largest_confirmed.load(Relaxed).min(SMALL_BYTES) {
            let work = |members| publish_group(publisher.clone(), members);
            published = self.groups.join(reply.routing_key.clone(), reply.clone(), work).await;
        }
        let published = match published {
            Some(published) => published,
            None => publisher.publish(reply).await,
        };
        match published {
            // Older brokers return a direct reply although they have delivered it.
            Err(PublishError::Refused(PublishRefusal::Unroutable, _)) if is_direct_reply(reply) => Ok(()),
            published => published.inspect(|()| _ = self.largest_confirmed.fetch_max(size, Relaxed)),
        }
    }

    pub async fn close(&self) {
        if let Some(publisher) = self.publisher.get() {
            publisher.close().await;
        }
    }
}

/// A member that gets no result publishes by itself.
async fn publish_group(publisher: Arc<Publisher>, members: Members<Outgoing, Published>) {
    // Only those that are ready join. Callers wait for replies, so none waits for the group ahead.
    tokio::task::yield_now().await;
    let (replies, senders): (Vec<_>, Vec<_>) = members.close().into_iter().unzip();
    let results = match publisher.publish_together(&replies).await {
        Ok(results) => results,
        // Any one of them can be the cause.
        Err(PublishError::Refused(PublishRefusal::Invalid | PublishRefusal::TooLarge, _)) => return,
        Err(error) => vec![Err(error); replies.len()],
    };
    senders.into_iter().zip(results).for_each(|(sender, result)| drop(sender.send(result)));
}
