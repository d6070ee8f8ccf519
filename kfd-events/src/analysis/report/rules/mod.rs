//! Turns the figures of one input into findings. A rule is one function with its test, its words and
//! its remedy. Keep the tables in `docs/report.md` in step with the rules.

// A rule that is missing from its list would never fire.
#![deny(dead_code)]

mod callers;
mod causes;
mod devices;
mod diagnoses;
pub(super) mod doubts;
mod explain;
mod inputs;
mod job_errors;
mod matches;
pub(crate) mod problems;
mod processes;
pub(super) mod progress;
mod unexplained;
mod views;
mod wording;

use super::figures::{Finding, GpuReport, ProcessReport, Source};
use super::totals::finished::FinishedSummary;
use doubts::Doubt;
use views::InputView;

/// `processes` are the figures of the summary's processes, in their order.
pub(super) fn find(
    finished: &FinishedSummary,
    source: &Source,
    processes: &[ProcessReport],
    gpus: &[GpuReport],
) -> (Vec<Finding>, Option<Doubt>) {
    let input = InputView { finished, source, processes, gpus };
    let mut findings = Vec::new();
    for process in input.process_views() {
        let first = findings.len();
        for mut found in processes::RULES.iter().filter_map(|rule| rule(&process)) {
            found.pid = process.report.pid;
            findings.push(found.into_finding(process.report.stalls.stopped_ns));
        }
        findings.extend(explain::find(&process));
        for finding in &mut findings[first..] {
            finding.pci = finding.pci.or(process.device());
            finding.workload =
                Some(process.report.workload.clone()).filter(|it| it.cgroup.is_some());
        }
    }
    let others = devices::find(&input)
        .into_iter()
        .chain(inputs::RULES.iter().filter_map(|rule| rule(&input)));
    findings.extend(others.map(|found| found.into_finding(0)));
    let doubt = doubts::find(&input, &findings);
    (findings, doubt)
}
