//! What sort of queue somebody else declared.
//!
//! No AMQP method tells, but the broker's refusals do. So these requests are made to be refused,
//! and change nothing. The broker logs each as a channel error.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use super::error::{Error, step};
use super::transport::{Connection, short};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// Or not known to be another. It is the one that needs the most care.
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueExpiry {
    Never,
    After(Duration),
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueTraits {
    pub kind: QueueKind,
    /// `None` if the broker would not say, as to a user who may not configure the queue.
    pub auto_delete: Option<bool>,
    /// By its arguments. A policy does not show.
    #[allow(dead_code)]
    pub expiry: QueueExpiry,
    /// Whether it is known not to have a single active consumer.
    pub consumers_compete: bool,
}

impl QueueTraits {
    /// Of a queue that Backstop declared.
    pub(super) fn own(kind: QueueKind) -> Self {
        Self { kind, auto_delete: Some(false), expiry: QueueExpiry::Never, consumers_compete: true }
    }

    pub(super) async fn of(connection: &Connection, queue: &str) -> Result<Self, Error> {
        let kind = kind(connection, queue).await?;
        let mut refusal = refusal_to_declare(connection, queue, true).await?;
        if differing_argument(&refusal) == Some("durable") {
            refusal = refusal_to_declare(connection, queue, false).await?;
        }
        Ok(Self::from_refusal(kind, &refusal))
    }

    /// The broker compares `durable`, then `auto_delete`, then the arguments, and names the first that differs.
    fn from_refusal(kind: QueueKind, refusal: &str) -> Self {
        let differing = differing_argument(refusal).filter(|name| *name != "durable");
        let current = refusal.rsplit_once(" but current is ").filter(|_| differing == Some("x-expires"));
        let expiry = match current.map(|(_, current)| current) {
            Some("none") => QueueExpiry::Never,
            current => (current.and_then(|current| current.split('\'').nth(1)?.parse().ok()))
                .map_or(QueueExpiry::Unknown, |millis| QueueExpiry::After(Duration::from_millis(millis))),
        };
        let auto_delete = match kind {
            QueueKind::Classic => differing.map(|name| name == "auto_delete"),
            _ => Some(false),
        };
        Self { kind, auto_delete, expiry, consumers_compete: false }
    }

    #[allow(dead_code)]
    pub fn may_auto_delete(&self) -> bool {
        self.auto_delete != Some(false)
    }
}

fn differing_argument(refusal: &str) -> Option<&str> {
    Some(refusal.split_once("inequivalent arg '")?.1.split_once('\'')?.0)
}

/// Only a stream takes an offset, and only a stream takes no priority. The refusal names the type.
async fn kind(connection: &Connection, queue: &str) -> Result<QueueKind, Error> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-priority".into(), AMQPValue::LongInt(0));
    arguments.insert("x-stream-offset".into(), AMQPValue::LongString("next".into()));
    let lent = connection.lend_channel(None).await?;
    let consume = lent.channel.basic_consume(short(queue), short(""), Default::default(), arguments);
    match step(&format!("consume {queue}"), consume).await {
        Err(Error::Failed(refusal)) if refusal.contains("invalid arg 'x-priority'") => Ok(QueueKind::Stream),
        Err(Error::Failed(refusal)) if refusal.contains("invalid arg 'x-stream-offset'") => {
            // A very long name pushes the type out of the text.
            Ok(if refusal.ends_with("rabbit_quorum_queue") { QueueKind::Quorum } else { QueueKind::Classic })
        }
        Err(error) => Err(error),
        Ok(_) => Ok(QueueKind::Classic),
    }
}

/// No queue can have an `x-expires` of 0, so this neither matches one nor creates one.
async fn refusal_to_declare(connection: &Connection, queue: &str, durable: bool) -> Result<String, Error> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-expires".into(), AMQPValue::LongInt(0));
    let lent = connection.lend_channel(None).await?;
    let options = QueueDeclareOptions { durable, ..QueueDeclareOptions::default() };
    let declare = lent.channel.queue_declare(short(queue), options, arguments);
    match step(&format!("look at queue {queue}"), declare).await {
        Err(Error::Failed(refusal)) if connection.is_up() => Ok(refusal),
        answer => answer.map(|_| String::new()),
    }
}
