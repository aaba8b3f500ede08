//! Admits the app's publishes: to which exchanges, how many at once, and until when.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, Uri};
use bytes::Bytes;
use http_body_util::Limited;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tower_http::timeout::DeadlineBody;

use super::request;
use crate::broker::{PublishError, PublishRefusal, Publisher, generated_id};
use crate::config::{self, Config};
use crate::server::Problem;
use crate::server::body::{DEADLINE, read_past, too_large};
use crate::telemetry::{Metrics, PublishCounts, PublishingStatus};

/// As many as a connection lends channels.
const MAX_IN_FLIGHT: usize = 64;

/// Larger bodies share a budget. Smaller ones never wait behind them: the port's connections bound those.
const SMALL_BYTES: usize = 64 * 1024;
const MIN_BUDGET_BYTES: usize = 32 * 1024 * 1024;

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Publishing {
    settings: config::Publish,
    /// `None` if no exchange is allowed.
    publisher: Option<Arc<Publisher>>,
    slots: Arc<Semaphore>,
    budget: Arc<Semaphore>,
    running: TaskTracker,
    pub(super) counts: PublishCounts,
}

impl Publishing {
    pub fn start(config: &Config, metrics: &Metrics) -> Self {
        let settings = config.publish.clone();
        let publisher =
            (!settings.exchanges.is_empty()).then(|| Arc::new(Publisher::connect(&config.broker)));
        Self {
            counts: PublishCounts::new(metrics, publisher.is_some()),
            publisher,
            slots: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            budget: Arc::new(Semaphore::new(settings.max_bytes.max(MIN_BUDGET_BYTES))),
            running: TaskTracker::new(),
            settings,
        }
    }

    /// Returns the id of the message.
    pub(super) async fn publish(
        &self,
        uri: &Uri,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<String, Problem> {
        let (running, stopping) = (self.running.token(), self.running.is_closed());
        let (body, share) = self.read(body).await?;
        // Before parsing, since parsed headers take more memory than their JSON.
        let slot = acquire(&self.slots, 1).await?;
        let message = request::message(uri, headers, body, generated_id)?;
        let allowed = self.settings.exchanges.contains(&message.exchange);
        let publisher = self.publisher.clone().filter(|_| allowed).ok_or_else(|| {
            let problem = format!("exchange `{}` is not in publish.exchanges", message.exchange);
            Problem::new(StatusCode::FORBIDDEN, problem)
        })?;
        if stopping {
            return Err(not_sent("the sidecar is stopping"));
        }
        let id = message.id();
        // A task of its own, so that a caller that hangs up leaves no channel half open.
        let task = tokio::spawn(async move {
            let _held = (running, share, slot);
            publisher.publish(&message).await
        });
        match task.await.unwrap_or_else(|error| Err(PublishError::Unconfirmed(error.to_string()))) {
            Ok(()) => Ok(id),
            Err(error) => Err(problem(error, id)),
        }
    }

    /// In two parts, each with its own deadline, since a large body first waits for its share of the budget.
    async fn read(&self, body: Body) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Problem> {
        let max_bytes = self.settings.max_bytes;
        let length =
            body.size_hint().upper().map_or(max_bytes, |length| length.try_into().unwrap_or(usize::MAX));
        if length > max_bytes {
            return Err(too_large(max_bytes));
        }
        let (mut body, mut buffer, mut share) = (Limited::new(body, max_bytes), Vec::new(), None);
        if !read_past(DeadlineBody::new(DEADLINE, &mut body), &mut buffer, SMALL_BYTES, max_bytes).await? {
            share = Some(acquire(&self.budget, length).await.map_err(Problem::closing)?);
            read_past(DeadlineBody::new(DEADLINE, body), &mut buffer, max_bytes, max_bytes).await?;
        }
        buffer.shrink_to_fit();
        Ok((buffer.into(), share))
    }

    pub fn status(&self) -> Vec<PublishingStatus> {
        self.publisher.as_deref().map(Publisher::status).unwrap_or_default()
    }

    /// Refuses new publishes, and waits for those that have begun.
    pub async fn finish(&self) {
        self.running.close();
        self.running.wait().await;
    }

    pub async fn disconnect(&self) {
        if let Some(publisher) = &self.publisher {
            publisher.close().await;
        }
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, amount: usize) -> Result<OwnedSemaphorePermit, Problem> {
    let taking = semaphore.clone().acquire_many_owned(amount.try_into().unwrap_or(u32::MAX));
    let taken = timeout(ADMISSION_TIMEOUT, taking).await.ok().and_then(Result::ok);
    taken.ok_or_else(|| not_sent("too many publishes are waiting for the broker"))
}

fn not_sent(why: &str) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("not published: {why}"))
}

fn problem(error: PublishError, id: String) -> Problem {
    let uncertain = |why| {
        let mut problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("not confirmed: {why}"));
        problem.id = Some(id);
        problem
    };
    match error {
        PublishError::NotSent(why) => not_sent(&why),
        // Other queues may have taken what one refused.
        PublishError::Unconfirmed(why) | PublishError::Refused(PublishRefusal::Nacked, why) => uncertain(why),
        PublishError::Refused(PublishRefusal::Invalid, why) => Problem::new(StatusCode::BAD_REQUEST, why),
        PublishError::Refused(PublishRefusal::Forbidden, why) => Problem::new(StatusCode::FORBIDDEN, why),
        PublishError::Refused(PublishRefusal::NoExchange, why) => Problem::new(StatusCode::NOT_FOUND, why),
        PublishError::Refused(PublishRefusal::TooLarge, why) => {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
        }
        PublishError::Refused(PublishRefusal::Unroutable, why) => {
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why)
        }
    }
}
