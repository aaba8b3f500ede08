//! The running process: its broker connection, ports, telemetry and shutdown.

mod broker_connection;
mod control_port;
mod logs;
mod memory;
mod pause;
mod shutdown;
mod traces;
