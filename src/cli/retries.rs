//! `backstop retry-now` and `release`.

use std::num::NonZeroU32;

use anyhow::Result;
use clap::Args;

use super::args::QueueArgs;
use super::print;
use super::progress::progress_line;
use crate::broker::Broker;
use crate::config::Target;
use crate::ops::retries::Retries;
use crate::pace::Pace;
use crate::policy::Delay;
use crate::telemetry::printable;

#[derive(Args)]
pub struct RetriesArgs {
    #[command(flatten)]
    queue: QueueArgs,
    /// Also the TTL queues of this delay or maxDeferral, which the settings do not have; may be repeated
    #[arg(long, value_name = "DELAY", value_parser = delay)]
    delay: Vec<Delay>,
    /// Messages a second
    #[arg(long, value_name = "N", default_value = "50")]
    rate: NonZeroU32,
}

fn delay(text: &str) -> Result<Delay, &'static str> {
    crate::seconds::parse_with_unit(text)
        .and_then(Delay::new)
        .ok_or("write it as in the queue's name, like 90s")
}

pub(super) enum MoveTo {
    Due,
    Source,
}

pub(super) async fn move_retries(args: &RetriesArgs, destination: MoveTo) -> Result<()> {
    let (broker, queue) = args.queue.load_with_failures()?;
    let broker = Broker::connect(&broker);
    broker.connected().await?;

    let mut show = progress_line("Moving");
    let mut retries = Retries::new(&broker, queue.clone(), &args.delay, Pace::new(args.rate), &mut show);
    let (ended, name) = match destination {
        MoveTo::Due => (retries.make_due().await, queue.names.queue(Target::Due)),
        MoveTo::Source => (retries.release().await, queue.name().to_owned()),
    };
    let moved = retries.moved;
    let absent: Vec<_> = args.delay.iter().filter(|delay| retries.lacks(**delay)).collect();
    drop(show);
    broker.close().await;

    if ended.is_ok() || moved > 0 {
        print(format_args!("Moved {moved} to {}.\n", printable(&name)))?;
    }
    ended?;
    for delay in absent {
        let name = queue.names.queue(Target::Waiting(*delay));
        print(format_args!("There is no queue {}; check --delay.\n", printable(&name)))?;
    }
    print(
        "The broker cannot list its queues: name any delay or maxDeferral that the settings lack with --delay.\n",
    )
}
