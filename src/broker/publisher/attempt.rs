//! One try of one publish, on a channel that it has to itself.

use std::time::Duration;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::{BasicProperties, Channel, Confirmation, ErrorKind};
use tokio::time::timeout;

use super::Refusal;
use crate::broker::connection::Connection;
use crate::broker::error::{Error, describe};
use crate::broker::header_frame::{Unfit, header_room, publishable};
use crate::broker::topology::short;
use crate::config::{self, Node};
use crate::message::Outgoing;

pub(super) const DEADLINE: Duration = Duration::from_secs(3);

pub(super) enum Failure {
    /// Another try would end the same way.
    Refused(Refusal, String),
    /// The broker has an alarm, and reads the message when that ends.
    Blocked,
    /// The node is at fault, and may or may not have the message.
    Lost(String),
    /// The broker closed the connection with an error, which any message on it may have caused.
    Crashed(String),
}

/// The ends of a try after which its channel is not lent again.
#[derive(Debug, thiserror::Error)]
enum Spoilt {
    #[error(transparent)]
    NoChannel(#[from] Error),
    #[error("{}", describe(.0))]
    Broke(#[from] lapin::Error),
    /// If a queue had just lost its leader, RabbitMQ 3.10 goes on refusing on that channel.
    #[error("a queue did not take the message; it may be full")]
    Nacked,
}

pub(super) async fn attempt(connection: &Connection, message: &Outgoing) -> Result<(), Failure> {
    let properties = publishable(&message.raw.properties, header_room(connection)).map_err(|unfit| {
        let refusal =
            if matches!(unfit, Unfit::TooLarge { .. }) { Refusal::TooLarge } else { Refusal::Invalid };
        Failure::Refused(refusal, unfit.to_string())
    })?;
    let mut written = false;
    let lent = connection.with_channel(|channel| send(channel, message, properties, &mut written));
    let problem = match timeout(DEADLINE, lent).await {
        Ok(Ok(true)) => return Ok(()),
        Ok(Ok(false)) => return Err(unroutable(message)),
        Ok(Err(nacked @ Spoilt::Nacked)) => {
            return Err(Failure::Refused(Refusal::Nacked, nacked.to_string()));
        }
        Ok(Err(Spoilt::Broke(error))) => match refusal(&error) {
            Some(refusal) => return Err(Failure::Refused(refusal, describe(&error))),
            None if is_crash(&error) => {
                return Err(Failure::Crashed(format!("{}: {}", connection.node, describe(&error))));
            }
            None => describe(&error),
        },
        Ok(Err(Spoilt::NoChannel(error))) => error.to_string(),
        Err(_) if connection.amqp.status().blocked() => return Err(Failure::Blocked),
        Err(_) => format!("no confirm in {DEADLINE:?}"),
    };
    // A late confirm can be one queue's fault. But a node that does not even read would leave
    // bodies and half-open channels to pile up in the client.
    if !written {
        connection.sever();
    }
    Err(Failure::Lost(format!("{}: {problem}", connection.node)))
}

/// As [`attempt`], on a connection that is opened for it, and so can break under nobody else.
pub(super) async fn attempt_alone(
    config: &config::Broker,
    node: &Node,
    message: &Outgoing,
) -> Result<(), Failure> {
    let opened = timeout(DEADLINE, Connection::open(config, node, "publishing one message")).await;
    let connection = opened
        .map_err(|_| Failure::Lost(format!("{node}: no connection in {DEADLINE:?}")))?
        .map_err(|error| Failure::Lost(error.to_string()))?;
    let ended = attempt(&connection, message).await;
    connection.close().await;
    ended
}

/// Returns whether the message was routed.
async fn send(
    channel: Channel,
    message: &Outgoing,
    properties: BasicProperties,
    written: &mut bool,
) -> Result<bool, Spoilt> {
    if !channel.status().confirm() {
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
    }
    let (exchange, key) = (short(&message.exchange), short(&message.routing_key));
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let confirm = channel.basic_publish(exchange, key, options, &message.raw.body, properties).await?;
    *written = true;
    match confirm.await? {
        Confirmation::Ack(returned) => Ok(returned.is_none()),
        _ => Err(Spoilt::Nacked),
    }
}

fn unroutable(Outgoing { exchange, routing_key, .. }: &Outgoing) -> Failure {
    let why = format!("exchange `{exchange}` routes the key `{routing_key}` to no queue");
    Failure::Refused(Refusal::Unroutable, why)
}

fn is_crash(error: &lapin::Error) -> bool {
    let ErrorKind::ProtocolError(error) = error.kind() else { return false };
    matches!(error.kind(), AMQPErrorKind::Hard(kind) if *kind != AMQPHardError::CONNECTIONFORCED)
}

/// Why the broker closed the channel, if the message is the reason.
fn refusal(error: &lapin::Error) -> Option<Refusal> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let AMQPErrorKind::Soft(kind) = error.kind() else { return None };
    // One code stands for several causes.
    let says = |words| error.get_message().as_str().starts_with(&format!("PRECONDITION_FAILED - {words}"));
    Some(match kind {
        AMQPSoftError::NOTFOUND => Refusal::NoExchange,
        AMQPSoftError::ACCESSREFUSED => Refusal::Forbidden,
        _ if says("user_id") => Refusal::Forbidden,
        _ if says("message size") => Refusal::TooLarge,
        _ => Refusal::Invalid,
    })
}
