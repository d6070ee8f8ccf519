//! Context that travels in the stream beside the events, so that a replay needs no look-ups.

use std::sync::Arc;

use super::cause::{Callers, Culprit, StackGap};
use super::kind::EventMask;
use super::log::{LogEntry, Logged};
use super::process::{AmbiguousPid, Identity};
use super::progress::{Progress, QueueHeads};
use super::segment::{Earlier, Inherited, Unrecorded};
use super::text::Text;
use super::units::{AddressRange, BootTime, GpuId, Pid};

/// A [`Fact`], and when it was noticed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// When.
    pub time: BootTime,
    /// What.
    pub fact: Fact,
}

impl Note {
    /// A fact that holds from this moment.
    pub fn now(fact: Fact) -> Self {
        Self { time: BootTime::now(), fact }
    }

    /// A fact that holds from `time`.
    pub fn new(time: BootTime, fact: Fact) -> Self {
        Self { time, fact }
    }
}

/// What a [`Note`] says.
///
/// A collector sends the first three. A [`Session`](crate::Session) or a
/// [`Profiler`](crate::Profiler) adds the others.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fact {
    /// A GPU appeared. The driver lets only a process that starts later subscribe to it.
    GpuAdded(GpuId),
    /// A GPU that was being watched is gone.
    GpuRemoved(GpuId),
    /// The subscription was changed to these kinds.
    Subscribed(EventMask),
    /// `CLOCK_REALTIME` minus `CLOCK_BOOTTIME`, in nanoseconds.
    WallClockOffset(i64),
    /// A process has this name.
    ProcessName(Pid, Text),
    /// A process has exited.
    ProcessExit(Pid),
    /// The watched command had children whose events could not be seen.
    UnseenChildren,
    /// What the driver's counters say of a process whose events cannot be seen.
    Counters(Counters),
    /// Readings from the host, which findings rest on.
    Evidence(Evidence),
    /// A region began.
    RegionStart(RegionMark),
    /// A region ended.
    RegionEnd(RegionMark),
    /// A range has this name from now on, or no longer has one.
    RangeName(AddressRange, Option<Arc<str>>),
    /// Collection ended in good order.
    End,
    /// Events with this pid are this process's from now on.
    ProcessIdentity(Identity),
    /// A process was last seen running at this time. It comes before the note of an exit or `exec`
    /// that was only noticed later.
    ProcessLastSeen(Pid),
    /// The driver has dropped its state of a process that lives on, as it does after `exec`.
    ProcessExec(Pid),
    /// Events with this number could not be tied to one process.
    AmbiguousPid(AmbiguousPid),
    /// Descendants of the watched command were still running when it ended.
    DescendantsRemain,
    /// The watched command had children, which were left out on request.
    ChildrenLeftOut,
    /// The recording has fewer lines than were written to it.
    LinesMissing,
    /// This descendant of the watched command used a GPU, and its events could not be seen.
    Unfollowed(Pid, Text),
    /// No watched process was seen to use a GPU.
    NoGpuUse,
    /// A stream about one workload leaves out a process whose workload is not known.
    UnknownWorkload,

    /// The kernel's log has this message.
    KernelLog(Box<LogEntry>),
    /// Who raised the eviction that follows.
    Culprit(Box<Culprit>),
    /// Stacks were asked for, and some or all evictions have none.
    StacksMissing(StackGap),
    /// What a process and its host did in a short time. Only recordings of earlier releases have this.
    Clues(Evidence),
    /// In such a recording, [`Clues`](Self::Clues) follow from here on.
    CausesInferred,
    /// A flight recorder's segments have no record of this stretch.
    Unrecorded(Box<Unrecorded>),
    /// An eviction was open, or some may have been lost, when a segment began.
    Inherited(Inherited),
    /// How much a process's migrations really moved, by the driver's own count.
    PageCounters(PageCounters),
    /// The process of the eviction that follows has no queue, so that eviction stops no work.
    NoQueues(Pid),
    /// A process that had no queue when it was evicted now has one.
    QueueCreated(Pid),
    /// A job's output has this fatal error.
    JobError(Box<LogEntry>),
    /// The watched command ended with this status, as a shell gives it.
    CommandExit(u8),
    /// A process had queues when the watch began, so the driver may have stopped it already.
    EarlierStallPossible(Pid),
    /// A process that is older than the watch was not stopped when that began.
    NoEarlierStall(Pid),
    /// A process with an open eviction was seen, and was not exiting.
    ProcessAlive(Pid),
    /// How a process's GPU work stands. It comes when that changes, and now and then while work waits.
    Progress(Box<Progress>),
    /// What a process's queues held at a VM fault or a reset.
    QueueHeads(Box<QueueHeads>),
    /// Where a process was in its own code when it raised an earlier eviction.
    Callers(Box<Callers>),
}

