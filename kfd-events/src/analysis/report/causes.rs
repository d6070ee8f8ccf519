//! A process's stall time by cause.

use std::cmp::Reverse;
use std::fmt;

use super::guess;
use crate::analysis::blame::{Blame, CauseBasis};
use crate::analysis::summary::causes::CauseTotal;
use crate::analysis::summary::digest::Digest;
use crate::analysis::summary::totals::Totals;
#[cfg(feature = "render")]
use crate::analysis::{processes::ProcessId, report::Report, summary::Summary};
use crate::event::cause::Cause;
use crate::event::text::Text;
use crate::event::words::Nanos;

/// The stalls of one process that one cause opened. It displays as words that follow "stopped",
/// such as `3.10 s by memory compaction (kcompactd0)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CauseReport {
    /// The cause.
    pub cause: Cause,
    /// How it is known.
    pub basis: CauseBasis,
    /// How many stalls. Time that only the driver's counters show adds none.
    pub stalls: u64,
    /// Their certain time.
    pub stopped_ns: u64,
    /// The task that cost the most of that, if a probe saw it.
    pub by: Option<Text>,
    /// The most common [frames](crate::Culprit::frames) of their stacks.
    pub frames: Vec<String>,
    /// For an unknown cause, those that would fit, the likeliest first.
    pub candidates: Vec<Cause>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) blame: Blame,
    #[cfg_attr(feature = "serde", serde(skip))]
    has_other_tasks: bool,
}

impl CauseReport {
    fn new(blame: Blame, total: &CauseTotal, totals: &Totals) -> Self {
        let worst = total.by_task.iter().max_by_key(|(_, nanos)| **nanos);
        let blame = worst.map_or(blame, |(task, _)| *task);
        let stacks =
            totals.causes.stacks(blame.cause).iter().filter(|_| blame.basis == CauseBasis::Stack);
        let mut suspects: Vec<_> =
            total.by_suspect.iter().filter(|(_, nanos)| **nanos >= total.nanos / 3).collect();
        suspects.sort_by_key(|(_, nanos)| Reverse(**nanos));
        Self {
            cause: blame.cause,
            basis: blame.basis,
            stalls: total.stalls,
            stopped_ns: total.nanos,
            by: blame.by(),
            frames: stacks
                .max_by_key(|stack| stack.1)
                .map(|stack| stack.0.clone())
                .unwrap_or_default(),
            candidates: suspects.into_iter().map(|(cause, _)| *cause).collect(),
            blame,
            has_other_tasks: worst.is_some_and(|(_, nanos)| *nanos < total.nanos),
        }
    }

    /// The words without the time.
    pub(crate) fn reason(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.blame.fmt_among(self.has_other_tasks, f))
    }
}

impl fmt::Display for CauseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Nanos(self.stopped_ns), self.reason())
    }
}

/// The causes that fit the whole run, unless the stream tells of single stalls.
fn fitting(totals: &Totals, digest: &Digest) -> Option<Vec<Cause>> {
    let is_coarse = !(digest.follows_causes && totals.is_from_events());
    // What happens to the host's memory does not explain a TTM eviction.
    (is_coarse && !totals.causes.has_unexplained_ttm()).then(|| guess::fitting(totals, digest))
}

/// The report on one input, and for each process the cause that it gives the stalls that have none.
#[cfg(feature = "render")]
pub(crate) fn report_and_guesses(summary: Summary) -> (Report, Vec<(ProcessId, Cause)>) {
    let digest = summary.finish();
    let guess = |totals: &Totals| match fitting(totals, &digest)?[..] {
        [only] => Some((totals.id, only)),
        _ => None,
    };
    (Report::of_one(&digest), digest.processes.iter().filter_map(guess).collect())
}

/// The parts add up to the process's certain stall time, and the most costly comes first.
pub(super) fn describe(totals: &Totals, digest: &Digest) -> Vec<CauseReport> {
    let mut parts = totals.causes.totals.clone();
    let explained = parts.values().map(|total| total.nanos).fold(0, u64::saturating_add);
    let unknown = parts.entry((Cause::Unknown, CauseBasis::Inferred)).or_default();
    unknown.nanos = unknown.nanos.saturating_add(totals.stopped_ns().saturating_sub(explained));
    let mut reports = Vec::new();
    for ((cause, basis), total) in parts.iter().filter(|(_, total)| total.nanos > 0) {
        let mut blame = Blame::inferred(*cause);
        blame.basis = *basis;
        let fitting = blame.is_open_question().then(|| fitting(totals, digest)).flatten();
        reports.push(match fitting.as_deref() {
            // The driver's counters do not even say that the host's pages were at fault.
            Some(&[only]) if totals.is_from_events() => {
                CauseReport::new(Blame::inferred(only), total, totals)
            }
            Some(several) => {
                CauseReport { candidates: several.into(), ..CauseReport::new(blame, total, totals) }
            }
            None => CauseReport::new(blame, total, totals),
        });
    }
    reports.sort_by_key(|report| Reverse(report.stopped_ns));
    reports
}
