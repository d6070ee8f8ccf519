//! Takes apart the overlapping stalls of processes that have the same number.
//!
//! A restore does not say which eviction it undoes. But each process's counter grows by the length of its
//! own stall as that ends, and only one eviction and one restore are that far apart.

use super::union::StallUnion;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::Stall;
use crate::event::units::BootTime;

const MAX_KEPT: usize = 256;

/// How much a process's counter grew between two readings.
#[derive(Debug, Clone, Copy)]
pub(super) struct Growth {
    pub(super) process: ProcessId,
    pub(super) nanos: u64,
    pub(super) since: BootTime,
    pub(super) until: BootTime,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Overlaps {
    /// Each has the start of some eviction and the end of some restore, which need not belong together.
    stalls: Vec<Stall>,
    growths: Vec<Growth>,
}

impl Overlaps {
    pub(super) fn add_stall(&mut self, stall: Stall) {
        self.stalls.extend((self.stalls.len() < MAX_KEPT).then_some(stall));
    }

    pub(super) fn add_growth(&mut self, growth: Growth) {
        self.growths.extend((self.growths.len() < MAX_KEPT).then_some(growth));
    }

    pub(super) fn forget_until(&mut self, ended: BootTime, read: BootTime) {
        self.stalls.retain(|stall| ended < stall.end);
        self.growths.retain(|growth| read < growth.until);
    }

    /// The stall of each growth. `None` unless every growth has one, and together they make up `united`.
    /// Times that are `tolerance` apart count as equal.
    pub(super) fn split(
        &self,
        united: &[Stall],
        tolerance: u64,
    ) -> Option<Vec<(ProcessId, Stall)>> {
        let parts = self
            .growths
            .iter()
            .map(|growth| Some((growth.process, self.stall_of(growth, tolerance)?)));
        let parts: Vec<(ProcessId, Stall)> = parts.collect::<Option<_>>()?;
        let mut together = StallUnion::default();
        parts.iter().for_each(|&(_, stall)| together.insert(stall));
        let is_near =
            |one: BootTime, other: BootTime| one.as_nanos().abs_diff(other.as_nanos()) <= tolerance;
        let is_same = |(one, other): (&Stall, &Stall)| {
            is_near(one.start, other.start) && is_near(one.end, other.end)
        };
        (together.len() == united.len() && together.iter().zip(united).all(is_same))
            .then_some(parts)
    }

    fn stall_of(&self, growth: &Growth, tolerance: u64) -> Option<Stall> {
        // The driver reports a restore a moment after it has counted the stall.
        let ends = self.stalls.iter().map(|stall| stall.end).filter(|&end| {
            growth.since.minus(tolerance) <= end && end <= growth.until.plus(tolerance)
        });
        let pairs = ends.flat_map(|end| {
            self.stalls.iter().map(move |first| Stall { end, certain_until: end, ..*first })
        });
        let error = |stall: &Stall| stall.certain_ns().abs_diff(growth.nanos);
        pairs.filter(|stall| stall.start < stall.end && error(stall) <= tolerance).min_by_key(error)
    }
}
