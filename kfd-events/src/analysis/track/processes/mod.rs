//! Turns the pid in a line into a process. Pids are reused, and containers have their own.

pub(crate) mod id;
pub(crate) mod record;
pub(crate) mod table;
