//! When each thing happened to a device.

use super::page::Page;
use crate::analysis::report::Report;
use crate::analysis::report::figures::IncidentReport;
use crate::event::words::Count;
use crate::event::workload::Workload;
use crate::render::tone::Tone;

/// How many fit on one screen.
const INCIDENTS: usize = 6;

/// The latest, since those are what a crash ended with. Throttling yields to the rest.
pub(crate) fn latest_incidents(report: &Report, room: usize) -> Vec<&IncidentReport> {
    let all = &report.incidents;
    let mut shown: Vec<usize> = (0..all.len()).collect();
    shown.sort_by_key(|&index| std::cmp::Reverse((all[index].kind != "throttle", index)));
    shown.truncate(room);
    shown.sort_unstable();
    shown.into_iter().map(|index| &all[index]).collect()
}

/// What happened, and in whose job.
pub(crate) fn with_workload(incident: &IncidentReport) -> String {
    match incident.workload.as_ref().and_then(Workload::title) {
        Some(workload) => format!("in {workload}, {}", incident.detail),
        None => incident.detail.clone(),
    }
}

pub(super) fn write_incidents(page: &mut Page<'_>) {
    let all = &page.report.incidents;
    let shown = latest_incidents(page.report, page.room_for(INCIDENTS));
    let told: u64 = page.told.iter().map(|finding| finding.episodes.incidents).sum();
    let adds_nothing = told >= all.len() as u64 && !page.shows_all();
    if shown.is_empty() || adds_nothing {
        return;
    }
    page.blank_line();
    page.line(page.paint(Tone::Strong, "incidents"));
    shown.iter().for_each(|incident| write_incident(page, incident));
    page.more(Count((all.len() - shown.len()) as u64, "incident"));
}

fn write_incident(page: &mut Page<'_>, incident: &IncidentReport) {
    let time = incident.time_ns.map(|time| page.times.moment(incident.unix_ns, time) + "  ");
    let device = incident.pci.map(|pci| format!("{pci}  "));
    let (time, device) = (time.unwrap_or_default(), device.unwrap_or_default());

    let host = page.host_tag(incident.source, incident.host.as_deref());
    page.line(format_args!(
        "  {}{time}{host}{device}{}",
        page.tag(incident.source),
        with_workload(incident)
    ));
}
