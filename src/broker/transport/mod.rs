//! Connections to the broker. lapin speaks the methods, and never parses incoming content.

mod connection;
mod decoder;
mod link;
mod methods;
mod socket;
mod socket_reader;

pub use connection::{Connection, LentChannel};
pub use decoder::RawDelivery;
pub use link::Link;
pub use methods::short;
pub use socket_reader::ChannelInbox;
