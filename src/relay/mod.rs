//! One loop for each queue, and the handle by which the outside steers them all.

mod driver;
mod holdups;
mod leases;
mod problems;
mod pullers;
mod receipt;
mod settle;
mod survey;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot, watch};

use crate::app::{Answer, App};
use crate::broker::{self, Broker, Copier, Topology};
use crate::config::{self, Config, Mode};
use crate::telemetry::{Metrics, QueueEvents, State, Status, Tracer};
use driver::{Inbox, Request};
use holdups::Skip;
use pullers::Puller;
use receipt::Receipt;

/// How long a skip waits for its copy, once any call in flight has ended.
const SKIP_PATIENCE: Duration = Duration::from_secs(15);

/// `receive` requests that may wait at once, for all queues.
const MAX_PULLERS: usize = 512;

/// The longest that a `receive` waits for consumers to start, beyond its own wait.
const MAX_WARMING: Duration = Duration::from_secs(5);

/// The most of a drain that is kept for handing back what the app still has on lease.
const HANDING_BACK: Duration = Duration::from_secs(5);

/// What the tasks of one queue share.
struct Context {
    /// Its place among the queues.
    index: usize,
    /// How long a lease may go on in a drain.
    lease_grace: Duration,
    queue: Arc<config::Queue>,
    app: Arc<App>,
    broker: Broker,
    topology: Arc<Topology>,
    copier: Copier,
    events: QueueEvents,
    tracer: Tracer,
    /// Why a copy is failing, while it is.
    copy_problem: watch::Sender<Option<String>>,
    /// How many copies are failing.
    complaints: AtomicUsize,
    /// Has a receiver for each copy whose message is near the source queue's delivery limit.
    endangered: watch::Sender<()>,
    survey_now: Notify,
    /// Until then, new consumers may not have had their first deliveries.
    warm_at: watch::Sender<Instant>,
}

/// One queue's handle.
pub struct Relay {
    context: Arc<Context>,
    requests: mpsc::Sender<Request>,
    puller_places: Arc<Semaphore>,
}

pub struct Relays {
    broker: Broker,
    queues: Vec<Relay>,
    /// Each loop holds a receiver until it has drained.
    draining: watch::Sender<bool>,
    shutdown_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{unacked} messages were still unacked after shutdownTimeout; the broker delivers them again")]
pub struct DrainTimedOut {
    unacked: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this queue's messages are POSTed to the app; set `pull: true` to ask for them")]
    NotPulled,
    #[error("{MAX_PULLERS} requests are waiting for messages already")]
    Crowded,
    #[error("{0}")]
    Unavailable(String),
}

impl Relays {
    pub fn start(config: &Config, metrics: &Metrics, tracer: &Tracer) -> Self {
        let broker = Broker::connect(&config.broker);
        let app = Arc::new(App::new(config.app.clone()));
        let draining = watch::Sender::new(false);
        let puller_places = Arc::new(Semaphore::new(MAX_PULLERS));
        let lease_grace = config.shutdown_timeout - HANDING_BACK.min(config.shutdown_timeout / 2);
        let start = |(index, queue): (usize, &config::Queue)| {
            let queue = Arc::new(queue.clone());
            let topology = Arc::new(Topology::new(broker.consuming.clone(), queue.clone()));
            let context = Arc::new(Context {
                index,
                lease_grace,
                app: app.clone(),
                broker: broker.clone(),
                copier: Copier::new(broker.publishing.clone(), topology.clone()),
                events: QueueEvents::new(
                    metrics,
                    queue.name(),
                    queue.limits.prefetch,
                    queue.broadcast().is_some(),
                ),
                tracer: tracer.clone(),
                copy_problem: watch::Sender::new(None),
                complaints: AtomicUsize::new(0),
                endangered: watch::Sender::new(()),
                survey_now: Notify::new(),
                warm_at: watch::Sender::new(Instant::now()),
                topology,
                queue,
            });
            let (sender, requests) = mpsc::channel(1);
            let inbox =
                Inbox { findings: survey::start(context.clone()), draining: draining.subscribe(), requests };
            // Tokio's budget would only make it poll each call twice: all its progress comes from other tasks.
            tokio::spawn(tokio::task::unconstrained(driver::run(context.clone(), inbox)));
            Relay { context, requests: sender, puller_places: puller_places.clone() }
        };
        let queues = config.queues.iter().enumerate().map(start).collect();
        Self { broker, queues, draining, shutdown_timeout: config.shutdown_timeout }
    }

    pub fn status(&self) -> Status {
        let queues: Vec<_> = self.queues.iter().map(|relay| relay.context.events.status()).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready: queues.iter().all(|queue| queue.state.is_ready()),
            broker: self.broker.status(),
            publishing: Vec::new(),
            queues,
        }
    }

