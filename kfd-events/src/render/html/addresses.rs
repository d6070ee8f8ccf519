//! Which addresses of a process moved when.
//!
//! An address space is nearly empty, so it is drawn as a few bands with the gaps left out. A range
//! that bounces has a band of its own.

use std::cmp::Reverse;
use std::fmt::Write;

use super::axis::{Axis, HEIGHT, scaled};
use super::frame::{Html, escaped_name};
use super::rows::{close_row, open_row};
use crate::analysis::report::figures::{Bounce, ProcessReport};
use crate::analysis::report::totals::strip::{Cell, Strip, Track, Tracks};
use crate::event::words::{Bytes, Count};

const BOUNCING_BANDS: usize = 4;
const OTHER_BANDS: usize = 3;
/// A band keeps this much free above and below, for the symbols.
const MARGIN: u64 = 10;
/// The two levels of a band that bounces, which leave room for its captions.
const GPU_LEVEL: u64 = 25;
const HOST_LEVEL: u64 = 75;
/// More symbols than this, of one direction, would hide each other.
const MAX_SYMBOLS: usize = 100;
const OVERVIEW_TRIPS: u64 = 40;

pub(super) const LEGEND: &str = "<p class=\"note\"><span class=\"to-gpu\">●</span> is a move to a GPU \
    and <span class=\"to-host\">□</span> one to the host. Higher addresses are higher up. \
    Moves that are too close to tell apart are drawn as one.</p>\n";

struct Band<'a> {
    low: u64,
    high: u64,
    bounce: Option<&'a Bounce>,
    strips: Vec<(Track, Strip)>,
}

pub(super) struct Plot<'a> {
    process: &'a ProcessReport,
    bands: Vec<Band<'a>>,
}

fn end_of(bounce: &Bounce) -> u64 {
    bounce.address.saturating_add(bounce.size_bytes)
}

/// Cuts the addresses in use at their widest gaps, where those are wider than all that is in use.
fn clusters(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    let join_closer_than = |ranges: &mut Vec<(u64, u64)>, widest: u64| {
        ranges.dedup_by(|next, kept| {
            let joins = next.0.saturating_sub(kept.1) <= widest;
            kept.1 = if joins { kept.1.max(next.1) } else { kept.1 };
            joins
        });
    };
    join_closer_than(&mut ranges, 0);
    let used = ranges.iter().map(|(low, high)| high - low).sum::<u64>();
    let mut gaps: Vec<u64> = ranges.windows(2).map(|two| two[1].0 - two[0].1).collect();
    gaps.sort_unstable_by_key(|&gap| Reverse(gap));
    let widest_inside = gaps.get(OTHER_BANDS - 1).map_or(0, |gap| gap.saturating_mul(2));
    join_closer_than(&mut ranges, used.max(widest_inside));
    ranges
}

impl<'a> Plot<'a> {
    /// `None` if the process touched no address.
    pub(super) fn new(process: &'a ProcessReport, tracks: &Tracks) -> Option<Self> {
        let strip = |track: Track| Some((track, tracks.get(&track)?));
        let mut strips: Vec<_> =
            [Track::RangesToGpu, Track::RangesToSystem].into_iter().filter_map(strip).collect();
        if strips.is_empty() {
            strips.push(strip(Track::FaultedPages)?);
        }
        let band = |(low, high), bounce, holds: &dyn Fn(&Cell) -> bool| {
            let strips = strips.iter().map(|(track, strip)| (*track, strip.filtered(holds)));
            Band { low, high, bounce, strips: strips.collect() }
        };

        let bounces = &process.ping_pong[..process.ping_pong.len().min(BOUNCING_BANDS)];
        let mut bands = Vec::new();
        for bounce in bounces {
            let (low, high) = (bounce.address, end_of(bounce));
            bands.push(band((low, high), Some(bounce), &|cell| cell.low < high && low < cell.high));
        }
        let is_other = |cell: &Cell| {
            !bounces.iter().any(|one| one.address <= cell.low && cell.high <= end_of(one))
        };
        let others =
            strips.iter().flat_map(|(_, strip)| strip.cells()).filter(|cell| is_other(cell));
        for (low, high) in clusters(others.map(|cell| (cell.low, cell.high)).collect()) {
            let holds = |cell: &Cell| is_other(cell) && low <= cell.low && cell.high <= high;
            bands.push(band((low, high), None, &holds));
        }
        bands.sort_by_key(|band| Reverse(band.low));
        Some(Self { process, bands })
    }

    pub(super) fn has_bounces(&self) -> bool {
        !self.process.ping_pong.is_empty()
    }

    pub(super) fn lengths(&self) -> impl Iterator<Item = usize> {
        self.bands.iter().flat_map(|band| &band.strips).map(|(_, strip)| strip.cells().len())
    }

    /// Draws at most `limit` marks of each direction in each band.
    pub(super) fn write(self, html: &mut Html, axis: Axis<'_>, limit: usize) {
        html.markup(format_args!("<h3>{}</h3>\n", escaped_name(self.process.title())));
        for mut band in self.bands {
            band.strips.iter_mut().for_each(|(_, strip)| strip.thin_to(limit));
            band.write(html, axis);
        }
    }
}

