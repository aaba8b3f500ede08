//! Takes a subscription's deliveries out of the incoming frames, before the AMQP client sees them.
//!
//! The client would spend a quarter of the sidecar's time on parsing them, on a thread of its own.

use std::collections::HashMap;

use bytes::{Buf, Bytes};

use super::shield::{BODY_FRAME, HEADER_FRAME, METHOD_FRAME};
use crate::message::Route;

/// Only deliveries with this tag are taken.
pub(super) const CONSUMER_TAG: &str = "backstop";

const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

/// A delivery as the broker sent it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct RawDelivery {
    pub tag: u64,
    pub redelivered: bool,
    pub route: Route,
    pub properties: Bytes,
    pub body: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Siphoned {
    /// The frame is the client's.
    Nothing,
    Part,
    Whole(RawDelivery),
}

/// The deliveries under way, by channel, with the size of the body once that is known.
#[derive(Default)]
pub(super) struct Siphon(HashMap<u16, (RawDelivery, Option<usize>)>);

impl Siphon {
    /// `None` if the frame makes no sense where it is.
    pub fn take(&mut self, kind: u8, channel: u16, mut payload: &[u8]) -> Option<Siphoned> {
        if kind == METHOD_FRAME {
            let Some(fields) = payload.strip_prefix(&BASIC_DELIVER).and_then(after_own_tag) else {
                self.0.remove(&channel);
                return Some(Siphoned::Nothing);
            };
            self.0.insert(channel, (begin(fields)?, None));
            return Some(Siphoned::Part);
        }
        let Some((raw, size)) = self.0.get_mut(&channel) else { return Some(Siphoned::Nothing) };
        match (kind, *size) {
            (HEADER_FRAME, None) => {
                let _class_and_weight = payload.try_get_u32().ok()?;
                raw.body
                    .try_reserve_exact(*size.insert(payload.try_get_u64().ok()?.try_into().ok()?))
                    .ok()?;
                raw.properties = Bytes::copy_from_slice(payload);
            }
            (BODY_FRAME, Some(size)) if raw.body.len() + payload.len() <= size => {
                raw.body.extend_from_slice(payload)
            }
            _ => return None,
        }
        if Some(raw.body.len()) < *size {
            return Some(Siphoned::Part);
        }
        self.0.remove(&channel).map(|(raw, _)| Siphoned::Whole(raw))
    }
}

fn short<'a>(fields: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*fields.split_off_first()?);
    fields.split_off(..length)
}

fn after_own_tag(mut fields: &[u8]) -> Option<&[u8]> {
    (short(&mut fields)? == CONSUMER_TAG.as_bytes()).then_some(fields)
}

fn begin(mut fields: &[u8]) -> Option<RawDelivery> {
    let (tag, redelivered) = (fields.try_get_u64().ok()?, fields.try_get_u8().ok()? & 1 == 1);
    let mut name = || short(&mut fields).map(Bytes::copy_from_slice);
    Some(RawDelivery {
        tag,
        redelivered,
        route: Route { exchange: name()?, routing_key: name()? },
        ..RawDelivery::default()
    })
}
