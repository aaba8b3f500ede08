//! The JSON form of a message.
//!
//! Headers are plain JSON, as apps want them. What that leaves out is beside them: `headerTypes`,
//! and the encoded properties if even that is not enough.

mod dead;
pub(super) mod encoding;
pub(super) mod form;
pub(super) mod parse;
pub(super) mod weight;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Map, Value as Json, json};

use super::{Message, Properties, Table, Value, wire};

impl Message {
    pub fn to_json(&self, queue: &str) -> Json {
        let (field, body) = match str::from_utf8(&self.body) {
            Ok(text) => ("body", text.into()),
            Err(_) => ("bodyBase64", base64(&self.body)),
        };
        let mut form = self.to_json_without_body(queue);
        if let Json::Object(fields) = &mut form {
            fields.insert(field.to_owned(), body);
        }
        form
    }

    pub fn to_json_without_body(&self, queue: &str) -> Json {
        let mut form = Map::new();
        let texts = [
            ("id", &self.id.value),
            ("exchange", &self.route.exchange),
            ("routingKey", &self.route.routing_key),
        ];
        for (name, bytes) in texts {
            form.insert(name.to_owned(), String::from_utf8_lossy(bytes).into());
            if str::from_utf8(bytes).is_err() {
                form.insert(format!("{name}Base64"), base64(bytes));
            }
        }

        let mut writer = Writer { exact: true };
        let (headers, types) = writer.table(&self.properties.headers);
        let properties = writer.properties(&self.properties);
        let always = [
            ("queue", queue.into()),
            ("retryCount", self.history.retry_count.into()),
            ("reason", json!(self.history.reason)),
            ("deadReason", Json::Null),
            ("properties", properties),
            ("headers", headers),
        ];
        let if_needed = [
            ("headerTypes", Some(types).filter(|types| !types.is_null())),
            ("propertiesBase64", (!writer.exact).then(|| base64(&wire::encode(&self.properties)))),
        ];
        let fields =
            always.into_iter().chain(if_needed.into_iter().filter_map(|(name, value)| Some((name, value?))));
        form.extend(fields.map(|(name, value)| (name.to_owned(), value)));
        form.into()
    }
}

fn base64(bytes: &[u8]) -> Json {
    BASE64_STANDARD.encode(bytes).into()
}

struct Writer {
    /// Nothing has been lost so far.
    exact: bool,
}

impl Writer {
    fn text(&mut self, bytes: &[u8]) -> String {
        self.exact &= str::from_utf8(bytes).is_ok();
        String::from_utf8_lossy(bytes).into_owned()
    }

    fn properties(&mut self, properties: &Properties) -> Json {
        let mut text = |bytes: &Option<Bytes>| json!(bytes.as_ref().map(|bytes| self.text(bytes)));
        let all = [
            ("contentType", text(&properties.content_type)),
            ("contentEncoding", text(&properties.content_encoding)),
            ("priority", json!(properties.priority)),
            ("correlationId", text(&properties.correlation_id)),
            ("replyTo", text(&properties.reply_to)),
            ("expiration", text(&properties.expiration)),
            ("messageId", text(&properties.message_id)),
            ("timestamp", json!(properties.timestamp)),
            ("type", text(&properties.kind)),
            ("userId", text(&properties.user_id)),
            ("appId", text(&properties.app_id)),
            ("clusterId", text(&properties.cluster_id)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    fn table(&mut self, table: &Table) -> (Json, Json) {
        let (mut values, mut types) = (Map::new(), Map::new());
        for (name, value) in table {
            let (name, (value, kind)) = (self.text(name), self.value(value));
            if !kind.is_null() {
                types.insert(name.clone(), kind);
            }
            values.insert(name, value);
        }
        (values.into(), if types.is_empty() { Json::Null } else { types.into() })
    }

    /// The value, and its type unless the JSON implies it.
    fn value(&mut self, value: &Value) -> (Json, Json) {
        let kind = match value {
            Value::Table(table) => return self.table(table),
            Value::Array(items) => {
                let (values, types): (Vec<_>, Vec<_>) = items.iter().map(|item| self.value(item)).unzip();
                return (
                    values.into(),
                    if types.iter().all(Json::is_null) { Json::Null } else { types.into() },
                );
            }
            Value::Bytes(bytes) => return (base64(bytes), "bytes".into()),
            Value::Text(bytes) if str::from_utf8(bytes).is_err() => {
                return (base64(bytes), "textBase64".into());
            }
            Value::Decimal { scale, .. } => Some(format!("decimal{scale}")),
            Value::Unopened { .. } => {
                self.exact = false;
                None
            }
            Value::I8(_) => Some("int8".to_owned()),
            Value::U8(_) => Some("uint8".to_owned()),
            Value::I16(_) => Some("int16".to_owned()),
            Value::U16(_) => Some("uint16".to_owned()),
            Value::I32(_) => Some("int32".to_owned()),
            Value::U32(_) => Some("uint32".to_owned()),
            // There are many NaNs, and one word for them.
            Value::F32(n) => {
                self.exact &= !n.is_nan();
                Some("float32".to_owned())
            }
            Value::F64(n) => {
                self.exact &= !n.is_nan();
                Some("float64".to_owned())
            }
            Value::Timestamp(_) => Some("timestamp".to_owned()),
            Value::Text(_) | Value::Bool(_) | Value::I64(_) | Value::Void => None,
        };
        (value.plain_json(), json!(kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{RawMessage, Route, arbitrary};

    fn form(properties: Properties, body: &'static [u8]) -> Json {
        let route = Route { exchange: "shop".into(), routing_key: "order.paid".into() };
        arbitrary::received(RawMessage { properties, body: body.into() }, route).to_json("orders")
    }

    #[test]
    fn headers_are_plain_with_their_types_beside_them() {
        let mut properties =
            Properties { message_id: Some("m1".into()), priority: Some(2), ..Properties::default() };
        properties.set_header("tenant", Value::text("eu"));
        properties.set_header("sizes", Value::Array(vec![Value::I64(1), Value::U8(2)]));
        properties.set_header("price", Value::Decimal { scale: 2, digits: 1990 });
        properties.set_header("mac", Value::Bytes(vec![255].into()));
        let expected = json!({
            "id": "m1", "queue": "orders", "exchange": "shop", "routingKey": "order.paid",
            "retryCount": 0, "reason": null, "deadReason": null,
            "properties": {"messageId": "m1", "priority": 2},
            "headers": {"tenant": "eu", "sizes": [1, 2], "price": 19.9, "mac": "/w=="},
            "headerTypes": {"sizes": [null, "uint8"], "price": "decimal2", "mac": "bytes"},
            "body": "{}",
        });
        assert_eq!(form(properties, b"{}"), expected);
    }

    #[test]
    fn what_is_not_text_is_kept_in_base64() {
        let properties = Properties { correlation_id: Some(vec![0xff].into()), ..Properties::default() };
        let form = form(properties.clone(), b"\xff");
        assert_eq!((form.get("body"), &form["bodyBase64"]), (None, &json!("/w==")));
        let encoded = BASE64_STANDARD.decode(form["propertiesBase64"].as_str().unwrap()).unwrap();
        assert_eq!(wire::decode(encoded.into()), Some(properties));
    }
}
