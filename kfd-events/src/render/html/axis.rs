//! Where a moment lies in a drawing, and what the clock read then.

use super::frame::{Html, escaped_name};
use crate::event::units::BootTime;
use crate::recording::wall_clock::WallClock;
use crate::render::times::Times;

/// The size of every drawing in its own units. A browser holds them exactly up to 16 million.
pub(super) const WIDTH: u64 = 10_000_000;
pub(super) const HEIGHT: u64 = 100;
/// The clock is checked for a step at this many moments, and no more steps than that are followed.
const CLOCK_CHECKS: u64 = 256;

/// `part` of `whole`, on a scale that ends at `full`.
pub(super) fn scaled(part: u64, whole: u64, full: u64) -> u64 {
    (u128::from(part.min(whole)) * u128::from(full) / u128::from(whole.max(1))) as u64
}

/// The time of one chart.
#[derive(Clone, Copy)]
pub(super) struct Axis<'a> {
    pub(super) start: BootTime,
    pub(super) end: BootTime,
    pub(super) wall_clock: &'a WallClock,
    pub(super) times: &'a Times,
}

impl Axis<'_> {
    pub(super) fn nanos(self) -> u64 {
        self.end.nanos_since(self.start)
    }

    /// A moment outside the chart lies at its edge.
    pub(super) fn x(self, time: BootTime) -> u64 {
        scaled(time.nanos_since(self.start), self.nanos(), WIDTH)
    }

    pub(super) fn clamp(self, time: BootTime) -> BootTime {
        time.clamp(self.start, self.end)
    }

    pub(super) fn moment(self, time: BootTime) -> String {
        self.times.moment(self.wall_clock.unix_nanos(time), time)
    }

    /// What to add to a time of the chart to get the local clock's reading.
    fn shift(self, nanos: u64) -> i128 {
        let time = self.start.plus(nanos);
        let local = self
            .wall_clock
            .unix_nanos(time)
            .map(|unix| i128::from(unix) + i128::from(self.times.offset_ns(unix)));
        local.unwrap_or(time.as_nanos().into()) - i128::from(nanos)
    }

    /// The times from which the clock runs evenly. It steps when it is set, and for summer time.
    fn clock_steps(self) -> Vec<u64> {
        let (mut steps, mut before) = (vec![0], 0);
        for check in (1..=CLOCK_CHECKS).map(|check| scaled(check, CLOCK_CHECKS, self.nanos())) {
            while self.shift(before) != self.shift(check) && (steps.len() as u64) < CLOCK_CHECKS {
                let mut after = check;
                while after - before > 1 {
                    let middle = before.midpoint(after);
                    if self.shift(middle) == self.shift(before) {
                        before = middle
                    } else {
                        after = middle
                    }
                }
                steps.push(after);
                before = after;
            }
            before = check;
        }
        steps
    }

    /// The attributes from which `script/clock.js` tells the time. JavaScript's numbers are too short for
    /// nanoseconds since 1970, so each step has the reading in microseconds, and the nanoseconds beyond them.
    pub(super) fn attributes(self) -> String {
        let step = |nanos: u64| {
            let reading = self.shift(nanos) + i128::from(nanos);
            format!("[{nanos},{},{}]", reading.div_euclid(1000), reading.rem_euclid(1000))
        };
        let steps = Vec::from_iter(self.clock_steps().into_iter().map(step)).join(",");
        let kind = if self.wall_clock.offset().is_some() { "wall" } else { "boot" };
        let phase = self.start.as_nanos() % (1 << 52);
        format!(
            "data-nanos=\"{}\" data-phase=\"{phase}\" data-clock=\"{kind}\" data-steps=\"[{steps}]\"",
            self.nanos()
        )
    }

    /// Marks the two ends. The script replaces them with round times in the part that shows.
    pub(super) fn write_ruler(self, html: &mut Html) {
        let [first, last] = [self.start, self.end].map(|time| escaped_name(self.moment(time)));
        html.markup(format_args!(
            "<div class=\"axis\"><span>{first}</span><span class=\"last\">{last}</span></div>\n"
        ));
    }
}
