//! The `backstop` command.

mod args;
mod command;
mod completions;
mod console;
mod dlq;
mod doctor;
mod files;
mod grace_period;
mod listen_record;
mod pause;
mod plan;
mod probe;
mod progress;
mod reload;
mod retries;
mod run;
mod settings_file;
mod sidecar;
mod signals;
mod status;
mod table;
mod try_once;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::config;
use crate::telemetry::{finish_logs, init_logs, printable, stderr};
pub(crate) use command::Cli;
use command::Command;

/// The command has failed, and has shown why.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if error.use_stderr() => {
            write!(io::stderr(), "{}", config::without_passwords(&error.to_string())).ok();
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let code = block_on(command).map_or_else(report, |()| ExitCode::SUCCESS);
    finish_logs();
    code
}

fn report(error: anyhow::Error) -> ExitCode {
    if !error.is::<Reported>() {
        stderr().write_all(format!("error: {}\n", printable(&error.to_string())).as_bytes()).ok();
    }
    ExitCode::from(if error.is::<config::Error>() { 2 } else { 1 })
}

fn block_on(command: Command) -> Result<()> {
    crate::bodies::keep_heap_between_batches();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(execute(command));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Plan(args) => plan::plan(args),
        Command::Doctor(args) => doctor::doctor(args).await,
        Command::Status { sidecar, json } => status::status(&sidecar.load()?, json).await,
        Command::Drain(sidecar) => sidecar::drain(&sidecar.load()?).await,
        Command::Probe { address } => probe::probe(address).await,
        Command::Try(args) => try_once::try_once(args).await,
        Command::Skip { queue, id, sidecar } => sidecar::skip(&sidecar.load()?, &queue, id.as_deref()).await,
        Command::Pause(args) => pause::set_paused(&args, true).await,
        Command::Resume(args) => pause::set_paused(&args, false).await,
        Command::Dlq(command) => dlq::execute(command).await,
        Command::Console(args) => console::console(args).await,
        Command::Retries(command) => retries::execute(command).await,
        Command::RetryNow { moving, filters } => retries::retry_now(moving, &filters).await,
        Command::Release(args) => retries::release(args).await,
        Command::Schema => print(format_args!("{:#}\n", config::schema().as_value())),
        Command::Openapi => print(format_args!("{:#}\n", crate::server::description())),
        Command::Completions { shell } => completions::completions(shell, Cli::command()),
    }
}

fn start_logging() -> Result<()> {
    init_logs().map_err(|problem| config::Error::at("", problem).into())
}

/// A reader that stops early, like `head`, is no failure.
fn print(text: impl Display) -> Result<()> {
    match write!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
