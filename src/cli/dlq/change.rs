//! `replay`, `purge` and `import`: each says what it will do, asks, and does it.
//!
//! Logging starts only after the asking, so that the log has what was done and no talk of connections.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::args::{Consent, Include, Which};
use super::look::grouped;
use super::render::{self, letters};
use super::session::{Place, Session, conclude, note};
use crate::bounded;
use crate::cli::{Failure, print, start_logging};
use crate::config;
use crate::ops::dlq::{Backup, DlqLock, Filter, Import, Job, JobHandle, JobKind, default_backup_path};
use crate::telemetry::printable;

pub(super) async fn replay(
    which: &Which,
    include: &Include,
    rate: NonZeroU32,
    body: Option<&Path>,
    consent: &Consent,
) -> Result<(), Failure> {
    let mut filter = Filter { include: include.origins(), ..checked_filter(which, consent)? };
    let read = |path: &Path| {
        bounded::read_body(path).map_err(|error| usage(&format!("--body {}: {error}", path.display())))
    };
    let body = body.map(read).transpose()?.map(Into::into);
    if body.is_some() {
        if filter.ids.len() > 1 {
            return Err(usage("--body replaces the body of one message; give one --id"));
        }
        filter.limit = Some(1);
    }
    Place::of(which)?
        .visit(async |desk, session| {
            let whither = format!("to {}", desk.replay_target().await?);
            let plan = |count| format!("{} {whither}, {rate} a second", letters(count));
            let Some(filter) = agree(desk, session, filter, consent, "Replay", plan).await? else {
                return Ok(());
            };
            carry_out(
                desk,
                session,
                &filter,
                consent,
                JobKind::Replay { rate, body },
                ["Replaying", "Replayed"],
                &whither,
            )
            .await
        })
        .await
}

pub(super) async fn purge(
    which: &Which,
    include: &Include,
    backup: Option<PathBuf>,
    consent: &Consent,
) -> Result<(), Failure> {
    let filter = Filter { include: include.origins(), ..checked_filter(which, consent)? };
    Place::of(which)?
        .visit(async |desk, session| {
            let path = backup.unwrap_or_else(|| default_backup_path(desk.source()));
            let plan = |count| format!("{} from {}, into {}", letters(count), desk.dlq(), path.display());
            let Some(filter) = agree(desk, session, filter, consent, "Purge", plan).await? else {
                return Ok(());
            };
            let backup = Backup::create(&path)?;
            let whither = format!("into {}", backup.path().display());
            carry_out(
                desk,
                session,
                &filter,
                consent,
                JobKind::Purge(&backup),
                ["Purging", "Purged"],
                &whither,
            )
            .await
        })
        .await
}

pub(super) async fn import(which: &Which, export: &Path, consent: &Consent) -> Result<(), Failure> {
    let (filter, place) = (checked_filter(which, consent)?, Place::of(which)?);
    let mut import = Import::check(export, place.queue.name(), &filter)?;
    let count = letters(import.chosen);
    if consent.dry_run || import.chosen == 0 {
        return print(format_args!("Would import {count}. Nothing was changed.\n"));
    }
    place
        .visit(async |desk, session| {
            if !consent.yes {
                session.confirm(format_args!("Import {count} into {}?", desk.dlq())).await?;
            }
            start_logging()?;
            let watch = JobHandle::default();
            let outcome = session.attend("Importing", &watch, import.run(desk, &watch)).await;
            print(format_args!("Imported {} into {}.\n", letters(watch.now().done), printable(desk.dlq())))?;
            conclude(outcome?, desk)
        })
        .await
}

fn usage(problem: &str) -> Failure {
    config::Error::at("", problem).into()
}

fn checked_filter(which: &Which, consent: &Consent) -> Result<Filter, Failure> {
    let filter = which.filters.filter();
    if filter.is_empty() && !which.filters.all {
        return Err(usage("say which messages: give a filter such as --id or --reason, or --all"));
    }
    if !consent.yes && !consent.dry_run && !io::stdin().is_terminal() {
        return Err(usage("there is no terminal to ask on; add --yes, or --dry-run to see what it would do"));
    }
    Ok(filter)
}

/// The filter to go ahead with, if any. It takes no more than the person was shown.
async fn agree(
    desk: &DlqLock,
    session: &mut Session,
    filter: Filter,
    consent: &Consent,
    verb: &str,
    plan: impl Fn(u64) -> String,
) -> Result<Option<Filter>, Failure> {
    if consent.yes && !consent.dry_run {
        return Ok(Some(filter));
    }
    let (tally, stats) = session.read(desk, &filter, JobKind::DryRun, grouped).await?;
    if let Some(stats) = stats.filter(|_| tally.done > 0) {
        print(render::groups(&stats, SystemTime::now()) + "\n")?;
    }
    conclude(tally, desk)?;
    if consent.dry_run {
        let (verb, plan) = (verb.to_lowercase(), printable(&plan(tally.done)));
        return print(format_args!("Would {verb} {plan}. Nothing was changed.\n")).map(|()| None);
    }
    if tally.done == 0 {
        note("No dead letter matches.");
        return Ok(None);
    }
    session.confirm(format_args!("{verb} {}?", plan(tally.done))).await?;
    Ok(Some(Filter { limit: Some(tally.done), ..filter }))
}

async fn carry_out(
    desk: &DlqLock,
    session: &mut Session,
    filter: &Filter,
    consent: &Consent,
    action: JobKind<'_>,
    [doing, did]: [&'static str; 2],
    whither: &str,
) -> Result<(), Failure> {
    start_logging()?;
    let watch = JobHandle::default();
    let job = Job { lock: desk, filter, kind: action, output: None, handle: &watch };
    let outcome = session.attend(doing, &watch, job.run()).await;
    match watch.now().done {
        0 => print(format_args!("{did} no dead letters.\n"))?,
        count => print(format_args!("{did} {} {}.\n", letters(count), printable(whither)))?,
    }
    let tally = outcome?;
    // The rehearsal has said what is left out.
    let as_agreed = !consent.yes && filter.limit == Some(tally.done);
    if as_agreed { Ok(()) } else { conclude(tally, desk) }
}
