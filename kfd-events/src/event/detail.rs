//! One line of the driver's, typed.

use super::codes::{Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger};
use super::kind::EventKind;
use super::line::Line;
use super::text::Text;
use super::throttle::ThrottleReasons;
use super::units::{AddressRange, BootTime, GpuId, Location, Pid, Tid};

/// Something that the driver reported.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The driver's stamp, or the moment of reading for the kinds that have none. `None` only for
    /// those kinds in a file of bare lines.
    pub time: Option<BootTime>,
    /// The GPU that the line names, else the one whose descriptor delivered it. `None` only in a
    /// file that does not say.
    pub gpu: Option<GpuId>,
    /// The process, as the line numbers it. An [`Observer`](crate::Observer) makes this the pid on
    /// the host, also where the driver names only a thread, or `None` if it cannot tell which
    /// process is meant.
    pub pid: Option<Pid>,
    /// What happened.
    pub detail: Detail,
    pub(crate) line: Line,
    /// How many bytes at the end of the line were not understood.
    pub(crate) extra_len: u16,
    /// A runtime log's own number for the GPU.
    pub(crate) local_gpu: Option<u16>,
    /// Whether an observer has replaced the line's own number in `pid`.
    pub(crate) is_renumbered: bool,
    /// Whether it was read from an adopted descriptor, whose giver is then in `pid`.
    pub(crate) is_adopted: bool,
}

impl Event {
    /// The kind, or `None` for [`Detail::Dropped`] and [`Detail::Unknown`].
    #[inline]
    pub fn kind(&self) -> Option<EventKind> {
        self.detail.kind()
    }

    /// The line that this was decoded from.
    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Trailing fields from a driver that is newer than this crate. Normally empty.
    pub fn extra(&self) -> &[u8] {
        let line = self.line.as_bytes();
        &line[line.len().saturating_sub(self.extra_len.into())..]
    }

    /// The GPU, also where only a runtime log's number for it is known.
    #[inline]
    pub fn location(&self) -> Option<Location> {
        self.gpu.map(Location::Gpu).or(self.local_gpu.map(|n| Location::LocalGpu(n.into())))
    }

    /// The thread and its name, for the kinds that name one instead of a process.
    pub fn task(&self) -> Option<(Tid, &Text)> {
        match &self.detail {
            Detail::VmFault { tid, task }
            | Detail::ProcessStart { tid, task }
            | Detail::ProcessEnd { tid, task } => Some((*tid, task)),
            _ => None,
        }
    }

    /// The line's own number for the process, where an [`Observer`](crate::Observer) found that it
    /// is not, or may not be, the pid on the host.
    #[inline]
    pub fn namespace_pid(&self) -> Option<Pid> {
        self.is_renumbered.then(|| self.number_in_line()).flatten()
    }

    #[inline(never)]
    fn number_in_line(&self) -> Option<Pid> {
        let word = self.line.as_bytes().split(|&byte| byte == b' ').nth(2)?;
        Pid::new(str::from_utf8(word.strip_prefix(b"-")?).ok()?.parse().ok()?)
    }

    /// Says whose event this is. `None` means that it cannot be told.
    pub(crate) fn set_owner(&mut self, owner: Option<Pid>) {
        self.is_renumbered |= self.pid.is_some() && self.pid != owner && self.task().is_none();
        self.pid = owner;
    }

    /// Puts the line's own number back in `pid`, and returns the giver that stood there.
    #[inline]
    pub(crate) fn take_giver(&mut self) -> Option<Pid> {
        let giver = self.pid.filter(|_| std::mem::take(&mut self.is_adopted))?;
        self.pid = self.namespace_pid().or(self.pid).filter(|_| self.task().is_none());
        self.is_renumbered = false;
        Some(giver)
    }

    /// A number that differs between the runs that wrote to one runtime log, and is otherwise 0.
    /// It is the GPU's handle, which is a pointer.
    pub(crate) fn run_tag(&self) -> u64 {
        let handle = || {
            let line = self.local_gpu.and_then(|_| str::from_utf8(self.line.as_bytes()).ok())?;
            u64::from_str_radix(line.split_once("(0x")?.1.split_once(')')?.0, 16).ok()
        };
        handle().unwrap_or(0)
    }

    /// Whether this came from an `HSA_SVM_PROFILE` log, which drops some of the driver's fields.
    pub(crate) fn is_from_runtime_log(&self) -> bool {
        self.line.as_bytes().starts_with(b"ROCr")
    }

    /// A short name for what this is: the `event` key in JSON.
    pub fn name(&self) -> &'static str {
        match (self.kind(), &self.detail) {
            (Some(kind), _) => kind.name(),
            (None, Detail::Dropped { .. }) => "dropped",
            (None, _) => "unknown",
        }
    }
}

