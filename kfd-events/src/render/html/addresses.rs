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
use crate::analysis::summary::charts::strip::{Cell, Strip};
use crate::analysis::summary::charts::{Track, Tracks};
use crate::model::words::{Bytes, Count};

const BOUNCING_BANDS: usize = 4;
const OTHER_BANDS: usize = 3;
/// A band keeps this much free above and below, for the symbols and for its captions.
const MARGIN: u64 = 10;
const BOUNCING_MARGIN: u64 = 25;
/// More symbols than this would hide each other.
const MAX_SYMBOLS: usize = 400;

pub(super) const LEGEND: &str = "<p class=\"note\"><span class=\"to-gpu\">●</span> moved to a GPU, \
    <span class=\"to-host\">□</span> moved to the host, <span class=\"faulted\">·</span> faulted, \
    where nothing moved. Higher addresses are higher up, and unused ones are left out.</p>\n";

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
    pub(super) fn of(process: &'a ProcessReport, tracks: &Tracks) -> Option<Self> {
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
    fn label(&self) -> String {
        let range = format!("{} at {:#x}", Bytes(self.high - self.low), self.low);
        let Some(Bounce { name, round_trips, .. }) = self.bounce else { return range };
        let name = name.as_ref().map(|name| format!("“{}”", escaped_name(name)));
        let (name, trips) =
            (name.unwrap_or("This range".into()), Count(*round_trips, "round trip"));
        format!("<b>{name} bounces</b>{trips}<br>{range}")
    }

    fn y(&self, address: u64) -> u64 {
        let margin = if self.bounce.is_some() { BOUNCING_MARGIN } else { MARGIN };
        let above = address.saturating_sub(self.low);
        HEIGHT - margin - scaled(above, self.high - self.low, HEIGHT - 2 * margin)
    }

    /// In a band that bounces, a symbol's height says where the memory went.
    fn symbol(&self, axis: Axis<'_>, track: Track, cell: &Cell) -> (u64, u64) {
        let address = match (self.bounce, track) {
            (Some(_), Track::RangesToGpu) => self.high,
            (Some(_), _) => self.low,
            (None, _) => cell.low.midpoint(cell.high),
        };
        (axis.x(cell.start).midpoint(axis.x(cell.end)), self.y(address))
    }

    fn write(&self, html: &mut Html, axis: Axis<'_>) {
        let class = if self.bounce.is_some() { "band bouncing" } else { "band" };
        open_row(html, class, &self.label(), None);
        if self.bounce.is_some() {
            self.write_trips(html, axis);
        }
        self.strips.iter().for_each(|(track, strip)| self.write_moves(html, axis, *track, strip));
        close_row(html);
    }

    fn write_trips(&self, html: &mut Html, axis: Axis<'_>) {
        let mut points = Vec::new();
        for (track, strip) in &self.strips {
            points.extend(strip.cells().iter().map(|cell| self.symbol(axis, *track, cell)));
        }
        points.sort_unstable();
        let points: Vec<String> = points.iter().map(|(x, y)| format!("{x} {y}")).collect();
        if !points.is_empty() {
            html.markup(format_args!("<path class=\"trips\" d=\"M{}\"/>", points.join(" ")));
        }
    }

    fn write_moves(&self, html: &mut Html, axis: Axis<'_>, track: Track, strip: &Strip) {
        let (mut ranges, mut symbols) = (String::new(), String::new());
        for cell in strip.cells() {
            if self.bounce.is_none() {
                let (left, right) = (axis.x(cell.start), axis.x(cell.end));
                let (top, bottom, width) = (self.y(cell.high), self.y(cell.low), right - left + 1);
                let _ = write!(ranges, "M{left} {top}h{width}V{}h-{width}z", bottom.max(top + 1));
            }
            if strip.cells().len() <= MAX_SYMBOLS {
                let (x, y) = self.symbol(axis, track, cell);
                let _ = write!(symbols, "M{x} {y}h1");
            }
        }
        let (class, holes) = match track {
            Track::RangesToGpu => ("to-gpu", ""),
            Track::RangesToSystem => ("to-host", symbols.as_str()),
            _ => ("faulted", ""),
        };
        html.markup(format_args!("<g class=\"{class}\">"));
        for (part, path) in [("ranges", ranges.as_str()), ("dots", &symbols), ("holes", holes)] {
            if !path.is_empty() {
                html.markup(format_args!("<path class=\"{part}\" d=\"{path}\"/>"));
            }
        }
        html.markup("</g>");
    }
}
