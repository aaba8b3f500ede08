//! The limit for a relay: it gives the broker and the app the work that Backstop gives them, and does nothing
//! else. It reads only one message's properties, has no timeout or log, and ends at the first surprise.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::try_join_all;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::frames::{
    self, ACK, BODY, CONSUME, DELIVER, HEADER, METHOD, PUBLISH, QOS, Reader, put_frame, short,
};
use crate::relay_call::Caller;
use crate::{Result, samples};

const RETRY_QUEUE: &str = "retry";
const DUE_QUEUE: &str = "due";

/// How long a few acks wait for more.
const ACK_WAIT: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    broker: String,
    #[arg(long)]
    prefetch: u16,
    /// The app's port
    #[arg(long)]
    port: u16,
    #[arg(long)]
    path: String,
    #[arg(long)]
    connections: usize,
    /// Call the app through hyper, and not with requests written by hand
    #[arg(long)]
    hyper: bool,
    /// Copy each message to this queue after its call, as a dead letter or in place of a reply
    #[arg(long)]
    copy_to: Option<String>,
    /// Retry what the app refuses, through a TTL queue and a due queue
    #[arg(long, conflicts_with = "copy_to")]
    retry_millis: Option<i32>,
    queue: String,
}

/// Its body is one frame.
struct Delivery {
    tag: u64,
    /// `None` for a retry.
    number: Option<u64>,
    header: Bytes,
    body: Bytes,
}

struct Relay {
    args: Args,
    waiting: RefCell<VecDeque<Delivery>>,
    arrived: Semaphore,
    to_copy: RefCell<Vec<Delivery>>,
    copy: Notify,
    unsettled: RefCell<BTreeSet<u64>>,
    settled: RefCell<Vec<u64>>,
    ack: Notify,
}

pub async fn run(args: Args) -> Result<()> {
    let mut queues = vec![args.queue.as_str()];
    if let Some(millis) = args.retry_millis {
        declare_retry_queues(&args.broker, millis).await?;
        queues.push(DUE_QUEUE);
    }
    let qos = [QOS, &[0; 4], &args.prefetch.to_be_bytes(), &[0]];
    let ((reader, mut writer), mut consumes) = (frames::connect(&args.broker, &qos).await?, Vec::new());
    for queue in queues {
        // With `no-wait`, and the queue's name as the tag.
        put_frame(&mut consumes, METHOD, 1, &[CONSUME, &[0, 0], &short(queue), &short(queue), &[8], &[0; 4]]);
    }
    writer.write_all(&consumes).await?;

    let (waiting, to_copy, copy, unsettled, settled, ack) = Default::default();
    let relay = Relay { args, waiting, arrived: Semaphore::new(0), to_copy, copy, unsettled, settled, ack };
    let calls = try_join_all((0..relay.args.connections).map(|_| relay.call_all()));
    tokio::try_join!(relay.receive_all(reader), calls, relay.copy_all(), relay.ack_all(writer)).map(drop)
}

async fn declare_retry_queues(url: &str, millis: i32) -> Result<()> {
    let (connection, channel) = crate::connect(url).await?;
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut arguments = FieldTable::default();
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    arguments.insert("x-queue-type".into(), text("quorum"));
    channel.queue_declare(DUE_QUEUE.into(), options, arguments.clone()).await?;
    arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(millis));
    arguments.insert("x-dead-letter-exchange".into(), text(""));
    arguments.insert("x-dead-letter-routing-key".into(), text(DUE_QUEUE));
    arguments.insert("x-dead-letter-strategy".into(), text("at-least-once"));
    arguments.insert("x-overflow".into(), text("reject-publish"));
    channel.queue_declare(RETRY_QUEUE.into(), options, arguments).await?;
    Ok(connection.close(200, "done".into()).await?)
}

