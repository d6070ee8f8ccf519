//! Joins starts with ends.

pub(crate) mod alerts;
mod causes;
pub(super) mod claims;
mod evictions;
mod halves;
mod held;
pub(crate) mod incidents;
mod namesakes;
mod queues;
mod segments;
mod stalls;
mod suspensions;
mod union;

use halves::Halves;
use stalls::StallTracker;

use super::blame::Blame;
use super::blame::migrations::EndedMigration;
use super::gap::StreamGap;
use super::processes::{ProcessId, ProcessTable};
use crate::event::codes::{Access, EvictionTrigger, Outcome, Resolution};
use crate::event::detail::{Detail, Event, Migration};
use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::units::{BootTime, Location, Pid};

/// Something that took time, or half of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Span {
    /// A process's queues were stopped.
    Stall(Stall),
    /// A page fault was served.
    PageFault(PageFaultSpan),
    /// Pages moved, or failed to.
    Migration(MigrationSpan),
    /// A start without an end, or an end without a start.
    Unmatched(Unmatched),
    /// A process's queues may have been stopped, beyond the certain time of its stalls.
    PossibleStall(PossibleStall),
}

/// A time in which a process was stopped on one GPU or more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The number in the lines, if it could not be tied to one process.
    pub namespace_pid: Option<Pid>,
    /// The first eviction, or the first retry if that was missed.
    pub start: BootTime,
    /// The moment of its [`ending`](Self::ending).
    pub end: BootTime,
    /// The trigger of the first eviction, unless that was missed or a VM fault stopped the process.
    pub trigger: Option<EvictionTrigger>,
    /// Failed attempts to restore the queues, on the GPU that reported most.
    pub retries: u64,
    /// How it ended.
    pub ending: Ending,
    /// Until when the process was certainly stopped. That is earlier than [`end`](Self::end) for
    /// an eviction that may have been harmless, such as the one that every exit leaves.
    pub waited_until: BootTime,
    /// What opened it. An inferred cause rests on the stream up to when this was given out.
    pub blame: Blame,
    pub(crate) process: ProcessId,
    pub(crate) is_ongoing: bool,
    /// Whether the driver is still trying to end it.
    pub(crate) is_retried: bool,
    /// When one of its GPUs was reset, if this may have led to that.
    pub(crate) reset: Option<BootTime>,
}

/// A time in which a process may or may not have been stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PossibleStall {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The number in the lines, if it could not be tied to one process.
    pub namespace_pid: Option<Pid>,
    /// When the doubt begins.
    pub start: BootTime,
    /// When it ends.
    pub end: BootTime,
    pub(crate) process: ProcessId,
}

impl Stall {
    /// Whether the process is known to be still stopped at [`end`](Self::end).
    pub fn is_ongoing(&self) -> bool {
        self.is_ongoing
    }

    /// The part that lies in a window and after `earliest`, if there is one.
    pub(crate) fn within(
        self,
        (since, until): (BootTime, BootTime),
        earliest: BootTime,
    ) -> Option<Self> {
        let (start, end) = (self.start.max(since).max(earliest.min(self.end)), self.end.min(until));
        (start <= end).then(|| Self {
            start,
            end,
            waited_until: self.waited_until.clamp(start, end),
            ..self
        })
    }

    pub(super) fn duration_ns(&self) -> u64 {
        self.end.nanos_since(self.start)
    }

    pub(super) fn waited_ns(&self) -> u64 {
        self.waited_until.nanos_since(self.start)
    }
}

/// How a [`Stall`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Ending {
    /// Events were lost, so it lasted at least this long.
    Interrupted,
    /// Every eviction was undone.
    Restored,
    /// The process exited, or executed another program.
    Exit,
    /// A GPU was reset, and nothing restored the queues. It lasts until the exit or the end.
    Reset,
    /// It has not ended.
    Open,
}

/// A page fault from start to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageFaultSpan {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The GPU.
    pub gpu: Option<Location>,
    /// When the driver began.
    pub start: BootTime,
    /// When it finished.
    pub end: BootTime,
    /// The page's address, in bytes.
    pub address: u64,
    /// Read or write.
    pub access: Access,
    /// How it was served.
    pub resolution: Resolution,
    pub(crate) process: ProcessId,
}

/// A migration from start to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigrationSpan {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The GPU at one end of it.
    pub gpu: Option<Location>,
    /// When it began.
    pub start: BootTime,
    /// When it finished.
    pub end: BootTime,
    /// What moved.
    pub migration: Migration,
    /// How it went.
    pub outcome: Outcome,
    pub(crate) process: ProcessId,
}

/// An event whose other half never came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The GPU.
    pub gpu: Option<Location>,
    /// Its stamp.
    pub time: BootTime,
    /// The half that did come.
    pub kind: EventKind,
    pub(crate) process: ProcessId,
}

/// Pairs a stream's page faults, migrations and stalls.
///
/// The spans are the same for any interleaving of lanes. A stall is reported on every GPU of its
/// process, so it is held back and united until [`settle`](Self::settle) or
/// [`finish`](Self::finish). When too much is open or held, the oldest is given out early.
///
/// ```
/// use kfd_events::analysis::{Pairer, Span};
/// use kfd_events::recording::Reader;
///
/// let reader = Reader::new(&b"9 100 -42 a 2\n9 110 -42 b 2\na 300 -42 a 0\na 310 -42 b 0\n"[..])?;
/// let mut pairer = Pairer::new(reader.header());
/// let mut spans = Vec::new();
/// for item in reader {
///     pairer.push(&item?, |span| spans.push(span));
/// }
/// pairer.finish(|span| spans.push(span));
///
/// let [Span::Stall(stall)] = spans[..] else { panic!("expected one stall") };
/// assert_eq!((stall.start.as_nanos(), stall.end.as_nanos()), (100, 310));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Pairer {
    faults: Halves<u64, Access>,
    migrations: Halves<Migration, ()>,
    pub(crate) stalls: StallTracker,
}

