//! The sentence that a report opens with, as text and as a page.

use super::annotations::Annotations;
use crate::analysis::report::Report;
use crate::analysis::report::figures::{Assessment, Finding};
use crate::analysis::report::rules::inputs::{EVENTS_LOST, NO_EVICTIONS, XNACK_OFF};
use crate::analysis::track::blind_spot::BlindSpot;
use crate::event::words::{Nanos, Share};

/// The findings that get a place of their own. The verdict says that there were no evictions, and a caution
/// that some may have been lost.
pub(super) fn listed_findings(report: &Report) -> Vec<&Finding> {
    let is_said_elsewhere = |finding: &Finding| match finding.id {
        NO_EVICTIONS => true,
        EVENTS_LOST => {
            report.sources[finding.source].coverage.blind_spots.contains(&BlindSpot::EvictionsLost)
        }
        _ => false,
    };
    report.findings.iter().filter(|finding| !is_said_elsewhere(finding)).collect()
}

/// The verdict, unless it is trouble. The worst finding says that.
pub(super) fn without_trouble(report: &Report, annotations: &Annotations) -> Option<String> {
    match &report.why_unknown {
        Some(why) => Some(format!("No verdict: {why}.")),
        None if report.verdict == Assessment::Trouble => None,
        None if report.sources.iter().all(|source| source.format.is_log()) => Some(
            "The log shows no GPU trouble. Stalls leave no line in it; a recording shows those."
                .into(),
        ),
        None => Some(all_clear(report, annotations)),
    }
}

fn all_clear(report: &Report, annotations: &Annotations) -> String {
    if !annotations.failed_limits.is_empty() {
        return "A limit was not met, although the driver shows no other trouble.".into();
    }
    let mut statuses = report.sources.iter().filter_map(|source| source.exit_status);
    if let Some(status) = statuses.find(|&status| status != 0) {
        return format!("The driver shows nothing wrong, but {}.", how_the_command_ended(status));
    }
    let ruled_out = report.findings.iter().filter(|finding| finding.id == NO_EVICTIONS).count();
    let hint = match &listed_findings(report)[..] {
        [] if ruled_out == report.sources.len() => " If the job is slow, look elsewhere.",
        listed if listed.iter().any(|finding| finding.id == XNACK_OFF) => {
            " If the job is slow and uses managed memory, try HSA_XNACK=1."
        }
        _ => "",
    };
    format!("Nothing is wrong: {}.{hint}", stalls(report))
}

fn stalls(report: &Report) -> String {
    let with_time =
        report.processes.iter().filter(|process| !process.is_sum).map(|process| {
            (process.stalls.possible_ns.unwrap_or(process.stalls.stopped_ns), process)
        });
    match with_time.max_by_key(|(nanos, _)| *nanos) {
        None | Some((0, _)) => "the GPU's work was never stopped".into(),
        Some((nanos, worst)) => format!(
            "no process was stopped for more than {} ({} of its time)",
            Nanos(nanos),
            Share(nanos, worst.observed_ns)
        ),
    }
}

pub(super) fn how_the_command_ended(status: u8) -> String {
    match status {
        0 => "the command succeeded".into(),
        129..=192 => format!("the command ended with status {status} (signal {})", status - 128),
        _ => format!("the command failed with status {status}"),
    }
}
