//! The commands, other than `run` and `dlq`.

mod command_line;
mod doctor;
mod doctor_routing;
mod moving_retries;
mod plan;
