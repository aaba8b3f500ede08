//! What every `dlq` command does around its job: the lock, progress, signals and the closing notes.

use std::fmt::Display;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::args::Which;
use crate::cli::Failure;
use crate::cli::progress::ProgressLine;
use crate::config::{self, Queue};
use crate::message::DeadLetter;
use crate::ops::dlq::{self, DlqLock, Filter, Job, JobHandle, JobKind, Tally};
use crate::telemetry::printable;

/// Letters on their way to be printed.
const PRINT_QUEUE: usize = 8;

pub(super) type Letters<'a> = &'a mut dyn Iterator<Item = DeadLetter>;

pub(super) struct Place {
    broker: config::Broker,
    pub queue: Arc<Queue>,
    dlq: Option<String>,
}

impl Place {
    pub fn of(which: &Which) -> Result<Self, Failure> {
        let (broker, queue) = which.source.load_with_failures()?;
        Ok(Self { broker, queue: Arc::new(queue), dlq: which.dlq.clone() })
    }

    /// Does `work` under the lock.
    pub async fn visit<T>(
        &self,
        work: impl AsyncFnOnce(&DlqLock, &mut Session) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let desk = DlqLock::open(&self.broker, self.queue.clone(), self.dlq.clone()).await?;
        let done = async { work(&desk, &mut Session::new().map_err(Failure::from_display)?).await }.await;
        desk.close().await;
        done
    }
}

pub(super) struct Session {
    signals: [Signal; 3],
    /// Progress would run into the output, if both went to the terminal.
    pub shows_progress: bool,
}

impl Session {
    fn new() -> io::Result<Self> {
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { signals, shows_progress: true })
    }

    async fn signalled(&mut self) {
        select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    /// A first signal stops the work in good order, and a second abandons it.
    pub async fn attend(
        &mut self,
        label: &'static str,
        watch: &JobHandle,
        work: impl Future<Output = Result<Tally, dlq::Error>>,
    ) -> Result<Tally, Failure> {
        let (mut line, mut tallies, mut work) =
            (ProgressLine::new(label), watch.tally.subscribe(), pin!(work));
        let (shows_progress, mut signalled) = (self.shows_progress, false);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done?),
                Ok(()) = tallies.changed(), if shows_progress => line.show(watch.now().read, watch.now().total),
                () = self.signalled() => {
                    if std::mem::replace(&mut signalled, true) {
                        return Err(Failure::Failed("interrupted; the broker takes back what was held".to_owned()));
                    }
                    watch.stop();
                }
            }
        }
    }

    /// Gives the chosen letters to `reader` on a thread of its own, since output can block. The
    /// answer has no result if the output was closed early, as by `head`.
    pub async fn read<T: Send + 'static>(
        &mut self,
        desk: &DlqLock,
        filter: &Filter,
        action: JobKind<'_>,
        reader: impl FnOnce(Letters) -> io::Result<T> + Send + 'static,
    ) -> Result<(Tally, Option<T>), Failure> {
        let ((sender, mut letters), watch) = (mpsc::channel(PRINT_QUEUE), JobHandle::default());
        let reading = spawn_blocking(move || reader(&mut std::iter::from_fn(|| letters.blocking_recv())));
        let job = Job { lock: desk, filter, kind: action, output: Some(sender), handle: &watch };
        let tally = self.attend("Reading", &watch, job.run()).await?;
        match self.unless_signalled(reading).await?.map_err(Failure::from_display)? {
            Ok(read) => Ok((tally, Some(read))),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok((tally, None)),
            Err(error) => Err(Failure::Failed(format!("cannot write the output: {error}"))),
        }
    }

    pub async fn confirm(&mut self, question: impl Display) -> Result<(), Failure> {
        write!(io::stderr(), "{} [y/N] ", printable(&question.to_string())).ok();
        let answer = self.unless_signalled(spawn_blocking(|| io::stdin().lines().next())).await?;
        match answer.ok().flatten().and_then(Result::ok).map(|answer| answer.trim().to_lowercase()).as_deref()
        {
            Some("y" | "yes") => Ok(()),
            _ => Err(Failure::Failed("not confirmed; nothing was changed".to_owned())),
        }
    }

    async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            done = work => Ok(done),
            () = self.signalled() => Err(Failure::Failed("interrupted".to_owned())),
        }
    }
}

pub(super) fn note(text: impl Display) {
    writeln!(io::stderr(), "{}", printable(&text.to_string())).ok();
}

/// Says what the job left out. Being partial is a failure, unless a limit asked for it.
pub(super) fn conclude(tally: Tally, desk: &DlqLock) -> Result<(), Failure> {
    let Tally { total, read, foreign, spared, partial, .. } = tally;
    if foreign > 0 {
        note(format_args!("Left out {foreign} of other source queues, which share {}.", desk.dlq()));
    }
    if spared > 0 {
        let mend = "to take those too, add --include broker or --include unmarked";
        note(format_args!("Left out {spared} that Backstop did not dead-letter; {mend}."));
    }
    let Some(why) = partial else { return Ok(()) };
    note(format_args!("This is partial: {read} of {total} messages were read, as {why}."));
    if why == dlq::Partial::Limit { Ok(()) } else { Err(Failure::Logged) }
}
