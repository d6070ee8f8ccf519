//! The things that take time: stalls, page faults and migrations.

use super::causes::blame::Blame;
use super::processes::id::ProcessId;
use super::window::Window;
use crate::event::codes::{Access, EvictionTrigger, Outcome, Resolution};
use crate::event::detail::Migration;
use crate::event::kind::EventKind;
use crate::event::units::{BootTime, Location, Pid};

/// What the evictions and restores of a process amount to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Span {
    Stall(Stall),
    PossibleStall(PossibleStall),
    /// A restore whose eviction was missed.
    Unmatched(Unmatched),
}

impl Span {
    pub fn into_stall(self) -> Option<Stall> {
        if let Self::Stall(stall) = self { Some(stall) } else { None }
    }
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
    pub certain_until: BootTime,
    /// What opened it. An inferred cause rests on the part of the stream that had been read when the stall was given out.
    pub blame: Blame,
    #[doc(hidden)]
    pub process: ProcessId,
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
    /// When it begins.
    pub start: BootTime,
    /// When it ends.
    pub end: BootTime,
    pub process: ProcessId,
}

impl Stall {
    /// Whether the process is known to be still stopped at [`end`](Self::end).
    pub fn is_ongoing(&self) -> bool {
        self.is_ongoing
    }

    /// The part that lies in a window and after `earliest`, if there is one.
    pub(crate) fn within(
        self,
        Window { since, until }: Window,
        earliest: BootTime,
    ) -> Option<Self> {
        let (start, end) = (self.start.max(since).max(earliest.min(self.end)), self.end.min(until));
        (start <= end).then(|| Self {
            start,
            end,
            certain_until: self.certain_until.clamp(start, end),
            ..self
        })
    }

    pub(crate) fn duration_ns(&self) -> u64 {
        self.end.nanos_since(self.start)
    }

    /// For how long the process was certainly stopped, in nanoseconds.
    pub fn certain_ns(&self) -> u64 {
        self.certain_until.nanos_since(self.start)
    }

    /// Whether this is an eviction that was never undone, and is not known to have cost any time.
    pub(crate) fn is_leftover(&self) -> bool {
        self.certain_until == self.start && self.ending != Ending::Restored
    }

    /// Whether it counts as a stall. The eviction that every exit leaves has stopped nothing, and does not.
    #[doc(hidden)]
    pub fn has_stopped_or_closed(&self) -> bool {
        self.certain_until > self.start || self.ending <= Ending::Restored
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

impl Ending {
    /// The name used in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Interrupted => "interrupted",
            Self::Restored => "restored",
            Self::Exit => "exit",
            Self::Reset => "reset",
            Self::Open => "open",
        }
    }
}

/// A page fault from start to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageFaultSpan {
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
    pub process: ProcessId,
}

/// A migration from start to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigrationSpan {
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
    pub process: ProcessId,
}

/// An event whose other half never came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// The GPU.
    pub gpu: Option<Location>,
    /// Its stamp.
    pub time: BootTime,
    /// The half that did come.
    pub kind: EventKind,
    pub process: ProcessId,
}
