//! The driver's work at the start of an attempt: a call, a batch, or a handout to a puller.

use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;

use super::Driver;
use super::messages::{Job, Progress};
use crate::app::{Answer, Bundle, Called, Content, Extras};
use crate::broker::Delivery;
use crate::config::{Handling, Mode};
use crate::message::DeadReason;
use crate::policy::{MAX_INTERRUPTIONS, Outcome, Ticket};
use crate::relay::pullers::Handout;
use crate::relay::receipt::Receipt;
use crate::relay::settle::Fate;
use crate::relay::wall_time;
use crate::telemetry::Span;

/// How long a marked message steps aside while another queue's marked call runs.
const STEP_ASIDE: Duration = Duration::from_millis(500);

const MAX_HANDOUT_BYTES: usize = 4 * 1024 * 1024;

/// A message that is with the app.
pub(super) struct Attempt {
    pub job: Job,
    pub receipt: Receipt,
    pub began: Instant,
    /// It went out with others.
    pub shared: bool,
    pub span: Option<Box<Span>>,
}

impl Attempt {
    /// The app has not seen it after all.
    fn withdraw(self) -> Job {
        self.span.into_iter().for_each(|span| span.discard());
        self.job
    }

    fn extras<'a>(&'a self, receipt: &'a str, lease_expires_at: Option<SystemTime>) -> Extras<'a> {
        Extras { receipt, lease_expires_at, span: self.span.as_deref().map(Span::context) }
    }
}

impl<'a> Driver<'a> {
    fn attempt(&self, job: Job) -> Attempt {
        let span = self.context.tracer.attempt(self.context.queue.name(), &job.delivery.message);
        Attempt { job, receipt: Receipt::new(self.context.index), began: Instant::now(), shared: false, span }
    }

    pub(super) fn call(&mut self, job: Job, ticket: Ticket) {
        let Some(job) = self.unless_dead(job) else { return self.dispatch.call_dropped(ticket) };
        let queue = &self.context.queue;
        let handling = queue.handling(&job.delivery.message);
        self.post(vec![self.attempt(job)], ticket, handling, move |attempts| {
            let attempt = attempts.first()?;
            let (message, receipt) = (&attempt.job.delivery.message, attempt.receipt.to_string());
            Some(Content::of(queue, handling, message, attempt.extras(&receipt, None), SystemTime::now()))
        });
    }

    pub(super) fn call_with(&mut self, jobs: Vec<Job>, ticket: Ticket) {
        let queue = &self.context.queue;
        let Mode::Batch(batch) = queue.mode else { return self.hand_out(jobs, ticket) };
        let (attempts, bundle) = self.bundle(jobs, batch.max_bytes, None);
        if attempts.is_empty() {
            return self.dispatch.call_dropped(ticket);
        }
        self.post(attempts, ticket, &queue.usual, |_| {
            Some(Content::of_batch(queue, bundle, SystemTime::now()))
        });
    }

    fn hand_out(&mut self, jobs: Vec<Job>, ticket: Ticket) {
        let jobs: Vec<_> = jobs.into_iter().filter_map(|job| self.unless_dead(job)).collect();
        let Some(puller) = (!jobs.is_empty()).then(|| self.take_puller()).flatten() else {
            return self.not_called(jobs, ticket);
        };
        let until = Instant::now() + puller.lease.unwrap_or(self.context.queue.usual.timeout);
        let (attempts, bundle) = self.bundle(jobs, MAX_HANDOUT_BYTES, Some(until));
        self.offer(&attempts);
        let (handout, claimed) = Handout::new(bundle.into_json());
        puller.answer.send(handout).ok();
        self.work.push(
            claimed
                .map(move |claimed| Progress::HandedOut(attempts, ticket, claimed.ok().map(|()| until)))
                .boxed(),
        );
    }

