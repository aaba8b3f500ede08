//! Metrics, logs, traces and the status report.

mod events;
mod logs;
mod metrics;
mod publishes;
mod status;
mod trace;

pub use events::{Cause, Load, QueueEvents};
pub use logs::{init_logs, printable};
pub use metrics::Metrics;
pub use publishes::PublishCounts;
pub use status::{BrokerStatus, Depths, HoldupStatus, PublishingStatus, QueueStatus, State, Status};
pub use trace::{Ending, Span, Tracer};
