//! The mark that pauses every replica of a queue.

use tokio::time::timeout;

use super::Copier;
use crate::broker::error::{Error, STEP_DEADLINE};
use crate::config::Target;
use crate::message::{Properties, RawMessage};

impl Copier {
    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        self.topology.check_source().await?;
        // Declaring proves that the queue is Backstop's, before it is purged.
        self.topology.invalidate(Target::PauseMark);
        self.topology.ensure(Target::PauseMark).await?;
        if self.topology.is_paused().await? == paused {
            return Ok(());
        }
        if !paused {
            return self.topology.clear_pause_mark().await;
        }
        let properties = Properties { delivery_mode: Properties::PERSISTENT, ..Properties::default() };
        let mark = RawMessage { properties, body: "Backstop does not consume while this is here.".into() };
        let outcome = timeout(STEP_DEADLINE, self.copy(&mark, Target::PauseMark)).await;
        let unconfirmed =
            "the broker has not confirmed the pause, as under an alarm; it may take effect later";
        outcome.map_err(|_| Error::Failed(unconfirmed.to_owned()))?.map(drop)
    }
}
