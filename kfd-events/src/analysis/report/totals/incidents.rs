//! An input's incidents. All of them are counted and feed the findings, and a bounded number is listed.

use std::collections::BTreeMap;

use enum_map::EnumMap;

use super::episodes::{EpisodeGroup, Episodes};
use crate::analysis::report::figures::GpuReport;
use crate::analysis::track::incidents::duplicates::{MergePolicy, merge_duplicates_into};
use crate::analysis::track::incidents::incident::{
    DeviceKey, Incident, IncidentCounts, IncidentKind, SAME_MOMENT_NS, may_be_equal, shift,
};
use crate::event::gpu::Gpu;
use crate::event::units::BootTime;

/// Of each kind. Beyond this, the first half and the latest half are listed.
const MAX_LISTED: u64 = 2048;
const MAX_DEVICES: usize = 1024;

#[derive(Debug, Clone, Default)]
struct DeviceCounts {
    incidents: IncidentCounts,
    /// The events or messages that told of them in this input.
    reports: IncidentCounts,
    /// The first and last moment of each kind.
    extents: EnumMap<IncidentKind, Option<(BootTime, BootTime)>>,
}

/// Either the throttling or all other incidents. Throttling can go on for days, and is kept apart so
/// that it neither breaks an episode nor keeps a crash from being matched with another input's.
#[derive(Debug, Clone, Default)]
struct IncidentList {
    listed: Vec<Incident>,
    listed_counts: IncidentCounts,
    unlisted: u64,
    devices: BTreeMap<DeviceKey, DeviceCounts>,
    episodes: Episodes,
    unowned_faults: u64,
    /// Incidents that are left out of the counts, because another input may have counted them.
    possible_duplicates: IncidentCounts,
}

impl IncidentList {
    fn device_of(&self, incident: &Incident) -> DeviceKey {
        let has_room =
            self.devices.len() < MAX_DEVICES || self.devices.contains_key(&incident.device());
        if has_room { incident.device() } else { (None, None) }
    }

    fn add_reports(&mut self, incident: &Incident) {
        self.devices.entry(self.device_of(incident)).or_default().reports[incident.kind()] +=
            incident.reports();
    }

    fn add(&mut self, incident: Incident) {
        let (device, kind) = (self.device_of(&incident), incident.kind());
        let counts = self.devices.entry(device).or_default();
        counts.incidents[kind] += 1;
        let (first, last) = counts.extents[kind].unwrap_or((incident.time, incident.last_time));
        counts.extents[kind] = Some((first.min(incident.time), last.max(incident.last_time)));
        self.unowned_faults += u64::from(kind == IncidentKind::VmFault && incident.pid.is_none());
        self.episodes.add(device, &incident);

        self.listed.push(incident);
        self.listed_counts[kind] += 1;
        if self.listed_counts[kind] >= 2 * MAX_LISTED {
            self.shorten_list();
        }
    }

    fn shorten_list(&mut self) {
        let mut places = IncidentCounts::default();
        let (counts, before) = (self.listed_counts, self.listed.len());
        self.listed.retain(|incident| {
            let kind = incident.kind();
            places[kind] += 1;
            places[kind] <= MAX_LISTED / 2 || counts[kind] - places[kind] < MAX_LISTED / 2
        });
        self.listed_counts = counts.map(|_, count| count.min(MAX_LISTED));
        self.unlisted += (before - self.listed.len()) as u64;
    }

    /// Counts again, after the list has been joined with another input's.
    fn recount(&mut self) {
        let Self { listed, mut devices, possible_duplicates, .. } = std::mem::take(self);
        devices.values_mut().for_each(|counts| {
            *counts = DeviceCounts { reports: counts.reports, ..DeviceCounts::default() }
        });
        *self = Self { devices, possible_duplicates, ..Self::default() };
        listed.into_iter().for_each(|incident| self.add(incident));
    }

    /// Whether the counts are those of the list.
    fn is_whole(&self) -> bool {
        self.unlisted == 0 && self.possible_duplicates.values().all(|&count| count == 0)
    }

    fn merge_duplicates_into(&mut self, other: &mut Self, shift_ns: i128, policy: MergePolicy) {
        if self.listed.is_empty() || other.listed.is_empty() {
            return;
        }
        if !(self.is_whole() && other.is_whole()) {
            return self.discount_possible_duplicates(other, shift_ns);
        }
        for moved in merge_duplicates_into(&mut self.listed, &mut other.listed, shift_ns, policy) {
            other.add_reports(&moved);
        }
        self.recount();
        other.recount();
    }

