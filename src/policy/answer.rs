//! How a call or a lease ended.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered(Reply),
    TimedOut,
    Broken,
    /// The app never saw the request.
    Unreachable,
    /// The app keeps the message for this long, and will say how it ends.
    Leased(Duration),
    LeaseExpired,
    Told(Decision),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    /// What the app asked for, whatever the status.
    pub action: Option<Action>,
    pub retry_after: Option<Duration>,
    /// A 2xx whose body fails `successWhen`, or has results that cannot be read.
    pub unsuccessful_body: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Retry,
    DeadLetter,
}

/// What the app said of one message, by its receipt or in the results of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Ack,
    /// With the delay that it asks for.
    Retry(Option<Duration>),
    DeadLetter,
    /// The results leave the message out.
    Missing,
}

impl Outcome {
    #[cfg(test)]
    pub fn status(status: u16) -> Self {
        Self::Answered(Reply { status, ..Reply::default() })
    }

    pub fn is_success(self) -> bool {
        matches!(
            self,
            Self::Told(Decision::Ack)
                | Self::Answered(Reply { status: 200..=299, action: None, unsuccessful_body: false, .. })
        )
    }

    /// The app saw the message, and did not or would not take it.
    pub fn is_failure(self) -> bool {
        !self.is_success() && !matches!(self, Self::Unreachable | Self::Leased(_))
    }

    /// The app spoke, whatever it said.
    pub fn is_answer(self) -> bool {
        matches!(self, Self::Answered(_) | Self::Leased(_) | Self::Told(_))
    }
}
