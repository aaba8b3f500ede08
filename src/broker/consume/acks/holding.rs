//! Keeps a cancelled consumer's messages returnable, on a quorum queue.
//!
//! When a node dies, a quorum queue takes back what the live consumers on it held. What a cancelled
//! one held stays out of reach until that node returns. So the consumer is started again, under its
//! tag and with a prefetch of 1: the queue counts what it holds against that, and sends it nothing.
//! Each ack would earn it a message, so it is cancelled for the moment of an ack.

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{Channel, Consumer};

use crate::broker::error::{Error, step};
use crate::broker::transport::short;

pub struct HoldingConsumer {
    queue: String,
    tag: String,
    /// It holds the deliveries after this one.
    pub(super) after: u64,
    running: Option<Consumer>,
}

impl HoldingConsumer {
    pub fn new(queue: String, tag: String, after: u64) -> Self {
        Self { queue, tag, after, running: None }
    }

    pub(super) async fn start(&mut self, channel: &Channel) -> Result<(), Error> {
        step("set prefetch", channel.basic_qos(1, Default::default())).await?;
        let (options, arguments) = Default::default();
        let consume = channel.basic_consume(short(&self.queue), short(&self.tag), options, arguments);
        let started = step(&format!("consume {}", self.queue), consume).await;
        if started.is_err() {
            // A late answer would leave a consumer that nobody cancels.
            step("close a channel", channel.close(REPLY_SUCCESS, "done".into())).await.ok();
        }
        started.map(|consumer| self.running = Some(consumer))
    }

    pub(super) async fn stop(&mut self, channel: &Channel) -> Result<(), Error> {
        step("cancel a consumer", channel.basic_cancel(short(&self.tag), Default::default())).await?;
        self.running = None;
        Ok(())
    }
}
