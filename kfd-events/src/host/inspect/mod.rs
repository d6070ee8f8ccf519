//! Looks at a job's GPU queues from outside, to tell whether their work advances.

pub(crate) mod address_space;
mod kernels;
pub(crate) mod look;
pub(super) mod process;
mod progress;
pub(crate) mod queues;
mod run_list;
pub(super) mod stream;
pub(crate) mod watcher;
