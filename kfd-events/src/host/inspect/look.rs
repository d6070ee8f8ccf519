//! One look at all of a process's queues.

#![allow(missing_docs, reason = "this is public only for the tests and the fuzzer")]

use crate::event::progress::{QueueHead, Unreadable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueReading {
    /// It tells this queue from the process's others.
    pub address: u64,
    /// How many packets the GPU has taken from it.
    pub read_index: u64,
    pub head: QueueHead,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Look {
    pub(crate) queues: Vec<QueueReading>,
    /// Whether the process has more queues than these.
    pub(crate) lacks_some: bool,
}

/// A process's queues. Any call may block.
pub(crate) trait Queues: Send {
    fn look(&mut self) -> Result<Look, Unreadable>;

    /// Whether the driver lets these queues run, if that can be seen.
    fn are_on_run_list(&self, _queues: &[QueueReading]) -> Option<bool> {
        None
    }
}
