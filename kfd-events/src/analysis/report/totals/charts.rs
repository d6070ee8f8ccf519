//! Keeps when each thing happened, for a summary that was asked to keep charts.

use super::rows::Rows;
use super::strip::{Cell, RegionStrips, Strip, Track};
use crate::analysis::track::gap::{GapSource, StreamGap};
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::Stall;
use crate::event::detail::Migration;
use crate::event::kind::EventMask;
use crate::event::note::Counters;
use crate::event::units::{AddressRange, BootTime, DEFAULT_PAGE_SIZE};

/// The cells of all processes are thinned to this many, which is about what a page has room for.
pub(super) const MAX_CELLS: usize = 131_072;
/// They are counted after this many additions.
const COUNT_EVERY: usize = MAX_CELLS / 4;

/// The strips of a stream as a whole. Those of a process are in its row, and go when that does.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StreamStrips {
    pub(crate) losses: Strip,
    /// When something was not watched, or lines were cut out.
    pub(crate) gaps: Strip,
    pub(crate) sleeps: Strip,
    pub(crate) regions: RegionStrips,
    additions: usize,
}

impl StreamStrips {
    fn add(&mut self, rows: &mut Rows, process: ProcessId, track: Track, cell: Cell) {
        let strip = rows.get(process).tracks.entry(track).or_default();
        if track.is_detailed() {
            strip.add_in_detail(cell)
        } else {
            strip.add(cell)
        }
        self.additions += 1;
        if self.additions.is_multiple_of(COUNT_EVERY) {
            thin(rows.iter_mut().flat_map(|totals| totals.tracks.values_mut()), MAX_CELLS);
        }
    }

    pub(super) fn add_stall(&mut self, rows: &mut Rows, stall: &Stall) {
        let track = Track::Stalls(stall.blame.cause, stall.blame.basis);
        self.add(rows, stall.process, track, Cell::span(stall.start, stall.certain_until));
    }

    pub(super) fn add_possible_stall(
        &mut self,
        rows: &mut Rows,
        process: ProcessId,
        possible: Cell,
    ) {
        self.add(rows, process, Track::PossibleStall, possible);
    }

    /// The driver adds a stall to its counter when it ends, so its place is known only roughly.
    pub(super) fn add_counted(
        &mut self,
        rows: &mut Rows,
        process: ProcessId,
        counters: &Counters,
        time: BootTime,
    ) {
        let amount = counters.stalled_ns;
        let latest_start = time.minus(amount);
        let cell = Cell { amount, ..Cell::span(counters.since.min(latest_start), time) };
        self.add(rows, process, Track::Counted, cell);
    }

    pub(super) fn add_fault(
        &mut self,
        rows: &mut Rows,
        process: ProcessId,
        time: BootTime,
        address: u64,
    ) {
        let (cell, page) =
            (Cell::moment(time, 1), AddressRange { start: address, size: DEFAULT_PAGE_SIZE });
        self.add(rows, process, Track::PageFaults, cell);
        self.add(rows, process, Track::FaultedPages, cell.at(page));
    }

    pub(super) fn add_move(
        &mut self,
        rows: &mut Rows,
        process: ProcessId,
        migration: &Migration,
        moved: Cell,
    ) {
        let track = if migration.is_to_gpu() { Track::RangesToGpu } else { Track::RangesToSystem };
        self.add(rows, process, Track::BytesMoved, moved);
        self.add(rows, process, track, moved.at(migration.range));
    }

    /// `watched` has the kinds that the stream began with.
    pub(super) fn add_gap(&mut self, gap: &StreamGap, watched: EventMask) {
        let since = gap.since.unwrap_or(gap.until);
        match gap.source {
            GapSource::Loss => self.losses.add(Cell::span(since, gap.until)),
            GapSource::Unrecorded | GapSource::Unwatched => {
                self.gaps.add(Cell::span(since, gap.until))
            }
            GapSource::Unsubscribed if gap.events.intersects(watched & EventMask::KNOWN) => {
                self.gaps.add(Cell::span(since, BootTime::MAX))
            }
            GapSource::Unsubscribed => {}
        }
    }
}

/// The most cells that each strip may have, so that together they have no more than `budget`.
pub(crate) fn fair_share(lengths: &[usize], budget: usize) -> usize {
    let total = |limit: usize| lengths.iter().map(|&length| length.min(limit)).sum::<usize>();
    let mut limit = lengths.iter().copied().max().unwrap_or(0);
    while limit > 1 && total(limit) > budget {
        limit = limit * 3 / 4;
    }
    limit
}

pub(super) fn thin<'a>(strips: impl Iterator<Item = &'a mut Strip>, budget: usize) {
    let strips: Vec<&mut Strip> = strips.collect();
    let lengths: Vec<usize> = strips.iter().map(|strip| strip.cells().len()).collect();
    let limit = fair_share(&lengths, budget);
    for strip in strips.into_iter().filter(|strip| strip.cells().len() > limit) {
        strip.thin_to(limit);
    }
}
