//! Starts, stops and asks one queue.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::context::Context;
use super::driver::{self, Inputs};
use super::monitor;
use super::replies::QueueReply;
use crate::app::Payload;
use crate::broker;
use crate::queue::{Census, PullRequest, Request, Response};
use crate::telemetry::QueueStatus;

/// Pull requests that may wait at once, for all queues.
pub(super) const MAX_PULLERS: usize = 512;

/// How long a skip waits for its copy, once any call in flight has ended.
const SKIP_TIMEOUT: Duration = Duration::from_secs(15);

const DRAINING: &str = "this sidecar is draining";

/// It owns the queue's tasks, and they end with it.
pub struct Relay {
    context: Arc<Context>,
    requests: mpsc::Sender<(Request, oneshot::Sender<QueueReply>)>,
    /// The grace for leases, once the queue is to stop. The driver holds the receiver until it has drained.
    stop: watch::Sender<Option<Duration>>,
    _tasks: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum PullRefusal {
    #[error("this queue's messages are POSTed to the app; set `pull: true` to ask for them")]
    NotPulled,
    #[error("{MAX_PULLERS} requests are waiting for messages already")]
    TooMany,
    #[error("{0}")]
    Unavailable(String),
}

impl Relay {
    /// `index` goes into its receipts.
    pub(super) fn start(index: usize, context: Context) -> Self {
        let context = Arc::new(context);
        let (requests, asked) = mpsc::channel(1);
        let (stop, stopped) = watch::channel(None);
        let (found, findings) = watch::channel(monitor::Findings::NONE_YET);
        let (counted, census) = watch::channel(Census::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(monitor::run(context.clone(), found, counted));
        let driver =
            driver::run(index, context.clone(), Inputs { findings, census, stop: stopped, requests: asked });
        // Tokio's budget would only make it poll each call twice: all its progress comes from other tasks.
        tasks.spawn(tokio::task::unconstrained(driver));
        Self { context, requests, stop, _tasks: tasks }
    }

    /// Stops consuming, lets calls finish, and hands back the rest.
    pub(super) async fn stop(&self, lease_grace: Duration) {
        self.stop.send_replace(Some(lease_grace));
        self.stop.closed().await;
    }

    pub(super) fn name(&self) -> &str {
        self.context.queue.name()
    }

    pub(super) fn status(&self) -> QueueStatus {
        self.context.events.status()
    }

    pub(super) async fn ask(&self, request: Request) -> QueueReply {
        let (sender, reply) = oneshot::channel();
        self.requests.send((request, sender)).await.ok();
        reply.await.unwrap_or(QueueReply::Response(Response::Draining))
    }

    /// Leases up to `max` messages, as a JSON array. If this is dropped, none is leased.
    pub async fn receive(
        &self,
        max: usize,
        wait: Duration,
        lease: Option<Duration>,
    ) -> Result<Payload, PullRefusal> {
        let _permit = self.context.shared.pullers.try_acquire().map_err(|_| PullRefusal::TooMany)?;
        match self.ask(Request::Pull(PullRequest { max, wait, lease })).await {
            QueueReply::Messages(handout) => {
                // The server gets one more look at the socket, in case the caller has just hung up.
                tokio::task::yield_now().await;
                Ok(handout.claim())
            }
            QueueReply::Response(Response::NoMessages) => Ok(Bytes::from_static(b"[]").into()),
            QueueReply::Response(Response::NotPulled) => Err(PullRefusal::NotPulled),
            QueueReply::Response(Response::Refused(problem)) => Err(PullRefusal::Unavailable(problem)),
            QueueReply::Response(_) => Err(PullRefusal::Unavailable(DRAINING.to_owned())),
        }
    }

    /// For every replica.
    pub async fn set_paused(&self, paused: bool) -> Result<(), broker::Error> {
        let marked = self.context.copier.set_paused(paused).await;
        self.context.monitor_now.notify_one();
        marked
    }

    /// Dead-letters a message that blocks an ordered queue. Returns its id, or why not.
    pub async fn skip(&self, id: Option<String>) -> Result<String, String> {
        let limit = self.context.queue.longest_timeout() + SKIP_TIMEOUT;
        match tokio::time::timeout(limit, self.ask(Request::Skip(id))).await {
            Ok(QueueReply::Response(Response::Skipped(id))) => Ok(id),
            Ok(QueueReply::Response(Response::Refused(problem))) => Err(problem),
            Ok(_) => Err(DRAINING.to_owned()),
            Err(_) => Err("the broker has not taken the dead letter yet; the skip goes on".to_owned()),
        }
    }
}
