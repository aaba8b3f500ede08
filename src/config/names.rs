//! What the broker allows in a name.

use crate::message::MAX_SHORT_BYTES;

pub(super) fn key_fault(key: &str) -> Option<String> {
    (key.len() > MAX_SHORT_BYTES || key.contains('\0'))
        .then(|| format!("use at most {MAX_SHORT_BYTES} bytes, and no NUL"))
}

/// Why the broker would refuse, or change, this name.
pub(super) fn fault(name: &str) -> Option<String> {
    if name.is_empty() {
        Some("the name is empty; give one".to_owned())
    } else if name.contains(char::is_control) {
        Some("the name holds a control character; remove it".to_owned())
    } else if name.len() > MAX_SHORT_BYTES {
        let excess = name.len() - MAX_SHORT_BYTES;
        Some(format!(
            "`{name}` is over the broker's limit of {MAX_SHORT_BYTES} bytes; shorten the name by {excess}"
        ))
    } else {
        None
    }
}
