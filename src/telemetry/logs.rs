//! Where log lines go, and in what form.

mod queue;

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use queue::LogQueue;

static QUEUE: OnceLock<LogQueue> = OnceLock::new();

/// From now on, nothing that is written to [`stderr`] waits for its reader. Call [`finish_logs`] before the exit.
pub fn queue_logs() -> io::Result<()> {
    let writer = std::thread::Builder::new().name("logs".to_owned());
    writer.spawn(|| QUEUE.wait().write_to(io::stderr()))?;
    QUEUE.get_or_init(LogQueue::default);
    Ok(())
}

/// Give it a whole line in each write.
pub fn stderr() -> Box<dyn Write> {
    match QUEUE.get() {
        Some(queue) => Box::new(queue),
        None => Box::new(io::stderr()),
    }
}

pub fn finish_logs() {
    QUEUE.get().inspect(|queue| queue.finish());
}

pub(super) fn dropped_lines() -> u64 {
    QUEUE.get().map_or(0, LogQueue::dropped)
}

/// Reads `BACKSTOP_LOG` and `BACKSTOP_LOG_FORMAT`.
pub fn init_logs() -> Result<(), String> {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let level = setting("BACKSTOP_LOG").map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| "BACKSTOP_LOG: use error, warn, info or debug")?;
    let terminal = io::stderr().is_terminal();
    let text = match setting("BACKSTOP_LOG_FORMAT").as_deref() {
        None => terminal,
        Some("text") => true,
        Some("json") => false,
        Some(_) => return Err("BACKSTOP_LOG_FORMAT: use json or text".to_owned()),
    };

    // Libraries log frames and headers, so only Backstop's own lines pass.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("backstop", level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let installed = if text {
        logs.with(lines.with_ansi(terminal && setting("NO_COLOR").is_none())).try_init()
    } else {
        logs.with(lines.json().flatten_event(true)).try_init()
    };
    installed.map_err(|error| error.to_string())
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}
