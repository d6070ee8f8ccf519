//! The part of a stream that a question is about.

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
