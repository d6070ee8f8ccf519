//! Joins starts with ends.

pub(super) mod alerts;
mod halves;
pub(super) mod incidents;
mod stalls;
mod union;

use halves::Halves;
use stalls::StallTracker;

use crate::model::codes::{Access, EvictionTrigger, Outcome, Resolution};
use crate::model::event::{Detail, Event, Migration};
use crate::model::header::Header;
use crate::model::item::Item;
use crate::model::kind::{EventKind, EventMask};
use crate::model::lane::Lane;
use crate::model::units::{BootTime, GpuId, Location, Pid};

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
}

/// A time in which a process was stopped on one GPU or more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The first eviction, or the first retry if that was missed.
    pub start: BootTime,
    /// The moment of its [`ending`](Self::ending).
    pub end: BootTime,
    /// The trigger of the first eviction, unless that was missed.
    pub trigger: Option<EvictionTrigger>,
    /// Failed attempts to restore the queues, on the GPU that reported most.
    pub retries: u64,
    /// How it ended.
    pub ending: Ending,
    /// Until when the process is known to have been kept waiting. That is [`end`](Self::end),
    /// except for an eviction that nobody was retrying: a normal exit leaves one of those.
    pub waited_until: BootTime,
}

impl Stall {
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
    /// The process exited.
    Exit,
    /// A GPU reset or a system suspend stopped the queues, and nothing restored them.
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
#[derive(Debug)]
pub struct Pairer {
    faults: Halves<u64, Access>,
    migrations: Halves<Migration, ()>,
    stalls: StallTracker,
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
        let (pid, gpu, end) = (event.pid, event.location(), *time);
        self.stalls.note_time(end);
        match event.detail {
            Detail::PageFaultStart { address, access } => {
                self.faults.start((pid, gpu, address), end, access, &mut sink);
            }
            Detail::PageFaultEnd { address, resolution } => {
                let span = self.faults.end((pid, gpu, address), end).map(|(start, access)| {
                    Span::PageFault(PageFaultSpan {
                        pid,
                        gpu,
                        start,
                        end,
                        address,
                        access,
                        resolution,
                    })
                });
                sink(span.unwrap_or_else(Span::Unmatched));
            }
            Detail::MigrateStart { migration, .. } => {
                self.migrations.start((pid, gpu, migration), end, (), &mut sink);
            }
            Detail::MigrateEnd { migration, outcome } => {
                let span = self.migrations.end((pid, gpu, migration), end).map(|(start, ())| {
                    Span::Migration(MigrationSpan { pid, gpu, start, end, migration, outcome })
                });
                sink(span.unwrap_or_else(Span::Unmatched));
            }
            Detail::UnmapFromGpu { .. } => {}
            _ => self.push_other(item, &mut sink),
        }
    }

    #[inline(never)]
    fn push_other(&mut self, item: &Item, sink: &mut dyn FnMut(Span)) {
        // A start from before a gap must not meet an end from after it.
        if let Some((gpu, events)) = gap(item) {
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

    /// The stalls that have begun and are not settled, as they stand at the latest time seen.
    pub fn unsettled_stalls(&self) -> Vec<Stall> {
        self.stalls.unsettled()
    }

    /// Ends the stream, and hands `sink` everything that is left.
    pub fn finish(mut self, mut sink: impl FnMut(Span)) {
        self.faults.abandon(None, &mut sink);
        self.migrations.abandon(None, &mut sink);
        self.stalls.finish(&mut sink);
    }
}

/// The GPU, if known, and the kinds for which `item` marks a gap in the stream.
pub(super) fn gap(item: &Item) -> Option<(Option<GpuId>, EventMask)> {
    match item {
        Item::Loss(loss) => Some((Some(loss.gpu), loss.events)),
        Item::Event(event @ Event { detail: Detail::Dropped { count: 1.. }, .. }) => {
            Some((event.gpu, event.line.lane().map_or(EventMask::all(), Lane::events)))
        }
        Item::Note(note) => match note.fact {
            crate::model::note::Fact::GpuRemoved(gpu) => Some((Some(gpu), EventMask::all())),
            crate::model::note::Fact::Subscribed(events) => Some((None, events.complement())),
            _ => None,
        },
        _ => None,
    }
}
