//! An input's incidents. All of them are counted and feed the findings, and a bounded number is listed.

use std::collections::BTreeMap;

use enum_map::EnumMap;

use super::diagnosis::Diagnosis;
use super::episodes::{EpisodeGroup, Episodes};
use super::fitness::DeviceFitness;
use crate::analysis::report::figures::GpuReport;
use crate::analysis::track::incidents::duplicates::{MergePolicy, SameBoot, merge_duplicates_into};
use crate::analysis::track::incidents::incident::{
    DeviceKey, Incident, IncidentCounts, SAME_MOMENT_NS, may_be_equal, shift,
};
use crate::analysis::track::incidents::job_joins::{
    InputHosts, can_explain, join_with_kernels, merge_copy,
};
use crate::event::gpu::Gpu;
use crate::event::log::boot::Boot;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::BootTime;

/// Of each kind. Beyond this, the first half and the latest half are listed.
const MAX_LISTED: u64 = 2048;
const MAX_DEVICES: usize = 8192;

#[derive(Debug, Clone, Default)]
struct DeviceCounts {
    incidents: IncidentCounts,
    /// The events or messages that told of them in this input.
    reports: IncidentCounts,
    /// The first and last moment of each kind.
    extents: EnumMap<IncidentKind, Option<(BootTime, BootTime)>>,
}

/// Either the crashes, the job's errors, or what stands aside. Throttling can go on for days, and is kept
/// apart so that it neither breaks an episode nor keeps a crash from being matched with another input's.
#[derive(Debug, Clone, Default)]
struct IncidentList {
    listed: Vec<Incident>,
    listed_counts: IncidentCounts,
    unlisted: u64,
    devices: BTreeMap<DeviceKey, DeviceCounts>,
    episodes: Episodes,
    fitness: DeviceFitness,
    unowned_faults: u64,
    /// Incidents that are left out of the counts, because another input may have counted them.
    possible_duplicates: IncidentCounts,
}

impl IncidentList {
    fn device_of(&self, incident: &Incident) -> DeviceKey {
        let has_room =
            self.devices.len() < MAX_DEVICES || self.devices.contains_key(&incident.device());
        if has_room { incident.device() } else { DeviceKey::default() }
    }

    fn add_reports(&mut self, incident: &Incident) {
        self.devices.entry(self.device_of(incident)).or_default().reports[incident.kind()] +=
            incident.reports();
    }

