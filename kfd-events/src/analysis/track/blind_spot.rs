//! What an input can fail to show, and which kinds of event that hides.

use std::fmt;

use crate::event::kind::EventMask;

/// The kinds that belong to no process, and so reach every listener.
pub(super) const DEVICE_KINDS: EventMask = EventMask::RESETS.union(EventMask::POWER);

/// Something that an input was meant to show, and does not. `Display` says what, for a person.
///
/// No limit can be met with one, apart from these. `OtherProcesses`, `UnseenChildren`, `DescendantsRemain` and
/// `UnknownWorkload` leave the limits on resets and throttles provable. `EvictionsNotCollected`, `EvictionsLost`
/// and `EarlierStall` bear only on stall time. With `ChildrenLeftOut`, limits apply to the command's own process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum BlindSpot {
    /// No time of the input lies inside the window.
    EmptyWindow,
    /// A pid that was asked for is nowhere in the input.
    ProcessNotSeen,
    /// The input does not say what was subscribed to or lost.
    NotARecording,
    /// Lines were cut out of the recording.
    LinesMissing,
    /// The recording has no end.
    Unfinished,
    /// The watcher had no privilege to see other processes.
    OtherProcesses,
    /// The command had children that could not be followed.
    UnseenChildren,
    /// Descendants of the command outlived it.
    DescendantsRemain,
    /// The command had children, which were left out on request.
    ChildrenLeftOut,
    /// A GPU could not be watched.
    UnwatchedGpu,
    /// Evictions and restores were not collected.
    EvictionsNotCollected,
    /// Evictions or restores may have been lost.
    EvictionsLost,
    /// No watched process was seen to use a GPU, so the work may have run elsewhere.
    NoGpuUse,
    /// A flight recorder has no record of part of the time.
    Unrecorded,
    /// A GPU that was asked for is nowhere in the log.
    GpuNotSeen,
    /// The log has no line of the GPU's driver.
    NoDriverLine,
    /// The log was not read to its end.
    CutShort,
    /// A process is older than the watch, and nothing shows that it was not stopped already.
    EarlierStall,
    /// The workload that was asked for is nowhere in the input.
    WorkloadNotSeen,
    /// A process was left out, because its workload is not known.
    UnknownWorkload,
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EmptyWindow => "the time that was asked for lies outside the input",
            Self::ProcessNotSeen => "a pid that was asked for was never seen using a GPU",
            Self::NotARecording => "the input does not say what was subscribed to or lost",
            Self::LinesMissing => "lines were cut from the recording",
            Self::Unfinished => "the recording has no end",
            Self::OtherProcesses => "other processes' events could not be seen",
            Self::UnseenChildren => "some of the command's children could not be seen",
            Self::DescendantsRemain => "children of the command were still running when it ended",
            Self::ChildrenLeftOut => "the command had children, which were left out",
            Self::NoGpuUse => "no watched process was seen to use a GPU",
            Self::Unrecorded => "part of the time was not recorded",
            Self::GpuNotSeen => "the log has no such GPU",
            Self::NoDriverLine => {
                "no line is from amdgpu: the driver was not loaded, or the log starts later"
            }
            Self::CutShort => "the log was not read to its end",
            Self::EarlierStall => {
                "a process that is older than the watch may have been stopped all along"
            }
            Self::WorkloadNotSeen => "no process of that workload was seen using a GPU",
            Self::UnknownWorkload => "a process was left out, because its workload is not known",
            Self::UnwatchedGpu => "a GPU was not watched",
            Self::EvictionsNotCollected => "evictions were not collected",
            Self::EvictionsLost => "evictions or restores may have been lost",
        })
    }
}

impl BlindSpot {
    /// The kinds of which silence proves nothing because of this, whatever their own coverage.
    pub(super) fn hides(self) -> EventMask {
        match self {
            Self::EmptyWindow
            | Self::ProcessNotSeen
            | Self::NoGpuUse
            | Self::WorkloadNotSeen
            | Self::NotARecording
            | Self::LinesMissing
            | Self::Unrecorded
            | Self::Unfinished => EventMask::all(),
            Self::OtherProcesses
            | Self::UnseenChildren
            | Self::DescendantsRemain
            | Self::UnknownWorkload => DEVICE_KINDS.complement(),
            Self::EarlierStall => EventMask::QUEUES,
            _ => EventMask::empty(),
        }
    }
}
