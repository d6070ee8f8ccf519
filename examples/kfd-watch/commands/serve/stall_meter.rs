//! Meters stall time as it passes: each nanosecond once, and none taken back.

use std::collections::HashMap;

use kfd_events::analysis::{Ending, Stall};
use kfd_events::{BootTime, Pid};

/// An open stall that nothing retries may have lost its restore, so it is counted for this long
/// only. If the restore comes after all, the rest is added then.
const UNRETRIED_NS: u64 = 30_000_000_000;

#[derive(Debug, Default)]
pub struct StallMeter {
    counted_until: HashMap<Option<Pid>, u64>,
}

fn reach(stall: &Stall) -> u64 {
    let waited_until = stall.waited_until.as_nanos();
    match stall.ending {
        Ending::Open => stall.end.as_nanos().min(waited_until.saturating_add(UNRETRIED_NS)),
        _ => waited_until,
    }
}

impl StallMeter {
    /// The nanoseconds of `stall` that have not been counted yet.
    pub fn uncounted(&self, stall: &Stall) -> u64 {
        let counted = self.counted_until.get(&stall.pid).copied().unwrap_or(0);
        reach(stall).saturating_sub(counted.max(stall.start.as_nanos()))
    }

    /// Hands `count` the new time in the stalls that are not over, which come oldest first, and
    /// forgets every other process. Returns how many processes are stopped at `now`.
    pub fn advance(
        &mut self,
        unsettled: &[Stall],
        now: BootTime,
        mut count: impl FnMut(&Stall, u64),
    ) -> usize {
        let mut counted_until = HashMap::with_capacity(unsettled.len());
        for stall in unsettled {
            count(stall, self.uncounted(stall));
            let before = self.counted_until.get(&stall.pid).copied().unwrap_or(0);
            counted_until.insert(stall.pid, reach(stall).max(before));
        }
        self.counted_until = counted_until;
        unsettled
            .iter()
            .filter(|stall| stall.ending == Ending::Open && reach(stall) >= now.as_nanos())
            .count()
    }
}
