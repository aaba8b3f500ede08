//! The driver's work on what the app asks of it: messages to pull, and the ends of leases.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;

use super::Driver;
use super::calls::Attempt;
use crate::app::Answer;
use crate::policy::{Circumstances, Loan, Outcome};
use crate::relay::holdups::Skip;
use crate::relay::leases::{Ended, Grant};
use crate::relay::pullers::Puller;
use crate::relay::receipt::Receipt;
use crate::relay::wall_time;

pub(in crate::relay) enum Request {
    Skip(Skip),
    Pull(Puller),
    /// The answer is dropped if the receipt is stale.
    EndLease(Receipt, Box<Answer>, oneshot::Sender<()>),
    ExtendLease(Receipt, Option<Duration>, oneshot::Sender<SystemTime>),
}

pub(super) type Leased = (Attempt, Loan);

impl Driver<'_> {
    pub(super) fn asked(&mut self, request: Request) {
        let now = Instant::now();
        self.expire_leases(now);
        match request {
            Request::Skip(skip) => self.skip(skip),
            Request::Pull(_) if self.dispatch.draining() => {}
            Request::Pull(puller) => {
                self.pullers.push(puller);
                self.pullers_changed();
            }
            Request::EndLease(receipt, word, answer) => {
                self.forget_if_void(receipt);
                let Some(ended) = self.leases.end(receipt, word) else { return };
                if let Ended::Now(leased, word) = ended {
                    self.lease_ended(leased, &word, Circumstances::default());
                }
                answer.send(()).ok();
            }
            Request::ExtendLease(receipt, term, answer) => {
                self.forget_if_void(receipt);
                let Some(Grant { until, asked_in_all }) =
                    self.leases.extend(receipt, term, self.context.queue.usual.timeout, now)
                else {
                    return;
                };
                self.dispatch.needs_time(asked_in_all);
                answer.send(wall_time(until)).ok();
            }
        }
    }

    pub(super) fn pullers_changed(&mut self) {
        self.dispatch.set_requests(self.pullers.requests(), Instant::now());
    }

    pub(super) fn take_puller(&mut self) -> Option<Puller> {
        self.pullers.take_first().inspect(|_| self.pullers_changed())
    }

    pub(super) fn lease(&mut self, attempt: Attempt, term: Duration) {
        let (receipt, loan) = (attempt.receipt, self.dispatch.leased());
        if let Some(grant) = self.leases.hold(receipt, (attempt, loan), term, Instant::now()) {
            self.dispatch.needs_time(grant.asked_in_all);
        }
    }

    /// The broker has taken the message back. It kept its slot until now, as the app was at work on it.
    fn forget_if_void(&mut self, receipt: Receipt) {
        if self.leases.held(receipt).is_some_and(|(attempt, _)| attempt.job.delivery.handle.is_void())
            && let Some((Attempt { job, .. }, loan)) = self.leases.take(receipt)
        {
            self.context.events.taken_back(&job.delivery.message);
            self.dispatch.lease_ended(loan);
            self.dispatch.settled(None);
        }
    }

    pub(super) fn expire_leases(&mut self, now: Instant) {
        while let Some(leased) = self.leases.take_expired(now) {
            let (attempt, _) = &leased;
            let at_limit = self.limit(attempt) <= now;
            let cut_short = at_limit
                && self
                    .dispatch
                    .is_too_long(attempt.began.saturating_duration_since(attempt.job.received_at));
            let detail = if at_limit {
                "the lease reached the limit that the consumer timeout sets"
            } else {
                "the lease ran out"
            };
            // Silence is about all that went out together: one of them may have stopped their worker.
            let around = Circumstances { shared: attempt.shared, cut_short, ..Circumstances::default() };
            self.lease_ended(leased, &Answer::none(Outcome::LeaseExpired, detail.to_owned()), around);
        }
    }

    fn lease_ended(&mut self, (attempt, loan): Leased, answer: &Answer, around: Circumstances) {
        self.dispatch.lease_ended(loan);
        self.dispatch.heard(answer.outcome, Instant::now());
        self.judge(attempt, answer, Circumstances { draining: self.dispatch.draining(), ..around });
    }

    pub(super) fn drain(&mut self) {
        self.dispatch.drain();
        self.leases.end_all_by(Instant::now() + self.context.lease_grace);
        self.pullers.clear();
        self.pullers_changed();
    }
}
