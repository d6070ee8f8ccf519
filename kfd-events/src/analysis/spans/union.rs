//! One process's stalls, united over its GPUs. The result does not depend on the order of insertion.

use std::collections::VecDeque;

use super::Stall;
use crate::model::units::BootTime;

#[derive(Debug, Clone, Default)]
pub(super) struct Union {
    /// In order, and disjoint.
    stalls: VecDeque<Stall>,
    /// The end of the last stall that was given out. Time before it must not be counted again.
    released_until: Option<BootTime>,
}

/// A stall of no length still overlaps another that begins with it.
fn reach(stall: &Stall) -> BootTime {
    stall.end.max(stall.start.plus(1))
}

pub(super) fn unite(a: Stall, b: Stall) -> Stall {
    let opening = |stall: &Stall| (stall.start, stall.trigger.is_none(), stall.trigger);
    let first = if opening(&a) <= opening(&b) { a } else { b };
    let (end, ending) = (a.end, a.ending).max((b.end, b.ending));
    let waited = |stall: Stall| (stall.waited_until > stall.start).then_some(stall.waited_until);
    let waited_until = waited(a).max(waited(b)).unwrap_or(first.start);
    Stall { end, ending, retries: a.retries.max(b.retries), waited_until, ..first }
}

impl Union {
    pub(super) fn len(&self) -> usize {
        self.stalls.len()
    }

    pub(super) fn insert(&mut self, mut stall: Stall) {
        if let Some(released) = self.released_until.filter(|&released| stall.start < released) {
            if stall.end <= released {
                return;
            }
            (stall.start, stall.waited_until) = (released, stall.waited_until.max(released));
        }
        let is_before = |other: &Stall| reach(other) <= stall.start;
        // The place is nearly always at the end, or one short of it.
        let first = match self.stalls.iter().rev().take(2).position(is_before) {
            Some(from_end) => self.len() - from_end,
            None => self.stalls.partition_point(is_before),
        };
        let mut last = first;
        while let Some(&other) = self.stalls.get(last).filter(|other| other.start < reach(&stall)) {
            stall = unite(stall, other);
            last += 1;
        }
        if first == last {
            return self.stalls.insert(first, stall);
        }
        self.stalls[first] = stall;
        if last > first + 1 {
            self.stalls.drain(first + 1..last);
        }
    }

    /// Gives out the stalls that end by `time`, oldest first.
    pub(super) fn release(&mut self, time: BootTime, mut sink: impl FnMut(Stall)) {
        while let Some(stall) = self.stalls.pop_front_if(|stall| stall.end <= time) {
            self.released_until = Some(stall.end);
            sink(stall);
        }
        if self.stalls.capacity() > 4 * self.len() {
            self.stalls.shrink_to(2 * self.len());
        }
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = BootTime> {
        self.stalls.iter().map(|stall| stall.end)
    }
}
