//! Which attempts may be put off while the app is unhealthy, and where their messages wait.

use std::time::SystemTime;

use super::{Delay, Policy};
use crate::message::History;

/// An attempt that is one of a message's last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Risk {
    /// If it fails, one more is left.
    Spare,
    Last,
}

/// A TTL queue of deferred messages. They are taken from it, or else expire into the due queue.
///
/// The order is that in which they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeferredQueue {
    pub risk: Risk,
    pub ttl: Delay,
}

impl Policy {
    pub fn risk(&self, history: &History) -> Option<Risk> {
        match self.schedule.retries_left(history.retry_count) {
            _ if history.retry_count == 0 => None,
            // Another rejection would be believed.
            _ if history.doubted => Some(Risk::Last),
            0 => Some(Risk::Last),
            1 => Some(Risk::Spare),
            _ => None,
        }
    }

    /// `None` once the message has used up its `maxDeferral`.
    pub fn deferred_queue(&self, history: &History, now: SystemTime) -> Option<DeferredQueue> {
        let risk = self.risk(history)?;
        let Some(since) = history.deferred_at else {
            return Some(DeferredQueue { risk, ttl: self.max_deferral });
        };
        // A stamp from the future is not ours, and would have no bound.
        let waited = now.duration_since(since).ok()?;
        let again = self.repeat_queue();
        (waited + again.ttl.duration() <= self.max_deferral.duration()).then_some(again)
    }

    /// Only the head of a queue expires, so a message with less time left than those before it would be late.
    /// One that is deferred again therefore waits in short steps.
    fn repeat_queue(&self) -> DeferredQueue {
        let step = Delay::at_least(self.max_deferral.duration() / 60).max(Delay::seconds(1));
        DeferredQueue { risk: Risk::Last, ttl: step.min(self.max_deferral) }
    }

    pub fn deferred_queues(&self) -> impl Iterator<Item = DeferredQueue> {
        let retries = self.schedule.delays().len();
        let first = |risk| DeferredQueue { risk, ttl: self.max_deferral };
        let last = [first(Risk::Last), self.repeat_queue()].into_iter().filter(move |_| retries > 0);
        (retries > 1).then(|| first(Risk::Spare)).into_iter().chain(last)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::policy::Schedule;

    fn policy(retries: u16) -> Policy {
        Policy::retrying(Schedule::listed(&[Delay::seconds(1)], retries))
    }

    #[test]
    fn the_last_two_attempts_are_risky_but_never_the_first() {
        let risks = |retries, doubted| -> Vec<_> {
            let history = |retry_count| History { retry_count, doubted, ..History::default() };
            (0..=retries).map(|count| policy(retries).risk(&history(count.into()))).collect()
        };
        let (spare, last) = (Some(Risk::Spare), Some(Risk::Last));
        assert_eq!(risks(0, false), [None]);
        assert_eq!(risks(1, false), [None, last]);
        assert_eq!(risks(3, false), [None, None, spare, last]);
        assert_eq!(risks(3, true), [None, last, last, last]);
    }

    #[test]
    fn no_wait_ends_after_the_bound() {
        let deferred_at = UNIX_EPOCH + Duration::from_secs(10);
        let ttl = |deferred_at, seconds| {
            let history = History { retry_count: 1, deferred_at, ..History::default() };
            let queue = policy(1).deferred_queue(&history, UNIX_EPOCH + Duration::from_secs(seconds))?;
            assert!(policy(1).deferred_queues().any(|declared| declared == queue));
            Some(queue.ttl.duration().as_secs())
        };
        assert_eq!(ttl(None, 0), Some(3600));
        let again = [0, 10, 3550, 3551, 9000].map(|seconds| ttl(Some(deferred_at), seconds));
        assert_eq!(again, [None, Some(60), Some(60), None, None]);
    }
}
