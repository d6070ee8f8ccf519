//! What the segments of a flight recorder say about each other, and about the time between them.

use std::fmt;

use super::codes::EvictionTrigger;
use super::units::{BootTime, GpuId, Pid};

/// Where a recording belongs among those of a flight recorder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segment {
    /// When the recorder started. With the boot id, this tells one run of it from another.
    pub(crate) run: BootTime,
    /// It rises by one from each segment of a folder to the next, also from run to run.
    pub(crate) number: u64,
    /// If writing failed before this segment, when the first one that failed had begun.
    pub(crate) failed_since: Option<BootTime>,
}

/// A stretch of time that a flight recorder's folder has no record of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Unrecorded {
    /// Its start, in nanoseconds since 1970.
    pub since_unix_ns: i64,
    /// Its end.
    pub until_unix_ns: i64,
    /// Why there is no record.
    pub reason: UnrecordedReason,
    /// Its start on the stream's own clock, or the boot if it is earlier.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub since: BootTime,
    /// Its end on that clock.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub until: BootTime,
}

/// Why a stretch is [`Unrecorded`]. `Display` says it for a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum UnrecordedReason {
    /// Its segments are not there.
    Deleted,
    /// The recorder could not write.
    WriteFailed,
    /// The recorder stopped, and started again later.
    Restart,
    /// The host started again.
    Reboot,
    /// It was asked for, and lies before the folder's first segment or after its last.
    OutOfRange,
    /// Its segments are damaged or empty.
    Damaged,
}

impl UnrecordedReason {
    pub(crate) const ALL: [Self; 6] = [
        Self::Deleted,
        Self::WriteFailed,
        Self::Restart,
        Self::Reboot,
        Self::OutOfRange,
        Self::Damaged,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Damaged => "damaged",
            Self::WriteFailed => "write_failed",
            Self::Restart => "restart",
            Self::Reboot => "reboot",
            Self::OutOfRange => "out_of_range",
        }
    }
}

impl fmt::Display for UnrecordedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleted => "those segments were deleted",
            Self::Damaged => "a segment is damaged or empty",
            Self::WriteFailed => "the recorder could not write",
            Self::Restart => "the recorder was restarted",
            Self::Reboot => "the host was rebooted",
            Self::OutOfRange => "the segments do not reach that far",
        })
    }
}

impl fmt::Display for Unrecorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no record")?;
        // Only the code behind this feature makes one of these, and has a calendar.
        #[cfg(feature = "analysis")]
        {
            let [since, until] =
                [self.since_unix_ns, self.until_unix_ns].map(super::words::rfc_3339);
            write!(f, " from {since:.23}Z to {until:.23}Z")?;
        }
        write!(f, ": {}", self.reason)
    }
}

/// Something from before a segment that bears on its stalls. Reports make use of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inherited(pub(crate) Box<Earlier>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Earlier {
    Eviction(OpenEviction),
    /// Evictions may have been lost, the last of them at the note's time.
    Loss,
}

/// An eviction that had not been undone when a segment began. The note's time is its start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OpenEviction {
    pub(crate) pid: Option<Pid>,
    /// The number in the lines, if it could not be tied to one process.
    pub(crate) namespace_pid: Option<Pid>,
    pub(crate) gpu: Option<GpuId>,
    pub(crate) trigger: Option<EvictionTrigger>,
    pub(crate) is_vm_fault: bool,
    pub(crate) retries: u64,
    pub(crate) last_retry: Option<BootTime>,
    pub(crate) has_seen_restore: bool,
    pub(crate) was_outlived: bool,
    /// An address space that it may belong to went between these two moments.
    pub(crate) may_have_left: Option<(BootTime, BootTime)>,
}

impl From<Earlier> for Inherited {
    fn from(earlier: Earlier) -> Self {
        Self(earlier.into())
    }
}
