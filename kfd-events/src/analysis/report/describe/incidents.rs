//! The list of what happened to the devices, and the joining of inputs that saw the same things.

use std::collections::HashMap;

use crate::analysis::report::figures::IncidentReport;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::track::incidents::duplicates::MergePolicy;
use crate::analysis::track::incidents::incident::Incident;
use crate::event::units::BootTime;
use crate::recording::header::{Format, Header};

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
        pci: incident.pci,
        pid: incident.pid,
        name: incident.name.clone(),
        detail: incident.to_string(),
    }
}

/// Puts the incidents of several inputs in order, if they all know the wall clock.
pub(crate) fn sort(incidents: &mut [IncidentReport]) {
    if incidents.iter().all(|incident| incident.unix_ns.is_some()) {
        incidents.sort_by_key(|incident| incident.unix_ns);
    }
}

/// How far the clock of `other` is ahead of a log's, if the two can be of one host.
fn shift_from_log(log: &Header, other: &Header) -> Option<i128> {
    let short_name = |header: &Header| Some(header.host.as_ref()?.split('.').next()?.to_owned());
    if other.coverage.simulated
        || short_name(log).zip(short_name(other)).is_some_and(|(a, b)| a != b)
    {
        return None;
    }
    match (log.wall_clock_offset, other.wall_clock_offset) {
        (Some(own), Some(theirs)) => Some(i128::from(own) - i128::from(theirs)),
        // Both count from a boot. If those differ, no incident will be at the same moment.
        _ => Some(0),
    }
}

/// Leaves each thing that several inputs saw with one of them, which is one with events if any is.
pub(crate) fn count_once(summaries: &mut [FinishedSummary]) {
    let is_log = |finished: &FinishedSummary| finished.header().format == Format::KernelLog;
    let mut order: Vec<usize> = (0..summaries.len()).collect();
    order.sort_by_key(|&index| is_log(&summaries[index]));
    // For each boot, the inputs that have incidents which no earlier one saw.
    let mut witnesses: HashMap<Option<String>, Vec<usize>> = HashMap::new();
    for index in order {
        let boot = summaries[index].header().boot_id.clone();
        let mut earlier: Vec<usize> = match is_log(&summaries[index]) {
            true => witnesses.values().flatten().copied().collect(),
            false => witnesses.get(&boot).filter(|_| boot.is_some()).cloned().unwrap_or_default(),
        };
        earlier.sort_unstable();
        for other in earlier {
            let Ok([own, other]) = summaries.get_disjoint_mut([index, other]) else { continue };
            if !is_log(own) {
                own.incidents.merge_duplicates_into(&mut other.incidents, 0, MergePolicy::None);
            } else if let Some(shift) = shift_from_log(own.header(), other.header()) {
                own.incidents.merge_duplicates_into(
                    &mut other.incidents,
                    shift,
                    MergePolicy::SharedEpisodes,
                );
            }
        }
        if !summaries[index].incidents.is_empty() {
            witnesses.entry(boot).or_default().push(index);
        }
    }
    summaries.iter_mut().for_each(|finished| finished.incidents.shorten_lists());
}
