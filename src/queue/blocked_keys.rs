//! The messages that block an ordered queue's keys, and whatever else waits in place after a call.
//!
//! No copy holds their retry count or their need for isolation, so those are kept here. They outlive a
//! channel, so that a message which comes back to this replica still runs out of attempts.

use std::time::{Instant, SystemTime};

use super::backlog::Key;
use super::{Backlog, BlockedKeyStatus, DeliveryId, RequestId};
use crate::message::{History, IdSource, Message, MessageId, clipped, hash_of, rfc3339_seconds};

const MAX_SHOWN: usize = 20;
const MAX_KEY_SHOWN: usize = 255;

pub(super) struct BlockedKey {
    key: Key,
    key_text: Option<String>,
    fingerprint: u64,
    pub id: MessageId,
    history: History,
    /// `None` if no attempt has failed yet.
    next_attempt: Option<(Instant, SystemTime)>,
    /// `None` once its channel is gone, until it comes back.
    delivery: Option<DeliveryId>,
    /// The latest consumer has had it.
    seen: bool,
    pub skip: Option<RequestId>,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct BlockedKeys(Vec<BlockedKey>);

fn fingerprint(message: &Message) -> u64 {
    let id = Some(&message.id.value).filter(|_| message.id.source != IdSource::Generated);
    hash_of((id, &message.route.routing_key, message.body_hash()))
}

impl BlockedKey {
    /// How many messages it blocks. `None` unless it has failed and is the first of its key, which an
    /// earlier message can be again after a lost ack.
    fn behind(&self, backlog: &Backlog) -> Option<usize> {
        backlog.behind(self.next_attempt.and(self.delivery)?, self.key)
    }
}

impl BlockedKeys {
    pub fn find(&mut self, delivery: DeliveryId) -> Option<&mut BlockedKey> {
        self.0.iter_mut().find(|blocked| blocked.delivery == Some(delivery))
    }

    pub fn remember(
        &mut self,
        delivery: DeliveryId,
        message: &Message,
        backlog: &Backlog,
        next_attempt: Option<(Instant, SystemTime)>,
    ) {
        if let Some(blocked) = self.find(delivery) {
            (blocked.history, blocked.next_attempt) =
                (message.history.clone(), next_attempt.or(blocked.next_attempt));
            return;
        }
        let key_bytes = backlog.order().and_then(|order| order.key_bytes(message));
        self.0.push(BlockedKey {
            key: backlog.key_of(message),
            key_text: key_bytes.map(|bytes| clipped(&bytes, MAX_KEY_SHOWN)),
            fingerprint: fingerprint(message),
            id: message.id.clone(),
            history: message.history.clone(),
            next_attempt,
            delivery: Some(delivery),
            seen: true,
            skip: None,
        });
    }

    pub fn settled(&mut self, delivery: DeliveryId) -> Option<BlockedKey> {
        self.0.extract_if(.., |blocked| blocked.delivery == Some(delivery)).next()
    }

    /// The broker has the message again. Returns the skip that this ends.
    pub fn taken_back(&mut self, delivery: DeliveryId) -> Option<RequestId> {
        let blocked = self.find(delivery)?;
        blocked.delivery = None;
        blocked.skip.take()
    }

    /// Forgets those that did not come back to the consumer that has just ended.
    pub fn unsubscribed(&mut self) {
        self.0.retain_mut(|blocked| std::mem::take(&mut blocked.seen));
    }

    /// If this redelivery was here before, restores its history and returns when it is due.
    pub fn recognise(&mut self, delivery: DeliveryId, key: Key, message: &mut Message) -> Option<Instant> {
        let mut awaited =
            self.0.iter_mut().filter(|blocked| blocked.key == key && blocked.delivery.is_none());
        let blocked = awaited.find(|blocked| blocked.fingerprint == fingerprint(message))?;
        (blocked.delivery, blocked.seen) = (Some(delivery), true);
        (message.id, message.history) = (blocked.id.clone(), blocked.history.clone());
        blocked.next_attempt.map(|(at, _)| at)
    }

    /// Marks a message to be skipped.
    pub fn mark(
        &mut self,
        request: RequestId,
        id: Option<&str>,
        backlog: &Backlog,
    ) -> Result<DeliveryId, String> {
        let wanted = |blocked: &&mut BlockedKey| {
            blocked.behind(backlog).is_some() && id.is_none_or(|id| id == blocked.id.text())
        };
        match self.0.iter_mut().filter(wanted).find_map(|blocked| Some((blocked.delivery?, blocked))) {
            Some((delivery, BlockedKey { skip: skip @ None, .. })) => {
                *skip = Some(request);
                Ok(delivery)
            }
            Some((_, blocked)) => Err(format!("{} is already being skipped", blocked.id.text())),
            None if id.is_some() => Err("no message with that id is holding this queue up".to_owned()),
            None => Err("no failed message is holding this queue up".to_owned()),
        }
    }

    pub fn status(&self, backlog: &Backlog) -> Vec<BlockedKeyStatus> {
        let status = |blocked: &BlockedKey| {
            let (behind, (_, next_attempt_at)) = blocked.behind(backlog).zip(blocked.next_attempt)?;
            Some(BlockedKeyStatus {
                id: blocked.id.text().into_owned(),
                key: blocked.key_text.clone(),
                retry_count: blocked.history.retry_count,
                reason: blocked.history.reason.clone(),
                detail: blocked.history.detail.clone(),
                next_attempt_at: rfc3339_seconds(next_attempt_at),
                behind,
            })
        };
        self.0.iter().filter_map(status).take(MAX_SHOWN).collect()
    }
}
