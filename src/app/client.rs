//! One HTTP exchange with the app, and how far it got.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode, Uri};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::pool::{AppConnection, Pool};
use super::{Content, Payload};
use crate::config;
use crate::net::{self, SecretFile, Stream};
use crate::policy::Outcome;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// When the status has decided, the body is read only for its detail and to keep the connection.
const BODY_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_SKIPPED_BYTES: usize = 64 * 1024;

pub(super) const MAX_JUDGED_BYTES: usize = 1024 * 1024;

/// A proxy with nothing behind it, or a server that refuses our certificate, hangs up within this.
const HANG_UP_WINDOW: Duration = Duration::from_millis(50);

/// A connection that the app was closing breaks within this.
const AT_ONCE: Duration = Duration::from_millis(100);

/// How much of an answer's body is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Start,
    /// Up to this many bytes, and a few more if there are.
    WholeIfSuccess(usize),
}

/// Which connection a request may go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    Any,
    Fresh,
}

pub(super) struct NoAnswer {
    pub outcome: Outcome,
    pub problem: String,
    /// A reused connection broke at once and in silence, so the app may have been closing it already.
    pub was_closing: bool,
}

fn no_answer(outcome: Outcome, problem: impl ToString) -> NoAnswer {
    NoAnswer { outcome, problem: problem.to_string(), was_closing: false }
}

fn unreachable(problem: impl ToString) -> NoAnswer {
    no_answer(Outcome::Unreachable, problem)
}

fn timed_out<E>(_: E) -> NoAnswer {
    no_answer(Outcome::TimedOut, "no answer in time")
}

pub(super) struct Client {
    config: config::App,
    token: Option<SecretFile>,
    pool: Arc<Pool>,
}

impl Client {
    pub fn new(config: config::App) -> Self {
        Self { token: config.token_file.clone().map(SecretFile::new), config, pool: Arc::default() }
    }

    pub async fn check_connection(&self) -> Result<(), String> {
        self.bearer()?;
        let mut stream = self.connect(Instant::now() + CONNECT_TIMEOUT).await?;
        match timeout(HANG_UP_WINDOW, stream.read_u8()).await {
            Err(_still_open) => Ok(()),
            Ok(Ok(_)) => Err(format!("{} does not speak HTTP/1.1", self.config.origin)),
            Ok(Err(error)) => {
                Err(format!("{} accepts connections and hangs up: {error}", self.config.origin))
            }
        }
    }

    fn bearer(&self) -> Result<Option<HeaderValue>, String> {
        self.token.as_ref().map(SecretFile::bearer).transpose().map_err(|error| error.to_string())
    }

    async fn connect(&self, deadline: Instant) -> Result<Stream, String> {
        let deadline = deadline.min(Instant::now() + CONNECT_TIMEOUT);
        let stream = timeout_at(deadline, net::connect(&self.config.endpoint)).await;
        let stream = stream.unwrap_or_else(|elapsed| Err(elapsed.into()));
        stream.map_err(|error| format!("cannot connect to {}: {error}", self.config.origin))
    }

    async fn open(&self, deadline: Instant) -> Result<AppConnection, NoAnswer> {
        AppConnection::over(self.connect(deadline).await.map_err(unreachable)?).await.map_err(unreachable)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &Uri,
        content: Content,
        limit: Duration,
        reading: Reading,
        via: Via,
    ) -> Result<Response<Vec<u8>>, NoAnswer> {
        let deadline = Instant::now() + limit;
        let Content { mut headers, body, .. } = content;
        headers.extend(self.bearer().map_err(unreachable)?.map(|bearer| (AUTHORIZATION, bearer)));
        headers.insert(HOST, self.config.host_header.clone());
        headers.insert(USER_AGENT, HeaderValue::from_static(net::AGENT));
        for (name, value) in &self.config.headers {
            headers.insert(name, value.clone());
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, path.clone(), headers);

        let (mut connection, response) = self.exchange(request, deadline, via).await?;
        let (head, mut body) = response.into_parts();
        let (mut read, body_deadline) = (Vec::new(), Instant::now() + BODY_TIMEOUT);
        let ended = match reading {
            _ if body.is_end_stream() => true,
            Reading::WholeIfSuccess(limit) if head.status.is_success() => {
                let whole = timeout_at(deadline, net::read_body(&mut body, &mut read, limit)).await;
                whole.map_err(timed_out)?.map_err(|error| no_answer(Outcome::Broken, net::explain(&error)))?
            }
            _ => {
                let start =
                    timeout_at(body_deadline, net::read_body(&mut body, &mut read, MAX_SKIPPED_BYTES));
                matches!(start.await, Ok(Ok(true)))
            }
        };
        // uvicorn closes the connection after an uncaught exception, and does not say so.
        let is_reusable = ended && head.status != StatusCode::INTERNAL_SERVER_ERROR;
        let sender = &mut connection.sender;
        if is_reusable
            && (sender.is_ready() || matches!(timeout_at(body_deadline, sender.ready()).await, Ok(Ok(()))))
        {
            self.pool.put(connection);
        }
        Ok(Response::from_parts(head, read))
    }

    async fn exchange(
        &self,
        mut request: Request<Payload>,
        deadline: Instant,
        via: Via,
    ) -> Result<(AppConnection, Response<Incoming>), NoAnswer> {
        loop {
            let sent_at = Instant::now();
            let pooled = if via == Via::Any { self.pool.take(sent_at) } else { None };
            let reused = pooled.is_some();
            let mut connection = match pooled {
                Some(connection) => connection,
                // Boxed, so that a call on an open connection does not carry its size.
                None => Box::pin(self.open(deadline)).await?,
            };
            let received = connection.bytes_received();
            let mut failure = match timeout_at(deadline, connection.sender.try_send_request(request))
                .await
                .map_err(timed_out)?
            {
                Ok(response) => return Ok((connection, response)),
                Err(failure) => failure,
            };
            let problem = net::explain(failure.error());
            // The request comes back only if none of it was written.
            match failure.take_message() {
                Some(unsent) if reused => request = unsent,
                Some(_) => return Err(unreachable(problem)),
                None => {
                    let was_closing =
                        reused && sent_at.elapsed() < AT_ONCE && connection.bytes_received() == received;
                    return Err(NoAnswer { outcome: Outcome::Broken, problem, was_closing });
                }
            }
        }
    }
}
