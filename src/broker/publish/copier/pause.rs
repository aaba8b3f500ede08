//! The mark that pauses every replica of a queue.
//!
//! A publish cannot be taken back, and under an alarm the broker may read it much later. So the mark's
//! route exists only while a pause waits for it, and a mark that comes late reaches no queue.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Copier;
use crate::broker::error::{Error, STEP_DEADLINE};
use crate::broker::publish::confirm::{ConfirmError, InFlight, copy_failed, copy_nacked};
use crate::broker::publish::content::Publishable;
use crate::config::Target;
use crate::message::{Properties, RawMessage};

/// No queue has this name, so no other binding has this key.
const KEY: &str = "";

/// Another node may learn of the binding a moment later.
const WAITS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(500)];

impl Copier {
    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        let (topology, names) = (&self.topology, self.topology.names());
        let (queue, exchange) = (names.queue(Target::PauseMark), names.exchange());
        topology.check_source().await?;
        // Declaring proves that the queue is Backstop's, before it is purged.
        topology.invalidate(Target::PauseMark);
        topology.ensure(Target::PauseMark).await?;
        // This connection never publishes, so it works under an alarm.
        let unbind = async || topology.connection()?.unbind_queue(&queue, &exchange, KEY).await;
        if !paused {
            // A pause that was interrupted has left its route.
            unbind().await?;
            return topology.clear_pause_mark().await;
        }
        if topology.is_paused().await? {
            return Ok(());
        }
        if self.link.connection()?.is_blocked() {
            return Err(Error::Failed(
                "cannot pause: the broker has a memory or disk alarm; try again when it ends".to_owned(),
            ));
        }
        topology.connection()?.bind_queue(&queue, &exchange, KEY).await?;
        let marked = timeout(STEP_DEADLINE, self.publish_mark(&exchange, &queue)).await;
        let unbound = unbind().await;
        let unconfirmed = |_| {
            copy_failed(
                &queue,
                format!("no confirm in {STEP_DEADLINE:?}; the broker may have a memory or disk alarm"),
            )
        };
        let Err(error) = marked.map_err(unconfirmed).flatten() else { return Ok(()) };
        // The mark may have arrived without its confirm.
        match unbound.and(topology.is_paused().await) {
            Ok(true) => Ok(()),
            Ok(false) => Err(error),
            Err(unknown) => Err(Error::Unanswered(format!(
                "{error}; {unknown}; the queue may be paused anyway; `backstop resume` undoes that"
            ))),
        }
    }

    async fn publish_mark(&self, exchange: &str, queue: &str) -> Result<(), Error> {
        let properties = Properties { delivery_mode: Properties::PERSISTENT, ..Properties::default() };
        let mark = RawMessage { properties, body: "Backstop does not consume while this is here.".into() };
        let connection = self.link.connection()?;
        for wait in WAITS {
            sleep(wait).await;
            let content = Publishable::plain(&mark, usize::MAX).map_err(|why| copy_failed(queue, why))?;
            let channel = connection.lend_channel(Some(queue)).await?;
            let marks = vec![(KEY.into(), content)];
            let publish = async { InFlight::write(channel, exchange, marks).await?.confirm_each().await };
            match publish.await.as_deref() {
                Ok([Some(_confirmed)]) => return Ok(()),
                Ok(_) => return Err(copy_nacked(queue)),
                Err(ConfirmError::Returned) => {}
                Err(error) => return Err(error.copying_to(queue)),
            }
        }
        Err(ConfirmError::Returned.copying_to(queue))
    }
}
