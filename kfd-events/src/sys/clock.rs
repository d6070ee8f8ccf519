//! The wall clock.

use nix::time::ClockId;

use crate::event::units::{BootTime, clock_nanos};

/// The wall clock minus the boot clock, from the tightest of a few tries: this thread can be
/// preempted between the two.
pub(crate) fn wall_clock_offset() -> i64 {
    let attempt = |_| {
        let before = BootTime::now().as_nanos();
        let wall = clock_nanos(ClockId::CLOCK_REALTIME);
        let took = BootTime::now().as_nanos() - before;
        (took, wall.wrapping_sub(before + took / 2).cast_signed())
    };
    (0..3).map(attempt).min().map_or(0, |(_, offset)| offset)
}
