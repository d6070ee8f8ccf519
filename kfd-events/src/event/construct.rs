//! Constructors, for users' own tests and for the simulator.

use std::sync::Arc;

use super::codes::{Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger};
use super::detail::{Detail, Migration};
use super::item::{Loss, LossCause};
use super::lane::Lane;
use super::note::{Counters, Fact, Note, RegionMark};
use super::text::Text;
use super::throttle::ThrottleReasons;
use super::units::{AddressRange, BootTime, GpuId, Location, Pid, Tid};

impl Migration {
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

/// For [`Event::new`](crate::Event::new), and for the simulator to raise.
impl Detail {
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

impl Loss {
    /// A loss of any of the lane's kinds. A `count` makes it certain.
    pub fn new(
        gpu: GpuId,
        lane: Lane,
        cause: LossCause,
        count: Option<u64>,
        since: BootTime,
        until: BootTime,
    ) -> Self {
        Self { gpu, lane, events: lane.events(), cause, count, since, until }
    }
}

impl Note {
    /// A fact that holds from `time`.
    pub fn new(time: BootTime, fact: Fact) -> Self {
        Self { time, fact }
    }
}

impl RegionMark {
    /// An edge of the region with this id.
    pub fn new(id: u64, name: impl Into<Arc<str>>) -> Self {
        Self { id, name: name.into() }
    }
}

impl Counters {
    /// A growth of stall time alone. The other fields can be set afterwards.
    pub fn new(pid: Pid, since: BootTime, stalled_ns: u64) -> Self {
        let (page_faults, bytes_to_gpu, bytes_to_system) = (None, None, None);
        Self { pid, since, stalled_ns, page_faults, bytes_to_gpu, bytes_to_system }
    }
}
