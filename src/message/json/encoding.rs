//! Writes the body of the JSON form piece by piece, since all of it can take six times the body's size.

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEncoding {
    Text { escaped_len: usize },
    Base64,
}

impl BodyEncoding {
    pub fn of(body: &[u8]) -> Self {
        if str::from_utf8(body).is_err() {
            return Self::Base64;
        }
        let width = |&byte| match escape(byte) {
            None => 1,
            Some(b'u') => 6,
            Some(_) => 2,
        };
        Self::Text { escaped_len: body.iter().map(width).sum() }
    }

    pub fn field(self) -> &'static str {
        if self == Self::Base64 { "bodyBase64" } else { "body" }
    }

    /// Without the quotes.
    pub fn encoded_len(self, body_len: usize) -> usize {
        match self {
            Self::Text { escaped_len } => escaped_len,
            Self::Base64 => body_len.div_ceil(3) * 4,
        }
    }

    /// Each piece but the last must have a multiple of three bytes. It may end inside a character.
    pub fn encode(self, piece: &[u8]) -> Vec<u8> {
        if self == Self::Base64 {
            return BASE64_STANDARD.encode(piece).into_bytes();
        }
        let hex = |digit: u8| if digit < 10 { b'0' + digit } else { b'a' + digit - 10 };
        let mut text = Vec::with_capacity(piece.len());
        for &byte in piece {
            match escape(byte) {
                None => text.push(byte),
                Some(b'u') => {
                    text.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)])
                }
                Some(letter) => text.extend_from_slice(&[b'\\', letter]),
            }
        }
        text
    }
}

/// What follows the backslash, if the byte needs one.
fn escape(byte: u8) -> Option<u8> {
    match byte {
        b'"' | b'\\' => Some(byte),
        b'\n' => Some(b'n'),
        b'\r' => Some(b'r'),
        b'\t' => Some(b't'),
        0x08 => Some(b'b'),
        0x0c => Some(b'f'),
        ..b' ' => Some(b'u'),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::{RawMessage, Route, arbitrary};

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn the_pieces_add_up_to_the_body_of_the_json_form(
            body in prop_oneof![r"[\x00-\x7fé😀]{0,60}".prop_map(String::into_bytes), any::<Vec<u8>>()],
            triples in 1..5usize,
        ) {
            let encoding = BodyEncoding::of(&body);
            let written: Vec<u8> = body.chunks(3 * triples).flat_map(|piece| encoding.encode(piece)).collect();
            prop_assert_eq!(written.len(), encoding.encoded_len(body.len()));
            let raw = RawMessage { body: body.into(), ..RawMessage::default() };
            let form = arbitrary::received(raw, Route::default()).to_json("orders");
            prop_assert_eq!(format!("\"{}\"", String::from_utf8(written)?), form[encoding.field()].to_string());
        }
    }
}
