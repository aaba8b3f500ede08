//! Who gets the next lent channel. A target that does not answer keeps its own share, and no more.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

const MAX_PER_TARGET: usize = 16;

pub struct Shares {
    all: Permits,
    /// For each channel after a target's first. What they leave of `all` is kept for first ones.
    further: Permits,
    targets: Mutex<HashMap<String, TargetShare>>,
}

#[derive(Clone)]
struct TargetShare {
    first: Arc<Semaphore>,
    /// It also bounds how many of a target wait for the shared permits, so that targets take turns.
    all: Arc<Semaphore>,
}

/// The right to one channel.
pub struct ChannelPermit {
    _all: OwnedSemaphorePermit,
    _target: Option<[OwnedSemaphorePermit; 2]>,
}

fn further_of(size: usize) -> usize {
    size.saturating_sub(1) * 3 / 4
}

impl Shares {
    pub fn new(size: usize) -> Self {
        Self { all: Permits::new(size), further: Permits::new(further_of(size)), targets: Mutex::default() }
    }

    /// Work with no target is bound only by the size.
    pub async fn acquire(&self, target: Option<&str>) -> Result<ChannelPermit, AcquireError> {
        let mut _target = None;
        if let Some(TargetShare { first, all }) = target.map(|name| self.share_of(name)) {
            let own = all.acquire_owned().await?;
            let place = tokio::select! {
                biased;
                place = first.acquire_owned() => place?,
                place = self.further.acquire() => place?,
            };
            _target = Some([own, place]);
        }
        Ok(ChannelPermit { _all: self.all.acquire().await?, _target })
    }

    fn share_of(&self, name: &str) -> TargetShare {
        let mut targets = self.targets.lock();
        if let Some(share) = targets.get(name) {
            return share.clone();
        }
        let [first, all] = [1, MAX_PER_TARGET].map(|permits| Arc::new(Semaphore::new(permits)));
        targets.entry(name.to_owned()).or_insert(TargetShare { first, all }).clone()
    }

    pub fn available(&self) -> usize {
        self.all.semaphore.available_permits()
    }

    /// Permits that are out end as they come back.
    pub fn shrink_to(&self, size: usize) {
        self.all.shrink_to(size);
        self.further.shrink_to(further_of(size));
    }

    pub fn forget_unused_targets(&self) {
        self.targets.lock().retain(|_, share| Arc::strong_count(&share.all) > 1);
    }
}

/// A semaphore that can shrink while its permits are out.
struct Permits {
    semaphore: Arc<Semaphore>,
    /// How many exist, and how many should.
    counts: Mutex<(usize, usize)>,
}

impl Permits {
    fn new(size: usize) -> Self {
        Self { semaphore: Arc::new(Semaphore::new(size)), counts: Mutex::new((size, size)) }
    }

    fn shrink_to(&self, size: usize) {
        let (existing, wanted) = &mut *self.counts.lock();
        *wanted = size.min(*wanted);
        *existing -= self.semaphore.forget_permits(*existing - *wanted);
    }

    async fn acquire(&self) -> Result<OwnedSemaphorePermit, AcquireError> {
        loop {
            let permit = self.semaphore.clone().acquire_owned().await?;
            let (existing, wanted) = &mut *self.counts.lock();
            if existing == wanted {
                return Ok(permit);
            }
            *existing -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take_all(shares: &Shares, target: &str) -> Vec<ChannelPermit> {
        std::iter::from_fn(|| shares.acquire(Some(target)).now_or_never()?.ok()).collect()
    }

    #[test]
    fn targets_that_keep_their_channels_leave_one_for_each_of_many_others() {
        let shares = Shares::new(80);
        let held: Vec<_> = (0..22).map(|target| take_all(&shares, &target.to_string())).collect();
        let counts: Vec<_> = held.iter().map(Vec::len).collect();
        assert_eq!((&counts[..4], &counts[4..21], counts[21]), (&[16, 16, 16, 15][..], &[1; 17][..], 0));
    }

    #[test]
    fn one_target_never_takes_the_last_of_two_or_more() {
        for size in 2..20 {
            let shares = Shares::new(size);
            let _held = take_all(&shares, "silent");
            assert!(!take_all(&shares, "healthy").is_empty(), "{size}");
        }
    }

    #[test]
    fn shrinking_takes_permits_as_they_come_back() {
        let shares = Shares::new(80);
        let held = take_all(&shares, "a");
        shares.shrink_to(5);
        assert_eq!(take_all(&shares, "b").len(), 0);
        drop(held);
        shares.forget_unused_targets();
        assert!(shares.targets.lock().is_empty());
        assert_eq!(take_all(&shares, "b").len(), 4);
    }
}
