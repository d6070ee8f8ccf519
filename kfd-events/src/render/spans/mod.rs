//! A stream as a table, with one row for each stall, page fault and migration.

mod innermost;
mod omissions;
pub(super) mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::analysis::moved::{MoveCounter, Moves};
use crate::analysis::processes::{ProcessId, ProcessTable};
use crate::analysis::report::causes;
use crate::analysis::spans::{Ending, Pairer, Span, Stall, Unmatched};
use crate::analysis::summary::Summary;
use crate::analysis::summary::names::BufferNames;
use crate::analysis::trust::WHOLE;
use crate::event::cause::Cause;
use crate::event::codes::Outcome;
use crate::event::detail::{Detail, Event};
use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::kind::EventKind;
use crate::event::note::{Fact, Note};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Location, Pid};
use crate::event::wall_clock::WallClock;
use innermost::InnermostRegions;
use omissions::Listed;

/// The names of this many processes that have gone are kept, for stalls that are still held back.
const MAX_GONE: usize = 65_536;

/// One row of a [`SpanTable`]. Field names are its columns, and `None` is what does not apply or is
/// not known.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct SpanRow {
    /// `stall`, `page_fault` or `migration`.
    pub span: &'static str,
    /// When it began, or when it ended if its start was missed, in nanoseconds since boot.
    pub start_ns: u64,
    /// How long it took. For a stall, this is the certain time.
    pub duration_ns: Option<u64>,
    /// The start on the wall clock, in RFC 3339.
    pub time: Option<String>,
    /// The process, as the host numbers it.
    pub pid: Option<Pid>,
    /// Its name.
    pub process: Option<Text>,
    /// The GPU. A stall is of all of its process's GPUs, so it has none.
    pub gpu_id: Option<GpuId>,
    /// The driver's reason for a stall or a migration, or a page fault's kind of access.
    pub trigger: Option<String>,
    /// What caused a stall. A row that is given out before the end may lack a cause that a report infers.
    pub cause: Option<Cause>,
    /// A stall's [`Ending`], a page fault's resolution, or a migration's `succeeded` or `failed`.
    /// It is `unpaired` if the other half was missed.
    pub ending: Option<String>,
    /// The first byte, as a `0x` string, which a spreadsheet cannot round.
    pub address: Option<String>,
    /// The most that a migration can have moved.
    pub size_bytes: Option<u64>,
    /// Where a migration came from.
    pub from: Option<Location>,
    /// Where it went.
    pub to: Option<Location>,
    /// The buffer that it touched, as [`BufferNames::of`] gives it.
    pub buffer: Option<String>,
    /// Of the regions that were open at its start, the one that began last.
    pub region: Option<String>,
    /// The part of `size_bytes` that the driver's counters prove.
    pub certain_bytes: Option<u64>,
}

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
    pairer: Pairer,
    moves: MoveCounter<Option<SpanRow>>,
    /// It finds the causes that show only over the whole run, and what the rows lack.
    summary: Option<Summary>,
    listed: Listed,
    guesses: HashMap<ProcessId, Cause>,
    buffers: BufferNames,
    regions: InnermostRegions,
    /// The regions of the stalls that began before all that `regions` remembers.
    regions_of_old_stalls: HashMap<BootTime, Arc<str>>,
    wall_clock: WallClock,
    window: (BootTime, BootTime),
    /// A stall that a segment inherits counts only from the segment's start.
    earliest: BootTime,
    gone: HashMap<ProcessId, Text>,
    /// Kept between calls for its memory alone.
    spans: Vec<Span>,
}

