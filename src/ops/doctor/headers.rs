//! What a binding of a headers exchange asks of a message whose headers are known only in part.

use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use super::snapshot::JsonTable;

/// Headers with their values. A null asks only that the header is there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Headers<'a> {
    arguments: &'a JsonTable,
    all: bool,
    with_x: bool,
}

impl<'a> Headers<'a> {
    pub fn asked_by(arguments: &'a JsonTable) -> Self {
        let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
        Self { arguments, all: mode.starts_with("all"), with_x: mode.ends_with("-with-x") }
    }

    fn counts(self, name: &str) -> bool {
        name != "x-match" && (self.with_x || !name.starts_with("x-"))
    }

    pub fn pairs(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.arguments.iter().filter(move |(name, _)| self.counts(name))
    }

    /// Itself, if every message that passes has all of these headers.
    pub fn implied(self) -> Option<Self> {
        let count = self.pairs().count();
        (count == 1 || (self.all && count > 1)).then_some(self)
    }

    /// `None` if that depends on a header that is not among the `known`.
    pub fn are_met_by(self, known: Option<Self>) -> Option<bool> {
        let mut verdict = Some(self.all);
        for (name, wanted) in self.pairs() {
            let value = known.filter(|known| known.counts(name)).and_then(|known| known.arguments.get(name));
            let met = match value {
                Some(_) if wanted.is_null() => Some(true),
                value => value.filter(|value| !value.is_null()).map(|value| value == wanted),
            };
            match met {
                Some(met) if met != self.all => return Some(met),
                Some(_) => {}
                None => verdict = None,
            }
        }
        verdict
    }
}

impl Display for Headers<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.pairs().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&pairs.join(if self.all { " and " } else { " or " }))
    }
}
