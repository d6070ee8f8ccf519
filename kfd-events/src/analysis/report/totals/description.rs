//! What a report says about who a process is.

use std::sync::Arc;

use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::ProcessRecord;
use crate::analysis::track::processes::table::ProcessTable;
use crate::event::gpu::PciAddress;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};
use crate::event::workload::Workload;

#[derive(Debug, Clone, Default)]
pub(crate) struct ProcessDescription {
    pub(crate) name: Option<Text>,
    pub(crate) rank: Option<u32>,
    pub(crate) namespace_pid: Option<Pid>,
    pub(crate) workload: Option<Arc<Workload>>,
    pub(crate) stopped_on: Option<PciAddress>,
    /// It did not exist outside these two times.
    pub(crate) born: Option<BootTime>,
    pub(crate) exited: Option<BootTime>,
    /// When the driver told that it began and stopped using a GPU.
    pub(crate) attached: Option<BootTime>,
    pub(crate) detached: Option<BootTime>,
    /// For a shared number, the watched processes that had it.
    pub(crate) candidates: Vec<(ProcessId, Option<Text>)>,
    pub(crate) has_unwatched_candidates: bool,
    pub(crate) has_unknown_candidates: bool,
}

impl ProcessDescription {
    pub(super) fn new(record: &ProcessRecord, table: &ProcessTable) -> Self {
        let name_of = |id: ProcessId| table.record(id).and_then(|record| record.name.clone());
        let watched = record.candidates.iter().filter(|(_, is_watched)| *is_watched);
        let candidates: Vec<_> = watched.map(|&(id, _)| (id, name_of(id))).collect();
        Self {
            name: record.name.clone(),
            rank: record.rank(),
            namespace_pid: record.identity.as_ref().and_then(|identity| identity.namespace_pid),
            workload: record.workload().cloned(),
            stopped_on: record.stopped_on.get().copied(),
            born: record.born,
            exited: record.exit.map(|exit| exit.noticed),
            attached: record.attached,
            detached: record.detached,
            has_unwatched_candidates: candidates.len() < record.candidates.len(),
            has_unknown_candidates: record.has_unknown_candidates,
            candidates,
        }
    }
}
