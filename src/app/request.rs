//! The HTTP headers and body that tell the app about a message.

use std::time::SystemTime;

use bytes::BytesMut;
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::Extras;
use super::cloudevents::{self, EventForm};
use super::payload::{JsonWriter, Payload};
use crate::config::{Format, Handling, Mode, Order, Queue};
use crate::message::{BodyQuestions, Message, Properties, Selector, TraceContext, rfc3339};

const MAX_USER_HEADERS: usize = 64;
const MAX_USER_HEADER_BYTES: usize = 6 * 1024;

/// Common servers answer 400 past 8 KiB, which would dead-letter the message.
const MAX_HEADER_BYTES: usize = 7 * 1024;

const ENCODED_IN_VALUE: &AsciiSet = &CONTROLS.add(b'%');
const ENCODED_IN_NAME: &AsciiSet = &ENCODED_IN_VALUE
    .add(b' ')
    .add(b'"')
    .add(b'(')
    .add(b')')
    .add(b',')
    .add(b'/')
    .add(b':')
    .add(b';')
    .add(b'<')
    .add(b'=')
    .add(b'>')
    .add(b'?')
    .add(b'@')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'{')
    .add(b'}');

type Header = (HeaderName, HeaderValue);

/// Checked when compiled, and not for each call.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

#[derive(Clone, Default)]
pub struct Content {
    pub headers: HeaderMap,
    pub body: Payload,
    pub(super) batch_size: Option<usize>,
}

impl Content {
    pub fn of_batch(queue: &Queue, count: usize, body: Payload, now: SystemTime) -> Self {
        let deadline = rfc3339(now + queue.usual.timeout);
        let headers = [
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (CONTENT_LENGTH, body.remaining().into()),
            (HeaderName::from_static("backstop-queue"), encoded(queue.name().as_bytes())),
            (HeaderName::from_static("backstop-deadline"), encoded(deadline.as_bytes())),
            (HeaderName::from_static("backstop-batch-size"), count.into()),
        ];
        Self { headers: headers.into_iter().collect(), body, batch_size: Some(count) }
    }

    pub fn of(
        queue: &Queue,
        handling: &Handling,
        message: &Message,
        extras: Extras,
        now: SystemTime,
    ) -> Self {
        let mut headers = HeaderMap::with_capacity(20);
        let (mut attributes, mut charset) = (Vec::new(), None);
        let body = if queue.format == Format::Json {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            let mut json = JsonWriter::default();
            json.add(None, (queue.name(), message), usize::MAX, |form| form);
            json.finish()
        } else {
            headers.insert(CONTENT_TYPE, content_type(queue, message));
            charset = add_content_encoding(&mut headers, &message.properties);
            Payload::raw(message)
        };
        if queue.format == Format::CloudEvents {
            match cloudevents::event(queue.name(), message) {
                EventForm::Structured => {}
                EventForm::Unlabelled => {
                    drop(headers.insert(CONTENT_TYPE, HeaderValue::from_static(cloudevents::STRUCTURED_JSON)))
                }
                EventForm::Binary(found, content_type) => {
                    attributes = found;
                    if let Some(named) = content_type {
                        headers.insert(CONTENT_TYPE, named);
                    }
                }
            }
        }
        headers.insert(CONTENT_LENGTH, body.remaining().into());
        let call = CallFacts {
            queue: queue.name(),
            retries_left: handling.policy.schedule.retries_left(message.history.retry_count),
            deadline: now + handling.timeout,
            receipt: extras.receipt,
            trace: extras.trace(message),
            charset,
            attributes,
        };
        describe(&mut headers, message, call);
        Self { headers, body, batch_size: None }
    }
}

/// What must be known of a spooled body, to order it and to tell the app about it.
pub fn body_questions(queues: &[Queue]) -> BodyQuestions {
    let mut questions = BodyQuestions::default();
    for queue in queues {
        let key = if let Some(Order::ByKey(selector)) = queue.order() { Some(selector) } else { None };
        let selected = queue.id.iter().chain(key).filter_map(|selector| match selector {
            Selector::Body(pointer) => Some(pointer.clone()),
            Selector::Header(_) => None,
        });
        questions.pointers.extend(selected);
        questions
            .pointers
            .extend(cloudevents::required_in_body().filter(|_| queue.format == Format::CloudEvents));
        questions.hash |= !queue.has_retry_queues();
        questions.encoding |=
            queue.format == Format::Json || matches!(queue.mode, Mode::Batch(_) | Mode::Pull);
    }
    questions
}

/// What a request says beside the message's own facts.
struct CallFacts<'a> {
    queue: &'a str,
    retries_left: u64,
    deadline: SystemTime,
    receipt: &'a str,
    trace: Option<TraceContext>,
    charset: Option<&'a [u8]>,
    attributes: Vec<Header>,
}

