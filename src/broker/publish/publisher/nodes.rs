//! Which node gets the next try. No I/O; time is an argument.

use std::time::{Duration, Instant};

const AVOID_FOR: Duration = Duration::from_secs(30);
const SLOW: Duration = Duration::from_secs(1);

/// Nodes are known by their place in `broker.url`.
pub(super) struct Nodes {
    avoided_until: Vec<Option<Instant>>,
}

impl Nodes {
    pub fn new(count: usize) -> Self {
        Self { avoided_until: vec![None; count] }
    }

    /// One that this publish has tried least, then one that is not avoided or failed longest ago,
    /// then the first. An avoided node is still better than none.
    pub fn choose(
        &self,
        usable: impl Iterator<Item = usize>,
        tried: &[usize],
        now: Instant,
    ) -> Option<usize> {
        let tries = |node| tried.iter().filter(|tried| **tried == node).count();
        usable.min_by_key(|&node| (tries(node), self.avoided_until(node, now)))
    }

    pub fn avoided_until(&self, node: usize, now: Instant) -> Option<Instant> {
        self.avoided_until.get(node).copied().flatten().filter(|until| *until > now)
    }

    pub fn failed(&mut self, node: usize, now: Instant) {
        if let Some(until) = self.avoided_until.get_mut(node) {
            *until = Some(now + AVOID_FOR);
        }
    }

    pub fn confirmed(&mut self, node: usize, began: Instant, now: Instant) {
        if now.saturating_duration_since(began) > SLOW {
            self.failed(node, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_failed_node_is_avoided_for_thirty_seconds() {
        let (mut nodes, start) = (Nodes::new(3), Instant::now());
        assert_eq!(nodes.choose(0..3, &[], start), Some(0));
        nodes.failed(0, start);
        assert_eq!([29, 30].map(|n| nodes.choose(0..3, &[], start + n * SECOND)), [Some(1), Some(0)]);
    }

    #[test]
    fn a_slow_confirm_counts_as_a_failure_and_a_quick_one_does_not() {
        let (mut nodes, start) = (Nodes::new(2), Instant::now());
        nodes.confirmed(0, start, start + SECOND);
        assert_eq!(nodes.choose(0..2, &[], start + SECOND), Some(0));
        nodes.confirmed(0, start, start + 2 * SECOND);
        assert_eq!(nodes.choose(0..2, &[], start + 2 * SECOND), Some(1));
    }

    #[test]
    fn a_resend_goes_to_another_node_even_an_avoided_one() {
        let (mut nodes, now) = (Nodes::new(2), Instant::now());
        nodes.failed(1, now);
        assert_eq!(nodes.choose(0..2, &[0], now), Some(1));
        assert_eq!(nodes.choose(0..2, &[0, 1], now), Some(0));
        assert_eq!(nodes.choose(0..1, &[0, 0], now), Some(0));
    }

    #[test]
    fn when_all_are_avoided_the_oldest_failure_goes_first() {
        let (mut nodes, start) = (Nodes::new(3), Instant::now());
        for (node, n) in [(1, 0), (2, 1), (0, 2)] {
            nodes.failed(node, start + n * SECOND);
        }
        let now = start + 3 * SECOND;
        assert_eq!(nodes.choose(0..3, &[], now), Some(1));
        assert_eq!(nodes.choose([0, 2].into_iter(), &[], now), Some(2));
        assert_eq!(nodes.choose(0..0, &[], now), None);
    }
}
