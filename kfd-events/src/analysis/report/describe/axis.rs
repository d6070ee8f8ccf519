//! Puts the inputs of several boots on one axis of time.

use std::collections::HashMap;

use crate::analysis::report::totals::finished::FinishedSummary;
use crate::event::units::BootTime;

#[derive(Debug, Default)]
pub(crate) struct Axis {
    /// What to add to a boot's times. One wall-clock offset serves all inputs of a boot, so that they
    /// line up exactly.
    shifts: HashMap<String, i128>,
    offsets_read: usize,
    lacks_wall_clock: bool,
}

/// Where an input lies on the axis.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement {
    /// What to add to its times.
    pub(crate) shift: i128,
    /// Its first and last moment, if it has any.
    pub(crate) extent: Option<(i128, i128)>,
}

impl Axis {
    pub(crate) fn place(&mut self, finished: &FinishedSummary) -> Placement {
        let boot = &finished.header().boot_id;
        let known = boot.as_ref().and_then(|boot| self.shifts.get(boot)).copied();
        let shift = known.unwrap_or_else(|| {
            let offset = finished.wall_clock.unix_nanos(BootTime::BOOT);
            self.lacks_wall_clock |= offset.is_none();
            self.offsets_read += 1;
            offset.unwrap_or(0).into()
        });
        self.shifts.extend(boot.clone().map(|boot| (boot, shift)));
        let on_axis = |time: BootTime| i128::from(time.as_nanos()) + shift;
        let observed = finished.observed.filter(|(first, last)| first <= last);
        Placement { shift, extent: observed.map(|(first, last)| (on_axis(first), on_axis(last))) }
    }

    /// Whether the times of all inputs can be compared.
    pub(crate) fn is_shared(&self) -> bool {
        self.offsets_read <= 1 || !self.lacks_wall_clock
    }
}
