//! The bare relay's connection to the app.

use std::net::Ipv4Addr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{CONTENT_TYPE, HOST, HeaderName};
use hyper::{HeaderMap, Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::Result;
use crate::http::Client;

/// With the request's path, and those of its headers that never change.
pub enum Caller {
    ByHand(Client, String, String),
    Hyper(SendRequest<Full<Bytes>>, Uri, HeaderMap),
}

impl Caller {
    pub async fn by_hand(port: u16, path: &str, headers: Vec<(String, String)>) -> Result<Self> {
        let lines = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        Ok(Self::ByHand(Client::connect(port).await?, path.to_owned(), lines))
    }

    pub async fn hyper(port: u16, path: &str, headers: Vec<(String, String)>) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let mut all = HeaderMap::with_capacity(headers.len() + 5);
        all.extend([(HOST, "localhost".try_into()?), (CONTENT_TYPE, "application/json".try_into()?)]);
        for (name, value) in headers {
            all.insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        Ok(Self::Hyper(sender, path.parse()?, all))
    }

    /// Returns the status.
    pub async fn call(&mut self, id: u64, retry_count: u16, body: &Bytes) -> Result<u16> {
        match self {
            Self::ByHand(client, path, lines) => {
                let more =
                    format_args!("X-Retry-Count: {retry_count}\r\nBackstop-Message-Id: {id}\r\n{lines}");
                Ok(client.exchange(path, more, body).await?.0)
            }
            Self::Hyper(sender, path, headers) => {
                let mut request = Request::post(path.clone()).body(Full::new(body.clone()))?;
                request.headers_mut().clone_from(headers);
                request.headers_mut().extend([
                    (HeaderName::from_static("x-retry-count"), retry_count.into()),
                    (HeaderName::from_static("backstop-message-id"), id.into()),
                ]);
                sender.ready().await?;
                let (head, body) = sender.send_request(request).await?.into_parts();
                body.collect().await?;
                Ok(head.status.as_u16())
            }
        }
    }
}
