//! What is left of a stream for the report.

use std::collections::BTreeMap;

use super::buckets::Buckets;
use super::charts::Charting;
use super::cover::AnyStopped;
use super::host::HostHistory;
use super::rows::Rest;
use super::totals::Totals;
use crate::analysis::blame::inference::Inference;
use crate::analysis::compare::conditions::Presence;
use crate::analysis::processes::ProcessId;
use crate::analysis::report::buffers::BufferReport;
use crate::analysis::report::devices::DeviceLog;
use crate::analysis::report::figures::{Bounce, RegionReport};
use crate::analysis::stories::book::Background;
use crate::analysis::trust::Trust;
use crate::event::cause::StackGap;
use crate::event::header::Header;
use crate::event::units::BootTime;
use crate::event::wall_clock::WallClock;

#[derive(Debug, Clone, Default)]
pub(crate) struct Digest {
    pub(crate) trust: Trust,
    pub(crate) file: Option<String>,
    pub(crate) remarks: Vec<String>,
    pub(crate) events: u64,
    /// The first and last time in the stream, within the window.
    pub(crate) observed: Option<(BootTime, BootTime)>,
    pub(crate) slept_ns: u64,
    /// How long a process that no line names may have been stopped, because of a gap.
    pub(crate) unnamed_possible_ns: u64,
    pub(crate) forgot_stalls: bool,
    pub(crate) host: HostHistory,
    pub(crate) inference: Inference,
    /// Whether the stream tells of single stalls, by stacks or by clues.
    pub(crate) follows_causes: bool,
    pub(crate) stack_gap: Option<StackGap>,
    pub(crate) wall_clock: WallClock,
    pub(crate) devices: DeviceLog,
    pub(crate) log: Background,
    pub(crate) processes: Vec<Totals>,
    pub(crate) rest: Option<Rest>,
    pub(crate) presence: Presence,
    pub(crate) bounces: BTreeMap<ProcessId, Vec<Bounce>>,
    pub(crate) forgot_ranges: bool,
    pub(crate) buffers: Vec<BufferReport>,
    pub(crate) regions: Vec<RegionReport>,
    /// Kept only for a stream that may be part of a job.
    pub(crate) any_stopped: Option<AnyStopped>,
    pub(crate) stalled: Buckets,
    pub(crate) migrated: Buckets,
    pub(crate) faulted: Buckets,
    pub(crate) lost: Buckets,
    pub(crate) troubled: Buckets,
    pub(crate) charting: Option<Box<Charting>>,
}

impl Digest {
    pub(crate) fn header(&self) -> &Header {
        &self.trust.header
    }
}
