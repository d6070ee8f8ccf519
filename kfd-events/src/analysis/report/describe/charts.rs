//! What a page needs, beyond the figures, to draw one input.
#![cfg_attr(not(feature = "render"), allow(dead_code, reason = "only a page reads these"))]

use crate::analysis::report::figures::ProcessReport;
use crate::analysis::report::totals::charts::StreamStrips;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::ProcessTotals;
use crate::analysis::report::totals::strip::Tracks;
use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::wall_clock::WallClock;

/// One entry for each source. It is `None` if the summary kept no charts, or covers no time.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Charts(pub(crate) Vec<Option<InputCharts>>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct InputCharts {
    pub(crate) start: BootTime,
    pub(crate) end: BootTime,
    pub(crate) wall_clock: WallClock,
    pub(crate) stream: StreamStrips,
    pub(crate) unlisted_incidents: u64,
    /// The few that are worth drawing, the most important first.
    pub(crate) processes: Vec<(ProcessReport, Tracks)>,
}

/// `rows` are the figures of the summary's processes in their order, and then those of the rest.
pub(crate) fn describe(finished: &FinishedSummary, rows: &[ProcessReport]) -> Option<InputCharts> {
    let stream = finished.charting.as_deref()?.clone();
    let (start, end) = finished.observed.filter(|(start, end)| start < end)?;
    // A few pasted lines, or a log in which nothing happened, make no picture.
    if finished.header().format.is_log()
        && (end < start.plus(SECOND_NS) || finished.incidents.is_empty())
    {
        return None;
    }
    let with_tracks =
        |place: usize| (rows[place].clone(), finished.processes[place].tracks.clone());
    let mut processes: Vec<_> = finished.charted_processes().into_iter().map(with_tracks).collect();
    // The longest stall of all can be that of a process that had to be summed with others.
    let longest_listed = finished.processes.iter().map(ProcessTotals::longest_stall_ns).max();
    if finished.rest.as_ref().map(|rest| rest.sum.longest_stall_ns()) > longest_listed {
        processes.splice(..0, rows.last().map(|sum| (sum.clone(), Tracks::new())));
    }
    let (wall_clock, unlisted_incidents) =
        (finished.wall_clock.clone(), finished.incidents.unlisted());
    Some(InputCharts { start, end, wall_clock, stream, unlisted_incidents, processes })
}
