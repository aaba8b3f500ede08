//! Publishes for the app, on connections that nothing else uses: one to each node.

mod nodes;
mod tries;

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, select_all};
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::warn;

use super::content::DIRECT_REPLY_TO;
use crate::broker::transport::{Connection, Link};
use crate::config;
use crate::message::Outgoing;
use crate::telemetry::PublishingStatus;
use nodes::Nodes;
use tries::{TryError, try_isolated, try_on};

const TRIES: usize = 3;

/// A larger body could keep a slow connection busy for longer than the others on it can wait.
const MAX_SHARED_BYTES: usize = 1024 * 1024;

/// How long one publish waits for connections in all, so that it rides out a reconnect.
const CONNECTION_WAIT: Duration = Duration::from_secs(3);

const MAX_KNOWN_ADDRESSES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishRefusal {
    Invalid,
    Forbidden,
    NoExchange,
    TooLarge,
    Unroutable,
    Nacked,
}

#[derive(Clone, Debug)]
pub enum PublishError {
    Refused(PublishRefusal, String),
    /// Nothing has left this process.
    NotSent(String),
    /// The broker may have the message, or get it later.
    Unconfirmed(String),
}

pub type Published = Result<(), PublishError>;

pub struct Publisher {
    config: config::Broker,
    /// In the order of `config.nodes`.
    links: Vec<Link>,
    nodes: Mutex<Nodes>,
    /// The addresses of direct replies that the broker has read without closing the connection.
    known_addresses: Mutex<HashSet<String>>,
}

pub(super) fn is_direct_reply(message: &Outgoing) -> bool {
    message.exchange.is_empty() && message.routing_key.starts_with(DIRECT_REPLY_TO)
}

/// `problems` are those of the earlier tries, any of which may have arrived.
fn refused(mut problems: Vec<String>, refusal: PublishRefusal, why: String) -> PublishError {
    if problems.is_empty() {
        return PublishError::Refused(refusal, why);
    }
    problems.push(why);
    unconfirmed(problems)
}

fn unconfirmed(mut problems: Vec<String>) -> PublishError {
    problems.dedup();
    PublishError::Unconfirmed(problems.join("; "))
}

impl Publisher {
    /// Starts connecting, and reconnects for ever.
    pub fn connect(config: &config::Broker) -> Self {
        let link = |node: &config::Node| {
            let single = config::Broker { nodes: vec![node.clone()], ..config.clone() };
            Link::keep(Arc::new(single), "publishing for the app")
        };
        Self {
            config: config.clone(),
            links: config.nodes.iter().map(link).collect(),
            nodes: Nodes::new(config.nodes.len()).into(),
            known_addresses: Mutex::default(),
        }
    }

    /// Returns once the broker has confirmed that it routed the message.
    pub async fn publish(&self, message: &Outgoing) -> Published {
        self.publish_together(slice::from_ref(message)).await?.into_iter().collect()
    }

