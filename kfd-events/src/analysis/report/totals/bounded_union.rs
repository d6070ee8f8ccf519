//! The time that any of many stretches covers, in bounded memory.
//!
//! It is exact until there are too many stretches. Then the closest neighbours are joined into cells
//! that keep their sum, and only a later overlap with such a cell has to be estimated.

use crate::event::units::BootTime;

const MAX_CELLS: usize = 8192;

/// Between `start` and `end`, the covered time is at least `least` and at most `most`.
#[derive(Debug, Clone, Copy)]
struct Cell {
    start: i128,
    end: i128,
    least: u64,
    most: u64,
}

impl Cell {
    /// Takes in a cell that does not start earlier.
    fn absorb(&mut self, next: &Self) {
        let nanos = |time: i128| time.clamp(0, u64::MAX.into()) as u64;
        let overlap = nanos(self.end.min(next.end) - next.start);
        let shared = overlap.min(self.least).min(next.least);
        self.end = self.end.max(next.end);
        self.least = (self.least - shared).saturating_add(next.least);
        self.most = self.most.saturating_add(next.most).min(nanos(self.end - self.start));
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct BoundedUnion(Vec<Cell>);

impl BoundedUnion {
    pub(crate) fn add(&mut self, start: BootTime, end: BootTime) {
        let (nanos, start) = (end.nanos_since(start), i128::from(start.as_nanos()));
        if nanos > 0 {
            self.push(Cell { start, end: start + i128::from(nanos), least: nanos, most: nanos });
        }
    }

    /// Adds all of `other`, whose times are `shift` behind these.
    pub(crate) fn add_all(&mut self, other: Self, shift: i128) {
        for cell in other.0 {
            self.push(Cell { start: cell.start + shift, end: cell.end + shift, ..cell });
        }
    }

    fn push(&mut self, cell: Cell) {
        self.0.push(cell);
        if self.0.len() >= 2 * MAX_CELLS {
            self.join_overlaps();
            self.join_closest();
        }
    }

    fn join_where(&mut self, mut is_joined: impl FnMut(i128) -> bool) {
        self.0.dedup_by(|next, kept| {
            let joins = is_joined(next.start - kept.end);
            if joins {
                kept.absorb(next);
            }
            joins
        });
    }

    fn join_overlaps(&mut self) {
        // The stable sort is quick on a sorted run with a sorted run after it.
        self.0.sort_by_key(|cell| cell.start);
        self.join_where(|gap| gap < 0);
    }

    fn join_closest(&mut self) {
        let Some(last) = self.0.len().checked_sub(MAX_CELLS + 1) else { return };
        let mut gaps: Vec<i128> = self.0.windows(2).map(|two| two[1].start - two[0].end).collect();
        let (smaller, &mut widest, _) = gaps.select_nth_unstable(last);
        // Evenly spaced stalls have equal gaps, which must not all be closed.
        let mut ties = 1 + smaller.iter().filter(|&&gap| gap == widest).count();
        self.join_where(|gap| {
            let is_tie = gap == widest && ties > 0;
            ties -= usize::from(is_tie);
            gap < widest || is_tie
        });
    }

    /// The least time that is covered in each of `columns` equal parts of `start..end`. It is empty if none is.
    pub(crate) fn spread(&mut self, start: i128, end: i128, columns: usize) -> Vec<u64> {
        self.join_overlaps();
        let mut amounts = vec![0u64; if self.0.is_empty() { 0 } else { columns }];
        let width = (end - start).max(1) as f64 / columns as f64;
        for cell in &self.0 {
            let [first, last] = [cell.start, cell.end].map(|time| (time - start) as f64 / width);
            let touched =
                amounts.iter_mut().enumerate().take(last.ceil() as usize).skip(first as usize);
            for (column, amount) in touched {
                let part =
                    (last.min(column as f64 + 1.0) - first.max(column as f64)) / (last - first);
                *amount = amount.saturating_add((cell.least as f64 * part) as u64);
            }
        }
        amounts
    }

    /// The least and the most time that is covered.
    pub(crate) fn bounds(mut self) -> (u64, u64) {
        self.join_overlaps();
        self.0.iter().fold((0u64, 0u64), |(least, most), cell| {
            (least.saturating_add(cell.least), most.saturating_add(cell.most))
        })
    }
}

/// When any process was stopped.
#[derive(Debug, Clone, Default)]
pub(crate) struct AnyStopped {
    pub(crate) certain: BoundedUnion,
    /// This includes the certain time.
    pub(crate) possible: BoundedUnion,
}
