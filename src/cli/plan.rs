//! `backstop plan`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::args::RunArgs;
use super::{Failure, print};
use crate::config::Error;
use crate::ops::plan::{self, Diff, Flow, Permissions, Text};

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    settings: RunArgs,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show what changes from these older settings, and exit 1 if a change is risky
    #[arg(long, value_name = "OLD")]
    diff: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
    Permissions,
}

pub(super) fn plan(PlanArgs { settings, format, diff }: PlanArgs) -> Result<(), Failure> {
    let config = settings.review(settings.file())?;
    config.require_work().map_err(|error| error.in_file(settings.file()))?;
    let Some(old) = diff else {
        return match format {
            Format::Text => print(Text(&config)),
            Format::Json => print(format_args!("{:#}\n", plan::json(&config))),
            Format::Mermaid => print(Flow(&config)),
            Format::Permissions => print(Permissions::of(&config)),
        };
    };
    let diff = Diff::between(&settings.review(Some(&old))?, &config);
    match format {
        Format::Text => print(&diff)?,
        Format::Json => print(serde_json::to_string_pretty(&diff).map_err(Failure::from_display)? + "\n")?,
        Format::Mermaid | Format::Permissions => {
            return Err(Error::at("--diff", "prints only --format text or json").into());
        }
    }
    if diff.risky { Err(Failure::Logged) } else { Ok(()) }
}
