//! Connections and the files behind them, for any folder that does I/O.

mod client;
mod http;
mod secret;
mod tls;

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub use client::HttpClient;
pub use http::{AGENT, HttpConnection, read_body};
pub use secret::{SecretFile, read_credential, read_secret};
pub use tls::client_config;

use crate::config::{Endpoint, TlsFiles};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub type Stream = Box<dyn Io>;

pub async fn connect(endpoint: &Endpoint) -> io::Result<Stream> {
    match endpoint {
        Endpoint::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        Endpoint::Tcp { host, port, tls } => {
            secure(connect_tcp(host, *port).await?, host, tls.as_ref()).await
        }
    }
}

pub async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Adds TLS, if there are settings for it.
pub async fn secure(socket: TcpStream, host: &str, tls: Option<&TlsFiles>) -> io::Result<Stream> {
    Ok(match tls {
        Some(files) => Box::new(tls::handshake(socket, host, files).await?),
        None => Box::new(socket),
    })
}

/// An error with its causes, on one line.
pub fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
