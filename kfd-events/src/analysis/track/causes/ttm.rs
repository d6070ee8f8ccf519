//! Infers the cause of a TTM eviction that no probe saw.
//!
//! The trigger says only that something waited for the process's buffers. A shortage of VRAM does
//! that, and so do a suspend and, on older drivers, the exit or `exec` of any child.
//!
//! VRAM is named if, within 1.5 s, the VRAM in use and what has just moved to host memory came to 90 % of it. Where
//! children evict, the stall must also last a second.

use rangemap::RangeSet;

use super::blame::Blame;
use crate::event::cause::Cause::{ChildProcess, Unknown, VramPressure};
use crate::event::note::Evidence;
use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::header::Header;

const NEARLY_FULL_PERCENT: u64 = 90;
/// A reading speaks for this long before and after it, which is a little over the time between two.
const NEARBY_NS: u64 = 3 * SECOND_NS / 2;
/// The driver restores a process 100 ms after a child has stopped it. Only a lack of room takes this long.
const TOO_LONG_FOR_A_CHILD_NS: u64 = SECOND_NS;
const MAX_SHORTAGES: usize = 32_768;

#[derive(Debug, Clone)]
pub(crate) struct TtmEvidence {
    /// When VRAM was short, widened by [`NEARBY_NS`] on both sides.
    shortages: RangeSet<BootTime>,
    /// From when on the readings are remembered. `None` if there have been none.
    known_since: Option<BootTime>,
    last_gtt_percent: Option<u64>,
    children_evict: bool,
}

impl TtmEvidence {
    pub(crate) fn new(header: &Header) -> Self {
        Self {
            shortages: RangeSet::new(),
            known_since: None,
            last_gtt_percent: None,
            children_evict: header
                .coverage
                .driver
                .is_none_or(|driver| driver.may_evict_for_children()),
        }
    }

    pub(crate) fn add_readings(&mut self, time: BootTime, host: &Evidence) {
        let Some(used) = host.get("vram_used_percent") else { return };
        // What was pushed out has made room again, and now lies in host memory.
        let gtt = host.get("gtt_percent_of_vram");
        let before = std::mem::replace(&mut self.last_gtt_percent, gtt);
        let pushed_out = gtt.zip(before).map_or(0, |(now, before)| now.saturating_sub(before));
        self.known_since.get_or_insert(BootTime::BOOT);
        if used.saturating_add(pushed_out) >= NEARLY_FULL_PERCENT {
            self.shortages.insert(time.minus(NEARBY_NS)..time.plus(NEARBY_NS + 1));
        }
        if self.shortages.len() > MAX_SHORTAGES
            && let Some(oldest) = self.shortages.first().cloned()
        {
            self.known_since = Some(oldest.end);
            self.shortages.remove(oldest);
        }
    }

    /// Whether the process may have raised a stall between two times by closing its render node, as a child does.
    pub(crate) fn may_be_own_close(&self, blame: &Blame, start: BootTime, end: BootTime) -> bool {
        self.children_evict && self.judge(blame, start, end).cause == Unknown
    }

    /// The verdict on a stall between two times. A cause that is already known stands.
    pub(crate) fn judge(&self, blame: &Blame, start: BootTime, end: BootTime) -> Blame {
        if !blame.is_unexplained() {
            return *blame;
        }
        let was_short = self.shortages.contains(&start);
        let has_readings = self.known_since.is_some_and(|since| since <= start);
        let may_be_a_child =
            self.children_evict && end.nanos_since(start) < TOO_LONG_FOR_A_CHILD_NS;
        let suspects: &[_] = match (was_short, may_be_a_child) {
            (true, false) => return Blame::inferred(VramPressure),
            (false, false) => &[VramPressure],
            (false, true) if has_readings => &[ChildProcess],
            (_, true) => &[ChildProcess, VramPressure],
        };
        Blame { suspects, ..Blame::default() }
    }
}
