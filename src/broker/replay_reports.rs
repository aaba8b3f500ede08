//! Carries the outcomes of replayed messages from any sidecar to the replay that waits for them.

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{Channel, Consumer, ExchangeKind};
use tokio::time::timeout;

use super::error::{Error, STEP_DEADLINE, step};
use super::publish::{InFlight, Publishable};
use super::topology::arguments;
use super::transport::{ChannelInbox, Link, short};
use crate::config::{Names, QueueType};
use crate::message::{ReplayReport, ReplayTag};

/// The replay's end of it. The queue is exclusive, so it goes with the connection.
pub struct ReportQueue {
    pub token: String,
    channel: Channel,
    inbox: ChannelInbox,
    _consumer: Consumer,
}

impl ReportQueue {
    pub async fn open(link: &Link, names: &Names) -> Result<Self, Error> {
        let token = format!("{:0length$x}", rand::random::<u32>(), length = ReplayTag::TOKEN_LENGTH);
        let (connection, name, exchange) =
            (link.connection()?, names.replay_reports(&token), names.exchange());
        connection.declare_exchange(&exchange, ExchangeKind::Direct).await?;
        connection
            .declare_queue(&name, QueueDeclareOptions::exclusive(), arguments(QueueType::Classic))
            .await?;
        connection.bind_queue(&name, &exchange, &name).await?;
        let (channel, inbox) = connection.open_channel().await?;
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        let consume = channel.basic_consume(short(&name), short(""), options, Default::default());
        let _consumer = step(&format!("consume {name}"), consume).await?;
        Ok(Self { token, channel, inbox, _consumer })
    }

    /// The reports that have come since the last call.
    pub fn arrived(&mut self) -> Result<Vec<ReplayReport>, Error> {
        let all = std::iter::from_fn(|| self.inbox.try_recv().ok());
        let reports = all.filter_map(|raw| serde_json::from_slice(&raw.body).ok()).collect();
        if self.channel.status().connected() { Ok(reports) } else { Err(Error::Disconnected) }
    }
}

/// Each with its replay's token. One try: a replay that has ended has no queue.
pub async fn send_reports(
    link: &Link,
    names: &Names,
    reports: Vec<(String, ReplayReport)>,
) -> Result<(), Error> {
    let encode = |(token, report): (String, ReplayReport)| {
        let body = serde_json::to_vec(&report).ok()?.into();
        Some((names.replay_reports(&token).into(), Publishable::without_properties(body)))
    };
    let (connection, batch) = (link.connection()?, reports.into_iter().filter_map(encode).collect());
    let channel = connection.lend_channel(None).await?;
    let publish = async { InFlight::write(channel, &names.exchange(), batch).await?.confirm_each().await };
    let confirmed =
        timeout(STEP_DEADLINE, publish).await.map_err(|late| Error::Unanswered(late.to_string()))?;
    confirmed.map(drop).map_err(|error| Error::Failed(error.to_string()))
}
