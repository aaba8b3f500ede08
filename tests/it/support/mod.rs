//! What the tests share: a broker, a vhost each, a scripted app and the sidecar as a process.

mod amqp;
mod app;
mod command;
mod frames;
mod http;
mod listener;
mod node;
mod oauth;
mod proxy;
mod publish;
mod sidecar;
mod vhost;
mod wait;

pub use amqp::{Client, Encoded};
pub use app::{App, Reply, Request};
pub use backstop::message::{Properties, RawMessage, Table, Value};
pub use command::{Finished, backstop, memory_of, run_in, signal, with_ulimit};
pub use frames::{Frame, FrameRelay};
pub use http::{exchange, http, http_client};
pub use listener::Address;
pub use node::{Node, PrivateNode};
pub use oauth::{Token, token};
pub use proxy::{Proxy, ProxyMode};
pub use publish::Published;
pub use serde_json::json;
pub use sidecar::{Setup, Sidecar};
pub use vhost::{RawMessageExt, Vhost, message};
pub use wait::{Gate, eventually, until};

/// The source queue of most tests.
pub const Q: &str = "orders";
pub const DUE: &str = "orders.retry.due";
pub const DLQ: &str = "orders.dlq";
