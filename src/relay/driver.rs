//! The loop of one queue: it feeds events to [`Dispatch`] and carries out its steps.

mod calls;
mod messages;
mod requests;
mod verdicts;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::holdups::Holdups;
use super::leases::Leases;
use super::problems::{self, Problems, unless_disconnected};
use super::pullers::Pullers;
use super::survey::Findings;
use super::{Context, MAX_WARMING};
use crate::broker::{Error, Subscription};
use crate::config::Mode;
use crate::policy::{Dispatch, Step};
use crate::telemetry::{BrokerStatus, Load};
use messages::{Job, Progress};
use requests::Leased;
pub(super) use requests::Request;

/// How long new consumers get for their first deliveries.
const FIRST_DELIVERIES: Duration = Duration::from_millis(250);

/// The end of work that concerns no one message.
enum Errand {
    Probed(Result<(), String>),
    Subscribed(Result<Subscribed, Error>),
}

enum Subscribed {
    Open(Subscription),
    Paused,
    Standby,
}

struct Driver<'a> {
    context: &'a Arc<Context>,
    dispatch: Dispatch<Job>,
    subscription: Option<Subscription>,
    errands: FuturesUnordered<BoxFuture<'a, Errand>>,
    work: FuturesUnordered<BoxFuture<'a, Progress>>,
    holdups: Holdups,
    leases: Leases<Leased>,
    pullers: Pullers,
    arrivals: u64,
    /// The last look at the queues on the broker found all in order.
    surveyed: bool,
    broker: BrokerStatus,
    problems: Problems,
}

pub(super) struct Inbox {
    pub findings: watch::Receiver<Findings>,
    pub draining: watch::Receiver<bool>,
    pub requests: mpsc::Receiver<Request>,
}

/// Returns once the queue has drained.
pub(super) async fn run(context: Arc<Context>, Inbox { mut findings, mut draining, mut requests }: Inbox) {
    let mut broker = context.broker.clone();
    let mut copy_problem = context.copy_problem.subscribe();
    let mut driver = Driver {
        context: &context,
        dispatch: Dispatch::new(context.queue.limits, Instant::now()),
        subscription: None,
        errands: FuturesUnordered::new(),
        work: FuturesUnordered::new(),
        holdups: Holdups::default(),
        leases: Leases::new(),
        pullers: Pullers::default(),
        arrivals: 0,
        surveyed: false,
        broker: broker.status(),
        problems: Problems::default(),
    };
    loop {
        // Surroundings seldom change, so the busy loop does not listen to each of them.
        tokio::select! {
            biased;
            Ok(()) = draining.changed() => driver.drain(),
            () = broker.changed() => driver.broker_changed(),
            Ok(()) = findings.changed() => driver.surveyed(&findings.borrow_and_update()),
            Ok(()) = copy_problem.changed() => driver.problems.copying.clone_from(&copy_problem.borrow_and_update()),
            Some(request) = requests.recv() => driver.asked(request),
            () = driver.until_drained() => return,
        }
    }
}

