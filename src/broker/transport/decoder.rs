//! The delivery decoder: takes deliveries, gets, returns and confirms out of the incoming frames.
//!
//! The broker relays any bytes as a routing key, a property or a header name. lapin fails its whole
//! connection on those that are not UTF-8, at every reconnect, so one message would block a queue
//! for ever. Its parser would also take a quarter of the sidecar's time.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use lapin::protocol::{AMQPClass, AMQPError, channel, connection, parse_class};
use lapin::{ChannelState, ErrorKind};

use super::frame::{
    ACK, BASIC, BODY_FRAME, FRAME_END, FRAME_PREFIX, HEADER_FRAME, HEARTBEAT_FRAME, METHOD_FRAME,
};
use crate::bodies::{Placement, buffer_for};
use crate::message::Route;

pub const HEARTBEAT: [u8; 8] = [HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END];

const MAX_FRAME_BYTES: usize = 15 * 1024 * 1024;

const RETURN: u8 = 50;
const DELIVER: u8 = 60;
const GET_OK: u8 = 71;
const GET_EMPTY: u8 = 72;
const NACK: u8 = 120;

/// A message as the broker sent it.
#[derive(Debug, Default, PartialEq)]
pub struct RawDelivery {
    pub tag: u64,
    pub redelivered: bool,
    pub route: Route,
    pub properties: Bytes,
    pub body: Bytes,
    pub placement: Placement,
}

/// What the broker says about a channel's publishes, which it numbers from 1.
#[derive(Clone, Debug, PartialEq)]
pub enum PublishEvent {
    /// `multiple` covers every earlier one that has no answer yet.
    Answered { number: u64, multiple: bool, is_confirmed: bool },
    /// It does not say which.
    Returned,
    /// On channel 0 it is the whole connection.
    Closed(lapin::Error),
}

/// What the frames hold beside deliveries.
#[derive(Debug, Default, PartialEq)]
pub struct Rest {
    pub for_lapin: Vec<u8>,
    /// Each with its channel's number.
    pub events: Vec<(u16, PublishEvent)>,
}

/// Holds the message that is arriving on each channel.
#[derive(Default)]
pub struct Decoder(BTreeMap<u16, Incomplete>);

struct Incomplete {
    method: u8,
    delivery: RawDelivery,
    body: Vec<u8>,
    /// Known from the header frame on.
    body_size: Option<usize>,
}

impl Decoder {
    pub fn is_within_a_message(&self) -> bool {
        !self.0.is_empty()
    }

    /// Consumes every whole frame of `input`. Messages go to `deliver`, with their channel's number.
    pub fn decode(
        &mut self,
        input: &mut BytesMut,
        Rest { for_lapin, events }: &mut Rest,
        mut deliver: impl FnMut(u16, RawDelivery),
    ) -> io::Result<()> {
        while let Some(mut prefix) = input.get(..FRAME_PREFIX) {
            let (kind, channel, size) = (prefix.get_u8(), prefix.get_u16(), prefix.get_u32() as usize);
            if !matches!(kind, METHOD_FRAME | HEADER_FRAME | BODY_FRAME | HEARTBEAT_FRAME)
                || size > MAX_FRAME_BYTES
            {
                return Err(not_amqp());
            }
            let Some(frame) = input.get_mut(..=FRAME_PREFIX + size) else { break };
            let Some([payload @ .., FRAME_END]) = frame.get_mut(FRAME_PREFIX..) else {
                return Err(not_amqp());
            };
            match (kind, &*payload) {
                (METHOD_FRAME, [0, BASIC, 0, method @ (DELIVER | GET_OK | RETURN), fields @ ..]) => {
                    self.0.insert(channel, Incomplete::begin(*method, fields).ok_or_else(not_amqp)?);
                }
                (METHOD_FRAME, [0, BASIC, 0, method @ (ACK | NACK), number @ .., flags]) => {
                    let number = u64::from_be_bytes(number.try_into().map_err(|_| not_amqp())?);
                    let (multiple, is_confirmed) = (flags & 1 == 1, *method == ACK);
                    events.push((channel, PublishEvent::Answered { number, multiple, is_confirmed }));
                }
                (METHOD_FRAME | HEARTBEAT_FRAME, _) => {
                    events.extend(read_close(payload).map(|why| (channel, PublishEvent::Closed(why))));
                    for_lapin.extend_from_slice(frame);
                }
                _ => {
                    let Entry::Occupied(mut entry) = self.0.entry(channel) else { return Err(not_amqp()) };
                    if entry.get_mut().add(kind, payload).ok_or_else(not_amqp)? {
                        let Incomplete { method, delivery, body, .. } = entry.remove();
                        if method == RETURN {
                            events.push((channel, PublishEvent::Returned));
                        } else {
                            deliver(channel, RawDelivery { body: body.into(), ..delivery });
                        }
                        if method == GET_OK {
                            for_lapin.extend(get_empty(channel));
                        }
                    }
                }
            }
            input.advance(FRAME_PREFIX + size + 1);
        }
        Ok(())
    }
}

