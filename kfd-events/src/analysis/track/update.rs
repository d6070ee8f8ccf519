//! What a [`Tracker`](super::Tracker) gives to a view.

use super::alerts::StallAlert;
use super::buffers::BufferNames;
use super::completeness::Completeness;
use super::gap::StreamGap;
use super::incidents::incident::Incident;
use super::moves::Moves;
use super::processes::id::ProcessId;
use super::processes::record::ProcessRecord;
use super::processes::table::ProcessTable;
use super::regions::{EndedRegion, OpenRegions};
use super::span::{MigrationSpan, PageFaultSpan, PossibleStall, Span, Stall, Unmatched};
use super::window::{Pauses, Window};
use crate::event::cause::Culprit;
use crate::event::driver_event::Event;
use crate::event::item::Loss;
use crate::event::line::Line;
use crate::event::log::LogEntry;
use crate::event::note::{Counters, Note};
use crate::event::text::Text;
use crate::event::units::BootTime;
use crate::recording::header::Header;
use crate::recording::wall_clock::WallClock;

/// One thing that the stream has shown. Apart from notes, losses, regions and the ends of
/// processes, it lies inside the window.
#[derive(Debug, Clone, Copy)]
pub enum Update<'a> {
    /// One of the driver's lines. It comes before the updates that it completes.
    Event(TrackedEvent<'a>),
    /// A page fault was served. It counts at its start.
    PageFault(PageFaultSpan),
    /// A migration ended, and its start was seen too. It counts at its end.
    Migration(MigrationSpan),
    /// The bytes of some migrations are now as well known as they will be.
    Moves(&'a Moves<'a>),
    /// The other half of an event never came.
    Unmatched(Unmatched),
    /// A stall is final, and so is its cause.
    Stall(&'a Stall),
    /// A process may have been stopped, beyond the certain time of its stalls.
    PossibleStall(PossibleStall),
    /// A stall has passed the threshold of [`with_alerts`](super::Tracker::with_alerts), or ended.
    Alert(&'a StallAlert),
    /// The driver's counters of a process grew by this much inside the window.
    Counters {
        process: ProcessId,
        counters: Counters,
        time: BootTime,
    },
    /// An event has told of a new incident, which may still grow.
    IncidentBegun(&'a Incident, ProcessId),
    /// An incident is final, with all that events and the log have said of it.
    Incident(&'a Incident),
    /// A message of the kernel's log.
    LogMessage(&'a LogEntry, BootTime),
    /// The collector lost events, or may have.
    Loss(&'a Loss),
    /// A line could not be read.
    Malformed(&'a Line, BootTime),
    /// Events may be missing, because of a loss or for any other reason.
    Gap(StreamGap),
    /// Any other note, with the process that it is about if it is about one.
    Note(&'a Note, Option<ProcessId>),
    RegionBegun(BootTime),
    RegionEnded(&'a EndedRegion),
    /// Only the latest regions can still gain anything, apart from these spans, which are not final.
    OldRegionsSettled(&'a [Span]),
    /// No more updates follow for this process. It has exited, the stream has ended, or there are too
    /// many processes. This is the last chance to read its record.
    ProcessEnded(ProcessId, &'a ProcessRecord),
}

#[derive(Debug, Clone, Copy)]
pub struct TrackedEvent<'a> {
    pub event: &'a Event,
    /// A line that has no time gets that of the last stamp before it.
    pub time: BootTime,
    /// It names no process for an event of a device.
    pub process: ProcessId,
    /// Whether it is the eviction or restore of a process with no GPU work, such as the watcher.
    pub is_idle: bool,
    /// Who raised this eviction, if a probe saw that.
    pub culprit: Option<&'a Culprit>,
}

/// What the stream has shown so far, for a view to look things up in.
#[derive(Debug, Clone)]
pub struct Context {
    pub processes: ProcessTable,
    pub buffers: BufferNames,
    pub regions: OpenRegions,
    pub completeness: Completeness,
    pub wall_clock: WallClock,
    pub window: Window,
    /// The stretches inside the window that do not count.
    pub(crate) pauses: Pauses,
    /// The latest time in the stream.
    pub now: BootTime,
    /// The earliest time in the stream, or [`BootTime::MAX`] while it has none.
    first: BootTime,
    /// A stall that a recorder's segment inherits counts only from this, the segment's start.
    pub(super) earliest: BootTime,
}

impl Context {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            processes: ProcessTable::new(),
            buffers: BufferNames::default(),
            regions: OpenRegions::default(),
            completeness: Completeness::new(header),
            wall_clock: WallClock::new(header),
            window: Window::WHOLE,
            pauses: Pauses::default(),
            now: header.started.unwrap_or(BootTime::BOOT),
            first: header.started.unwrap_or(BootTime::MAX),
            earliest: header.resumed().unwrap_or(BootTime::BOOT),
        }
    }

    pub fn header(&self) -> &Header {
        &self.completeness.header
    }

    /// Whether a moment counts. A moment that has only just come needs no more than the window.
    pub(crate) fn includes(&self, time: BootTime) -> bool {
        self.window.includes(time) && (self.pauses.is_empty() || !self.pauses.includes(time))
    }

    pub(super) fn on_stamp(&mut self, time: BootTime) {
        (self.first, self.now) = (self.first.min(time), self.now.max(time));
    }

    /// The first and last time of the stream within the window. The first is the later one if the
    /// window misses the stream.
    pub(crate) fn observed(&self) -> Option<(BootTime, BootTime)> {
        let first = self.first.max(self.earliest);
        (first < BootTime::MAX)
            .then(|| (first.max(self.window.since), self.now.max(first).min(self.window.until)))
    }

    pub fn rank_of(&self, process: ProcessId) -> Option<u32> {
        self.processes.record(process)?.rank()
    }

    /// The name of a process, or that of its first thread if nothing better is known.
    pub fn name_of(&self, process: ProcessId) -> Option<&Text> {
        self.processes.record(process)?.name.as_ref()
    }
}
