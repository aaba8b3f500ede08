//! Watches a queue on the broker whether or not it is consumed: its topology, its depths, whether its
//! copies are kept, and the mark that pauses it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::broker::{Error, QueueCounts};
use crate::config::{Names, Target};
use crate::message::Delivery;
use crate::queue::{Census, Event};
use crate::telemetry::Depths;

const PAUSE_CHECK: Duration = Duration::from_secs(2);
const TOPOLOGY_CHECK: Duration = Duration::from_secs(2);
const DEPTH_CHECK: Duration = Duration::from_secs(3);

/// The broker logs an error for each look at a queue that is not there.
const SEARCH_FOR_QUEUES: Duration = Duration::from_secs(60);

/// Expired retries wait, and broadcasts are missed, in silence while a binding is gone. So it is renewed.
const RENEW_BINDING: Duration = Duration::from_secs(30);

/// Another replica's clock may have stamped a failure.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

/// A lost connection gives an error no text.
#[derive(Clone)]
pub(super) struct Findings {
    paused: Result<bool, Option<String>>,
    topology: Result<(), Option<String>>,
}

impl Findings {
    pub const NONE_YET: Self = Self { paused: Err(None), topology: Err(None) };

    /// A mark that cannot be read is a problem of the topology too.
    pub fn into_event<H>(self) -> Event<H> {
        Event::Monitored {
            paused: self.paused.clone().ok(),
            topology: self.topology.and(self.paused.map(drop)),
        }
    }
}

/// The broker's status explains a lost connection better.
pub(super) fn unless_disconnected(error: &Error) -> Option<String> {
    (!matches!(error, Error::Disconnected)).then(|| error.to_string())
}

/// Notices a retry or a deferred message that has waited less than half of its queue's TTL.
pub(super) fn check_wait<H>(context: &Context, delivery: &Delivery<H>) -> Option<()> {
    let name = str::from_utf8(delivery.expired_from.as_ref()?).ok()?;
    let ((source, target), history) = (Names::parse(name)?, &delivery.message.history);
    let since = if let Target::Deferred(_) = target { history.deferred_at } else { history.last_failed_at };
    let (delay, waited) = (target.ttl()?, since?.elapsed().ok()?);
    let is_early = waited * 2 < delay.duration() && waited + CLOCK_SKEW < delay.duration();
    (is_early && source == context.queue.name() && context.queue.ttl_queues().any(|own| own == target))
        .then(|| context.shared.retention.left_early(name, waited))
}

pub(super) async fn count_replicas(context: &Context) -> Option<u64> {
    Some(context.topology.count(&context.queue.names.queue(Target::Due)).await.ok()??.consumers)
}

pub(super) async fn run(
    context: Arc<Context>,
    findings: watch::Sender<Findings>,
    census: watch::Sender<Census>,
) {
    tokio::join!(watch_pause_mark(&context, &findings), watch_topology(&context, &findings, &census));
}

/// Apart from the rest, so that no other queue that is missing or silent can hide a pause.
async fn watch_pause_mark(context: &Context, findings: &watch::Sender<Findings>) {
    let (mut broker, name) = (context.shared.broker.clone(), context.queue.names.queue(Target::PauseMark));
    loop {
        let counted = context.topology.count(&name).await;
        if !matches!(counted, Ok(Some(_))) {
            // The next look at the topology declares it, or says why it cannot.
            context.topology.invalidate(Target::PauseMark);
        }
        let paused = counted.map(|counts| counts.is_some_and(|counts| counts.messages > 0));
        findings
            .send_modify(|findings| findings.paused = paused.map_err(|error| unless_disconnected(&error)));
        tokio::select! {
            () = sleep(PAUSE_CHECK) => {}
            () = context.monitor_now.notified() => {}
            () = broker.changed() => {}
        }
    }
}

async fn watch_topology(
    context: &Context,
    findings: &watch::Sender<Findings>,
    census: &watch::Sender<Census>,
) {
    let mut broker = context.shared.broker.clone();
    let mut monitor = None;
    loop {
        let found = Monitor::look(&mut monitor, context, census).await;
        if found.is_err() {
            monitor = None;
            context.events.measured(None);
        }
        findings
            .send_modify(|findings| findings.topology = found.map_err(|error| unless_disconnected(&error)));
        tokio::select! {
            () = sleep(TOPOLOGY_CHECK) => {}
            () = broker.changed() => {}
        }
    }
}

