//! Which kinds share a descriptor, and so a kernel buffer.
//!
//! | Lane | Kinds | Why apart |
//! |---|---|---|
//! | `device` | Resets, throttling | No storm can push out a reset |
//! | `vm_faults`, `processes` | VM faults; process starts and ends | They carry task names |
//! | `queues` | Evictions, restores | One lost line falsifies stall time |
//! | `page_faults`, `migrations`, `unmaps` | As named | Three buffers hold three times as much |
//! | `newer` | Ids 15 to 63 | Nothing is known of them |
//!
//! A process chooses its task name, and the kernel does not escape it. A name with a newline is cut there, and the
//! rest is `malformed`: it cannot pass for another lane's event, or for a drop count. It can forge its own lane's
//! kinds: a VM fault, or a process start or end. A file of bare lines has no lanes, and so no such defence.

use std::fmt;

use kfd_sys::{
    KFD_SMI_EVENT_ALL_PROCESS, KFD_SMI_EVENT_MASK_FROM_INDEX, KFD_SMI_EVENT_MSG_SIZE,
    KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED,
};
use static_assertions::const_assert_eq;

use super::kind::EventMask;

/// A group of kinds that has its own descriptor, and so its own kernel buffer, on each GPU.
///
/// A storm in one lane cannot push out another's events. Order holds only within one GPU and lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Lane {
    /// Resets and throttling.
    Device,
    /// VM faults, apart because a task name can hold a newline and a forged line.
    VmFaults,
    /// Process starts and ends, apart for the same reason.
    Processes,
    /// Evictions and restores.
    Queues,
    /// Page faults.
    PageFaults,
    /// Migrations.
    Migrations,
    /// Unmaps.
    Unmaps,
    /// Kinds that are newer than this crate.
    Newer,
}

const RESCHEDULED: EventMask = EventMask::from_bits_retain(KFD_SMI_EVENT_MASK_FROM_INDEX(
    KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED,
));

impl Lane {
    /// In the order in which a round delivers them.
    pub(crate) const ALL: [Self; 8] = [
        Self::Device,
        Self::VmFaults,
        Self::Processes,
        Self::Queues,
        Self::PageFaults,
        Self::Migrations,
        Self::Unmaps,
        Self::Newer,
    ];

    /// The kinds that this lane carries.
    pub const fn events(self) -> EventMask {
        match self {
            Self::Device => EventMask::RESETS.union(EventMask::POWER),
            Self::VmFaults => EventMask::VM_FAULT,
            Self::Processes => EventMask::PROCESS,
            Self::Queues => EventMask::QUEUES,
            Self::PageFaults => EventMask::PAGE_FAULTS,
            Self::Migrations => EventMask::MIGRATIONS,
            Self::Unmaps => EventMask::UNMAP_FROM_GPU,
            Self::Newer => EventMask::NEWER,
        }
    }

    /// The name used in JSON and in recordings, such as `page_faults`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::VmFaults => "vm_faults",
            Self::Processes => "processes",
            Self::Queues => "queues",
            Self::PageFaults => "page_faults",
            Self::Migrations => "migrations",
            Self::Unmaps => "unmaps",
            Self::Newer => "newer",
        }
    }

    /// Whether a process can put text of its choice on this lane.
    pub(crate) const fn has_names(self) -> bool {
        matches!(self, Self::VmFaults | Self::Processes)
    }

    /// What to write to this lane's descriptor so that it delivers its share of `wanted`.
    pub(crate) fn kernel_mask(self, wanted: EventMask) -> u64 {
        let mut mask = self.events() & wanted;
        // Id 14 may come to replace a restore's `R`, so it has to stay in order with the restores.
        mask.set(RESCHEDULED, mask.contains(EventMask::QUEUE_RESTORE));
        // Newer kernels ignore this bit and older ones ignore it without privilege. Always setting
        // it leaves privilege as the one thing that decides the scope, on every kernel.
        mask.bits() | KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_ALL_PROCESS)
    }

    /// The longest line, with its newline, that a known driver puts on this lane.
    pub(crate) const fn longest_line(self) -> usize {
        // Id, a 19-digit time, and a pid of at most 4194304.
        const STAMP: usize = "9 ".len() + 19 + " -4194304".len();
        match self {
            Self::Device => "3 ffffffff \n".len() + 63,
            Self::VmFaults | Self::Processes => "1 ffffffff:\n".len() + 15,
            Self::Queues => STAMP + " ffff 99\n".len(),
            Self::PageFaults => STAMP + " @fffffffffffff(ffff) W\n".len(),
            Self::Unmaps => STAMP + " @fffffffffffff(fffffffffffff) ffff 99\n".len(),
            Self::Migrations | Self::Newer => KFD_SMI_EVENT_MSG_SIZE as usize,
        }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

// Every kind travels in exactly one lane, and a lane's number is its place in `ALL`.
const_assert_eq!(EventMask::all().bits(), {
    let (mut sum, mut index) = (0, 0);
    while index < Lane::ALL.len() {
        assert!(Lane::ALL[index] as usize == index);
        sum += Lane::ALL[index].events().bits();
        index += 1;
    }
    sum
});
