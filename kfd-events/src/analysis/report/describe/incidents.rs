//! The list of what happened to the devices.

use crate::analysis::report::figures::IncidentReport;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::track::incidents::incident::Incident;
use crate::event::units::BootTime;

pub(crate) fn list(finished: &FinishedSummary) -> Vec<IncidentReport> {
    finished.incidents.listed().into_iter().map(|incident| describe(incident, finished)).collect()
}

fn describe(incident: &Incident, finished: &FinishedSummary) -> IncidentReport {
    let time_ns = Some(incident.time).filter(|&time| time > BootTime::BOOT);
    IncidentReport {
        source: 0,
        kind: incident.kind().name(),
        unix_ns: time_ns.and_then(|time| finished.wall_clock.unix_nanos(time)),
        time_ns,
        host: incident.boot.host.as_ref().map(|host| host.as_str().into()),
        pci: incident.pci,
        pid: incident.pid,
        name: incident.name.clone().filter(|name| !name.as_bytes().is_empty()),
        workload: incident.workload.as_deref().cloned(),
        detail: incident.to_string(),
    }
}

/// Puts the incidents of several inputs in order, if they all know the wall clock.
pub(crate) fn sort(incidents: &mut [IncidentReport]) {
    if incidents.iter().all(|incident| incident.unix_ns.is_some()) {
        incidents.sort_by_key(|incident| incident.unix_ns);
    }
}
