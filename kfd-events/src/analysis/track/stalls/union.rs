//! One process's stalls, united over its GPUs. The result does not depend on the order of insertion.

use std::collections::VecDeque;

use crate::analysis::track::span::Stall;
use crate::event::units::BootTime;

/// Each GPU reports an eviction, and the copies are stamped within this long.
pub(super) const COPIES_NS: u64 = 50_000_000;

#[derive(Debug, Clone, Default)]
pub(super) struct StallUnion {
    /// In order, and disjoint.
    stalls: VecDeque<Stall>,
}

/// A stall of no length still overlaps another that begins with it.
fn reach(stall: &Stall) -> BootTime {
    stall.certain_until.max(stall.start.plus(if stall.is_leftover() { COPIES_NS } else { 1 }))
}

pub(super) fn unite(a: Stall, b: Stall) -> Stall {
    let opening =
        |stall: &Stall| (stall.start, stall.trigger.is_none(), stall.trigger, stall.blame);
    let first = if opening(&a) <= opening(&b) { a } else { b };
    let (end, ending) = (a.end, a.ending).max((b.end, b.ending));
    let waited = |stall: Stall| (stall.certain_until > stall.start).then_some(stall.certain_until);
    Stall {
        end,
        ending,
        retries: a.retries.max(b.retries),
        certain_until: waited(a).max(waited(b)).unwrap_or(first.start),
        is_ongoing: a.is_ongoing || b.is_ongoing,
        is_retried: a.is_retried || b.is_retried,
        reset: a.reset.into_iter().chain(b.reset).min(),
        ..first
    }
}

impl StallUnion {
    pub(super) fn len(&self) -> usize {
        self.stalls.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stall> {
        self.stalls.iter()
    }

    pub(super) fn latest_first(&mut self) -> impl Iterator<Item = &mut Stall> {
        self.stalls.iter_mut().rev()
    }

    pub(super) fn insert(&mut self, mut stall: Stall) {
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

    /// Takes out the oldest stall, if its certain time is over by `time`.
    pub(super) fn pop(&mut self, time: BootTime) -> Option<Stall> {
        let stall = self.stalls.pop_front_if(|stall| stall.certain_until <= time);
        if stall.is_none() && self.stalls.capacity() > 4 * self.len() {
            self.stalls.shrink_to(2 * self.len());
        }
        stall
    }
}
