//! The span of one attempt, in the words of OpenTelemetry's conventions for messaging and RabbitMQ.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceFlags, TraceId};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SamplingDecision, SpanData};
use ring::digest;

use super::export::Pipeline;
use crate::message::{Message, TraceContext};
use crate::policy::{DeadReason, Failure, Verdict};

/// One that is dropped with no verdict is exported too, because the app's spans name it as their parent.
pub struct Span {
    context: TraceContext,
    /// `None` if it is not sampled, or has ended.
    data: Option<SpanData>,
    /// Its length must not follow a change of the clock.
    started: Instant,
    pipeline: Arc<Pipeline>,
}

impl Span {
    pub(super) fn start(queue: &str, message: &Message, pipeline: &Arc<Pipeline>) -> Self {
        let sent = TraceContext::of(&message.properties);
        let remote = sent.as_ref().map(extract).unwrap_or_default();
        let parent = remote.span().span_context().clone();
        let trace = if parent.is_valid() { parent.trace_id() } else { derived_trace(queue, message) };
        let (name, kind) = (format!("process {queue}"), SpanKind::Consumer);
        let sampling = pipeline.config.sampler.should_sample(Some(&remote), trace, &name, &kind, &[], &[]);
        let sampled = sampling.decision == SamplingDecision::RecordAndSample;
        let (id, flags) =
            (pipeline.config.id_generator.new_span_id(), TraceFlags::default().with_sampled(sampled));

        let now = SystemTime::now();
        let data = sampled.then(|| SpanData {
            span_context: SpanContext::new(trace, id, flags, false, sampling.trace_state),
            parent_span_id: parent.span_id(),
            parent_span_is_remote: parent.is_valid(),
            span_kind: kind,
            name: name.into(),
            start_time: now,
            end_time: now,
            attributes: attributes(queue, message),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder(env!("CARGO_PKG_NAME"))
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
        let context = TraceContext {
            parent: format!("00-{trace}-{id}-{flags:02x}").into(),
            state: sent.filter(|_| parent.is_valid()).and_then(|sent| sent.state),
        };
        Self { context, data, started: Instant::now(), pipeline: pipeline.clone() }
    }

    /// What makes the app's spans children of this one.
    pub fn context(&self) -> &TraceContext {
        &self.context
    }

    /// For an attempt that is not made after all.
    pub fn discard(mut self) {
        self.data = None;
    }

    pub fn end(&mut self, verdict: Verdict) {
        let outcome = match verdict {
            Verdict::Ack(_) => "acked",
            Verdict::Retry { .. } => "retried",
            Verdict::DeadLetter { .. } => "dead_lettered",
            Verdict::Drop { .. } => "dropped",
            Verdict::HandBack { .. } => "handed_back",
            Verdict::Unbatch => "unbatched",
            Verdict::Lease(_) | Verdict::Defer(_) => return,
        };
        self.finish(outcome, verdict.failure(), verdict.dead_reason());
    }

    fn finish(&mut self, outcome: &'static str, failure: Option<Failure>, dead_reason: Option<DeadReason>) {
        let Some(mut data) = self.data.take() else { return };
        data.end_time = data.start_time + self.started.elapsed();
        data.attributes.push(KeyValue::new("backstop.outcome", outcome));
        data.attributes
            .extend(dead_reason.map(|reason| KeyValue::new("backstop.dead_reason", reason.token())));
        if let Some(error_type) = failure.map(|failure| failure.to_string()) {
            data.attributes.push(KeyValue::new("error.type", error_type.clone()));
            data.status = Status::error(error_type);
        }
        self.pipeline.submit(data);
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.finish("interrupted", None, None);
    }
}

fn extract(sent: &TraceContext) -> Context {
    let headers: HashMap<String, String> =
        sent.fields().map(|(name, value)| (name.into(), String::from_utf8_lossy(value).into())).collect();
    TraceContextPropagator::new().extract(&headers)
}

/// The trace of a message that came with none. It depends only on what copies keep, so every attempt
/// on every replica finds the same.
fn derived_trace(queue: &str, message: &Message) -> TraceId {
    let Message { id, route, properties, .. } = message;
    // Beside the id, what tells apart the messages of a producer that repeats its ids.
    let parts: [&[u8]; _] = [
        queue.as_bytes(),
        &id.value,
        &route.exchange,
        &route.routing_key,
        properties.correlation_id.as_deref().unwrap_or_default(),
        &properties.timestamp.unwrap_or(0).to_be_bytes(),
        &(message.body_len() as u64).to_be_bytes(),
    ];
    let mut hash = digest::Context::new(&digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finish().as_ref().first_chunk().map_or(0, |head| u128::from_be_bytes(*head)).max(1).into()
}

fn attributes(queue: &str, message: &Message) -> Vec<KeyValue> {
    let Message { id, route, properties, history, .. } = message;
    let text = String::from_utf8_lossy;
    let (exchange, key) = (text(&route.exchange), text(&route.routing_key));
    let correlation_id = text(properties.correlation_id.as_deref().unwrap_or_default());
    let mut destination = vec![&*exchange, if key == queue { "" } else { &key }, queue];
    destination.retain(|part| !part.is_empty());
    let texts = [
        ("messaging.system", "rabbitmq"),
        ("messaging.operation.name", "process"),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", &destination.join(":")),
        // Routing keys can be countless, so the span is named by this.
        ("messaging.destination.template", queue),
        ("messaging.rabbitmq.destination.routing_key", &key),
        ("messaging.message.id", &id.text()),
        ("messaging.message.conversation_id", &correlation_id),
    ];
    let count = |name, count: u64| KeyValue::new(name, i64::try_from(count).unwrap_or(i64::MAX));
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut attributes: Vec<_> = texts.map(|(name, text)| KeyValue::new(name, text.to_owned())).collect();
    attributes.push(count("backstop.retry_count", history.retry_count));
    if history.replay_count > 0 {
        attributes.push(count("backstop.replay_count", history.replay_count));
    }
    attributes
}