impl Band<'_> {
    fn write(&self, html: &mut Html, axis: Axis<'_>) {
        let range = format!("{} at {:#x}", Bytes(self.high - self.low), self.low);
        if let Some(Bounce { name, round_trips, .. }) = self.bounce {
            let name = name.as_ref().map(|name| format!("“{}”", escaped_name(name)));
            let name = name.unwrap_or("This range".into());
            let trips = Count(*round_trips, "round trip");
            self.write_bouncing(html, axis, &format!("<b>{name} bounces</b>{trips}<br>{range}"));
        } else {
            let has_faults = self.strips.iter().any(|(track, _)| *track == Track::FaultedPages);
            let lead = if has_faults { "page faults in " } else { "" };
            open_row(html, "band", &format!("{lead}{range}"), None);
            self.strips
                .iter()
                .for_each(|(track, strip)| self.write_ranges(html, axis, *track, strip));
        }
        close_row(html);
    }

    fn y(&self, address: u64) -> u64 {
        let above = address.saturating_sub(self.low);
        HEIGHT - MARGIN - scaled(above, self.high - self.low, HEIGHT - 2 * MARGIN)
    }

    fn write_ranges(&self, html: &mut Html, axis: Axis<'_>, track: Track, strip: &Strip) {
        let (mut ranges, mut centres) = (String::new(), Vec::new());
        for cell in strip.cells() {
            let (left, right) = (axis.x(cell.start), axis.x(cell.end));
            let (top, bottom, width) = (self.y(cell.high), self.y(cell.low), right - left + 1);
            let _ = write!(ranges, "M{left} {top}h{width}V{}h-{width}z", bottom.max(top + 1));
            centres.push((left.midpoint(right), top.midpoint(bottom)));
        }
        write_path(html, &format!("{} ranges", class_of(track)), &ranges);
        write_symbols(html, track, &centres);
    }

    fn write_bouncing(&self, html: &mut Html, axis: Axis<'_>, label: &str) {
        let marks = self.strips.iter().map(|(_, strip)| strip.cells().len()).max().unwrap_or(0);
        let detail_from = (marks > MAX_SYMBOLS).then(|| marks.div_ceil(MAX_SYMBOLS));
        open_row(html, "band bouncing", label, detail_from);
        if detail_from.is_none() {
            return write_trips(html, axis, "overview", &self.strips);
        }
        let bucket_ns = axis.nanos() / OVERVIEW_TRIPS;
        let coarse = self.strips.iter().map(|(track, strip)| (*track, strip.by_time(bucket_ns)));
        write_trips(html, axis, "overview", &coarse.collect::<Vec<_>>());
        write_trips(html, axis, "detail", &self.strips);
    }
}

/// A line that steps up with each move to a GPU, and down with each move to the host.
fn write_trips(html: &mut Html, axis: Axis<'_>, layer: &str, strips: &[(Track, Strip)]) {
    let points = |(track, strip): &(Track, Strip)| -> Vec<(u64, u64)> {
        // The two directions of joined moves span the same time, so they are set apart.
        let (quarters, y) =
            if *track == Track::RangesToGpu { (1, GPU_LEVEL) } else { (3, HOST_LEVEL) };
        let x = |cell: &Cell| {
            let (start, end) = strip.extent(cell);
            (axis.x(start) * (4 - quarters) + axis.x(end) * quarters) / 4
        };
        strip.cells().iter().map(|cell| (x(cell), y)).collect()
    };
    let mut steps: Vec<(u64, u64)> = strips.iter().flat_map(points).collect();
    steps.sort_unstable();
    let mut line = steps.first().map(|(x, y)| format!("M{x} {y}")).unwrap_or_default();
    line.extend(steps.iter().map(|(x, y)| format!("H{x}V{y}")));
    html.markup(format_args!("<g class=\"{layer}\">"));
    write_path(html, "trips", &line);
    strips.iter().for_each(|strip| write_symbols(html, strip.0, &points(strip)));
    html.markup("</g>");
}

fn class_of(track: Track) -> &'static str {
    match track {
        Track::RangesToGpu => "to-gpu",
        Track::RangesToSystem => "to-host",
        _ => "faulted",
    }
}

/// A symbol is the cap of a line with next to no length, which keeps its shape at any zoom.
fn write_symbols(html: &mut Html, track: Track, points: &[(u64, u64)]) {
    let shown = points.iter().step_by(points.len().div_ceil(MAX_SYMBOLS).max(1));
    let path: String = shown.map(|(x, y)| format!("M{x} {y}v.1")).collect();
    write_path(html, &format!("{} symbols", class_of(track)), &path);
    if track == Track::RangesToSystem {
        write_path(html, "holes", &path);
    }
}

fn write_path(html: &mut Html, class: &str, path: &str) {
    if !path.is_empty() {
        html.markup(format_args!("<path class=\"{class}\" d=\"{path}\"/>"));
    }
}
