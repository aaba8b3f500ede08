//! Publishes batches into one queue, in order, through a fanout exchange that lasts for one job.
//!
//! A fanout exchange lets a copy keep its routing key and its `CC` header without being routed by
//! them. Its name, which the broker reports with each delivery, tells this job's copies from others.

mod pipeline;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use lapin::ExchangeKind;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};

use super::confirm::{
    COPY_DEADLINE, ConfirmError, Confirmed, InFlight, Routed, copy_failed, copy_nacked, copy_timed_out,
};
use super::content::{Publishable, header_room};
use crate::backoff::Backoff;
use crate::broker::error::{Error, STEP_DEADLINE, step};
use crate::broker::transport::{Connection, Link};
use crate::message::{MAX_SHORT_BYTES, RawMessage, Value, clipped};
pub use pipeline::Pipeline;

/// Where a `user_id` goes that the broker would not take from this connection.
const USER_ID: &str = "x-backstop-user-id";

const RESENDING: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));

pub struct BulkPublisher {
    connection: Arc<Connection>,
    exchange: String,
    queue: String,
}

impl BulkPublisher {
    /// The exchange is named under `source`. Fails if the broker takes no publishes now.
    pub async fn open(link: &Link, source: &str, queue: &str) -> Result<Self, Error> {
        // No longer than the longest suffix that the settings were checked for.
        let suffix = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 4]>());
        let exchange = format!("{source}.job{suffix}");
        let publisher = Self { connection: link.connection()?, exchange, queue: queue.to_owned() };
        match publisher.declare().await {
            Ok(()) => Ok(publisher),
            Err(_) if publisher.connection.is_blocked() => {
                Err(copy_failed(queue, "the broker has a memory or disk alarm"))
            }
            Err(error) => {
                publisher.close().await;
                Err(error)
            }
        }
    }

    async fn declare(&self) -> Result<(), Error> {
        let Self { connection, exchange, queue } = self;
        connection.declare_exchange(exchange, ExchangeKind::Fanout).await?;
        // An alarm shows only once something is published, and this goes nowhere. Then a step stalls.
        let channel = connection.lend_channel(None).await?;
        let empty = vec![("".into(), Publishable::without_properties(Bytes::new()))];
        let probe = async { InFlight::write(channel, exchange, empty).await?.confirm_each().await };
        step("publish", async {
            if let Err(ConfirmError::Closed(error)) = probe.await { Err(error) } else { Ok(()) }
        })
        .await?;
        connection.bind_queue(queue, exchange, "").await
    }

    pub fn exchange(&self) -> &str {
        &self.exchange
    }

    /// Publishes each raw message under its routing key. The answer has a place for each, in order,
    /// which is empty only if there is also an error.
    pub async fn send(
        &self,
        messages: &[(Bytes, RawMessage)],
    ) -> (Vec<Option<Confirmed>>, Result<(), Error>) {
        let mut proofs: Vec<_> = messages.iter().map(|_| None).collect();
        let sent = self.send_until_confirmed(messages, &mut proofs).await;
        (proofs, sent)
    }

    async fn send_until_confirmed(
        &self,
        messages: &[(Bytes, RawMessage)],
        proofs: &mut [Option<Confirmed>],
    ) -> Result<(), Error> {
        let (mut backoff, deadline) = (RESENDING, Instant::now() + STEP_DEADLINE);
        loop {
            match self.send_unconfirmed(messages, proofs).await {
                Ok(()) if proofs.iter().any(Option::is_none) => {}
                ended => break ended,
            }
            if Instant::now() >= deadline {
                break Err(copy_nacked(&self.queue));
            }
            sleep(backoff.next_wait()).await;
        }
    }

    async fn send_unconfirmed(
        &self,
        messages: &[(Bytes, RawMessage)],
        proofs: &mut [Option<Confirmed>],
    ) -> Result<(), Error> {
        let unconfirmed = messages.iter().zip(&*proofs).filter(|(_, proof)| proof.is_none());
        let batch = self.contents(unconfirmed.map(|(message, _)| message))?;
        if batch.is_empty() {
            return Ok(());
        }
        let channel = self.connection.lend_channel(None).await?;
        let publish = async { InFlight::write(channel, &self.exchange, batch).await?.confirm_each().await };
        let confirmed = self.outcome(timeout(COPY_DEADLINE, publish).await)?;
        for (place, proof) in proofs.iter_mut().filter(|place| place.is_none()).zip(confirmed) {
            *place = proof;
        }
        Ok(())
    }

    fn outcome<T>(&self, timed: Result<Result<T, ConfirmError>, Elapsed>) -> Result<T, Error> {
        timed.map_err(|_| copy_timed_out(&self.queue))?.map_err(|error| error.copying_to(&self.queue))
    }

    fn contents<'m>(
        &self,
        messages: impl Iterator<Item = &'m (Bytes, RawMessage)>,
    ) -> Result<Vec<Routed<'m>>, Error> {
        messages.map(|(key, raw)| Ok((readable_key(key), self.content(raw)?))).collect()
    }

    fn content(&self, raw: &RawMessage) -> Result<Publishable, Error> {
        let room = header_room(&self.connection);
        let content = match &raw.properties.user_id {
            None => Publishable::plain_or_wrapped(raw, room),
            Some(user) => {
                // An envelope has no user id, so it is kept only in a plain copy.
                let own = *user == self.connection.amqp.status().username();
                own.then(|| Publishable::plain(raw, room)).filter(Result::is_ok).unwrap_or_else(|| {
                    let mut moved = raw.clone();
                    moved.properties.user_id = None;
                    moved.properties.set_header(USER_ID, Value::Text(user.clone()));
                    Publishable::plain_or_wrapped(&moved, room)
                })
            }
        };
        content.map_err(|why| copy_failed(&self.queue, why))
    }

    /// Deletes the exchange. One that a crash leaves behind holds nothing and gets nothing.
    pub async fn close(&self) {
        if !self.connection.is_blocked() {
            self.connection.delete_exchange(&self.exchange).await.ok();
        }
    }
}

/// Other AMQP clients fail on a key that is not UTF-8.
fn readable_key(key: &[u8]) -> Cow<'_, str> {
    str::from_utf8(key).map_or_else(|_| clipped(key, MAX_SHORT_BYTES).into(), Cow::Borrowed)
}
