//! Every decision Backstop makes. Nothing here does I/O or reads a clock.

mod answer;
mod brake;
mod calls;
mod demand;
mod dispatch;
mod intake;
mod keys;
mod lanes;
mod presence;
mod rule;
mod schedule;
mod verdict;

pub use answer::{Action, Decision, Outcome, Reply};
pub use calls::Ticket;
pub use demand::Requests;
pub use dispatch::{Condition, Dispatch, Limits, Loan, Place, Serving, Step};
pub use keys::{ANY_KEY, Key};
pub use lanes::Need;
pub use presence::DYING_TIME;
pub use rule::{Matcher, topic_matches};
pub use schedule::{Delay, Schedule, Wait};
pub use verdict::{Accepted, Circumstances, Failure, MAX_INTERRUPTIONS, Policy, Verdict};
