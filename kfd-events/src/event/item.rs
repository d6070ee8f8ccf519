//! One element of the stream.

use super::driver_event::Event;
use super::kind::{EventKind, EventMask};
use super::lane::Lane;
use super::line::Line;
use super::note::{Fact, Note};
use super::segment::Earlier;
use super::units::{BootTime, GpuId};

/// One element of a stream, whether live, simulated or replayed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item {
    /// Something that the driver reported.
    Event(Event),
    /// Events were lost, or may have been.
    Loss(Loss),
    /// A line that could not be read. The next one is not affected.
    Malformed(Malformed),
    /// Everything that the kernel had queued before this
    /// [`flush`](crate::Collector::flush) has been delivered, or counted as lost.
    Flushed(FlushId),
    /// Context that is not from an event descriptor, such as a GPU that went away.
    Note(Note),
}

impl Item {
    /// A short name for what this is: the `event` key in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Event(event) => event.name(),
            Self::Loss(_) => "loss",
            Self::Malformed(_) => "malformed",
            Self::Flushed(_) => "flushed",
            Self::Note(note) => note.fact.name(),
        }
    }

    /// When it happened or was noticed, if that is known.
    pub fn time(&self) -> Option<BootTime> {
        match self {
            Self::Event(event) => event.time,
            Self::Loss(loss) => Some(loss.until),
            Self::Malformed(malformed) => malformed.line.read_at(),
            Self::Flushed(_) => None,
            // A line of a log that has no stamp, or the end of such a log.
            Self::Note(Note {
                time: BootTime::BOOT,
                fact: Fact::KernelLog(_) | Fact::JobError(_) | Fact::End,
            }) => None,
            Self::Note(note) => Some(note.time),
        }
    }

    /// The GPU that it concerns, if any.
    pub fn gpu(&self) -> Option<GpuId> {
        match self {
            Self::Event(event) => event.gpu,
            Self::Loss(loss) => Some(loss.gpu),
            Self::Malformed(malformed) => malformed.line.gpu(),
            Self::Note(Note { fact: Fact::GpuAdded(gpu) | Fact::GpuRemoved(gpu), .. }) => {
                Some(*gpu)
            }
            Self::Note(Note { fact: Fact::PageCounters(counters), .. }) => Some(counters.gpu),
            Self::Note(Note { fact: Fact::Inherited(inherited), .. })
                if let Earlier::Eviction(open) = *inherited.0 =>
            {
                open.gpu
            }
            Self::Flushed(_) | Self::Note(_) => None,
        }
    }
}

/// Events of one GPU and lane were lost, or may have been.
///
/// It follows the last event before the gap, and precedes the lane's next one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The GPU.
    pub gpu: GpuId,
    /// The lane.
    pub lane: Lane,
    /// The kinds that may be missing.
    pub events: EventMask,
    /// Where it happened.
    pub cause: LossCause,
    /// How many, when the loss is certain. `None` means that it could not be ruled out.
    pub count: Option<u64>,
    /// The start of the time in which events may be missing.
    pub since: BootTime,
    /// Its end.
    pub until: BootTime,
}

impl Loss {
    /// The loss of `item`, for a consumer that has no room for it. `None` if the item was not read
    /// from a live descriptor.
    pub fn from_discarded(item: &Item) -> Option<Self> {
        let (line, kind) = match item {
            Item::Loss(loss) => return Some(*loss),
            Item::Event(event) => (&event.line, event.kind()),
            Item::Malformed(malformed) => (&malformed.line, None),
            _ => return None,
        };
        let (gpu, lane, time) = (line.gpu()?, line.lane()?, item.time()?);
        let (events, cause) = (kind.map_or(lane.events(), EventKind::mask), LossCause::Channel);
        Some(Self { gpu, lane, events, cause, count: Some(1), since: time, until: time })
    }

    /// One loss that covers this and another of the same GPU, lane and cause.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self {
            events: self.events | other.events,
            count: self.count.zip(other.count).map(|(own, other)| own.saturating_add(other)),
            since: self.since.min(other.since),
            until: self.until.max(other.until),
            ..self
        }
    }

    /// A loss of any of the lane's kinds. A `count` makes it certain.
    pub fn new(
        gpu: GpuId,
        lane: Lane,
        cause: LossCause,
        count: Option<u64>,
        since: BootTime,
        until: BootTime,
    ) -> Self {
        Self { gpu, lane, events: lane.events(), cause, count, since, until }
    }
}

/// Where events were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossCause {
    /// The kernel's buffer was too full to be sure that every line fitted.
    KernelBuffer,
    /// The consumer fell behind, and the collector's channel was full.
    Channel,
}

impl LossCause {
    /// The name used in JSON and in recordings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::KernelBuffer => "kernel_buffer",
            Self::Channel => "channel",
        }
    }
}

/// A line that could not be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Malformed {
    pub(crate) line: Line,
    pub(crate) flaw: Flaw,
    /// The kind that the line's first word names, if it names one.
    pub(crate) claimed_kind: Option<EventKind>,
}

/// Why a line could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    NoId,
    BadFields,
    WrongLane,
    TooLong,
    Unfinished,
    DamagedRecording,
    RuntimeCouldNotRead,
    GarbledLog,
    UnknownLogPrefix,
    Sentence,
}

impl Malformed {
    /// The line, or its start if it was too long.
    pub fn line(&self) -> &Line {
        &self.line
    }

    /// What is wrong with it, for a person.
    pub fn reason(&self) -> &str {
        match self.flaw {
            Flaw::NoId => "does not start with an event id",
            Flaw::BadFields => "the fields do not fit this kind of event",
            Flaw::WrongLane => {
                "this kind does not belong on this lane; a task name may have forged it"
            }
            Flaw::TooLong => "longer than 1024 bytes; the rest of the line is skipped",
            Flaw::Unfinished => "the line has no end",
            Flaw::DamagedRecording => "a damaged line of the recording",
            Flaw::RuntimeCouldNotRead => "the runtime could not read an event",
            Flaw::UnknownLogPrefix => {
                "a message of the driver's, after a prefix that is not understood; cut that prefix off"
            }
            Flaw::Sentence => "it starts as a reset does, but gives no cause that the driver has",
            Flaw::GarbledLog => "a damaged log line; processes that share a log can garble it",
        }
    }
}

/// Names one call of [`Collector::flush`](crate::Collector::flush). Later calls compare greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlushId(pub(crate) u64);

impl FlushId {
    /// The call's number on its collector, from 1.
    pub const fn get(self) -> u64 {
        self.0
    }
}
