//! The lines at the top: what is shown, and what cannot be seen.

use kfd_events::analysis::{BlindSpot, KindCoverage, Report};
use kfd_events::internal::Clock;
use kfd_events::render::{Count, Nanos, TimeZone};
use kfd_events::{BootTime, EventMask, Processes, Text};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::fit::{cut, shorten, wrap};
use crate::advice::sudo::SUDO_KFD_WATCH;
use crate::commands::top::board::Snapshot;
use crate::terminal::clock;

/// A time of day, or seconds since boot if the stream does not know the wall clock.
pub fn moment(snapshot: &Snapshot, time: BootTime) -> String {
    let Some(offset) = snapshot.offset else { return clock::since_boot(time, 1) };
    let mut clock = Clock::local(TimeZone::system(), 0);
    // After the present, the clock gives a time on another day its date.
    clock.format(offset.saturating_add_unsigned(snapshot.now.as_nanos()));
    clock.format(offset.saturating_add_unsigned(time.as_nanos())).into()
}

pub fn title(snapshot: &Snapshot, width: usize) -> Line<'static> {
    let (header, time) = (&snapshot.header, moment(snapshot, snapshot.now));
    let parts = [
        Some("kfd-watch"),
        header.coverage.simulated.then_some("SIMULATED"),
        header.host.as_deref(),
        Some(&snapshot.source),
    ];
    let words = Text::new(Vec::from_iter(parts.into_iter().flatten()).join("  ")).to_string();
    let words = cut(&words, width.saturating_sub(time.len() + 1));
    let gap = " ".repeat(width.saturating_sub(Span::raw(&words).width() + time.len()));
    Line::raw(format!("{words}{gap}{time}")).bold()
}

/// Everything that is wrong with the view, the gravest first.
pub fn warnings(report: &Report, snapshot: &Snapshot) -> Vec<String> {
    let mut warnings = Vec::from_iter(snapshot.losses.map(|(count, last)| {
        let ago = Nanos(snapshot.now.as_nanos().saturating_sub(last.as_nanos()));
        format!("EVENTS LOST {}, last {ago} ago: figures are lower bounds", Count(count, "time"))
    }));
    for coverage in report.sources.iter().map(|source| &source.coverage) {
        for spot in &coverage.blind_spots {
            warnings.push(match spot {
                BlindSpot::EvictionsLost if snapshot.losses.is_some() => continue,
                BlindSpot::OtherProcesses => {
                    format!("INCOMPLETE without root: a stall shows only once it ends. Use {SUDO_KFD_WATCH} top")
                }
                _ => format!("INCOMPLETE: {spot}"),
            });
        }
        let is_left_out = |kind: &_| coverage.kinds.get(kind) == Some(&KindCoverage::NotCollected);
        let unasked =
            (EventMask::all() - snapshot.header.coverage.events).kinds().filter(is_left_out);
        let unasked: Vec<String> = unasked.map(|kind| kind.to_string()).collect();
        warnings.extend(
            (!unasked.is_empty()).then(|| format!("not collected: {}", unasked.join(", "))),
        );
        warnings.extend(
            (coverage.malformed > 0)
                .then(|| format!("{} could not be read", Count(coverage.malformed, "line"))),
        );
    }
    warnings.extend(snapshot.warnings.iter().map(|warning| Text::new(warning).to_string()));
    warnings
}

pub fn coverage(
    report: &Report,
    snapshot: &Snapshot,
    width: usize,
    most: usize,
) -> Vec<Line<'static>> {
    let warnings = warnings(report, snapshot);
    if warnings.is_empty() {
        let whose = match snapshot.header.coverage.processes {
            Processes::All => "all processes",
            _ => "the watched processes",
        };
        let stacks =
            if snapshot.stack_gap.is_some() { " No kernel stacks (Enter says why)." } else { "" };
        return wrap(
            &format!("Sees {whose}. No events lost.{stacks}"),
            width,
            Style::new().green(),
        );
    }
    let style = Style::new().yellow().bold();
    shorten(warnings.iter().flat_map(|trouble| wrap(trouble, width, style)).collect(), most, width)
}
