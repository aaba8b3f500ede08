//! Turns a job's letters and tally into events.

use std::time::Duration;

use serde_json::{Value as Event, json};
use tokio::sync::{mpsc, watch};

use super::request::Verb;
use crate::message::DeadLetter;
use crate::ops::dlq::{Error, Groups, JobHandle, View};

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// A search sends this many of each group's letters, and once it has sent `MANY_SAMPLES`, fewer.
const SAMPLES_PER_GROUP: u64 = 100;
const FEW_SAMPLES_PER_GROUP: u64 = 2;
const MANY_SAMPLES: u64 = 1000;

const SAMPLE_BYTES: usize = 8 * 1024;
const SHOWN_BYTES: usize = 1024 * 1024;

pub(super) struct Reporter {
    pub verb: Verb,
    queue: String,
    events: mpsc::Sender<Event>,
    stopping: watch::Receiver<bool>,
    pub watch: JobHandle,
    groups: Groups,
    samples: u64,
    /// An event was not sent, so the tally says more than the caller has.
    skipped: bool,
}

impl Reporter {
    pub fn new(
        verb: Verb,
        queue: String,
        events: mpsc::Sender<Event>,
        stopping: watch::Receiver<bool>,
    ) -> Self {
        Self {
            verb,
            queue,
            events,
            stopping,
            watch: JobHandle::default(),
            groups: Groups::default(),
            samples: 0,
            skipped: false,
        }
    }

    /// A caller that has gone, or reads nothing, stops the job.
    pub async fn send(&mut self, event: Event) {
        const PATIENCE: Duration = Duration::from_secs(30);
        let patience = if self.watch.is_stopped() { REPORT_EVERY } else { PATIENCE };
        self.skipped |= self.events.send_timeout(event, patience).await.is_err();
        if self.skipped || *self.stopping.borrow() {
            self.watch.stop();
        }
    }

    pub async fn follow(&mut self, mut letters: mpsc::Receiver<DeadLetter>) {
        let mut ticks = tokio::time::interval(REPORT_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                _ = ticks.tick() => Some(self.progress()),
                letter = letters.recv() => match letter {
                    Some(letter) => self.describe(&letter),
                    None => return,
                },
            };
            if let Some(event) = event {
                self.send(event).await;
            }
        }
    }

    fn describe(&mut self, letter: &DeadLetter) -> Option<Event> {
        match self.verb {
            Verb::Search => {
                let wanted =
                    if self.samples < MANY_SAMPLES { SAMPLES_PER_GROUP } else { FEW_SAMPLES_PER_GROUP };
                let group = self.groups.add(letter).filter(|group| group.count <= wanted)?;
                self.samples += 1;
                Some(json!({"letter": View::of(letter, SAMPLE_BYTES), "group": group.id}))
            }
            Verb::Show => Some(json!({"letter": View::of(letter, SHOWN_BYTES)})),
            // As a string, since a browser's JSON would round large integers.
            _ => Some(json!({"line": letter.to_json(&self.queue).to_string()})),
        }
    }

    fn progress(&self) -> Event {
        json!({"tally": self.watch.now(), "stats": (self.verb == Verb::Search).then(|| self.groups.stats())})
    }

    pub async fn finish(mut self, outcome: Result<(), Error>) {
        self.send(self.progress()).await;
        let gap = self.skipped.then(|| "the answer was read too slowly, and has gaps".to_owned());
        let error = outcome.err().map(|error| error.to_string()).or(gap);
        self.send(json!({"end": true, "error": error})).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_with_a_gap_does_not_end_well() {
        let ((events, mut answer), stopping) = (mpsc::channel(2), watch::Sender::new(false));
        let mut reporter = Reporter::new(Verb::Export, "orders".to_owned(), events, stopping.subscribe());
        reporter.watch.stop();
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
