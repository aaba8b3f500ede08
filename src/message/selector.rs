//! Picks one value out of a message: its business id, or the key that orders it.

use bytes::Bytes;

use super::{IdSource, JsonPointer, Message, MessageId, Value};

/// An id goes into every copy, request and log line.
const MAX_ID_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Header(String),
    Body(JsonPointer),
}

impl Selector {
    /// The value without its type, so that `7` and `"7"` are the same. Null and empty are no value.
    pub fn select(&self, message: &Message) -> Option<Bytes> {
        match self {
            Self::Header(name) => {
                let value = message.properties.header(name).filter(|value| **value != Value::Void)?.plain();
                (!value.is_empty()).then(|| value.into_owned().into())
            }
            Self::Body(pointer) => message.find_in_body(pointer)?,
        }
    }
}

impl Message {
    /// Keeps the id that it has if the selector finds none, or one that is too long.
    pub fn select_id(&mut self, selector: &Selector) {
        if let Some(value) = selector.select(self).filter(|value| value.len() <= MAX_ID_BYTES) {
            self.id = MessageId { value, source: IdSource::Selector };
        }
    }
}
