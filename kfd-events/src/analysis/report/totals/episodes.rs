//! Chains incidents into episodes, and adds up those of each device by how they began.
//!
//! A device's incidents that follow each other within 15 seconds are one episode. It is named for its first
//! incident, unless a later one explains that.
//!
//! - A hive's reset is one incident. It counts at the GPU that has the error record, lost its link or had the
//!   fault. A GPU that only raised the interrupt, or was only reset, is never blamed. If nothing shows the GPU, the
//!   finding's `pci` is `null`.
//! - A fault during a reset is an effect of it. So is a timeout after the GPU has gone, until the driver starts it
//!   again.
//! - "Trying to resume" is no recovery.
//! - Corrected errors are `info` until a boot has 1,000 in memory or 50 reports for the link, a deferred error, or
//!   retired pages near their limit.
//! - An OOM kill is `info`, and leaves the verdict unknown, unless the log ties the process or the shortage to a
//!   GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::diagnosis::Diagnosis;
use crate::analysis::track::incidents::incident::{
    DeviceKey, Incident, IncidentCounts, IncidentDetail,
};
use crate::event::gpu::PciAddress;
use crate::event::log::boot::Boot;
use crate::event::log::failure::{Failure, Wear};
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::Pid;
use crate::event::workload::Workload;

/// A finding tells this many episodes, and this many incidents of each.
const MAX_EXAMPLES: usize = 3;
const MAX_INCIDENTS: usize = 6;
const MAX_FAULTED: usize = 1024;
const MAX_BOOTS: usize = 64;
const MAX_LIMIT_NAMES: usize = 64;

/// Incidents of one device of which each follows from the one before, such as a fault and its reset.
#[derive(Debug, Clone)]
pub(crate) struct Episode {
    /// The incident that it is named for. That is its first, unless a later one explains that.
    pub(crate) origin: Incident,
    /// Its first few incidents.
    pub(crate) first_incidents: Vec<Incident>,
    pub(crate) counts: IncidentCounts,
    pub(crate) latest: Incident,
    /// Whether it has left the GPU or the driver out of use.
    pub(crate) needs_restart: bool,
    /// The process of the incidents of its origin's kind, if they all name the same.
    pid: Option<Pid>,
    faulted: BTreeSet<Pid>,
}

impl Episode {
    fn new(first: &Incident) -> Self {
        Self {
            origin: first.clone(),
            first_incidents: Vec::new(),
            counts: IncidentCounts::default(),
            latest: first.clone(),
            needs_restart: false,
            pid: first.pid,
            faulted: BTreeSet::new(),
        }
    }

    fn add(&mut self, incident: &Incident) {
        let kind = incident.kind();
        if Diagnosis::of(incident).explains(Diagnosis::of(&self.origin)) {
            (self.origin, self.pid) = (incident.clone(), incident.pid);
        } else if kind == self.origin.kind() && !incident.is_effect {
            self.pid = self.pid.filter(|&pid| incident.pid == Some(pid));
        }
        self.needs_restart = match incident.reset() {
            Some(reset) => reset
                .has_succeeded
                .map_or(self.needs_restart || reset.resume_failed, |is_back| !is_back),
            None => {
                self.needs_restart
                    || matches!(kind, IncidentKind::DriverCrash | IncidentKind::HungTask)
            }
        };
        if kind == IncidentKind::VmFault && self.faulted.len() < MAX_FAULTED {
            self.faulted.extend(incident.pid);
        }
        if self.first_incidents.len() < MAX_INCIDENTS {
            self.first_incidents.push(incident.clone());
        }
        self.counts[kind] += 1;
        self.latest = incident.clone();
    }
}

/// The episodes of one device that have the same diagnosis. They make one finding.
#[derive(Debug, Clone, Default)]
pub(crate) struct EpisodeGroup {
    pub(crate) counts: IncidentCounts,
    /// The process, if they all name the same.
    pub(crate) pid: Option<Pid>,
    /// The first one's workload, if the others are of the same job.
    pub(crate) workload: Option<Workload>,
    /// The first few. Those that ended in a reset come first, because the reader came for them.
    pub(crate) examples: Vec<Episode>,
    /// The processes that had a VM fault in them.
    pub(crate) faulted: BTreeSet<Pid>,
    pub(crate) limits: ThrottleLimits,
    /// How many episodes there are, and how often the log told of their origins.
    pub(crate) episodes: u64,
    pub(crate) reports: u64,
    /// The worst of any one boot.
    pub(crate) wear: Wear,
    pub(crate) boots: BTreeSet<Boot>,
    /// The GPUs that only raised an interrupt, or were reset along with this one.
    pub(crate) bystanders: BTreeSet<PciAddress>,
}