impl Incomplete {
    fn begin(method: u8, mut fields: &[u8]) -> Option<Self> {
        let mut delivery = RawDelivery::default();
        if method == RETURN {
            let _code_and_text = (fields.try_get_u16().ok()?, short_string(&mut fields)?);
        } else {
            if method == DELIVER {
                let _consumer_tag = short_string(&mut fields)?;
            }
            delivery.tag = fields.try_get_u64().ok()?;
            delivery.redelivered = fields.try_get_u8().ok()? & 1 == 1;
        }
        let mut name = || short_string(&mut fields).map(Bytes::copy_from_slice);
        delivery.route = Route { exchange: name()?, routing_key: name()? };
        Some(Self { method, delivery, body: Vec::new(), body_size: None })
    }

    /// Whether the message is now whole. `None` if the frame is out of place.
    fn add(&mut self, kind: u8, mut payload: &[u8]) -> Option<bool> {
        let (properties, body) = (&mut self.delivery.properties, &mut self.body);
        match (kind, self.body_size) {
            (HEADER_FRAME, None) => {
                let _class_and_weight = payload.try_get_u32().ok()?;
                let size = payload.try_get_u64().ok()?.try_into().ok()?;
                *body = buffer_for(size).ok()?;
                *properties = Bytes::copy_from_slice(payload);
                self.body_size = Some(size);
            }
            (BODY_FRAME, Some(size)) if body.len() + payload.len() <= size => body.extend_from_slice(payload),
            _ => return None,
        }
        Some(Some(body.len()) == self.body_size)
    }
}

fn not_amqp() -> io::Error {
    io::Error::other(
        "the answer is not AMQP 0-9-1; check the port, and whether the URL should start with amqp or amqps",
    )
}

fn short_string<'a>(fields: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*fields.split_off_first()?);
    fields.split_off(..length)
}

/// lapin waits for an answer to each `basic.get`, and this one has no content.
fn get_empty(channel: u16) -> [u8; 13] {
    let [high, low] = channel.to_be_bytes();
    [METHOD_FRAME, high, low, 0, 0, 0, 5, 0, BASIC, 0, GET_EMPTY, 0, FRAME_END]
}

/// The reason, if `method` is a `connection.close` or a `channel.close`. The broker may have cut its text
/// inside a character, which is masked here for lapin's sake.
fn read_close(method: &mut [u8]) -> Option<lapin::Error> {
    let ([0, 10, 0, 50, _, _, length, rest @ ..] | [0, 20, 0, 40, _, _, length, rest @ ..]) = method else {
        return None;
    };
    if let Some(text) = rest.get_mut(..usize::from(*length)).filter(|text| str::from_utf8(text).is_err()) {
        text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    }
    let refusal = match parse_class(&*method) {
        Ok((_, AMQPClass::Channel(channel::AMQPMethod::Close(close)))) => AMQPError::try_from(close).ok(),
        Ok((_, AMQPClass::Connection(connection::AMQPMethod::Close(close)))) => close.try_into().ok(),
        _ => None,
    };
    let unexplained = ErrorKind::InvalidChannelState(ChannelState::Closed, "publish");
    Some(refusal.map_or(unexplained, ErrorKind::ProtocolError).into())
}

#[cfg(test)]
mod tests;
