//! What is left of a stream for the report.

use std::collections::BTreeMap;

use super::bounded_union::AnyStopped;
use super::buckets::Buckets;
use super::charts::{MAX_CELLS, StreamStrips, thin};
use super::host::HostTotals;
use super::incidents::IncidentTotals;
use super::process::ProcessTotals;
use super::rows::OtherProcesses;
use crate::analysis::report::figures::{Bounce, BufferReport, RegionReport};
use crate::analysis::track::completeness::Completeness;
use crate::analysis::track::incidents::log_facts::LogFacts;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::window::Pauses;
use crate::event::units::BootTime;
use crate::recording::header::Header;
use crate::recording::wall_clock::WallClock;

/// However many inputs a report has, each may keep this many cells.
const FEWEST_CELLS: usize = 1024;
const MAX_PROCESSES: usize = 16;

/// For each name, how long the processes with that name were there, added up.
pub(crate) type Presence = BTreeMap<Vec<u8>, u64>;

/// When things happened in a stream as a whole.
#[derive(Debug, Clone, Default)]
pub(crate) struct StreamTimelines {
    pub(crate) stalled: Buckets,
    pub(crate) migrated: Buckets,
    pub(crate) faulted: Buckets,
    pub(crate) lost: Buckets,
    pub(crate) troubled: Buckets,
}

#[derive(Debug, Clone)]
pub(crate) struct FinishedSummary {
    // These come from the tracker.
    pub(crate) completeness: Completeness,
    pub(crate) wall_clock: WallClock,
    pub(crate) log: LogFacts,
    /// The first and last time in the stream, within the window.
    pub(crate) observed: Option<(BootTime, BootTime)>,
    pub(crate) pauses: Pauses,
    pub(crate) slept_ns: u64,
    /// How long a process that no line names may have been stopped, because of a gap.
    pub(crate) unnamed_possible_ns: u64,

    // These are the totals of its updates.
    pub(crate) file: Option<String>,
    pub(crate) remarks: Vec<String>,
    pub(crate) events: u64,
    pub(crate) processes: Vec<ProcessTotals>,
    pub(crate) rest: Option<OtherProcesses>,
    pub(crate) presence: Presence,
    pub(crate) incidents: IncidentTotals,
    pub(crate) host: HostTotals,
    pub(crate) bounces: BTreeMap<ProcessId, Vec<Bounce>>,
    pub(crate) forgot_ranges: bool,
    pub(crate) buffers: Vec<BufferReport>,
    pub(crate) regions: Vec<RegionReport>,
    /// Kept only for a stream that may be part of a job.
    pub(crate) any_stopped: Option<AnyStopped>,
    pub(crate) timelines: StreamTimelines,
    pub(crate) charting: Option<Box<StreamStrips>>,
}

impl FinishedSummary {
    pub(crate) fn header(&self) -> &Header {
        &self.completeness.header
    }

    /// How much of the time between two moments was observed. `None` leaves a side open.
    pub(crate) fn observed_ns(&self, start: Option<BootTime>, end: Option<BootTime>) -> u64 {
        let Some((first, last)) = self.observed else { return 0 };
        self.pauses.nanos_between(
            start.map_or(first, |start| start.max(first)),
            end.map_or(last, |end| end.min(last)),
        )
    }

    /// The places of the processes that are worth a chart. The worst in each way come first.
    pub(crate) fn charted_processes(&self) -> Vec<usize> {
        let rows = || self.processes.iter().enumerate().filter(|row| !row.1.tracks.is_empty());
        let bounced = |totals: &ProcessTotals| {
            let worst = self.bounces.get(&totals.id).and_then(|bounces| bounces.first());
            worst.map_or(0, |bounce| bounce.bytes_moved())
        };
        let figures: [&dyn Fn(&ProcessTotals) -> u64; 4] = [
            &ProcessTotals::stopped_ns,
            &ProcessTotals::longest_stall_ns,
            &bounced,
            &ProcessTotals::bytes_moved,
        ];
        let worst = figures.into_iter().filter_map(|figure| {
            rows().rev().filter(|row| figure(row.1) > 0).max_by_key(|row| figure(row.1))
        });
        let mut places = Vec::new();
        for (place, _) in worst.chain(rows()) {
            if places.len() < MAX_PROCESSES && !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// A report holds all its inputs at once, so each keeps less the more have come before it.
    pub(crate) fn thin_charts(&mut self, earlier_inputs: usize) {
        let charted = self.charting.as_ref().map(|_| self.charted_processes());
        let (Some(charted), Some(charting)) = (charted, &mut self.charting) else { return };
        for (place, totals) in self.processes.iter_mut().enumerate() {
            totals.tracks.retain(|_, _| charted.contains(&place));
        }
        let strips = (self.processes.iter_mut().flat_map(|totals| totals.tracks.values_mut()))
            .chain(charting.regions.0.values_mut())
            .chain([&mut charting.losses, &mut charting.gaps, &mut charting.sleeps]);
        thin(strips, (MAX_CELLS / (earlier_inputs + 1)).max(FEWEST_CELLS));
    }
}
