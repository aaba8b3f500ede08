//! Runs each queue's state machine: performs its actions, and tells it what happened.

mod context;
mod driver;
mod handle;
mod monitor;
mod replies;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use crate::app::{App, body_questions};
use crate::bodies::BodyStore;
use crate::broker::{Broker, Retention};
use crate::config::Config;
use crate::policy::Answer;
use crate::queue::{Receipt, Request, Response};
use crate::telemetry::{Metrics, Status, Tracer};
use context::{Context, Shared};
use handle::MAX_PULLERS;
pub use handle::{PullRefusal, Relay};
use replies::QueueReply;

/// The most of a drain that is kept for handing back what the app still has on lease.
const HANDING_BACK: Duration = Duration::from_secs(5);

/// All the queues of a sidecar.
pub struct Relays {
    bodies: Arc<BodyStore>,
    broker: Broker,
    retention: Arc<Retention>,
    queues: Vec<Relay>,
    shutdown_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{unacked} messages were still unacked after shutdownTimeout; the broker delivers them again")]
pub struct DrainTimedOut {
    unacked: usize,
}

impl Relays {
    pub fn start(config: &Config, metrics: &Metrics, tracer: &Tracer, retention: Arc<Retention>) -> Self {
        let broker = Broker::connect(&config.broker);
        let bodies = BodyStore::new(config.max_buffered_bytes, body_questions(&config.queues));
        let shared = Shared {
            app: Arc::new(App::new(config.app.clone())),
            bodies: bodies.clone(),
            broker: broker.clone(),
            retention: retention.clone(),
            tracer: tracer.clone(),
            pullers: Arc::new(Semaphore::new(MAX_PULLERS)),
        };
        let start = |(index, queue)| Relay::start(index, Context::new(shared.clone(), queue, metrics));
        let queues = config.queues.iter().enumerate().map(start).collect();
        Self { bodies, broker, retention, queues, shutdown_timeout: config.shutdown_timeout }
    }

    pub fn status(&self) -> Status {
        let queues: Vec<_> = self.queues.iter().map(Relay::status).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready: queues.iter().all(|queue| queue.state.is_ready()),
            broker: self.broker.status(),
            policy_check_problem: self.retention.check_problem(),
            publishing: Vec::new(),
            queues,
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.bodies.buffered_bytes()
    }

    /// Stops every queue for good.
    pub async fn drain(&self) -> Result<(), DrainTimedOut> {
        let lease_grace = self.shutdown_timeout - HANDING_BACK.min(self.shutdown_timeout / 2);
        let stopping = join_all(self.queues.iter().map(|relay| relay.stop(lease_grace)));
        tokio::time::timeout(self.shutdown_timeout, stopping).await.map(drop).map_err(|_| DrainTimedOut {
            unacked: self.queues.iter().map(|relay| relay.status().unacked).sum(),
        })
    }

    pub fn find(&self, queue: &str) -> Option<&Relay> {
        self.queues.iter().find(|relay| relay.name() == queue)
    }

    /// `None` if the receipt is stale.
    pub async fn end_lease(&self, receipt: &str, decision: Answer) -> Option<()> {
        let response = self.ask(receipt, |receipt| Request::EndLease(receipt, decision)).await?;
        (response == Response::LeaseEnded).then_some(())
    }

    /// Returns when the lease now ends, or `None` if the receipt is stale.
    pub async fn extend_lease(&self, receipt: &str, term: Option<Duration>) -> Option<SystemTime> {
        match self.ask(receipt, |receipt| Request::ExtendLease(receipt, term)).await? {
            Response::LeaseExtended(until) => Some(until),
            _ => None,
        }
    }

    async fn ask(&self, receipt: &str, request: impl FnOnce(Receipt) -> Request) -> Option<Response> {
        let receipt = Receipt::parse(receipt)?;
        match self.queues.get(receipt.queue)?.ask(request(receipt)).await {
            QueueReply::Response(response) => Some(response),
            QueueReply::Messages(_) => None,
        }
    }

    pub async fn disconnect(&self) {
        self.broker.close().await;
    }
}
