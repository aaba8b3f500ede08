//! The right to consume an ordered queue: an exclusive queue, since a quorum queue accepts two
//! "exclusive" consumers.
//!
//! It lives on the consuming connection. On any other, it could pass on while this replica still
//! held messages, and the next would start out of order.

use std::sync::Arc;

use lapin::options::QueueDeclareOptions;

use crate::broker::error::Error;
use crate::broker::topology::arguments;
use crate::broker::transport::Connection;
use crate::config::QueueType;

pub struct Lock {
    connection: Arc<Connection>,
    name: String,
}

impl Lock {
    /// Fails with [`Error::Locked`] if another connection has it.
    pub async fn take(connection: Arc<Connection>, name: String) -> Result<Self, Error> {
        let taken = connection
            .declare_queue(&name, QueueDeclareOptions::exclusive(), arguments(QueueType::Classic))
            .await;
        let lock = Self { connection, name };
        if matches!(taken, Err(Error::Unanswered(_))) {
            lock.force_release();
        }
        taken.map(|_| lock)
    }

    pub async fn release(self) {
        if self.connection.delete_queue(&self.name).await.is_err() {
            self.force_release();
        }
    }

    /// A lock with no consumer would stop every replica. It goes with its connection.
    fn force_release(&self) {
        self.connection.abort();
    }
}
