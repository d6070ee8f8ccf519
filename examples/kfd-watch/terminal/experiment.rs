//! The last lines of a report that suggests a remedy: the commands that test it.

use kfd_events::analysis::Report;

/// A heading, and then indented commands. It is empty if there is no remedy to test.
pub fn last_lines(report: &Report) -> Vec<String> {
    if report.findings.iter().all(|finding| finding.remedy.is_none()) {
        return Vec::new();
    }
    [
        "to test a remedy",
        "  kfd-watch run --record before.kfd -- COMMAND",
        "  kfd-watch run --record after.kfd -- COMMAND    # with the remedy",
        "  kfd-watch diff before.kfd after.kfd",
    ]
    .map(String::from)
    .into()
}
