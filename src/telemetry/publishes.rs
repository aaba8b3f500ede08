//! Counts the app's requests to publish.

use prometheus::IntCounterVec;

use super::Metrics;

pub struct PublishCounts(IntCounterVec);

impl PublishCounts {
    /// If publishes are `expected`, every series starts at 0, so that its first rise shows in a rate.
    pub fn new(metrics: &Metrics, expected: bool) -> Self {
        for status in (200..600).filter(|_| expected) {
            metrics.publishes.with_label_values(&[outcome(status)]);
        }
        Self(metrics.publishes.clone())
    }

    pub fn count(&self, status: u16) {
        self.0.with_label_values(&[outcome(status)]).inc();
    }
}

fn outcome(status: u16) -> &'static str {
    match status {
        200 => "confirmed",
        403 => "forbidden",
        413 => "too_large",
        404 | 422 => "unroutable",
        500.. => "unavailable",
        _ => "invalid",
    }
}
