//! The broker's `max_message_size`, which only a refusal shows. Each refusal costs a channel and the
//! sending of a whole body, so copies that are too large take turns to find out whether it was raised.

use std::time::{Duration, Instant};

const TRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SizeLimit {
    /// The limit in bytes, and when a larger body may next be sent.
    known: Option<(usize, Instant)>,
    largest_confirmed: usize,
}

impl SizeLimit {
    /// Fails with the limit.
    pub fn admit(&mut self, size: usize, now: Instant) -> Result<(), usize> {
        match &mut self.known {
            Some((limit, try_at)) if size > *limit && now < *try_at => return Err(*limit),
            Some((limit, try_at)) if size > *limit => *try_at = now + TRY_EVERY,
            _ => {}
        }
        Ok(())
    }

    /// Whether a body as large has been confirmed.
    pub fn is_known_to_fit(&self, size: usize) -> bool {
        size <= self.largest_confirmed
    }

    pub fn confirmed(&mut self, size: usize) {
        self.largest_confirmed = self.largest_confirmed.max(size);
        self.known.take_if(|(limit, _)| size > *limit);
    }

    /// Returns whether the size was the reason, as in "message size 9 is larger than configured max size 8".
    pub fn refused(&mut self, why: &str, now: Instant) -> bool {
        let sizes = why.split_once("PRECONDITION_FAILED - message size");
        let limit = sizes.and_then(|(_, sizes)| sizes.rsplit(' ').next()?.parse().ok());
        self.known = limit.map(|limit| (limit, now + TRY_EVERY)).or(self.known);
        self.largest_confirmed = self.largest_confirmed.min(limit.unwrap_or(usize::MAX));
        limit.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_large_copy_a_second_is_sent_until_one_is_confirmed() {
        let (mut limit, start) = (SizeLimit::default(), Instant::now());
        assert!(!limit.refused("ACCESS_REFUSED - 8", start));
        assert!(
            limit.refused("PRECONDITION_FAILED - message size 9 is larger than configured max size 8", start)
        );
        assert_eq!([8, 9].map(|size| limit.admit(size, start)), [Ok(()), Err(8)]);
        let later = start + TRY_EVERY;
        limit.confirmed(8);
        assert_eq!([9, 9].map(|size| limit.admit(size, later)), [Ok(()), Err(8)]);
        limit.confirmed(9);
        assert_eq!(limit.admit(9, later), Ok(()));
    }

    #[test]
    fn a_size_is_known_to_fit_once_it_is_confirmed_and_until_the_limit_is_lowered() {
        let mut limit = SizeLimit::default();
        [20, 10].into_iter().for_each(|size| limit.confirmed(size));
        assert_eq!([20, 21].map(|size| limit.is_known_to_fit(size)), [true, false]);
        limit.refused(
            "PRECONDITION_FAILED - message size 9 is larger than configured max size 8",
            Instant::now(),
        );
        assert_eq!([8, 9].map(|size| limit.is_known_to_fit(size)), [true, false]);
    }
}
