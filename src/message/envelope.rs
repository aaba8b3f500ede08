//! Carries properties that cannot be published again as opaque bytes.
//!
//! They go in one header as far as the frame allows, and the rest goes before the body. The body
//! must grow as little as it can, or the copy could pass the broker's limit on size.

use super::{Properties, RawMessage, Value, stamps, wire};

const WRAPPED: &str = "x-backstop-wrapped";
const SPILLED: &str = "x-backstop-spilled";

impl RawMessage {
    /// The result's properties take at most `max_bytes` bytes, or else only the stamps, which are
    /// repeated where any tool shows them.
    pub fn wrapped(&self, max_bytes: usize) -> Self {
        let mut properties = Properties {
            delivery_mode: self.properties.delivery_mode,
            priority: self.properties.priority,
            expiration: self.properties.expiration.clone(),
            ..Properties::default()
        };
        for name in stamps::SUMMARY {
            properties.set_header(name, self.properties.header(name).cloned());
        }
        let mut finish = |kept: Vec<u8>, spilled: usize| {
            properties.set_header(WRAPPED, Value::Bytes(kept.into()));
            properties.set_header(SPILLED, Value::I64(spilled.try_into().unwrap_or(i64::MAX)));
            wire::encode(&properties).len()
        };
        let free = max_bytes.saturating_sub(finish(Vec::new(), 0));

        let mut kept = wire::encode(&self.properties);
        let spilled = kept.split_off(free.min(kept.len()));
        finish(kept, spilled.len());
        let body = if spilled.is_empty() {
            self.body.clone()
        } else {
            [&spilled, self.body.as_ref()].concat().into()
        };
        Self { properties, body }
    }

    /// The raw message inside, if this is a well-formed envelope.
    pub fn unwrapped(&self) -> Option<Self> {
        let kept = self.properties.header(WRAPPED)?.as_bytes()?;
        let spilled = self.properties.header(SPILLED)?.as_count()?.try_into().ok()?;
        let mut properties = wire::decode([kept, self.body.get(..spilled)?].concat().into())?;
        // The broker has checked these only on the outside.
        properties.user_id.clone_from(&self.properties.user_id);
        properties.expiration.clone_from(&self.properties.expiration);
        Some(Self { properties, body: self.body.slice(spilled..) })
    }
}
