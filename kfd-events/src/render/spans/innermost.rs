//! Which region was the innermost at a given time.

use std::sync::Arc;

use crate::analysis::collections::Map;
use crate::analysis::track::regions::OpenRegions;
use crate::analysis::track::span::Span;
use crate::event::units::BootTime;

/// Rows come late, so the regions of earlier times are kept until the tracker has settled them.
#[derive(Debug, Default)]
pub(super) struct InnermostRegions {
    /// Each holds from its time to the next one's.
    changes: Vec<(BootTime, Option<Arc<str>>)>,
    /// How many of those there were at the last settling.
    older: usize,
    /// The regions of the open stalls that began before all of `changes`.
    of_old_stalls: Map<BootTime, Arc<str>>,
}

impl InnermostRegions {
    pub(super) fn on_change(&mut self, time: BootTime, open: &OpenRegions) {
        let time = self.changes.last().map_or(time, |last| time.max(last.0));
        self.changes.push((time, open.innermost().cloned()));
    }

    pub(super) fn at(&self, time: BootTime) -> Option<&Arc<str>> {
        match self.changes.partition_point(|change| change.0 <= time) {
            0 => self.of_old_stalls.get(&time),
            begun => self.changes[begun - 1].1.as_ref(),
        }
    }

    pub(super) fn forget_settled(&mut self, unsettled: &[Span]) {
        let mut of_old_stalls = Map::default();
        for span in unsettled {
            if let Span::Stall(stall) = span
                && let Some(region) = self.at(stall.start)
            {
                of_old_stalls.insert(stall.start, Arc::clone(region));
            }
        }
        self.of_old_stalls = of_old_stalls;
        // The last of the older changes still holds until the first of the newer ones.
        self.changes.drain(..self.older.saturating_sub(1));
        self.older = self.changes.len();
    }
}
