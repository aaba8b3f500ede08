//! The socket that lapin gets: it writes to the broker, and reads from the socket reader.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use tokio_util::io::StreamReader;

use super::socket_reader::{self, ChannelInboxes};
use crate::net::Stream;

type Socket = Compat<Stream>;

/// Starts the socket reader.
pub fn wrap(stream: Stream, inboxes: ChannelInboxes) -> Socket {
    let ((incoming, outgoing), (sender, mut frames)) = (tokio::io::split(stream), mpsc::channel(2));
    tokio::spawn(socket_reader::read(incoming, inboxes, sender));
    let frames = StreamReader::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx)));
    let joined: Stream = Box::new(tokio::io::join(frames, outgoing));
    joined.compat()
}

/// Tokio, but with [`Socket`] as its stream type: lapin takes that type from its runtime.
pub fn runtime() -> Runtime<RuntimeParts<Tokio, Timers>> {
    Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())))
}

/// A reactor that opens no sockets.
#[derive(Clone, Debug)]
pub struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(&self, _: SocketAddr) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl futures_util::Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }
}
