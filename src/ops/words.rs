//! Times and counts as people say them.

use std::fmt::Display;
use std::time::Duration;

/// Like `4h 45m 40s`. Months and years are no units for a schedule.
pub fn spelled(duration: Duration) -> String {
    let mut millis = duration.as_millis();
    if millis == 0 {
        return "0s".to_owned();
    }
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let parts = units.into_iter().filter_map(|(size, unit)| {
        let count = millis / size;
        millis %= size;
        (count > 0).then(|| format!("{count}{unit}"))
    });
    parts.collect::<Vec<_>>().join(" ")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A size from the settings, in the unit that divides it.
pub fn sized(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{}MiB", bytes >> 20) } else { format!("{}KiB", bytes >> 10) }
}

pub fn exchange_named(name: &str) -> String {
    if name.is_empty() { "the default exchange".to_owned() } else { format!("exchange {name}") }
}
