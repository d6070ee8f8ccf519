//! One labelled row of a chart, as it looks without the script. The label says what the row shows, so no
//! meaning rests on colour.

use super::axis::{Axis, HEIGHT, WIDTH, scaled};
use super::frame::{Html, escaped_name};
use crate::analysis::report::totals::strip::{Cell, Strip};
use crate::event::units::BootTime;
use crate::event::words::{Bytes, Count, Nanos, Share};

/// The eye can tell this many marks in a row apart. More are joined.
const DISTINCT_MARKS: usize = 120;
const BARS: u64 = 160;
/// No bar is lower than this, so that nothing that happened is invisible.
const LOWEST_BAR: u64 = 8;
const MILLION: u64 = 1_000_000;
/// A smaller share of the time is negligible, so it never fills a row.
const SMALLEST_FULL_SHARE: u64 = MILLION / 100;

/// What the cells of a row measure.
#[derive(Debug, Clone)]
pub(super) enum Measure {
    /// Spans that go by this noun.
    Time(&'static str),
    /// Time stopped, of which only the rough place is known.
    RoughTime,
    /// Time in which something could not be seen, however little.
    Blindness,
    Bytes,
    /// Things that go by this noun.
    Count(&'static str),
    /// A cell's `low` is its place among these details, if it is one incident.
    Incidents(Vec<String>),
    /// Things that go by this noun, between two addresses.
    Ranges {
        noun: &'static str,
        low: u64,
        high: u64,
    },
}

impl Measure {
    pub(super) fn is_time(&self) -> bool {
        matches!(self, Self::Time(_) | Self::RoughTime)
    }

    pub(super) fn is_rate(&self) -> bool {
        matches!(self, Self::Bytes | Self::Count(_))
    }

    fn attributes(&self) -> String {
        let (name, noun) = match self {
            Self::Time(noun) => ("time", *noun),
            Self::RoughTime => ("rough-time", ""),
            Self::Blindness => ("blindness", ""),
            Self::Bytes => ("bytes", ""),
            Self::Count(noun) => ("count", *noun),
            Self::Incidents(_) => ("incidents", "incident"),
            Self::Ranges { noun, .. } => ("ranges", *noun),
        };
        let band = match self {
            Self::Ranges { low, high, .. } => {
                format!(" data-low=\"{low:#x}\" data-size=\"{}\"", high - low)
            }
            _ => String::new(),
        };
        format!("data-measure=\"{name}\" data-noun=\"{noun}\"{band}")
    }
}

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub(super) label: String,
    pub(super) figure: String,
    pub(super) class: String,
    pub(super) measure: Measure,
    pub(super) strip: Strip,
}

/// One cell, as it is drawn.
struct Bar<'a> {
    cell: &'a Cell,
    start: BootTime,
    end: BootTime,
    is_joined: bool,
}

impl Row {
    pub(super) fn new(
        label: &str,
        figure: impl ToString,
        class: &str,
        (measure, strip): (Measure, Strip),
    ) -> Self {
        Self {
            label: label.into(),
            figure: figure.to_string(),
            class: class.into(),
            measure,
            strip,
        }
    }

    /// How many marks it needs without the script.
    pub(super) fn overview_length(&self) -> usize {
        self.strip.cells().len().min(2 * BARS as usize)
    }

    /// Draws at most `limit` marks.
    pub(super) fn write(&self, html: &mut Html, axis: Axis<'_>, limit: usize) {
        let mut strip = match self.strip.cells().len() > DISTINCT_MARKS {
            true => self.strip.coarser(axis.nanos() / BARS, u64::MAX),
            false => self.strip.clone(),
        };
        strip.thin_to(limit);
        let is_coarse = strip.has_joined_cells();
        let bars =
            Vec::from_iter(strip.cells().iter().map(|cell| self.bar(&strip, cell, is_coarse)));
        let full = bars.iter().filter_map(|bar| self.level(bar, axis)).max().unwrap_or(0);
        let full = if self.measure.is_time() { full.max(SMALLEST_FULL_SHARE) } else { full };
        let note = match (bars.iter().any(|bar| bar.is_joined), self.measure.is_time()) {
            (false, _) => String::new(),
            (_, false) => "joined".into(),
            (_, true) => format!("joined; a full bar is {} of the time", Share(full, MILLION)),
        };
        html.markup(format_args!(
            "<div class=\"row {}\" {}><div class=\"label\"><span>{}</span><b>{}</b><small>{note}</small></div>\
             <div class=\"track\"><svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" preserveAspectRatio=\"none\" aria-hidden=\"true\">",
            self.class,
            self.measure.attributes(),
            escaped_name(&self.label),
            escaped_name(&self.figure)
        ));
        bars.iter().for_each(|bar| self.write_bar(html, axis, bar, full));
        html.markup("</svg></div></div>\n");
    }