    /// Stops consuming for good, lets calls finish, and hands back the rest.
    pub async fn drain(&self) -> Result<(), DrainTimedOut> {
        self.draining.send_replace(true);
        tokio::time::timeout(self.shutdown_timeout, self.draining.closed()).await.map_err(|_| DrainTimedOut {
            unacked: self.status().queues.iter().map(|queue| queue.unacked).sum(),
        })
    }

    pub fn find(&self, queue: &str) -> Option<&Relay> {
        self.queues.iter().find(|relay| relay.context.queue.name() == queue)
    }

    /// `None` if the receipt is stale.
    pub async fn end_lease(&self, receipt: &str, last_word: Answer) -> Option<()> {
        let receipt = Receipt::parse(receipt)?;
        self.queues
            .get(receipt.queue)?
            .ask(|answer| Request::EndLease(receipt, Box::new(last_word), answer))
            .await
    }

    /// Returns when the lease now ends, or `None` if the receipt is stale.
    pub async fn extend_lease(&self, receipt: &str, term: Option<Duration>) -> Option<SystemTime> {
        let receipt = Receipt::parse(receipt)?;
        self.queues.get(receipt.queue)?.ask(|answer| Request::ExtendLease(receipt, term, answer)).await
    }

    pub async fn disconnect(&self) {
        self.broker.close().await;
    }
}

impl Relay {
    /// `None` if the loop drops the request, or has drained.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(request(answer)).await.ok()?;
        answered.await.ok()
    }

    /// Leases up to `max` messages, as a JSON array. If this is dropped, none is leased.
    pub async fn receive(
        &self,
        max: usize,
        wait: Duration,
        lease: Option<Duration>,
    ) -> Result<Bytes, Refusal> {
        if self.context.queue.mode != Mode::Pull {
            return Err(Refusal::NotPulled);
        }
        let _place = self.puller_places.try_acquire().map_err(|_| Refusal::Crowded)?;
        let asking = self.ask(|answer| Request::Pull(Puller { max, lease, since: Instant::now(), answer }));
        let answer =
            tokio::select! { biased; answer = asking => Some(answer), () = self.patience(wait) => None };
        match answer {
            Some(Some(handout)) => {
                // The server gets one more look at the socket, in case the caller has just hung up.
                tokio::task::yield_now().await;
                Ok(handout.claim())
            }
            Some(None) => Err(Refusal::Unavailable("this sidecar is draining".to_owned())),
            None => match self.context.events.status() {
                status if status.state.is_ready() => Ok(Bytes::from_static(b"[]")),
                status => {
                    Err(Refusal::Unavailable(status.problem.unwrap_or(status.state.token().to_owned())))
                }
            },
        }
    }

    /// A short wait must not end before a distant broker could deliver, or polling would never get anything.
    async fn patience(&self, wait: Duration) {
        tokio::time::sleep(wait).await;
        let mut warm_at = self.context.warm_at.subscribe();
        let warming = async {
            loop {
                let at = *warm_at.borrow_and_update();
                if tokio::time::timeout_at(at.into(), warm_at.changed()).await.is_err() {
                    return;
                }
            }
        };
        tokio::time::timeout(MAX_WARMING, warming).await.ok();
    }

    /// For every replica.
    pub async fn set_paused(&self, paused: bool) -> Result<(), broker::Error> {
        let marked = self.context.copier.set_paused(paused).await;
        self.context.survey_now.notify_one();
        marked
    }

    /// Dead-letters a message that holds up an ordered queue. Returns its id, or why not.
    pub async fn skip(&self, id: Option<String>) -> Result<String, String> {
        let Context { queue, events, .. } = &*self.context;
        if queue.order().is_none() {
            return Err(format!("{} is not ordered, so no message holds it up", queue.name()));
        }
        if events.status().state == State::Standby {
            return Err("this replica stands by while another, or some other consumer, has the queue; skip on the one that consumes".to_owned());
        }
        let answered = self.ask(|answer| Request::Skip(Skip { id, answer }));
        match tokio::time::timeout(queue.longest_timeout() + SKIP_PATIENCE, answered).await {
            Ok(Some(answer)) => answer,
            Ok(None) => {
                Err("this replica has stopped consuming; look at the status and try again".to_owned())
            }
            Err(_) => Err("the broker has not taken the dead letter yet; the skip goes on".to_owned()),
        }
    }
}

fn wall_time(at: Instant) -> SystemTime {
    SystemTime::now() + at.saturating_duration_since(Instant::now())
}
