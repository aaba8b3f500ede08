//! A message in Backstop's hands, and the only way to let the broker forget it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lapin::options::BasicAckOptions;
use lapin::{Acker, ChannelStatus};

use super::acks::Acks;
use super::shield;
use super::siphon::RawDelivery;
use super::subscription::SharedChannel;
use crate::message::{Arrival, Custody, Lane, Message, Properties, RawMessage, Route, Value, wire};

/// Where the properties of an undecodable message are kept, as they were encoded.
const RAW_PROPERTIES: &str = "x-original-properties";

const LOSS_CHECK: Duration = Duration::from_millis(500);

pub struct Delivery {
    pub message: Message,
    pub lane: Lane,
    pub redelivered: bool,
    /// How often a quorum queue has taken this delivery back.
    pub returns: u64,
    pub undecodable: bool,
    pub handle: AckHandle,
}

/// Dropping a handle acks nothing. There is no nack: that would count towards a delivery limit.
pub struct AckHandle {
    way: Way,
    /// It stays open while the handle lives.
    channel: Arc<SharedChannel>,
}

/// Tells whether a consuming channel is gone, and does not keep it open.
#[derive(Clone)]
pub struct ChannelWatch(ChannelStatus);

#[allow(dead_code)]
impl ChannelWatch {
    pub fn is_lost(&self) -> bool {
        !self.0.connected()
    }
}

enum Way {
    Singly(Acker),
    /// With a subscription's other acks, by its tag.
    Gathered(Arc<Acks>, u64),
}

impl Delivery {
    /// It keeps going back to a source queue that may delete it at a delivery limit.
    pub fn is_endangered(&self) -> bool {
        self.lane == Lane::Source && self.returns > 1
    }

    pub(super) fn new(
        raw: RawDelivery,
        queue: &str,
        lane: Lane,
        channel: &Arc<SharedChannel>,
        acks: &Arc<Acks>,
    ) -> Self {
        let RawDelivery { tag, redelivered, route, properties, body } = raw;
        acks.received(tag);
        let handle = AckHandle { way: Way::Gathered(acks.clone(), tag), channel: channel.clone() };
        let (raw_message, undecodable) = raw_message(properties, body);
        let returns = raw_message.delivery_count().filter(|_| redelivered).unwrap_or(0);
        let arrival = Arrival { queue, lane, route, redelivered };
        let message = Message::read(raw_message, arrival, generated_id);
        Self { message, lane, redelivered, returns, undecodable, handle }
    }
}

/// For a message that has no id of its own.
pub fn generated_id() -> Bytes {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into()
}

/// A delivery from any queue, with its stamps still on.
pub struct Taken {
    pub raw: RawMessage,
    pub route: Route,
    pub handle: AckHandle,
}

impl Taken {
    pub(super) fn new(raw: lapin::message::Delivery, channel: Arc<SharedChannel>) -> Self {
        let (route, encoded) = shield::reveal(&raw);
        let (raw_message, _) = raw_message(encoded, raw.data);
        let handle = AckHandle { way: Way::Singly(raw.acker), channel };
        Self { raw: raw_message, route, handle }
    }
}

/// Also tells whether the properties could not be decoded.
fn raw_message(encoded: Bytes, body: Vec<u8>) -> (RawMessage, bool) {
    let decoded = wire::decode(encoded.clone());
    let undecodable = decoded.is_none();
    let properties = decoded.unwrap_or_else(|| {
        let mut properties = Properties::default();
        properties.set_header(RAW_PROPERTIES, Value::Bytes(encoded));
        properties
    });
    (RawMessage { properties, body: body.into() }, undecodable)
}

impl AckHandle {
    /// Returns false if the broker had already taken the message back.
    pub async fn ack(self, _proof: impl Custody) -> bool {
        match &self.way {
            Way::Gathered(acks, tag) => !self.is_void() && acks.ack(*tag).await,
            Way::Singly(acker) => acker.ack(BasicAckOptions::default()).await.unwrap_or(false),
        }
    }

    /// The channel is gone, so the broker has the message again.
    pub fn is_void(&self) -> bool {
        !self.channel.0.status().connected()
    }

    /// Unique in the process, unlike the channel's number.
    #[allow(dead_code)]
    pub fn channel_id(&self) -> u64 {
        self.channel.1
    }

    #[allow(dead_code)]
    pub fn watch_channel(&self) -> ChannelWatch {
        ChannelWatch(self.channel.0.status().clone())
    }

    pub async fn voided(&self) {
        while !self.is_void() {
            tokio::time::sleep(LOSS_CHECK).await;
        }
    }
}
