//! Looks up what the driver's lines leave out: whose they are, what caused them, and the counters of
//! the host and the driver.

mod attribution;
mod cgroup;
pub(crate) mod clues;
pub(crate) mod family;
pub(crate) mod givers;
pub(crate) mod kernel_log;
mod known;
pub(crate) mod listing;
mod locked;
pub(crate) mod observer;
mod page_counters;
pub(crate) mod probe;
pub(crate) mod process;
pub(crate) mod readings;
mod roster;
mod sampler;
mod sharing;
#[cfg(feature = "simulator")]
mod simulated;
pub(crate) mod stacks;
