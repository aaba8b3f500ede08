//! Publishes, each with a confirm: a queue's copies, an operator's batches, and the app's messages.

mod bulk;
mod confirm;
mod content;
mod copier;
mod groups;
mod publisher;
mod replier;
mod size_limit;

pub use bulk::{BulkPublisher, Pipeline};
pub use confirm::Confirmed;
pub(super) use confirm::InFlight;
pub(super) use content::Publishable;
pub use copier::Copier;
pub use publisher::{PublishError, PublishRefusal, Publisher};
pub use replier::Replier;
