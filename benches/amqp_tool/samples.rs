//! What Backstop would send for one message. The bare relay makes each once, and sends it for every message.

use std::time::SystemTime;

use backstop::message::{Arrival, FailedAttempt, Lane, Message, RawMessage, Route, rfc3339, wire};
use bytes::Bytes;

/// The class, the weight and the body's size come before the properties in a header frame.
const PROPERTIES_START: usize = 12;

const QUEUE: &str = "work0";

/// The headers of every call, but for the id and the count, which the relay writes itself.
const USUAL_HEADERS: [(&str, &str); 8] = [
    ("Backstop-Retries-Left", "16"),
    ("Backstop-Receipt", "5f0c2a9e7b1d4c3f8a6e0d9b2c4f7a1e-0-10000"),
    ("Backstop-Id-Source", "message"),
    ("Backstop-Deadline", "2026-01-31T09:00:00.000Z"),
    ("Backstop-Queue", QUEUE),
    ("Backstop-Exchange", ""),
    ("Backstop-Routing-Key", QUEUE),
    ("User-Agent", "backstop/0.1.0"),
];

fn message(header_frame: &Bytes) -> Message {
    let properties = wire::decode(header_frame.slice(PROPERTIES_START..)).unwrap_or_default();
    let route = Route { exchange: Bytes::new(), routing_key: QUEUE.into() };
    let arrival = Arrival { queue: QUEUE, lane: Lane::Source, route, redelivered: false };
    Message::read(RawMessage { properties, body: Bytes::new() }, arrival, Bytes::new)
}

pub fn request_headers(header_frame: &Bytes) -> Vec<(String, String)> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let own = message(header_frame).properties.headers.into_iter();
    let own = own.map(|(name, value)| (format!("Backstop-Header-{}", text(&name)), text(&value.plain())));
    USUAL_HEADERS.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter().chain(own).collect()
}

/// The header frame of the copy, after one failed attempt.
pub fn stamped(header_frame: &Bytes, dead_reason: Option<&str>) -> Bytes {
    let (mut message, now, reason) = (message(header_frame), SystemTime::now(), "http-500".to_owned());
    let (at, replica) = (rfc3339(now), "bare-relay".to_owned());
    message.history.record_failure(reason.clone(), "once", now);
    message.history.attempts.push(FailedAttempt { number: 1, at, reason, duration_ms: 1, replica });
    let properties = wire::encode(&message.copy(QUEUE, dead_reason).properties);
    [&header_frame[..PROPERTIES_START], &properties].concat().into()
}
