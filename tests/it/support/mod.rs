//! What the tests share: a broker, a vhost each, a scripted app and the sidecar as a process.

mod amqp;
mod app;
mod http;
mod listener;
mod node;
mod proxy;
mod publish;
mod sidecar;
mod vhost;
mod wait;

pub use amqp::Client;
pub use app::{App, Reply, Request, read_request};
pub use backstop::message::{Properties, RawMessage, Table, Value};
pub use http::{exchange, http};
pub use listener::{Address, bind};
pub use node::{Node, PrivateNode};
pub use proxy::{Proxy, ProxyMode};
pub use publish::Published;
pub use serde_json::json;
pub use sidecar::{Setup, Sidecar, backstop};
pub use vhost::{RawMessageExt, Vhost, message};
pub use wait::{Gate, eventually, until};

/// The source queue of most tests.
pub const Q: &str = "orders";
pub const DUE: &str = "orders.retry.due";
pub const DLQ: &str = "orders.dlq";