    /// Where things are measured against time, a lone one among joined ones stands for its whole bucket too.
    fn bar<'a>(&self, strip: &Strip, cell: &'a Cell, is_coarse: bool) -> Bar<'a> {
        let is_summed =
            is_coarse && (self.measure.is_time() || self.measure.is_rate()) && !strip.is_long(cell);
        let is_joined = is_summed || cell.count > 1 || matches!(self.measure, Measure::RoughTime);
        let (start, end) = if is_summed { strip.extent(cell) } else { (cell.start, cell.end) };
        Bar { cell, start, end, is_joined }
    }

    /// What decides a bar's height, unless that is always full. A share of the time is in millionths.
    fn level(&self, bar: &Bar<'_>, axis: Axis<'_>) -> Option<u64> {
        let (whole, inside) = (
            bar.end.nanos_since(bar.start),
            axis.clamp(bar.end).nanos_since(axis.clamp(bar.start)),
        );
        if self.measure.is_time() {
            return bar.is_joined.then(|| scaled(bar.cell.amount, inside, MILLION));
        }
        // A bucket that the chart's edge cuts holds less, which must not look like a lull. A mere sliver
        // says little about its rate, so it counts as half a bucket.
        let scaled_up = u128::from(bar.cell.amount) * u128::from(whole.max(1))
            / u128::from(inside.max(whole / 2).max(1));
        self.measure.is_rate().then(|| scaled_up.try_into().unwrap_or(u64::MAX))
    }

    fn write_bar(&self, html: &mut Html, axis: Axis<'_>, bar: &Bar<'_>, full: u64) {
        let (bottom, top) = match self.measure {
            Measure::Ranges { low, high, .. } => {
                let y = |address: u64| scaled(address.saturating_sub(low), high - low, HEIGHT);
                (y(bar.cell.low), y(bar.cell.high))
            }
            _ => (0, self.level(bar, axis).map_or(HEIGHT, |level| scaled(level, full, HEIGHT))),
        };
        let height = (top - bottom).max(LOWEST_BAR);
        let (left, y) = (axis.x(bar.start).min(WIDTH - 1), HEIGHT.saturating_sub(bottom + height));
        html.markup(format_args!(
            "<rect{} x=\"{left}\" y=\"{y}\" width=\"{}\" height=\"{height}\"><title>{}</title></rect>",
            if bar.is_joined { " class=\"joined\"" } else { "" },
            axis.x(bar.end).saturating_sub(left).max(1),
            escaped_name(self.title(bar.cell, axis))
        ));
    }

    fn title(&self, cell: &Cell, axis: Axis<'_>) -> String {
        let (start, end) = (axis.clamp(cell.start), axis.clamp(cell.end));
        let what = match &self.measure {
            Measure::Time(_) if cell.count == 1 => {
                return format!("{} at {}", Nanos(cell.amount), axis.moment(start));
            }
            Measure::Time(noun) => format!("{} in {}", Nanos(cell.amount), Count(cell.count, noun)),
            Measure::RoughTime => Nanos(cell.amount).to_string(),
            Measure::Blindness => self.label.clone(),
            Measure::Bytes => Bytes(cell.amount).to_string(),
            Measure::Count(noun) => Count(cell.amount, noun).to_string(),
            Measure::Ranges { noun, .. } => Count(cell.count, noun).to_string(),
            Measure::Incidents(details) => {
                match details.get(cell.low as usize).filter(|_| cell.count == 1) {
                    Some(detail) => return format!("{}: {detail}", axis.moment(start)),
                    None => Count(cell.count, "incident").to_string(),
                }
            }
        };
        format!("{what} {} {}", if start == end { "at" } else { "from" }, axis.moment(start))
    }
}
