//! What each kind of item says, as C sees it.

use std::ffi::c_char;

/// Bytes that somebody else chose. They need not be UTF-8 or safe to print, and may hold a NUL.
/// This struct alone will never grow.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_bytes {
    /// Never NULL, and followed by a NUL.
    pub data: *const c_char,
    /// The count of bytes, without that NUL.
    pub length: usize,
}

/// The thread that attached a process to the GPU, which need not be the one at fault.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_task {
    /// Its id, as the host numbers it.
    pub tid: u32,
    /// Its name, chosen by the process.
    pub name: kfd_events_bytes,
}

/// Why a device slowed down.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_throttle {
    /// The driver's SMU_THROTTLER_* bits.
    pub reason_bits: u64,
    /// The device's running total of throttle interrupts.
    pub interrupt_total: u64,
    /// 1 if a limit on temperature was reached, else 0.
    pub is_thermal: u32,
    /// 1 if a limit on power or current was reached, else 0.
    pub is_power: u32,
}

/// One edge of a reset. Every partition of the device reports it.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_reset {
    /// The GPU's running count of resets, from 1.
    pub sequence: u32,
    /// Why. Empty after the reset, and before Linux 6.11.
    pub cause: kfd_events_bytes,
}

/// One edge of a move of pages between the host and a GPU.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_migration {
    /// The first byte's address.
    pub address: u64,
    /// The size that was asked for; fewer pages may have moved.
    pub size_bytes: u64,
    /// Where from: a GPU's id or KFD_EVENTS_LOCATION_*, like the next three.
    pub from: u32,
    /// Where to.
    pub to: u32,
    /// Where the range was last prefetched to. Only a start has it.
    pub prefetch: u32,
    /// Where the program prefers it. Only a start has it.
    pub preferred: u32,
    /// KFD_EVENTS_MIGRATE_TRIGGER_*.
    pub trigger: i32,
    /// KFD_EVENTS_OUTCOME_*.
    pub outcome: u32,
    /// A positive errno, if the outcome is KFD_EVENTS_OUTCOME_FAILED.
    pub error_number: i32,
}

/// A recoverable GPU page fault.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_page_fault_start {
    /// The page's address, in bytes.
    pub address: u64,
    /// KFD_EVENTS_ACCESS_*.
    pub access: u32,
}

/// How a page fault was served.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_page_fault_end {
    /// The page's address, in bytes.
    pub address: u64,
    /// KFD_EVENTS_RESOLUTION_*.
    pub resolution: u32,
}

/// Why queues were stopped. Every GPU of the process reports each eviction.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_eviction {
    /// KFD_EVENTS_EVICTION_TRIGGER_*.
    pub trigger: i32,
}

/// An attempt to undo one eviction.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_restore {
    /// 1 if it failed and the queues are still stopped, else 0.
    pub rescheduled: u32,
}

/// A range that a GPU no longer maps.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_unmap {
    /// The first byte's address.
    pub address: u64,
    /// The size.
    pub size_bytes: u64,
    /// KFD_EVENTS_UNMAP_TRIGGER_*.
    pub trigger: i32,
}

/// Lines that did not fit the driver's buffer.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_dropped {
    /// How many.
    pub count: u64,
}

/// An event that the library cannot decode: see the item's `line`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_unknown {
    /// The driver's id for it.
    pub id: u32,
}

/// A line that could not be read: see the item's `line`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_malformed {
    /// What is wrong with it, for a person.
    pub reason: *const c_char,
}

/// A gap in the events of the item's GPU.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_loss {
    /// The kinds that may be missing, as KFD_EVENTS_MASK_* bits.
    pub events: u64,
    /// How many were lost, or KFD_EVENTS_COUNT_UNKNOWN.
    pub count: u64,
    /// The start of the gap, on CLOCK_BOOTTIME.
    pub since_ns: u64,
    /// Its end.
    pub until_ns: u64,
    /// KFD_EVENTS_LOSS_*.
    pub cause: u32,
}

/// The marker of a flush.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_flushed {
    /// What kfd_events_collector_flush gave.
    pub id: u64,
}

/// A change of mask.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct kfd_events_subscribed {
    /// The new mask.
    pub events: u64,
}

/// What an item says. Its kind tells which member to read.
#[repr(C)]
#[allow(missing_docs, reason = "each member's type says it")]
#[allow(missing_debug_implementations, reason = "only the item knows the member")]
pub union kfd_events_detail {
    pub task: kfd_events_task,
    pub throttle: kfd_events_throttle,
    pub reset: kfd_events_reset,
    pub migration: kfd_events_migration,
    pub page_fault_start: kfd_events_page_fault_start,
    pub page_fault_end: kfd_events_page_fault_end,
    pub eviction: kfd_events_eviction,
    pub restore: kfd_events_restore,
    pub unmap: kfd_events_unmap,
    pub dropped: kfd_events_dropped,
    pub unknown: kfd_events_unknown,
    pub malformed: kfd_events_malformed,
    pub loss: kfd_events_loss,
    pub flushed: kfd_events_flushed,
    pub subscribed: kfd_events_subscribed,
}
