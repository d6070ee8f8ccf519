//! Guesses one cause for all of a process's stalls, from the host's counters of each second.
//!
//! That is all there is in a recording of release 0.1.0, or for a process whose events are hidden.

use crate::analysis::summary::digest::Digest;
use crate::analysis::summary::host::Interval;
use crate::analysis::summary::totals::{Sum, Totals};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger::Userptr;

/// Reported cases moved hundreds of thousands of pages; an idle host moves a few hundred.
pub(crate) const MANY_PAGES: u64 = 10_000;
/// A counter has to rise this many times as fast across the stalls as between them.
const CONTRAST: u128 = 4;

/// Every cause that fits.
pub(super) fn fitting(totals: &Totals, digest: &Digest) -> Vec<Cause> {
    let is_on = |name: &str| digest.host.values(name).next_back() > Some(0);
    let rose = |least: u64, amount: &dyn Fn(&Interval) -> u64| {
        goes_with_stalls(totals, digest, least, amount)
    };
    let is_pinned = totals.waited_by_trigger.get(&Some(Userptr)) > Some(&(totals.stopped_ns() / 2));
    let compacts = rose(MANY_PAGES, &|interval| interval.pages_compacted());
    let scans = |interval: &Interval| {
        // With no allocation held up, a direct scan is one for a control group.
        let direct =
            interval.growth("pgscan_direct") * u64::from(interval.growth("allocstall") > 0);
        interval.growth("pgscan_kswapd").saturating_add(direct)
    };
    let balances = is_on("kernel.numa_balancing") && is_on("numa_multi_node");
    // One collapse makes one eviction at most.
    let collapses = totals.get(Sum::Closed).div_ceil(3).max(1);
    let candidates = [
        (Cause::Compaction, compacts),
        // Compaction needs free pages, so reclaim comes with it.
        (Cause::Reclaim, !compacts && rose(MANY_PAGES, &scans)),
        (
            Cause::NumaBalancing,
            balances && rose(MANY_PAGES, &|interval| interval.growth("numa_pte_updates")),
        ),
        (
            Cause::ThpCollapse,
            is_on("thp_always")
                && totals.is_from_events()
                && rose(collapses, &|interval| interval.growth("thp_collapse_alloc")),
        ),
        (Cause::Fork, is_pinned && totals.readings.get("forked_children") > Some(&0)),
    ];
    candidates.into_iter().filter(|(_, fits)| *fits).map(|(cause, _)| cause).collect()
}

/// Whether an amount grew by `least`, across most of the stalls, and little between them.
fn goes_with_stalls(
    totals: &Totals,
    digest: &Digest,
    least: u64,
    amount: &dyn Fn(&Interval) -> u64,
) -> bool {
    let (mut stalled, mut quiet, mut flat_ns) = ((0, 0), (0, 0), 0);
    for interval in digest.host.intervals() {
        let (grown, nanos) = (u128::from(amount(&interval)), u128::from(interval.nanos()));
        let has_stall = interval.touches(&totals.when_stalled);
        let sums = if has_stall { &mut stalled } else { &mut quiet };
        *sums = (sums.0 + grown, sums.1 + nanos);
        flat_ns += if has_stall && grown == 0 { nanos } else { 0 };
    }
    let is_faster =
        stalled.0.saturating_mul(quiet.1) >= quiet.0.saturating_mul(stalled.1 * CONTRAST);
    stalled.0 >= least.into() && flat_ns * 2 <= stalled.1 && is_faster
}