impl Fact {
    pub(crate) fn from_entry(entry: LogEntry) -> Self {
        match entry.logged {
            Logged::Job(_) => Self::JobError(entry.into()),
            _ => Self::KernelLog(entry.into()),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::GpuAdded(_) => "gpu_added",
            Self::GpuRemoved(_) => "gpu_removed",
            Self::Subscribed(_) => "subscribed",
            Self::WallClockOffset(_) => "wall_clock",
            Self::ProcessName(..) => "process_name",
            Self::ProcessExit(_) => "process_exit",
            Self::UnseenChildren => "unseen_children",
            Self::Counters(_) => "counters",
            Self::Evidence(_) => "evidence",
            Self::RegionStart(_) => "region_start",
            Self::RegionEnd(_) => "region_end",
            Self::RangeName(..) => "range_name",
            Self::End => "end",
            Self::ProcessIdentity(_) => "process",
            Self::ProcessLastSeen(_) => "process_last_seen",
            Self::ProcessExec(_) => "process_exec",
            Self::AmbiguousPid(_) => "namesakes",
            Self::DescendantsRemain => "descendants_remain",
            Self::ChildrenLeftOut => "children_left_out",
            Self::LinesMissing => "lines_missing",
            Self::Unfollowed(..) => "unfollowed",
            Self::NoGpuUse => "no_gpu_use",
            Self::UnknownWorkload => "unknown_workload",
            Self::KernelLog(_) => "kernel_log",
            Self::JobError(_) => "job_error",
            Self::Culprit(_) => "culprit",
            Self::StacksMissing(_) => "stacks_missing",
            Self::Clues(_) | Self::CausesInferred => "clues",
            Self::PageCounters(_) => "page_counters",
            Self::NoQueues(_) => "no_queues",
            Self::CommandExit(_) => "command_exit",
            Self::EarlierStallPossible(_) => "earlier_stall_possible",
            Self::NoEarlierStall(_) => "no_earlier_stall",
            Self::ProcessAlive(_) => "process_alive",
            Self::Progress(_) => "progress",
            Self::QueueHeads(_) => "queue_heads",
            Self::Callers(_) => "callers",
            Self::QueueCreated(_) => "queue_created",
            Self::Unrecorded(_) => "unrecorded",
            Self::Inherited(inherited) => match *inherited.0 {
                Earlier::Eviction(_) => "open_eviction",
                Earlier::Loss => "earlier_loss",
            },
        }
    }

    /// The one process that this is about, if it is about one.
    pub(crate) fn pid(&self) -> Option<Pid> {
        match self {
            Self::ProcessName(pid, _)
            | Self::Unfollowed(pid, _)
            | Self::ProcessExit(pid)
            | Self::ProcessLastSeen(pid)
            | Self::ProcessExec(pid)
            | Self::NoQueues(pid)
            | Self::EarlierStallPossible(pid)
            | Self::NoEarlierStall(pid)
            | Self::ProcessAlive(pid)
            | Self::QueueCreated(pid)
            | Self::PageCounters(PageCounters { pid, .. })
            | Self::ProcessIdentity(Identity { pid, .. })
            | Self::Counters(Counters { pid, .. }) => Some(*pid),
            Self::Evidence(evidence) | Self::Clues(evidence) => evidence.pid,
            Self::Culprit(culprit) => culprit.pid,
            Self::Progress(progress) => Some(progress.pid),
            Self::QueueHeads(heads) => Some(heads.pid),
            Self::Callers(callers) => Some(callers.pid),
            Self::KernelLog(entry) | Self::JobError(entry) => entry.owner(),
            Self::Inherited(inherited) if let Earlier::Eviction(open) = *inherited.0 => open.pid,
            _ => None,
        }
    }
}

/// How a process's counters in sysfs grew since they were last read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The process, as the host numbers it.
    pub pid: Pid,
    /// When they were last read.
    pub since: BootTime,
    /// Time stopped. The driver adds a stall only when it ends.
    pub stalled_ns: u64,
    /// Page faults. This and the next two are `None` on a GPU without shared virtual memory.
    pub page_faults: Option<u64>,
    /// Bytes that really moved to a GPU.
    pub bytes_to_gpu: Option<u64>,
    /// Bytes that really moved to the host.
    pub bytes_to_system: Option<u64>,
}

impl Counters {
    /// A growth of stall time alone. The other fields can be set afterwards.
    pub fn new(pid: Pid, since: BootTime, stalled_ns: u64) -> Self {
        let (page_faults, bytes_to_gpu, bytes_to_system) = (None, None, None);
        Self { pid, since, stalled_ns, page_faults, bytes_to_gpu, bytes_to_system }
    }
}

/// How a process's `page_in` and `page_out` counters for one GPU grew between two readings.
///
/// The first note for a process and GPU has no growth. It says that readings follow from its time on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageCounters {
    /// The process, as the host numbers it.
    pub pid: Pid,
    /// The GPU.
    pub gpu: GpuId,
    /// The time of the note before this one, or its own if it is the first.
    pub since: BootTime,
    /// The counters include every migration that had ended by this time. The driver counts one
    /// just after it has reported its end, so later ones may be missing.
    pub counted_until: BootTime,
    /// Bytes that moved to the GPU.
    pub bytes_to_gpu: u64,
    /// Bytes that moved from it to the host.
    pub bytes_to_system: u64,
}

/// Named readings of the host, or of one process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Evidence {
    pub(crate) pid: Option<Pid>,
    pub(crate) readings: Vec<(String, u64)>,
}

impl Evidence {
    /// The process, or `None` for the host.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    /// Each reading's name and value.
    pub fn readings(&self) -> impl Iterator<Item = (&str, u64)> {
        self.readings.iter().map(|(name, value)| (name.as_str(), *value))
    }

    pub(crate) fn get(&self, name: &str) -> Option<u64> {
        self.readings().find(|reading| reading.0 == name).map(|reading| reading.1)
    }
}

/// One edge of a [`Region`](crate::Region).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionMark {
    /// The same at both edges, and unique in its stream.
    pub id: u64,
    /// The name that the program gave it.
    pub name: Arc<str>,
}

impl RegionMark {
    /// An edge of the region with this id.
    pub fn new(id: u64, name: impl Into<Arc<str>>) -> Self {
        Self { id, name: name.into() }
    }
}
