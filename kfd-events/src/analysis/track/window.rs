//! The part of a stream that a question is about.

use rangemap::RangeSet;

use crate::event::units::BootTime;

/// The first and the last moment that count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub since: BootTime,
    pub until: BootTime,
}

impl Window {
    pub const WHOLE: Self = Self { since: BootTime::BOOT, until: BootTime::MAX };

    /// `None` leaves that side open.
    pub fn new(since: Option<BootTime>, until: Option<BootTime>) -> Self {
        Self { since: since.unwrap_or(BootTime::BOOT), until: until.unwrap_or(BootTime::MAX) }
    }

    pub fn includes(self, time: BootTime) -> bool {
        self.since <= time && time <= self.until
    }

    /// The part of a stretch that lies inside, if any does. It can have no length.
    pub fn clip(self, start: BootTime, end: BootTime) -> Option<(BootTime, BootTime)> {
        let (start, end) = (start.max(self.since), end.max(start).min(self.until));
        (start <= end).then_some((start, end))
    }
}

/// A wall clock that is set back passes through a window twice. These are the stretches between the passes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pauses(RangeSet<BootTime>);

impl Pauses {
    /// The edges themselves still count.
    pub(super) fn add(&mut self, start: BootTime, end: BootTime) {
        if start < end {
            self.0.insert(start..end);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn includes(&self, time: BootTime) -> bool {
        self.0.get(&time).is_some_and(|pause| pause.start < time)
    }

    /// The passes through a window, in order.
    pub(crate) fn passes(&self, Window { since, until }: Window) -> impl Iterator<Item = Window> {
        let starts = [since].into_iter().chain(self.0.iter().map(|pause| pause.end));
        let ends = self.0.iter().map(|pause| pause.start).chain([until]);
        starts
            .zip(ends)
            .map(move |(start, end)| Window { since: start.max(since), until: end.min(until) })
    }

    /// How much of the time between two moments counts.
    pub(crate) fn nanos_between(&self, since: BootTime, until: BootTime) -> u64 {
        self.passes(Window { since, until }).map(|pass| pass.until.nanos_since(pass.since)).sum()
    }
}
