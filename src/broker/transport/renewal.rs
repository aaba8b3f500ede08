//! Keeps an open connection in step with the files that hold its user and its secret.
//!
//! The broker closes a connection whose new secret it refuses. So whatever the files hold is first
//! tried on a connection of its own, and a half-written file disturbs nothing.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{info, warn};

use super::connection::Connection;
use super::login::Login;
use crate::backoff::Backoff;
use crate::broker::error::Error;
use crate::config::{self, Node};

const FILE_CHECK: Duration = Duration::from_secs(1);

/// The file may change before the broker does. But each refused login is logged, or locks an account.
const RETRYING: Backoff = Backoff::new(FILE_CHECK, Duration::from_secs(60));

/// A refusal that follows another within this time is the same one, still lasting.
const REFUSAL_LASTS: Duration = Duration::from_secs(10 * 60);

/// One link's record of `ACCESS_REFUSED`. Each reconnect counts as a delivery of the messages that a
/// connection held, so a refusal gets one, however long it lasts.
#[derive(Default)]
pub struct Refusals(Mutex<RefusalRecord>);

#[derive(Default)]
struct RefusalRecord {
    latest: Option<Instant>,
    reconnected: bool,
}

impl Refusals {
    pub fn note(&self, now: Instant) {
        let mut record = self.0.lock();
        record.reconnected &= record.latest.is_some_and(|latest| now < latest + REFUSAL_LASTS);
        record.latest = Some(now);
    }

    fn call_for_reconnect(&self, since: Instant) -> bool {
        let record = self.0.lock();
        !record.reconnected && record.latest.is_some_and(|latest| latest > since)
    }
}

pub struct Renewal<'a> {
    pub config: &'a config::Broker,
    pub node: &'a Node,
    pub purpose: &'a str,
    pub connection: &'a Connection,
    pub refusals: &'a Refusals,
}

impl Renewal<'_> {
    /// Returns, with the reason, only when the connection must be replaced.
    pub async fn run(&self) -> &'static str {
        let credentials = [&self.config.username, &self.config.password];
        if credentials.into_iter().flatten().all(|credential| credential.file().is_none()) {
            return std::future::pending().await;
        }
        let (mut current, mut renewed_at) = (self.connection.login.clone(), None);
        let (mut last_read, mut backoff, mut try_at) = (Ok(current.clone()), RETRYING, Instant::now());
        let mut warned = false;
        loop {
            sleep(FILE_CHECK).await;
            let read = Login::read(self.config, self.node).map_err(|error| error.to_string());
            if read != last_read {
                (last_read, backoff, try_at, warned) = (read.clone(), RETRYING, Instant::now(), false);
            }
            // Logging in again can change nothing unless the login has changed. An operation that
            // was on its way during the renewal may still have been refused for the old secret.
            let refused = renewed_at.is_some_and(|at| self.refusals.call_for_reconnect(at + FILE_CHECK));
            // Under an alarm a secret would wait to be written, and might have expired by then.
            let must_wait = self.connection.is_blocked() || Instant::now() < try_at;
            if (read.as_ref() == Ok(&current) && !refused) || must_wait {
                continue;
            }
            let renewed = match read {
                Ok(login) => self.renew(&current, &login).await.map(|()| login).map_err(|it| it.to_string()),
                unreadable => unreadable,
            };
            match renewed {
                Ok(login) if login.username != current.username => return "the user has changed",
                Ok(login) if login == current => {
                    self.refusals.0.lock().reconnected = true;
                    return "access was refused after the secret had changed";
                }
                Ok(login) => (current, renewed_at) = (login, Some(Instant::now())),
                Err(problem) => {
                    try_at = Instant::now() + backoff.next_wait();
                    if !std::mem::replace(&mut warned, true) {
                        warn!(
                            connection = self.purpose,
                            problem, "cannot use the new credentials; keeping the old"
                        );
                    }
                }
            }
        }
    }

    /// Proves that `login` works, and sends its secret if only that is new.
    async fn renew(&self, current: &Login, login: &Login) -> Result<(), Error> {
        let is_new_secret = login.username == current.username && login.secret != current.secret;
        let can_update =
            match Connection::open_as(self.config, self.node, "checking credentials", login, None).await {
                Ok(trial) => {
                    let updated =
                        if is_new_secret { Some(trial.update_secret(&login.secret).await) } else { None };
                    trial.close().await;
                    match updated {
                        Some(Err(error @ Error::Unanswered(_))) => return Err(error),
                        updated => matches!(updated, Some(Ok(()))),
                    }
                }
                // The broker counts a user's or a vhost's connections only after it has accepted the login.
                Err(error) if error.to_string().contains("connection limit") => is_new_secret,
                Err(error) => return Err(error),
            };
        if can_update {
            self.connection.update_secret(&login.secret).await?;
            info!(connection = self.purpose, "renewed the secret");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gets_one_reconnect_however_long_it_lasts() {
        let (refusals, start) = (Refusals::default(), Instant::now());
        let refused_at = |minutes: u64| {
            refusals.note(start + Duration::from_secs(60 * minutes));
            refusals.call_for_reconnect(start)
        };
        assert!(refused_at(1));
        refusals.0.lock().reconnected = true;
        assert_eq!([2, 11, 20, 31].map(refused_at), [false, false, false, true]);
    }
}
