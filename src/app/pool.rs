//! Idle connections to the app.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Payload;
use crate::net::HttpConnection;

pub(super) type AppConnection = HttpConnection<Payload>;

/// Shorter than any common server's limit. If the server closes a connection just as it is used, the
/// call is repeated, and may be a duplicate.
const MAX_IDLE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// With the time at which each is dropped, soonest first.
    connections: VecDeque<(Instant, AppConnection)>,
    sweeping: bool,
}

impl Idle {
    fn drop_expired(&mut self, now: Instant) {
        while self.connections.front().is_some_and(|(until, _)| *until <= now) {
            self.connections.pop_front();
        }
    }
}

impl Pool {
    pub fn take(&self, now: Instant) -> Option<AppConnection> {
        let mut idle = self.0.lock();
        idle.drop_expired(now);
        idle.connections.pop_back().map(|(_, connection)| connection)
    }

    pub fn put(self: &Arc<Self>, connection: AppConnection) {
        let mut idle = self.0.lock();
        idle.connections.push_back((Instant::now() + MAX_IDLE, connection));
        if !std::mem::replace(&mut idle.sweeping, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    async fn sweep(self: Arc<Self>) {
        while let Some(until) = self.next_expiry() {
            sleep_until(until).await;
        }
    }

    fn next_expiry(&self) -> Option<Instant> {
        let mut idle = self.0.lock();
        idle.drop_expired(Instant::now());
        let next = idle.connections.front().map(|(until, _)| *until);
        idle.sweeping = next.is_some();
        next
    }
}