    /// `until` is the end of the leases, or `None` if the puller hung up.
    pub(super) fn handed_out(&mut self, attempts: Vec<Attempt>, ticket: Ticket, until: Option<Instant>) {
        let Some(until) = until else {
            attempts.iter().for_each(|attempt| drop(self.leases.call_ended(attempt.receipt, false)));
            return self.not_called(attempts.into_iter().map(Attempt::withdraw), ticket);
        };
        let outcome = Outcome::Leased(until.saturating_duration_since(Instant::now()));
        let answer = Answer::none(outcome, String::new());
        self.call_ended(attempts, ticket, Called { answer, took: None, ailment: None, alone: true });
    }

    fn not_called(&mut self, jobs: impl IntoIterator<Item = Job>, ticket: Ticket) {
        self.dispatch.call_dropped(ticket);
        jobs.into_iter().for_each(|job| self.put_back(job, Instant::now()));
    }

    /// Dead-letters a message whose time is up, instead of returning it.
    fn unless_dead(&mut self, mut job: Job) -> Option<Job> {
        let queue = &self.context.queue;
        let Delivery { message, returns, .. } = &mut *job.delivery;
        // An ordered queue's are judged here, in their turn, so that they reach the DLQ in order.
        let reason = if queue.order().is_some() && *returns >= MAX_INTERRUPTIONS {
            DeadReason::Interrupted
        } else if queue.handling(message).policy.is_too_old(&message.history, SystemTime::now()) {
            DeadReason::TooOld
        } else {
            return Some(job);
        };
        message.history.withdraw_retry();
        self.settle(job.delivery, Some(job.place), Fate::DeadLetter(None, reason));
        None
    }

    /// Those that do not fit wait for the next one.
    fn bundle(&mut self, jobs: Vec<Job>, max_bytes: usize, lease: Option<Instant>) -> (Vec<Attempt>, Bundle) {
        let (mut attempts, mut bundle, mut full) =
            (Vec::with_capacity(jobs.len()), Bundle::new(max_bytes), false);
        let mut rest = Vec::new();
        for job in jobs {
            let Some(job) = self.unless_dead(job) else { continue };
            let attempt = self.attempt(job);
            let lease_expires_at = lease.map(|until| wall_time(until.min(self.limit(&attempt))));
            let receipt = attempt.receipt.to_string();
            let extras = attempt.extras(&receipt, lease_expires_at);
            full = full || !bundle.add(&self.context.queue, &attempt.job.delivery.message, extras);
            if full { rest.push(attempt.withdraw()) } else { attempts.push(attempt) }
        }
        let shared = attempts.len() > 1;
        attempts.iter_mut().for_each(|attempt| attempt.shared = shared);
        rest.into_iter().for_each(|job| self.put_back(job, Instant::now()));
        (attempts, bundle)
    }

    /// When the app must be done with a message.
    pub(super) fn limit(&self, attempt: &Attempt) -> Instant {
        let limits = &self.context.queue.limits;
        (attempt.job.received_at + limits.max_hold).min(attempt.began + limits.max_lease)
    }

    fn offer(&mut self, attempts: &[Attempt]) {
        for attempt in attempts {
            self.leases.offer(attempt.receipt, self.limit(attempt), attempt.began);
        }
    }

    fn post(
        &mut self,
        attempts: Vec<Attempt>,
        ticket: Ticket,
        handling: &'a Handling,
        content: impl FnOnce(&[Attempt]) -> Option<Content> + Send + 'a,
    ) {
        let context = self.context;
        let marked = attempts.iter().any(|attempt| attempt.job.delivery.message.history.isolated);
        let turn = marked.then(|| context.app.marked_turn());
        if matches!(turn, Some(None)) {
            self.dispatch.call_dropped(ticket);
            for job in attempts.into_iter().map(Attempt::withdraw) {
                self.work.push(tokio::time::sleep(STEP_ASIDE).map(|()| Progress::SteppedAside(job)).boxed());
            }
            return;
        }
        self.offer(&attempts);
        self.work.push(Box::pin(async move {
            let content = || content(&attempts).unwrap_or_default();
            let called = context.app.call(&context.queue, handling, marked, content).await;
            drop(turn);
            Progress::CallEnded(attempts, ticket, Box::new(called))
        }));
    }
}
