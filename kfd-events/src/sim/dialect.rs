//! How each generation of the driver writes, queues and filters its lines.

use Dialect::*;

use crate::event::detail::Detail;
use crate::event::driver_version::DriverVersion;
use crate::event::encode::{Wording, encode, usual_id};
use crate::event::kind::EventKind;
use crate::event::units::{BootTime, GpuId, Pid};
use kfd_sys as c;

/// A generation of the driver. The release numbers other than 6.1 and 6.12 are approximate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Only faults, throttling and resets; a read returns 8 bytes at most.
    Linux5_10,
    /// Adds memory and queue events.
    Linux6_1,
    /// Adds a reset's cause.
    Linux6_11,
    /// 6.12 before January 2026: a restore ends in a NUL byte.
    Linux6_12Early,
    /// A restore ends in `0`, and other processes' VM faults need privilege.
    Linux6_12,
    /// Adds a migration's error and the 8192-byte buffer; a restore ends in a NUL byte. Also ROCm 6.4.
    Linux6_13,
    /// Adds process starts and ends. Also ROCm 7.
    Linux6_16,
    /// A restore ends in `0`.
    Linux6_19,
    /// AMD's patch that counts dropped lines, as id 12.
    DropCount12,
    /// The same count as id 14, where rocprofiler-sdk expects it.
    DropCount14,
    /// A proposal in which id 14 is a rescheduled restore.
    Rescheduled14,
}

impl Dialect {
    /// Every dialect, oldest first.
    pub const ALL: &[Self] = &[
        Linux5_10,
        Linux6_1,
        Linux6_11,
        Linux6_12Early,
        Linux6_12,
        Linux6_13,
        Linux6_16,
        Linux6_19,
        DropCount12,
        DropCount14,
        Rescheduled14,
    ];

    fn is_from(self, first: Self) -> bool {
        self as u8 >= first as u8
    }

    fn has_process_events(self) -> bool {
        self.is_from(Linux6_16) && self != DropCount12
    }

    pub(super) fn counts_drops(self) -> bool {
        matches!(self, DropCount12 | DropCount14)
    }

    pub(super) fn fifo_size(self) -> usize {
        if self.is_from(Linux6_13) { 8192 } else { 1024 }
    }

    pub(super) fn longest_read(self) -> usize {
        if self == Linux5_10 { 8 } else { self.fifo_size() }
    }

    pub(super) fn version(self) -> DriverVersion {
        let minor = match self {
            Linux5_10 => 3,
            Linux6_1 => 11,
            _ if self.has_process_events() => 18,
            _ => 17,
        };
        DriverVersion { major: 1, minor }
    }

    /// Whether a privileged descriptor shows other processes' events without asking for them.
    pub(super) fn shows_all_unasked(self) -> bool {
        self.is_from(Linux6_16)
    }

    /// Whether every listener gets this kind of event, whichever process it is of.
    pub(super) fn is_public(self, kind: Option<EventKind>) -> bool {
        kind.is_none_or(|kind| match names_a_task(kind) {
            true => !matches!(self, Linux6_1 | Linux6_12),
            false => (kind as u32) < c::KFD_SMI_EVENT_MIGRATE_START,
        })
    }

    pub(super) fn wire_id(self, detail: &Detail) -> u32 {
        match (detail, self) {
            (Detail::QueueRestore { rescheduled: true }, Rescheduled14) => {
                c::KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED
            }
            (Detail::Dropped { .. }, DropCount12) => c::KFD_SMI_EVENT_DROPPED_EVENT,
            _ => usual_id(detail),
        }
    }

    /// The line that this driver writes for an event, newline included, counting in 4096-byte
    /// pages. `None` if it lacks the kind.
    ///
    /// ```
    /// use kfd_events::{BootTime, Detail, GpuId, Pid, sim::Dialect};
    ///
    /// let (time, gpu, pid) = (BootTime::from_nanos(7), GpuId::new(0xbeef).unwrap(), Pid::new(42).unwrap());
    /// let restore = Detail::queue_restore(false);
    /// assert_eq!(Dialect::Linux6_1.encode(time, gpu, pid, &restore).unwrap(), b"a 7 -42 beef\n");
    /// assert_eq!(Dialect::Linux6_13.encode(time, gpu, pid, &restore).unwrap(), b"a 7 -42 beef \0\n");
    /// assert_eq!(Dialect::Linux5_10.encode(time, gpu, pid, &restore), None);
    /// ```
    pub fn encode(self, time: BootTime, gpu: GpuId, pid: Pid, detail: &Detail) -> Option<Vec<u8>> {
        let id = self.wire_id(detail);
        let has_kind = match detail {
            _ if self == Linux5_10 => id <= c::KFD_SMI_EVENT_GPU_POST_RESET,
            Detail::ProcessStart { .. } | Detail::ProcessEnd { .. } => self.has_process_events(),
            Detail::Dropped { .. } => self.counts_drops(),
            _ => true,
        };
        let is_retry = matches!(detail, Detail::QueueRestore { rescheduled: true });
        let wording = Wording {
            id,
            has_reset_cause: self.is_from(Linux6_11),
            has_migration_error: self.is_from(Linux6_13),
            restore_flag: match (is_retry, self) {
                (true, Rescheduled14) | (false, Linux6_1 | Linux6_11) => "",
                (true, _) => " R",
                (false, Linux6_12Early | Linux6_13 | Linux6_16) => " \0",
                (false, _) => " 0",
            },
        };
        has_kind.then(|| [&encode(&wording, time, gpu, Some(pid), detail)[..], b"\n"].concat())
    }
}

/// Whether the kind names a thread where the others name a process.
fn names_a_task(kind: EventKind) -> bool {
    matches!(kind, EventKind::VmFault | EventKind::ProcessStart | EventKind::ProcessEnd)
}
