//! Publishes batches into one queue, in order, through a fanout exchange that lasts for one job.
//!
//! A fanout exchange lets a copy keep its routing key and its `CC` header without being routed by
//! them. Its name, which the broker reports with each delivery, tells this job's copies from others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, ExchangeDeleteOptions, QueueBindOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, ExchangeKind};
use tokio::time::{sleep, timeout};

use super::{CONFIRM_DEADLINE, Confirmed, plain_or_wrapped};
use crate::backoff::Backoff;
use crate::broker::Link;
use crate::broker::connection::Connection;
use crate::broker::error::{Error, STEP_DEADLINE, step};
use crate::broker::topology::{declare_copy_exchange, short};
use crate::message::{RawMessage, Value};

/// Where a `user_id` goes that the broker would not take from this connection.
const USER_ID: &str = "x-backstop-user-id";

const RESENDING: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));

pub struct Chute {
    connection: Arc<Connection>,
    channel: Channel,
    exchange: String,
    queue: String,
}

impl Chute {
    /// The exchange is named under `source`. Fails if the broker takes no publishes now.
    pub async fn open(link: &Link, source: &str, queue: &str) -> Result<Self, Error> {
        let connection = link.connection()?;
        let channel = confirming_channel(&connection).await?;
        // No longer than the longest suffix that the settings were checked for.
        let suffix = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 4]>());
        let exchange = format!("{source}.job{suffix}");
        let chute = Self { connection, channel, exchange, queue: queue.to_owned() };
        match chute.lay().await {
            Ok(()) => Ok(chute),
            Err(_) if chute.connection.amqp.status().blocked() => {
                Err(chute.failed("the broker has a memory or disk alarm"))
            }
            Err(error) => {
                chute.close().await;
                Err(error)
            }
        }
    }

    async fn lay(&self) -> Result<(), Error> {
        let Self { channel, exchange, queue, .. } = self;
        let declare = declare_copy_exchange(channel, exchange, ExchangeKind::Fanout);
        step(&format!("declare exchange {exchange}"), declare).await?;

        // An alarm shows only once something is published, and this goes nowhere. Then a step stalls.
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        let probe = async {
            channel.basic_publish(short(exchange), short(""), options, &[], properties).await?.await
        };
        step("publish", probe).await?;

        let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
        let bind = channel.queue_bind(short(queue), short(exchange), short(""), options, arguments);
        step(&format!("bind queue {queue} to exchange {exchange}"), bind).await
    }

    pub fn exchange(&self) -> &str {
        &self.exchange
    }

    /// Publishes each raw message under its routing key. The answer has a place for each, in order,
    /// which is empty only if there is also an error.
    pub async fn send(
        &mut self,
        messages: &[(Bytes, RawMessage)],
    ) -> (Vec<Option<Confirmed>>, Result<(), Error>) {
        let mut proofs: Vec<_> = messages.iter().map(|_| None).collect();
        let sent = self.send_until_confirmed(messages, &mut proofs).await;
        (proofs, sent)
    }

    async fn send_until_confirmed(
        &mut self,
        messages: &[(Bytes, RawMessage)],
        proofs: &mut [Option<Confirmed>],
    ) -> Result<(), Error> {
        let (mut backoff, deadline) = (RESENDING, Instant::now() + STEP_DEADLINE);
        loop {
            let sent = timeout(CONFIRM_DEADLINE, self.send_unconfirmed(messages, proofs)).await;
            sent.map_err(|_| self.failed(&format!("no confirm in {CONFIRM_DEADLINE:?}")))??;
            if proofs.iter().all(Option::is_some) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(self.failed("the broker refused it; the queue may be over its length limit"));
            }
            // A quorum queue that was full once refuses that channel until a fifth of it is free.
            sleep(backoff.next_wait()).await;
            self.channel = confirming_channel(&self.connection).await?;
        }
    }

    async fn send_unconfirmed(
        &self,
        messages: &[(Bytes, RawMessage)],
        proofs: &mut [Option<Confirmed>],
    ) -> Result<(), Error> {
        let broken = |error| Error::doing(&format!("copy to {}", self.queue), &error);
        let mut pending = Vec::new();
        for ((key, raw), proof) in messages.iter().zip(proofs).filter(|(_, proof)| proof.is_none()) {
            let (properties, body) =
                self.outgoing(raw).ok_or_else(|| self.failed("its envelope cannot be encoded"))?;
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            let (exchange, key) = (short(&self.exchange), short(&String::from_utf8_lossy(key)));
            let confirm = self.channel.basic_publish(exchange, key, options, &body, properties).await;
            pending.push((confirm.map_err(broken)?, proof));
        }
        let mut confirmed = Vec::new();
        for (confirm, proof) in pending {
            match confirm.await.map_err(broken)? {
                Confirmation::Ack(None) => confirmed.push(proof),
                Confirmation::Nack(None) => {}
                // The client can pin a return on the wrong copy, so none of these counts.
                _ => return Err(self.failed("the queue or its binding is gone")),
            }
        }
        confirmed.into_iter().for_each(|proof| *proof = Some(Confirmed(())));
        Ok(())
    }

    fn outgoing(&self, raw: &RawMessage) -> Option<(BasicProperties, Bytes)> {
        let Some(user) = &raw.properties.user_id else {
            return plain_or_wrapped(&self.connection, raw);
        };
        let own = *user == self.connection.amqp.status().username();
        // An envelope has no user id.
        let kept =
            plain_or_wrapped(&self.connection, raw).filter(|(kept, _)| own && kept.user_id().is_some());
        kept.or_else(|| {
            let mut moved = raw.clone();
            moved.properties.user_id = None;
            moved.properties.set_header(USER_ID, Value::Text(user.clone()));
            plain_or_wrapped(&self.connection, &moved)
        })
    }

    fn failed(&self, why: &str) -> Error {
        Error::Failed(format!("cannot copy to {}: {why}", self.queue))
    }

    /// Deletes the exchange. One that a crash leaves behind holds nothing and gets nothing.
    pub async fn close(self) {
        if self.connection.amqp.status().blocked() {
            return;
        }
        let exchange = short(&self.exchange);
        let delete = async |channel: Channel| {
            step("delete an exchange", channel.exchange_delete(exchange, ExchangeDeleteOptions::default()))
                .await
        };
        self.connection.with_channel(delete).await.ok();
    }
}

async fn confirming_channel(connection: &Connection) -> Result<Channel, Error> {
    let channel = connection.open_channel().await?;
    step("ask for confirms", channel.confirm_select(ConfirmSelectOptions::default())).await?;
    Ok(channel)
}
