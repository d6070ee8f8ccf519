//! The last lines of a report that suggests a remedy: the commands that test it.

use std::path::Path;

use kfd_events::Processes;
use kfd_events::analysis::{Finding, Report, Source};

/// `None` if there is no remedy to test. `recording` is the file in which a live run was kept.
pub fn to_test_a_remedy(report: &Report, recording: Option<&Path>) -> Option<String> {
    // A crash in a log needs no recording to show whether it comes again.
    let can_be_tested = |finding: &Finding| {
        finding.remedy.is_some() && !report.sources[finding.source].format.is_log()
    };
    report.findings.iter().any(can_be_tested).then_some(())?;
    let record = |file: &str| format!("$ kfd-watch run --record {file} -- COMMAND");
    if report.sources.iter().any(|source| source.rank.is_some()) {
        return Some(format!(
            "To test a remedy, record each rank without it and with it, and compare:\n\
             $ mkdir before after\n{}\n{}\n$ kfd-watch diff before after",
            record("before/%r.kfd"),
            record("after/%r.kfd")
        ));
    }
    let baseline = match &report.sources[..] {
        [only] => as_baseline(only, recording.and_then(Path::to_str)),
        _ => None,
    };
    let after = if baseline == Some("after.kfd") { "again.kfd" } else { "after.kfd" };
    let first_lines = match baseline {
        Some(_) => "To test a remedy, record a run with it, and compare:".into(),
        None => format!(
            "To test a remedy, record a run without it and one with it, and compare:\n{}",
            record("before.kfd")
        ),
    };
    let before = baseline.unwrap_or("before.kfd");
    Some(format!("{first_lines}\n{}\n$ kfd-watch diff {before} {after}", record(after)))
}

/// The input's name, if it is a file that `run` recorded and a shell would take the name as it is.
fn as_baseline<'a>(source: &'a Source, recording: Option<&'a str>) -> Option<&'a str> {
    let is_plain = |name: &&str| {
        name.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c))
            && !name.starts_with('-')
            && !name.starts_with("/dev/")
    };
    let is_of_a_run = source.coverage.processes == Processes::Command && source.coverage.finished;
    source.file.as_deref().or(recording).filter(is_plain).filter(|_| is_of_a_run)
}