/// The limits that a device reached while it was throttled.
#[derive(Debug, Clone, Default)]
pub(crate) struct ThrottleLimits {
    pub(crate) names: Vec<String>,
    pub(crate) has_thermal: bool,
    pub(crate) has_power: bool,
}

impl ThrottleLimits {
    fn add(&mut self, incident: &Incident) {
        let IncidentDetail::Throttle { limits, is_thermal, is_power } = &incident.detail else {
            return;
        };
        self.has_thermal |= is_thermal;
        self.has_power |= is_power;
        for name in limits.to_string().split(", ").flat_map(|names| names.split(" and ")) {
            let is_new = !name.is_empty() && self.names.iter().all(|known| known != name);
            if is_new && self.names.len() < MAX_LIMIT_NAMES {
                self.names.push(name.to_owned());
            }
        }
    }
}

impl EpisodeGroup {
    fn add(&mut self, episode: Episode) {
        self.pid = episode.pid.filter(|_| self.examples.is_empty() || self.pid == episode.pid);
        let workload = episode.origin.workload.as_deref().cloned();
        let job = |workload: &Option<Workload>| workload.as_ref().map(Workload::without_cgroup);
        if self.examples.is_empty() {
            self.workload = workload;
        } else if job(&self.workload) != job(&workload) {
            self.workload = None;
        }
        for (kind, count) in episode.counts {
            self.counts[kind] += count;
        }
        if self.faulted.len() < MAX_FAULTED {
            self.faulted.extend(&episode.faulted);
        }
        self.limits.add(&episode.origin);
        let origin = &episode.origin;
        (self.episodes, self.reports) = (self.episodes + 1, self.reports + origin.log_reports);
        if let Some(Failure::Wear(wear)) = origin.failure() {
            self.wear.add(&Wear { new_corrected: 0, total_corrected: wear.corrected(), ..*wear });
        }
        self.boots.extend((self.boots.len() < MAX_BOOTS).then(|| origin.boot.clone()));
        let hives = episode
            .first_incidents
            .iter()
            .filter_map(Incident::reset)
            .flat_map(|reset| &reset.hive);
        let others = hives.chain(&origin.interrupted).filter(|&&pci| Some(pci) != origin.pci);
        self.bystanders.extend(others.take(MAX_FAULTED.saturating_sub(self.bystanders.len())));
        self.examples.push(episode);
        self.examples.sort_by_key(|episode| episode.counts[IncidentKind::Reset] == 0);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Episodes {
    /// Each device's latest episode, which the next incident may continue.
    open: BTreeMap<DeviceKey, Episode>,
    groups: BTreeMap<(Diagnosis, DeviceKey), EpisodeGroup>,
}

impl Episodes {
    /// Takes the incidents in order.
    pub(super) fn add(&mut self, device: DeviceKey, incident: &Incident) {
        if self.open.get(&device).is_some_and(|open| !incident.follows(&open.latest)) {
            self.close(&device);
        }
        self.open.entry(device).or_insert_with(|| Episode::new(incident)).add(incident);
    }

    fn close(&mut self, device: &DeviceKey) {
        if let Some((device, episode)) = self.open.remove_entry(device) {
            let diagnosis = Diagnosis::of(&episode.origin);
            let device = if diagnosis.names_a_gpu() {
                device
            } else {
                DeviceKey { pci: None, gpu: None, ..device }
            };
            self.groups.entry((diagnosis, device)).or_default().add(episode);
        }
    }

    pub(super) fn into_groups(mut self) -> BTreeMap<(Diagnosis, DeviceKey), EpisodeGroup> {
        Vec::from_iter(self.open.keys().cloned()).iter().for_each(|device| self.close(device));
        self.groups
    }
}
