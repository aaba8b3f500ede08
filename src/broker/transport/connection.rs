//! One connection to one node, and the channels that it lends.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{AsyncTcpStream, Channel, ConnectionProperties};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::socket;
use super::socket_reader::{ChannelInbox, ChannelInboxes};
use crate::broker::error::{Error, describe, step};
use crate::config::{self, Node};
use crate::net;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
const HEARTBEAT_SECONDS: u16 = 10;
const MAX_LENT_CHANNELS: usize = 64;

pub struct Connection {
    pub node: String,
    pub amqp: lapin::Connection,
    /// Names its exclusive queues, which the broker may keep for a while after it is lost.
    pub token: String,
    inboxes: ChannelInboxes,
    socket: SocketGuard,
    aborted: AtomicBool,
    idle_channels: Mutex<Vec<(Channel, ChannelInbox)>>,
    lendable: Semaphore,
}

/// A channel that its borrower has to itself. Unless it is given back it closes, since a late answer
/// could be taken for the next borrower's.
pub struct LentChannel<'a> {
    pub channel: Channel,
    pub inbox: ChannelInbox,
    connection: &'a Connection,
    _permit: SemaphorePermit<'a>,
}

impl LentChannel<'_> {
    pub fn give_back(self) {
        self.connection.idle_channels.lock().push((self.channel, self.inbox));
    }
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
        let problem =
            match tokio::time::timeout(CONNECT_DEADLINE, Self::handshake(config, node, purpose)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => describe(&error),
                Err(_) => format!("no answer in {CONNECT_DEADLINE:?}"),
            };
        Err(Error::Failed(format!("cannot connect to {node}: {problem}")))
    }

    async fn handshake(config: &config::Broker, node: &Node, purpose: &str) -> lapin::Result<Self> {
        let mut uri = node.0.clone();
        let user = &mut uri.authority.userinfo;
        for (credential, field) in
            [(&config.username, &mut user.username), (&config.password, &mut user.password)]
        {
            if let Some(credential) = credential {
                *field = net::read_credential(credential)?;
            }
        }
        uri.query.heartbeat = uri.query.heartbeat.filter(|seconds| *seconds > 0).or(Some(HEARTBEAT_SECONDS));

        let tcp = net::connect_tcp(&uri.authority.host, uri.authority.port).await?;
        let socket = SocketGuard(tcp.as_fd().try_clone_to_owned()?.into());
        let stream = net::secure(tcp, &uri.authority.host, node.uses_tls().then_some(&config.tls)).await?;
        let inboxes = ChannelInboxes::default();
        let stream = Mutex::new(Some(socket::wrap(stream, inboxes.clone())));
        let hand_over = async move |_, _| {
            let stream = stream.lock().take();
            Ok(AsyncTcpStream::Plain(stream.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?))
        };
        let amqp = lapin::Connection::connector(uri, socket::runtime(), hand_over, identity(purpose)).await?;

        // The rest are for consumers.
        let lendable = MAX_LENT_CHANNELS.min(usize::from(amqp.configuration().channel_max()).div_ceil(2));
        Ok(Self {
            node: node.to_string(),
            amqp,
            token: format!("{:012x}", rand::random::<u64>() >> 16),
            inboxes,
            socket,
            aborted: false.into(),
            idle_channels: Mutex::default(),
            lendable: Semaphore::new(lendable),
        })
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
        let channel = step("open a channel", self.amqp.create_channel()).await?;
        let inbox = self.inboxes.open(channel.id());
        Ok((channel, inbox))
    }

    pub async fn lend_channel(&self) -> Result<LentChannel<'_>, Error> {
        let _permit = self.lendable.acquire().await.map_err(|_| Error::Disconnected)?;
        let idle = self.idle_channels.lock().pop().filter(|(channel, _)| channel.status().connected());
        let (channel, inbox) = match idle {
            Some(idle) => idle,
            None => self.open_channel().await?,
        };
        Ok(LentChannel { channel, inbox, connection: self, _permit })
    }
}

/// What the broker's list of connections shows. In Kubernetes, `HOSTNAME` is the pod's name.
fn identity(purpose: &str) -> ConnectionProperties {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| format!("pid {}", std::process::id()));
    ConnectionProperties::default()
        .with_connection_name(format!("backstop {purpose} ({host})").into())
        .with_client_property("product".into(), "backstop".into())
        .with_client_property("version".into(), env!("CARGO_PKG_VERSION").into())
}
