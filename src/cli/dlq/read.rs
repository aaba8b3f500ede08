//! `stats`, `list`, `show` and `export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::args::Selection;
use super::render;
use super::terminal::{DeadLetters, Dlq, Terminal, note, report_omissions};
use crate::cli::print;
use crate::cli::table::TextTable;
use crate::ops::dlq::{DlqLock, Filter, Groups, JobKind, Stats, Tally};

const PAGE: u64 = 50;

pub(super) fn grouped(messages: DeadLetters) -> io::Result<Stats> {
    let mut groups = Groups::default();
    for dead in messages {
        groups.add(&dead);
    }
    Ok(groups.stats())
}

pub(super) async fn stats(selection: &Selection, json: bool) -> Result<()> {
    Dlq::of(selection)?
        .with_lock(async |lock, terminal| {
            let (tally, stats) =
                terminal.read(lock, &selection.filters.filter(), JobKind::Read, grouped).await?;
            let Some(stats) = stats else { return Ok(()) };
            if json {
                let Tally { total, read, done, foreign, partial, .. } = tally;
                print(render::json_line(&json!({
                    "queue": lock.source(), "deadLetterQueue": lock.dlq(), "depth": total, "read": read,
                    "count": done, "foreign": foreign, "partial": partial,
                    "groups": stats.groups, "ungrouped": stats.ungrouped,
                })))?;
            } else {
                print(render::stats(&stats, lock.dlq(), SystemTime::now()))?;
            }
            report_omissions(tally, lock)
        })
        .await
}

pub(super) async fn list(selection: &Selection, json: bool) -> Result<()> {
    let mut filter = selection.filters.filter();
    filter.limit = filter.limit.or((!selection.filters.all).then_some(PAGE));
    if json {
        return export(selection, filter).await.map(drop);
    }
    let pages = move |messages: DeadLetters, _: &str| {
        let (mut table, now) = (TextTable::new(&render::LIST_TITLES), SystemTime::now());
        let mut rows = messages.map(|dead| render::list_row(&dead, now)).fuse();
        loop {
            let page: Vec<_> = rows.by_ref().take(PAGE as usize).collect();
            if page.is_empty() {
                return Ok(());
            }
            io::stdout().write_all(table.page(page).as_bytes())?;
        }
    };
    if stream(selection, &filter, pages).await?.done == 0 {
        note(if selection.filters.filter().is_empty() {
            "There are no dead letters."
        } else {
            "No dead letter matches."
        });
    }
    Ok(())
}

pub(super) async fn show(selection: &Selection, id: String, json: bool) -> Result<()> {
    let filter = Filter { ids: vec![id.clone()], ..selection.filters.filter() };
    let each = |messages: DeadLetters, queue: &str| {
        messages.enumerate().try_for_each(|(index, dead)| {
            let gap = if index == 0 { "" } else { "\n" };
            write!(io::stdout(), "{gap}{}", render::in_full(&dead, queue, SystemTime::now()))
        })
    };
    let tally =
        if json { export(selection, filter).await? } else { stream(selection, &filter, each).await? };
    if tally.done == 0 { Err(anyhow!("no dead letter has the id {id}")) } else { Ok(()) }
}

pub(super) async fn export(selection: &Selection, filter: Filter) -> Result<Tally> {
    let lines = move |messages: DeadLetters, queue: &str| {
        let mut out = BufWriter::new(io::stdout().lock());
        for dead in messages {
            out.write_all(render::json_line(&dead.to_json(queue)).as_bytes())?;
        }
        out.flush()
    };
    stream(selection, &filter, lines).await
}

/// `printer` also gets the name of the source queue.
async fn stream(
    selection: &Selection,
    filter: &Filter,
    printer: impl FnOnce(DeadLetters, &str) -> io::Result<()> + Send + 'static,
) -> Result<Tally> {
    let limit = filter.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let read = async |lock: &DlqLock, terminal: &mut Terminal| {
        terminal.shows_progress = !io::stdout().is_terminal();
        let queue = lock.source().to_owned();
        let print = move |messages: DeadLetters| printer(&mut messages.take(limit), &queue);
        match terminal.read(lock, filter, JobKind::Read, print).await? {
            (tally, Some(())) => report_omissions(tally, lock).map(|()| tally),
            (tally, None) => Ok(tally),
        }
    };
    Dlq::of(selection)?.with_lock(read).await
}
