//! `backstop dlq`. It speaks to the broker, so no sidecar needs to be running.

mod args;
mod change;
mod read;
mod render;
mod terminal;

pub use args::DlqCommand;

use anyhow::Result;

pub(super) async fn execute(command: DlqCommand) -> Result<()> {
    match command {
        DlqCommand::Stats { selection, json } => read::stats(&selection, json).await,
        DlqCommand::List { selection, json } => read::list(&selection, json).await,
        DlqCommand::Show { selection, shown, json } => read::show(&selection, shown, json).await,
        DlqCommand::Export(selection) => read::export(&selection, selection.filters.filter()).await.map(drop),
        DlqCommand::Import { selection, export, confirmation } => {
            change::import(&selection, &export, &confirmation).await
        }
        DlqCommand::Replay { selection, include, rate, body, confirmation } => {
            change::replay(&selection, include, rate, body.as_deref(), &confirmation).await
        }
        DlqCommand::Purge { selection, include, backup, confirmation } => {
            change::purge(&selection, include, backup, &confirmation).await
        }
    }
}
