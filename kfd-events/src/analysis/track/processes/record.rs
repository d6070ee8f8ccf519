//! One process's entry in the table.

use std::sync::Arc;

use super::id::ProcessId;
use crate::analysis::collections::Common;
use crate::event::gpu::PciAddress;
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, SECOND_NS};
use crate::event::workload::Workload;

/// An address space can be torn down a moment after its process, so a line can follow the exit.
pub(crate) const TEARDOWN_NS: u64 = SECOND_NS;

/// A process left the GPU between two moments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExitInterval {
    pub noticed: BootTime,
    pub last_seen: BootTime,
}

/// What is known of one process.
#[derive(Debug, Clone, Default)]
pub struct ProcessRecord {
    pub(crate) name: Option<Text>,
    /// A thread's name from an event stands in until the process's own is known.
    pub(super) is_thread_name: bool,
    pub identity: Option<Identity>,
    pub(super) workload: Option<Arc<Workload>>,
    /// No line of this process is stamped earlier.
    pub born: Option<BootTime>,
    /// When the driver first told of its start, and last of its end.
    pub(crate) attached: Option<BootTime>,
    pub(crate) detached: Option<BootTime>,
    pub exit: Option<ExitInterval>,
    /// For a shared number, each process that has had it and whether that one is watched.
    pub(crate) candidates: Vec<(ProcessId, bool)>,
    pub(crate) has_unknown_candidates: bool,
    pub(super) previous: Option<ProcessId>,
    pub(super) last_seen_running: Option<BootTime>,
    /// Whether a note or a thread's event has told of it. Other lines give only its number.
    pub(crate) is_described: bool,
    /// Whether the stream has shown that it uses a GPU.
    pub(super) is_active: bool,
    pub(super) last_mentioned: Option<BootTime>,
    /// The devices that have told of its evictions, which are all that it may use.
    pub(crate) stopped_on: Common<PciAddress>,
}

impl ProcessRecord {
    /// Its name, unless only a thread's is known.
    pub fn own_name(&self) -> Option<&Text> {
        self.name.as_ref().filter(|_| !self.is_thread_name)
    }

    pub fn rank(&self) -> Option<u32> {
        self.identity.as_ref()?.rank
    }

    pub fn workload(&self) -> Option<&Arc<Workload>> {
        self.workload.as_ref()
    }

    pub(super) fn exit_interval(&mut self, noticed: BootTime) -> ExitInterval {
        let last_seen = self.last_seen_running.take().map_or(noticed, |seen| seen.min(noticed));
        ExitInterval { noticed, last_seen }
    }

    pub(super) fn last_possible_line(&self) -> BootTime {
        self.exit.map_or(BootTime::MAX, |exit| exit.noticed.plus(TEARDOWN_NS))
    }

    pub(super) fn is_over_at(&self, time: BootTime) -> bool {
        time > self.last_possible_line()
    }
}
