//! Chooses the rows of one input's timeline.

use std::collections::BTreeMap;

use super::axis::{Axis, HEIGHT, scaled};
use super::frame::{Html, escaped_name};
use super::rows::{Measure, Row, close_row, open_row, write_bar};
use crate::analysis::report::Report;
use crate::analysis::report::describe::charts::InputCharts;
use crate::analysis::report::figures::{LongStall, ProcessReport};
use crate::analysis::report::totals::strip::{Cell, Strip, Track, Tracks};
use crate::analysis::track::span::Ending;
use crate::event::words::{Bytes, Nanos};
use crate::render::text::job::stall_time_or_unknown;
use crate::render::text::page::with_commas;

const REGIONS: usize = 8;

/// The rows under one heading.
pub(super) struct Group<'a> {
    title: String,
    remark: String,
    pub(super) rows: Vec<Row<'a>>,
    longest: Option<&'a LongStall>,
}

fn total(strip: &Strip) -> u64 {
    strip.cells().iter().map(|cell| cell.amount).fold(0, u64::saturating_add)
}

fn row<'a>(label: &str, figure: impl ToString, class: &str, of: (Measure<'a>, Strip)) -> Row<'a> {
    let (label, figure, class) = (label.to_owned(), figure.to_string(), class.to_owned());
    Row { label, figure, class, measure: of.0, strip: of.1 }
}

/// Takes amounts in equal parts of the input's time.
fn from_columns(amounts: &[u64], input: &InputCharts) -> Strip {
    let (mut strip, nanos) = (Strip::default(), input.end.nanos_since(input.start));
    let edge = |column: u64| input.start.plus(scaled(column, amounts.len() as u64, nanos));
    for (column, &amount) in (0..).zip(amounts).filter(|(_, amount)| **amount > 0) {
        strip.add(Cell { amount, ..Cell::span(edge(column), edge(column + 1)) });
    }
    strip
}