struct Monitor {
    /// The TTL queues known to exist. Any replica declares them, on first use.
    existing: HashSet<Target>,
    /// Since the last search, retries have waited or a replica has gone. So more may exist by now.
    may_have_grown: bool,
    replicas: Option<u64>,
    depths_at: Instant,
    search_at: Instant,
    renew_at: Instant,
}

impl Monitor {
    async fn look(
        monitor: &mut Option<Self>,
        context: &Context,
        census: &watch::Sender<Census>,
    ) -> Result<(), Error> {
        let (topology, now) = (&context.topology, Instant::now());
        let monitor = match monitor {
            Some(monitor) => monitor,
            None => {
                topology.prepare().await?;
                let mut first = Self {
                    existing: HashSet::new(),
                    may_have_grown: false,
                    replicas: None,
                    depths_at: now,
                    search_at: now,
                    renew_at: now + RENEW_BINDING,
                };
                first.search(context, context.queue.ttl_queues(), usize::MAX).await?;
                monitor.insert(first)
            }
        };
        if monitor.renew_at <= now {
            monitor.renew_at = now + RENEW_BINDING;
            if context.queue.has_retry_queues() {
                topology.invalidate(Target::Due);
                topology.ensure(Target::Due).await?;
            } else if context.queue.broadcast().is_some() {
                topology.prepare().await?;
            }
        }
        topology.ensure(Target::PauseMark).await?;
        if monitor.depths_at <= now {
            monitor.depths_at = now + DEPTH_CHECK;
            let (depths, counted) = monitor.measure(context).await?;
            context.events.measured(Some(depths));
            census.send_replace(counted);
            monitor.report_risks(context).await;
        }
        Ok(())
    }

    /// Looks for other TTL queues, in this order, until `misses` are not found.
    async fn search(
        &mut self,
        context: &Context,
        targets: impl IntoIterator<Item = Target>,
        mut misses: usize,
    ) -> Result<(), Error> {
        let mut seen = self.existing.clone();
        for target in targets {
            if misses == 0 {
                break;
            }
            if seen.insert(target) {
                match context.topology.count(&context.queue.names.queue(target)).await? {
                    Some(_) => drop(self.existing.insert(target)),
                    None => misses -= 1,
                }
            }
        }
        Ok(())
    }

    async fn report_risks(&self, context: &Context) {
        let Context { topology, queue, shared, events, .. } = context;
        let others = queue.first_targets().filter(|target| !matches!(target, Target::Waiting(_)));
        for target in others.chain(self.existing.iter().copied()) {
            events.assessed(queue.names.queue(target), shared.retention.risk(topology, target).await);
        }
    }

    async fn measure(&mut self, context: &Context) -> Result<(Depths, Census), Error> {
        let Context { topology, queue, .. } = context;
        self.existing.extend(queue.ttl_queues().filter(|target| topology.is_ready(*target)));
        if self.may_have_grown && self.search_at <= Instant::now() {
            (self.may_have_grown, self.search_at) = (false, Instant::now() + SEARCH_FOR_QUEUES);
            for handling in queue.handlings() {
                let delays = handling.policy.schedule.delays().to_vec();
                self.search(context, delays.into_iter().map(Target::Waiting), 1).await?;
            }
            self.search(context, queue.deferred_queues().into_iter().map(Target::Deferred), usize::MAX)
                .await?;
        }

        let (mut waiting, mut deferred, mut census) = (0, 0, Census::default());
        for &target in &self.existing {
            let messages = topology.count_target(target).await?.messages;
            match target {
                Target::Deferred(queue) if messages > 0 => {
                    deferred += messages;
                    census.deferred.push(queue);
                }
                _ => waiting += messages,
            }
        }
        let source = topology.count_source().await?;
        let count_if = async |exists, target| {
            if exists { topology.count_target(target).await } else { Ok(QueueCounts::default()) }
        };
        let due = count_if(queue.has_retry_queues(), Target::Due).await?;
        let replica_left = self.replicas.replace(due.consumers).is_some_and(|before| before > due.consumers);
        self.may_have_grown |= waiting + deferred > 0 || replica_left;
        let depths = Depths {
            source: source.messages,
            waiting,
            deferred,
            due: due.messages,
            dead: count_if(queue.has_dlq(), Target::Dead).await?.messages,
            source_consumers: source.consumers,
            due_consumers: due.consumers,
        };
        Ok((depths, census))
    }
}
