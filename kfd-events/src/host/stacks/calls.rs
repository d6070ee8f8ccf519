//! Which task was inside the driver's function at each moment.
//!
//! A line is stamped between the entry to that function and the return from it. So the task that
//! raised it is the one that was inside at its stamp, however many others were evicting nearby.

use std::collections::VecDeque;
use std::sync::Arc;

use super::program::StackSample;
use crate::event::units::{BootTime, SECOND_NS};

const MAX_CHANGES: usize = 16_384;
/// A call with no return after this long has lost it.
const LONGEST_CALL_NS: u64 = SECOND_NS;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Inside {
    /// No call is known of.
    Nobody,
    One(Arc<StackSample>),
    Several,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    /// Each thread that is inside, and since when.
    running: Vec<(u32, BootTime, Arc<StackSample>)>,
    changes: VecDeque<(BootTime, Inside)>,
}

impl Calls {
    /// A thread has entered the function, or with no hit has left it.
    pub(super) fn change(&mut self, time: BootTime, thread: u32, sample: Option<StackSample>) {
        self.running.retain(|(other, since, _)| {
            *other != thread && time.nanos_since(*since) < LONGEST_CALL_NS
        });
        self.running.extend(sample.map(|sample| (thread, time, Arc::new(sample))));
        self.record(time);
    }

    fn record(&mut self, time: BootTime) {
        let inside = match &self.running[..] {
            [] => Inside::Nobody,
            [(_, _, only)] => Inside::One(Arc::clone(only)),
            _ => Inside::Several,
        };
        // Two CPUs can push out of order. A line is still stamped after its own entry was pushed.
        let time = self.changes.back().map_or(time, |last| last.0.max(time));
        if self.changes.len() >= MAX_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back((time, inside));
    }

    /// Records are missing from the last one until this time.
    pub(super) fn lose_until(&mut self, time: BootTime) {
        self.running.clear();
        self.record(BootTime::BOOT);
        self.record(time);
    }

    pub(super) fn reaches_past(&self, time: BootTime) -> bool {
        self.changes.back().is_some_and(|last| last.0 > time)
    }

    pub(super) fn at(&self, time: BootTime) -> &Inside {
        let after = self.changes.partition_point(|change| change.0 <= time);
        after.checked_sub(1).map_or(&Inside::Nobody, |place| &self.changes[place].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::text::Text;

    fn sample(name: &str) -> StackSample {
        StackSample {
            pid: None,
            name: Text::new(name),
            stack: Vec::new(),
            thread: 0,
            time: BootTime::BOOT,
        }
    }

    fn at(nanos: u64) -> BootTime {
        BootTime::from_nanos(nanos)
    }

    #[test]
    fn a_stamp_belongs_to_the_call_around_it_and_not_to_the_latest() {
        let mut calls = Calls::default();
        calls.change(at(10), 1, Some(sample("slow")));
        calls.change(at(20), 2, Some(sample("quick")));
        calls.change(at(30), 2, None);
        calls.change(at(50), 1, None);
        let slow = Inside::One(sample("slow").into());
        let found = [5, 15, 25, 40, 60].map(|nanos| calls.at(at(nanos)).clone());
        assert_eq!(found, [Inside::Nobody, slow.clone(), Inside::Several, slow, Inside::Nobody]);
    }

    #[test]
    fn a_call_whose_return_was_lost_is_not_blamed_for_later_lines() {
        let mut calls = Calls::default();
        calls.change(at(10), 1, Some(sample("early")));
        calls.lose_until(at(100));
        calls.change(at(110), 2, Some(sample("late")));
        assert_eq!(*calls.at(at(50)), Inside::Nobody);
        assert_eq!(*calls.at(at(120)), Inside::One(sample("late").into()));
    }
}
