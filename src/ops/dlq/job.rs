//! One job on a DLQ: a scan that shows, replays or purges each chosen dead letter, and puts back the rest.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use super::scan::{Scan, ScanBatch};
use super::{Backup, DlqLock, Error, Filter, JobHandle, Partial, Tally};
use crate::broker::{BulkPublisher, Taken};
use crate::message::{DeadLetter, Message, Origin, hash_of};
use crate::pace::Pace;

/// Replays a second.
pub const DEFAULT_RATE: NonZeroU32 = NonZeroU32::MIN.saturating_add(49);

/// A job that has what it wants still finishes its scan if no more than this are left, to keep the order.
const FINISH_WITHIN: u64 = 2000;

/// How long dead letters are held for a reader that takes none, well within the consumer timeout.
const OUTPUT_DEADLINE: Duration = Duration::from_secs(300);

/// How far a sidecar's clock may be behind this one.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub enum JobKind<'a> {
    Read,
    /// Chooses as a change would, and changes nothing.
    DryRun,
    /// `body` replaces each dead letter's.
    Replay {
        rate: NonZeroU32,
        body: Option<Bytes>,
    },
    Purge(&'a Backup),
}

pub struct Job<'a> {
    pub lock: &'a DlqLock,
    pub filter: &'a Filter,
    pub kind: JobKind<'a>,
    /// Gets each dead letter that is shown or purged. Closing it stops the job.
    pub output: Option<mpsc::Sender<DeadLetter>>,
    pub handle: &'a JobHandle,
}

/// A message that the scan holds, and its dead letter if it is chosen. `taken` is gone once it is acked.
struct Held {
    taken: Option<Taken>,
    chosen: Option<DeadLetter>,
}

struct Replay {
    publisher: BulkPublisher,
    to_source: bool,
    pace: Pace,
    body: Option<Bytes>,
    began: SystemTime,
    /// The hash that each replay would have if it failed again. The scan sees any that
    /// take the place of dead letters that expired.
    sent: HashSet<u64>,
}

