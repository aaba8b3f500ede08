//! Rewrites incoming frames so that the AMQP client can parse them whatever a producer sent.
//!
//! The broker relays any bytes as a routing key, a property or a header name. The client fails its
//! whole connection on those that are not UTF-8, at every reconnect, so one message would block a
//! queue for ever. Here each message's properties become one opaque header, which [`reveal`] opens,
//! unless the [`Siphon`] takes the whole message.

use std::collections::HashMap;
use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use lapin::types::AMQPValue;

use super::siphon::{RawDelivery, Siphon, Siphoned};
use crate::message::{Route, wire};

pub(super) const METHOD_FRAME: u8 = 1;
pub(super) const HEADER_FRAME: u8 = 2;
pub(super) const BODY_FRAME: u8 = 3;
const HEARTBEAT_FRAME: u8 = 8;
const FRAME_END: u8 = 0xCE;

pub(super) const HEARTBEAT: [u8; 8] = [HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END];

/// The type, the channel and the size.
const FRAME_PREFIX: usize = 7;
const MAX_FRAME_BYTES: usize = 15 * 1024 * 1024;

/// The class, the weight and the body's size.
const HEADER_PREFIX: usize = 12;
const ONLY_HEADERS_FLAG: u16 = 0x2000;

const PROPERTIES: &str = "p";
const EXCHANGE: &str = "e";
const ROUTING_KEY: &str = "k";

#[derive(Default)]
pub(super) struct Shield {
    /// Routes that had to be masked, until the header frame on the same channel.
    masked: HashMap<u16, [Bytes; 2]>,
    siphon: Siphon,
}

impl Shield {
    /// Moves every whole frame from `input` to `output`, or as a delivery of its channel to `deliver`.
    pub fn translate(
        &mut self,
        input: &mut BytesMut,
        output: &mut Vec<u8>,
        mut deliver: impl FnMut(u16, RawDelivery),
    ) -> io::Result<()> {
        while let Some(mut prefix) = input.get(..FRAME_PREFIX) {
            let (kind, channel, size) = (prefix.get_u8(), prefix.get_u16(), prefix.get_u32() as usize);
            if ![METHOD_FRAME, HEADER_FRAME, BODY_FRAME, HEARTBEAT_FRAME].contains(&kind)
                || size > MAX_FRAME_BYTES
            {
                return Err(not_amqp());
            }
            let Some((&mut end, payload)) =
                input.get_mut(FRAME_PREFIX..=FRAME_PREFIX + size).and_then(<[u8]>::split_last_mut)
            else {
                break;
            };
            if end != FRAME_END {
                return Err(not_amqp());
            }
            match self.siphon.take(kind, channel, payload).ok_or_else(not_amqp)? {
                Siphoned::Nothing => self.pass_on(kind, channel, payload, output),
                Siphoned::Part => {}
                Siphoned::Whole(raw) => deliver(channel, raw),
            }
            input.advance(FRAME_PREFIX + size + 1);
        }
        Ok(())
    }

    fn pass_on(&mut self, kind: u8, channel: u16, payload: &mut [u8], output: &mut Vec<u8>) {
        if kind == METHOD_FRAME {
            self.mask_text(channel, payload);
        }
        output.put_u8(kind);
        output.put_u16(channel);
        wire::put_long(output, |output| match payload.split_at_checked(HEADER_PREFIX) {
            Some((prefix, properties)) if kind == HEADER_FRAME => {
                output.put_slice(prefix);
                put_opaque(output, properties, self.masked.remove(&channel));
            }
            _ => output.put_slice(payload),
        });
        output.put_u8(FRAME_END);
    }

    fn mask_text(&mut self, channel: u16, method: &mut [u8]) -> Option<()> {
        let route_at = match *method {
            // basic.deliver: the consumer tag, the delivery tag and a flag come first.
            [0, 60, 0, 60, tag_length, ..] => 5 + usize::from(tag_length) + 9,
            // basic.get-ok: the delivery tag and a flag.
            [0, 60, 0, 71, ..] => 13,
            // A close of the connection or a channel, whose text may be cut inside a character.
            [0, 10, 0, 50, ..] | [0, 20, 0, 40, ..] => {
                mask(short_string(method.get_mut(6..)?)?.0);
                return None;
            }
            _ => return None,
        };
        let (exchange, rest) = short_string(method.get_mut(route_at..)?)?;
        let route = [exchange, short_string(rest)?.0];
        if route.iter().any(|text| str::from_utf8(text).is_err()) {
            self.masked.insert(channel, route.each_ref().map(|text| Bytes::copy_from_slice(text)));
            route.into_iter().for_each(mask);
        }
        Some(())
    }
}

fn not_amqp() -> io::Error {
    io::Error::other("the answer is not AMQP 0-9-1; check the port, and amqp or amqps")
}

fn short_string(bytes: &mut [u8]) -> Option<(&mut [u8], &mut [u8])> {
    let (length, rest) = bytes.split_first_mut()?;
    rest.split_at_mut_checked(usize::from(*length))
}

fn mask(text: &mut [u8]) {
    if str::from_utf8(text).is_err() {
        text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    }
}

fn put_opaque(output: &mut Vec<u8>, properties: &[u8], route: Option<[Bytes; 2]>) {
    let route = [EXCHANGE, ROUTING_KEY].into_iter().zip(route.iter().flatten().map(Bytes::as_ref));
    output.put_u16(ONLY_HEADERS_FLAG);
    wire::put_long(output, |output| {
        for (name, bytes) in route.chain([(PROPERTIES, properties)]) {
            wire::put_short(output, name.as_bytes());
            output.put_u8(b'x');
            wire::put_long(output, |output| output.put_slice(bytes));
        }
    });
}

/// The route and the encoded properties of a delivery, as the broker sent them.
pub(super) fn reveal(delivery: &lapin::message::Delivery) -> (Route, Bytes) {
    let opaque = |name: &str, otherwise: &str| {
        let headers = delivery.properties.headers().as_ref();
        Bytes::copy_from_slice(match headers.and_then(|headers| headers.inner().get(name)) {
            Some(AMQPValue::ByteArray(bytes)) => bytes.as_slice(),
            _ => otherwise.as_bytes(),
        })
    };
    let route = Route {
        exchange: opaque(EXCHANGE, delivery.exchange.as_str()),
        routing_key: opaque(ROUTING_KEY, delivery.routing_key.as_str()),
    };
    (route, opaque(PROPERTIES, ""))
}

#[cfg(test)]
mod tests;
