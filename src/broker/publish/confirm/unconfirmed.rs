//! Puts the broker's answers in the order of the publishes. Queues answer at their own pace.

use std::collections::VecDeque;

pub(super) struct Unconfirmed {
    /// The number of the publish at the front.
    oldest: u64,
    /// Whether each is confirmed, once the broker has said.
    answers: VecDeque<Option<bool>>,
}

impl Unconfirmed {
    /// For a channel that has had `count` publishes.
    pub fn after(count: u64) -> Self {
        Self { oldest: count + 1, answers: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.answers.len()
    }

    pub fn push(&mut self) {
        self.answers.push_back(None);
    }

    /// The first answer for a publish stands.
    pub fn answer(&mut self, number: u64, multiple: bool, is_confirmed: bool) {
        let place = number.checked_sub(self.oldest).and_then(|place| usize::try_from(place).ok());
        let Some(place) = place.filter(|place| *place < self.len()) else { return };
        let covered = self.answers.range_mut(if multiple { 0 } else { place }..=place);
        covered.for_each(|answer| *answer = answer.or(Some(is_confirmed)));
    }

    pub fn awaits_oldest(&self) -> bool {
        self.answers.front() == Some(&None)
    }

    pub fn pop_is_confirmed(&mut self) -> bool {
        let answer = self.answers.pop_front();
        self.oldest += u64::from(answer.is_some());
        answer == Some(Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is known of publishes 11 to 15, as far as the first that has no answer.
    fn known(answers: &[(u64, bool, bool)]) -> Vec<bool> {
        let (mut unconfirmed, mut known) = (Unconfirmed::after(10), Vec::new());
        (0..5).for_each(|_| unconfirmed.push());
        for &(number, multiple, is_confirmed) in answers {
            unconfirmed.answer(number, multiple, is_confirmed);
            while unconfirmed.len() > 0 && !unconfirmed.awaits_oldest() {
                known.push(unconfirmed.pop_is_confirmed());
            }
        }
        known
    }

    #[test]
    fn an_answer_counts_only_for_the_publishes_that_it_names() {
        assert_eq!(known(&[(12, false, true), (10, true, true), (16, true, true)]), [false; 0]);
        assert_eq!(known(&[(12, false, true), (11, false, false)]), [false, true]);
        assert_eq!(
            known(&[(12, true, true), (13, false, true), (14, true, false)]),
            [true, true, true, false]
        );
    }

    #[test]
    fn a_confirm_of_many_does_not_undo_a_refusal_among_them() {
        assert_eq!(known(&[(13, false, false), (15, true, true)]), [true, true, false, true, true]);
    }
}
