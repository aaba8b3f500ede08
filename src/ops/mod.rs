//! The operator's work on a broker and on settings, for the commands and the console.

mod diagram;
pub mod dlq;
pub mod doctor;
pub mod plan;
pub mod retries;
mod words;
