//! What a page needs, beyond the figures, to draw one input.
#![cfg_attr(not(feature = "render"), allow(dead_code, reason = "only a page reads these"))]

use super::figures::ProcessReport;
use crate::analysis::summary::charts::{Charting, Tracks, longest_stall_ns};
use crate::analysis::summary::digest::Digest;
use crate::event::units::BootTime;
use crate::event::wall_clock::WallClock;

/// One entry for each source. It is `None` if the summary kept no charts, or covers no time.
#[derive(Debug, Clone, Default)]
pub(crate) struct Charts(pub(crate) Vec<Option<InputCharts>>);

/// Reports with the same figures are equal, whether or not they can be drawn.
impl PartialEq for Charts {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Debug, Clone)]
pub(crate) struct InputCharts {
    pub(crate) start: BootTime,
    pub(crate) end: BootTime,
    pub(crate) wall_clock: WallClock,
    pub(crate) stream: Charting,
    pub(crate) unlisted_incidents: u64,
    /// The few that are worth drawing, the most important first.
    pub(crate) processes: Vec<(ProcessReport, Tracks)>,
}

/// `rows` are the figures of the digest's processes in their order, and then those of the rest.
pub(super) fn describe(digest: &Digest, rows: &[ProcessReport]) -> Option<InputCharts> {
    let stream = digest.charting.as_deref()?.clone();
    let (start, end) = digest.observed.filter(|(start, end)| start < end)?;
    let with_tracks = |place: usize| (rows[place].clone(), digest.processes[place].tracks.clone());
    let mut processes: Vec<_> = digest.charted_processes().into_iter().map(with_tracks).collect();
    // The longest stall of all can be that of a process that had to be summed with others.
    let longest_listed = digest.processes.iter().map(longest_stall_ns).max();
    if digest.rest.as_ref().map(|rest| longest_stall_ns(&rest.sum)) > longest_listed {
        processes.splice(..0, rows.last().map(|sum| (sum.clone(), Tracks::new())));
    }
    let (wall_clock, unlisted_incidents) = (digest.wall_clock.clone(), digest.devices.unlisted);
    Some(InputCharts { start, end, wall_clock, stream, unlisted_incidents, processes })
}
