//! A process's stall time by cause.

use std::cmp::Reverse;

use super::candidates::candidates;
use crate::analysis::report::figures::CauseReport;
use crate::analysis::report::totals::causes::CauseTotal;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::ProcessTotals;
use crate::analysis::track::causes::blame::{Blame, CauseBasis};
use crate::event::cause::Cause;

/// The parts add up to the process's certain stall time, and the most costly comes first.
pub(super) fn describe(totals: &ProcessTotals, finished: &FinishedSummary) -> Vec<CauseReport> {
    let mut parts = totals.causes.totals.clone();
    let explained = parts.values().map(|total| total.nanos).fold(0, u64::saturating_add);
    let unknown = parts.entry((Cause::Unknown, CauseBasis::Inferred)).or_default();
    unknown.nanos = unknown.nanos.saturating_add(totals.stopped_ns().saturating_sub(explained));

    let has_stacks = parts.keys().any(|(_, basis)| *basis == CauseBasis::Stack);
    // What happens to the host's memory does not explain a TTM eviction.
    let needs_candidates = !has_stacks && !totals.causes.has_unexplained_ttm();
    let mut reports = Vec::new();
    for (&(cause, basis), total) in parts.iter().filter(|(_, total)| total.nanos > 0) {
        let mut blame = Blame::inferred(cause);
        blame.basis = basis;
        let report = reports.push_mut(describe_part(blame, total, totals));
        if needs_candidates && blame.is_unexplained() {
            report.candidates = candidates(totals, &finished.host);
        }
    }
    reports.sort_by_key(|report| Reverse(report.stopped_ns));
    reports
}

fn describe_part(blame: Blame, total: &CauseTotal, totals: &ProcessTotals) -> CauseReport {
    let worst = total.by_task.iter().max_by_key(|(_, nanos)| **nanos);
    let blame = worst.map_or(blame, |(task, _)| *task);
    let stacks =
        totals.causes.stacks(blame.cause).iter().filter(|_| blame.basis == CauseBasis::Stack);
    let mut suspects: Vec<_> =
        total.by_suspect.iter().filter(|(_, nanos)| **nanos >= total.nanos / 3).collect();
    suspects.sort_by_key(|(_, nanos)| Reverse(**nanos));
    let callers =
        totals.causes.commonest_callers(blame.cause).filter(|_| blame.basis == CauseBasis::Stack);
    CauseReport {
        cause: blame.cause,
        callers: callers.map(|it| it.frames.clone()).unwrap_or_default(),
        thread: callers.map(|it| it.thread.clone()),
        basis: blame.basis,
        stalls: total.stalls,
        stopped_ns: total.nanos,
        by: blame.by(),
        frames: stacks.max_by_key(|stack| stack.1).map(|stack| stack.0.clone()).unwrap_or_default(),
        candidates: suspects.into_iter().map(|(cause, _)| *cause).collect(),
        blame,
        closer_cause: None,
        has_other_tasks: worst.is_some_and(|(_, nanos)| *nanos < total.nanos),
    }
}