fn describe(headers: &mut HeaderMap, message: &Message, call: CallFacts) {
    let CallFacts { queue, retries_left, deadline, receipt, trace, charset, attributes } = call;
    let Message { id, route, properties, history, .. } = message;
    let number = |n: u64| n.to_string().into_bytes();
    let facts: [(HeaderName, Option<&[u8]>); _] = [
        (name!("x-retry-count"), Some(&number(history.retry_count))),
        (name!("x-retry-reason"), history.reason.as_deref().map(str::as_bytes)),
        (name!("backstop-retries-left"), Some(&number(retries_left))),
        (name!("backstop-receipt"), Some(receipt.as_bytes())),
        (name!("backstop-message-id"), Some(&id.value)),
        (name!("backstop-id-source"), Some(id.source.token().as_bytes())),
        (name!("backstop-deadline"), Some(&rfc3339(deadline).into_bytes())),
        (name!("backstop-queue"), Some(queue.as_bytes())),
        (name!("backstop-exchange"), Some(&route.exchange)),
        (name!("backstop-routing-key"), Some(&route.routing_key)),
        (name!("backstop-content-encoding"), charset),
        (name!("backstop-correlation-id"), properties.correlation_id.as_deref()),
        (name!("backstop-reply-to"), properties.reply_to.as_deref()),
        (name!("backstop-type"), properties.kind.as_deref()),
        (name!("backstop-app-id"), properties.app_id.as_deref()),
        (name!("backstop-user-id"), properties.user_id.as_deref()),
        (name!("backstop-cluster-id"), properties.cluster_id.as_deref()),
        (name!("backstop-expiration"), properties.expiration.as_deref()),
    ];
    let mut values = BytesMut::with_capacity(256);
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name, encoded_in(&mut values, value?))));
    let trace = trace.iter().flat_map(TraceContext::fields);
    let trace = trace.filter_map(|(name, value)| Some((HeaderName::from_static(name), printable(value)?)));
    let used = headers.iter().map(|(name, value)| size_on_wire(name, value)).sum();
    let mut free_bytes = MAX_HEADER_BYTES.saturating_sub(used);
    let mut omitted = add_within(headers, facts.chain(trace), &mut free_bytes, usize::MAX);
    let numbers = [
        ("backstop-timestamp", properties.timestamp),
        ("backstop-priority", properties.priority.map(u64::from)),
        ("backstop-replay-count", Some(history.replay_count).filter(|count| *count > 0)),
    ];
    for (name, value) in numbers {
        headers.extend(value.map(|value| (HeaderName::from_static(name), value.into())));
    }

    free_bytes = free_bytes.min(MAX_USER_HEADER_BYTES);
    omitted += add_within(
        headers,
        attributes.into_iter().chain(user_headers(properties)),
        &mut free_bytes,
        MAX_USER_HEADERS,
    );
    if omitted > 0 {
        headers.insert("backstop-headers-omitted", omitted.into());
    }
}

fn size_on_wire(name: &HeaderName, value: &HeaderValue) -> usize {
    name.as_str().len() + ": \r\n".len() + value.len()
}

/// Returns how many were left out. One huge header does not push out the small ones after it.
fn add_within(
    headers: &mut HeaderMap,
    more: impl Iterator<Item = Header>,
    free_bytes: &mut usize,
    mut free_slots: usize,
) -> usize {
    let mut omitted = 0;
    for (name, value) in more {
        match free_bytes.checked_sub(size_on_wire(&name, &value)) {
            Some(left) if free_slots > 0 => {
                (*free_bytes, free_slots) = (left, free_slots - 1);
                headers.append(name, value);
            }
            _ => omitted += 1,
        }
    }
    omitted
}

/// Percent-encodes what HTTP cannot carry, and `%` itself, so that decoding gives the same bytes.
fn encoded(bytes: &[u8]) -> HeaderValue {
    encoded_in(&mut BytesMut::new(), bytes)
}

/// As [`encoded`], in a buffer that many values share.
fn encoded_in(buffer: &mut BytesMut, bytes: &[u8]) -> HeaderValue {
    // Servers trim the ends.
    let (before, rest) = bytes.strip_prefix(b" ").map_or(("", bytes), |rest| ("%20", rest));
    let (rest, after) = rest.strip_suffix(b" ").map_or((rest, ""), |rest| (rest, "%20"));
    for piece in [before].into_iter().chain(percent_encode(rest, ENCODED_IN_VALUE)).chain([after]) {
        buffer.extend_from_slice(piece.as_bytes());
    }
    HeaderValue::from_maybe_shared(buffer.split().freeze()).unwrap_or(HeaderValue::from_static(""))
}

fn content_type(queue: &Queue, message: &Message) -> HeaderValue {
    let named = message.properties.content_type.as_deref().map(<[u8]>::trim_ascii);
    if let Some(named) = named.filter(|named| !named.is_empty()) {
        return printable(named).unwrap_or_else(|| encoded(named));
    }
    queue.content_type.clone().unwrap_or_else(|| {
        HeaderValue::from_static(if message.body_is_json() {
            "application/json"
        } else {
            "application/octet-stream"
        })
    })
}

fn printable(bytes: &[u8]) -> Option<HeaderValue> {
    HeaderValue::from_bytes(bytes).ok().filter(|_| bytes.is_ascii())
}

/// Producers put charsets here, which web frameworks answer with 415; Spring writes `gzip:UTF-8`.
/// Returns the property if it holds anything but real codings.
fn add_content_encoding<'a>(headers: &mut HeaderMap, properties: &'a Properties) -> Option<&'a [u8]> {
    let property = properties.content_encoding.as_deref()?;
    let codings: Vec<Option<&str>> = property
        .split(|byte| b",:".contains(byte))
        .map(|part| {
            ["gzip", "deflate", "br", "zstd"]
                .into_iter()
                .find(|coding| part.trim_ascii().eq_ignore_ascii_case(coding.as_bytes()))
        })
        .collect();
    let real: Vec<&str> = codings.iter().flatten().copied().collect();
    if !real.is_empty() {
        headers.insert(CONTENT_ENCODING, encoded(real.join(", ").as_bytes()));
    }
    (real.len() < codings.len()).then_some(property)
}

fn user_headers(properties: &Properties) -> impl Iterator<Item = Header> {
    properties.headers.iter().filter_map(|(name, value)| {
        let name = format!("backstop-header-{}", percent_encode(name, ENCODED_IN_NAME));
        Some((name.try_into().ok()?, encoded(&value.plain())))
    })
}

#[cfg(test)]
mod tests;
