//! How the wall clock related to the boot clock during a stream.

use super::header::Header;
use crate::event::units::BootTime;

/// A smaller change of the offset is the noise of measuring it.
const SMALLEST_STEP_NS: u64 = 100_000;
/// Only a damaged file has this many steps. Beyond them, the oldest times lose their dates.
const MAX_STEPS: usize = 65_536;

/// The wall clock minus the boot clock, over time. It changes when the wall clock is set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WallClock {
    /// Each offset and the time from which it holds, in order of time.
    offsets: Vec<(BootTime, i64)>,
}

impl WallClock {
    pub(crate) fn new(header: &Header) -> Self {
        let first = header.wall_clock_offset.map(|offset| (BootTime::BOOT, offset));
        Self { offsets: first.into_iter().collect() }
    }

    /// Notes the offset that was measured at `time`.
    pub(crate) fn add_offset(&mut self, time: BootTime, offset: i64) {
        match self.offsets.last() {
            None => self.offsets.push((BootTime::BOOT, offset)),
            Some(&(since, last)) => {
                if Self::is_step(last, offset) {
                    self.offsets.push((time.max(since), offset));
                }
                if self.offsets.len() > MAX_STEPS {
                    self.offsets.drain(..MAX_STEPS / 2);
                }
            }
        }
    }

    /// Whether the wall clock was set between two measurements of its offset.
    pub fn is_step(before: i64, after: i64) -> bool {
        before.abs_diff(after) > SMALLEST_STEP_NS
    }

    /// The latest offset.
    pub fn offset(&self) -> Option<i64> {
        self.offsets.last().map(|&(_, offset)| offset)
    }

    /// What the wall clock read at `time`, in nanoseconds since 1970.
    pub fn unix_nanos(&self, time: BootTime) -> Option<i64> {
        let begun = self.offsets.partition_point(|&(since, _)| since <= time);
        let (_, offset) = self.offsets[..begun].last()?;
        Some(offset.saturating_add_unsigned(time.as_nanos()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_gets_the_offset_that_held_then() {
        let at = BootTime::from_nanos;
        let mut clock = WallClock::new(&Header::default());
        assert_eq!(clock.unix_nanos(at(5)), None);
        for (time, offset) in [(10, 7_000_000), (20, 7_000_050), (30, 2_000_000)] {
            clock.add_offset(at(time), offset);
        }
        assert_eq!(
            [5, 29, 30].map(|time| clock.unix_nanos(at(time))),
            [7_000_005, 7_000_029, 2_000_030].map(Some)
        );
    }
}