    /// Publishes messages that have one route, on one channel. The outer error is for all of them.
    pub(super) async fn publish_together(
        &self,
        messages: &[Outgoing],
    ) -> Result<Vec<Published>, PublishError> {
        let Some(message) = messages.first() else { return Ok(Vec::new()) };
        let (mut tried, mut problems, mut wait_left) = (Vec::new(), Vec::new(), CONNECTION_WAIT);
        // RabbitMQ 3.13 closes the connection over a direct reply whose address is malformed.
        let is_new_address =
            is_direct_reply(message) && !self.known_addresses.lock().contains(&message.routing_key);
        let mut isolated = is_new_address || message.raw.body.len() > MAX_SHARED_BYTES;
        while tried.len() < TRIES {
            let asked = Instant::now();
            let (node, connection) = match timeout(wait_left, self.next_node(&tried)).await {
                Ok(Some(found)) => found,
                _ if tried.is_empty() => return Err(PublishError::NotSent(self.problems())),
                _ => {
                    problems.push(self.problems());
                    break;
                }
            };
            let began = Instant::now();
            wait_left = wait_left.saturating_sub(began - asked);
            tried.push(node);
            let ended = match self.config.nodes.get(node).filter(|_| isolated) {
                Some(address) => try_isolated(&self.config, address, messages).await,
                None => try_on(&connection, messages).await,
            };
            if is_new_address
                && matches!(ended, Ok(_) | Err(TryError::Refused(PublishRefusal::Unroutable, _)))
            {
                self.remember_address(&message.routing_key);
            }
            match ended {
                Ok(proofs) => {
                    if proofs.iter().any(Option::is_some) {
                        self.nodes.lock().confirmed(node, began, Instant::now());
                    }
                    let why = "a queue refused the message; it may be full";
                    let nacked = || refused(problems.clone(), PublishRefusal::Nacked, why.to_owned());
                    return Ok(proofs.into_iter().map(|proof| proof.map(drop).ok_or_else(nacked)).collect());
                }
                Err(TryError::Refused(refusal, why)) => return Err(refused(problems, refusal, why)),
                // An alarm holds for the whole cluster, so a resend would only be a duplicate.
                Err(TryError::Blocked) => {
                    problems.push(format!("{}: the broker has an alarm", connection.node));
                    break;
                }
                Err(TryError::Crashed(problem)) => {
                    warn!(
                        id = message.id(),
                        alone = isolated,
                        problem,
                        "the broker closed a connection during a publish"
                    );
                    problems.push(problem);
                    if std::mem::replace(&mut isolated, true) {
                        break;
                    }
                }
                Err(TryError::Lost(problem)) => {
                    warn!(id = message.id(), tries = tried.len(), problem, "a publish was not confirmed");
                    self.nodes.lock().failed(node, Instant::now());
                    problems.push(problem);
                }
            }
        }
        Err(unconfirmed(problems))
    }

    fn remember_address(&self, address: &str) {
        let mut known = self.known_addresses.lock();
        if known.len() >= MAX_KNOWN_ADDRESSES {
            known.clear();
        }
        known.insert(address.to_owned());
    }

    /// Waits for a connection. `None` if all that are up are blocked.
    async fn next_node(&self, tried: &[usize]) -> Option<(usize, Arc<Connection>)> {
        let mut links = self.links.clone();
        loop {
            let up: Vec<_> =
                links.iter().map(|link| link.connection().ok().filter(|found| found.is_up())).collect();
            if up.iter().any(Option::is_some) {
                let reads = |connection: &Arc<Connection>| !connection.is_blocked();
                let usable = up.iter().enumerate().filter(|(_, found)| found.as_ref().is_some_and(reads));
                let node = self.nodes.lock().choose(usable.map(|(node, _)| node), tried, Instant::now())?;
                return Some((node, up.into_iter().nth(node)??));
            }
            select_all(links.iter_mut().map(|link| Box::pin(link.changed()))).await;
        }
    }

    fn problems(&self) -> String {
        let problems: Vec<_> = self.status().into_iter().filter_map(|node| node.problem).collect();
        if problems.is_empty() {
            "no broker node has accepted a connection".to_owned()
        } else {
            problems.join("; ")
        }
    }

    pub fn status(&self) -> Vec<PublishingStatus> {
        let describe = |(index, (node, link)): (usize, (&config::Node, &Link))| {
            let state = link.state();
            PublishingStatus {
                node: node.to_string(),
                connected: state.connection.is_some(),
                blocked: state.blocked.is_some(),
                avoided: self.nodes.lock().avoided_until(index, Instant::now()).is_some(),
                problem: state.problem.or(state.blocked.map(|why| format!("the broker has an alarm: {why}"))),
            }
        };
        self.config.nodes.iter().zip(&self.links).enumerate().map(describe).collect()
    }

    pub async fn close(&self) {
        join_all(self.links.iter().map(Link::close)).await;
    }
}