    /// Incidents that are not listed cannot be matched one by one. So wherever the two inputs
    /// overlap, as many as could be the same are taken to be, which makes the counts lower bounds.
    fn discount_possible_duplicates(&mut self, other: &Self, shift_ns: i128) {
        for (&(pci, _), counts) in &mut self.devices {
            for (_, theirs) in
                other.devices.iter().filter(|(device, _)| may_be_equal(device.0, pci))
            {
                for (kind, count) in &mut counts.incidents {
                    let Some((own, their)) = counts.extents[kind].zip(theirs.extents[kind]) else {
                        continue;
                    };
                    let (first, last) = (shift(own.0, shift_ns), shift(own.1, shift_ns));
                    if first <= their.1.plus(SAME_MOMENT_NS) && their.0 <= last.plus(SAME_MOMENT_NS)
                    {
                        let duplicates = theirs.incidents[kind].min(*count);
                        *count -= duplicates;
                        self.possible_duplicates[kind] += duplicates;
                    }
                }
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct IncidentTotals {
    crashes: IncidentList,
    throttles: IncidentList,
}

impl IncidentTotals {
    fn lists(&self) -> [&IncidentList; 2] {
        [&self.crashes, &self.throttles]
    }

    pub(super) fn add(&mut self, incident: &Incident) {
        let list = if incident.kind() == IncidentKind::Throttle {
            &mut self.throttles
        } else {
            &mut self.crashes
        };
        list.add_reports(incident);
        list.add(incident.clone());
    }

    /// Leaves the incidents that `other` has too to `other`, whose clock is `shift_ns` ahead.
    pub(crate) fn merge_duplicates_into(
        &mut self,
        other: &mut Self,
        shift_ns: i128,
        policy: MergePolicy,
    ) {
        self.crashes.merge_duplicates_into(&mut other.crashes, shift_ns, policy);
        self.throttles.merge_duplicates_into(&mut other.throttles, shift_ns, policy);
    }

    /// Cuts the lists to their final length, once no other input will be matched with them.
    pub(crate) fn shorten_lists(&mut self) {
        self.crashes.shorten_list();
        self.throttles.shorten_list();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lists().iter().all(|list| list.listed.is_empty())
    }

    /// The listed incidents in order. The times of a log of several boots do not rise, so each list
    /// keeps its own order.
    pub(crate) fn listed(&self) -> Vec<&Incident> {
        let (mut all, mut throttles) = (Vec::new(), self.throttles.listed.iter().peekable());
        for crash in &self.crashes.listed {
            all.extend(std::iter::from_fn(|| {
                throttles.next_if(|throttle| throttle.time <= crash.time)
            }));
            all.push(crash);
        }
        all.extend(throttles);
        all
    }

    pub(crate) fn unlisted(&self) -> u64 {
        self.crashes.unlisted + self.throttles.unlisted
    }

    /// The VM faults whose process could not be told.
    pub(crate) fn unowned_faults(&self) -> u64 {
        self.crashes.unowned_faults
    }

    pub(crate) fn possible_duplicates(&self) -> IncidentCounts {
        self.crashes
            .possible_duplicates
            .map(|kind, count| count + self.throttles.possible_duplicates[kind])
    }

    /// The episodes of each device, by the kind of incident that they are named for.
    pub(crate) fn episodes(&self) -> BTreeMap<(DeviceKey, IncidentKind), EpisodeGroup> {
        self.lists().into_iter().flat_map(|list| list.episodes.clone().into_groups()).collect()
    }

    /// One entry for each device that was watched or that told of something.
    pub(crate) fn reports(&self, watched: &[Gpu]) -> Vec<GpuReport> {
        use IncidentKind::{Reset, Throttle, VmFault};
        let mut gpus: BTreeMap<DeviceKey, GpuReport> = BTreeMap::new();
        for gpu in watched {
            gpus.entry((Some(gpu.pci), None)).or_default().gpu_id.get_or_insert(gpu.id);
        }
        for (device, counts) in self.lists().into_iter().flat_map(|list| &list.devices) {
            let gpu = gpus.entry(*device).or_default();
            gpu.incidents = gpu.incidents.map(|kind, count| count + counts.incidents[kind]);
            gpu.raw_throttles += counts.reports[Throttle];
            gpu.raw_vm_faults += counts.reports[VmFault];
            gpu.raw_resets += counts.reports[Reset];
        }
        let reports = gpus.into_iter().map(|((pci, gpu_id), gpu)| GpuReport {
            pci,
            gpu_id: gpu.gpu_id.or(gpu_id),
            throttles: gpu.incidents[Throttle],
            vm_faults: gpu.incidents[VmFault],
            resets: gpu.incidents[Reset],
            ..gpu
        });
        reports.collect()
    }
}
