//! Turns a stream's device events and log messages into incidents, each of which counts once.

mod attribution;
pub(crate) mod duplicates;
mod events;
pub(crate) mod incident;
pub(crate) mod job_errors;
pub(crate) mod job_joins;
mod log;
pub(crate) mod log_facts;
mod log_failures;
mod log_resets;
mod message;
pub(crate) mod unexplained;

use std::sync::Arc;

use super::processes::id::ProcessId;
use crate::event::driver_event::Event;
use crate::event::gpu::PciAddress;
use crate::event::lane::Lane;
use crate::event::log::LogEntry;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::{BootTime, GpuId};
use crate::event::workload::Workload;
use crate::recording::header::Header;
use attribution::Attribution;
use duplicates::{MergePolicy, drop_repeated_excerpts, mark_duplicates, merge_duplicates_into};
use incident::{Incident, LONGEST_RESET_NS};
use log::LogIncidentBuilder;
use log_facts::LogFacts;
use message::Message;

/// Events wait this many at a time to be sorted, so that the order of lanes cannot matter.
const MAX_UNSORTED: usize = 4096;
/// With more incidents than this that could still grow, the older half is given out.
const MAX_RECENT: usize = 4096;

/// An incident as one event tells of it.
#[derive(Debug, Clone)]
struct Unsorted {
    incident: Incident,
    lane: Option<Lane>,
    process: ProcessId,
}

#[derive(Debug, Clone)]
pub(super) struct IncidentTracker {
    devices: Vec<(GpuId, PciAddress)>,
    unsorted: Vec<Unsorted>,
    /// The events' incidents that later ones can still add to, the oldest first.
    recent: Vec<Incident>,
    log: LogIncidentBuilder,
    attribution: Attribution,
}

impl IncidentTracker {
    pub(super) fn new(header: &Header) -> Self {
        let devices = header.coverage.gpus.iter().map(|gpu| (gpu.id, gpu.pci)).collect();
        Self {
            devices,
            unsorted: Vec::new(),
            recent: Vec::new(),
            log: LogIncidentBuilder::default(),
            attribution: Attribution::new(&header.coverage.gpus),
        }
    }

    pub(super) fn log_facts(&self) -> &LogFacts {
        &self.log.facts
    }

    pub(super) fn on_event(
        &mut self,
        event: &Event,
        time: BootTime,
        (process, workload): (ProcessId, Option<&Arc<Workload>>),
        is_in_window: bool,
    ) {
        let pci = self.devices.iter().find(|(id, _)| Some(*id) == event.gpu).map(|(_, pci)| *pci);
        if let Some(incident) = events::from_event(event, time, pci)
            && (is_in_window || incident.kind() == IncidentKind::Reset)
        {
            let incident = Incident {
                is_in_window,
                event_reports: is_in_window.into(),
                workload: workload.cloned(),
                ..incident
            };
            self.unsorted.push(Unsorted { incident, lane: event.line.lane(), process });
        }
    }

    pub(super) fn on_message(
        &mut self,
        entry: &LogEntry,
        time: BootTime,
        workload: Option<&Arc<Workload>>,
        is_in_window: bool,
    ) {
        self.log.on_message(&Message { entry, time, is_in_window, workload });
    }

    pub(super) fn is_full(&self) -> bool {
        self.unsorted.len() >= MAX_UNSORTED
            || self.recent.len().max(self.log.recent.len()) > MAX_RECENT
    }

    /// Merges the events that wait, and hands `begun` each new incident with its process. Call it
    /// before any incident is given out.
    pub(super) fn merge_events(&mut self, mut begun: impl FnMut(&Incident, ProcessId)) {
        self.unsorted.sort_by_key(|one| (one.incident.time, one.incident.gpu, one.lane));
        for Unsorted { incident, process, .. } in self.unsorted.drain(..) {
            if !events::merge_repeat(&mut self.recent, &incident) {
                if incident.is_in_window {
                    begun(&incident, process);
                }
                self.recent.push(incident);
            }
        }
    }

    /// Gives out the older half, if there are too many.
    pub(super) fn make_room(&mut self) -> Vec<Incident> {
        let (events, logged) = (&self.recent, &self.log.recent);
        let longer = if events.len() >= logged.len() { events } else { logged };
        if longer.len() <= MAX_RECENT {
            return Vec::new();
        }
        let (half, cutoff) = (longer.len() / 2, longer[longer.len() / 2].time);
        // The times of a log need not rise, so the longer list is cut by place.
        let counts = [events, logged]
            .map(|list| if list.len() == longer.len() { half } else { count_before(list, cutoff) });
        self.release(counts, cutoff)
    }

    /// Gives out the incidents that are too old for anything after `now` to add to.
    pub(super) fn settle(&mut self, now: BootTime) -> Vec<Incident> {
        let cutoff = now.minus(LONGEST_RESET_NS);
        self.release(
            [&self.recent, &self.log.recent].map(|list| count_before(list, cutoff)),
            cutoff,
        )
    }

    pub(super) fn finish(&mut self) -> Vec<Incident> {
        self.log.finish();
        self.release([self.recent.len(), self.log.recent.len()], BootTime::MAX)
    }

    /// Joins and gives out this many of the events' incidents and of the log's.
    fn release(&mut self, [for_events, of_log]: [usize; 2], cutoff: BootTime) -> Vec<Incident> {
        let mut released = take_oldest(&mut self.recent, for_events, cutoff);
        let mut logged = take_oldest(&mut self.log.recent, of_log, cutoff);
        drop_repeated_excerpts(&mut logged);
        // The two accounts of an incident can lie on either side of the cut.
        mark_duplicates(&mut logged, &mut self.recent);
        mark_duplicates(&mut self.log.recent, &mut released);
        merge_duplicates_into(&mut logged, &mut released, None, MergePolicy::All);
        self.attribution.apply(&mut released, &self.log.facts);
        released.retain(|incident| incident.is_in_window);
        released
    }
}

fn count_before(incidents: &[Incident], cutoff: BootTime) -> usize {
    incidents.iter().take_while(|incident| incident.last_time < cutoff).count()
}

/// A reset that may still end stays behind, so that its end is not counted as another reset.
fn take_oldest(incidents: &mut Vec<Incident>, count: usize, cutoff: BootTime) -> Vec<Incident> {
    let mut room = MAX_RECENT / 4;
    let is_taken = |incident: &mut Incident| {
        let stays =
            incident.is_open_reset() && cutoff < incident.time.plus(LONGEST_RESET_NS) && room > 0;
        room -= usize::from(stays);
        !stays
    };
    incidents.extract_if(..count, is_taken).collect()
}
