//! `backstop status`.

use std::fmt::{self, Display, Formatter};

use hyper::Method;

use super::sidecar::{TIMEOUT, ask};
use super::{Failure, print};
use crate::config::{Config, Mode};
use crate::telemetry::{Depths, HoldupStatus, QueueStatus, State, Status, printable};

pub(super) async fn status(config: &Config, json: bool) -> Result<(), Failure> {
    let body = ask(config, Method::GET, "/v1/status", TIMEOUT).await?;
    let status: Status = serde_json::from_slice(&body)
        .map_err(|error| Failure::Failed(format!("the answer is not a sidecar's status: {error}")))?;
    if json {
        print(serde_json::to_string_pretty(&status).map_err(Failure::from_display)? + "\n")
    } else {
        print(Report(&status, config))
    }
}

const TITLES: [&str; 12] = [
    "QUEUE",
    "STATE",
    "IN FLIGHT",
    "LEASED",
    "UNACKED",
    "BACKLOG",
    "WAITING",
    "DUE",
    "DEAD",
    "ACKED",
    "RETRIED",
    "DROPPED",
];

/// A cell is `None` where its column does not apply.
type Row = [Option<String>; TITLES.len()];

struct Report<'a>(&'a Status, &'a Config);

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Status { version, ready, broker, queues, publishing } = self.0;
        writeln!(f, "Backstop {} is {}.", printable(version), if *ready { "ready" } else { "not ready" })?;
        let connection = broker.problem.as_deref().or(broker.node.as_deref()).unwrap_or("connecting");
        writeln!(f, "Broker: {}", printable(connection))?;
        for node in publishing {
            let well = if node.avoided { "avoided after a failure" } else { "connected" };
            let state = node.problem.as_deref().unwrap_or(if node.connected { well } else { "connecting" });
            writeln!(f, "Publishing to {}: {}", printable(&node.node), printable(state))?;
        }
        if queues.is_empty() {
            return Ok(());
        }
        writeln!(f)?;

        let rows = table(queues, self.1);
        let width = |column| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
        };
        for row in &rows {
            let cells =
                row.iter().enumerate().map(|(column, cell)| match (column, width(column).unwrap_or(0)) {
                    (0 | 1, width) => format!("{cell:<width$}"),
                    (_, width) => format!("{cell:>width$}"),
                });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  "))?;
        }
        for queue in queues {
            if let Some(problem) = queue.problem.as_ref().filter(|_| queue.problem != broker.problem) {
                writeln!(f, "\n{}: {}", printable(&queue.name), printable(problem))?;
            }
            if queue.state == State::Standby {
                writeln!(
                    f,
                    "\n{}: another replica, or some other consumer, has this ordered queue.",
                    printable(&queue.name)
                )?;
            }
            for holdup in &queue.held_up_by {
                writeln!(f, "\n{}", printable(&held_up(&queue.name, holdup)))?;
                if let Some(detail) = holdup.detail.as_deref().filter(|detail| !detail.is_empty()) {
                    writeln!(f, "  {}", printable(detail.trim()))?;
                }
            }
        }
        Ok(())
    }
}

fn held_up(queue: &str, holdup: &HoldupStatus) -> String {
    let HoldupStatus { id, retry_count, next_attempt_at, behind, .. } = holdup;
    let key = holdup.key.as_ref().map(|key| format!(", key {key},")).unwrap_or_default();
    let reason = holdup.reason.as_deref().unwrap_or_default();
    format!(
        "{queue}{key} is held up by {id}: {reason}. Retry {retry_count} is due at {next_attempt_at}; {behind} held behind it."
    )
}

/// The titles, then a row for each queue. A column that applies to no queue is left out.
fn table(queues: &[QueueStatus], config: &Config) -> Vec<Vec<String>> {
    let mode = |name| config.queues.iter().find(|queue| queue.name() == name).map(|queue| &queue.mode);
    let rows: Vec<_> = queues.iter().map(|queue| row(queue, mode(queue.name.as_str()))).collect();
    let applies = |column: &usize| rows.iter().any(|row| row.get(*column).is_some_and(Option::is_some));
    let columns: Vec<_> = (0..TITLES.len()).filter(applies).collect();
    let shown = |row: &Row| {
        let cells = columns.iter().filter_map(|column| row.get(*column));
        cells.map(|cell| cell.clone().unwrap_or_else(|| "-".to_owned())).collect()
    };
    let titles = TITLES.map(|title| Some(title.to_owned()));
    rows.first().map(|_| &titles).into_iter().chain(&rows).map(shown).collect()
}

/// `mode` is known only if this command has the sidecar's settings.
fn row(queue: &QueueStatus, mode: Option<&Mode>) -> Row {
    let depth =
        |role: fn(Depths) -> u64| queue.depths.map_or("?".to_owned(), |depths| role(depths).to_string());
    let pulled = mode == Some(&Mode::Pull);
    let broadcast = queue.dropped > 0 || matches!(mode, Some(Mode::Broadcast(_)));
    [
        Some(printable(&queue.name)),
        Some(queue.state.token().to_owned()),
        (!pulled).then(|| queue.in_flight.to_string()),
        (pulled || queue.leased > 0).then(|| queue.leased.to_string()),
        Some(queue.unacked.to_string()),
        Some(depth(|depths| depths.source)),
        (!broadcast).then(|| depth(|depths| depths.waiting)),
        (!broadcast).then(|| depth(|depths| depths.due)),
        (!broadcast).then(|| depth(|depths| depths.dead)),
        Some(queue.acked.to_string()),
        (!broadcast).then(|| queue.retried.to_string()),
        broadcast.then(|| queue.dropped.to_string()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(queues: &[QueueStatus]) -> Vec<String> {
        let config = Config::from_yaml("queues: {jobs: {pull: true}, cache: {broadcast: {exchange: e}}}");
        table(queues, &config.unwrap()).iter().map(|row| row.join(" ")).collect()
    }

    fn queue(name: &str) -> QueueStatus {
        QueueStatus { name: name.to_owned(), state: State::Consuming, ..QueueStatus::default() }
    }

    #[test]
    fn leased_and_dropped_are_shown_only_where_they_apply() {
        let usual = "QUEUE STATE IN FLIGHT UNACKED BACKLOG WAITING DUE DEAD ACKED RETRIED";
        assert_eq!(lines(&[queue("orders")])[0], usual);
        assert_eq!(
            lines(&[
                queue("jobs"),
                queue("cache"),
                QueueStatus { leased: 3, ..queue("slow") },
                QueueStatus { dropped: 2, ..queue("unlisted") }
            ]),
            [
                "QUEUE STATE IN FLIGHT LEASED UNACKED BACKLOG WAITING DUE DEAD ACKED RETRIED DROPPED",
                "jobs consuming - 0 0 ? ? ? ? 0 0 -",
                "cache consuming 0 - 0 ? - - - 0 - 0",
                "slow consuming 0 3 0 ? ? ? ? 0 0 -",
                "unlisted consuming 0 - 0 ? - - - 0 - 2",
            ]
        );
        assert!(lines(&[]).is_empty());
    }
}
