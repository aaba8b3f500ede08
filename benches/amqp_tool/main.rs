//! The parts of the benchmark that Python is too slow for. `benches/run.sh` drives it.

mod app;
mod body;
mod consume;
mod copy;
mod frames;
mod http;
mod produce;
mod publish;
mod pull;
mod relay;
mod relay_call;
mod samples;
mod tally;

use clap::Parser;
use lapin::{Channel, Connection, ConnectionProperties};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A part of the benchmark. Run benches/run.sh for the whole.
#[derive(Parser)]
enum Command {
    /// Publishes persistent messages, and waits for their confirms
    Publish(publish::Args),
    /// Publishes one message at a time on each connection, to the broker or through a sidecar
    Produce(produce::Args),
    /// Pulls from a sidecar and only acks
    Pull(pull::Args),
    /// Consumes a queue and only acks
    Consume(consume::Args),
    /// Copies each message of a queue, and acks it once the copy is confirmed
    Copy(copy::Args),
    /// Posts each message of a queue to the app, and does as little else as a relay can
    Relay(relay::Args),
    /// Answers 204 to each POST, and looks inside it as nginx cannot
    App(app::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Publish(args) => publish::run(args).await,
        Command::Produce(args) => produce::run(args).await,
        Command::Pull(args) => pull::run(args).await,
        Command::Consume(args) => consume::run(args).await,
        Command::Copy(args) => copy::run(args).await,
        Command::Relay(args) => relay::run(args).await,
        Command::App(args) => app::run(args).await,
    }
}

async fn connect(url: &str) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((connection, channel))
}
