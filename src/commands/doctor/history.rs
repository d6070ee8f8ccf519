//! What has gone wrong before: on hosts like this one, and on this one since it booted.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kfd_events::analysis::Severity;
use kfd_events::internal::HostCheck;
use kfd_events::recording::Header;
use kfd_events::{Coverage, Gpu};

use super::check::Check;
use crate::advice::sudo::SUDO_KFD_WATCH;
use crate::options::summary::report_on_kernel_log;

const ID: &str = "incidents";
const MOST_FINDINGS: usize = 4;

pub(super) fn known_problems(gpus: &[Gpu]) -> impl Iterator<Item = Check> {
    let kernel = Header::capture(Coverage::default()).kernel.unwrap_or_default();
    HostCheck::all(gpus, &kernel).into_iter().map(|check| match check.remedy {
        Some(remedy) => Check::warning(check.id, check.summary, remedy),
        None => Check::fine(check.id, check.summary),
    })
}

pub(super) fn incidents(gpus: &[Gpu]) -> Vec<Check> {
    let Ok(report) = report_on_kernel_log(gpus) else {
        let summary = format!(
            "the kernel's log could not be read; `{SUDO_KFD_WATCH} doctor` checks it for recent incidents"
        );
        return vec![Check::fine(ID, summary)];
    };
    let latest = report.incidents.iter().filter_map(|incident| incident.unix_ns).max();
    let latest = latest.and_then(|unix_ns| Timestamp::from_nanosecond(unix_ns.into()).ok());
    let when = latest.map(|time| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
    });
    let warnings = report.findings.iter().filter(|finding| finding.severity > Severity::Info);
    let mut checks: Vec<Check> = warnings
        .take(MOST_FINDINGS)
        .map(|finding| {
            let fix = finding.remedy.as_deref().unwrap_or("see `kfd-watch report --kernel-log`");
            Check::warning(ID, format!("since boot: {}", finding.summary), fix)
        })
        .collect();
    if let Some(why) = &report.why_unknown.as_ref().filter(|_| !gpus.is_empty()) {
        checks.push(Check::warning(
            ID,
            format!("the kernel's log gives no verdict: {why}"),
            "see `kfd-watch report --kernel-log`",
        ));
    }
    let summary = match when {
        Some(when) => {
            format!(
                "the latest incident was at {when}; `kfd-watch report --kernel-log` lists them, and `kfd-watch health` says whether the GPUs are still fit"
            )
        }
        None if checks.is_empty() => "the kernel's log shows no GPU trouble".into(),
        None => return checks,
    };
    checks.push(Check::fine(ID, summary));
    checks
}
