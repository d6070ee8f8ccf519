//! The kinds of event, and sets of them.

use std::fmt;
use std::str::FromStr;

use static_assertions::const_assert_eq;

use super::error::ParseError;
use kfd_sys as c;

/// A kind of event that can be subscribed to. `kind as u32` is the driver's id for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[repr(u32)]
#[non_exhaustive]
pub enum EventKind {
    /// A GPU touched memory that it may not access.
    #[doc(alias = "KFD_SMI_EVENT_VMFAULT")]
    VmFault = 1,
    /// A device slowed down for heat, power or current.
    ThermalThrottle,
    /// A reset is about to begin.
    GpuPreReset,
    /// A reset has finished.
    GpuPostReset,
    /// Pages begin to move.
    MigrateStart,
    /// Pages have moved, or failed to.
    MigrateEnd,
    /// The driver begins to serve a recoverable GPU page fault.
    PageFaultStart,
    /// The driver has finished serving a recoverable GPU page fault.
    PageFaultEnd,
    /// The driver stopped a process's queues.
    QueueEviction,
    /// The driver undid one eviction, or will try again.
    QueueRestore,
    /// A range was unmapped from a GPU.
    UnmapFromGpu,
    /// A process attached to a GPU.
    ProcessStart,
    /// The driver released a process's state.
    ProcessEnd,
}

impl EventKind {
    const ALL: [Self; 13] = [
        Self::VmFault,
        Self::ThermalThrottle,
        Self::GpuPreReset,
        Self::GpuPostReset,
        Self::MigrateStart,
        Self::MigrateEnd,
        Self::PageFaultStart,
        Self::PageFaultEnd,
        Self::QueueEviction,
        Self::QueueRestore,
        Self::UnmapFromGpu,
        Self::ProcessStart,
        Self::ProcessEnd,
    ];

    /// The name used in JSON and on the command line, such as `queue_eviction`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::VmFault => "vm_fault",
            Self::ThermalThrottle => "thermal_throttle",
            Self::GpuPreReset => "gpu_pre_reset",
            Self::GpuPostReset => "gpu_post_reset",
            Self::MigrateStart => "migrate_start",
            Self::MigrateEnd => "migrate_end",
            Self::PageFaultStart => "page_fault_start",
            Self::PageFaultEnd => "page_fault_end",
            Self::QueueEviction => "queue_eviction",
            Self::QueueRestore => "queue_restore",
            Self::UnmapFromGpu => "unmap_from_gpu",
            Self::ProcessStart => "process_start",
            Self::ProcessEnd => "process_end",
        }
    }

    /// The set that holds only this kind.
    pub const fn mask(self) -> EventMask {
        EventMask::from_bits_retain(c::KFD_SMI_EVENT_MASK_FROM_INDEX(self as u32))
    }

    pub(crate) fn from_id(id: u32) -> Option<Self> {
        Self::ALL.get(id.checked_sub(1)? as usize).copied()
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

bitflags::bitflags! {
    /// A set of event kinds, with the driver's own bits. Whose events arrive is a separate choice:
    /// see [`Scope`](crate::Scope).
    ///
    /// ```
    /// use kfd_events::EventMask;
    ///
    /// let mask: EventMask = "queues, VMFAULT".parse()?;
    /// assert_eq!(mask, EventMask::QUEUES | EventMask::VM_FAULT);
    /// assert_eq!(mask.to_string(), "vm_fault,queue_eviction,queue_restore");
    /// # Ok::<(), kfd_events::ParseError>(())
    /// ```
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
    pub struct EventMask: u64 {
        /// [`EventKind::VmFault`].
        const VM_FAULT = 1 << 0;
        /// [`EventKind::ThermalThrottle`].
        const THERMAL_THROTTLE = 1 << 1;
        /// [`EventKind::GpuPreReset`].
        const GPU_PRE_RESET = 1 << 2;
        /// [`EventKind::GpuPostReset`].
        const GPU_POST_RESET = 1 << 3;
        /// [`EventKind::MigrateStart`].
        const MIGRATE_START = 1 << 4;
        /// [`EventKind::MigrateEnd`].
        const MIGRATE_END = 1 << 5;
        /// [`EventKind::PageFaultStart`].
        const PAGE_FAULT_START = 1 << 6;
        /// [`EventKind::PageFaultEnd`].
        const PAGE_FAULT_END = 1 << 7;
        /// [`EventKind::QueueEviction`].
        const QUEUE_EVICTION = 1 << 8;
        /// [`EventKind::QueueRestore`].
        const QUEUE_RESTORE = 1 << 9;
        /// [`EventKind::UnmapFromGpu`].
        const UNMAP_FROM_GPU = 1 << 10;
        /// [`EventKind::ProcessStart`].
        const PROCESS_START = 1 << 11;
        /// [`EventKind::ProcessEnd`].
        const PROCESS_END = 1 << 12;

        /// VM faults and resets.
        const HEALTH = Self::VM_FAULT.bits() | Self::RESETS.bits();
        /// Throttling.
        const POWER = Self::THERMAL_THROTTLE.bits();
        /// Migrations, page faults and unmaps.
        const MEMORY =
            Self::MIGRATIONS.bits() | Self::PAGE_FAULTS.bits() | Self::UNMAP_FROM_GPU.bits();
        /// Evictions and restores.
        const QUEUES = Self::QUEUE_EVICTION.bits() | Self::QUEUE_RESTORE.bits();
        /// Process starts and ends.
        const PROCESS = Self::PROCESS_START.bits() | Self::PROCESS_END.bits();

        // Ids 14 to 63 are part of `all()`, so that a newer driver's kinds arrive as `Unknown`.
        const _ = u64::MAX >> 1;
    }
}

impl EventMask {
    pub(crate) const RESETS: Self = Self::GPU_PRE_RESET.union(Self::GPU_POST_RESET);
    pub(crate) const MIGRATIONS: Self = Self::MIGRATE_START.union(Self::MIGRATE_END);
    pub(crate) const PAGE_FAULTS: Self = Self::PAGE_FAULT_START.union(Self::PAGE_FAULT_END);
    pub(crate) const KNOWN: Self = Self::from_bits_retain((1 << EventKind::ALL.len()) - 1);
    pub(crate) const NEWER: Self = Self::all().difference(Self::KNOWN);

    /// The known kinds in this set, in the order of their ids.
    pub fn kinds(self) -> impl Iterator<Item = EventKind> {
        EventKind::ALL.into_iter().filter(move |kind| self.contains(kind.mask()))
    }

    /// The kinds that `name` stands for: ours, a group, or a name from AMD's tools.
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "all" => Self::all(),
            "health" => Self::HEALTH,
            "power" => Self::POWER,
            "memory" => Self::MEMORY,
            "queues" => Self::QUEUES,
            "process" => Self::PROCESS,
            "unknown" => Self::NEWER,
            "vmfault" | "vm_page_fault" => Self::VM_FAULT,
            "gpu_reset" => Self::RESETS,
            "pre_reset" => Self::GPU_PRE_RESET,
            "post_reset" => Self::GPU_POST_RESET,
            _ => Self::KNOWN.kinds().find(|kind| kind.name() == name)?.mask(),
        })
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        self.kinds().map(EventKind::name).chain(self.intersects(Self::NEWER).then_some("unknown"))
    }
}

