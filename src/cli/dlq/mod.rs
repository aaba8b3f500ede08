//! `backstop dlq`. It speaks to the broker, so no sidecar needs to be running.

mod args;
mod change;
mod look;
mod render;
mod session;

pub use args::Verb;

use super::Failure;
use crate::ops::dlq::{self, Filter};

const PAGE: u64 = 50;

impl From<dlq::Error> for Failure {
    fn from(error: dlq::Error) -> Self {
        Self::from_display(error)
    }
}

pub(super) async fn execute(verb: Verb) -> Result<(), Failure> {
    match verb {
        Verb::Stats { which, json } => look::stats(&which, json).await,
        Verb::List { which, json } => {
            let filter = which.filters.filter();
            let limit = filter.limit.or((!which.filters.all).then_some(PAGE));
            let filter = Filter { limit, ..filter };
            if json { look::export(&which, filter).await.map(drop) } else { look::list(&which, filter).await }
        }
        Verb::Show { which, shown, json } => look::show(&which, shown, json).await,
        Verb::Export(which) => look::export(&which, which.filters.filter()).await.map(drop),
        Verb::Import { which, export, consent } => change::import(&which, &export, &consent).await,
        Verb::Replay { which, include, rate, body, consent } => {
            change::replay(&which, &include, rate, body.as_deref(), &consent).await
        }
        Verb::Purge { which, include, backup, consent } => {
            change::purge(&which, &include, backup, &consent).await
        }
    }
}
