//! Connections to the broker. lapin speaks the methods, but messages and their acks and confirms bypass it.

mod channel_limit;
mod channels;
mod connection;
mod decoder;
mod encoder;
mod frame;
mod link;
mod login;
mod methods;
mod renewal;
mod shares;
mod socket;
mod socket_reader;
mod socket_writer;

pub use channels::LentChannel;
pub use connection::Connection;
pub use decoder::{PublishEvent, RawDelivery};
pub use encoder::{Frames, Publish};
pub use link::Link;
pub use methods::short;
pub use socket_reader::{ChannelInbox, ChannelInboxes};
pub use socket_writer::SocketWriter;
