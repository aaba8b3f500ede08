//! Durations as people and apps write them.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;

/// Anything longer is cut to this, far past every limit, so that no clock overflows.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Text like `1h30m`. Not read by jiff, which refuses `1.5d` and `30s1m` though the schema allows them.
pub fn parse_with_unit(text: &str) -> Option<Duration> {
    // humantime panics near the largest duration, which these limits keep out.
    let modest = text.len() <= 64
        && text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace()).all(|number| number.len() <= 11);
    humantime::parse_duration(Some(text).filter(|_| modest)?).ok()
}

/// A number of seconds, or text with a unit as in the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds(pub Duration);

impl Seconds {
    pub fn parse(text: &str) -> Option<Self> {
        match text.parse() {
            Ok(seconds) => Self::from_number(seconds),
            Err(_) => Some(Self(parse_with_unit(text)?.min(FOR_EVER))),
        }
    }

    fn from_number(seconds: f64) -> Option<Self> {
        (seconds >= 0.0).then(|| Self(Duration::from_secs_f64(seconds.min(FOR_EVER.as_secs_f64()))))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = match Json::deserialize(deserializer)? {
            Json::String(text) => Self::parse(&text),
            other => other.as_f64().and_then(Self::from_number),
        };
        seconds.ok_or_else(|| {
            de::Error::custom("not a duration; give seconds, or text like \"500ms\" or \"5m\"")
        })
    }
}

impl JsonSchema for Seconds {
    fn schema_name() -> Cow<'static, str> {
        "Seconds".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number of seconds, or text with a unit.",
            "anyOf": [
                {"type": "number", "minimum": 0},
                {"type": "string", "pattern": "^[0-9]{1,9}(ms|s|m|h|d)$"},
            ],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_number_or_has_a_unit() {
        let millis = |json| serde_json::from_str::<Seconds>(json).ok().map(|seconds| seconds.0.as_millis());
        assert_eq!(["0", "1.5", "\"30\"", "\"2m\""].map(millis), [0, 1500, 30_000, 120_000].map(Some));
        assert_eq!(["1e300", "\"inf\"", "\"900years\""].map(millis), [Some(FOR_EVER.as_millis()); 3]);
        assert_eq!(["-1", "\"NaN\"", "\"soon\"", "\"\"", "true", "[1]"].map(millis), [None; 6]);
        assert_eq!(parse_with_unit("18446744073709551615s 1000ms"), None);
        assert_eq!(parse_with_unit("1844674407 3709551615s 1000ms"), None);
    }
}
