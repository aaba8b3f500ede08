//! Moves retries before their time: to the due queue, or back to the source queue for good.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::broker::{
    AckHandle, Broker, BulkPublisher, Error, QueueReader, Taken, Topology, ack_proven, generated_id,
};
use crate::config::{Queue, Target};
use crate::message::{Arrival, Lane, Message, RawMessage};
use crate::pace::Pace;
use crate::policy::Delay;

const MAX_BATCH: usize = 50;
const MAX_BATCH_BYTES: usize = 8 * 1024 * 1024;

/// Retries expire into the due queue while it is emptied, so a release looks again.
const MAX_PASSES: usize = 10;

/// A reader counts as a consumer until its last ack has reached the queue.
const LOOKS_FOR_CONSUMERS: usize = 20;
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct Retries<'a> {
    broker: &'a Broker,
    queue: Arc<Queue>,
    topology: Topology,
    delays: BTreeSet<Delay>,
    pace: Pace,
    /// Called with the number moved and the number found.
    progress: &'a mut dyn FnMut(u64, u64),
    pub moved: u64,
}

impl<'a> Retries<'a> {
    /// `retired` are delays that the settings no longer have.
    pub fn new(
        broker: &'a Broker,
        queue: Queue,
        retired: &[Delay],
        pace: Pace,
        progress: &'a mut dyn FnMut(u64, u64),
    ) -> Self {
        let policies = queue.handlings().flat_map(|handling| handling.policy.waiting_queues());
        let delays = policies.chain(retired.iter().copied()).collect();
        let queue = Arc::new(queue);
        Self {
            broker,
            topology: Topology::new(broker.consuming.clone(), queue.clone()),
            queue,
            delays,
            pace,
            progress,
            moved: 0,
        }
    }

    /// Takes only as many as waited when it began, so it does not chase its own failures.
    pub async fn make_due(&mut self) -> Result<(), Error> {
        if !self.queue.has_retry_queues() {
            return Err(Error::Failed(format!("{} is ordered, and retries in place", self.queue.name())));
        }
        self.topology.count_source().await?;
        let found = self.count_waiting(None).await?;
        self.move_all(found, &self.queue.names.queue(Target::Due), false).await
    }

    /// Deletes no queue.
    pub async fn release(&mut self) -> Result<(), Error> {
        self.topology.count_source().await?;
        for _ in 0..MAX_PASSES {
            self.refuse_if_consumed().await?;
            let found = self.count_waiting(Some(Target::Due)).await?;
            if found.is_empty() {
                return Ok(());
            }
            self.move_all(found, &self.queue.names.source.clone(), true).await?;
        }
        Err(Error::Failed("more retries keep coming; is a sidecar still running?".to_owned()))
    }

    /// After a move: whether this delay turned out to have no queue.
    pub fn lacks(&self, delay: Delay) -> bool {
        !self.delays.contains(&delay)
    }

    async fn refuse_if_consumed(&self) -> Result<(), Error> {
        let due = self.queue.names.queue(Target::Due);
        for _ in 0..LOOKS_FOR_CONSUMERS {
            if self.topology.count(&due).await?.is_none_or(|counts| counts.consumers == 0) {
                return Ok(());
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Err(Error::Failed(format!("{due} is being consumed; stop every sidecar first")))
    }

    /// The queues that hold something, and how much. The longest delay is first, because that is
    /// where a retry that fails again goes next.
    async fn count_waiting(&mut self, last: Option<Target>) -> Result<Vec<(String, u64)>, Error> {
        let mut found = Vec::new();
        for target in self.delays.clone().into_iter().rev().map(Target::Waiting).chain(last) {
            let name = self.queue.names.queue(target);
            match (self.topology.count(&name).await?, target) {
                (Some(counts), _) if counts.messages > 0 => found.push((name, counts.messages)),
                (None, Target::Waiting(delay)) => drop(self.delays.remove(&delay)),
                _ => {}
            }
        }
        Ok(found)
    }

    async fn move_all(
        &mut self,
        found: Vec<(String, u64)>,
        destination: &str,
        releasing: bool,
    ) -> Result<(), Error> {
        if found.is_empty() {
            return Ok(());
        }
        let total = self.moved + found.iter().map(|(_, count)| count).sum::<u64>();
        let publisher = BulkPublisher::open(&self.broker.publishing, self.queue.name(), destination).await?;
        let moving = async {
            for (name, count) in found {
                let mut reader = QueueReader::open(&self.broker.consuming, &name).await?;
                let end = self.moved + count;
                while self.moved < end
                    && self.move_batch(&mut reader, &publisher, end - self.moved, releasing).await?
                {
                    (self.progress)(self.moved, total);
                    if releasing {
                        self.refuse_if_consumed().await?;
                    }
                }
            }
            Ok(())
        };
        let moved = moving.await;
        publisher.close().await;
        moved
    }

    /// Copy, confirm, ack. Returns whether there was anything to move.
    async fn move_batch(
        &mut self,
        reader: &mut QueueReader,
        publisher: &BulkPublisher,
        most: u64,
        releasing: bool,
    ) -> Result<bool, Error> {
        let most = self.pace.burst().min(MAX_BATCH).min(most.try_into().unwrap_or(usize::MAX));
        tokio::time::sleep(self.pace.book(most, Instant::now())).await;
        let (mut copies, mut handles, mut bytes) = (Vec::new(), Vec::new(), 0);
        while copies.len() < most && bytes < MAX_BATCH_BYTES {
            let Some(taken) = reader.get().await? else { break };
            bytes += taken.raw.body.len();
            let ((key, mut copy), handle) = self.copy_of(taken);
            if releasing {
                copy.restore_priority();
            }
            copies.push((key, copy));
            handles.push(handle);
        }
        let (proofs, sent) = publisher.send(&copies).await;
        self.moved += ack_proven(handles, proofs).await;
        sent.map(|()| !copies.is_empty())
    }

    /// With its count, and under the routing key that it was first published with.
    fn copy_of(&self, Taken { raw, route, handle, .. }: Taken) -> ((Bytes, RawMessage), AckHandle) {
        let queue = self.queue.name();
        let arrival = Arrival { queue, lane: Lane::Due, route, redelivered: false };
        let message = Message::read(raw, arrival, generated_id);
        ((message.route.routing_key.clone(), message.copy(queue, None)), handle)
    }
}
