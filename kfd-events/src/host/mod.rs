//! Looks up what the driver's lines leave out: whose they are, what caused them, and the counters of
//! the host and the driver.

pub(crate) mod adopted;
mod ambiguous_pids;
mod attribution;
mod cgroup;
pub(crate) mod elf;
mod host_process;
pub(crate) mod inspect;
pub(crate) mod kernel_log;
pub(crate) mod listing;
mod locked;
pub(crate) mod mappings;
pub(crate) mod observer;
mod page_counters;
pub(crate) mod probe;
pub(crate) mod process;
mod processes;
pub(crate) mod readings;
pub(crate) mod role;
mod sampler;
pub(crate) mod scope;
#[cfg(feature = "simulator")]
mod simulated;
pub(crate) mod stacks;
mod strangers;
