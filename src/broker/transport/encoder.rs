//! Encodes the frames that bypass lapin: acks and publishes.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};

use super::frame::{ACK, BASIC, BODY_FRAME, FRAME_END, FRAME_PREFIX, HEADER_FRAME, METHOD_FRAME};
use crate::message::wire::{put_long, put_short};

const PUBLISH: u8 = 40;
const MANDATORY: u8 = 1;

/// A larger part of a body is written from where it is.
const MAX_COPIED_BYTES: usize = 16 * 1024;

/// Whole frames of one channel.
pub struct Frames {
    channel: u16,
    pieces: VecDeque<Bytes>,
    /// What follows `pieces`.
    last: Vec<u8>,
}

pub struct Publish<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub encoded_properties: &'a [u8],
    pub body: &'a Bytes,
}

impl Frames {
    pub fn on(channel: u16) -> Self {
        Self { channel, pieces: VecDeque::new(), last: Vec::new() }
    }

    pub fn ack(&mut self, tag: u64, multiple: bool) {
        self.frame(METHOD_FRAME, |out| {
            out.put_slice(&[0, BASIC, 0, ACK]);
            out.put_u64(tag);
            out.put_u8(multiple.into());
        });
    }

    /// The broker returns it if it reaches no queue. The properties must fit in `frame_max`.
    pub fn publish(&mut self, publish: Publish, frame_max: usize) {
        let Publish { exchange, routing_key, encoded_properties, body } = publish;
        self.frame(METHOD_FRAME, |out| {
            out.put_slice(&[0, BASIC, 0, PUBLISH, 0, 0]);
            put_short(out, exchange.as_bytes());
            put_short(out, routing_key.as_bytes());
            out.put_u8(MANDATORY);
        });
        self.frame(HEADER_FRAME, |out| {
            out.put_slice(&[0, BASIC, 0, 0]);
            out.put_u64(body.len() as u64);
            out.put_slice(encoded_properties);
        });
        for part in body.chunks(frame_max.saturating_sub(FRAME_PREFIX + 1).max(1)) {
            self.begin(BODY_FRAME);
            self.last.put_u32(part.len() as u32);
            if part.len() <= MAX_COPIED_BYTES {
                self.last.put_slice(part);
            } else {
                self.pieces.extend([std::mem::take(&mut self.last).into(), body.slice_ref(part)]);
            }
            self.last.put_u8(FRAME_END);
        }
    }

    fn frame(&mut self, kind: u8, payload: impl FnOnce(&mut Vec<u8>)) {
        self.begin(kind);
        put_long(&mut self.last, payload);
        self.last.put_u8(FRAME_END);
    }

    fn begin(&mut self, kind: u8) {
        self.last.put_u8(kind);
        self.last.put_u16(self.channel);
    }

    /// None is empty.
    pub(super) fn into_pieces(self) -> impl Iterator<Item = Bytes> {
        self.pieces.into_iter().chain((!self.last.is_empty()).then(|| self.last.into()))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use lapin::protocol::{AMQPClass, basic, parse_class};
    use proptest::prelude::*;

    use super::*;
    use crate::message::arbitrary::seeded;

    /// The type and the payload of each.
    fn split(frames: Frames) -> Vec<(u8, Bytes)> {
        let (channel, mut all) = (frames.channel, Bytes::from_iter(frames.into_pieces().flatten()));
        let next = || {
            let kind = all.try_get_u8().ok()?;
            assert_eq!(all.get_u16(), channel);
            let size = all.get_u32() as usize;
            let payload = all.split_to(size);
            assert_eq!(all.get_u8(), FRAME_END);
            Some((kind, payload))
        };
        std::iter::from_fn(next).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_publish_has_its_whole_body_in_frames_that_fit(size in 0..100_000usize, frame_max in 4096..50_000usize) {
            let body = Bytes::from_iter((0..size).map(|place| place as u8));
            let mut frames = Frames::on(263);
            let publish = Publish { exchange: "shop", routing_key: "paid", encoded_properties: b"ab", body: &body };
            frames.publish(publish, frame_max);

            let frames = split(frames);
            let [(METHOD_FRAME, method), (HEADER_FRAME, header), parts @ ..] = &frames[..] else { panic!() };
            let (exchange, routing_key) = ("shop".into(), "paid".into());
            let expected = basic::Publish { exchange, routing_key, mandatory: true, immediate: false };
            prop_assert_eq!(parse_class(&method[..]).unwrap().1, AMQPClass::Basic(basic::AMQPMethod::Publish(expected)));
            prop_assert_eq!(header, &[&[0, BASIC, 0, 0][..], &(size as u64).to_be_bytes(), b"ab"].concat());
            prop_assert!(parts.iter().all(|(kind, part)| *kind == BODY_FRAME && (1..=frame_max - 8).contains(&part.len())));
            prop_assert_eq!(Bytes::from_iter(parts.iter().flat_map(|(_, part)| part.clone())), body);
        }
    }
}
