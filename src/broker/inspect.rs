//! What sort of queue somebody else declared.
//!
//! No AMQP method tells, but the broker's refusals do. So these requests are made to be refused,
//! and change nothing. The broker logs each as a channel error.

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use super::error::{Error, step};
use super::transport::{Connection, short};

/// Enough to pass the dead-letter arguments, which a quorum queue compares before `x-expires`.
const MAX_DECLARES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// Or not known to be another. It is the one that needs the most care.
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueTraits {
    pub kind: QueueKind,
    /// `None` if the broker would not say, as to a user who may not configure the queue.
    pub auto_delete: Option<bool>,
    /// False if it is known to have no `x-expires`. A policy does not show.
    may_expire: bool,
    /// Whether it is known not to have a single active consumer.
    pub consumers_compete: bool,
}

impl QueueTraits {
    /// Of a queue that Backstop declared.
    pub(super) fn own(kind: QueueKind) -> Self {
        Self { kind, auto_delete: Some(false), may_expire: false, consumers_compete: true }
    }

    pub(super) async fn of(connection: &Connection, queue: &str) -> Result<Self, Error> {
        let kind = kind(connection, queue).await?;
        let (mut durable, mut arguments) = (true, FieldTable::default());
        let mut traits = Self { kind, auto_delete: None, may_expire: true, consumers_compete: false };
        // The broker compares `durable`, then `auto_delete`, then the arguments, and names the first that differs.
        for _ in 0..MAX_DECLARES {
            let refusal = refusal_to_declare(connection, queue, durable, arguments.clone()).await?;
            let Some((name, current)) = difference(&refusal) else { break };
            if name == "durable" {
                durable = false;
                continue;
            }
            traits.auto_delete = Some(name == "auto_delete");
            traits.may_expire = (name, current) != ("x-expires", "none");
            let text =
                current.strip_prefix("the value '").and_then(|it| it.strip_suffix("' of type 'longstr'"));
            let Some(text) = text else { break };
            arguments.insert(short(name), AMQPValue::LongString(text.into()));
        }
        Ok(traits)
    }

    pub fn may_auto_delete(&self) -> bool {
        self.kind == QueueKind::Classic && self.auto_delete != Some(false)
    }

    /// Whether the broker might delete it for lack of a consumer.
    pub fn may_vanish(&self) -> bool {
        self.may_auto_delete() || self.may_expire
    }
}

/// The argument that differs, and how the broker describes the queue's own.
fn difference(refusal: &str) -> Option<(&str, &str)> {
    let (name, rest) = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?;
    Some((name, rest.rsplit_once(" but current is ").map_or("", |(_, current)| current)))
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
async fn refusal_to_declare(
    connection: &Connection,
    queue: &str,
    durable: bool,
    mut arguments: FieldTable,
) -> Result<String, Error> {
    arguments.insert("x-expires".into(), AMQPValue::LongInt(0));
    let lent = connection.lend_channel(None).await?;
    let options = QueueDeclareOptions { durable, ..QueueDeclareOptions::default() };
    let declare = lent.channel.queue_declare(short(queue), options, arguments);
    match step(&format!("look at queue {queue}"), declare).await {
        Err(Error::Failed(refusal)) if connection.is_up() => Ok(refusal),
        answer => answer.map(|_| String::new()),
    }
}
