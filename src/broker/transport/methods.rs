//! The AMQP methods on queues and exchanges, each on a lent channel and with a deadline.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::connection::Connection;
use crate::broker::error::{Error, step};

/// Names were checked against the limit when the settings loaded.
pub fn short(name: &str) -> ShortString {
    ShortString::truncated(name)
}

impl Connection {
    async fn request<T>(
        &self,
        what: String,
        method: impl AsyncFnOnce(Channel) -> lapin::Result<T>,
    ) -> Result<T, Error> {
        let lent = self.lend_channel(Some(&what)).await?;
        let answer = step(&what, method(lent.channel.clone())).await?;
        lent.give_back();
        Ok(answer)
    }

    pub async fn declare_queue(
        &self,
        name: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<lapin::Queue, Error> {
        let what = format!("{} queue {name}", if options.passive { "look at" } else { "declare" });
        self.request(what, async |channel| channel.queue_declare(short(name), options, arguments).await).await
    }

    pub async fn bind_queue(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Error> {
        self.request(format!("bind queue {queue} to exchange {exchange}"), async |channel| {
            let (options, arguments) = Default::default();
            channel.queue_bind(short(queue), short(exchange), short(key), options, arguments).await
        })
        .await
    }

    pub async fn unbind_queue(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Error> {
        self.request(format!("unbind queue {queue} from exchange {exchange}"), async |channel| {
            channel.queue_unbind(short(queue), short(exchange), short(key), Default::default()).await
        })
        .await
    }

    pub async fn purge_queue(&self, name: &str) -> Result<(), Error> {
        let purge = async |channel: Channel| channel.queue_purge(short(name), Default::default()).await;
        self.request(format!("purge queue {name}"), purge).await.map(drop)
    }

    /// The broker refuses if it has a message or a consumer.
    pub async fn delete_idle_queue(&self, name: &str) -> Result<(), Error> {
        let options = QueueDeleteOptions { if_unused: true, if_empty: true, nowait: false };
        let delete = async |channel: Channel| channel.queue_delete(short(name), options).await;
        self.request(format!("delete queue {name}"), delete).await.map(drop)
    }

    pub async fn delete_queue(&self, name: &str) -> Result<(), Error> {
        let delete = async |channel: Channel| channel.queue_delete(short(name), Default::default()).await;
        self.request(format!("delete queue {name}"), delete).await.map(drop)
    }

    /// It is its own alternate: under an alternate-exchange policy, an unroutable copy would otherwise
    /// be confirmed and not returned.
    pub async fn declare_exchange(&self, name: &str, kind: ExchangeKind) -> Result<(), Error> {
        let mut arguments = FieldTable::default();
        arguments.insert("alternate-exchange".into(), AMQPValue::LongString(name.into()));
        let options = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
        let declare =
            async |channel: Channel| channel.exchange_declare(short(name), kind, options, arguments).await;
        self.request(format!("declare exchange {name}"), declare).await
    }

    pub async fn delete_exchange(&self, name: &str) -> Result<(), Error> {
        let delete = async |channel: Channel| channel.exchange_delete(short(name), Default::default()).await;
        self.request(format!("delete exchange {name}"), delete).await
    }
}
