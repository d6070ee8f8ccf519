//! A stream as a table, with one row for each stall, page fault and migration.

mod innermost;
mod omissions;
pub(super) mod row;
pub(super) mod writer;

use crate::analysis::report::Report;
use crate::analysis::report::summary::Summary;
use crate::event::item::Item;
use crate::event::units::BootTime;
use crate::recording::header::Header;
use omissions::Listed;
use row::{RowMaker, SpanRow};

/// Turns one stream's items into rows, in bounded memory.
///
/// A row is given out when it is final, so stalls and migrations come late. The rows' counts, stall
/// time and bytes add up to those of a [`Report`](crate::analysis::Report), except where the
/// driver's counters tell more than can be said of each row.
///
/// ```
/// use kfd_events::{recording::Reader, render::SpanTable};
///
/// let reader = Reader::new(&b"9 100 -42 a 2\n9 110 -42 b 2\na 300 -42 a 0\na 310 -42 b 0\n"[..])?;
/// let (mut table, mut rows) = (SpanTable::new(reader.header()), Vec::new());
/// for item in reader {
///     table.push(&item?, |row| rows.push(row));
/// }
/// for omission in table.finish(|row| rows.push(row)) {
///     eprintln!("{omission}");
/// }
/// assert_eq!((rows.len(), rows[0].span, rows[0].duration_ns), (1, "stall", Some(210)));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug)]
pub struct SpanTable {
    /// It holds the tracker. Its totals show what the rows lack.
    summary: Summary,
    rows: RowMaker,
    listed: Listed,
}

impl SpanTable {
    /// A table for the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self { summary: Summary::new(header), rows: RowMaker::default(), listed: Listed::default() }
    }

    /// From now on gives only the rows that a [`Summary`] with this window counts. A stall is cut at
    /// its edges.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.summary.set_window(since, until);
    }

    /// Leaves a stretch out of the window, which goes on after it.
    #[doc(hidden)]
    pub fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.summary.pause_window(start, end);
    }

    /// Takes the next item, and hands `sink` any rows that are final.
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(SpanRow)) {
        let sink = &mut |row| {
            self.listed.add(&row);
            sink(row);
        };
        self.summary.push_and_share(item, |update, context| self.rows.add(update, context, sink));
    }

    /// Takes an item that is not to be listed. Its stamp still dates the lines that have none.
    pub fn skip(&mut self, item: &Item) {
        self.summary.skip(item);
    }

    /// Ends the stream, and hands `sink` the rows that are left. Returns what the table lacks, such
    /// as lost events, in sentences for a person.
    #[must_use = "the rows alone do not show that events were lost"]
    pub fn finish(mut self, mut sink: impl FnMut(SpanRow)) -> Vec<String> {
        let sink = &mut |row| {
            self.listed.add(&row);
            sink(row);
        };
        let finished = self.summary.finish(|update, context| self.rows.add(update, context, sink));
        self.listed.omissions(&Report::for_one_input(&finished))
    }
}