impl Pairer {
    /// A pairer for the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self {
            faults: Halves::new(EventKind::PageFaultStart, EventKind::PageFaultEnd),
            migrations: Halves::new(EventKind::MigrateStart, EventKind::MigrateEnd),
            stalls: StallTracker::new(header),
        }
    }

    /// Takes the next item, and hands `sink` any spans that are final.
    #[inline(always)]
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(Span)) {
        let Item::Event(event @ Event { time: Some(time), .. }) = item else {
            return self.push_other(item, &mut sink);
        };
        match event.detail {
            Detail::PageFaultStart { address, access } => {
                let process = self.process_of(event, *time);
                self.fault_started(process, event, *time, address, access, &mut sink);
            }
            Detail::PageFaultEnd { address, resolution } => {
                let process = self.process_of(event, *time);
                let span = self.fault_ended(process, event, *time, address, resolution);
                sink(span.map_or_else(Span::Unmatched, Span::PageFault));
            }
            Detail::MigrateStart { migration, .. } => {
                let process = self.process_of(event, *time);
                self.migration_started(process, event, *time, migration, &mut sink);
            }
            Detail::MigrateEnd { migration, outcome } => {
                let process = self.process_of(event, *time);
                let span = self.migration_ended(process, event, *time, migration, outcome);
                sink(span.map_or_else(Span::Unmatched, Span::Migration));
            }
            Detail::UnmapFromGpu { .. } => self.stalls.note_time(*time),
            _ => self.push_other(item, &mut sink),
        }
    }

    // A summary calls the next five itself, so that it looks at each event's kind only once.

    #[inline(always)]
    pub(super) fn process_of(&mut self, event: &Event, time: BootTime) -> ProcessId {
        self.stalls.note_time(time);
        self.stalls.table.of_event(event, time)
    }

    #[inline(always)]
    pub(super) fn fault_started(
        &mut self,
        process: ProcessId,
        event: &Event,
        time: BootTime,
        address: u64,
        access: Access,
        sink: &mut impl FnMut(Span),
    ) {
        self.faults.start((process, event.location(), address), time, access, sink);
    }

    #[inline(always)]
    pub(super) fn fault_ended(
        &mut self,
        process: ProcessId,
        event: &Event,
        end: BootTime,
        address: u64,
        resolution: Resolution,
    ) -> Result<PageFaultSpan, Unmatched> {
        let (pid, gpu) = (event.pid, event.location());
        let (start, access) = self.faults.end((process, gpu, address), end)?;
        Ok(PageFaultSpan { pid, gpu, start, end, address, access, resolution, process })
    }

    #[inline(always)]
    pub(super) fn migration_started(
        &mut self,
        process: ProcessId,
        event: &Event,
        time: BootTime,
        migration: Migration,
        sink: &mut impl FnMut(Span),
    ) {
        self.migrations.start((process, event.location(), migration), time, (), sink);
    }

    #[inline(always)]
    pub(super) fn migration_ended(
        &mut self,
        process: ProcessId,
        event: &Event,
        end: BootTime,
        migration: Migration,
        outcome: Outcome,
    ) -> Result<MigrationSpan, Unmatched> {
        let (pid, gpu) = (event.pid, event.location());
        let (start, ()) = self.migrations.end((process, gpu, migration), end)?;
        self.stalls.take_migration(EndedMigration {
            process,
            start,
            end,
            trigger: migration.trigger,
        });
        Ok(MigrationSpan { pid, gpu, start, end, migration, outcome, process })
    }

    /// Takes any item but a memory event.
    #[inline(never)]
    pub(super) fn push_other(&mut self, item: &Item, sink: &mut dyn FnMut(Span)) {
        // A start from before a gap must not meet an end from after it.
        if let Some(StreamGap { gpu, events, .. }) = StreamGap::of(item) {
            if events.intersects(EventMask::PAGE_FAULTS) {
                self.faults.abandon(gpu, sink);
            }
            if events.intersects(EventMask::MIGRATIONS) {
                self.migrations.abandon(gpu, sink);
            }
        }
        self.stalls.push(item, sink);
    }

    /// Says that every event up to `now` has been pushed, as a
    /// [`flush`](crate::Collector::flush) proves, and hands `sink` the stalls that ended by then.
    pub fn settle(&mut self, now: BootTime, mut sink: impl FnMut(Span)) {
        self.stalls.settle(now, &mut sink);
    }

    /// The stream's processes. Look up a span's process before the next [`settle`](Self::settle).
    pub fn processes(&self) -> &ProcessTable {
        &self.stalls.table
    }

    /// The stalls that have begun and are not settled, as they stand at the latest time seen.
    pub fn unsettled_stalls(&self) -> Vec<Stall> {
        let stall = |span| if let Span::Stall(stall) = span { Some(stall) } else { None };
        self.stalls.unsettled().into_iter().filter_map(stall).collect()
    }

    /// Ends the stream, and hands `sink` everything that is left.
    pub fn finish(mut self, mut sink: impl FnMut(Span)) {
        self.release_all(&mut sink);
    }

    /// Like [`finish`](Self::finish), but the table of processes can still be asked afterwards.
    pub(crate) fn release_all(&mut self, sink: &mut dyn FnMut(Span)) {
        self.faults.abandon(None, sink);
        self.migrations.abandon(None, sink);
        self.stalls.finish(sink);
    }
}
