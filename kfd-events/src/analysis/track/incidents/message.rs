//! One message of a log, and the earlier incidents that it can belong to.

use std::sync::Arc;

use super::incident::{Incident, LONGEST_PAUSE_NS, distance};
use crate::event::log::LogEntry;
use crate::event::log::boot::Boot;
use crate::event::units::{BootTime, Pid};
use crate::event::workload::Workload;

/// A message is matched with this many of its host's incidents, unless it is about a reset.
pub(super) const MAX_LOOK_BACK: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub(super) entry: &'a LogEntry,
    pub(super) time: BootTime,
    pub(super) is_in_window: bool,
    /// The workload of the process that it names.
    pub(super) workload: Option<&'a Arc<Workload>>,
}

impl Message<'_> {
    pub(super) fn pid(&self) -> Option<Pid> {
        self.entry.process().map(|(pid, _)| pid)
    }

    /// The incidents of its boot, the latest first.
    pub(super) fn in_boot<'a>(
        &self,
        recent: &'a mut [Incident],
    ) -> impl Iterator<Item = &'a mut Incident> {
        recent.iter_mut().rev().filter(|incident| incident.boot == self.entry.boot)
    }

    /// The incidents that it can belong to, the latest first.
    pub(super) fn near<'a>(
        &self,
        recent: &'a mut [Incident],
        within_ns: u64,
    ) -> impl Iterator<Item = &'a mut Incident> {
        self.in_boot(recent)
            .take(MAX_LOOK_BACK)
            .filter(move |incident| self.is_near(incident, within_ns))
    }

    /// Linux 6.1 often names no device, so a message without one can be about any.
    pub(super) fn is_near(&self, incident: &Incident, within_ns: u64) -> bool {
        distance(incident.last_time, self.time) <= within_ns
            && (incident.pci.is_none()
                || self.entry.pci.is_none_or(|pci| incident.devices().any(|theirs| theirs == pci)))
    }

    pub(super) fn follows_closely(&self, earlier: &Option<(Boot, BootTime)>) -> bool {
        earlier.as_ref().is_some_and(|(boot, time)| {
            *boot == self.entry.boot && distance(*time, self.time) <= LONGEST_PAUSE_NS
        })
    }

    /// Counts it as one more report of an incident.
    pub(super) fn add_to(&self, incident: &mut Incident) {
        (incident.last_time, incident.log_reports) = (self.time, incident.log_reports + 1);
        incident.pci = incident.pci.or(self.entry.pci);
        if incident.pid.is_none() {
            (incident.pid, incident.name) = self.entry.process.clone().unzip();
        }
    }
}
