//! The causes that would fit the stalls which nothing has explained.
//!
//! A counter that rises near a stall never names its cause. A training loop allocates, forks and writes
//! in step, and drives the host's counters as it does, so innocent work rises with the stalls too.
//!
//! | Order | Candidates | If |
//! |---|---|---|
//! | First | `compaction`, `reclaim`, `numa_balancing`, `thp_collapse` | Its counter rose much, across most of the stalls, and four times as fast as between them |
//! | Then | `fork`, `madvise`, `mprotect`, `munmap`, `copy_on_write` | Always, since no counter rules out the job's own calls |
//! | Then | The first four | Its counter rose at all across the stalls |
//! | Last | `cgroup_limit`, `ksm`, `writeback` | Its control group has hit a limit; it has merged pages; it has a file mapped for writing |

use crate::analysis::report::totals::host::{HostActivity, HostGrowth, HostTotals};
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::event::cause::Cause;

/// Reported cases moved hundreds of thousands of pages, and an idle host moves a few hundred.
const MANY_PAGES: u64 = 10_000;

/// A counter rises sharply if it rises this many times as fast across the stalls as between them.
const CONTRAST: u128 = 4;

/// First come the host's activities that rose sharply with the stalls. The job's own calls follow, which no
/// counter rules out, and then whatever else went on. An input with no readings gets no candidates.
pub(super) fn candidates(totals: &ProcessTotals, host: &HostTotals) -> Vec<Cause> {
    if host.growth.nanos == 0 && totals.readings.is_empty() {
        return Vec::new();
    }
    // One collapse makes one eviction at most.
    let collapses = totals.get(Sum::Closed).div_ceil(3).max(1);
    let activities = [
        (Cause::Compaction, HostActivity::Compaction, MANY_PAGES),
        (Cause::Reclaim, HostActivity::Reclaim, MANY_PAGES),
        (Cause::NumaBalancing, HostActivity::NumaBalancing, MANY_PAGES),
        (Cause::ThpCollapse, HostActivity::ThpCollapse, collapses),
    ];
    let (sharp, mild): (Vec<_>, Vec<_>) = activities
        .into_iter()
        .filter(|&(_, activity, _)| totals.host_growth.pages[activity] > 0)
        .partition(|&(_, activity, least)| {
            rose_sharply(&totals.host_growth, &host.growth, activity, least)
        });
    let calls = Cause::ALL.iter().copied().filter(|cause| cause.is_a_call());
    let readings =
        [(Cause::CgroupLimit, "limit_hits"), (Cause::Ksm, "merged"), (Cause::Writeback, "written")];
    let of_the_process =
        readings.into_iter().filter(|(_, name)| totals.readings.get(*name) > Some(&0));
    let cause = |(cause, ..): (Cause, HostActivity, u64)| cause;
    (sharp.into_iter().map(cause))
        .chain(calls)
        .chain(mild.into_iter().map(cause))
        .chain(of_the_process.map(|(cause, _)| cause))
        .collect()
}

/// Whether an activity touched `least` pages, went on across most of the stalls, and did little between.
fn rose_sharply(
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
