//! Turns a job's dead letters and tally into events.

use std::time::Duration;

use serde_json::{Value as Event, json};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::request::Verb;
use crate::message::DeadLetter;
use crate::ops::dlq::{Error, Groups, JobHandle, Partial, View};

const REPORT_EVERY: Duration = Duration::from_millis(250);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A search sends this many of each group's dead letters, and once it has sent `MANY_SAMPLES`, fewer.
const SAMPLES_PER_GROUP: u64 = 100;
const FEW_SAMPLES_PER_GROUP: u64 = 2;
const MANY_SAMPLES: u64 = 1000;

const SAMPLE_BYTES: usize = 8 * 1024;
const SHOWN_BYTES: usize = 1024 * 1024;

pub(super) struct Reporter {
    pub verb: Verb,
    queue: String,
    events: mpsc::Sender<Event>,
    stopping: CancellationToken,
    pub handle: JobHandle,
    groups: Groups,
    samples: u64,
    /// An event was not sent, so the tally says more than the caller has.
    skipped: bool,
}

impl Reporter {
    pub fn new(verb: Verb, queue: String, events: mpsc::Sender<Event>, stopping: CancellationToken) -> Self {
        let (handle, groups) = Default::default();
        Self { verb, queue, events, stopping, handle, groups, samples: 0, skipped: false }
    }

    /// Stops the job if the caller has gone or reads nothing, or if Backstop is stopping.
    pub async fn send(&mut self, event: Event) {
        let give_up = async {
            if !self.handle.is_stopped() {
                timeout(SEND_TIMEOUT, self.stopping.cancelled()).await.ok();
            }
            sleep(REPORT_EVERY).await;
        };
        self.skipped |= tokio::select! {
            biased;
            sent = self.events.send(event) => sent.is_err(),
            () = give_up => true,
        };
        if self.skipped || self.stopping.is_cancelled() {
            self.handle.stop();
        }
    }

    pub async fn follow(&mut self, mut messages: mpsc::Receiver<DeadLetter>) {
        let mut ticks = interval(REPORT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                _ = ticks.tick() => Some(self.progress()),
                dead = messages.recv() => match dead {
                    Some(dead) => self.describe(&dead),
                    None => return,
                },
            };
            if let Some(event) = event {
                self.send(event).await;
            }
        }
    }

    fn describe(&mut self, dead: &DeadLetter) -> Option<Event> {
        match self.verb {
            Verb::Search => {
                let wanted =
                    if self.samples < MANY_SAMPLES { SAMPLES_PER_GROUP } else { FEW_SAMPLES_PER_GROUP };
                let group = self.groups.add(dead).filter(|group| group.count <= wanted)?;
                self.samples += 1;
                Some(json!({"letter": View::of(dead, SAMPLE_BYTES), "group": group.id}))
            }
            Verb::Show => Some(json!({"letter": View::of(dead, SHOWN_BYTES)})),
            // As a string, since a browser's JSON would round large integers.
            _ => Some(json!({"line": dead.to_json(&self.queue).to_string()})),
        }
    }

    fn progress(&self) -> Event {
        json!({"tally": self.handle.now(), "stats": (self.verb == Verb::Search).then(|| self.groups.stats())})
    }

    pub async fn finish(mut self, outcome: Result<(), Error>) {
        self.send(self.progress()).await;
        let gap = self.skipped.then(|| "the answer was read too slowly, and has gaps".to_owned());
        let cut_short = self.stopping.is_cancelled() && self.handle.now().partial == Some(Partial::Stopped);
        let shutdown = cut_short.then(|| "Backstop is stopping, and has stopped the job".to_owned());
        let error = outcome.err().map(|error| error.to_string()).or(shutdown).or(gap);
        self.send(json!({"end": true, "error": error})).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_with_a_gap_ends_with_an_error() {
        let ((events, mut answer), stopping) = (mpsc::channel(2), CancellationToken::new());
        let mut reporter = Reporter::new(Verb::Export, "orders".to_owned(), events, stopping);
        reporter.handle.stop();
        for line in ["1", "2", "no room"] {
            reporter.send(json!({"line": line})).await;
        }
        assert_eq!(answer.recv_many(&mut Vec::new(), 3).await, 2);
        reporter.finish(Ok(())).await;
        let mut last = Vec::new();
        answer.recv_many(&mut last, 2).await;
        assert_eq!(last[1], json!({"end": true, "error": "the answer was read too slowly, and has gaps"}));
    }
}
