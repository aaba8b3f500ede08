//! Serves a router, with bounds on connections and on how long one may send no request.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Above the `receive` requests that may wait, so that they cannot keep acks out.
const MAX_CONNECTIONS: u32 = 768;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// How long the rest of a refused request is discarded. Most clients read no response until they
/// have sent everything, and would see only a broken pipe.
const LINGER: Duration = Duration::from_secs(2);

/// Returns after `closing`, once the responses that have begun are sent.
pub(super) async fn serve(mut listener: TcpListener, router: Router, closing: CancellationToken) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            // This form of accept waits out errors such as running out of descriptors.
            let (socket, _) = Listener::accept(&mut listener).await;
            let connection = serve_connection(socket, router.clone(), closing.clone());
            tokio::spawn(connection.map(|()| drop(slot)));
        }
    };
    closing.run_until_cancelled(accept).await;
    drop(slots.acquire_many(MAX_CONNECTIONS).await);
}

async fn serve_connection(mut socket: TcpStream, router: Router, closing: CancellationToken) {
    socket.set_nodelay(true).ok();
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router));
    match closing.run_until_cancelled(&mut connection).await {
        Some(Ok(())) => {
            drop(connection);
            closing.run_until_cancelled(timeout(LINGER, copy(&mut socket, &mut sink()))).await;
        }
        Some(Err(_)) => {}
        None => {
            let mut connection = pin!(connection);
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}
