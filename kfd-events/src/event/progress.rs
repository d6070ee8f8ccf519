//! What a process's GPU queues hold, and whether the work in them advances.

use std::fmt;

use super::text::Text;
use super::units::{BootTime, GpuId, Pid, SECOND_NS};
use super::words::Count;

/// Work that has not advanced for this long is announced and reported. Few kernels take longer.
pub const NO_PROGRESS_NS: u64 = 30 * SECOND_NS;

/// How a process's GPU work stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WorkState {
    /// The driver has stopped its queues.
    Stopped,
    /// Work is waiting, and no queue has advanced. A long kernel looks like this too.
    NoProgress,
    /// Its queues are empty.
    Idle,
    /// At least one queue has advanced.
    Running,
    /// Its queues could not be read.
    Unknown,
}

impl WorkState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Stopped, Self::NoProgress, Self::Idle, Self::Running, Self::Unknown];

    /// The name used in JSON and recordings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::NoProgress => "no_progress",
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Unknown => "unknown",
        }
    }

    pub(crate) const fn meaning(self) -> &'static str {
        match self {
            Self::Stopped => "the driver has stopped it",
            Self::NoProgress => "work is waiting and has not advanced",
            Self::Idle => "its queues are empty",
            Self::Running => "its work advances",
            Self::Unknown => "its queues cannot be read",
        }
    }
}

/// Why a process's queues could not be read. It displays as words for a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unreadable {
    /// The kernel does not let this process read the other's memory.
    Refused,
    /// The read is waiting for a lock.
    Blocked,
    /// Some queues are not laid out as those of AMD's runtime are.
    UnknownLayout,
    /// The process has exited.
    Gone,
}

impl Unreadable {
    pub(crate) const ALL: [Self; 4] =
        [Self::Refused, Self::Blocked, Self::UnknownLayout, Self::Gone];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Blocked => "blocked",
            Self::UnknownLayout => "unknown_layout",
            Self::Gone => "gone",
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => {
                "the kernel refused to show its memory, as it does for another user's process or under kernel.yama.ptrace_scope"
            }
            Self::Blocked => "its memory is locked, so the read has not returned",
            Self::UnknownLayout => "not all of its queues are laid out as ROCm's runtime lays them out",
            Self::Gone => "it has exited",
        })
    }
}

/// The kind of an AQL packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Packet {
    /// It launches a kernel.
    Dispatch,
    /// It waits for other work.
    Barrier,
    /// Its place is taken, but it is not marked as ready for the GPU.
    NotReady,
    /// Any other kind, or one that could not be read.
    Other,
}

impl Packet {
    pub(crate) const ALL: [Self; 4] = [Self::Dispatch, Self::Barrier, Self::NotReady, Self::Other];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Dispatch => "dispatch",
            Self::Barrier => "barrier",
            Self::NotReady => "not_ready",
            Self::Other => "other",
        }
    }
}

/// One compute queue at one moment. It displays as words that are safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct QueueHead {
    /// Its GPU.
    pub gpu_id: GpuId,
    /// How many packets it holds.
    pub waiting: u64,
    /// The first of those.
    pub head: Option<Packet>,
    /// The demangled name of the kernel that this packet launches.
    pub kernel: Option<String>,
    /// Otherwise, that of the last kernel before it. A GPU can move past a kernel that is still running.
    pub previous_kernel: Option<String>,
}

impl QueueHead {
    /// What is at the head, such as `the kernel gemm()`. `None` if the queue is empty.
    pub(crate) fn words(&self) -> Option<String> {
        let [kernel, previous] =
            [&self.kernel, &self.previous_kernel].map(|name| name.as_ref().map(Text::new));
        Some(match (self.head?, kernel, previous) {
            (_, Some(kernel), _) => format!("the kernel {kernel}"),
            (Packet::Dispatch, ..) => "a kernel whose name could not be read".into(),
            (Packet::Barrier, _, Some(kernel)) => format!("a barrier behind the kernel {kernel}"),
            (Packet::Barrier, ..) => "a barrier".into(),
            (Packet::NotReady, ..) => "a packet that is not ready".into(),
            (Packet::Other, ..) => "a packet of another kind".into(),
        })
    }
}

impl fmt::Display for QueueHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.words(), &self.previous_kernel) {
            (Some(head), _) => {
                write!(f, "{} waiting, the first is {head}", Count(self.waiting, "packet"))
            }
            (None, Some(kernel)) => write!(f, "empty, after the kernel {}", Text::new(kernel)),
            (None, None) => f.write_str("empty"),
        }
    }
}

/// How a process's GPU work has stood since some time, from looks at its queues.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The process.
    pub pid: Pid,
    /// Its state.
    pub state: WorkState,
    /// Since when that has held.
    pub since: BootTime,
    /// Why the state is unknown, if it is.
    pub unreadable: Option<Unreadable>,
    /// Whether the driver's run list showed that it had not stopped the process.
    pub is_on_run_list: bool,
    /// Its queues. In a stream, only those whose work is waiting without progress.
    pub queues: Vec<QueueHead>,
}

impl Progress {
    /// One that tells of no queue.
    pub(crate) fn new(
        pid: Pid,
        state: WorkState,
        since: BootTime,
        unreadable: Option<Unreadable>,
    ) -> Self {
        Self { pid, state, since, unreadable, is_on_run_list: false, queues: Vec::new() }
    }
}

/// The queues of a process that held work just after a VM fault or the start of a reset. Its note has
/// that event's time.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueHeads {
    /// The process.
    pub pid: Pid,
    /// Its queues on the event's GPU.
    pub queues: Vec<QueueHead>,
}
