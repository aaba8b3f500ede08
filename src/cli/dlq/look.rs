//! `stats`, `list`, `show` and `export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::SystemTime;

use serde_json::json;

use super::PAGE;
use super::args::Which;
use super::render::{self, Table};
use super::session::{Letters, Place, conclude, note};
use crate::cli::{Failure, print};
use crate::ops::dlq::{Filter, Groups, JobKind, Stats, Tally};

pub(super) fn grouped(letters: Letters) -> io::Result<Stats> {
    let mut groups = Groups::default();
    for letter in letters {
        groups.add(&letter);
    }
    Ok(groups.stats())
}

pub(super) async fn stats(which: &Which, json: bool) -> Result<(), Failure> {
    let place = Place::of(which)?;
    place
        .visit(async |desk, session| {
            let (tally, stats) = session.read(desk, &which.filters.filter(), JobKind::Read, grouped).await?;
            let Some(stats) = stats else { return Ok(()) };
            if json {
                let Tally { total, read, done, foreign, partial, .. } = tally;
                print(render::json_line(&json!({
                    "queue": desk.source(), "deadLetterQueue": desk.dlq(), "depth": total, "read": read,
                    "count": done, "foreign": foreign, "partial": partial,
                    "groups": stats.groups, "ungrouped": stats.ungrouped,
                })))?;
            } else {
                print(render::stats(&stats, desk.dlq(), SystemTime::now()))?;
            }
            conclude(tally, desk)
        })
        .await
}

pub(super) async fn list(which: &Which, filter: Filter) -> Result<(), Failure> {
    let limit = filter.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let pages = move |letters: Letters, _: &str| {
        let (mut table, now) = (Table::new(&render::LETTER_TITLES), SystemTime::now());
        let mut rows = letters.take(limit).map(|letter| render::letter_row(&letter, now)).fuse();
        loop {
            let page: Vec<_> = rows.by_ref().take(PAGE as usize).collect();
            if page.is_empty() {
                return Ok(());
            }
            io::stdout().write_all(table.page(page).as_bytes())?;
        }
    };
    if stream(which, &filter, pages).await?.done == 0 {
        note(if which.filters.filter().is_empty() {
            "There are no dead letters."
        } else {
            "No dead letter matches."
        });
    }
    Ok(())
}

pub(super) async fn show(which: &Which, id: String, json: bool) -> Result<(), Failure> {
    let filter = Filter { ids: vec![id.clone()], ..which.filters.filter() };
    let each = |letters: Letters, queue: &str| {
        letters.enumerate().try_for_each(|(index, letter)| {
            let gap = if index == 0 { "" } else { "\n" };
            write!(io::stdout(), "{gap}{}", render::letter(&letter, queue, SystemTime::now()))
        })
    };
    let tally = if json { export(which, filter).await? } else { stream(which, &filter, each).await? };
    if tally.done == 0 { Err(Failure::Failed(format!("no dead letter has the id {id}"))) } else { Ok(()) }
}

pub(super) async fn export(which: &Which, filter: Filter) -> Result<Tally, Failure> {
    let limit = filter.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let lines = move |letters: Letters, queue: &str| {
        let mut out = BufWriter::new(io::stdout().lock());
        for letter in letters.take(limit) {
            out.write_all(render::json_line(&letter.to_json(queue)).as_bytes())?;
        }
        out.flush()
    };
    stream(which, &filter, lines).await
}

/// `printer` also gets the name of the source queue.
async fn stream(
    which: &Which,
    filter: &Filter,
    printer: impl FnOnce(Letters, &str) -> io::Result<()> + Send + 'static,
) -> Result<Tally, Failure> {
    let place = Place::of(which)?;
    let queue = place.queue.clone();
    place
        .visit(async |desk, session| {
            session.shows_progress = !io::stdout().is_terminal();
            match session
                .read(desk, filter, JobKind::Read, move |letters| printer(letters, queue.name()))
                .await?
            {
                (tally, Some(())) => conclude(tally, desk).map(|()| tally),
                (tally, None) => Ok(tally),
            }
        })
        .await
}
