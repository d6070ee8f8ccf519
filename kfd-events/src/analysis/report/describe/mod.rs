//! Turns the totals of a finished summary into the figures of a report.

pub(super) mod axis;
mod candidates;
mod causes;
pub(crate) mod charts;
pub(super) mod executions;
pub(super) mod incidents;
pub(super) mod job;
pub(super) mod process;
pub(crate) mod setup;
pub(super) mod source;
