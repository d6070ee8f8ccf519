//! The numbers that items and masks are made of.

/// A GPU touched memory that it has no right to. Detail: `task`.
pub const KFD_EVENTS_KIND_VM_FAULT: u32 = 1;
/// A device slowed down. Detail: `throttle`.
pub const KFD_EVENTS_KIND_THERMAL_THROTTLE: u32 = 2;
/// A reset is about to begin. Detail: `reset`.
pub const KFD_EVENTS_KIND_GPU_PRE_RESET: u32 = 3;
/// A reset has finished. Detail: `reset`.
pub const KFD_EVENTS_KIND_GPU_POST_RESET: u32 = 4;
/// Pages begin to move. Detail: `migration`.
pub const KFD_EVENTS_KIND_MIGRATE_START: u32 = 5;
/// Pages have moved, or failed to. Detail: `migration`.
pub const KFD_EVENTS_KIND_MIGRATE_END: u32 = 6;
/// The driver begins to serve a recoverable GPU page fault. Detail: `page_fault_start`.
pub const KFD_EVENTS_KIND_PAGE_FAULT_START: u32 = 7;
/// The driver has served it. Detail: `page_fault_end`.
pub const KFD_EVENTS_KIND_PAGE_FAULT_END: u32 = 8;
/// A process's queues were stopped. Evictions nest. Detail: `eviction`.
pub const KFD_EVENTS_KIND_QUEUE_EVICTION: u32 = 9;
/// One eviction was undone, or that will be tried again. Detail: `restore`.
pub const KFD_EVENTS_KIND_QUEUE_RESTORE: u32 = 10;
/// A range was unmapped from a GPU. Detail: `unmap`.
pub const KFD_EVENTS_KIND_UNMAP_FROM_GPU: u32 = 11;
/// A process attached to a GPU. Detail: `task`.
pub const KFD_EVENTS_KIND_PROCESS_START: u32 = 12;
/// The driver released a process's state. Detail: `task`.
pub const KFD_EVENTS_KIND_PROCESS_END: u32 = 13;

// The kinds above have the driver's ids. These are clear of any that it can add.

/// A patched driver's own count of lost events. Detail: `dropped`.
pub const KFD_EVENTS_KIND_DROPPED: u32 = 256;
/// An event from a driver that is newer than the library. Detail: `unknown`.
pub const KFD_EVENTS_KIND_UNKNOWN: u32 = 257;
/// A line that could not be read. Detail: `malformed`.
pub const KFD_EVENTS_KIND_MALFORMED: u32 = 258;
/// Events were lost, or may have been. Detail: `loss`.
pub const KFD_EVENTS_KIND_LOSS: u32 = 259;
/// All that was queued before a flush has been delivered or counted as lost. Detail: `flushed`.
pub const KFD_EVENTS_KIND_FLUSHED: u32 = 260;
/// The item's GPU appeared. Only a process that starts later can watch it.
pub const KFD_EVENTS_KIND_GPU_ADDED: u32 = 261;
/// The item's GPU is gone.
pub const KFD_EVENTS_KIND_GPU_REMOVED: u32 = 262;
/// The mask was changed. Detail: `subscribed`.
pub const KFD_EVENTS_KIND_SUBSCRIBED: u32 = 263;
/// Context that has only a name and a description.
pub const KFD_EVENTS_KIND_OTHER: u32 = 264;

/// The bit of KFD_EVENTS_KIND_VM_FAULT.
pub const KFD_EVENTS_MASK_VM_FAULT: u64 = 1u64 << 0;
/// The bit of KFD_EVENTS_KIND_THERMAL_THROTTLE.
pub const KFD_EVENTS_MASK_THERMAL_THROTTLE: u64 = 1u64 << 1;
/// The bit of KFD_EVENTS_KIND_GPU_PRE_RESET.
pub const KFD_EVENTS_MASK_GPU_PRE_RESET: u64 = 1u64 << 2;
/// The bit of KFD_EVENTS_KIND_GPU_POST_RESET.
pub const KFD_EVENTS_MASK_GPU_POST_RESET: u64 = 1u64 << 3;
/// The bit of KFD_EVENTS_KIND_MIGRATE_START.
pub const KFD_EVENTS_MASK_MIGRATE_START: u64 = 1u64 << 4;
/// The bit of KFD_EVENTS_KIND_MIGRATE_END.
pub const KFD_EVENTS_MASK_MIGRATE_END: u64 = 1u64 << 5;
/// The bit of KFD_EVENTS_KIND_PAGE_FAULT_START.
pub const KFD_EVENTS_MASK_PAGE_FAULT_START: u64 = 1u64 << 6;
/// The bit of KFD_EVENTS_KIND_PAGE_FAULT_END.
pub const KFD_EVENTS_MASK_PAGE_FAULT_END: u64 = 1u64 << 7;
/// The bit of KFD_EVENTS_KIND_QUEUE_EVICTION.
pub const KFD_EVENTS_MASK_QUEUE_EVICTION: u64 = 1u64 << 8;
/// The bit of KFD_EVENTS_KIND_QUEUE_RESTORE.
pub const KFD_EVENTS_MASK_QUEUE_RESTORE: u64 = 1u64 << 9;
/// The bit of KFD_EVENTS_KIND_UNMAP_FROM_GPU.
pub const KFD_EVENTS_MASK_UNMAP_FROM_GPU: u64 = 1u64 << 10;
/// The bit of KFD_EVENTS_KIND_PROCESS_START.
pub const KFD_EVENTS_MASK_PROCESS_START: u64 = 1u64 << 11;
/// The bit of KFD_EVENTS_KIND_PROCESS_END.
pub const KFD_EVENTS_MASK_PROCESS_END: u64 = 1u64 << 12;
/// No kind.
pub const KFD_EVENTS_MASK_NONE: u64 = 0u64;
/// VM faults and resets.
pub const KFD_EVENTS_MASK_HEALTH: u64 = 0xd_u64;
/// Migrations, page faults and unmaps.
pub const KFD_EVENTS_MASK_MEMORY: u64 = 0x4f0_u64;
/// Evictions and restores.
pub const KFD_EVENTS_MASK_QUEUES: u64 = 0x300_u64;
/// Process starts and ends.
pub const KFD_EVENTS_MASK_PROCESS: u64 = 0x1800_u64;
/// Every kind, even those of a newer driver.
pub const KFD_EVENTS_MASK_ALL: u64 = (1u64 << 63) - 1;

