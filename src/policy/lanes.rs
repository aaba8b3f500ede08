//! Messages that were received and not yet started, and whose turn it is.

use std::collections::VecDeque;
use std::time::Instant;

use crate::message::{History, Lane};

/// What a waiting message needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Call,
    /// A call that carries no other message.
    CallUnbatched,
    /// A call with no other in flight.
    CallAlone,
    /// It was redelivered by the source queue, and goes to where deliveries are counted.
    Move,
}

impl Need {
    pub fn of(history: &History, redelivered_by_source: bool) -> Self {
        match (redelivered_by_source, history.isolated) {
            (true, _) => Self::Move,
            (false, true) => Self::CallAlone,
            (false, false) if history.unbatched => Self::CallUnbatched,
            (false, false) => Self::Call,
        }
    }
}

#[derive(Debug)]
pub(super) struct Waiting<T> {
    pub job: T,
    pub need: Need,
    pub since: Instant,
}

#[derive(Debug)]
pub(super) struct Lanes<T> {
    source: VecDeque<Waiting<T>>,
    due: VecDeque<Waiting<T>>,
    turn: Lane,
    /// The source lane spent its last turn on a move.
    moved: bool,
}

impl<T> Lanes<T> {
    pub fn new() -> Self {
        Self { source: VecDeque::new(), due: VecDeque::new(), turn: Lane::Source, moved: false }
    }

    fn lane(&mut self, lane: Lane) -> &mut VecDeque<Waiting<T>> {
        match lane {
            Lane::Source => &mut self.source,
            Lane::Due => &mut self.due,
        }
    }

    pub fn push(&mut self, lane: Lane, waiting: Waiting<T>) {
        // One that was put back is older than those that came during its call.
        let lane = self.lane(lane);
        lane.insert(lane.partition_point(|other| other.since <= waiting.since), waiting);
    }

    pub fn len(&self) -> usize {
        self.source.len() + self.due.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[cfg(test)]
    pub fn has(&mut self, lane: Lane) -> bool {
        !self.lane(lane).is_empty()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.source.front().into_iter().chain(self.due.front()).map(|head| head.since).min()
    }

    pub fn head(&self, lane: Lane) -> Option<(Lane, Need)> {
        let waiting = if lane == Lane::Source { &self.source } else { &self.due };
        waiting.front().map(|head| (lane, head.need))
    }

    /// The lane that goes next, and what its first message needs.
    pub fn next_up(&self, fresh_first: bool) -> Option<(Lane, Need)> {
        let (source, due) = (self.head(Lane::Source), self.head(Lane::Due));
        // Moves make no calls, so if they went first they would shovel a whole backlog at once.
        if self.turn == Lane::Source || (fresh_first && !self.moved) {
            source.or(due)
        } else {
            due.or(source)
        }
    }

    pub fn take_turn(&mut self, lane: Lane) -> Option<Waiting<T>> {
        let head = self.lane(lane).pop_front()?;
        self.moved = head.need == Need::Move;
        self.turn = lane.other();
        Some(head)
    }

    /// Whether a group would be full, or is cut short by a message that goes by itself.
    pub fn can_fill(&self, size: usize) -> bool {
        let goes_by_itself = |waiting: &Waiting<T>| waiting.need != Need::Call;
        let mut open =
            [&self.source, &self.due].into_iter().filter(|lane| !lane.front().is_some_and(goes_by_itself));
        open.clone().map(VecDeque::len).sum::<usize>() >= size
            || open.any(|lane| lane.iter().any(goes_by_itself))
    }

    /// Up to `size` messages that can share a call, from the lanes in turns.
    pub fn take_group(&mut self, size: usize, fresh_first: bool) -> Vec<T> {
        let next = || {
            let (first, _) = self.next_up(fresh_first)?;
            let lane = [first, first.other()]
                .into_iter()
                .find(|lane| self.head(*lane) == Some((*lane, Need::Call)))?;
            self.take_turn(lane).map(|head| head.job)
        };
        std::iter::from_fn(next).take(size).collect()
    }

    /// Retries first: they have waited longer.
    pub fn take_any(&mut self) -> Option<T> {
        self.due.pop_front().or_else(|| self.source.pop_front()).map(|head| head.job)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.source.retain(|waiting| keep(&waiting.job));
        self.due.retain(|waiting| keep(&waiting.job));
    }
}
