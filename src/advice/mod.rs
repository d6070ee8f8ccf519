//! The lines of a report that name the tool's own commands and options.

mod coverage_advice;
mod next_steps;
pub mod sudo;

use std::path::Path;

use kfd_events::analysis::Report;
use kfd_events::render::{Annotations, ReportText, TimeZone};

/// `recording` is the file in which a live run was kept.
pub fn annotations(
    report: &Report,
    recording: Option<&Path>,
    failed_limits: Vec<String>,
) -> Annotations {
    let next_steps = next_steps::to_test_a_remedy(report, recording);
    Annotations { advice: coverage_advice::advice, failed_limits, next_steps }
}

/// The few lines with which a watch ends.
pub fn brief(report: &Report) -> Vec<String> {
    ReportText::new(report, TimeZone::system())
        .annotations(annotations(report, None, Vec::new()))
        .brief()
}
