//! Values that check themselves as they are read, and describe the same limits in the schema.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::constraints;
use crate::message::JsonPointer;
use crate::policy::Delay;
use crate::queue::Rate;
use crate::seconds::parse_with_unit;

macro_rules! schema {
    ($schema:expr) => {
        fn schema_name() -> Cow<'static, str> {
            std::any::type_name::<Self>().into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            $schema
        }
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Ranged<const MIN: u16, const MAX: u16>(pub u16);

impl<const MIN: u16, const MAX: u16> JsonSchema for Ranged<MIN, MAX> {
    schema!(json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX}));
}

impl<'de, const MIN: u16, const MAX: u16> Deserialize<'de> for Ranged<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
        let problem = || format!("`{text}` is not allowed; use a whole number from {MIN} to {MAX}");
        number.map(Self).ok_or_else(|| de::Error::custom(problem()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Multiplier(pub f64);

impl JsonSchema for Multiplier {
    schema!(json_schema!({"type": "number", "minimum": 1, "maximum": 100}));
}

impl<'de> Deserialize<'de> for Multiplier {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let number = text.trim().parse().ok().filter(|number| (1.0..=100.0).contains(number));
        let problem = || format!("`{text}` is not allowed; use a number from 1 to 100, such as 1.5");
        number.map(Self).ok_or_else(|| de::Error::custom(problem()))
    }
}

/// A duration with a unit.
#[derive(Clone, Copy, Debug)]
pub struct TimeSpan(pub Delay);

impl TimeSpan {
    pub fn duration(self) -> Duration {
        self.0.duration()
    }
}

impl JsonSchema for TimeSpan {
    schema!(constraints::duration());
}

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let problem = match parse_with_unit(&text).map(Delay::new) {
            Some(Some(delay)) => return Ok(Self(delay)),
            Some(None) => format!("`{text}` is not allowed; use whole milliseconds, from 1ms to 30d"),
            None if text.parse::<f64>().is_ok() => {
                format!("`{text}` has no unit; write `{text}s`, or use ms, m, h or d")
            }
            None => format!("`{text}` is not a duration; write it like 500ms, 90s, 5m or 1h30m"),
        };
        Err(de::Error::custom(problem))
    }
}

/// A number of bytes with a unit, from 1 KiB to the most that a broker takes by default.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub usize);

impl JsonSchema for Size {
    schema!(
        json_schema!({"title": "size", "type": "string", "pattern": "^([1-9][0-9]{0,4}KiB|([1-9][0-9]?|1[01][0-9]|12[0-8])MiB)$"})
    );
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let size = bytes_in(&text, &[("KiB", 10, 99_999), ("MiB", 20, 128)]).map(Self);
        let problem = || format!("`{text}` is not a size; write it like 512KiB or 4MiB, up to 128MiB");
        size.ok_or_else(|| de::Error::custom(problem()))
    }
}

/// A number of bytes with a unit, which may be far more than a message.
#[derive(Clone, Copy, Debug)]
pub struct MemorySize(pub usize);

impl JsonSchema for MemorySize {
    schema!(
        json_schema!({"title": "memory-size", "type": "string", "pattern": "^([1-9][0-9]{0,4}[KM]iB|[1-9][0-9]?GiB)$"})
    );
}

impl<'de> Deserialize<'de> for MemorySize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let size = bytes_in(&text, &[("KiB", 10, 99_999), ("MiB", 20, 99_999), ("GiB", 30, 99)]).map(Self);
        size.ok_or_else(|| de::Error::custom(format!("`{text}` is not a size; write it like 64MiB or 1GiB")))
    }
}

/// Each unit comes with its power of two, and the largest count that it takes.
fn bytes_in(text: &str, units: &[(&str, u8, usize)]) -> Option<usize> {
    units.iter().find_map(|&(unit, shift, most)| {
        let count: usize = text.trim().strip_suffix(unit)?.trim().parse().ok()?;
        count.checked_mul(1 << shift).filter(|_| (1..=most).contains(&count))
    })
}

pub struct RateSetting(pub Rate);

impl JsonSchema for RateSetting {
    schema!(json_schema!({"type": "string", "pattern": Rate::PATTERN}));
}

impl<'de> Deserialize<'de> for RateSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let problem =
            || format!("`{text}` is not a rate; write it like 40/s, 100/m or 5000/h, with 1 to 999999 calls");
        Rate::parse(text.trim()).map(Self).ok_or_else(|| de::Error::custom(problem()))
    }
}

pub struct Pointer(pub JsonPointer);

impl JsonSchema for Pointer {
    schema!(json_schema!({"type": "string", "pattern": "^(/([^~]|~[01])*)?$"}));
}

impl<'de> Deserialize<'de> for Pointer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let problem = || format!("`{text}` is not a JSON Pointer; write it like /order/id, with ~0 for a ~");
        JsonPointer::new(&text).map(Self).ok_or_else(|| de::Error::custom(problem()))
    }
}

/// A boolean, or a map that means true.
pub struct OrderedSettings<By>(pub Option<By>);

impl<By: JsonSchema> JsonSchema for OrderedSettings<By> {
    fn schema_name() -> Cow<'static, str> {
        "Ordered".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = By::json_schema(generator);
        schema.insert("type".to_owned(), serde_json::json!(["boolean", "object"]));
        schema
    }
}

impl<'de, By: Default + Deserialize<'de>> Deserialize<'de> for OrderedSettings<By> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FlagOrMap<By>(PhantomData<By>);

        impl<'de, By: Default + Deserialize<'de>> Visitor<'de> for FlagOrMap<By> {
            type Value = Option<By>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false, or a key such as {key: {header: order-id}}")
            }

            fn visit_bool<E: de::Error>(self, ordered: bool) -> Result<Self::Value, E> {
                Ok(ordered.then(By::default))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                let flag = text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))?;
                self.visit_bool(flag)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                By::deserialize(de::value::MapAccessDeserializer::new(map)).map(Some)
            }
        }

        deserializer.deserialize_any(FlagOrMap(PhantomData)).map(Self)
    }
}

/// One URL or a list of them.
#[derive(Clone)]
pub struct Urls(pub Vec<String>);

impl JsonSchema for Urls {
    schema!(constraints::broker_urls());
}

impl<'de> Deserialize<'de> for Urls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a URL or a list of URLs")
            }

            fn visit_str<E: de::Error>(self, url: &str) -> Result<Self::Value, E> {
                Ok(vec![url.to_owned()])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, urls: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(urls))
            }
        }

        deserializer.deserialize_any(OneOrMany).map(Self)
    }
}
