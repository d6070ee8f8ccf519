//! What each kind of event says.

use super::codes::{Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger};
use super::kind::EventKind;
use super::text::Text;
use super::throttle::ThrottleReasons;
use super::units::{AddressRange, Location, Tid};

/// What an [`Event`](crate::Event) says. `Display` puts it in words.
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
    /// each one: a report gives the stall times.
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
    /// A kind that is newer than this crate: see [`Event::line`](crate::Event::line).
    #[non_exhaustive]
    Unknown {
        /// The driver's id for it.
        id: u32,
    },
}

impl Detail {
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

    /// A [`Detail::VmFault`].
    pub fn vm_fault(tid: Tid, task: impl AsRef<[u8]>) -> Self {
        Self::VmFault { tid, task: Text::new(task) }
    }

    /// A [`Detail::ThermalThrottle`].
    pub fn thermal_throttle(reasons: ThrottleReasons, interrupt_total: u64) -> Self {
        Self::ThermalThrottle { reasons, interrupt_total }
    }

    /// A [`Detail::GpuPreReset`].
    pub fn gpu_pre_reset(sequence: u32, cause: Option<&str>) -> Self {
        Self::GpuPreReset { sequence, cause: cause.map(Text::new) }
    }

    /// A [`Detail::GpuPostReset`].
    pub fn gpu_post_reset(sequence: u32) -> Self {
        Self::GpuPostReset { sequence, cause: None }
    }

    /// A [`Detail::MigrateStart`].
    pub fn migrate_start(
        migration: Migration,
        prefetch: Option<Location>,
        preferred: Option<Location>,
    ) -> Self {
        Self::MigrateStart { migration, prefetch, preferred }
    }

    /// A [`Detail::MigrateEnd`].
    pub fn migrate_end(migration: Migration, outcome: Outcome) -> Self {
        Self::MigrateEnd { migration, outcome }
    }

    /// A [`Detail::PageFaultStart`].
    pub fn page_fault_start(address: u64, access: Access) -> Self {
        Self::PageFaultStart { address, access }
    }

    /// A [`Detail::PageFaultEnd`].
    pub fn page_fault_end(address: u64, resolution: Resolution) -> Self {
        Self::PageFaultEnd { address, resolution }
    }

    /// A [`Detail::QueueEviction`].
    pub fn queue_eviction(trigger: EvictionTrigger) -> Self {
        Self::QueueEviction { trigger }
    }

    /// A [`Detail::QueueRestore`].
    pub fn queue_restore(rescheduled: bool) -> Self {
        Self::QueueRestore { rescheduled }
    }

    /// A [`Detail::UnmapFromGpu`].
    pub fn unmap_from_gpu(range: AddressRange, trigger: UnmapTrigger) -> Self {
        Self::UnmapFromGpu { range, trigger }
    }

    /// A [`Detail::ProcessStart`].
    pub fn process_start(tid: Tid, task: impl AsRef<[u8]>) -> Self {
        Self::ProcessStart { tid, task: Text::new(task) }
    }

    /// A [`Detail::ProcessEnd`].
    pub fn process_end(tid: Tid, task: impl AsRef<[u8]>) -> Self {
        Self::ProcessEnd { tid, task: Text::new(task) }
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

    /// A move whose two ends are known.
    pub fn new(
        range: AddressRange,
        from: Location,
        to: Location,
        trigger: MigrationTrigger,
    ) -> Self {
        Self { range, from: Some(from), to: Some(to), trigger }
    }
}
