//! One pass over a dead-letter queue, in batches.
//!
//! A message that is given back counts towards a delivery limit, which AMQP does not show. So none
//! is: each goes to the back of the queue as a confirmed copy. A whole scan restores the order.

use bytes::Bytes;

use super::{DlqLock, Error};
use crate::broker::{BulkPublisher, QueueReader, Taken, ack_proven};
use crate::message::RawMessage;

/// The most messages in a batch. Two batches are unacked at a time.
const MAX_BATCH: u64 = 256;
const FIRST_BATCH: u64 = 8;
const BATCH_BYTES: u64 = 4 * 1024 * 1024;

/// Copies that keep a high priority may be seen this often before a message of low priority is.
const OVERTAKES: u64 = 8;

pub(super) struct Scan {
    reader: QueueReader,
    back: BulkPublisher,
    source: String,
    position: ScanPosition,
    asked: u16,
}

/// How far a scan has come, and so how much to take next.
#[derive(Debug, Default)]
struct ScanPosition {
    total: u64,
    seen: u64,
    put_back: u64,
    /// This scan's own copies, since the last batch with anything else.
    repeats: u64,
    last_repeats: u64,
    size: u64,
    exhausted: bool,
}

impl ScanPosition {
    fn new(total: u64) -> Self {
        Self { total, size: FIRST_BATCH, ..Self::default() }
    }

    fn record(&mut self, asked: u64, fresh: u64, repeats: u64, largest: u64) {
        self.seen += fresh;
        self.repeats = if fresh > 0 { 0 } else { self.repeats + repeats };
        self.last_repeats = repeats;
        self.exhausted = fresh + repeats < asked;
        self.size = (BATCH_BYTES / largest.max(1)).clamp(1, MAX_BATCH.min(self.size * 4));
    }

    fn next_size(&self) -> u16 {
        let left = self.total.saturating_sub(self.seen);
        if left == 0 || self.exhausted || self.repeats > self.put_back + OVERTAKES {
            return 0;
        }
        self.size.min(left + self.last_repeats).try_into().unwrap_or(u16::MAX)
    }
}

/// Messages that this scan sees for the first time, and others that only have to go back.
#[derive(Default)]
pub(super) struct ScanBatch {
    pub fresh: Vec<Taken>,
    pub repeats: Vec<Taken>,
}

impl Scan {
    /// It covers the `total` messages that are there now. Call [`Self::end`] whatever happens.
    pub async fn begin(lock: &DlqLock, total: u64) -> Result<Self, Error> {
        let reader = QueueReader::open_for_batches(&lock.broker.consuming, &lock.dlq).await?;
        Ok(Self {
            reader,
            back: lock.publisher_to(&lock.dlq).await?,
            source: lock.source().to_owned(),
            position: ScanPosition::new(total),
            asked: 0,
        })
    }

    pub fn left(&self) -> u64 {
        self.position.total.saturating_sub(self.position.seen)
    }

    /// Asks for the next batch, if there is one.
    pub async fn ask(&mut self) -> Result<bool, Error> {
        self.asked = self.position.next_size();
        if self.asked > 0 {
            self.reader.ask(self.asked).await?;
        }
        Ok(self.asked > 0)
    }

    /// `is_new` spots a message that was not there when the scan began.
    pub async fn receive(&mut self, is_new: impl Fn(&Taken) -> bool) -> Result<ScanBatch, Error> {
        let asked = std::mem::take(&mut self.asked);
        let taken = self.reader.receive(asked).await?;
        let largest = taken.iter().map(|taken| size_in_bytes(&taken.raw)).max().unwrap_or(0);
        let mut batch = ScanBatch::default();
        for taken in taken {
            let full = batch.fresh.len() as u64 >= self.left();
            if full || taken.route.exchange == self.back.exchange() || is_new(&taken) {
                batch.repeats.push(taken);
            } else {
                batch.fresh.push(taken);
            }
        }
        self.position.record(asked.into(), batch.fresh.len() as u64, batch.repeats.len() as u64, largest);
        Ok(batch)
    }

    /// Copies these to the back of the queue. `closing` also ends the consumer.
    pub async fn put_back(&mut self, mut taken: Vec<Taken>, closing: bool) -> Result<(), Error> {
        let (mut proofs, mut sent) = self.back.send(&copies(&taken, &self.source)).await;
        // Until the copies are there, the consumer is what tells others that the depth is not all.
        if closing {
            let late = self.reader.stop().await?;
            let (more, sent_too) = self.back.send(&copies(&late, &self.source)).await;
            taken.extend(late);
            proofs.extend(more);
            sent = sent.and(sent_too);
        }
        self.position.put_back = (self.position.put_back + taken.len() as u64).min(self.position.total);
        ack_proven(taken.into_iter().map(|taken| taken.handle).collect(), proofs).await;
        Ok(sent?)
    }

    /// Puts back what was asked for and not received.
    pub async fn end(mut self) -> Result<(), Error> {
        let ended = async {
            let batch = self.receive(|_| true).await?;
            self.put_back(batch.repeats, true).await
        };
        let ended = ended.await;
        self.back.close().await;
        ended
    }
}

fn copies(taken: &[Taken], source: &str) -> Vec<(Bytes, RawMessage)> {
    taken.iter().map(|taken| (taken.route.routing_key.clone(), taken.raw.clone().put_back(source))).collect()
}

fn size_in_bytes(raw: &RawMessage) -> u64 {
    let headers = raw.properties.headers.values().filter_map(|value| value.as_bytes());
    headers.chain([&raw.body]).map(|bytes| bytes.len() as u64).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(total: u64, size_in_bytes: u64) -> Vec<u64> {
        let mut position = ScanPosition::new(total);
        let next = || {
            let size = u64::from(position.next_size());
            position.record(size, size, 0, size_in_bytes);
            (size > 0).then_some(size)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn batches_grow_to_a_bound_and_end_exactly() {
        assert_eq!(sizes(700, 100), [8, 32, 128, 256, 256, 20]);
        assert_eq!(sizes(11, 16 << 20), [8, 1, 1, 1]);
        assert_eq!(sizes(0, 100), [0; 0]);
    }

    #[test]
    fn a_scan_that_sees_only_its_own_copies_ends() {
        let mut position = ScanPosition { put_back: 20, seen: 20, ..ScanPosition::new(30) };
        let mut batches = 0;
        while let size @ 1.. = u64::from(position.next_size()) {
            position.record(size, 0, size, 100);
            batches += 1;
        }
        assert_eq!((batches, position.seen), (3, 20));
    }
}
