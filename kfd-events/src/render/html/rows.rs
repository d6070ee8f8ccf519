//! One labelled row of a chart. The label says what the row shows, so no meaning rests on colour.

use super::axis::{Axis, HEIGHT, WIDTH, scaled};
use super::frame::{Html, escaped_name};
use crate::analysis::report::figures::IncidentReport;
use crate::analysis::report::totals::strip::{Cell, Strip};
use crate::event::words::{Bytes, Count, Nanos};

/// The eye can tell this many marks in a row apart. More are joined until the reader zooms in.
const DISTINCT_MARKS: usize = 120;
const OVERVIEW_BARS: u64 = 160;
/// No bar is lower than this, so that nothing that happened is invisible.
pub(super) const LOWEST_BAR: u64 = 12;

/// What the cells of a row measure.
#[derive(Debug, Clone)]
pub(super) enum Measure<'a> {
    /// Spans that go by this noun. A bar is as high as the share of its time that they took.
    Time(&'static str),
    /// The same for readings of a counter, which tell only roughly when.
    CountedTime,
    /// Time in which something could not be seen, however little.
    Blindness,
    Bytes,
    /// Things that go by this noun.
    Count(&'static str),
    Incidents(Vec<&'a IncidentReport>),
}

#[derive(Debug, Clone)]
pub(super) struct Row<'a> {
    pub(super) label: String,
    pub(super) figure: String,
    pub(super) class: String,
    pub(super) measure: Measure<'a>,
    pub(super) strip: Strip,
}

/// Opens a row and its drawing, which [`close_row`] ends. `label` is markup.
pub(super) fn open_row(html: &mut Html, class: &str, label: &str, detail_from: Option<usize>) {
    let zoom = detail_from.map(|zoom| format!(" data-detail-from=\"{zoom}\"")).unwrap_or_default();
    html.markup(format_args!(
        "<div class=\"row {class}\"><div class=\"label\">{label}</div><div class=\"track\">\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" preserveAspectRatio=\"none\" aria-hidden=\"true\"{zoom}>"
    ));
}

pub(super) fn close_row(html: &mut Html) {
    html.markup("</svg></div></div>\n");
}

pub(super) fn label(words: &str, figure: &str) -> String {
    format!("<span>{}</span><b>{}</b>", escaped_name(words), escaped_name(figure))
}

pub(super) fn write_bar(html: &mut Html, (left, right): (u64, u64), height: u64, title: &str) {
    let (left, height) = (left.min(WIDTH - 1), height.max(LOWEST_BAR));
    let (top, width) = (HEIGHT - height, right.saturating_sub(left).max(1));
    html.markup(format_args!(
        "<rect x=\"{left}\" y=\"{top}\" width=\"{width}\" height=\"{height}\"><title>{}</title></rect>",
        escaped_name(title)
    ));
}

/// A bucket that the input's edge cuts holds less, which must not look like a lull. A mere sliver
/// says little about its rate, so it counts as half a bucket.
fn full_amount(strip: &Strip, cell: &Cell, axis: Axis<'_>) -> u64 {
    let (start, end) = strip.extent(cell);
    let (whole, inside) = (end.nanos_since(start), axis.clamp(end).nanos_since(axis.clamp(start)));
    let scaled_up = u128::from(cell.amount) * u128::from(whole.max(1));
    (scaled_up / u128::from(inside.max(whole / 2).max(1))).try_into().unwrap_or(u64::MAX)
}

impl Row<'_> {
    /// Draws at most `limit` marks for the whole view, and as many for a magnified one.
    pub(super) fn write(mut self, html: &mut Html, axis: Axis<'_>, limit: usize) {
        self.strip.thin_to(limit);
        let marks = self.strip.cells().len();
        let overview =
            (marks > DISTINCT_MARKS).then(|| self.strip.by_time(axis.nanos() / OVERVIEW_BARS));
        let detail_from = overview.as_ref().map(|_| marks.div_ceil(DISTINCT_MARKS));
        open_row(html, &self.class, &label(&self.label, &self.figure), detail_from);
        self.write_layer(html, axis, "overview", overview.as_ref().unwrap_or(&self.strip));
        if overview.is_some() {
            self.write_layer(html, axis, "detail", &self.strip);
        }
        close_row(html);
    }

    fn write_layer(&self, html: &mut Html, axis: Axis<'_>, layer: &str, strip: &Strip) {
        let highest =
            strip.cells().iter().map(|cell| full_amount(strip, cell, axis)).max().unwrap_or(0);
        html.markup(format_args!("<g class=\"{layer}\">"));
        for cell in strip.cells() {
            let (start, end) = match self.measure {
                Measure::Incidents(_) | Measure::Blindness => (cell.start, cell.end),
                _ => strip.extent(cell),
            };
            let (start, end) = (axis.clamp(start), axis.clamp(end));
            let height = match self.measure {
                Measure::Time(_) | Measure::CountedTime => {
                    scaled(cell.amount, end.nanos_since(start), HEIGHT)
                }
                Measure::Bytes | Measure::Count(_) => {
                    scaled(full_amount(strip, cell, axis), highest, HEIGHT)
                }
                Measure::Incidents(_) | Measure::Blindness => HEIGHT,
            };
            write_bar(html, (axis.x(start), axis.x(end)), height, &self.title(cell, axis));
        }
        html.markup("</g>");
    }

    fn title(&self, cell: &Cell, axis: Axis<'_>) -> String {
        let (start, end) = (axis.clamp(cell.start), axis.clamp(cell.end));
        let what = match &self.measure {
            Measure::Time(_) if cell.count == 1 => Nanos(cell.amount).to_string(),
            Measure::Time(noun) => format!("{} in {}", Nanos(cell.amount), Count(cell.count, noun)),
            Measure::CountedTime => {
                return format!("{} counted by {}", Nanos(cell.amount), axis.moment(end));
            }
            Measure::Blindness if start == end => self.label.clone(),
            Measure::Blindness => {
                format!("{} within {}", self.label, Nanos(end.nanos_since(start)))
            }
            Measure::Bytes => Bytes(cell.amount).to_string(),
            Measure::Count(noun) => Count(cell.amount, noun).to_string(),
            Measure::Incidents(all) => {
                let only =
                    all.iter().find(|one| cell.count == 1 && one.time_ns == Some(cell.start));
                let words = only.map(|only| only.detail.clone());
                let words = words.unwrap_or_else(|| Count(cell.count, "incident").to_string());
                return format!("{}: {words}", axis.moment(cell.start));
            }
        };
        let is_one = cell.count == 1 && matches!(self.measure, Measure::Time(_));
        format!(
            "{what} {} {}",
            if is_one || start == end { "at" } else { "from" },
            axis.moment(start)
        )
    }
}
