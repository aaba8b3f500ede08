//! A message in a form that can be published without failing, or closing the connection.

use bytes::Bytes;

use crate::broker::transport::Connection;
use crate::message::{Properties, RawMessage, Table, Value, wire};

/// Left free in the header frame for what the broker adds when it dead-letters a message.
const SPARE_BYTES: usize = 3 * 1024;

/// The broker accepts this as `reply_to` only from the client that waits for the reply.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub struct Publishable {
    pub encoded_properties: Vec<u8>,
    pub body: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Unpublishable {
    #[error("the properties and headers take {size} bytes, and the broker's frames have room for {room}")]
    TooLarge { size: usize, room: usize },
    #[error("replyTo: {DIRECT_REPLY_TO} is only for an AMQP client that waits for the reply")]
    DirectReply,
    #[error("properties and header names must be UTF-8 with no NUL, and headers nest at most 64 deep")]
    Unencodable,
}

pub fn header_room(connection: &Connection) -> usize {
    (connection.amqp.configuration().frame_max() as usize).saturating_sub(SPARE_BYTES)
}

impl Publishable {
    pub fn plain(raw: &RawMessage, room: usize) -> Result<Self, Unpublishable> {
        let encoded = wire::encode(&raw.properties);
        if encoded.len() > room {
            return Err(Unpublishable::TooLarge { size: encoded.len(), room });
        }
        if raw.properties.reply_to.as_ref().is_some_and(|to| to == DIRECT_REPLY_TO) {
            return Err(Unpublishable::DirectReply);
        }
        if !is_readable(&raw.properties) {
            return Err(Unpublishable::Unencodable);
        }
        Ok(Self { encoded_properties: encoded, body: raw.body.clone() })
    }

    pub fn without_properties(body: Bytes) -> Self {
        Self { encoded_properties: wire::encode(&Properties::default()), body }
    }

    pub fn size(&self) -> usize {
        self.encoded_properties.len() + self.body.len()
    }

    pub fn plain_or_wrapped(raw: &RawMessage, room: usize) -> Result<Self, Unpublishable> {
        Self::plain(raw, room).or_else(|_| Self::plain(&raw.wrapped(room), usize::MAX))
    }
}

/// Whether other AMQP clients can read them. The broker would relay them anyway.
fn is_readable(properties: &Properties) -> bool {
    fn is_name(bytes: &[u8]) -> bool {
        str::from_utf8(bytes).is_ok() && !bytes.contains(&0)
    }
    fn in_table(table: &Table, depth: usize) -> bool {
        table.iter().all(|(name, value)| is_name(name) && in_value(value, depth))
    }
    fn in_value(value: &Value, depth: usize) -> bool {
        match value {
            Value::Table(table) => depth < wire::MAX_DEPTH && in_table(table, depth + 1),
            Value::Array(items) => {
                depth < wire::MAX_DEPTH && items.iter().all(|item| in_value(item, depth + 1))
            }
            Value::Unopened { .. } => false,
            _ => true,
        }
    }
    let short = [
        &properties.content_type,
        &properties.content_encoding,
        &properties.correlation_id,
        &properties.reply_to,
        &properties.expiration,
        &properties.message_id,
        &properties.kind,
        &properties.user_id,
        &properties.app_id,
        &properties.cluster_id,
    ];
    short.into_iter().flatten().all(|text| is_name(text)) && in_table(&properties.headers, 1)
}

#[cfg(test)]
mod tests {
    use lapin::protocol::basic::{gen_properties, parse_properties};
    use proptest::prelude::*;

    use super::*;
    use crate::message::arbitrary;

    /// What lapin writes after it has read `encoded`.
    fn through_lapin(encoded: &[u8]) -> Option<Vec<u8>> {
        let (_, parsed) = parse_properties(encoded).ok()?;
        Some(gen_properties(&parsed)(Vec::new().into()).ok()?.into_inner().0)
    }

    /// Each byte in turn is spoilt, so that no place for a name is missed.
    #[test]
    fn what_is_publishable_is_what_another_client_can_read_and_write() {
        let text = || Some(Bytes::from("ab"));
        let inner = Value::Table(Table::from([("ab".into(), Value::text("ab"))]));
        let full = wire::encode(&Properties {
            content_type: text(),
            content_encoding: text(),
            headers: Table::from([("ab".into(), inner.clone()), ("cd".into(), Value::Array(vec![inner]))]),
            delivery_mode: Some(2),
            priority: Some(1),
            correlation_id: text(),
            reply_to: text(),
            expiration: text(),
            message_id: text(),
            timestamp: Some(1),
            kind: text(),
            user_id: text(),
            app_id: text(),
            cluster_id: text(),
        });
        let mut refused = 0;
        for (place, byte) in (0..full.len()).flat_map(|place| [(place, 0), (place, 0xff)]) {
            let mut encoded = full.clone();
            encoded[place] = byte;
            let Some(properties) = wire::decode(encoded.into()) else { continue };
            assert_eq!(
                is_readable(&properties),
                through_lapin(&wire::encode(&properties)).is_some(),
                "{place}"
            );
            refused += usize::from(!is_readable(&properties));
        }
        assert!(refused >= 56, "{refused}");
    }

    #[test]
    fn tables_are_published_as_deep_as_another_client_reads_them() {
        let (mut properties, mut value) = (Properties::default(), Value::Void);
        for depth in 2..80 {
            value = Value::Table(Table::from([("a".into(), value)]));
            properties.headers.insert("a".into(), value.clone());
            assert_eq!(is_readable(&properties), depth <= 64);
            assert_eq!(through_lapin(&wire::encode(&properties)).is_some(), depth <= 64, "{depth}");
        }
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn every_copy_can_be_published_unchanged_or_wrapped(message in arbitrary::message()) {
            let copy = message.copy("orders", None);
            prop_assert!(Publishable::plain(&copy.wrapped(4000), usize::MAX).is_ok());
            if let Ok(Publishable { encoded_properties, .. }) = Publishable::plain(&copy, usize::MAX) {
                let written = through_lapin(&encoded_properties).unwrap();
                prop_assert_eq!(wire::decode(written.into()), Some(copy.properties));
            }
        }
    }
}
