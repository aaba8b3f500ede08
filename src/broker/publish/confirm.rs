//! The one confirmed publish, and the only source of [`Confirmed`].

mod unconfirmed;

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use lapin::{ChannelState, ErrorKind};
use tokio::time::sleep;

use super::content::Publishable;
use crate::broker::error::{Error, describe};
use crate::broker::transport::{Frames, LentChannel, Publish, PublishEvent};
use crate::message::Custody;
use unconfirmed::Unconfirmed;

/// lapin announces neither the end of an alarm nor that of a channel to those who wait here.
const ALARM_CHECK: Duration = Duration::from_millis(50);
const CLOSE_CHECK: Duration = Duration::from_millis(1);

/// How long the broker may take to confirm a copy.
pub const COPY_DEADLINE: Duration = Duration::from_secs(30);

/// Proof that the broker has confirmed a message, and routed it.
pub struct Confirmed(());

impl Custody for Confirmed {}

#[derive(Debug, thiserror::Error)]
pub enum ConfirmError {
    #[error("{}", describe(.0))]
    Closed(#[from] lapin::Error),
    #[error("the queue or its binding no longer exists")]
    Returned,
}

/// Messages that are written, and not yet confirmed. They have their channel to themselves.
pub struct InFlight<'a> {
    lent: LentChannel<'a>,
    unconfirmed: Unconfirmed,
    /// The broker confirms a message that it has returned, and the return does not say which
    /// publish it answers. So after one, no confirm counts.
    has_return: bool,
    closed: Option<lapin::Error>,
}

/// A message, and its routing key.
pub type Routed<'k> = (Cow<'k, str>, Publishable);

impl<'a> InFlight<'a> {
    pub fn on(lent: LentChannel<'a>) -> Self {
        Self { unconfirmed: Unconfirmed::after(lent.publishes.count), lent, has_return: false, closed: None }
    }

    pub async fn write(
        lent: LentChannel<'a>,
        exchange: &str,
        messages: Vec<Routed<'_>>,
    ) -> Result<Self, ConfirmError> {
        let mut in_flight = Self::on(lent);
        in_flight.append(exchange, messages).await.map(|()| in_flight)
    }

    /// Publishes them in order. If this fails or is cancelled, the channel is of no more use.
    pub async fn append(&mut self, exchange: &str, messages: Vec<Routed<'_>>) -> Result<(), ConfirmError> {
        let LentChannel { channel, publishes, amqp, writer, .. } = &mut self.lent;
        if !channel.status().confirm() {
            channel.confirm_select(Default::default()).await?;
        }
        let is_open = || channel.status().connected();
        // So that few are left in the socket during an alarm, to arrive when their callers have given up.
        while amqp.status().blocked() && is_open() {
            sleep(ALARM_CHECK).await;
        }
        let (mut frames, frame_max) = (Frames::on(channel.id()), amqp.configuration().frame_max() as usize);
        for (routing_key, Publishable { encoded_properties, body }) in messages {
            let publish = Publish {
                exchange,
                routing_key: &routing_key,
                encoded_properties: &encoded_properties,
                body: &body,
            };
            frames.publish(publish, frame_max);
            publishes.count += 1;
            self.unconfirmed.push();
        }
        if writer.insert(frames, is_open).await {
            return Ok(());
        }
        loop {
            self.take_event().await?;
        }
    }

    /// The oldest message's proof, or `None` if the broker refused it. It is cancel safe.
    pub async fn next_answer(&mut self) -> Result<Option<Confirmed>, ConfirmError> {
        let proof = self.next_confirm().await?;
        if self.has_return { Err(ConfirmError::Returned) } else { Ok(proof) }
    }

    async fn next_confirm(&mut self) -> Result<Option<Confirmed>, ConfirmError> {
        while self.unconfirmed.awaits_oldest() {
            self.take_event().await?;
        }
        Ok(self.unconfirmed.pop_is_confirmed().then_some(Confirmed(())))
    }

    /// Fails once the channel is closed. It is cancel safe.
    async fn take_event(&mut self) -> lapin::Result<()> {
        if let Some(why) = &self.closed {
            // Until lapin knows too, it would lend the connection again, and answer the close with another.
            while self.lent.channel.status().connected() {
                sleep(CLOSE_CHECK).await;
            }
            return Err(why.clone());
        }
        match self.lent.publishes.events.recv().await {
            Some(PublishEvent::Answered { number, multiple, is_confirmed }) => {
                self.unconfirmed.answer(number, multiple, is_confirmed)
            }
            Some(PublishEvent::Returned) => self.has_return = true,
            Some(PublishEvent::Closed(why)) => self.closed = Some(why),
            None => {
                self.closed = Some(ErrorKind::InvalidChannelState(ChannelState::Closed, "publish").into())
            }
        }
        Ok(())
    }

    /// Only once every message has its proof.
    pub fn give_back(self) {
        self.lent.give_back();
    }

    /// A place for each message, which is empty if the broker refused it.
    pub async fn confirm_each(mut self) -> Result<Vec<Option<Confirmed>>, ConfirmError> {
        let mut proofs = Vec::with_capacity(self.unconfirmed.len());
        for _ in 0..self.unconfirmed.len() {
            proofs.push(self.next_confirm().await?);
        }
        let returned = self.has_return;
        // A queue goes on refusing a channel that it has refused: a full quorum queue until a fifth
        // of it is free, and on RabbitMQ 3.10 one that had just lost its leader.
        if proofs.iter().all(Option::is_some) {
            self.give_back();
        }
        if returned { Err(ConfirmError::Returned) } else { Ok(proofs) }
    }
}

impl ConfirmError {
    pub fn copying_to(&self, queue: &str) -> Error {
        match self {
            Self::Closed(error) => Error::doing(&format!("copy to {queue}"), error),
            Self::Returned => copy_failed(queue, self),
        }
    }
}

pub fn copy_nacked(queue: &str) -> Error {
    copy_failed(queue, "the broker refused it; the queue may be full")
}

pub fn copy_timed_out(queue: &str) -> Error {
    copy_failed(queue, format!("no confirm in {COPY_DEADLINE:?}"))
}

pub fn copy_failed(queue: &str, why: impl Display) -> Error {
    Error::Failed(format!("cannot copy to {queue}: {why}"))
}