    fn add(&mut self, incident: Incident) {
        let (device, kind) = (self.device_of(&incident), incident.kind());
        let counts = self.devices.entry(device.clone()).or_default();
        counts.incidents[kind] += 1;
        let (first, last) = counts.extents[kind].unwrap_or((incident.time, incident.last_time));
        counts.extents[kind] = Some((first.min(incident.time), last.max(incident.last_time)));
        self.unowned_faults += u64::from(kind == IncidentKind::VmFault && incident.pid.is_none());
        self.fitness.add(device.clone(), &incident);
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

    fn merge_duplicates_into(&mut self, other: &mut Self, same: &SameBoot, policy: MergePolicy) {
        if self.listed.is_empty() || other.listed.is_empty() {
            return;
        }
        if !(self.is_whole() && other.is_whole()) {
            return self.discount_possible_duplicates(other, same.shift_ns.unwrap_or(0));
        }
        for moved in merge_duplicates_into(&mut self.listed, &mut other.listed, Some(same), policy)
        {
            other.add_reports(&moved);
        }
        self.recount();
        other.recount();
    }

    /// Incidents that are not listed cannot be matched one by one. So wherever the two inputs
    /// overlap, as many as could be the same are taken to be, which makes the counts lower bounds.
    fn discount_possible_duplicates(&mut self, other: &Self, shift_ns: i128) {
        for (key, counts) in &mut self.devices {
            for (_, theirs) in
                other.devices.iter().filter(|(device, _)| may_be_equal(device.pci, key.pci))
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
    asides: IncidentList,
    jobs: IncidentList,
    /// Incidents that are counted, although another input has some like them and may be of the same boot.
    pub(crate) look_alikes: IncidentCounts,
    /// Whether another input has an incident that would explain a job's error, but nothing ties the two.
    pub(crate) has_untied_cause: bool,
}

impl IncidentTotals {
    fn lists(&self) -> [&IncidentList; 3] {
        [&self.crashes, &self.asides, &self.jobs]
    }

    pub(super) fn add(&mut self, incident: &Incident) {
        let list = match incident.job_errors() {
            Some(_) => &mut self.jobs,
            None if incident.stands_aside() => &mut self.asides,
            None => &mut self.crashes,
        };
        list.add_reports(incident);
        list.add(incident.clone());
    }

    /// Leaves the incidents that `other` has too to `other`.
    pub(crate) fn merge_duplicates_into(
        &mut self,
        other: &mut Self,
        same: &SameBoot,
        policy: MergePolicy,
    ) {
        self.crashes.merge_duplicates_into(&mut other.crashes, same, policy);
        self.asides.merge_duplicates_into(&mut other.asides, same, policy);
    }

    /// Leaves the job's errors to `other` where it has their cause, or another rank's copy. `shift_ns` is how
    /// far its clock is ahead, if that is known.
    pub(crate) fn merge_job_errors_into(
        &mut self,
        other: &mut Self,
        hosts: InputHosts<'_>,
        shift_ns: Option<i128>,
    ) {
        if self.jobs.listed.is_empty()
            || !(self.jobs.is_whole() && other.jobs.is_whole() && other.crashes.is_whole())
        {
            return;
        }
        let before = self.jobs.listed.len();
        self.jobs.listed.retain(|job| {
            !(join_with_kernels(job, &mut other.crashes.listed, hosts, shift_ns)
                || other.jobs.listed.iter_mut().any(|earlier| merge_copy(earlier, job, shift_ns)))
        });
        if self.jobs.listed.len() < before {
            self.jobs.devices.clear();
            self.jobs.recount();
            self.jobs.listed.clone().iter().for_each(|job| self.jobs.add_reports(job));
            other.jobs.recount();
            other.crashes.recount();
        }
    }

    /// Whether `other` has an incident of a kind that would explain one of the job's errors.
    pub(crate) fn may_be_explained_by(&self, other: &Self, hosts: InputHosts<'_>) -> bool {
        let mut jobs = self.jobs.listed.iter().take(MAX_LISTED as usize / 64);
        jobs.any(|job| other.crashes.listed.iter().any(|kernels| can_explain(kernels, job, hosts)))
    }

    /// The listed incidents that the kernel told of, by boot.
    pub(crate) fn by_boot(&self) -> BTreeMap<&Boot, Vec<&Incident>> {
        let mut boots: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.crashes
            .listed
            .iter()
            .chain(&self.asides.listed)
            .for_each(|incident| boots.entry(&incident.boot).or_default().push(incident));
        boots
    }

    /// Cuts the lists to their final length, once no other input will be matched with them.
    pub(crate) fn shorten_lists(&mut self) {
        [&mut self.crashes, &mut self.asides, &mut self.jobs]
            .into_iter()
            .for_each(IncidentList::shorten_list);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lists().iter().all(|list| list.listed.is_empty())
    }

    /// The listed incidents in order. The times of a log of several boots do not rise, so each list
    /// keeps its own order.
    pub(crate) fn listed(&self) -> Vec<&Incident> {
        self.lists().into_iter().fold(Vec::new(), |earlier: Vec<&Incident>, list| {
            let (mut all, mut others) = (Vec::new(), list.listed.iter().peekable());
            for incident in earlier {
                let is_before = |other: &&Incident| other.time <= incident.time;
                all.extend(std::iter::from_fn(|| others.next_if(is_before)));
                all.push(incident);
            }
            all.extend(others);
            all
        })
    }

    pub(crate) fn unlisted(&self) -> u64 {
        self.lists().iter().map(|list| list.unlisted).sum()
    }

    /// The VM faults whose process could not be told.
    pub(crate) fn unowned_faults(&self) -> u64 {
        self.crashes.unowned_faults
    }

    pub(crate) fn possible_duplicates(&self) -> IncidentCounts {
        self.crashes
            .possible_duplicates
            .map(|kind, count| count + self.asides.possible_duplicates[kind])
    }

    /// The episodes of each device, by their diagnosis.
    pub(crate) fn episodes(&self) -> BTreeMap<(Diagnosis, DeviceKey), EpisodeGroup> {
        self.lists().into_iter().flat_map(|list| list.episodes.clone().into_groups()).collect()
    }

    pub(crate) fn fitness(&self) -> &DeviceFitness {
        &self.crashes.fitness
    }

    /// One entry for each device that was watched or that told of something.
    pub(crate) fn reports(&self, watched: &[Gpu]) -> Vec<GpuReport> {
        use IncidentKind::{Reset, Throttle, VmFault};
        let mut gpus: BTreeMap<DeviceKey, GpuReport> = BTreeMap::new();
        for gpu in watched {
            gpus.entry(DeviceKey { pci: Some(gpu.pci), ..DeviceKey::default() })
                .or_default()
                .gpu_id
                .get_or_insert(gpu.id);
        }
        for (device, counts) in self.lists().into_iter().flat_map(|list| &list.devices) {
            let gpu = gpus.entry(device.clone()).or_default();
            gpu.incidents = gpu.incidents.map(|kind, count| count + counts.incidents[kind]);
            gpu.raw_throttles += counts.reports[Throttle];
            gpu.raw_vm_faults += counts.reports[VmFault];
            gpu.raw_resets += counts.reports[Reset];
        }
        let reports =
            gpus.into_iter().map(|(DeviceKey { host, pci, gpu: gpu_id }, gpu)| GpuReport {
                host: host.map(|host| host.as_str().into()),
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
