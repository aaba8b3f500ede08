//! Keeps the bodies of deliveries within `maxBufferedBytes`: in memory while they fit, and else in the spool.
//!
//! Of that budget, bodies that wait or are in a call get a half, and small ones an eighth more. A
//! quarter is for bodies that are read back to be copied. The rest is for the one that is arriving.

mod memory;
mod spool;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::message::{BodyQuestions, BodySummary, RawMessage, Shortage, SpooledBody, wire};
use memory::Memory;
pub use memory::{buffer_for, keep_heap_between_batches};
use spool::Spool;

pub const SMALL_BYTES: usize = 64 * 1024;

/// The connection is not read meanwhile, and the broker's answers have 10 s.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

const MIN_REPLY_LIMIT: usize = 1024 * 1024;

const BYTES_PER_COPY_PERMIT: usize = 16 * 1024;

/// Where a delivery's body is, if not simply in memory.
#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    pub spooled: Option<Arc<SpooledBody>>,
    pub shortage: Option<Box<Shortage>>,
}

/// One for all queues.
pub struct BodyStore {
    budget: usize,
    questions: Mutex<Arc<BodyQuestions>>,
    memory: Arc<Memory>,
    spool: Spool,
    /// One permit, so that a disk which hangs keeps one thread and one body.
    writer: Arc<Semaphore>,
    copies: Arc<Semaphore>,
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The one that was last logged.
    problem: Mutex<Option<String>>,
}

impl BodyStore {
    pub fn new(budget: usize, questions: BodyQuestions) -> Arc<Self> {
        let store = Arc::new(Self {
            budget,
            questions: Mutex::new(Arc::new(questions)),
            memory: Arc::default(),
            spool: Spool::new(std::env::temp_dir()),
            writer: Arc::new(Semaphore::new(1)),
            copies: Arc::new(Semaphore::new(copy_permits(budget / 4) as usize)),
            turn: Arc::default(),
            problem: Mutex::default(),
        });
        // A missing place is better known before the first large message.
        let checked = store.clone();
        spawn_blocking(move || checked.spool.write(&[0]).map_err(|error| checked.failed(&error)).ok());
        store
    }

    /// For the bodies that arrive from now on.
    pub fn set_questions(&self, questions: BodyQuestions) {
        *self.questions.lock() = Arc::new(questions);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// Replies are not counted, so each may be only a small part of the budget.
    pub fn largest_reply(&self) -> usize {
        (self.budget / 16).max(MIN_REPLY_LIMIT)
    }

    /// Counts `body` until its last use, unless it does not fit. Then it needs [`Self::spool`].
    pub fn keep(&self, body: &mut Bytes) -> bool {
        let eighths = if body.len() <= SMALL_BYTES { 5 } else { 4 };
        let fits = body.is_empty() || self.memory.bytes() + body.len() <= self.budget / 8 * eighths;
        if fits {
            *body = self.memory.count(std::mem::take(body), ());
        }
        fits
    }

    /// Moves `body` to the spool. If that fails it is discarded, and the broker must deliver it again.
    ///
    /// A consumer cannot take fewer than one message, so with `must_keep` it stays in memory instead.
    pub async fn spool(self: &Arc<Self>, body: &mut Bytes, properties: &Bytes, must_keep: bool) -> Placement {
        // What a wrapped message has of its properties in its body is needed on arrival.
        let raw = RawMessage {
            properties: wire::decode(properties.clone()).unwrap_or_default(),
            body: body.clone(),
        };
        let inner = raw.unwrapped().unwrap_or(raw);
        match self.write(inner).await {
            Ok(spooled) => {
                if self.problem.lock().take().is_some() {
                    info!("large message bodies can be written to a temporary file again");
                }
                body.truncate(body.len() - spooled.size());
                *body = Bytes::copy_from_slice(body);
                Placement { spooled: Some(Arc::new(spooled)), shortage: None }
            }
            Err(error) => {
                let discarded = !must_keep && self.memory.is_over_budget();
                let whole = std::mem::take(body);
                if !discarded {
                    *body = self.memory.count_over_budget(whole);
                }
                let shortage = Shortage { problem: self.failed(&error), discarded };
                Placement { spooled: None, shortage: Some(Box::new(shortage)) }
            }
        }
    }

    async fn write(self: &Arc<Self>, RawMessage { properties, body }: RawMessage) -> io::Result<SpooledBody> {
        let too_slow = || io::Error::other(format!("a write took over {WRITE_DEADLINE:?}"));
        let permit = self.writer.clone().try_acquire_owned().map_err(|_| too_slow())?;
        let (store, written) = (self.clone(), body.clone());
        let writing = spawn_blocking(move || (store.spool.write(&written), permit).0);
        let file = Box::new(timeout(WRITE_DEADLINE, writing).await.map_err(|_| too_slow())???);
        let questions = self.questions.lock().clone();
        let summary = spawn_blocking(move || BodySummary::of(&properties, &body, &questions)).await?;
        Ok(SpooledBody { summary, file })
    }

    fn failed(&self, error: &io::Error) -> String {
        let problem = format!(
            "cannot write the bodies that exceed maxBufferedBytes to a temporary file in {} (TMPDIR): \
             {error}",
            self.spool.directory().display()
        );
        if self.problem.lock().replace(problem.clone()).as_ref() != Some(&problem) {
            warn!(
                problem,
                "cannot write large message bodies to a temporary file, so queues with large messages will \
                 take one at a time; point TMPDIR at a writable directory with free space"
            );
        }
        problem
    }

    /// After a shortage, queues start consuming in turn, and only while no body is over the budget.
    pub async fn take_turn(&self, length: Duration) {
        let turn = self.turn.clone().lock_owned().await;
        self.memory.within_budget().await;
        tokio::spawn(async move {
            sleep(length).await;
            drop(turn);
        });
    }

    /// The whole body for a copy. Reading it from the spool or wrapping it takes memory, so large ones wait
    /// for each other until the result is dropped.
    pub async fn for_copy(&self, body: Bytes, spooled: Option<Arc<SpooledBody>>) -> io::Result<Bytes> {
        if spooled.is_none() && body.len() <= SMALL_BYTES {
            return Ok(body);
        }
        let size = spooled.as_ref().map_or(body.len(), |spooled| spooled.size());
        let permits = self.copies.clone().acquire_many_owned(copy_permits(size.min(self.budget / 4)));
        let permits = permits.await.map_err(io::Error::other)?;
        let Some(spooled) = spooled else { return Ok(memory::with_guard(body, permits)) };
        // Allocated here, since each thread's allocator would keep a body's worth for itself.
        let (mut whole, memory) = (buffer_for(size)?, self.memory.clone());
        spawn_blocking(move || {
            whole.resize(size, 0);
            spooled.file.read(&mut whole, 0).map(|()| memory.count(whole.into(), permits))
        })
        .await?
    }
}

fn copy_permits(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(BYTES_PER_COPY_PERMIT)).unwrap_or(u32::MAX)
}
