//! From a request to the message that it asks to publish. The raw form mirrors `app::request`.

use axum::extract::Query;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use axum::http::{HeaderMap, StatusCode, Uri};
use bytes::Bytes;
use percent_encoding::percent_decode;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::json;

use crate::message::{Outgoing, Properties, RawMessage, Route, TraceContext, Value, is_json, short};
use crate::server::Problem;
use crate::server::schemas::text;

type Slot = fn(&mut Properties) -> &mut Option<Bytes>;

const PROPERTY_HEADERS: [(&str, Slot); 8] = [
    ("Backstop-Content-Encoding", |properties| &mut properties.content_encoding),
    ("Backstop-Correlation-Id", |properties| &mut properties.correlation_id),
    ("Backstop-Reply-To", |properties| &mut properties.reply_to),
    ("Backstop-Type", |properties| &mut properties.kind),
    ("Backstop-App-Id", |properties| &mut properties.app_id),
    ("Backstop-User-Id", |properties| &mut properties.user_id),
    ("Backstop-Cluster-Id", |properties| &mut properties.cluster_id),
    ("Backstop-Expiration", |properties| &mut properties.expiration),
];

/// They tell of one delivery, so an app may pass them on unread.
const DELIVERY_HEADERS: [&str; 9] = [
    "queue",
    "exchange",
    "routing-key",
    "id-source",
    "deadline",
    "retries-left",
    "replay-count",
    "headers-omitted",
    "receipt",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RawRoute {
    /// Selects the raw form: the request's body is the message's. Empty for the default exchange.
    exchange: Option<String>,
    /// For the raw form. Default: empty.
    routing_key: Option<String>,
}

pub(super) fn message(
    uri: &Uri,
    headers: &HeaderMap,
    body: Bytes,
    generate_id: impl FnOnce() -> Bytes,
) -> Result<Outgoing, Problem> {
    let invalid = |why: String| Problem::new(StatusCode::BAD_REQUEST, why);
    // The parser would put other characters in their place.
    if percent_decode(uri.query().unwrap_or_default().as_bytes()).decode_utf8().is_err() {
        return Err(invalid("exchange and routingKey must be UTF-8".to_owned()));
    }
    let Query(route) = Query::<RawRoute>::try_from_uri(uri).map_err(|wrong| invalid(wrong.body_text()))?;
    let is_json_form = route.exchange.is_none();
    in_either_form(route, headers, body.clone(), generate_id).map_err(|why| {
        if is_json_form && Outgoing::has_oversized_headers(&body) {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
        } else {
            invalid(why)
        }
    })
}

fn in_either_form(
    route: RawRoute,
    headers: &HeaderMap,
    body: Bytes,
    generate_id: impl FnOnce() -> Bytes,
) -> Result<Outgoing, String> {
    let mut message = match route {
        RawRoute { exchange: Some(exchange), routing_key } => {
            let route = Route {
                exchange: short("exchange", exchange.into())?,
                routing_key: short("routingKey", routing_key.unwrap_or_default().into())?,
            };
            let mut properties = properties(headers)?;
            // What curl and urllib call any body that they are not told about.
            properties
                .content_type
                .take_if(|named| named == "application/x-www-form-urlencoded" && is_json(&body));
            Outgoing::new(route, RawMessage { properties, body }, generate_id)?
        }
        RawRoute { routing_key: Some(_), .. } => {
            return Err("the query has routingKey but no exchange".to_owned());
        }
        _ => {
            let sets_property = |name: &&HeaderName| {
                name.as_str().strip_prefix("backstop-").is_some_and(|name| !DELIVERY_HEADERS.contains(&name))
            };
            // In a `format: json` request that is passed on whole, they only repeat the form.
            if let Some(name) =
                headers.keys().find(sets_property).filter(|_| !headers.contains_key("backstop-queue"))
            {
                return Err(format!(
                    "{name}: it is for a raw body; put it in the JSON form, or give ?exchange="
                ));
            }
            Outgoing::from_json(&body, generate_id).map_err(|problem| {
                format!("{problem} (without ?exchange=, the body is a message's JSON form)")
            })?
        }
    };
    let header = |name| headers.get(name).map(|value| Bytes::copy_from_slice(value.as_bytes()));
    if let Some(trace) = TraceContext::read(header) {
        trace.offer_to(&mut message.raw.properties);
    }
    Ok(message)
}

fn properties(headers: &HeaderMap) -> Result<Properties, String> {
    let plain = |name: HeaderName| {
        let value = headers.get(&name).map(|value| Bytes::copy_from_slice(value.as_bytes()));
        value.map(|value| short(name.as_str(), value)).transpose()
    };
    let mut properties = Properties {
        content_type: plain(CONTENT_TYPE)?,
        content_encoding: plain(CONTENT_ENCODING)?,
        ..Properties::default()
    };
    for (name, value) in headers {
        let Some(property) = name.as_str().strip_prefix("backstop-") else { continue };
        if headers.get_all(name).iter().nth(1).is_some() {
            return Err(format!("{name}: it is given twice"));
        }
        set(&mut properties, property, decoded(value.as_bytes()))?;
    }
    Ok(properties)
}

fn set(properties: &mut Properties, name: &str, value: Bytes) -> Result<(), String> {
    let field = format!("backstop-{name}");
    let slot = PROPERTY_HEADERS.iter().find(|(header, _)| header.eq_ignore_ascii_case(&field));
    match (name, slot) {
        (_, Some((_, slot))) => *slot(properties) = Some(short(&field, value)?),
        ("message-id", _) => properties.message_id = Some(short(&field, value)?),
        ("priority", _) => properties.priority = Some(number(&field, &value, u8::MAX)?),
        ("timestamp", _) => properties.timestamp = Some(number(&field, &value, u64::MAX)?),
        _ if DELIVERY_HEADERS.contains(&name) => {}
        _ => {
            let unknown = || format!("{field}: no such property; write a header as Backstop-Header-<name>");
            let header = name.strip_prefix("header-").ok_or_else(unknown)?;
            properties.headers.insert(short(&field, decoded(header.as_bytes()))?, Value::Text(value));
        }
    }
    Ok(())
}

pub(super) fn id_header(_: &mut SchemaGenerator) -> Schema {
    let meaning = "The `message_id` of a raw body. Its other properties are set by the headers below, and \
                   its own headers by `Backstop-Header-<name>`.";
    json_schema!({"properties": {"Backstop-Message-Id": text(meaning)}})
}

/// The same for a publish and for a delivery.
pub fn property_headers(_: &mut SchemaGenerator) -> Schema {
    let number = |most: u64| json!({"type": "integer", "minimum": 0, "maximum": most});
    let texts = PROPERTY_HEADERS.map(|(name, _)| (name, text("The AMQP property, percent-encoded.")));
    let others = [
        ("Backstop-Priority", number(u8::MAX.into())),
        ("Backstop-Timestamp", number(u64::MAX)),
        ("Content-Encoding", text("The message's.")),
    ];
    json_schema!({"properties": texts.into_iter().chain(others).collect::<serde_json::Value>()})
}

fn decoded(text: &[u8]) -> Bytes {
    percent_decode(text).collect()
}

fn number<T: std::str::FromStr + std::fmt::Display>(field: &str, text: &[u8], most: T) -> Result<T, String> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| format!("{field}: use a whole number from 0 to {most}"))
}