impl<'a> Group<'a> {
    fn new(title: &str, rows: Vec<Row<'a>>) -> Self {
        Self { title: title.to_owned(), remark: String::new(), rows, longest: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.longest.is_none()
    }

    pub(super) fn for_gaps(input: &InputCharts) -> Self {
        let strips = [
            ("events may be lost", "lost", &input.stream.losses),
            ("not everything was watched", "lost", &input.stream.gaps),
            ("the host slept", "asleep", &input.stream.sleeps),
        ];
        let rows = strips.into_iter().filter_map(|(label, class, strip)| {
            let inside = strip.filtered(|cell| cell.start <= input.end && input.start <= cell.end);
            (!inside.cells().is_empty())
                .then(|| row(label, "", class, (Measure::Blindness, inside)))
        });
        Self::new("Loss and gaps", rows.collect())
    }

    pub(super) fn for_incidents(report: &'a Report, source: usize, input: &InputCharts) -> Self {
        let mut by_kind: BTreeMap<&str, (Vec<_>, Strip)> = BTreeMap::new();
        let all = || report.incidents.iter().filter(|incident| incident.source == source);
        for incident in all() {
            let Some(time) = incident.time_ns else { continue };
            let (incidents, strip) = by_kind.entry(incident.kind).or_default();
            incidents.push(incident);
            strip.add(Cell::moment(time, 1));
        }
        let rows = by_kind.into_iter().map(|(kind, (incidents, strip))| {
            let label = kind.replace("vm_", "VM ").replace('_', " ");
            let class = format!("incident {kind}");
            row(&label, incidents.len(), &class, (Measure::Incidents(incidents), strip))
        });
        let mut group = Self::new("GPU incidents", rows.collect());
        let (untimed, unlisted) =
            (all().filter(|incident| incident.time_ns.is_none()).count(), input.unlisted_incidents);
        group.remark = with_commas([
            (untimed > 0).then(|| format!("without {untimed} of unknown time")),
            (unlisted > 0).then(|| format!("{unlisted} more show only as reports")),
        ]);
        if unlisted > 0 {
            let strip = from_columns(&report.sources[source].timeline.device_events, input);
            let of = (Measure::Count("report"), strip);
            group.rows.push(row("reports of any kind", total(&of.1), "critical", of));
        }
        group
    }

    pub(super) fn for_regions(report: &Report, source: usize, input: &InputCharts) -> Self {
        let regions = || report.regions.iter().filter(|region| region.source == source);
        let rows = regions().filter_map(|region| {
            let strip = input.stream.regions.0.get(&region.name)?.clone();
            Some(row(&region.name, Nanos(region.total_ns), "region", (Measure::Time("run"), strip)))
        });
        let mut group = Self::new("Regions", rows.take(REGIONS).collect());
        if group.rows.len() < regions().count() {
            group.remark = format!("{} of {} are drawn", group.rows.len(), regions().count());
        }
        group
    }

    pub(super) fn for_process(process: &'a ProcessReport, tracks: &Tracks) -> Self {
        let (stalls, mut tracks, mut rows) = (&process.stalls, tracks.clone(), Vec::new());
        for cause in &process.causes {
            if let Some(strip) = tracks.remove(&Track::Stalls(cause.cause, cause.basis)) {
                let (label, time) = (format!("stopped {}", cause.reason()), Nanos(total(&strip)));
                rows.push(row(&label, time, cause.cause.name(), (Measure::Time("stall"), strip)));
            }
        }
        // Counters tell of the same time as events, so they are drawn only where they say more.
        let drawn_ns = rows.iter().map(|row| total(&row.strip)).fold(0, u64::saturating_add);
        if let Some(strip) = tracks.remove(&Track::Counted).filter(|_| drawn_ns < stalls.stopped_ns)
        {
            let (label, time) = ("stopped about then, by the counters", Nanos(total(&strip)));
            rows.push(row(label, time, "unknown", (Measure::CountedTime, strip)));
        }
        rows.extend(tracks.remove(&Track::PossibleStall).map(|strip| {
            row("possibly stopped", Nanos(total(&strip)), "doubt", (Measure::Time("span"), strip))
        }));
        rows.extend(tracks.remove(&Track::BytesMoved).map(|strip| {
            row("memory moved", Bytes(total(&strip)), "traffic", (Measure::Bytes, strip))
        }));
        rows.extend(tracks.remove(&Track::PageFaults).map(|strip| {
            row("page faults", total(&strip), "traffic", (Measure::Count("page fault"), strip))
        }));
        let remark = match (stalls.stopped_ns, stalls.possible_ns) {
            (0, Some(0)) => "never stopped".into(),
            (certain, possible) => {
                format!("time stopped: {}", stall_time_or_unknown(certain, possible))
            }
        };
        Self { title: process.title(), remark, rows, longest: stalls.longest.first() }
    }

    pub(super) fn write(self, html: &mut Html, axis: Axis<'_>, limit: usize) {
        let (title, remark) = (escaped_name(&self.title), escaped_name(&self.remark));
        html.markup(format_args!("<h3>{title} <span>{remark}</span></h3>\n"));
        let is_traffic = |row: &Row<'_>| matches!(row.measure, Measure::Bytes | Measure::Count(_));
        let (traffic, others): (Vec<_>, Vec<_>) = self.rows.into_iter().partition(is_traffic);
        others.into_iter().for_each(|row| row.write(html, axis, limit));
        self.longest.iter().for_each(|stall| write_longest(html, axis, stall));
        traffic.into_iter().for_each(|row| row.write(html, axis, limit));
    }
}

/// It has a row of its own, straight from the report, so that no joining of marks can hide it.
fn write_longest(html: &mut Html, axis: Axis<'_>, stall: &LongStall) {
    let (left, right) = (axis.x(stall.start_ns), axis.x(stall.start_ns.plus(stall.duration_ns)));
    let (centre, view, time) = (left.midpoint(right), 3 * (right - left), Nanos(stall.duration_ns));
    let state = if stall.ending == Ending::Open { ", still open" } else { "" };
    let label = format!(
        "<span>longest stall{state} <button hidden class=\"screen-only\" data-centre=\"{centre}\" \
         data-width=\"{view}\">show</button></span><b>{time}</b>"
    );
    open_row(html, "longest", &label, None);
    html.markup("<g class=\"overview\">");
    write_bar(html, (left, right), HEIGHT, &format!("{time} at {}", axis.moment(stall.start_ns)));
    html.markup("</g>");
    close_row(html);
}
