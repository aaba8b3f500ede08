//! Counts the bodies in memory, each until its last use.

use std::collections::TryReserveError;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::watch;

const LARGE_BYTES: usize = 4 << 20;

/// glibc gives a freed block back to the system for certain only from this size on.
const ALWAYS_MAPPED_BYTES: usize = 32 << 20;

/// By default glibc shrinks the heap after each batch of messages, and faults it in again for the next. Once
/// it has freed a mapped block, it keeps twice that size. See `M_MMAP_THRESHOLD` in mallopt(3).
pub fn keep_heap_between_batches() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE_BYTES)));
}

/// An empty buffer for a body. The spare capacity of a large one is never touched, and so takes no memory.
pub fn buffer_for(size: usize) -> Result<Vec<u8>, TryReserveError> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(if size < LARGE_BYTES { size } else { size.max(ALWAYS_MAPPED_BYTES) })?;
    Ok(buffer)
}

#[derive(Default)]
pub(super) struct Memory {
    bytes: AtomicUsize,
    /// Each body that is kept over the budget holds a receiver.
    over_budget: watch::Sender<()>,
}

struct Counted(Arc<Memory>, usize);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(self.1, Relaxed);
    }
}

impl Memory {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn count(self: &Arc<Self>, body: Bytes, guard: impl Send + 'static) -> Bytes {
        self.bytes.fetch_add(body.len(), Relaxed);
        let counted = Counted(self.clone(), body.len());
        with_guard(body, (counted, guard))
    }

    pub fn count_over_budget(self: &Arc<Self>, body: Bytes) -> Bytes {
        self.count(body, self.over_budget.subscribe())
    }

    pub fn is_over_budget(&self) -> bool {
        !self.over_budget.is_closed()
    }

    pub async fn within_budget(&self) {
        self.over_budget.closed().await;
    }
}

struct Guarded<G> {
    body: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for Guarded<G> {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// The same bytes, which drop `guard` with their last clone. This allocates in place of the first clone.
pub(super) fn with_guard(body: Bytes, guard: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Guarded { body, _guard: guard })
}
