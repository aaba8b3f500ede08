//! Writes the body of the JSON form piece by piece, since all of it can take six times the body's size.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Text is looked at in blocks, and one that needs no escape is copied whole. It must be under 256.
const BLOCK_BYTES: usize = 224;

/// More than an escaped block takes. As a power of two, it spares each write its bounds check.
const ESCAPED_BYTES: usize = (6 * BLOCK_BYTES).next_power_of_two();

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
        Self::Text { escaped_len: body.chunks(BLOCK_BYTES).map(escaped_len).sum() }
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

    /// Adds `piece` to `text`. Each piece but the last must have a multiple of three bytes. It may end inside
    /// a character.
    pub fn encode(self, piece: &[u8], text: &mut Vec<u8>) {
        if self == Self::Base64 {
            return text.extend_from_slice(BASE64_STANDARD.encode(piece).as_bytes());
        }
        let mut escaped = [0; ESCAPED_BYTES + size_of::<JsonForm>()];
        for block in piece.chunks(BLOCK_BYTES) {
            if count(block, needs_escape) == 0 {
                text.extend_from_slice(block);
                continue;
            }
            // With no branch on the byte, which JSON's many quotes would make slow. Each write covers the
            // unused end of the one before.
            let mut end = 0;
            let mut put = |&byte: &u8| {
                let (form, start) = (form_of(byte), end % ESCAPED_BYTES);
                if let Some(place) = escaped.get_mut(start..start + form.len()) {
                    place.copy_from_slice(&form);
                }
                end += width(form);
            };
            // The compiler unrolls a loop of known length.
            let (words, rest) = block.as_chunks::<8>();
            words.iter().for_each(|word| word.iter().for_each(&mut put));
            rest.iter().for_each(put);
            text.extend_from_slice(escaped.get(..end).unwrap_or_default());
        }
    }
}

/// A byte as a JSON string holds it, and in the last place how many bytes that takes.
type JsonForm = [u8; 8];

fn width([.., width]: JsonForm) -> usize {
    width.into()
}

fn form_of(byte: u8) -> JsonForm {
    static ALL: [JsonForm; 256] = {
        let mut all = [[0; _]; _];
        let (mut rest, mut byte) = (all.as_mut_slice(), 0u8);
        while let [first, others @ ..] = rest {
            *first = escape(byte);
            (rest, byte) = (others, byte.wrapping_add(1));
        }
        all
    };
    ALL.get(usize::from(byte)).copied().unwrap_or_default()
}

const fn escape(byte: u8) -> JsonForm {
    let letter = match byte {
        _ if !needs_escape(byte) => return [byte, 0, 0, 0, 0, 0, 0, 1],
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        _ => {
            let last = if byte & 15 < 10 { b'0' + (byte & 15) } else { b'a' + (byte & 15) - 10 };
            return [b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), last, 0, 6];
        }
    };
    [b'\\', letter, 0, 0, 0, 0, 0, 2]
}

const fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

fn escaped_len(block: &[u8]) -> usize {
    match count(block, |byte| byte < b' ') {
        0 => block.len() + count(block, needs_escape),
        _ => block.iter().map(|&byte| width(form_of(byte))).sum(),
    }
}

/// It counts in a byte, so that the compiler tests many bytes at once.
fn count(block: &[u8], test: impl Fn(u8) -> bool) -> usize {
    block.iter().fold(0u8, |count, &byte| count + u8::from(test(byte))).into()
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
            body in prop_oneof![
                r"[\x00-\x7fé😀]{0,60}".prop_map(String::into_bytes),
                r#"(x{0,500}[a"\\]{0,300}\x01{0,300}){0,2}"#.prop_map(String::into_bytes),
                any::<Vec<u8>>(),
            ],
            triples in prop_oneof![1..5usize, 70..1000usize],
        ) {
            let encoding = BodyEncoding::of(&body);
            let mut written = Vec::new();
            body.chunks(3 * triples).for_each(|piece| encoding.encode(piece, &mut written));
            prop_assert_eq!(written.len(), encoding.encoded_len(body.len()));
            let raw = RawMessage { body: body.into(), ..RawMessage::default() };
            let form = arbitrary::received(raw, Route::default()).to_json("orders");
            prop_assert_eq!(format!("\"{}\"", String::from_utf8(written)?), form[encoding.field()].to_string());
        }
    }
}
