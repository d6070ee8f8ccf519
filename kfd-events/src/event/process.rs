//! What tells one process from another. A pid does not: pids are reused, and from Linux 7.2 the
//! driver prints the pid that a process has inside its own container.

use super::text::Text;
use super::units::{BootTime, Pid};
#[cfg(feature = "analysis")]
use super::workload::Workload;

/// Who a process is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its pid on the host.
    pub pid: Pid,
    /// Its pid inside its own container, if it is in one.
    pub namespace_pid: Option<Pid>,
    /// When it started, rounded down to 10 ms. This tells it from other owners of the pid.
    pub started: Option<BootTime>,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its control group.
    pub cgroup: Option<Text>,
    /// The number of its Slurm job, if its control group has only the job's SLUID.
    pub slurm_job: Option<u32>,
    /// Its rank in its job, if its launcher gave it one.
    pub rank: Option<u32>,
}

impl Identity {
    /// A process of which only the pid is known.
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            namespace_pid: None,
            started: None,
            parent: None,
            cgroup: None,
            slurm_job: None,
            rank: None,
        }
    }

    /// Whose job it is, if its control group is known.
    #[cfg(feature = "analysis")]
    pub fn workload(&self) -> Option<Workload> {
        let workload = Workload::from_cgroup(self.cgroup.as_ref()?);
        let slurm_job = self.slurm_job.map(|number| number.to_string()).or(workload.slurm_job);
        Some(Workload { slurm_job, ..workload })
    }
}

/// The processes that a number in the driver's lines may stand for, where that is not exactly one.
///
/// With no candidate and no unknown one, the process exited before it could be looked up.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct AmbiguousPid {
    /// The number.
    pub namespace_pid: Pid,
    /// The processes that are known to have it.
    pub candidates: Vec<Candidate>,
    /// Whether processes that cannot be looked up may have it too.
    pub has_unknown: bool,
}

/// One of several [`AmbiguousPid`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Candidate {
    /// Its pid on the host.
    pub pid: Pid,
    /// Whether the stream is about it. If not, it is a stranger that merely has the number.
    pub watched: bool,
    /// Whether it has stopped using the GPU since the last note about this number.
    pub gone: bool,
    /// How much the driver's count of its stopped time grew since then, if that could be read.
    pub stalled_ns: Option<u64>,
}

/// The one process whose descriptors are being read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TargetProcess {
    /// As this process numbers it.
    pub(crate) pid: Pid,
    pub(crate) host_pid: Option<Pid>,
}

/// `/proc` counts a process's start in hundredths of a second, on every architecture that has KFD.
pub(crate) const START_TICK_NS: u64 = 10_000_000;

/// Every exit leaves an eviction. A process that is seen alive this long after one did not raise it by exiting.
pub(crate) const OUTLIVES_AN_EXIT_NS: u64 = 100_000_000;
