//! Properties to and from their AMQP 0-9-1 encoding.
//!
//! AMQP clients refuse names that are not UTF-8, NUL bytes and deep tables, all of which the
//! broker relays. This codec takes them, so that no such message is lost or changed.

use bytes::{Buf, BufMut, Bytes};

use super::{Properties, Table, Value};

/// Bounds the recursion of everything that walks a [`Value`].
pub const MAX_DEPTH: usize = 64;

/// Bounds the tree that headers become. A value weighs 1, and an array or a table more, but none weighs
/// more than its bytes. So this is over what a header frame of 128 KiB holds.
pub(super) const MAX_WEIGHT: usize = 160_000;
pub(super) const CONTAINER_WEIGHT: usize = 4;

/// Enough for the properties of most copies.
const USUAL_BYTES: usize = 1000;

/// Each property has one bit, from the highest down.
const FIRST_FLAG: u16 = 1 << 15;

pub fn decode(mut input: Bytes) -> Option<Properties> {
    let input = &mut input;
    let mut flags = input.try_get_u16().ok()?;
    let flags = &mut flags;
    let mut spare = MAX_WEIGHT;
    let octet = |input: &mut Bytes| input.try_get_u8().ok();
    let properties = Properties {
        content_type: flagged(flags, input, short_bytes)?,
        content_encoding: flagged(flags, input, short_bytes)?,
        headers: flagged(flags, input, |input| table(long_bytes(input)?, 1, &mut spare))?.unwrap_or_default(),
        delivery_mode: flagged(flags, input, octet)?,
        priority: flagged(flags, input, octet)?,
        correlation_id: flagged(flags, input, short_bytes)?,
        reply_to: flagged(flags, input, short_bytes)?,
        expiration: flagged(flags, input, short_bytes)?,
        message_id: flagged(flags, input, short_bytes)?,
        timestamp: flagged(flags, input, |input| input.try_get_u64().ok())?,
        kind: flagged(flags, input, short_bytes)?,
        user_id: flagged(flags, input, short_bytes)?,
        app_id: flagged(flags, input, short_bytes)?,
        cluster_id: flagged(flags, input, short_bytes)?,
    };
    input.is_empty().then_some(properties)
}

/// The next property: `Some(None)` if it is absent, `None` if it is malformed.
fn flagged<T>(
    flags: &mut u16,
    input: &mut Bytes,
    read: impl FnOnce(&mut Bytes) -> Option<T>,
) -> Option<Option<T>> {
    let present = *flags & FIRST_FLAG != 0;
    *flags <<= 1;
    if present { read(input).map(Some) } else { Some(None) }
}

pub fn short_bytes(input: &mut Bytes) -> Option<Bytes> {
    let length = input.try_get_u8().ok()?.into();
    (length <= input.len()).then(|| input.split_to(length))
}

pub fn long_bytes(input: &mut Bytes) -> Option<Bytes> {
    let length = input.try_get_u32().ok()?.try_into().ok()?;
    (length <= input.len()).then(|| input.split_to(length))
}

fn table(mut input: Bytes, depth: usize, spare: &mut usize) -> Option<Table> {
    *spare = spare.checked_sub(CONTAINER_WEIGHT)?;
    let mut table = Table::new();
    while !input.is_empty() {
        let (name, value) = (short_bytes(&mut input)?, value(&mut input, depth, spare)?);
        // Of two entries with one name, the broker honours the first.
        table.entry(name).or_insert(value);
    }
    Some(table)
}

fn array(mut input: Bytes, depth: usize, spare: &mut usize) -> Option<Vec<Value>> {
    *spare = spare.checked_sub(CONTAINER_WEIGHT)?;
    let mut items = Vec::new();
    while !input.is_empty() {
        items.push(value(&mut input, depth, spare)?);
    }
    Some(items)
}

/// The tags are RabbitMQ's, which differ from the specification's.
fn value(input: &mut Bytes, depth: usize, spare: &mut usize) -> Option<Value> {
    *spare = spare.checked_sub(1)?;
    Some(match input.try_get_u8().ok()? {
        b't' => Value::Bool(input.try_get_u8().ok()? != 0),
        b'b' => Value::I8(input.try_get_i8().ok()?),
        b'B' => Value::U8(input.try_get_u8().ok()?),
        b's' | b'U' => Value::I16(input.try_get_i16().ok()?),
        b'u' => Value::U16(input.try_get_u16().ok()?),
        b'I' => Value::I32(input.try_get_i32().ok()?),
        b'i' => Value::U32(input.try_get_u32().ok()?),
        b'l' | b'L' => Value::I64(input.try_get_i64().ok()?),
        b'f' => Value::F32(input.try_get_f32().ok()?),
        b'd' => Value::F64(input.try_get_f64().ok()?),
        b'D' => Value::Decimal { scale: input.try_get_u8().ok()?, digits: input.try_get_u32().ok()? },
        b'S' => Value::Text(long_bytes(input)?),
        b'x' => Value::Bytes(long_bytes(input)?),
        b'T' => Value::Timestamp(input.try_get_u64().ok()?),
        b'V' => Value::Void,
        tag @ (b'A' | b'F') if depth >= MAX_DEPTH => Value::Unopened { tag, content: long_bytes(input)? },
        b'A' => Value::Array(array(long_bytes(input)?, depth + 1, spare)?),
        b'F' => Value::Table(table(long_bytes(input)?, depth + 1, spare)?),
        _ => return None,
    })
}

