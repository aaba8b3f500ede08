//! One try at publishing for the app, and what its failure means for the next.

use std::time::Duration;

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use tokio::time::timeout;

use super::PublishRefusal;
use crate::broker::error::{Error, describe};
use crate::broker::publish::confirm::{ConfirmError, Confirmed, InFlight};
use crate::broker::publish::content::{Publishable, Unpublishable, header_room};
use crate::broker::transport::Connection;
use crate::config::{self, Node};
use crate::message::Outgoing;

const DEADLINE: Duration = Duration::from_secs(3);

/// A place for each message, which is empty if a queue refused it.
type Proofs = Vec<Option<Confirmed>>;

pub(super) enum TryError {
    /// Another try would end the same way.
    Refused(PublishRefusal, String),
    /// The broker has an alarm, and may read the message when that ends.
    Blocked,
    /// The node is at fault, and may or may not have the message.
    Lost(String),
    /// The broker closed the connection with an error, which any message on it may have caused.
    Crashed(String),
}

/// The messages must have one route.
pub(super) async fn try_on(connection: &Connection, messages: &[Outgoing]) -> Result<Proofs, TryError> {
    let Some(Outgoing { exchange, routing_key, .. }) = messages.first() else { return Ok(Proofs::new()) };
    let routed = |message: &Outgoing| {
        Ok((routing_key.into(), Publishable::plain(&message.raw, header_room(connection))?))
    };
    let contents = messages.iter().map(routed).collect::<Result<_, _>>().map_err(|why| match why {
        Unpublishable::TooLarge { .. } => TryError::Refused(PublishRefusal::TooLarge, why.to_string()),
        _ => TryError::Refused(PublishRefusal::Invalid, why.to_string()),
    })?;
    let mut written = false;
    let publish = async {
        let channel = connection.lend_channel(None).await?;
        let in_flight = InFlight::write(channel, exchange, contents).await;
        written = in_flight.is_ok();
        Ok::<_, Error>(async { in_flight?.confirm_each().await }.await)
    };
    let problem = match timeout(DEADLINE, publish).await {
        Ok(Ok(Ok(proofs))) => return Ok(proofs),
        Ok(Ok(Err(ConfirmError::Returned))) => {
            let why = format!("exchange `{exchange}` routes the key `{routing_key}` to no queue");
            return Err(TryError::Refused(PublishRefusal::Unroutable, why));
        }
        Ok(Ok(Err(ConfirmError::Closed(error)))) => match refusal(&error) {
            Some(refusal) => return Err(TryError::Refused(refusal, describe(&error))),
            None if is_crash(&error) => {
                return Err(TryError::Crashed(format!("{}: {}", connection.node, describe(&error))));
            }
            None => describe(&error),
        },
        Ok(Err(no_channel)) => no_channel.to_string(),
        Err(_) if connection.is_blocked() => return Err(TryError::Blocked),
        Err(_) => format!("no confirm in {DEADLINE:?}"),
    };
    // A late confirm can be one queue's fault. But a node that does not even read would leave
    // half-open channels to pile up in lapin.
    if !written {
        connection.abort();
    }
    Err(TryError::Lost(format!("{}: {problem}", connection.node)))
}

/// As [`try_on`], on a connection that is opened for it, and so can break under nobody else.
pub(super) async fn try_isolated(
    config: &config::Broker,
    node: &Node,
    messages: &[Outgoing],
) -> Result<Proofs, TryError> {
    let opened = timeout(DEADLINE, Connection::open(config, node, "publishing in isolation")).await;
    let connection = opened
        .map_err(|_| TryError::Lost(format!("{node}: no connection in {DEADLINE:?}")))?
        .map_err(|error| TryError::Lost(error.to_string()))?;
    let ended = try_on(&connection, messages).await;
    connection.close().await;
    ended
}

fn is_crash(error: &lapin::Error) -> bool {
    let ErrorKind::ProtocolError(error) = error.kind() else { return false };
    matches!(error.kind(), AMQPErrorKind::Hard(kind) if *kind != AMQPHardError::CONNECTIONFORCED)
}

/// Why the broker closed the channel, if the message is the reason.
fn refusal(error: &lapin::Error) -> Option<PublishRefusal> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let AMQPErrorKind::Soft(kind) = error.kind() else { return None };
    // One code stands for several causes.
    let says = |words| error.get_message().as_str().starts_with(&format!("PRECONDITION_FAILED - {words}"));
    Some(match kind {
        AMQPSoftError::NOTFOUND => PublishRefusal::NoExchange,
        AMQPSoftError::ACCESSREFUSED => PublishRefusal::Forbidden,
        _ if says("user_id") => PublishRefusal::Forbidden,
        _ if says("message size") => PublishRefusal::TooLarge,
        _ => PublishRefusal::Invalid,
    })
}
