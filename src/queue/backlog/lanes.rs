//! The backlog of an unordered queue: the source queue and the due queue alternate.

use std::time::Instant;

use super::{Need, Startable, Waiting};
use crate::message::Lane;

#[derive(Default)]
pub(super) struct Lanes {
    source: Startable,
    due: Startable,
    pub last_started: Option<Waiting>,
}

impl Lanes {
    pub fn lane(&mut self, lane: Lane) -> &mut Startable {
        match lane {
            Lane::Source => &mut self.source,
            Lane::Due => &mut self.due,
        }
    }

    pub fn heads(&self, new_first: bool, now: Instant) -> [Option<Waiting>; 2] {
        let (source, due) = (self.source.ready(now).next(), self.due.ready(now).next());
        // Moves make no calls, so if they kept going first they would move a whole backlog at once.
        let source_first = self
            .last_started
            .is_none_or(|last| last.lane == Lane::Due || (new_first && last.need != Need::Move));
        if source_first { [source, due] } else { [due, source] }
    }

    /// A message that must go by itself ends a group early, unless it is the first of its lane.
    pub fn can_fill(&self, size: usize, now: Instant) -> bool {
        let open = |lane: &&Startable| lane.ready(now).next().is_some_and(|head| head.need == Need::Call);
        let ready = [&self.source, &self.due].into_iter().filter(open).flat_map(|lane| lane.ready(now));
        ready.zip(1..).any(|(waiting, count)| count >= size || waiting.need != Need::Call)
    }

    pub fn timers(&self) -> [Option<Instant>; 2] {
        [self.source.first_ready_at(), self.due.first_ready_at()]
    }
}