pub fn encode(properties: &Properties) -> Vec<u8> {
    let mut list = PropertyList { flags: 0, next_flag: FIRST_FLAG, content: Vec::with_capacity(USUAL_BYTES) };
    list.content.put_u16(0);
    let short = |out: &mut Vec<u8>, bytes: &Bytes| put_short(out, bytes);
    let headers = Some(&properties.headers).filter(|headers| !headers.is_empty());
    list.put(properties.content_type.as_ref(), short);
    list.put(properties.content_encoding.as_ref(), short);
    list.put(headers, put_table);
    list.put(properties.delivery_mode, Vec::put_u8);
    list.put(properties.priority, Vec::put_u8);
    list.put(properties.correlation_id.as_ref(), short);
    list.put(properties.reply_to.as_ref(), short);
    list.put(properties.expiration.as_ref(), short);
    list.put(properties.message_id.as_ref(), short);
    list.put(properties.timestamp, Vec::put_u64);
    list.put(properties.kind.as_ref(), short);
    list.put(properties.user_id.as_ref(), short);
    list.put(properties.app_id.as_ref(), short);
    list.put(properties.cluster_id.as_ref(), short);
    list.content.splice(..2, list.flags.to_be_bytes());
    list.content
}

struct PropertyList {
    flags: u16,
    next_flag: u16,
    content: Vec<u8>,
}

impl PropertyList {
    fn put<T>(&mut self, property: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        if let Some(property) = property {
            self.flags |= self.next_flag;
            write(&mut self.content, property);
        }
        self.next_flag >>= 1;
    }
}

/// Whatever fills a short string is checked against its 255 bytes where it enters.
pub fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = u8::try_from(bytes.len()).unwrap_or(u8::MAX);
    out.put_u8(length);
    out.put_slice(bytes.get(..length.into()).unwrap_or(bytes));
}

/// Writes what `content` writes, after its length.
pub fn put_long(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    content(out);
    let length = u32::try_from(out.len() - start - 4).unwrap_or(u32::MAX);
    if let Some(slot) = out.get_mut(start..start + 4) {
        slot.copy_from_slice(&length.to_be_bytes());
    }
}

fn put_table(out: &mut Vec<u8>, table: &Table) {
    put_long(out, |out| {
        for (name, value) in table {
            put_short(out, name);
            put_value(out, value);
        }
    });
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    let fixed = |out: &mut Vec<u8>, tag: u8, bytes: &[u8]| {
        out.put_u8(tag);
        out.put_slice(bytes);
    };
    let long = |out: &mut Vec<u8>, tag: u8, bytes: &[u8]| {
        out.put_u8(tag);
        put_long(out, |out| out.put_slice(bytes));
    };
    match value {
        Value::Bool(flag) => fixed(out, b't', &[u8::from(*flag)]),
        Value::I8(n) => fixed(out, b'b', &n.to_be_bytes()),
        Value::U8(n) => fixed(out, b'B', &n.to_be_bytes()),
        Value::I16(n) => fixed(out, b's', &n.to_be_bytes()),
        Value::U16(n) => fixed(out, b'u', &n.to_be_bytes()),
        Value::I32(n) => fixed(out, b'I', &n.to_be_bytes()),
        Value::U32(n) => fixed(out, b'i', &n.to_be_bytes()),
        Value::I64(n) => fixed(out, b'l', &n.to_be_bytes()),
        Value::F32(n) => fixed(out, b'f', &n.to_be_bytes()),
        Value::F64(n) => fixed(out, b'd', &n.to_be_bytes()),
        Value::Timestamp(n) => fixed(out, b'T', &n.to_be_bytes()),
        Value::Void => fixed(out, b'V', &[]),
        Value::Decimal { scale, digits } => {
            fixed(out, b'D', &[*scale]);
            out.put_u32(*digits);
        }
        Value::Text(bytes) => long(out, b'S', bytes),
        Value::Bytes(bytes) => long(out, b'x', bytes),
        Value::Unopened { tag, content } => long(out, *tag, content),
        Value::Array(items) => {
            out.put_u8(b'A');
            put_long(out, |out| items.iter().for_each(|item| put_value(out, item)));
        }
        Value::Table(table) => {
            out.put_u8(b'F');
            put_table(out, table);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::arbitrary;

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn any_properties_survive_the_wire(properties in arbitrary::properties()) {
            prop_assert_eq!(decode(encode(&properties).into()), Some(properties));
        }

        #[test]
        fn damaged_input_is_refused_or_read_to_a_fixed_point(
            properties in arbitrary::properties(),
            damage in arbitrary::damage(),
        ) {
            if let Some(read) = decode(damage.apply(encode(&properties)).into()) {
                let again = encode(&read);
                prop_assert_eq!(decode(again.clone().into()).map(|read| encode(&read)), Some(again));
            }
        }
    }

    #[test]
    fn tables_of_any_depth_are_kept_byte_for_byte() {
        let mut value = vec![b'V'];
        for _ in 0..20_000 {
            let length = (value.len() as u32).to_be_bytes();
            value.splice(0..0, [b"A".as_slice(), &length].concat());
        }
        let mut encoded = vec![0x20, 0];
        put_long(&mut encoded, |out| out.extend([b"\x04deep".as_slice(), &value].concat()));
        assert_eq!(encode(&decode(encoded.clone().into()).unwrap()), encoded);
    }
}