impl SpanTable {
    /// A table for the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self {
            pairer: Pairer::new(header),
            moves: MoveCounter::new(header),
            summary: Some(Summary::new(header)),
            listed: Listed::default(),
            guesses: HashMap::new(),
            buffers: BufferNames::default(),
            regions: InnermostRegions::default(),
            regions_of_old_stalls: HashMap::new(),
            wall_clock: WallClock::new(header),
            window: WHOLE,
            earliest: header.resumed().unwrap_or(BootTime::BOOT),
            gone: HashMap::new(),
            spans: Vec::new(),
        }
    }

    /// From now on gives only the rows that a [`Summary`](crate::analysis::Summary) with this window
    /// counts. A stall is cut at its edges.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.summary.iter_mut().for_each(|summary| summary.set_window(since, until));
        self.window = (since.unwrap_or(WHOLE.0), until.unwrap_or(WHOLE.1));
    }

    /// Takes the next item, and hands `sink` any rows that are final.
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(SpanRow)) {
        self.buffers.push(item);
        if let Item::Note(note) = item {
            self.take_note(note);
        }
        self.pairer.push(item, |span| self.spans.push(span));
        let event = if let Item::Event(event) = item { Some(event) } else { None };
        self.summary.iter_mut().for_each(|summary| summary.push(item));
        let migration = self.give_out(event, &mut sink);
        self.moves.push(
            item,
            || migration,
            |moves| give_out_moves(moves, &mut self.listed, &mut sink),
        );
        if let Some(horizon) = self.regions.overflow() {
            self.forget_regions_before(horizon, &mut sink);
        }
    }

    /// Ends the stream, and hands `sink` the rows that are left. Returns what the table lacks, such
    /// as lost events, in sentences for a person.
    #[must_use = "the rows alone do not show that events were lost"]
    pub fn finish(mut self, mut sink: impl FnMut(SpanRow)) -> Vec<String> {
        let (report, guesses) =
            self.summary.take().map(causes::report_and_guesses).unwrap_or_default();
        self.guesses.extend(guesses);
        self.pairer.release_all(&mut |span| self.spans.push(span));
        self.moves.finish(|moves| give_out_moves(moves, &mut self.listed, &mut sink));
        self.give_out(None, &mut sink);
        self.listed.omissions(&report)
    }

    fn take_note(&mut self, Note { time, fact }: &Note) {
        match fact {
            Fact::WallClockOffset(offset) => self.wall_clock.add_offset(*time, *offset),
            Fact::RegionStart(mark) => self.regions.start(*time, mark),
            Fact::RegionEnd(mark) => self.regions.end(*time, mark.id),
            _ => {}
        }
    }

    fn forget_regions_before(&mut self, horizon: BootTime, sink: &mut impl FnMut(SpanRow)) {
        self.pairer.settle(horizon, |span| self.spans.push(span));
        self.give_out(None, sink);
        let region = |stall: Stall| Some((stall.start, Arc::clone(self.region_at(stall.start)?)));
        self.regions_of_old_stalls =
            self.pairer.unsettled_stalls().into_iter().filter_map(region).collect();
        self.regions.forget_older_half();
    }

    fn region_at(&self, time: BootTime) -> Option<&Arc<str>> {
        self.regions.at(time).or_else(|| self.regions_of_old_stalls.get(&time))
    }

    /// `event` is the item that was just pushed. If it ends a migration, that row is returned instead.
    fn give_out(
        &mut self,
        event: Option<&Event>,
        sink: &mut impl FnMut(SpanRow),
    ) -> Option<SpanRow> {
        let forgotten = std::mem::take(&mut self.pairer.stalls.table.forgotten);
        if self.gone.len() + forgotten.len() > MAX_GONE {
            self.gone.clear();
        }
        self.gone.extend(forgotten.into_iter().filter_map(|(id, life)| Some((id, life.name?))));
        let (mut spans, mut migration) = (std::mem::take(&mut self.spans), None);
        for span in spans.drain(..) {
            match self.part_in_window(span).and_then(|span| self.row(span, event)) {
                Some(row) if row.span == "migration" => migration = Some(row),
                Some(row) => {
                    self.listed.add(&row);
                    sink(row);
                }
                None => {}
            }
        }
        self.spans = spans;
        migration
    }

    fn part_in_window(&self, span: Span) -> Option<Span> {
        let counted_at = match span {
            Span::Stall(stall) => return stall.within(self.window, self.earliest).map(Span::Stall),
            Span::PageFault(fault) => fault.start,
            Span::Migration(migration) => migration.end,
            Span::Unmatched(half) => half.time,
            Span::PossibleStall(_) => return None,
        };
        (self.window.0..=self.window.1).contains(&counted_at).then_some(span)
    }

    fn row(&self, span: Span, event: Option<&Event>) -> Option<SpanRow> {
        let unpaired = Some("unpaired".to_owned());
        Some(match span {
            // The eviction that every exit leaves has stopped nothing.
            Span::Stall(stall)
                if stall.waited_until > stall.start || stall.ending <= Ending::Restored =>
            {
                SpanRow {
                    duration_ns: Some(stall.waited_until.nanos_since(stall.start)),
                    trigger: stall.trigger.map(|trigger| trigger.to_string()),
                    cause: Some(self.cause_of(&stall)),
                    ending: serde_json::to_value(stall.ending).ok()?.as_str().map(str::to_owned),
                    ..self.begun("stall", stall.process, None, stall.start)
                }
            }
            Span::PageFault(fault) => SpanRow {
                duration_ns: Some(fault.end.nanos_since(fault.start)),
                trigger: Some(fault.access.to_string()),
                ending: Some(fault.resolution.to_string()),
                address: Some(format!("{:#x}", fault.address)),
                buffer: self.buffers.of_page(fault.end, fault.address),
                ..self.begun("page_fault", fault.process, fault.gpu, fault.start)
            },
            Span::Migration(span) => SpanRow {
                duration_ns: Some(span.end.nanos_since(span.start)),
                ..self.migration(
                    self.begun("migration", span.process, span.gpu, span.start),
                    event?,
                )?
            },
            // A report counts page faults by their starts, and migrations by their ends.
            Span::Unmatched(Unmatched {
                kind: EventKind::PageFaultStart,
                process,
                gpu,
                time,
                ..
            }) => SpanRow { ending: unpaired, ..self.begun("page_fault", process, gpu, time) },
            Span::Unmatched(Unmatched {
                kind: EventKind::MigrateEnd, process, gpu, time, ..
            }) => {
                let row = self.begun("migration", process, gpu, time);
                SpanRow { ending: unpaired, ..self.migration(row, event?)? }
            }
            _ => return None,
        })
    }

    fn cause_of(&self, stall: &Stall) -> Cause {
        let guess = self.guesses.get(&stall.process).filter(|_| stall.blame.is_open_question());
        guess.copied().unwrap_or(stall.blame.cause)
    }

    fn migration(&self, row: SpanRow, end: &Event) -> Option<SpanRow> {
        let Detail::MigrateEnd { migration, outcome } = end.detail else { return None };
        let ending = match outcome {
            Outcome::Succeeded => Some("succeeded"),
            Outcome::Failed(_) => Some("failed"),
            Outcome::NotReported => None,
        };
        // A runtime log does not keep a trigger that it has no word for.
        let is_reported = migration.trigger.code() >= 0 || !end.is_from_runtime_log();
        Some(SpanRow {
            trigger: is_reported.then(|| migration.trigger.to_string()),
            ending: ending.map(str::to_owned),
            address: Some(format!("{:#x}", migration.range.start)),
            from: migration.from,
            to: migration.to,
            buffer: self.buffers.of(end),
            ..row
        })
    }

    /// The columns that every kind of span has.
    fn begun(
        &self,
        span: &'static str,
        process: ProcessId,
        gpu: Option<Location>,
        start: BootTime,
    ) -> SpanRow {
        let table: &ProcessTable = &self.pairer.stalls.table;
        let name = table.life(process).and_then(|life| life.name.as_ref());
        let unix_ns = self.wall_clock.unix_nanos(start);
        let time = unix_ns.and_then(|nanos| Timestamp::from_nanosecond(nanos.into()).ok());
        SpanRow {
            span,
            start_ns: start.as_nanos(),
            time: time.map(|time| format!("{time:.9}")),
            pid: process.pid(),
            process: name.or(self.gone.get(&process)).cloned(),
            gpu_id: gpu.and_then(Location::gpu),
            region: self.region_at(start).map(|name| name.to_string()),
            ..SpanRow::default()
        }
    }
}

fn give_out_moves(
    moves: &Moves<Option<SpanRow>>,
    listed: &mut Listed,
    sink: &mut impl FnMut(SpanRow),
) {
    for one in moves.migrations {
        if let Some(row) = &one.kept {
            let moved = moves.part(one.asked);
            let row = SpanRow {
                size_bytes: Some(moved.possible),
                certain_bytes: Some(moved.certain),
                ..row.clone()
            };
            listed.add(&row);
            sink(row);
        }
    }
}
