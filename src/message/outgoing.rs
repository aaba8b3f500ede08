//! A message that the app publishes.

use bytes::Bytes;

use super::json::form::{Form, HeaderFields, ParseError, parse};
use super::{Properties, RawMessage, Route, Value, stamps};

/// Several times what fits a header frame. Parsed, JSON can take 70 times its size.
const MAX_HEADERS_JSON: usize = 512 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Outgoing {
    pub exchange: String,
    pub routing_key: String,
    pub raw: RawMessage,
}

fn is_oversized(headers: &str) -> bool {
    headers.len() > MAX_HEADERS_JSON
}

impl Outgoing {
    /// Whether that is why [`Self::from_json`] refuses it.
    pub fn has_oversized_headers(text: &[u8]) -> bool {
        parse(text).is_ok_and(|fields: HeaderFields| fields.any(is_oversized))
    }

    /// Makes the raw message persistent, with a `message_id`, and with no route but `route`.
    pub fn new(route: Route, mut raw: RawMessage, id: impl FnOnce() -> Bytes) -> Result<Self, String> {
        let properties = &mut raw.properties;
        properties.delivery_mode = Properties::PERSISTENT;
        properties.message_id =
            properties.message_id.take().filter(|id| !id.is_empty()).or_else(|| Some(id()));
        stamps::move_routing_headers(properties);
        if let Some((name, _)) = properties.headers.iter().find(|(_, value)| !is_finite(value)) {
            // Older brokers close the connection.
            let name = String::from_utf8_lossy(name);
            return Err(format!("headers.{name}: a number must be finite"));
        }
        let text = |field, bytes: Bytes| {
            let text = String::from_utf8(bytes.into()).ok().filter(|text| !text.contains('\0'));
            text.ok_or_else(|| format!("{field}: it must be UTF-8, with no NUL"))
        };
        let (exchange, routing_key) =
            (text("exchange", route.exchange)?, text("routingKey", route.routing_key)?);
        Ok(Self { exchange, routing_key, raw })
    }

    /// What the form says of earlier attempts is left behind: this is a new message.
    pub fn from_json(text: &[u8], generate_id: impl FnOnce() -> Bytes) -> Result<Self, String> {
        let describe = |error| match error {
            ParseError::NotAnObject => "the body is not a JSON object".to_owned(),
            ParseError::Truncated => "the JSON is cut short".to_owned(),
            ParseError::Other(problem) => problem,
        };
        if text.len() > MAX_HEADERS_JSON && parse::<HeaderFields>(text).map_err(describe)?.any(is_oversized) {
            return Err(format!("headers: they take over {MAX_HEADERS_JSON} bytes of JSON"));
        }
        let mut form: Form = parse(text).map_err(describe)?;
        if !form.names_exchange() {
            return Err("exchange: name one, or \"\" for the default exchange".to_owned());
        }
        let (id, route, mut raw) = form.take_message()?;
        // The attempt that hands a message on is nearer than its producer.
        if let Some(trace) = form.trace() {
            trace.put_on(&mut raw.properties);
        }
        Self::new(route, raw, || id.unwrap_or_else(generate_id))
    }

    pub fn id(&self) -> String {
        String::from_utf8_lossy(self.raw.properties.message_id.as_deref().unwrap_or_default()).into_owned()
    }
}

fn is_finite(value: &Value) -> bool {
    match value {
        Value::F32(number) => number.is_finite(),
        Value::F64(number) => number.is_finite(),
        Value::Array(items) => items.iter().all(is_finite),
        Value::Table(table) => table.values().all(is_finite),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::message::arbitrary;

    fn read(form: &serde_json::Value) -> Result<Outgoing, String> {
        Outgoing::from_json(form.to_string().as_bytes(), || "generated".into())
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn the_form_of_a_message_publishes_that_message(mut message in arbitrary::message()) {
            message.route = Route { exchange: "shop".into(), routing_key: "paid".into() };
            let raw = RawMessage { properties: message.properties.clone(), body: message.body.clone() };
            let direct = Outgoing::new(message.route.clone(), raw, || message.id.value.clone());
            prop_assert_eq!(read(&message.to_json("orders")), direct);
        }
    }

    #[test]
    fn the_id_is_the_message_id_else_the_forms_else_a_new_one() {
        let id = |id, message_id| {
            let form = json!({"exchange": "", "body": "", "id": id, "properties": {"messageId": message_id}});
            read(&form).unwrap().id()
        };
        assert_eq!([id("a", "b"), id("a", ""), id("", "")], ["b", "a", "generated"]);
    }

    #[test]
    fn errors_name_the_field() {
        for (form, words) in [
            (json!({"body": ""}), "exchange: name one"),
            (json!({"exchange": "", "body": "", "routingKeyBase64": "/w=="}), "routingKey: it must be UTF-8"),
            (
                json!({"exchange": "", "body": "", "headers": {"n": vec![0; 300_000]}}),
                "headers: they take over",
            ),
            (
                json!({"exchange": "", "body": "", "headers": {"n": ["inf"]}, "headerTypes": {"n": ["float32"]}}),
                "headers.n: a number must be finite",
            ),
            (json!([]), "not a JSON object"),
        ] {
            let problem = read(&form).unwrap_err();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
