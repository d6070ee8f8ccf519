//! Keeps when each thing happened, for a summary that was asked to keep charts.

pub(crate) mod strip;

use std::collections::BTreeMap;

use super::digest::Digest;
use super::rows::Rows;
use super::totals::Totals;
use crate::analysis::blame::CauseBasis;
use crate::analysis::gap::StreamGap;
use crate::analysis::processes::ProcessId;
use crate::analysis::spans::Stall;
use crate::event::cause::Cause;
use crate::event::detail::Migration;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::Counters;
use crate::event::units::{AddressRange, BootTime, DEFAULT_PAGE_SIZE};
use strip::{Cell, Strip};

/// The cells of all processes are counted after this many additions, and thinned to this many.
const MAX_CELLS: usize = 65_536;
/// However many inputs a report has, each may keep this many cells.
const FEWEST_CELLS: usize = 1024;
const MAX_PROCESSES: usize = 16;
const MAX_REGION_NAMES: usize = 32;

/// What a strip of a process shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Track {
    Stalls(Cause, CauseBasis),
    /// Stall time that only the driver's counters show.
    Counted,
    /// Possible stall time beyond the certain.
    Doubt,
    PageFaults,
    BytesMoved,
    /// The last three have addresses.
    FaultedPages,
    RangesToGpu,
    RangesToSystem,
}

pub(crate) type Tracks = BTreeMap<Track, Strip>;

/// The strips of a stream as a whole. Those of a process are in its row, and go when that does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Charting {
    pub(crate) losses: Strip,
    /// When something was not watched, or lines were cut out.
    pub(crate) gaps: Strip,
    pub(crate) sleeps: Strip,
    pub(crate) regions: RegionStrips,
    additions: usize,
}

impl Charting {
    fn add(&mut self, rows: &mut Rows, process: ProcessId, track: Track, cell: Cell) {
        rows.get(process).tracks.entry(track).or_default().add(cell);
        self.additions += 1;
        if self.additions.is_multiple_of(MAX_CELLS) {
            thin(rows.iter_mut().flat_map(|totals| totals.tracks.values_mut()), MAX_CELLS);
        }
    }

    pub(super) fn add_stall(&mut self, rows: &mut Rows, stall: &Stall) {
        let track = Track::Stalls(stall.blame.cause, stall.blame.basis);
        self.add(rows, stall.process, track, Cell::span(stall.start, stall.waited_until));
    }

    pub(super) fn add_doubt(&mut self, rows: &mut Rows, process: ProcessId, doubt: Cell) {
        self.add(rows, process, Track::Doubt, doubt);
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
        let latest_start = BootTime::from_nanos(time.as_nanos().saturating_sub(amount));
        let cell = Cell { amount, ..Cell::span(counters.since.min(latest_start), time) };
        self.add(rows, process, Track::Counted, cell);
    }

    #[inline(never)]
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

    #[inline(never)]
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
    pub(super) fn add_gap(
        &mut self,
        item: &Item,
        gap: StreamGap,
        time: BootTime,
        watched: EventMask,
    ) {
        let since = gap.since.unwrap_or(time);
        match item {
            Item::Note(_) if !gap.is_lasting => self.gaps.add(Cell::span(since, time)),
            Item::Note(_) if gap.events.intersects(watched & EventMask::KNOWN) => {
                self.gaps.add(Cell::span(since, BootTime::MAX));
            }
            Item::Note(_) => {}
            _ => self.losses.add(Cell::span(since, time)),
        }
    }
}

/// When the regions of each name ran, for the first few names.
#[derive(Debug, Clone, Default)]
pub(crate) struct RegionStrips(pub(crate) BTreeMap<String, Strip>);

impl RegionStrips {
    pub(super) fn of(&mut self, name: &str) -> Option<&mut Strip> {
        if self.0.len() < MAX_REGION_NAMES && !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), Strip::default());
        }
        self.0.get_mut(name)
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

fn thin<'a>(strips: impl Iterator<Item = &'a mut Strip>, budget: usize) {
    let strips: Vec<&mut Strip> = strips.collect();
    let lengths: Vec<usize> = strips.iter().map(|strip| strip.cells().len()).collect();
    let limit = fair_share(&lengths, budget);
    for strip in strips.into_iter().filter(|strip| strip.cells().len() > limit) {
        strip.thin_to(limit);
    }
}

pub(crate) fn longest_stall_ns(totals: &Totals) -> u64 {
    totals.longest.first().map_or(0, Stall::waited_ns)
}

impl Digest {
    /// The places of the processes that are worth a chart. The worst in each way come first.
    pub(crate) fn charted_processes(&self) -> Vec<usize> {
        let rows = || self.processes.iter().enumerate().filter(|row| !row.1.tracks.is_empty());
        let bounced = |totals: &Totals| {
            let worst = self.bounces.get(&totals.id).and_then(|bounces| bounces.first());
            worst.map_or(0, |bounce| bounce.bytes_moved())
        };
        let figures: [&dyn Fn(&Totals) -> u64; 4] =
            [&Totals::stopped_ns, &longest_stall_ns, &bounced, &Totals::bytes_moved];
        let worst = figures.into_iter().filter_map(|figure| {
            rows().rev().filter(|row| figure(row.1) > 0).max_by_key(|row| figure(row.1))
        });
        let mut places = Vec::new();
        for (place, _) in worst.chain(rows()) {
            if places.len() < MAX_PROCESSES && !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// A report holds all its inputs at once, so each keeps less the more have come before it.
    pub(crate) fn thin_charts(&mut self, earlier_inputs: usize) {
        let charted = self.charting.as_ref().map(|_| self.charted_processes());
        let (Some(charted), Some(charting)) = (charted, &mut self.charting) else { return };
        for (place, totals) in self.processes.iter_mut().enumerate() {
            totals.tracks.retain(|_, _| charted.contains(&place));
        }
        let strips = (self.processes.iter_mut().flat_map(|totals| totals.tracks.values_mut()))
            .chain(charting.regions.0.values_mut())
            .chain([&mut charting.losses, &mut charting.gaps, &mut charting.sleeps]);
        thin(strips, (MAX_CELLS / (earlier_inputs + 1)).max(FEWEST_CELLS));
    }
}
