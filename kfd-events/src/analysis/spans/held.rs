//! One process's stalls and doubts while they wait for the copies from its other GPUs.

use std::collections::VecDeque;

use super::union::Union;
use super::{Ending, PossibleStall, Span, Stall};
use crate::analysis::processes::{Departure, ProcessId};
use crate::event::units::BootTime;

/// Stretches of time, in order and disjoint.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stretches(VecDeque<(BootTime, BootTime)>);

impl Stretches {
    pub(super) fn insert(&mut self, mut start: BootTime, mut end: BootTime) {
        if start >= end {
            return;
        }
        let first = self.0.partition_point(|other| other.1 < start);
        let last = self.0.partition_point(|other| other.0 <= end);
        for other in self.0.drain(first..last) {
            (start, end) = (start.min(other.0), end.max(other.1));
        }
        self.0.insert(first, (start, end));
    }

    pub(super) fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (BootTime, BootTime)> {
        self.0.iter().copied()
    }

    /// Takes out all that lies before `time`.
    fn take_until(&mut self, time: BootTime, mut sink: impl FnMut(BootTime, BootTime)) {
        while let Some((start, end)) = self.0.pop_front_if(|first| first.0 < time) {
            sink(start, end.min(time));
            if end > time {
                self.0.push_front((time, end));
            }
        }
    }

    /// Hands `sink` the parts of `start..end` that lie outside these stretches.
    fn outside(
        &self,
        mut start: BootTime,
        end: BootTime,
        mut sink: impl FnMut(BootTime, BootTime),
    ) {
        let (first, whole_start) = (self.0.partition_point(|other| other.1 <= start), start);
        for other in self.0.range(first..).take_while(|other| other.0 < end) {
            if start < other.0 {
                sink(start, other.0);
            }
            start = other.1;
        }
        if start < end || start == whole_start {
            sink(start, end);
        }
    }
}

/// What bounds the spans of one process.
pub(super) struct Bounds<'a> {
    pub(super) process: ProcessId,
    pub(super) exit: Option<Departure>,
    pub(super) sleeps: &'a Sleeps,
}

/// When the host slept. That is not a stall, because the CPU stops along with the queues.
#[derive(Debug, Clone, Default)]
pub(super) struct Sleeps {
    pub(super) certain: Stretches,
    /// These include the certain ones. No stall is certain during any of them.
    pub(super) possible: Stretches,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Held {
    pub(super) stalls: Union,
    leftovers: Union,
    /// When the process may have been stopped. These may overlap the stalls.
    doubts: Stretches,
    /// The end of the last certain time that was given out, which must not be counted again.
    released_until: Option<BootTime>,
}

impl Held {
    pub(super) fn len(&self) -> usize {
        self.stalls.len() + self.leftovers.len() + self.doubts.0.len()
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = BootTime> {
        let stalls = self.stalls.iter().chain(self.leftovers.iter());
        stalls.map(|stall| stall.waited_until).chain(self.doubts.iter().map(|doubt| doubt.1))
    }

    pub(super) fn add_stall(&mut self, mut stall: Stall) {
        if stall.is_leftover() {
            return self.leftovers.insert(stall);
        }
        if let Some(released) = self.released_until.filter(|&released| stall.start < released) {
            // Part of it may have been counted already, and nothing remembers which.
            self.add_doubt(stall.start, stall.waited_until.min(released));
            if stall.waited_until <= released {
                return;
            }
            stall.start = released;
        }
        self.stalls.insert(stall);
    }

    pub(super) fn add_doubt(&mut self, start: BootTime, end: BootTime) {
        self.doubts.insert(start, end);
    }

    /// Gives out what is over by `time`, oldest first, with the certain time cut out of the doubts.
    pub(super) fn release(&mut self, time: BootTime, bounds: &Bounds, sink: &mut dyn FnMut(Span)) {
        while let Some(mut stall) = self.stalls.pop(time) {
            // The exit may have been noticed only after the loss that cut this short.
            if let Some(exit) = bounds.exit.filter(|_| stall.ending == Ending::Interrupted) {
                stall.end = stall.waited_until.min(exit.last_seen).max(stall.start);
                stall.waited_until = stall.end;
            }
            if !bounds.sleeps.possible.0.is_empty() {
                self.add_doubt(stall.start, stall.waited_until);
            }
            self.released_until = Some(stall.waited_until);
            bounds.sleeps.possible.outside(
                stall.start,
                stall.waited_until,
                |start, waited_until| {
                    self.release_doubts(start, bounds, sink);
                    self.doubts.take_until(waited_until, |_, _| {});
                    let part = Stall { start, waited_until, ..stall };
                    sink(Span::Stall(match waited_until < stall.waited_until {
                        true => Stall {
                            end: waited_until,
                            ending: Ending::Interrupted,
                            retries: 0,
                            is_ongoing: false,
                            ..part
                        },
                        false => part,
                    }));
                },
            );
        }
        let next_stall = self.stalls.iter().next().map_or(time, |stall| stall.start.min(time));
        self.release_doubts(next_stall, bounds, sink);
        while let Some(leftover) = self.leftovers.pop(time) {
            sink(Span::Stall(leftover));
        }
    }

    fn release_doubts(&mut self, time: BootTime, bounds: &Bounds, sink: &mut dyn FnMut(Span)) {
        let Bounds { process, exit, sleeps } = *bounds;
        self.doubts.take_until(time, |start, end| {
            let end = exit.map_or(end, |exit| end.min(exit.noticed));
            sleeps.certain.outside(start, end, |start, end| {
                if start < end {
                    let (pid, namespace_pid) = (process.pid(), process.shared_number());
                    sink(Span::PossibleStall(PossibleStall {
                        pid,
                        namespace_pid,
                        start,
                        end,
                        process,
                    }));
                }
            });
        });
    }
}
