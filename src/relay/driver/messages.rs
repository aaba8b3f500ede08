//! The driver's work on one message, from its arrival to its settlement.

use std::time::Instant;

use futures_util::FutureExt;

use super::Driver;
use super::calls::Attempt;
use crate::app::Called;
use crate::broker::Delivery;
use crate::message::{DeadReason, Lane};
use crate::policy::{Key, MAX_INTERRUPTIONS, Need, Place, Ticket};
use crate::relay::holdups::{Skip, key_of};
use crate::relay::settle::{Fate, settle};

pub(super) struct Job {
    pub delivery: Box<Delivery>,
    pub place: Place,
    pub received_at: Instant,
}

pub(super) enum Progress {
    CallEnded(Vec<Attempt>, Ticket, Box<Called>),
    HandedOut(Vec<Attempt>, Ticket, Option<Instant>),
    Settled { from: Option<Place>, skipped: bool },
    Moved,
    SteppedAside(Job),
}

impl Driver<'_> {
    pub(super) fn received(&mut self, mut delivery: Box<Delivery>) {
        let (queue, now) = (&self.context.queue, Instant::now());
        if let Some(selector) = &queue.id {
            delivery.message.select_id(selector);
        }
        self.arrivals += 1;
        // A broadcast waits in place too, in a line of its own.
        let key = queue
            .order()
            .map(|order| key_of(order, &delivery.message))
            .or(queue.broadcast().map(|_| self.arrivals));
        let due_at =
            key.and_then(|key| self.holdups.recognise(key, &mut delivery.message, delivery.redelivered));
        let must_move = key.is_none() && delivery.lane == Lane::Source && delivery.redelivered;

        if let Some(fate) = self.fate_on_arrival(&delivery, must_move) {
            self.dispatch.settling();
            return self.settle(delivery, None, fate);
        }
        let (place, need) = (
            key.map_or(Place::Lane(delivery.lane), Place::Key),
            Need::of(&delivery.message.history, must_move),
        );
        let job = Job { delivery, place, received_at: now };
        match due_at {
            Some(due_at) => {
                self.dispatch.settling();
                self.dispatch.put_back(job, place, need, now, due_at);
            }
            None => self.dispatch.received(job, place, need, now),
        }
    }

    fn fate_on_arrival(&self, delivery: &Delivery, must_move: bool) -> Option<Fate> {
        if delivery.undecodable {
            Some(Fate::DeadLetter(None, DeadReason::Undecodable))
        } else if delivery.message.history.interruptions >= MAX_INTERRUPTIONS {
            Some(Fate::DeadLetter(None, DeadReason::Interrupted))
        } else {
            // This one does not wait for a turn.
            (must_move && delivery.is_endangered() && !self.broker.blocked).then_some(Fate::HandBack)
        }
    }

    pub(super) fn hand_back(&self, job: Job) {
        self.settle(job.delivery, Some(job.place), Fate::HandBack);
    }

    pub(super) fn move_to_due(&self, job: Job) {
        self.work.push(settle(self.context, job.delivery, Fate::HandBack).map(|()| Progress::Moved).boxed());
    }

    pub(super) fn settle(&self, delivery: Box<Delivery>, from: Option<Place>, fate: Fate) {
        let skipped = matches!(fate, Fate::DeadLetter(_, DeadReason::Skipped));
        self.work.push(
            settle(self.context, delivery, fate).map(move |()| Progress::Settled { from, skipped }).boxed(),
        );
    }

    pub(super) fn progressed(&mut self, progress: Progress) {
        match progress {
            Progress::CallEnded(attempts, ticket, called) => self.call_ended(attempts, ticket, *called),
            Progress::HandedOut(attempts, ticket, until) => self.handed_out(attempts, ticket, until),
            Progress::Moved => self.dispatch.moved(),
            Progress::SteppedAside(job) => match job.place {
                Place::Key(key) => self.wait_in_line(key, job, Instant::now()),
                Place::Lane(_) => self.put_back(job, Instant::now()),
            },
            Progress::Settled { from, skipped } => {
                self.dispatch.settled(from);
                if let Some(Place::Key(key)) = from.filter(|_| !self.holdups.is_empty()) {
                    self.holdups.ended(key, skipped);
                    self.report_holdups();
                }
            }
        }
    }

    pub(super) fn put_back(&mut self, job: Job, not_before: Instant) {
        let (place, since, need) =
            (job.place, job.received_at, Need::of(&job.delivery.message.history, false));
        self.dispatch.put_back(job, place, need, since, not_before);
    }

    pub(super) fn hold_up(&mut self, key: Key, job: Job, next_attempt: Instant) {
        if let Some(order) = self.context.queue.order() {
            self.holdups.failed(key, order, &job.delivery.message, next_attempt);
        }
        self.wait_in_line(key, job, next_attempt);
    }

    pub(super) fn wait_in_line(&mut self, key: Key, job: Job, not_before: Instant) {
        self.put_back(job, not_before);
        if self.holdups.is_marked(key) {
            self.skip_first(key);
        }
    }

    /// A message whose call is running is skipped when that call has failed.
    pub(super) fn skip(&mut self, skip: Skip) {
        if let Some(key) = self.holdups.mark(skip) {
            self.skip_first(key);
        }
    }

    fn skip_first(&mut self, key: Key) {
        if let Some(mut job) = self.dispatch.take_first(key) {
            job.delivery.message.history.withdraw_retry();
            self.settle(job.delivery, Some(job.place), Fate::DeadLetter(None, DeadReason::Skipped));
        }
    }

    pub(super) fn report_holdups(&self) {
        self.context.events.held_up_by(self.holdups.status(|key| self.dispatch.behind(key)));
    }
}
