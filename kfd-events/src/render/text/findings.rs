//! A finding: its sentence, its evidence and what to try.

use super::page::{Page, with_commas};
use crate::analysis::report::Report;
use crate::analysis::report::figures::{Confidence, Finding, Severity};
use crate::event::coverage::Processes;
use crate::event::workload::Workload;
use crate::render::times::Times;
use crate::render::tone::Tone;

pub(super) fn finding_line(page: &Page<'_>, finding: &Finding) -> String {
    let label = match finding.severity {
        Severity::Critical => page.paint(Tone::Critical, "Critical:"),
        Severity::Warning => page.paint(Tone::Warning, "Warning:"),
        Severity::Info => page.paint(Tone::Info, "Note:"),
    };
    let sentence = format!("{}{}.", page.tag(finding.source), finding.summary);
    format!("{label} {}", page.paint(Tone::Strong, sentence))
}

pub(super) fn write_finding<'a>(page: &mut Page<'a>, finding: &'a Finding) {
    page.line(finding_line(page, finding));
    let is_of_the_same =
        |it: &&&Finding| (it.source, it.pid) == (finding.source, finding.pid) && it.pid.is_some();
    let evidence_of =
        |it: &Finding| place_of(page.report, page.times, it).into_iter().chain(it.evidence.clone());
    let told =
        Vec::from_iter(page.told.iter().filter(is_of_the_same).flat_map(|it| evidence_of(it)));
    let news = Vec::from_iter(evidence_of(finding).filter(|it| !told.contains(it)));
    news.iter().for_each(|evidence| page.line(format_args!("  - {evidence}")));

    let is_new =
        |step: &&String| page.shows_all() || page.told.iter().all(|it| !it.steps.contains(step));
    let steps = Vec::from_iter(finding.steps.iter().filter(is_new));
    if !finding.steps.is_empty() {
        let has_begun = finding.steps.first() != steps.first().copied();
        let lead = page.paint(Tone::Good, remedy_lead(finding));
        page.line(format_args!("  {lead}{}", if has_begun { " as above" } else { "" }));
    }
    steps.into_iter().for_each(|step| page.step("    ", "- ", step));
    page.told.push(finding);
}

/// When a finding happened, in whose job and on which GPU, as far as its summary does not say.
pub(crate) fn place_of(report: &Report, times: &Times, finding: &Finding) -> Option<String> {
    let source = &report.sources[finding.source];
    let is_of_a_host = source.coverage.processes != Processes::Command;
    let workload = finding.workload.as_ref().filter(|it| is_of_a_host || it.managed_parts() > 0);
    let has_several =
        report.gpus.iter().filter(|gpu| gpu.source == finding.source).nth(1).is_some();
    let device = finding
        .pci
        .map(|pci| format!("GPU {pci}"))
        .filter(|it| has_several && !finding.summary.contains(it));
    let starts =
        finding.episodes.starts.iter().map(|&(time, unix_ns)| Some(times.moment(unix_ns, time)));
    let parts = [
        Some(with_commas(starts)).filter(|it| !it.is_empty()).map(|it| format!("at {it}")),
        workload.and_then(Workload::title).map(|it| format!("in {it}")),
        device.map(|it| format!("on {it}")),
    ];
    Some(with_commas(parts)).filter(|words| !words.is_empty())
}

/// The words before a remedy, which say how far it can be trusted.
pub(crate) fn remedy_lead(finding: &Finding) -> &'static str {
    let is_confirmed = finding.confidence == Some(Confidence::Confirmed);
    if is_confirmed { "Try (confirmed by a report):" } else { "Try (an experiment):" }
}
