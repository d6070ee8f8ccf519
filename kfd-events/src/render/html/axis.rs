//! Where a moment lies in a drawing.

use super::frame::Html;
use crate::analysis::report::describe::charts::InputCharts;
use crate::event::units::BootTime;
use crate::event::words::Nanos;
use crate::render::times::Times;

/// The size of every drawing in its own units. A browser holds them exactly up to 16 million.
pub(super) const WIDTH: u64 = 10_000_000;
pub(super) const HEIGHT: u64 = 100;

/// `part` of `whole`, on a scale that ends at `full`.
pub(super) fn scaled(part: u64, whole: u64, full: u64) -> u64 {
    (u128::from(part.min(whole)) * u128::from(full) / u128::from(whole.max(1))) as u64
}

/// The time of one input.
#[derive(Clone, Copy)]
pub(super) struct Axis<'a> {
    pub(super) input: &'a InputCharts,
    pub(super) times: &'a Times,
}

impl Axis<'_> {
    pub(super) fn nanos(self) -> u64 {
        self.input.end.nanos_since(self.input.start)
    }

    /// A moment outside the input lies at its edge.
    pub(super) fn x(self, time: BootTime) -> u64 {
        scaled(time.nanos_since(self.input.start), self.nanos(), WIDTH)
    }

    pub(super) fn clamp(self, time: BootTime) -> BootTime {
        time.clamp(self.input.start, self.input.end)
    }

    pub(super) fn moment(self, time: BootTime) -> String {
        self.times.moment(self.input.wall_clock.unix_nanos(time), time)
    }
}

/// Marks the two ends. The script replaces them with round times in the part that shows.
pub(super) fn write_ruler(html: &mut Html, nanos: u64) {
    html.markup(format_args!(
        "<div class=\"axis\"><span>0 s</span><span class=\"last\">{}</span></div>\n",
        Nanos(nanos)
    ));
}
