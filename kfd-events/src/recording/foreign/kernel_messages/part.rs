//! What one line of the kernel's says.

use crate::event::log::Logged;
use crate::event::text::Text;
use crate::event::units::Pid;

pub(super) type Process = Option<(Pid, Text)>;

/// A fault takes several lines, a ring's timeout two, and a stack trace many.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Start(Logged, Process),
    Process(Process),
    Address(Option<u64>),
    /// Which die of the GPU had the fault.
    Die,
    Status(Option<u64>),
    Client(Option<Text>),
    /// A field of the status that says nothing of use.
    Field,
    IsWrite(Option<bool>),
    Trace(TracePart),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum TracePart {
    Head(TraceKind, Process),
    /// The task that was running.
    Task(Process),
    Frame {
        function: Text,
        is_drivers: bool,
    },
    End,
}

/// Why the kernel prints a stack trace.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum TraceKind {
    Crash,
    HungTask,
    OutOfMemory,
    /// A warning, or a trace whose first line is missing.
    Warning,
    /// A warning whose first line has settled what it means.
    Settled,
}

impl Part {
    /// Its usual place among the messages of a crash, which tells a log's order where the stamps do not.
    pub(super) fn place(&self) -> Option<u8> {
        Some(match self {
            Self::Start(Logged::Fault(_) | Logged::MoreFaults(_) | Logged::RingTimeout(_), _) => 0,
            Self::Process(_) => 1,
            Self::Address(_) => 2,
            Self::Die => 3,
            Self::Status(_) => 4,
            Self::Client(_) => 5,
            Self::IsWrite(_) => 6,
            Self::Start(Logged::Hang(_) | Logged::RingRecovery(_), _) => 7,
            Self::Start(Logged::ResetBegun(_), _) => 8,
            Self::Start(Logged::ResetMode(_), _) => 9,
            Self::Start(Logged::Resuming, _) => 10,
            Self::Start(Logged::ResetEnded { .. }, _) => 11,
            Self::Start(..) | Self::Field | Self::Trace(_) => return None,
        })
    }
}
