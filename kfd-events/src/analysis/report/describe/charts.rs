//! What a page needs, beyond the figures, to draw one input.
#![cfg_attr(not(feature = "render"), allow(dead_code, reason = "only a page reads these"))]

use crate::analysis::report::figures::ProcessReport;
use crate::analysis::report::totals::charts::Charting;
use crate::analysis::report::totals::finished::Digest;
use crate::analysis::report::totals::process::Totals;
use crate::analysis::report::totals::strip::Tracks;
use crate::event::units::BootTime;
use crate::recording::wall_clock::WallClock;

/// One entry for each source. It is `None` if the summary kept no charts, or covers no time.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Charts(pub(crate) Vec<Option<InputCharts>>);

#[derive(Debug, Clone, PartialEq)]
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
pub(crate) fn describe(digest: &Digest, rows: &[ProcessReport]) -> Option<InputCharts> {
    let stream = digest.charting.as_deref()?.clone();
    let (start, end) = digest.observed.filter(|(start, end)| start < end)?;
    let with_tracks = |place: usize| (rows[place].clone(), digest.processes[place].tracks.clone());
    let mut processes: Vec<_> = digest.charted_processes().into_iter().map(with_tracks).collect();
    // The longest stall of all can be that of a process that had to be summed with others.
    let longest_listed = digest.processes.iter().map(Totals::longest_stall_ns).max();
    if digest.rest.as_ref().map(|rest| rest.sum.longest_stall_ns()) > longest_listed {
        processes.splice(..0, rows.last().map(|sum| (sum.clone(), Tracks::new())));
    }
    let (wall_clock, unlisted_incidents) = (digest.wall_clock.clone(), digest.incidents.unlisted());
    Some(InputCharts { start, end, wall_clock, stream, unlisted_incidents, processes })
}
