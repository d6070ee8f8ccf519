//! Lays out the charts, and shares the page's room among them.

use super::addresses::bands;
use super::axis::Axis;
use super::frame::{Html, escaped, escaped_name};
use super::marks::PlacedRow;
use super::page::Page;
use super::rows::Row;
use super::timeline::Group;
use crate::analysis::report::Report;
use crate::analysis::report::describe::charts::InputCharts;
use crate::analysis::report::totals::charts::fair_share;
use crate::event::units::BootTime;
use crate::event::words::Nanos;
use crate::recording::wall_clock::WallClock;
use crate::render::text::active_processes;

const INPUTS: usize = 12;
const PROCESSES: usize = 16;
/// An input's first processes are the worst in each way, so these are always drawn.
const FEWEST_PROCESSES: usize = 5;
/// This many processes get their addresses drawn.
const PLOTS: usize = 4;
/// This many marks are there without the script. Each takes about 120 bytes.
const OVERVIEW_MARKS: usize = 2500;

const KEY: &str =
    "A solid mark is one thing that happened. A pale one joins several, and its row says so.";
const KEY_TO_ADDRESSES: &str = "In each row, higher addresses are higher up.";
const CONTROLS: &str = "<div class=\"controls screen-only\" hidden>\
    <button data-scale=\"0.5\">Zoom in</button>\
    <button data-scale=\"2\" data-needs-zoom>Zoom out</button>\
    <button data-pan=\"-0.5\" data-needs-zoom aria-label=\"Earlier\">←</button>\
    <button data-pan=\"0.5\" data-needs-zoom aria-label=\"Later\">→</button>\
    <button data-scale=\"Infinity\" data-needs-zoom>Show all</button></div>\n";

/// Rows that share their time, and zoom as one.
struct Chart {
    heading: String,
    start: BootTime,
    end: BootTime,
    wall_clock: WallClock,
    groups: Vec<Group>,
    bands: Vec<Group>,
    undrawn_processes: usize,
}

/// The worst inputs, and the one with the longest stall.
fn drawn_inputs(report: &Report) -> Vec<(usize, &InputCharts)> {
    let longest = report
        .processes
        .iter()
        .max_by_key(|process| process.stalls.longest.first().map(|stall| stall.duration_ns));
    let longest = longest.filter(|process| !process.stalls.longest.is_empty());
    let is_drawn = |source: usize| source < INPUTS || longest.is_some_and(|it| it.source == source);
    let inputs = report.charts.0.iter().enumerate().filter(|(source, _)| is_drawn(*source));
    inputs.filter_map(|(source, input)| Some((source, input.as_ref()?))).collect()
}

impl Chart {
    fn for_input(page: &Page<'_>, (source, input): (usize, &InputCharts), inputs: usize) -> Self {
        let report = page.report;
        let drawn = input.processes.iter().take((PROCESSES / inputs).max(FEWEST_PROCESSES));
        let mut groups = vec![Group::for_gaps(input), Group::for_incidents(report, source, input)];
        groups.extend(drawn.clone().map(|(process, tracks)| Group::for_process(process, tracks)));
        groups.push(Group::for_regions(report, source, input));
        groups.retain(|group| !group.rows.is_empty());

        let mut plotted = Vec::from_iter(drawn.clone());
        plotted.sort_by_key(|(process, _)| process.ping_pong.is_empty());
        let plots = plotted.into_iter().map(|(process, tracks)| bands(process, tracks));
        let plots = plots.filter(|bands| !bands.is_empty()).take(PLOTS.div_ceil(inputs));
        let active = active_processes(report).into_iter().filter(|one| one.source == source);
        Self {
            heading: page.tagged(source, "Timeline"),
            start: input.start,
            end: input.end,
            wall_clock: input.wall_clock.clone(),
            groups,
            bands: plots.flatten().collect(),
            undrawn_processes: active.count().saturating_sub(drawn.count()),
        }
    }

    /// Each input has its own clock and timeline. This puts the workers of all on one axis.
    fn for_job(report: &Report) -> Option<Self> {
        let job =
            report.job.as_ref().filter(|job| report.sources.len() > 1 && job.any_stopped_ns > 0)?;
        let mut wall_clock = WallClock::default();
        if let Some(start) = report.sources.iter().filter_map(|source| source.start_unix_ns).min() {
            wall_clock.add_offset(BootTime::BOOT, start);
        }
        Some(Self {
            heading: "When each worker was stopped".into(),
            start: BootTime::BOOT,
            end: BootTime::BOOT.plus(job.observed_ns),
            wall_clock,
            groups: vec![Group::for_workers(job)],
            bands: Vec::new(),
            undrawn_processes: 0,
        })
    }

    fn write(&self, page: &mut Page<'_>, limit: usize) {
        let axis = Axis {
            start: self.start,
            end: self.end,
            wall_clock: &self.wall_clock,
            times: &page.times,
        };
        let html = &mut page.html;
        html.markup(format_args!("<section class=\"chart\" {}>\n", axis.attributes()));
        html.element("h2", &self.heading);
        html.element(
            "p class=\"note\"",
            format_args!("{} from {}. {KEY}", Nanos(axis.nanos()), axis.moment(self.start)),
        );
        html.markup(format_args!("<header>{CONTROLS}"));
        axis.write_ruler(html);
        html.markup("</header>\n");
        self.groups.iter().for_each(|group| write_group(html, group, axis, limit));
        html.more(self.undrawn_processes, "process");
        if !self.bands.is_empty() {
            html.element("h2", "Addresses over time");
            html.element("p class=\"note\"", KEY_TO_ADDRESSES);
            self.bands.iter().for_each(|group| write_group(html, group, axis, limit));
        }
        html.markup("<output class=\"screen-only\" hidden></output></section>\n");
    }
}

fn write_group(html: &mut Html, group: &Group, axis: Axis<'_>, limit: usize) {
    let (title, remark) = (escaped_name(&group.title), escaped(&group.remark));
    html.markup(format_args!(
        "<div class=\"group {}\"><h3>{title} <span>{remark}</span></h3>\n",
        group.class
    ));
    group.rows.iter().for_each(|row| row.write(html, axis, limit));
    html.markup("</div>\n");
}

/// Returns the rows in the order in which they were written.
pub(super) fn write_charts(page: &mut Page<'_>) -> Vec<PlacedRow> {
    let (report, inputs) = (page.report, drawn_inputs(page.report));
    let of_inputs = inputs.iter().map(|&input| Chart::for_input(page, input, inputs.len()));
    let charts = Chart::for_job(report).into_iter().chain(of_inputs);
    let charts = Vec::from_iter(charts.filter(|chart| !chart.groups.is_empty()));

    let groups = charts.iter().flat_map(|chart| chart.groups.iter().chain(&chart.bands));
    let lengths = Vec::from_iter(groups.flat_map(|group| &group.rows).map(Row::overview_length));
    let limit = fair_share(&lengths, OVERVIEW_MARKS);
    charts.iter().for_each(|chart| chart.write(page, limit));
    page.html.more(report.charts.0.iter().flatten().count() - inputs.len(), "timeline");

    let rows = |Chart { groups, bands, start, .. }: Chart| {
        groups.into_iter().chain(bands).flat_map(|group| group.rows).map(move |row| (row, start))
    };
    charts.into_iter().flat_map(rows).collect()
}