impl Driver<'_> {
    /// May be dropped at any wait: all state is in `self`.
    async fn until_drained(&mut self) {
        let mut timer = pin!(tokio::time::sleep_until(Instant::now().into()));
        loop {
            let now = Instant::now();
            self.expire_leases(now);
            while let Some(step) = self.next_step(now) {
                self.take(step);
            }
            self.report();
            if self.dispatch.drained() {
                return;
            }
            let wake_at = self.dispatch.wake_at(now).into_iter().chain(self.leases.next_expiry()).min();
            // Waking early is harmless, and cheaper than moving the timer for every message.
            if let Some(at) = wake_at.filter(|at| timer.is_elapsed() || *at < timer.deadline().into_std()) {
                timer.as_mut().reset(at.into());
            }
            poll_fn(|cx| {
                let timed = wake_at.is_some() && timer.as_mut().poll(cx).is_ready();
                if self.take_events(cx) || timed { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    /// Handles all that has happened, and returns whether anything had. Prefetch bounds how much.
    fn take_events(&mut self, cx: &mut task::Context<'_>) -> bool {
        let mut any = self.pullers.poll_gone(cx).is_ready();
        if any {
            self.pullers_changed();
        }
        while let Some(Poll::Ready(delivery)) = self.subscription.as_mut().map(|open| open.poll_next(cx)) {
            any = true;
            match delivery {
                Some(delivery) => self.received(delivery),
                None => self.subscription_ended(),
            }
        }
        while let Poll::Ready(Some(errand)) = self.errands.poll_next_unpin(cx) {
            any = true;
            self.errand_ended(errand);
        }
        while let Poll::Ready(Some(progress)) = self.work.poll_next_unpin(cx) {
            any = true;
            self.progressed(progress);
        }
        any
    }

    fn failing(&self) -> Option<&str> {
        self.subscription.as_ref()?.problem()
    }

    fn next_step(&mut self, now: Instant) -> Option<Step<Job>> {
        // With no consumer left on a channel, nothing announces its loss.
        if self.subscription.is_none() || self.failing().is_some() {
            self.dispatch.forget(|job| job.delivery.handle.is_void());
        }
        self.dispatch.next_step(now)
    }

    fn take(&mut self, step: Step<Job>) {
        let context = self.context;
        match step {
            Step::Probe => self.errands.push(context.app.check().map(Errand::Probed).boxed()),
            Step::Subscribe { prefetch } => {
                context.warm_at.send_replace(Instant::now() + MAX_WARMING);
                // A pull queue starts consumers all the time, and declares all again only after trouble.
                if context.queue.mode != Mode::Pull || self.problems.consuming.is_some() {
                    context.topology.invalidate_all();
                }
                self.errands.push(subscribe(context, prefetch).map(Errand::Subscribed).boxed())
            }
            Step::Cancel => {
                if context.queue.order().is_some() {
                    context.events.giving_back(self.dispatch.unacked());
                }
                self.subscription.iter_mut().for_each(Subscription::cancel);
            }
            Step::Move(job) => self.move_to_due(job),
            Step::HandBack(job) => self.hand_back(job),
            Step::Call(job, ticket) => self.call(job, ticket),
            Step::CallWith(jobs, ticket) => self.call_with(jobs, ticket),
        }
    }

    fn subscription_ended(&mut self) {
        self.problems.consuming = self.failing().map(str::to_owned);
        self.subscription = None;
        self.dispatch.unsubscribed(Instant::now());
        if self.context.queue.limits.in_place {
            self.work.clear();
            self.leases.clear();
            self.holdups.released();
            self.report_holdups();
        }
    }

    fn errand_ended(&mut self, errand: Errand) {
        let now = Instant::now();
        if let Errand::Subscribed(result) = &errand {
            self.context.warm_at.send_replace(if result.is_ok() { now + FIRST_DELIVERIES } else { now });
        }
        match errand {
            Errand::Probed(found) => {
                self.dispatch.probed(found.is_ok(), now);
                self.problems.app = found.err();
            }
            Errand::Subscribed(Ok(Subscribed::Open(subscription))) => {
                self.subscription = Some(subscription);
                (self.problems.consuming, self.problems.topology) = (None, None);
                self.dispatch.subscribed(now);
            }
            Errand::Subscribed(Ok(Subscribed::Standby)) => self.dispatch.stand_by(now),
            Errand::Subscribed(Ok(Subscribed::Paused)) => {
                self.dispatch.set_paused(true);
                self.dispatch.unsubscribed(now);
            }
            Errand::Subscribed(Err(error)) => {
                self.problems.consuming = unless_disconnected(&error);
                self.dispatch.unsubscribed(now);
            }
        }
    }

    fn broker_changed(&mut self) {
        let was_connected = self.broker.connected;
        self.broker = self.context.broker.status();
        self.dispatch.set_blocked(self.broker.blocked);
        if self.broker.connected && !was_connected {
            self.problems.consuming = None;
            self.dispatch.reconnected(Instant::now());
        }
    }

    fn surveyed(&mut self, findings: &Findings) {
        self.problems.topology = findings.as_ref().err().and_then(unless_disconnected);
        self.surveyed = findings.is_ok();
        if let Ok(paused) = findings {
            self.dispatch.set_paused(*paused);
            // No new try will show that the trouble is over.
            if self.dispatch.unasked() {
                self.problems.consuming = None;
            }
        }
    }

    fn report(&self) {
        // A pull queue has no consumers most of the time, so their absence says nothing.
        let unfit =
            self.context.queue.mode == Mode::Pull && (!self.surveyed || self.problems.consuming.is_some());
        let cut_off =
            self.failing().is_some() || (self.subscription.is_none() && (!self.broker.connected || unfit));
        let state = problems::state(self.dispatch.condition(), cut_off);
        let problem = self.problems.summary(state, self.dispatch.resting(), &self.broker);
        let problem = self.failing().or(problem.as_deref());
        let Self { dispatch, context, .. } = self;
        context.events.now_at(
            state,
            problem,
            Load { in_flight: dispatch.in_flight(), leased: dispatch.leases(), unacked: dispatch.unacked() },
        );
        if !self.holdups.is_empty() {
            self.report_holdups();
        }
    }
}

async fn subscribe(context: &Context, prefetch: usize) -> Result<Subscribed, Error> {
    let Context { broker, topology, queue, .. } = context;
    // Take no message that could not be copied.
    if !broker.status().connected {
        return Err(Error::Disconnected);
    }
    if context.endangered.receiver_count() > 0 {
        let problem = "not consuming until a failing copy succeeds, or the broker could delete its message";
        return Err(Error::Failed(problem.to_owned()));
    }
    // Until the last consumer is gone, its messages are not back in their order. Asking this also
    // spares the broker's log an error for each try at the lock.
    if queue.order().is_some()
        && topology.count(queue.name()).await?.is_some_and(|source| source.consumers > 0)
    {
        return Ok(Subscribed::Standby);
    }
    topology.prepare().await?;
    if topology.is_paused().await? {
        return Ok(Subscribed::Paused);
    }
    match Subscription::open(&broker.consuming, queue.clone(), prefetch).await {
        Err(Error::Locked(_)) if queue.order().is_some() => Ok(Subscribed::Standby),
        opened => opened.map(Subscribed::Open),
    }
}
