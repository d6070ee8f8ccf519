//! Turns the figures of one input into findings. A rule is one function with its test, its words and
//! its remedy. Keep the manual's tables of findings in step with the rules.

// A rule that is missing from its list would never fire.
#![deny(dead_code)]

mod callers;
mod causes;
mod devices;
mod diagnoses;
pub(super) mod doubts;
mod explain;
pub(crate) mod inputs;
mod job_errors;
mod matches;
pub(crate) mod problems;
mod processes;
pub(super) mod progress;
mod unexplained;
mod views;
mod wording;

use super::figures::{Finding, GpuReport, ProcessReport, Severity, Source};
use super::totals::finished::FinishedSummary;
use crate::event::words::Nanos;
use doubts::Doubt;
use views::{InputView, ProcessView};

/// Gives each part of a process's stall time the words that its finding has, so that no view names another cause.
pub(super) fn name_closer_causes(
    finished: &FinishedSummary,
    source: &Source,
    processes: &mut [ProcessReport],
    gpus: &[GpuReport],
) {
    let input = InputView { finished, source, processes, gpus };
    let of_process = |process: ProcessView<'_>| {
        let parts = process.report.causes.iter().filter(|_| explain::applies(&process));
        Vec::from_iter(parts.map(|part| causes::find(&process, part)?.closer_cause))
    };
    let all = Vec::from_iter(input.process_views().map(of_process));
    for (process, words) in processes.iter_mut().zip(all) {
        process.causes.iter_mut().zip(words).for_each(|(part, words)| part.closer_cause = words);
    }
}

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
        let stopped = Nanos(process.stopped_ns()).to_string();
        let tells_the_time =
            |it: &Finding| it.severity == Severity::Critical && it.summary.contains(&stopped);
        findings.extend(explain::find(&process, findings[first..].iter().any(tells_the_time)));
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
