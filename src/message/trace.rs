//! The W3C trace context that a message carries in its headers.

use bytes::Bytes;
use serde::{Serialize, Serializer};

use super::{Properties, Value};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

const MAX_TRACESTATE_BYTES: usize = 512;

/// Both values are printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub parent: Bytes,
    pub state: Option<Bytes>,
}

impl TraceContext {
    /// The producer's, if it is well formed.
    pub fn of(properties: &Properties) -> Option<Self> {
        Self::read(|name| properties.header(name).and_then(Value::as_bytes).cloned())
    }

    /// From the headers of a message or a request, if it is well formed.
    pub fn read(header: impl Fn(&'static str) -> Option<Bytes>) -> Option<Self> {
        let parent = header(PARENT).filter(|parent| is_traceparent(parent))?;
        let state = header(STATE)
            .filter(|state| state.len() <= MAX_TRACESTATE_BYTES)
            .map(|state| state.slice_ref(state.trim_ascii()))
            .filter(|state| state.iter().all(|byte| matches!(byte, b'\t' | b' '..=b'~')));
        Some(Self { parent, state })
    }

    /// Unless the message names a parent.
    pub fn offer_to(self, properties: &mut Properties) {
        if properties.header(PARENT).is_none() {
            self.put_on(properties);
        }
    }

    /// A state means nothing beside another trace's, so both are replaced.
    pub(super) fn put_on(self, properties: &mut Properties) {
        properties.take_header(STATE);
        properties.set_header(PARENT, Value::Text(self.parent));
        properties.set_header(STATE, self.state.map(Value::Text));
    }

    /// By the names that HTTP headers and JSON fields give them.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &Bytes)> {
        let state = self.state.as_ref().map(|state| (STATE, state));
        [(PARENT, &self.parent)].into_iter().chain(state)
    }
}

impl Serialize for TraceContext {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields().map(|(name, value)| (name, String::from_utf8_lossy(value))))
    }
}

/// W3C Trace Context forbids upper case, version `ff`, and an id of zeros.
fn is_traceparent(text: &[u8]) -> bool {
    let fields = || text.split(|byte| *byte == b'-');
    fields().map(<[u8]>::len).eq([2, 32, 16, 2])
        && fields().flatten().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
        && !text.starts_with(b"ff")
        && fields().skip(1).take(2).all(|id| id.iter().any(|digit| *digit != b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbidden_traceparent_is_no_parent() {
        let parent = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-00";
        let zeroed = |id: &str| parent.replace(id, &"0".repeat(id.len()));
        assert!(is_traceparent(parent.as_bytes()));
        for text in [
            parent.to_uppercase(),
            parent.replacen("00", "ff", 1),
            zeroed(&parent[3..35]),
            zeroed(&parent[36..52]),
        ] {
            assert!(!is_traceparent(text.as_bytes()), "{text}");
        }
    }
}
