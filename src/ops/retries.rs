//! Moves retries and deferred messages before their time: to the due queue, or back to the source queue for good.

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
use crate::policy::{DeferredQueue, Delay};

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
    /// Less those that turned out not to exist.
    ttl_queues: Vec<Target>,
    pace: Pace,
    /// Called with the number moved and the number found.
    progress: &'a mut dyn FnMut(u64, u64),
    pub moved: u64,
}

impl<'a> Retries<'a> {
    /// `retired` are delays, or values of `maxDeferral`, that the settings no longer have.
    pub fn new(
        broker: &'a Broker,
        queue: Queue,
        retired: &[Delay],
        pace: Pace,
        progress: &'a mut dyn FnMut(u64, u64),
    ) -> Self {
        let policies = || queue.handlings().map(|handling| &handling.policy);
        let delays: BTreeSet<_> =
            policies().flat_map(|policy| policy.waiting_queues()).chain(retired.iter().copied()).collect();
        let deferrals = policies().map(|policy| policy.max_deferral).chain(retired.iter().copied());
        let deferred: BTreeSet<_> = deferrals.flat_map(DeferredQueue::all).collect();
        // The longest delay is first, because that is where a retry that fails again goes next.
        let waiting = delays.into_iter().rev().map(Target::Waiting);
        let ttl_queues = waiting.chain(deferred.into_iter().map(Target::Deferred)).collect();
        let queue = Arc::new(queue);
        Self {
            broker,
            topology: Topology::new(broker.consuming.clone(), queue.clone()),
            queue,
            ttl_queues,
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
        let deferred = DeferredQueue::all(delay).map(Target::Deferred);
        !self.ttl_queues.iter().any(|target| target.ttl() == Some(delay) || deferred.contains(target))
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

    /// The queues that hold something, and how much.
    async fn count_waiting(&mut self, last: Option<Target>) -> Result<Vec<(String, u64)>, Error> {
        let mut found = Vec::new();
        for target in self.ttl_queues.clone().into_iter().chain(last) {
            let name = self.queue.names.queue(target);
            match self.topology.count(&name).await? {
                Some(counts) if counts.messages > 0 => found.push((name, counts.messages)),
                Some(_) => {}
                None => self.ttl_queues.retain(|other| *other != target),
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
            let (copy, handle) = self.copy_of(taken, releasing);
            copies.push(copy);
            handles.push(handle);
        }
        let (proofs, sent) = publisher.send(&copies).await;
        self.moved += ack_proven(handles, proofs).await;
        sent.map(|()| !copies.is_empty())
    }

    /// With its count, and under the routing key that it was first published with.
    fn copy_of(&self, taken: Taken, releasing: bool) -> ((Bytes, RawMessage), AckHandle) {
        let (Taken { raw, route, handle, .. }, queue) = (taken, self.queue.name());
        let arrival = Arrival { queue, lane: Lane::Due, route, redelivered: false };
        let mut message = Message::read(raw, arrival, generated_id);
        if !releasing {
            self.queue.handling(&message).policy.end_deferral(&mut message.history);
        }
        let mut copy = message.copy(queue, None);
        if releasing {
            copy.restore_priority();
        }
        ((message.route.routing_key, copy), handle)
    }
}
