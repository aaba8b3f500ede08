//! Publishes replies. Producers choose where those go, so they share no connection with copies.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::groups::{Groups, Members};
use super::publisher::{PublishError, PublishRefusal, Published, Publisher, is_direct_reply};
use super::size_limit::SizeLimit;
use crate::config;
use crate::message::Outgoing;

/// A group has one message's deadline and is resent whole, so it must stay small.
const MAX_GROUPED_BYTES: usize = 4 * 1024;

/// It connects for the first reply.
pub struct Replier {
    config: Arc<config::Broker>,
    publisher: OnceLock<Arc<Publisher>>,
    /// By address, so that a return is the answer to the whole group.
    groups: Groups<String, Outgoing, Published>,
    size_limit: Mutex<SizeLimit>,
}

impl Replier {
    pub fn new(config: Arc<config::Broker>) -> Self {
        Self { config, publisher: OnceLock::new(), groups: Groups::default(), size_limit: Mutex::default() }
    }

    pub async fn publish(&self, reply: &Outgoing) -> Published {
        let publisher = self.publisher.get_or_init(|| Publisher::connect(&self.config).into());
        let (size, mut published) = (reply.raw.body.len(), None);
        // One that is too large for the broker would close the channel under the others.
        if size <= MAX_GROUPED_BYTES && self.size_limit.lock().is_known_to_fit(size) {
            let work = |members| publish_group(publisher.clone(), members);
            published = self.groups.join(reply.routing_key.clone(), reply.clone(), work).await;
        }
        let published = match published {
            Some(published) => published,
            None => publisher.publish(reply).await,
        };
        match &published {
            Ok(()) | Err(PublishError::Refused(PublishRefusal::Unroutable, _)) => {
                self.size_limit.lock().confirmed(size)
            }
            Err(PublishError::Refused(_, why)) => _ = self.size_limit.lock().refused(why, Instant::now()),
            Err(_) => {}
        }
        match published {
            // Older brokers return a direct reply although they have delivered it.
            Err(PublishError::Refused(PublishRefusal::Unroutable, _)) if is_direct_reply(reply) => Ok(()),
            published => published,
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
    // It does not wait for the group ahead, since that would add to each caller's latency.
    members.wait_for_ready_members().await;
    let (replies, senders): (Vec<_>, Vec<_>) = members.close().into_iter().unzip();
    let results = match publisher.publish_together(&replies).await {
        Ok(results) => results,
        // Any one of them can be the cause.
        Err(PublishError::Refused(PublishRefusal::Invalid | PublishRefusal::TooLarge, _)) => return,
        Err(error) => vec![Err(error); replies.len()],
    };
    senders.into_iter().zip(results).for_each(|(sender, result)| drop(sender.send(result)));
}
