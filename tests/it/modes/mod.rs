//! What changes when a queue is batched, broadcast, leased, ordered or pulled.

mod batches;
mod broadcast;
mod leases;
mod ordered;
mod pull;
