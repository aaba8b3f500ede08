//! One HTTP/1.1 connection to the app. It follows no redirect, uses no proxy, and never sends anything twice.

use std::io;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::AbortHandle;

use super::Stream;

pub const AGENT: &str = concat!("backstop/", env!("CARGO_PKG_VERSION"));

pub struct HttpConnection<B> {
    pub sender: http1::SendRequest<B>,
    driver: AbortHandle,
}

impl<B: Body<Data = Bytes, Error = io::Error> + Send + 'static> HttpConnection<B> {
    pub async fn over(stream: Stream) -> io::Result<Self> {
        let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle() })
    }
}

impl<B> Drop for HttpConnection<B> {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Appends to `read` until the body ends or `limit` is passed. Returns whether it ended.
pub async fn read_body(body: &mut Incoming, read: &mut Vec<u8>, limit: usize) -> hyper::Result<bool> {
    while read.len() <= limit {
        let Some(frame) = body.frame().await else { return Ok(true) };
        read.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(false)
}
