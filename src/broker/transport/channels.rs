//! The channels of one connection: how many may be open, and those that it lends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use lapin::{Channel, ChannelStatus, ErrorKind};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::channel_limit::{Ceiling, lendable};
use super::shares::{ChannelPermit, Shares};
use super::socket_reader::{ChannelInbox, ChannelInboxes, PublishEvents};
use super::socket_writer::SocketWriter;
use crate::broker::error::{Error, STEP_DEADLINE, step};

/// Under a user's limit, another replica may need the place.
const MAX_IDLE: Duration = Duration::from_secs(10);

/// How long a consumer that does not fit waits, since another may be about to close.
const ROOM_WAIT: Duration = Duration::from_secs(1);

/// A channel that waits for a silent queue does not close either. It keeps its permit for this long.
const CLOSE_WAIT: Duration = Duration::from_secs(60);

/// With more room than this, channels open side by side.
const PLENTY: usize = 256;

/// lapin does not announce that a channel has closed.
const CLOSE_CHECK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Consuming,
    Lending,
}

pub struct Channels {
    inboxes: ChannelInboxes,
    /// As negotiated.
    channel_max: usize,
    ceiling: Option<Ceiling>,
    shares: Shares,
    /// The most recent is last.
    idle: Mutex<VecDeque<(Channel, Publishes, Instant)>>,
    open: Mutex<Vec<(Purpose, ChannelStatus)>>,
    /// Near the limit channels open one at a time, so that `open` has them all. It is held during the
    /// wait for room, or a borrower that comes straight back would always be first.
    opening: tokio::sync::Mutex<()>,
}

/// A channel that its borrower has to itself. Unless it is given back it closes, since a late answer
/// could be taken for the next borrower's.
pub struct LentChannel<'a> {
    pub channel: Channel,
    pub publishes: Publishes,
    pub amqp: &'a lapin::Connection,
    pub writer: &'a SocketWriter,
    channels: &'a Channels,
    loan: Loan,
}

/// Those of one channel, by all of its borrowers.
pub struct Publishes {
    pub count: u64,
    pub events: PublishEvents,
}

/// Keeps the permit until the channel is idle or the broker has closed it.
struct Loan(Option<(ChannelStatus, ChannelPermit)>);

