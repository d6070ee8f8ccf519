//! What happened when, and at which addresses, in a bounded number of cells.
//!
//! A strip is exact until it has too many cells. Then the cells that begin in one bucket are joined,
//! and buckets double in size as often as need be. Sums stay exact, and so does anything that lasts
//! as long as a bucket.

use std::collections::BTreeMap;

use crate::analysis::track::causes::blame::CauseBasis;
use crate::event::cause::Cause;
use crate::event::units::{AddressRange, BootTime};

/// A strip of which nobody asks for each single thing is thinned to this many cells whenever it has twice as many.
const MAX_COARSE_CELLS: usize = 2048;
const MAX_REGION_NAMES: usize = 32;
/// A plot is about this many times as wide as it is high.
const TIMES_AN_ADDRESS: usize = 4;

/// One thing that happened, or several neighbours.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Cell {
    pub(crate) start: BootTime,
    pub(crate) end: BootTime,
    /// The lowest address, and the one after the highest. Both are 0 if addresses do not apply.
    pub(crate) low: u64,
    pub(crate) high: u64,
    /// Nanoseconds, bytes or events.
    pub(crate) amount: u64,
    pub(crate) count: u64,
}

impl Cell {
    pub(crate) fn span(start: BootTime, end: BootTime) -> Self {
        Self { end: end.max(start), ..Self::moment(start, end.nanos_since(start)) }
    }

    pub(crate) fn moment(time: BootTime, amount: u64) -> Self {
        Self { start: time, end: time, low: 0, high: 0, amount, count: 1 }
    }

    pub(super) fn at(self, range: AddressRange) -> Self {
        Self { low: range.start, high: range.end(), ..self }
    }

    fn absorb(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        (self.low, self.high) = (self.low.min(other.low), self.high.max(other.high));
        self.amount = self.amount.saturating_add(other.amount);
        self.count += other.count;
    }
}

/// The size of the buckets, as powers of two. At 64 there is only one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Grid {
    time_log2: u32,
    address_log2: u32,
}

fn bucket(value: u64, size_log2: u32) -> u64 {
    value.checked_shr(size_log2).unwrap_or(0)
}

impl Grid {
    fn is_long(self, cell: &Cell) -> bool {
        cell.count == 1 && bucket(cell.end.nanos_since(cell.start), self.time_log2) > 0
    }

    fn place(self, cell: &Cell) -> (u64, u64, bool) {
        let time = bucket(cell.start.as_nanos(), self.time_log2);
        (time, bucket(cell.low, self.address_log2), self.is_long(cell))
    }

    /// Returns whether `kept` took `next` in.
    fn join(self, kept: &mut Cell, next: &Cell) -> bool {
        let joins = !self.is_long(next) && self.place(kept) == self.place(next);
        if joins {
            kept.absorb(next);
        }
        joins
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Strip {
    cells: Vec<Cell>,
    grid: Grid,
}

impl Strip {
    pub(crate) fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub(crate) fn add(&mut self, cell: Cell) {
        self.add_in_detail(cell);
        if self.cells.len() >= 2 * MAX_COARSE_CELLS {
            self.thin_to(MAX_COARSE_CELLS);
        }
    }

    /// The caller bounds the number of cells.
    pub(crate) fn add_in_detail(&mut self, cell: Cell) {
        if !self.cells.last_mut().is_some_and(|last| self.grid.join(last, &cell)) {
            self.cells.push(cell);
        }
    }

    /// Leaves at most `limit` cells, but at least one, in order of time.
    pub(crate) fn thin_to(&mut self, limit: usize) {
        self.join_neighbours();
        while self.cells.len() > limit.max(1) {
            if self.has_finer_addresses_than_times() {
                self.grid.address_log2 += 1;
            } else {
                self.grid.time_log2 += 1;
            }
            self.join_neighbours();
        }
        self.cells.shrink_to(limit.saturating_mul(2));
    }

    fn join_neighbours(&mut self) {
        let grid = self.grid;
        self.cells.sort_by_key(|cell| grid.place(cell));
        self.cells.dedup_by(|next, kept| grid.join(kept, next));
    }

    fn has_finer_addresses_than_times(&self) -> bool {
        let (mut times, mut addresses): (Vec<u64>, Vec<u64>) =
            self.cells.iter().map(|cell| self.grid.place(cell)).map(|at| (at.0, at.1)).unzip();
        addresses.sort_unstable();
        addresses.dedup();
        times.dedup();
        addresses.len() > 1 && times.len() < TIMES_AN_ADDRESS * addresses.len()
    }
}

#[cfg(feature = "render")]
impl Strip {
    /// A copy whose buckets last more than half of `nanos`, and take in `addresses` or more.
    pub(crate) fn coarser(&self, nanos: u64, addresses: u64) -> Self {
        let mut copy = self.clone();
        copy.grid.time_log2 = self.grid.time_log2.max(nanos.max(1).ilog2());
        copy.grid.address_log2 = self.grid.address_log2.max(addresses.max(1).ilog2() + 1);
        copy.join_neighbours();
        copy
    }

    pub(crate) fn filtered(&self, is_kept: impl Fn(&Cell) -> bool) -> Self {
        Self { cells: self.cells.iter().copied().filter(is_kept).collect(), grid: self.grid }
    }

    /// Whether a cell is one thing that lasts as long as a bucket.
    pub(crate) fn is_long(&self, cell: &Cell) -> bool {
        self.grid.is_long(cell)
    }

    pub(crate) fn has_joined_cells(&self) -> bool {
        self.cells.iter().any(|cell| cell.count > 1)
    }

    /// The time that a cell stands for: its own if it is long, and otherwise its whole bucket too.
    pub(crate) fn extent(&self, cell: &Cell) -> (BootTime, BootTime) {
        if self.grid.is_long(cell) {
            return (cell.start, cell.end);
        }
        let within = !u64::MAX.checked_shl(self.grid.time_log2).unwrap_or(0);
        let first = BootTime::from_nanos(cell.start.as_nanos() & !within);
        (first, first.plus(within).max(cell.end))
    }
}

/// What a strip of a process shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Track {
    Stalls(Cause, CauseBasis),
    /// Stall time that only the driver's counters show.
    Counted,
    /// Possible stall time beyond the certain.
    PossibleStall,
    PageFaults,
    BytesMoved,
    /// The last three have addresses.
    FaultedPages,
    RangesToGpu,
    RangesToSystem,
}

impl Track {
    /// Whether a reader wants to see each single one of its cells.
    pub(super) fn is_detailed(self) -> bool {
        matches!(self, Self::Stalls(..) | Self::RangesToGpu | Self::RangesToSystem)
    }
}

pub(crate) type Tracks = BTreeMap<Track, Strip>;

/// When the regions of each name ran, for the first few names.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct RegionStrips(pub(crate) BTreeMap<String, Strip>);

impl RegionStrips {
    pub(super) fn strip_for(&mut self, name: &str) -> Option<&mut Strip> {
        if self.0.len() < MAX_REGION_NAMES && !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), Strip::default());
        }
        self.0.get_mut(name)
    }
}