/// The kinds' names, joined by commas.
impl fmt::Display for EventMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().collect::<Vec<_>>().join(","))
    }
}

/// A comma-separated list of kinds and groups, in any letter case, with `-` or `_`.
impl FromStr for EventMask {
    type Err = ParseError;

    fn from_str(list: &str) -> Result<Self, ParseError> {
        list.split(',')
            .map(|word| {
                let name = word.trim().to_ascii_lowercase().replace('-', "_");
                let name = name.strip_prefix("kfd_smi_event_").unwrap_or(&name);
                Self::named(name).ok_or_else(|| unknown_kind(word.trim(), name))
            })
            .collect()
    }
}

fn unknown_kind(word: &str, name: &str) -> ParseError {
    ParseError::new(if name == "ring_hang" {
        "no released driver sends `ring_hang`; a hang that leads to a reset shows as `gpu_pre_reset`"
            .to_owned()
    } else {
        format!(
            "{word:?} is not a kind of event; use a group (all, health, power, memory, queues, \
             process) or one of {}",
            EventMask::KNOWN.to_string().replace(',', ", ")
        )
    })
}

/// Pins each kind and flag to its C value. The `match` is exhaustive, so a new kind must be listed.
macro_rules! pin_kinds {
    ($($kind:ident, $flag:ident, $id:ident;)*) => {
        $(
            const_assert_eq!(EventKind::$kind as u32, c::$id);
            const_assert_eq!(EventKind::ALL[c::$id as usize - 1] as u32, c::$id);
            const_assert_eq!(EventMask::$flag.bits(), c::KFD_SMI_EVENT_MASK_FROM_INDEX(c::$id));
        )*
        const _: fn(EventKind) = |kind| match kind { $(EventKind::$kind)|* => {} };
    };
}

pin_kinds! {
    VmFault, VM_FAULT, KFD_SMI_EVENT_VMFAULT;
    ThermalThrottle, THERMAL_THROTTLE, KFD_SMI_EVENT_THERMAL_THROTTLE;
    GpuPreReset, GPU_PRE_RESET, KFD_SMI_EVENT_GPU_PRE_RESET;
    GpuPostReset, GPU_POST_RESET, KFD_SMI_EVENT_GPU_POST_RESET;
    MigrateStart, MIGRATE_START, KFD_SMI_EVENT_MIGRATE_START;
    MigrateEnd, MIGRATE_END, KFD_SMI_EVENT_MIGRATE_END;
    PageFaultStart, PAGE_FAULT_START, KFD_SMI_EVENT_PAGE_FAULT_START;
    PageFaultEnd, PAGE_FAULT_END, KFD_SMI_EVENT_PAGE_FAULT_END;
    QueueEviction, QUEUE_EVICTION, KFD_SMI_EVENT_QUEUE_EVICTION;
    QueueRestore, QUEUE_RESTORE, KFD_SMI_EVENT_QUEUE_RESTORE;
    UnmapFromGpu, UNMAP_FROM_GPU, KFD_SMI_EVENT_UNMAP_FROM_GPU;
    ProcessStart, PROCESS_START, KFD_SMI_EVENT_PROCESS_START;
    ProcessEnd, PROCESS_END, KFD_SMI_EVENT_PROCESS_END;
}
const_assert_eq!(EventKind::ALL.len(), c::KFD_SMI_EVENT_LAST as usize);
const_assert_eq!(
    EventMask::all().bits(),
    !c::KFD_SMI_EVENT_MASK_FROM_INDEX(c::KFD_SMI_EVENT_ALL_PROCESS)
);
const_assert_eq!(
    EventMask::KNOWN.bits(),
    EventMask::HEALTH.bits()
        + EventMask::POWER.bits()
        + EventMask::MEMORY.bits()
        + EventMask::QUEUES.bits()
        + EventMask::PROCESS.bits()
);
