//! A number of calls in a second, a minute or an hour.

use std::fmt;
use std::time::Duration;

const UNITS: [(&str, u64); 3] = [("s", 1), ("m", 60), ("h", 3600)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    calls: u32,
    unit: (&'static str, u64),
}

impl Rate {
    pub const PATTERN: &str = "^[1-9][0-9]{0,5}/[smh]$";

    pub fn parse(text: &str) -> Option<Self> {
        let (calls, unit) = text.split_once('/')?;
        Some(Self {
            calls: calls.parse().ok().filter(|calls| (1..1_000_000).contains(calls))?,
            unit: UNITS.into_iter().find(|(name, _)| *name == unit)?,
        })
    }

    /// The time between two calls. Never zero.
    pub fn interval(self) -> Duration {
        Duration::from_secs(self.unit.1) / self.calls
    }

    pub fn calls_in(self, span: Duration) -> usize {
        span.div_duration_f64(self.interval()) as usize
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, self.unit.0)
    }
}
