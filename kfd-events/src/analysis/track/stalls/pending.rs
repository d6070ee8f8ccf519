//! One process's stalls and possible stalls, while they wait for the copies from its other GPUs.

use rangemap::RangeSet;

use super::union::StallUnion;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::ExitInterval;
use crate::analysis::track::span::{Ending, PossibleStall, Span, Stall};
use crate::event::units::BootTime;

const MAX_SLEEPS: usize = 1024;

pub(crate) type Stretches = RangeSet<BootTime>;

/// Adds a stretch, unless it has no length.
pub(super) fn insert(stretches: &mut Stretches, start: BootTime, end: BootTime) {
    if start < end {
        stretches.insert(start..end);
    }
}

/// Takes out all that lies before `time`.
fn take_until(stretches: &mut Stretches, time: BootTime, mut sink: impl FnMut(BootTime, BootTime)) {
    while let Some(first) = stretches.first().filter(|first| first.start < time) {
        let (start, end) = (first.start, first.end.min(time));
        stretches.remove(start..end);
        sink(start, end);
    }
}

/// Hands `sink` the parts of `start..end` that lie outside the stretches.
fn outside(
    stretches: &Stretches,
    start: BootTime,
    end: BootTime,
    mut sink: impl FnMut(BootTime, BootTime),
) {
    if start >= end || stretches.is_empty() {
        return sink(start, end);
    }
    stretches.gaps(&(start..end)).for_each(|part| sink(part.start, part.end));
}

/// What bounds the spans of one process.
pub(super) struct Bounds<'a> {
    pub(super) process: ProcessId,
    pub(super) exit: Option<ExitInterval>,
    pub(super) sleeps: &'a Sleeps,
}

/// When the host slept. That is not a stall, because the CPU stops along with the queues.
#[derive(Debug, Clone, Default)]
pub(super) struct Sleeps {
    pub(super) certain: Stretches,
    /// These include the certain ones. No stall is certain during any of them.
    pub(super) possible: Stretches,
}

impl Sleeps {
    pub(super) fn add(&mut self, start: BootTime, end: BootTime, is_certain: bool) {
        insert(&mut self.possible, start, end);
        if is_certain {
            insert(&mut self.certain, start, end);
        }
        if self.possible.len() > MAX_SLEEPS
            && let Some(oldest) = self.possible.first().cloned()
        {
            self.possible.remove(oldest.clone());
            self.certain.remove(oldest);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct PendingStalls {
    pub(super) stalls: StallUnion,
    leftovers: StallUnion,
    /// When the process may have been stopped. These may overlap the stalls.
    possible: Stretches,
    /// The end of the last certain time that was given out, which must not be counted again.
    released_until: Option<BootTime>,
}

impl PendingStalls {
    pub(super) fn len(&self) -> usize {
        self.stalls.len() + self.leftovers.len() + self.possible.len()
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = BootTime> {
        let stalls = self.stalls.iter().chain(self.leftovers.iter());
        stalls
            .map(|stall| stall.certain_until)
            .chain(self.possible.iter().map(|possible| possible.end))
    }

    pub(super) fn add_stall(&mut self, mut stall: Stall) {
        if stall.is_leftover() {
            return self.leftovers.insert(stall);
        }
        if let Some(released) = self.released_until.filter(|&released| stall.start < released) {
            // Part of it may have been counted already, and nothing remembers which.
            self.add_possible(stall.start, stall.certain_until.min(released));
            if stall.certain_until <= released {
                return;
            }
            stall.start = released;
        }
        self.stalls.insert(stall);
    }

    pub(super) fn add_possible(&mut self, start: BootTime, end: BootTime) {
        insert(&mut self.possible, start, end);
    }

    /// Gives out what is over by `time`, oldest first, with the certain time cut out of the possible stalls.
    pub(super) fn release(&mut self, time: BootTime, bounds: &Bounds, sink: &mut dyn FnMut(Span)) {
        while let Some(mut stall) = self.stalls.pop(time) {
            // The exit may have been noticed only after the loss that cut this short.
            if let Some(exit) = bounds.exit.filter(|_| stall.ending == Ending::Interrupted) {
                stall.end = stall.certain_until.min(exit.last_seen).max(stall.start);
                stall.certain_until = stall.end;
            }
            if !bounds.sleeps.possible.is_empty() {
                self.add_possible(stall.start, stall.certain_until);
            }
            self.released_until = Some(stall.certain_until);
            outside(
                &bounds.sleeps.possible,
                stall.start,
                stall.certain_until,
                |start, certain_until| {
                    self.release_possible(start, bounds, sink);
                    take_until(&mut self.possible, certain_until, |_, _| {});
                    let part = Stall { start, certain_until, ..stall };
                    sink(Span::Stall(match certain_until < stall.certain_until {
                        true => Stall {
                            end: certain_until,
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
        self.release_possible(next_stall, bounds, sink);
        while let Some(leftover) = self.leftovers.pop(time) {
            sink(Span::Stall(leftover));
        }
    }

    fn release_possible(&mut self, time: BootTime, bounds: &Bounds, sink: &mut dyn FnMut(Span)) {
        let Bounds { process, exit, sleeps } = *bounds;
        take_until(&mut self.possible, time, |start, end| {
            let end = exit.map_or(end, |exit| end.min(exit.noticed));
            outside(&sleeps.certain, start, end, |start, end| {
                if start < end {
                    sink(Span::PossibleStall(PossibleStall { start, end, process }));
                }
            });
        });
    }
}