/// What an [`Event`] says. `Display` puts it in words.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// A GPU touched memory that it has no right to. The process rarely survives.
    #[non_exhaustive]
    VmFault {
        /// The thread that attached the process to the GPU, not the one at fault.
        tid: Tid,
        /// That thread's name.
        task: Text,
    },
    /// A device slowed down. By default it says so at most once a minute, and never that it stopped.
    #[non_exhaustive]
    ThermalThrottle {
        /// The limits that it reached.
        reasons: ThrottleReasons,
        /// The device's running total of throttle interrupts.
        interrupt_total: u64,
    },
    /// A reset is about to begin. Every partition of the device reports it.
    #[non_exhaustive]
    GpuPreReset {
        /// The GPU's running count of resets, from 1.
        sequence: u32,
        /// Why, from Linux 6.11.
        cause: Option<Text>,
    },
    /// A reset has finished. One that fails never says so.
    #[non_exhaustive]
    GpuPostReset {
        /// The same number as before the reset.
        sequence: u32,
        /// No known driver gives one here.
        cause: Option<Text>,
    },
    /// Pages begin to move.
    #[non_exhaustive]
    MigrateStart {
        /// What moves, where and why.
        migration: Migration,
        /// Where the range was last prefetched to.
        prefetch: Option<Location>,
        /// Where the program prefers it.
        preferred: Option<Location>,
    },
    /// Pages have moved, or failed to.
    #[non_exhaustive]
    MigrateEnd {
        /// The same as in the start.
        migration: Migration,
        /// How it went.
        outcome: Outcome,
    },
    /// The driver begins to serve a recoverable GPU page fault.
    #[non_exhaustive]
    PageFaultStart {
        /// The page's address, in bytes.
        address: u64,
        /// Read or write.
        access: Access,
    },
    /// The driver has served it.
    #[non_exhaustive]
    PageFaultEnd {
        /// The page's address, in bytes.
        address: u64,
        /// How.
        resolution: Resolution,
    },
    /// The driver stopped a process's queues. Evictions nest, and every GPU of the process reports
    /// each one: use a [`Pairer`](crate::analysis::Pairer) to get stall times.
    #[non_exhaustive]
    QueueEviction {
        /// Why.
        trigger: EvictionTrigger,
    },
    /// The driver undid one eviction, or will try again.
    #[non_exhaustive]
    QueueRestore {
        /// The attempt failed, and the queues are still stopped. A runtime log does not say, so
        /// there it is set only where later lines show it.
        rescheduled: bool,
    },
    /// A range was unmapped from a GPU.
    #[non_exhaustive]
    UnmapFromGpu {
        /// The range.
        range: AddressRange,
        /// Why.
        trigger: UnmapTrigger,
    },
    /// A process attached to a GPU. From Linux 6.16.
    #[non_exhaustive]
    ProcessStart {
        /// The thread that did it.
        tid: Tid,
        /// That thread's name.
        task: Text,
    },
    /// The driver released a process's state, some time after it exited. From Linux 6.16.
    #[non_exhaustive]
    ProcessEnd {
        /// The same thread as in the start.
        tid: Tid,
        /// That thread's name.
        task: Text,
    },
    /// The driver's own count of lines that did not fit this lane's buffer. It comes unasked, and
    /// only from patched drivers.
    #[non_exhaustive]
    #[doc(alias = "KFD_SMI_EVENT_DROPPED_EVENT")]
    Dropped {
        /// How many.
        count: u64,
    },
    /// A kind that is newer than this crate: see [`Event::line`].
    #[non_exhaustive]
    Unknown {
        /// The driver's id for it.
        id: u32,
    },
}

impl Detail {
    #[inline]
    pub(crate) fn kind(&self) -> Option<EventKind> {
        Some(match self {
            Self::VmFault { .. } => EventKind::VmFault,
            Self::ThermalThrottle { .. } => EventKind::ThermalThrottle,
            Self::GpuPreReset { .. } => EventKind::GpuPreReset,
            Self::GpuPostReset { .. } => EventKind::GpuPostReset,
            Self::MigrateStart { .. } => EventKind::MigrateStart,
            Self::MigrateEnd { .. } => EventKind::MigrateEnd,
            Self::PageFaultStart { .. } => EventKind::PageFaultStart,
            Self::PageFaultEnd { .. } => EventKind::PageFaultEnd,
            Self::QueueEviction { .. } => EventKind::QueueEviction,
            Self::QueueRestore { .. } => EventKind::QueueRestore,
            Self::UnmapFromGpu { .. } => EventKind::UnmapFromGpu,
            Self::ProcessStart { .. } => EventKind::ProcessStart,
            Self::ProcessEnd { .. } => EventKind::ProcessEnd,
            Self::Dropped { .. } | Self::Unknown { .. } => return None,
        })
    }
}

/// A move of pages between the host and a GPU. From one GPU to another is two such moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Migration {
    /// The range that was asked for; fewer pages may have moved.
    pub range: AddressRange,
    /// Where from, if the driver set it.
    pub from: Option<Location>,
    /// Where to, if the driver set it.
    pub to: Option<Location>,
    /// Why.
    pub trigger: MigrationTrigger,
}

impl Migration {
    /// Whether the pages go to a GPU, rather than to the host.
    pub fn is_to_gpu(&self) -> bool {
        self.to.is_some_and(|to| to != Location::System)
    }
}