impl Job<'_> {
    /// After an error, the handle still has the tally.
    pub async fn run(self) -> Result<Tally, Error> {
        let total = self.lock.settled_depth().await?;
        self.handle.update(|tally| *tally = Tally { total, ..Tally::default() });
        let outcome = if total == 0 { Ok(()) } else { self.prepare_and_scan(total).await };
        let (stopped, full) = (self.handle.is_stopped(), self.is_at_limit(self.handle.now().done));
        self.handle.update(|tally| {
            tally.partial = (tally.read < tally.total).then_some(match (full, stopped) {
                (true, _) => Partial::Limit,
                (_, true) => Partial::Stopped,
                _ => Partial::OutOfReach,
            });
        });
        self.log(outcome.as_ref().err());
        outcome.map(|()| self.handle.now())
    }

    async fn prepare_and_scan(&self, total: u64) -> Result<(), Error> {
        let mut replay = match &self.kind {
            JobKind::Replay { rate, body } => {
                let target = self.lock.replay_target().await?;
                Some(Replay {
                    publisher: self.lock.publisher_to(&target).await?,
                    to_source: target == self.lock.source(),
                    pace: Pace::new(*rate),
                    body: body.clone(),
                    began: SystemTime::now(),
                    sent: HashSet::new(),
                })
            }
            _ => None,
        };
        let outcome = async {
            let mut scan = Scan::begin(self.lock, total).await?;
            let scanned = self.scan_all(&mut scan, replay.as_mut()).await;
            scanned.and(scan.end().await)
        };
        let outcome = outcome.await;
        if let Some(replay) = replay {
            replay.publisher.close().await;
        }
        outcome
    }

    async fn scan_all(&self, scan: &mut Scan, mut replay: Option<&mut Replay>) -> Result<(), Error> {
        // What follows a dry run must see the dead letters in the same order.
        let keep_order = matches!(self.kind, JobKind::DryRun)
            || (self.filter.limit.is_some() && scan.left() > FINISH_WITHIN && self.lock.is_ordered().await?);
        let mut more = scan.ask().await?;
        // Two readers of a shared queue may both have found it free.
        if self.lock.counts().await?.consumers > 1 {
            return Err(self.lock.busy());
        }
        while more {
            let is_new =
                |taken: &Taken| replay.as_ref().is_some_and(|replay| self.failed_again(replay, taken));
            let ScanBatch { fresh, mut repeats } = scan.receive(is_new).await?;
            let (mut held, chosen) = self.choose(fresh);
            let at_limit = self.is_at_limit(self.handle.now().done + chosen);
            let wanted =
                scan.left() <= FINISH_WITHIN || (!self.handle.is_stopped() && (!at_limit || keep_order));
            more = wanted && scan.ask().await?;
            let acted = async {
                // An ack before the consumer has ended would bring a message that nobody asked for.
                if !more && chosen > 0 && self.changes() {
                    // Without the consumer, a reader of a shared queue trusts the depth.
                    repeats.extend(self.take_through_shared(&mut held));
                    scan.put_back(std::mem::take(&mut repeats), true).await?;
                }
                self.act(&mut held, replay.as_deref_mut()).await
            };
            let acted = acted.await;
            let rest = repeats.into_iter().chain(held.into_iter().filter_map(|held| held.taken));
            acted.and(scan.put_back(rest.collect(), !more).await)?;
        }
        Ok(())
    }

    fn changes(&self) -> bool {
        matches!(self.kind, JobKind::Replay { .. } | JobKind::Purge(_))
    }

    fn is_at_limit(&self, count: u64) -> bool {
        self.filter.limit.is_some_and(|limit| count >= limit)
    }

    fn dead_letter(&self, taken: &Taken) -> Option<DeadLetter> {
        DeadLetter::read(taken.raw.clone(), taken.route.clone(), self.lock.source())
    }

    /// Takes what is not chosen, up to the last message that another source queue's reader would show.
    fn take_through_shared(&self, held: &mut [Held]) -> Vec<Taken> {
        let shared =
            |taken: &Taken| self.dead_letter(taken).is_none_or(|dead| dead.origin == Origin::Unmarked);
        let mut rest: Vec<_> = held.iter_mut().filter(|held| held.chosen.is_none()).collect();
        let last = rest.iter().rposition(|held| held.taken.as_ref().is_some_and(shared));
        rest.truncate(last.map_or(0, |last| last + 1));
        rest.into_iter().filter_map(|held| held.taken.take()).collect()
    }

    fn failed_again(&self, replay: &Replay, taken: &Taken) -> bool {
        self.dead_letter(taken).is_some_and(|dead| {
            // An old dead letter with the same hash is a duplicate from an earlier replay.
            let old = dead.message.history.last_failed_at.is_some_and(|at| at + CLOCK_SKEW < replay.began);
            !old && replay.sent.contains(&replay_hash(&dead, 0))
        })
    }

    fn choose(&self, fresh: Vec<Taken>) -> (Vec<Held>, u64) {
        let (mut tally, mut count) = (self.handle.now(), 0);
        let mut choose = |taken: &Taken| {
            if self.is_at_limit(tally.done + count) || self.handle.is_stopped() {
                return None;
            }
            tally.read += 1;
            let dead = self.dead_letter(taken);
            tally.foreign += u64::from(dead.is_none());
            let dead = dead.filter(|dead| self.filter.matches(dead))?;
            let allowed = matches!(self.kind, JobKind::Read) || self.filter.may_change(&dead);
            tally.spared += u64::from(!allowed);
            count += u64::from(allowed);
            allowed.then_some(dead)
        };
        let held =
            fresh.into_iter().map(|taken| Held { chosen: choose(&taken), taken: Some(taken) }).collect();
        self.handle.update(|shown| *shown = tally);
        (held, count)
    }

    async fn act(&self, held: &mut [Held], replay: Option<&mut Replay>) -> Result<(), Error> {
        let mut chosen: Vec<_> =
            held.iter_mut().filter_map(|held| Some((held.chosen.take()?, &mut held.taken))).collect();
        let (count, before) = (chosen.len() as u64, self.handle.now().done);
        let acted = match (replay, &self.kind) {
            _ if chosen.is_empty() => Ok(()),
            (Some(replay), _) => self.replay(&mut chosen, replay).await,
            (None, JobKind::Purge(backup)) => self.purge(chosen, backup).await,
            (None, _) => {
                for (dead, _) in chosen {
                    if self.emit(dead).await {
                        self.handle.update(|tally| tally.done += 1);
                    }
                }
                Ok(())
            }
        };
        // What was chosen and then left does not count as read.
        self.handle.update(|tally| tally.read -= count - (tally.done - before));
        acted
    }

    async fn replay(
        &self,
        chosen: &mut [(DeadLetter, &mut Option<Taken>)],
        replay: &mut Replay,
    ) -> Result<(), Error> {
        for burst in chosen.chunks_mut(replay.pace.burst()) {
            sleep(replay.pace.book(burst.len(), Instant::now())).await;
            if self.handle.is_stopped() {
                break;
            }
            let edit = replay.body.clone().map(|body| (body, SystemTime::now()));
            let copy = |dead: &DeadLetter| {
                let mut raw = dead.replayed(self.lock.source(), edit.clone());
                if replay.to_source {
                    raw.restore_priority();
                }
                (dead.message.route.routing_key.clone(), raw)
            };
            let copies: Vec<_> = burst.iter().map(|(dead, _)| copy(dead)).collect();
            let (proofs, sent) = replay.publisher.send(&copies).await;
            for ((dead, taken), proof) in burst.iter_mut().zip(proofs) {
                let Some((proof, taken)) = proof.and_then(|proof| Some((proof, taken.take()?))) else {
                    continue;
                };
                taken.handle.ack(proof).await;
                replay.sent.insert(replay_hash(dead, 1));
                self.count_change(dead, "replayed");
            }
            sent?;
        }
        Ok(())
    }

    async fn purge(
        &self,
        chosen: Vec<(DeadLetter, &mut Option<Taken>)>,
        backup: &Backup,
    ) -> Result<(), Error> {
        let lines = chosen.iter().map(|(dead, _)| dead.to_json(self.lock.source()).to_string() + "\n");
        let synced = backup.append(lines.collect()).await?;
        for (dead, taken) in chosen {
            if let Some(taken) = taken.take() {
                taken.handle.ack(synced).await;
            }
            self.count_change(&dead, "purged");
            self.emit(dead).await;
        }
        Ok(())
    }

    fn count_change(&self, dead: &DeadLetter, what: &str) {
        let (id, retry_count) = (dead.message.id.text(), dead.message.history.retry_count);
        debug!(queue = self.lock.source(), id = id.as_ref(), retry_count, "{what}");
        self.handle.update(|tally| tally.done += 1);
    }

    /// False, and the job stops, if the reader has gone or takes nothing.
    async fn emit(&self, dead: DeadLetter) -> bool {
        let Some(output) = &self.output else { return true };
        let send = self.handle.stop.run_until_cancelled(output.send(dead));
        let sent = matches!(timeout(OUTPUT_DEADLINE, send).await, Ok(Some(Ok(()))));
        if !sent {
            self.handle.stop();
        }
        sent
    }

    fn log(&self, error: Option<&Error>) {
        let (what, edited, backup) = match &self.kind {
            JobKind::Read | JobKind::DryRun => return,
            JobKind::Replay { body, .. } => ("replayed", body.is_some().then_some(true), None),
            JobKind::Purge(backup) => ("purged", None, Some(backup.path().to_string_lossy())),
        };
        let Tally { done, read, total, .. } = self.handle.now();
        let (queue, problem) = (self.lock.source(), error.map(Error::to_string));
        info!(
            queue,
            count = done,
            read,
            total,
            edited,
            backup = backup.as_deref(),
            problem,
            "{what} dead letters"
        );
    }
}

/// The same for a dead letter that is about to be replayed `more` times, and for what comes of that.
fn replay_hash(dead: &DeadLetter, more: u64) -> u64 {
    let Message { id, body, history, .. } = &dead.message;
    hash_of((&id.value, body, history.replay_count.saturating_add(more)))
}
