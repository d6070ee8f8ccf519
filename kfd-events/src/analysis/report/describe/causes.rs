//! A process's stall time by cause.

use std::cmp::Reverse;

use crate::analysis::report::figures::CauseReport;
use crate::analysis::report::totals::causes::CauseTotal;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::host::{HostActivity, HostGrowth, HostTotals};
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::analysis::track::causes::blame::{Blame, CauseBasis};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;

/// Reported cases moved hundreds of thousands of pages, and an idle host moves a few hundred.
const MANY_PAGES: u64 = 10_000;
/// A counter has to rise this many times as fast across the stalls as between them.
const CONTRAST: u128 = 4;

/// The parts add up to the process's certain stall time, and the most costly comes first.
pub(super) fn describe(totals: &ProcessTotals, finished: &FinishedSummary) -> Vec<CauseReport> {
    let mut parts = totals.causes.totals.clone();
    let explained = parts.values().map(|total| total.nanos).fold(0, u64::saturating_add);
    let unknown = parts.entry((Cause::Unknown, CauseBasis::Inferred)).or_default();
    unknown.nanos = unknown.nanos.saturating_add(totals.stopped_ns().saturating_sub(explained));

    let has_evidence_for_each_stall =
        finished.completeness.follows_causes && totals.is_from_events();
    // What happens to the host's memory does not explain a TTM eviction.
    let needs_host_counters = !has_evidence_for_each_stall && !totals.causes.has_unexplained_ttm();
    let mut reports = Vec::new();
    for (&(cause, basis), total) in parts.iter().filter(|(_, total)| total.nanos > 0) {
        let mut blame = Blame::inferred(cause);
        blame.basis = basis;
        let report = reports.push_mut(describe_part(blame, total, totals));
        if needs_host_counters && blame.is_unexplained() {
            (report.candidates, report.rests_on_host_counters) =
                (candidates(totals, &finished.host), true);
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
    CauseReport {
        cause: blame.cause,
        basis: blame.basis,
        stalls: total.stalls,
        stopped_ns: total.nanos,
        by: blame.by(),
        frames: stacks.max_by_key(|stack| stack.1).map(|stack| stack.0.clone()).unwrap_or_default(),
        candidates: suspects.into_iter().map(|(cause, _)| *cause).collect(),
        blame,
        rests_on_host_counters: false,
        has_other_tasks: worst.is_some_and(|(_, nanos)| *nanos < total.nanos),
    }
}

/// The causes that fit the host's counters of each second. Those are too coarse to name one.
fn candidates(totals: &ProcessTotals, host: &HostTotals) -> Vec<Cause> {
    let is_on = |setting: &str| host.latest(setting) > Some(0);
    let rose =
        |activity, least| goes_with_stalls(&totals.host_growth, &host.growth, activity, least);
    let is_pinned = totals.certain_by_trigger.get(&Some(EvictionTrigger::Userptr))
        > Some(&(totals.stopped_ns() / 2));
    let compacts = rose(HostActivity::Compaction, MANY_PAGES);
    let balances = is_on("kernel.numa_balancing") && is_on("numa_multi_node");
    // One collapse makes one eviction at most.
    let collapses = totals.get(Sum::Closed).div_ceil(3).max(1);
    let candidates = [
        (Cause::Compaction, compacts),
        // Compaction needs free pages, so reclaim comes with it.
        (Cause::Reclaim, !compacts && rose(HostActivity::Reclaim, MANY_PAGES)),
        (Cause::NumaBalancing, balances && rose(HostActivity::NumaBalancing, MANY_PAGES)),
        (
            Cause::ThpCollapse,
            is_on("thp_always")
                && totals.is_from_events()
                && rose(HostActivity::ThpCollapse, collapses),
        ),
        (Cause::Fork, is_pinned && totals.readings.get("forked_children") > Some(&0)),
    ];
    candidates.into_iter().filter(|(_, fits)| *fits).map(|(cause, _)| cause).collect()
}

/// Whether an activity touched `least` pages, went on across most of the stalls, and did little between.
fn goes_with_stalls(
    stalled: &HostGrowth,
    whole: &HostGrowth,
    activity: HostActivity,
    least: u64,
) -> bool {
    let pages = stalled.pages[activity];
    let quiet_pages = u128::from(whole.pages[activity].saturating_sub(pages));
    let quiet_ns = u128::from(whole.nanos.saturating_sub(stalled.nanos));
    let is_faster =
        u128::from(pages) * quiet_ns / CONTRAST >= quiet_pages * u128::from(stalled.nanos);
    pages >= least && stalled.idle_ns[activity] <= stalled.nanos / 2 && is_faster
}
