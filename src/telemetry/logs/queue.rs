//! A bounded queue between those who log and stderr, so that a reader who stalls holds up only one thread.
//!
//! `tracing-appender` has no bound in bytes, drops the newest lines, and can block on stdout at the exit.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::warn;

const MAX_LINES: usize = 16_384;
const MAX_BYTES: usize = 4 * 1024 * 1024;

/// A pipe takes this much whole or not at all, so an exit leaves no half line.
const PIPE_BUF: usize = 4096;

/// At the exit, how long a reader may take nothing, and how long it may take in all.
const STALL: Duration = Duration::from_secs(1);
const MAX_FLUSH: Duration = Duration::from_secs(3);

/// In a burst, waking for each line would cost more than the line.
const GATHER: Duration = Duration::from_millis(2);

const FULL_PIPE_WAIT: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct LogQueue {
    pending: Mutex<Pending>,
    pushed: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct Pending {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: u64,
    writing: bool,
}

impl Pending {
    /// The oldest lines make room, since the newest say how things stand.
    fn push(&mut self, line: &[u8]) {
        self.bytes += line.len();
        self.lines.push_back(line.to_vec());
        while self.lines.len() > MAX_LINES || self.bytes > MAX_BYTES {
            self.pop();
            self.dropped += 1;
        }
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }

    /// Whole lines for one write, and their number.
    fn pop_chunk(&mut self) -> (Vec<u8>, u64) {
        let (mut chunk, mut count) = (Vec::new(), 0);
        while self.lines.front().is_some_and(|line| count == 0 || chunk.len() + line.len() <= PIPE_BUF) {
            chunk.append(&mut self.pop().unwrap_or_default());
            count += 1;
        }
        (chunk, count)
    }
}

impl LogQueue {
    pub fn dropped(&self) -> u64 {
        self.pending.lock().dropped
    }

    /// Never returns.
    pub fn write_to(&self, mut output: impl Write) {
        let (mut pending, mut reported) = (self.pending.lock(), 0);
        loop {
            self.pushed.wait_while(&mut pending, |pending| pending.lines.is_empty());
            let (chunk, count) = pending.pop_chunk();
            pending.writing = true;
            if MutexGuard::unlocked(&mut pending, || write_waiting(&mut output, &chunk)).is_err() {
                pending.dropped += count;
            } else if pending.lines.is_empty() && pending.dropped > reported {
                let lines = pending.dropped - reported;
                reported = pending.dropped;
                MutexGuard::unlocked(&mut pending, || {
                    warn!(lines, "dropped log lines, because standard error was not read fast enough")
                });
            }
            pending.writing = false;
            self.written.notify_all();
            if pending.lines.is_empty() {
                MutexGuard::unlocked(&mut pending, || std::thread::sleep(GATHER));
            }
        }
    }

    /// Waits until all is written, unless the reader stalls or is too slow.
    pub fn finish(&self) {
        let (mut pending, deadline) = (self.pending.lock(), Instant::now() + MAX_FLUSH);
        while pending.writing || !pending.lines.is_empty() {
            let now = Instant::now();
            if now >= deadline || self.written.wait_until(&mut pending, deadline.min(now + STALL)).timed_out()
            {
                return;
            }
        }
    }
}

/// As `write_all`, also for a pipe that its other users have made non-blocking.
fn write_waiting(output: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match output.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                std::thread::sleep(FULL_PIPE_WAIT);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Each write is one line, and never waits.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.pending.lock().push(line);
        self.pushed.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_lines_go_at_either_bound() {
        for (size, kept) in [(8, MAX_LINES), (MAX_BYTES / 16, 16)] {
            let mut pending = Pending::default();
            (0..kept + 3).for_each(|number| pending.push(&number.to_be_bytes().repeat(size / 8)));
            assert_eq!((pending.lines.len(), pending.bytes, pending.dropped), (kept, kept * size, 3));
            assert!(pending.pop().unwrap().starts_with(&3usize.to_be_bytes()));
        }
    }

    #[test]
    fn a_write_is_whole_lines_that_a_pipe_takes_at_once() {
        let mut pending = Pending::default();
        [2000, 2000, 100, 5000, 1].into_iter().for_each(|size| pending.push(&vec![b'x'; size]));
        let chunks = [(); 4].map(|()| pending.pop_chunk()).map(|(chunk, lines)| (chunk.len(), lines));
        assert_eq!(chunks, [(4000, 2), (100, 1), (5000, 1), (1, 1)]);
    }
}
