//! The last lines of a report that suggests a remedy: the commands that test it.

use std::path::Path;

use kfd_events::Processes;
use kfd_events::analysis::{Finding, Report, Source};

/// A heading, and then indented commands. It is empty if there is no remedy to test.
/// `recording` is the file in which a live run was kept.
pub fn last_lines(report: &Report, recording: Option<&Path>) -> Vec<String> {
    // What helps against lost events changes the watcher, and not the job.
    let can_be_tested = |finding: &Finding| {
        // A crash in a log needs no recording to show whether it comes again.
        finding.remedy.is_some()
            && finding.id != "events_lost"
            && !report.sources[finding.source].format.is_log()
    };
    if !report.findings.iter().any(can_be_tested) {
        return Vec::new();
    }
    let record =
        |file: &str, comment: &str| format!("  kfd-watch run --record {file} -- COMMAND{comment}");
    let heading = "to test a remedy".to_owned();
    if report.sources.iter().any(|source| source.rank.is_some()) {
        return vec![
            heading,
            "  mkdir before after".into(),
            record("before/%r.kfd", "    # for each rank"),
            record("after/%r.kfd", "     # again, with the remedy"),
            "  kfd-watch diff before after".into(),
        ];
    }
    let baseline = match &report.sources[..] {
        [only] => as_baseline(only, recording.and_then(Path::to_str)),
        _ => None,
    };
    let after = if baseline == Some("after.kfd") { "again.kfd" } else { "after.kfd" };
    let lines = [
        Some(heading),
        baseline.is_none().then(|| record("before.kfd", "")),
        Some(record(after, "    # with the remedy")),
        Some(format!("  kfd-watch diff {} {after}", baseline.unwrap_or("before.kfd"))),
    ];
    lines.into_iter().flatten().collect()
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
