//! Measures JSON before it is parsed into a tree, which can take over a hundred times its size.

use crate::message::wire::{CONTAINER_WEIGHT, MAX_WEIGHT};

/// Whether it has more values than a header frame could hold. Long strings do not count.
pub fn has_too_many_values(json: &str) -> bool {
    let (mut weight, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next().filter(|_| weight <= MAX_WEIGHT) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b',' | b':' if !in_string => weight += 1,
            b'[' | b'{' if !in_string => weight += CONTAINER_WEIGHT,
            _ => {}
        }
    }
    weight > MAX_WEIGHT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_count_and_the_text_of_strings_does_not() {
        let zeros = |count| format!("[{}0]", "0,".repeat(count));
        assert!(!has_too_many_values(&zeros(128 * 1024)) && has_too_many_values(&zeros(MAX_WEIGHT)));
        assert!(!has_too_many_values(&format!(r#"["\"{}\\"]"#, zeros(MAX_WEIGHT))));
        assert!(has_too_many_values(&format!(r#"["\\", {}]"#, zeros(MAX_WEIGHT))));
    }
}
