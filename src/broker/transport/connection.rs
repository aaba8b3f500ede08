//! One connection to one node.

use std::fmt::Display;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{AsyncTcpStream, Channel, ConnectionProperties};
use parking_lot::Mutex;

use super::channel_limit::Ceiling;
use super::channels::{Channels, LentChannel};
use super::login::Login;
use super::socket;
use super::socket_reader::{ChannelInbox, ChannelInboxes};
use super::socket_writer::SocketWriter;
use crate::broker::error::{Error, describe, step};
use crate::config::{self, Node};
use crate::net;
use crate::telemetry::replica_name;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
const HEARTBEAT_SECONDS: u16 = 10;

pub struct Connection {
    pub node: String,
    pub amqp: lapin::Connection,
    /// Names its exclusive queues, which the broker may keep for a while after it is lost.
    pub token: String,
    /// As it was when the connection opened.
    pub(super) login: Login,
    pub(super) channels: Channels,
    pub inboxes: ChannelInboxes,
    pub writer: Arc<SocketWriter>,
    pub version: Option<[u32; 3]>,
    socket: SocketGuard,
    aborted: AtomicBool,
}

/// A second handle on the socket. lapin cannot close a connection whose peer is silent.
struct SocketGuard(std::net::TcpStream);

impl Drop for SocketGuard {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

impl Connection {
    pub async fn open(config: &config::Broker, node: &Node, purpose: &str) -> Result<Self, Error> {
        Self::open_within(config, node, purpose, None).await
    }

    pub(super) async fn open_within(
        config: &config::Broker,
        node: &Node,
        purpose: &str,
        ceiling: Option<Ceiling>,
    ) -> Result<Self, Error> {
        let login = Login::read(config, node).map_err(|error| cannot_connect(node, error))?;
        Self::open_as(config, node, purpose, &login, ceiling).await
    }

    pub(super) async fn open_as(
        config: &config::Broker,
        node: &Node,
        purpose: &str,
        login: &Login,
        ceiling: Option<Ceiling>,
    ) -> Result<Self, Error> {
        tokio::time::timeout(CONNECT_DEADLINE, Self::handshake(config, node, purpose, login, ceiling))
            .await
            .map_err(|_| cannot_connect(node, format!("no answer in {CONNECT_DEADLINE:?}")))?
            .map_err(|error| cannot_connect(node, describe(&error)))
    }

    async fn handshake(
        config: &config::Broker,
        node: &Node,
        purpose: &str,
        login: &Login,
        ceiling: Option<Ceiling>,
    ) -> lapin::Result<Self> {
        let mut uri = node.0.clone();
        let user = &mut uri.authority.userinfo;
        (user.username, user.password) = (login.username.clone(), login.secret.clone());
        uri.query.heartbeat = uri.query.heartbeat.filter(|seconds| *seconds > 0).or(Some(HEARTBEAT_SECONDS));

        let tcp = net::connect_tcp(&uri.authority.host, uri.authority.port).await?;
        let socket = SocketGuard(tcp.as_fd().try_clone_to_owned()?.into());
        let stream = net::secure(tcp, &uri.authority.host, node.uses_tls().then_some(&config.tls)).await?;
        let inboxes = ChannelInboxes::default();
        let version = socket::BrokerVersion::default();
        let (stream, writer) = socket::wrap(stream, inboxes.clone(), version.clone());
        let stream = Mutex::new(Some(stream));
        let hand_over = async move |_, _| {
            let stream = stream.lock().take();
            Ok(AsyncTcpStream::Plain(stream.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?))
        };
        let amqp = lapin::Connection::connector(uri, socket::runtime(), hand_over, identity(purpose)).await?;

        Ok(Self {
            node: node.to_string(),
            token: format!("{:012x}", rand::random::<u64>() >> 16),
            channels: Channels::new(&amqp, inboxes.clone(), ceiling),
            inboxes,
            writer,
            login: login.clone(),
            amqp,
            version: version.get().copied().flatten(),
            socket,
            aborted: false.into(),
        })
    }

    /// If the broker refuses it, the connection closes.
    pub(super) async fn update_secret(&self, secret: &str) -> Result<(), Error> {
        step("renew the secret", self.amqp.update_secret(secret.into(), "its file has changed".into())).await
    }

    pub async fn close(&self) {
        tokio::time::timeout(CLOSE_DEADLINE, self.amqp.close(REPLY_SUCCESS, "shutting down".into()))
            .await
            .ok();
        self.abort();
    }

    /// Shuts the socket down, without the closing handshake.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Relaxed);
        self.socket.0.shutdown(Shutdown::Both).ok();
    }

    /// False as soon as it ends, which is before its link says so.
    pub fn is_up(&self) -> bool {
        !self.aborted.load(Ordering::Relaxed) && self.amqp.status().connected()
    }

    /// The broker has an alarm, and does not read this connection.
    pub fn is_blocked(&self) -> bool {
        self.amqp.status().blocked()
    }

    pub async fn open_channel(&self) -> Result<(Channel, ChannelInbox), Error> {
        self.channels.open_for_consuming(&self.amqp).await
    }

    /// `target` names what the borrower will wait for, which has only a share of the channels.
    pub async fn lend_channel(&self, target: Option<&str>) -> Result<LentChannel<'_>, Error> {
        self.channels.lend(&self.amqp, &self.writer, target).await
    }
}

fn cannot_connect(node: &Node, problem: impl Display) -> Error {
    Error::Failed(format!("cannot connect to {node}: {problem}"))
}

/// What the broker's list of connections shows.
fn identity(purpose: &str) -> ConnectionProperties {
    ConnectionProperties::default()
        .with_connection_name(format!("backstop {purpose} ({})", replica_name()).into())
        .with_client_property("product".into(), "backstop".into())
        .with_client_property("version".into(), env!("CARGO_PKG_VERSION").into())
}
