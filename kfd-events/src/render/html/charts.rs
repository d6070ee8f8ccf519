//! Lays out the charts, and shares the page's room among them.

use super::addresses::{LEGEND, Plot};
use super::axis::{Axis, HEIGHT, WIDTH, scaled, write_ruler};
use super::frame::Html;
use super::page::Page;
use super::rows::{LOWEST_BAR, close_row, label, open_row};
use super::timeline::Group;
use crate::analysis::report::Report;
use crate::analysis::report::describe::charts::InputCharts;
use crate::analysis::report::figures::JobReport;
use crate::analysis::report::totals::charts::fair_share;
use crate::event::words::Nanos;
use crate::render::text::active_processes;
use crate::render::text::job::{stall_time_or_unknown, titles};

const INPUTS: usize = 12;
const PROCESSES: usize = 16;
/// An input's first processes are the worst in each way, so these are always drawn.
const FEWEST_PROCESSES: usize = 5;
const PLOTS: usize = 4;
const WORKERS: usize = 32;
/// A mark of a timeline takes about 120 bytes and can be drawn twice. One of a plot takes about 50.
const TIMELINE_MARKS: usize = 4000;
const PLOT_MARKS: usize = 4000;

const KEY_TO_STALLS: &str = " While a process is stopped, none of its GPU work runs. \
    A low bar means that it was stopped for only part of that time.";
const CONTROLS: &str = "<div class=\"controls screen-only\" hidden>\
    <button data-scale=\"0.5\">Zoom in</button>\
    <button data-scale=\"2\" data-needs-zoom>Zoom out</button>\
    <button data-pan=\"-0.5\" data-needs-zoom aria-label=\"Earlier\">←</button>\
    <button data-pan=\"0.5\" data-needs-zoom aria-label=\"Later\">→</button>\
    <button data-scale=\"Infinity\" data-needs-zoom>Show all</button><output></output></div>\n";

/// All that is drawn of one input. It zooms as one.
struct Chart<'a> {
    source: usize,
    input: &'a InputCharts,
    groups: Vec<Group<'a>>,
    plots: Vec<Plot<'a>>,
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

impl<'a> Chart<'a> {
    fn new(report: &'a Report, (source, input): (usize, &'a InputCharts), inputs: usize) -> Self {
        let drawn = input.processes.iter().take((PROCESSES / inputs).max(FEWEST_PROCESSES));
        let mut groups = vec![Group::for_gaps(input), Group::for_incidents(report, source, input)];
        groups.extend(drawn.clone().map(|(process, tracks)| Group::for_process(process, tracks)));
        groups.push(Group::for_regions(report, source, input));
        groups.retain(|group| !group.is_empty());

        let plots = drawn.clone().filter_map(|(process, tracks)| Plot::new(process, tracks));
        let mut plots: Vec<Plot<'a>> = plots.collect();
        plots.sort_by_key(|plot| !plot.has_bounces());
        plots.truncate(PLOTS.div_ceil(inputs));
        let active = active_processes(report).into_iter().filter(|one| one.source == source);
        let undrawn_processes = active.count().saturating_sub(drawn.count());
        Self { source, input, groups, plots, undrawn_processes }
    }
}

pub(super) fn write_charts(page: &mut Page<'_>) {
    let report = page.report;
    if let Some(job) = report.job.as_ref().filter(|_| report.sources.len() > 1) {
        write_job(&mut page.html, job);
    }
    let inputs = drawn_inputs(report);
    let charts = inputs.iter().map(|&input| Chart::new(report, input, inputs.len()));
    let charts: Vec<Chart<'_>> = charts.filter(|chart| !chart.groups.is_empty()).collect();

    let rows = charts.iter().flat_map(|chart| &chart.groups).flat_map(|group| &group.rows);
    let rows: Vec<usize> = rows.map(|row| row.strip.cells().len()).collect();
    let bands: Vec<usize> =
        charts.iter().flat_map(|chart| &chart.plots).flat_map(Plot::lengths).collect();
    let limits = (fair_share(&rows, TIMELINE_MARKS), fair_share(&bands, PLOT_MARKS));
    charts.into_iter().for_each(|chart| write_chart(page, chart, limits));
    page.html.more(report.charts.0.iter().flatten().count() - inputs.len(), "timeline");
}

fn write_chart(page: &mut Page<'_>, chart: Chart<'_>, (row_limit, band_limit): (usize, usize)) {
    let headings = ["Timeline", "Addresses over time"].map(|it| page.tagged(chart.source, it));
    let (html, axis) = (&mut page.html, Axis { input: chart.input, times: &page.times });
    let (nanos, start) = (axis.nanos(), axis.moment(chart.input.start));
    html.markup(format_args!(
        "<section class=\"chart zoomable\" data-width=\"{WIDTH}\" data-nanos=\"{nanos}\">\n"
    ));
    html.element("h2", &headings[0]);
    let has_stalls = chart.input.processes.iter().any(|(one, _)| one.stalls.stopped_ns > 0);
    let key = if has_stalls { KEY_TO_STALLS } else { "" };
    html.element("p class=\"note\"", format_args!("{} from {start}.{key}", Nanos(nanos)));
    html.markup(CONTROLS);
    write_ruler(html, nanos);
    chart.groups.into_iter().for_each(|group| group.write(html, axis, row_limit));
    html.more(chart.undrawn_processes, "process");
    if !chart.plots.is_empty() {
        html.element("h2", &headings[1]);
        html.markup(LEGEND);
        write_ruler(html, nanos);
        chart.plots.into_iter().for_each(|plot| plot.write(html, axis, band_limit));
    }
    html.markup("</section>\n");
}

/// Each input has its own clock and timeline. This puts the workers of all on one axis.
fn write_job(html: &mut Html, job: &JobReport) {
    if job.any_stopped_ns == 0 {
        return;
    }
    html.markup("<section class=\"chart\"><h2>When each worker was stopped</h2>\n");
    write_ruler(html, job.observed_ns);
    let title = titles(job);
    for worker in job.workers.iter().take(WORKERS) {
        let label =
            label(&title(worker), &stall_time_or_unknown(worker.stopped_ns, worker.possible_ns));
        open_row(html, "critical", &label, None);
        let columns = worker.stall_ns.len() as u64;
        html.markup("<path d=\"");
        for (column, &nanos) in (0..).zip(&worker.stall_ns).filter(|(_, nanos)| **nanos > 0) {
            let (width, height) =
                (WIDTH / columns, scaled(nanos, job.observed_ns / columns, HEIGHT));
            let (left, height) = (column * width, height.max(LOWEST_BAR));
            html.markup(format_args!("M{left} {HEIGHT}v-{height}h{width}v{height}z"));
        }
        html.markup("\"/>");
        close_row(html);
    }
    html.more(job.workers.len().saturating_sub(WORKERS), "worker");
    html.markup("</section>\n");
}
