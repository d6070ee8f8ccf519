//! When each thing happened to a device.

use super::page::{Page, Tone};
use crate::analysis::report::Report;
use crate::analysis::report::figures::IncidentReport;
use crate::event::words::Count;

/// How many fit on one screen.
const INCIDENTS: usize = 6;

/// The latest, since those are what a crash ended with. Throttling yields to the rest.
pub(in crate::render) fn latest_incidents(report: &Report, room: usize) -> Vec<&IncidentReport> {
    let all = &report.incidents;
    let mut shown: Vec<usize> = (0..all.len()).collect();
    shown.sort_by_key(|&index| std::cmp::Reverse((all[index].kind != "throttle", index)));
    shown.truncate(room);
    shown.sort_unstable();
    shown.into_iter().map(|index| &all[index]).collect()
}

impl Page<'_> {
    pub(super) fn incidents(&mut self) {
        let all = &self.report.incidents;
        let shown = latest_incidents(self.report, self.room_for(INCIDENTS));
        if shown.is_empty() {
            return;
        }
        self.blank_line();
        self.line(self.paint(Tone::Strong, "incidents"));
        shown.iter().for_each(|incident| self.incident(incident));
        self.more(Count((all.len() - shown.len()) as u64, "incident"));
    }

    fn incident(&mut self, incident: &IncidentReport) {
        let time = incident.time_ns.map(|time| self.times.moment(incident.unix_ns, time) + "  ");
        let device = incident.pci.map(|pci| format!("{pci}  "));
        let (time, device) = (time.unwrap_or_default(), device.unwrap_or_default());
        self.line(format_args!("  {}{time}{device}{}", self.tag(incident.source), incident.detail));
    }
}