impl LentChannel<'_> {
    pub fn give_back(mut self) {
        self.channels.idle.lock().push_back((self.channel, self.publishes, Instant::now()));
        self.loan.0 = None;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(((status, permit), runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        runtime.spawn(async move {
            let since = Instant::now();
            while is_open(&status) && since.elapsed() < CLOSE_WAIT {
                sleep(CLOSE_CHECK.max(since.elapsed() / 4)).await;
            }
            drop(permit);
        });
    }
}

/// The broker counts it.
fn is_open(status: &ChannelStatus) -> bool {
    status.connected() || status.closing()
}

/// lapin frees a channel's number a moment after it shows the channel as closed.
async fn create_channel(amqp: &lapin::Connection) -> lapin::Result<Channel> {
    loop {
        match amqp.create_channel().await {
            Err(error) if matches!(error.kind(), ErrorKind::ChannelsLimitReached) => sleep(CLOSE_CHECK).await,
            created => return created,
        }
    }
}

impl Channels {
    pub fn new(amqp: &lapin::Connection, inboxes: ChannelInboxes, ceiling: Option<Ceiling>) -> Self {
        let channel_max = usize::from(amqp.configuration().channel_max());
        Self {
            inboxes,
            channel_max,
            ceiling,
            // The rest are for consumers.
            shares: Shares::new(lendable().min(channel_max.div_ceil(2))),
            idle: Mutex::default(),
            open: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
        }
    }

    pub async fn open_for_consuming(
        &self,
        amqp: &lapin::Connection,
    ) -> Result<(Channel, ChannelInbox), Error> {
        let (channel, _) = self.open(amqp, Purpose::Consuming).await?;
        let inbox = self.inboxes.open(channel.id());
        Ok((channel, inbox))
    }

    pub async fn lend<'a>(
        &'a self,
        amqp: &'a lapin::Connection,
        writer: &'a SocketWriter,
        target: Option<&str>,
    ) -> Result<LentChannel<'a>, Error> {
        let permit = self.shares.acquire(target).await.map_err(|_| Error::Disconnected)?;
        let (channel, earlier) = self.open(amqp, Purpose::Lending).await?;
        let publishes = earlier.unwrap_or_else(|| Publishes {
            count: 0,
            events: self.inboxes.open_for_publishing(channel.id()),
        });
        Ok(LentChannel {
            loan: Loan(Some((channel.status().clone(), permit))),
            channel,
            publishes,
            amqp,
            writer,
            channels: self,
        })
    }

    fn take_idle(&self) -> Option<(Channel, Option<Publishes>)> {
        let (channel, publishes, _) = self.idle.lock().pop_back()?;
        channel.status().connected().then_some((channel, Some(publishes)))
    }

    /// A borrower takes an idle channel if there is one, with its earlier publishes.
    async fn open(
        &self,
        amqp: &lapin::Connection,
        purpose: Purpose,
    ) -> Result<(Channel, Option<Publishes>), Error> {
        let (since, mut kept_turn) = (Instant::now(), None);
        loop {
            let turn = match kept_turn.take() {
                Some(turn) => turn,
                None => self.opening.lock().await,
            };
            if !amqp.status().connected() {
                return Err(Error::Disconnected);
            }
            if let Some(idle) = (purpose == Purpose::Lending).then(|| self.take_idle()).flatten() {
                return Ok(idle);
            }
            let (most, ceiling) = self.most();
            let (consuming, lending) = self.count_open();
            // Consumers leave one to lend, without which no queue could be declared or paused.
            let fits = purpose == Purpose::Lending || consuming + 1 < most;
            let room = most.saturating_sub(consuming + lending);
            if fits && room > 0 {
                let _turn = (room <= PLENTY).then_some(turn);
                let channel = step("open a channel", create_channel(amqp)).await?;
                self.open.lock().push((purpose, channel.status().clone()));
                return Ok((channel, None));
            }
            if since.elapsed() >= if fits { STEP_DEADLINE } else { ROOM_WAIT } {
                let negotiated = format!("the broker's channel_max is {most}");
                let shortage = ceiling.map_or(&negotiated, |ceiling| &ceiling.cause);
                return Err(Error::Failed(format!("cannot open a channel: {shortage}")));
            }
            kept_turn = fits.then_some(turn);
            if fits && purpose == Purpose::Consuming {
                // It closes, and leaves its place.
                drop(self.take_idle());
            }
            sleep(CLOSE_CHECK).await;
        }
    }

    /// How many may be open, and the ceiling if that is the reason.
    fn most(&self) -> (usize, Option<&Ceiling>) {
        let ceiling = self.ceiling.as_ref().filter(|ceiling| Instant::now() < ceiling.until);
        (ceiling.map_or(self.channel_max, |ceiling| ceiling.channels), ceiling)
    }

    /// For consuming, and for lending.
    fn count_open(&self) -> (usize, usize) {
        let mut open = self.open.lock();
        open.retain(|(_, status)| is_open(status));
        let consuming = open.iter().filter(|(purpose, _)| *purpose == Purpose::Consuming).count();
        (consuming, open.len() - consuming)
    }

    /// Once the connection has ended, how many were open when the last one was asked for.
    pub fn last_count(&self) -> usize {
        self.open.lock().len()
    }

    /// Follows a limit that any connection has met, and closes the idle channels that are not needed.
    pub fn trim(&self) {
        self.shares.shrink_to(lendable());
        self.shares.forget_unused_targets();
        let mut idle = self.idle.lock();
        let unused = idle.iter().take_while(|(.., since)| since.elapsed() > MAX_IDLE).count();
        // One stays, so that copies keep a place under the limit.
        let kept = (idle.len() - unused).max(1).min(self.shares.available());
        let surplus = idle.len().saturating_sub(kept);
        idle.drain(..surplus);
    }
}
