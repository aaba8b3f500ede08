//! Runs work on dead letters for a request, and answers with a JSON line for each event.
//!
//! The work is a task of its own, so a caller that goes away stops it in good order.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Map, Value as Event, json};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use super::Console;
use super::reporter::Reporter;
use super::request::{Request, Verb};
use crate::config::{self, Config, Queue};
use crate::ops::dlq::{Backup, DEFAULT_RATE, DlqLock, Error, Filter, Job, JobKind, default_backup_path};
use crate::server::Problem;
use crate::server::fields::typed;

pub(super) const LINES: &str = "application/x-ndjson";

/// Each has two broker connections.
const MAX_JOBS: usize = 4;
const BUFFERED: usize = 8;

pub struct Jobs {
    broker: config::Broker,
    queues: Vec<Arc<Queue>>,
    places: Arc<Semaphore>,
    /// Each job holds a receiver.
    stopping: watch::Sender<bool>,
}

impl Jobs {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            broker: config.broker.clone(),
            queues: config.queues.iter().cloned().map(Arc::new).collect(),
            places: Arc::new(Semaphore::new(MAX_JOBS)),
            stopping: watch::Sender::new(false),
        }
    }

    /// Waits until every job has put back what it holds.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }
}

pub(super) fn unknown_queue(name: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("this console has no queue {name}"))
}

pub(super) async fn start(
    State(Console { jobs, .. }): State<Console>,
    path: Result<Path<(String, Verb)>, PathRejection>,
    request: Result<Json<Map<String, Event>>, JsonRejection>,
) -> Result<impl IntoResponse, Problem> {
    let Path((name, verb)) = path.map_err(|wrong| Problem::new(StatusCode::NOT_FOUND, wrong.body_text()))?;
    let Json(request) = request.map_err(|wrong| Problem::new(wrong.status(), wrong.body_text()))?;
    let request: Request =
        typed(request).map_err(|why| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why))?;
    let filter =
        request.filter(verb, SystemTime::now()).map_err(|why| Problem::new(StatusCode::BAD_REQUEST, why))?;
    let queue =
        jobs.queues.iter().find(|queue| queue.name() == name).ok_or_else(|| unknown_queue(&name))?.clone();
    queue.require_kept_failures().map_err(|error| Problem::new(StatusCode::NOT_FOUND, error))?;
    let crowded = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "the console is busy; try again shortly");
    let place = jobs.places.clone().try_acquire_owned().map_err(crowded)?;

    let ((events, mut answer), (opened, opening)) = (mpsc::channel(BUFFERED), oneshot::channel());
    tokio::spawn(async move {
        let stopping = jobs.stopping.subscribe();
        let desk = match DlqLock::open(&jobs.broker, queue, None).await {
            Ok(desk) => desk,
            Err(error) => return drop(opened.send(Err(problem(&error)))),
        };
        opened.send(Ok(())).ok();
        let mut reporter = Reporter::new(verb, name, events, stopping.clone());
        let outcome = work(&desk, &filter, request, &mut reporter).await;
        // The caller's next request must find the lock free.
        desk.close().await;
        drop((place, stopping));
        reporter.finish(outcome).await;
    });
    opening.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))??;
    let line = |event: Event| Ok::<_, Infallible>(event.to_string() + "\n");
    let lines = futures_util::stream::poll_fn(move |cx| answer.poll_recv(cx).map(|event| event.map(line)));
    Ok(([(CONTENT_TYPE, LINES)], Body::from_stream(lines)))
}

fn problem(error: &Error) -> Problem {
    let busy = matches!(error, Error::Busy(_));
    Problem::new(if busy { StatusCode::CONFLICT } else { StatusCode::SERVICE_UNAVAILABLE }, error)
}

async fn work(
    desk: &DlqLock,
    filter: &Filter,
    request: Request,
    reporter: &mut Reporter,
) -> Result<(), Error> {
    let backup;
    let action = match reporter.verb {
        Verb::Search | Verb::Show | Verb::Export => JobKind::Read,
        Verb::Replay => {
            JobKind::Replay { rate: request.rate.unwrap_or(DEFAULT_RATE), body: request.body.map(Into::into) }
        }
        Verb::Purge => {
            backup = Backup::create(&default_backup_path(desk.source()))?;
            reporter.send(json!({"backup": backup.path().to_string_lossy()})).await;
            JobKind::Purge(&backup)
        }
    };
    let ((sender, letters), watch) = (mpsc::channel(BUFFERED), reporter.watch.clone());
    let job = Job { lock: desk, filter, kind: action, output: Some(sender), handle: &watch };
    tokio::join!(job.run(), reporter.follow(letters)).0.map(drop)
}