impl Relay {
    async fn receive_all(&self, mut reader: Reader) -> Result<()> {
        let mut numbers = 0..;
        loop {
            let mut fields = reader.expect(DELIVER).await?;
            let length = fields.get_u8().into();
            let number = if fields.split_to(length) == DUE_QUEUE { None } else { numbers.next() };
            let (tag, header, body) = (fields.get_u64(), reader.next().await?, reader.next().await?);
            self.unsettled.borrow_mut().insert(tag);
            self.waiting.borrow_mut().push_back(Delivery { tag, number, header, body });
            self.arrived.add_permits(1);
        }
    }

    async fn call_all(&self) -> Result<()> {
        let Args { port, path, hyper, retry_millis, .. } = &self.args;
        let (mut delivery, mut stamped) = (self.next_delivery().await?, None);
        let headers = samples::request_headers(&delivery.header);
        let mut caller = if *hyper {
            Caller::hyper(*port, path, headers).await?
        } else {
            Caller::by_hand(*port, path, headers).await?
        };
        loop {
            let (id, retry_count) = delivery.number.map_or((0, 1), |number| (number, 0));
            let failed = caller.call(id, retry_count, &delivery.body).await? >= 300;
            if failed {
                let stamp =
                    || samples::stamped(&delivery.header, retry_millis.is_none().then_some("rejected"));
                delivery.header = stamped.get_or_insert_with(stamp).clone();
            }
            if failed || self.args.copy_to.is_some() {
                self.to_copy.borrow_mut().push(delivery);
                self.copy.notify_one();
            } else {
                self.settle(delivery.tag);
            }
            delivery = self.next_delivery().await?;
        }
    }

    async fn next_delivery(&self) -> Result<Delivery> {
        self.arrived.acquire().await?.forget();
        Ok(self.waiting.borrow_mut().pop_front().ok_or("no delivery")?)
    }

    /// One batch at a time, so that the next grows meanwhile and the broker has the least to do.
    async fn copy_all(&self) -> Result<()> {
        let (mut reader, mut writer) =
            frames::connect(&self.args.broker, &[frames::SELECT_CONFIRMS, &[0]]).await?;
        let (key, mut published) = (short(self.args.copy_to.as_deref().unwrap_or(RETRY_QUEUE)), 0);
        loop {
            self.copy.notified().await;
            let (batch, mut frames) = (self.to_copy.take(), Vec::new());
            for Delivery { header, body, .. } in &batch {
                put_frame(&mut frames, METHOD, 1, &[PUBLISH, &[0; 3], &key, &[1]]);
                put_frame(&mut frames, HEADER, 1, &[header]);
                put_frame(&mut frames, BODY, 1, &[body]);
            }
            writer.write_all(&frames).await?;
            let mut unconfirmed = BTreeSet::from_iter((published + 1..).take(batch.len()));
            while !unconfirmed.is_empty() {
                let mut fields = reader.expect(ACK).await?;
                let (number, multiple) = (fields.get_u64(), fields.get_u8() == 1);
                unconfirmed.retain(|other| *other > number || (*other < number && !multiple));
            }
            published += batch.len() as u64;
            batch.iter().for_each(|delivery| self.settle(delivery.tag));
        }
    }

    fn settle(&self, tag: u64) {
        self.unsettled.borrow_mut().remove(&tag);
        self.settled.borrow_mut().push(tag);
        if self.settled.borrow().len() == usize::from(self.args.prefetch.div_ceil(4)) {
            self.ack.notify_one();
        }
    }

    /// One ack for all before the first that is unsettled, and one for each of the rest.
    async fn ack_all(&self, mut writer: OwnedWriteHalf) -> Result<()> {
        loop {
            timeout(ACK_WAIT, self.ack.notified()).await.ok();
            let first_unsettled = self.unsettled.borrow().first().copied().unwrap_or(u64::MAX);
            let (run, rest): (Vec<_>, _) =
                self.settled.take().into_iter().partition(|tag| *tag < first_unsettled);
            let mut frames = Vec::new();
            for (tag, multiple) in
                run.iter().max().into_iter().zip([1]).chain(rest.iter().map(|tag| (tag, 0)))
            {
                put_frame(&mut frames, METHOD, 1, &[ACK, &tag.to_be_bytes(), &[multiple]]);
            }
            writer.write_all(&frames).await?;
        }
    }
}
