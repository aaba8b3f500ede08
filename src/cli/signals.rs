//! The signals that stop a command: a first in good order, and a further one at once.

use std::io;

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// From its creation on, these signals no longer end the process.
pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

/// A write past the limit on a file's size then fails, instead of ending the process.
pub(super) fn ignore_file_size_signal() -> io::Result<()> {
    const SIGXFSZ: i32 = 25;
    signal(SignalKind::from_raw(SIGXFSZ)).map(drop)
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        }
    }

    /// Only SIGINT abandons `stopping`, since a supervisor may repeat its SIGTERM.
    pub async fn unless_interrupted(&mut self, stopping: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            stopped = stopping => stopped,
            _ = self.interrupt.recv() => bail!("interrupted; the broker delivers unacked messages again"),
        }
    }
}