/// The program asked.
pub const KFD_EVENTS_MIGRATE_TRIGGER_PREFETCH: i32 = 0;
/// A GPU touched the pages.
pub const KFD_EVENTS_MIGRATE_TRIGGER_PAGEFAULT_GPU: i32 = 1;
/// The CPU touched the pages.
pub const KFD_EVENTS_MIGRATE_TRIGGER_PAGEFAULT_CPU: i32 = 2;
/// The GPU's memory was needed for something else.
pub const KFD_EVENTS_MIGRATE_TRIGGER_TTM_EVICTION: i32 = 3;

/// The host changed pages of shared virtual memory.
pub const KFD_EVENTS_EVICTION_TRIGGER_SVM: i32 = 0;
/// The host changed the pages of a pinned buffer.
pub const KFD_EVENTS_EVICTION_TRIGGER_USERPTR: i32 = 1;
/// The process's GPU memory was needed for something else.
pub const KFD_EVENTS_EVICTION_TRIGGER_TTM: i32 = 2;
/// The system is going to sleep, or a GPU is being reset.
pub const KFD_EVENTS_EVICTION_TRIGGER_SUSPEND: i32 = 3;
/// CRIU is taking a checkpoint.
pub const KFD_EVENTS_EVICTION_TRIGGER_CRIU_CHECKPOINT: i32 = 4;
/// CRIU is restoring one.
pub const KFD_EVENTS_EVICTION_TRIGGER_CRIU_RESTORE: i32 = 5;

/// The host changed the pages.
pub const KFD_EVENTS_UNMAP_TRIGGER_MMU_NOTIFY: i32 = 0;
/// The pages are being migrated.
pub const KFD_EVENTS_UNMAP_TRIGGER_MMU_NOTIFY_MIGRATE: i32 = 1;
/// The process unmapped the range.
pub const KFD_EVENTS_UNMAP_TRIGGER_UNMAP_FROM_CPU: i32 = 2;

/// The migration has only begun, or the driver is older than Linux 6.13.
pub const KFD_EVENTS_OUTCOME_NOT_REPORTED: u32 = 0;
/// No error, although fewer pages than were asked for may have moved.
pub const KFD_EVENTS_OUTCOME_SUCCEEDED: u32 = 1;
/// The migration failed.
pub const KFD_EVENTS_OUTCOME_FAILED: u32 = 2;

/// The GPU was reading: the driver's letter R.
pub const KFD_EVENTS_ACCESS_READ: u32 = 82;
/// The GPU was writing: W.
pub const KFD_EVENTS_ACCESS_WRITE: u32 = 87;
/// Served by way of a migration: M.
pub const KFD_EVENTS_RESOLUTION_MIGRATED: u32 = 77;
/// Served by updating the page tables alone: U.
pub const KFD_EVENTS_RESOLUTION_UPDATED: u32 = 85;

/// The kernel's buffer was too full to be sure that every line fitted.
pub const KFD_EVENTS_LOSS_KERNEL_BUFFER: u32 = 1;
/// The program fell behind, and the collector was at its capacity.
pub const KFD_EVENTS_LOSS_CHANNEL: u32 = 2;
/// Loss could not be ruled out, and cannot be counted.
pub const KFD_EVENTS_COUNT_UNKNOWN: u64 = 0u64;

/// The host's memory. Any location but this and the next is a GPU's id.
pub const KFD_EVENTS_LOCATION_SYSTEM: u32 = 0u32;
/// The driver gave no location.
pub const KFD_EVENTS_LOCATION_NONE: u32 = 0xffff_ffff_u32;
/// The item concerns no GPU.
pub const KFD_EVENTS_GPU_ID_NONE: u32 = 0u32;
/// The item names no process.
pub const KFD_EVENTS_PID_NONE: u32 = 0u32;
/// The item has no time.
pub const KFD_EVENTS_TIME_NONE: u64 = 0u64;
