//! How each generation of the driver writes, queues and filters its lines.

use kfd_sys as c;

use super::client::Client;
use super::names_a_task;
use crate::model::codes::Outcome;
use crate::model::coverage::DriverVersion;
use crate::model::event::{Detail, Migration};
use crate::model::kind::EventKind;
use crate::model::units::DEFAULT_PAGE_SIZE as PAGE;
use crate::model::units::{AddressRange, BootTime, GpuId, Location, Pid};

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

use Dialect::*;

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

    /// Whether `client` may see this kind of event of process `pid`.
    pub(super) fn shows(self, kind: Option<EventKind>, pid: Pid, client: &Client) -> bool {
        let is_public = kind.is_none_or(|kind| match names_a_task(kind) {
            true => !matches!(self, Linux6_1 | Linux6_12),
            false => (kind as u32) < c::KFD_SMI_EVENT_MIGRATE_START,
        });
        let sees_all =
            client.privileged && (self.is_from(Linux6_16) || client.wants_all_processes());
        is_public || sees_all || client.pid == pid
    }

    pub(super) fn wire_id(self, detail: &Detail) -> u32 {
        match (detail, self) {
            (Detail::QueueRestore { rescheduled: true }, Rescheduled14) => {
                c::KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED
            }
            (Detail::Dropped { .. }, DropCount12) => c::KFD_SMI_EVENT_DROPPED_EVENT,
            (Detail::Dropped { .. }, _) => c::KFD_SMI_EVENT_DROPPED_EVENT_V2,
            (Detail::Unknown { id }, _) => *id,
            _ => detail.kind().map_or(c::KFD_SMI_EVENT_NONE, |kind| kind as u32),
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
        if self == Linux5_10 && id > c::KFD_SMI_EVENT_GPU_POST_RESET {
            return None;
        }
        let (stamp, gpu) = (format!("{} -{pid}", time.as_nanos()), gpu.get());
        // The driver cuts text to the size of its field.
        let (mut text, mut room): (&[u8], usize) = (b"", 15);
        let fields = match detail {
            Detail::VmFault { tid, task } => {
                text = task.as_bytes();
                format!("{:x}:", tid.get())
            }
            Detail::ThermalThrottle { reasons, interrupt_total } => {
                format!("{:x}:{interrupt_total:x}", reasons.bits())
            }
            Detail::GpuPreReset { sequence, .. } | Detail::GpuPostReset { sequence, .. }
                if !self.is_from(Linux6_11) =>
            {
                format!("{sequence:x}")
            }
            Detail::GpuPreReset { sequence, cause } | Detail::GpuPostReset { sequence, cause } => {
                (text, room) = (cause.as_ref().map_or(text, |cause| cause.as_bytes()), 63);
                format!("{sequence:x} ")
            }
            Detail::MigrateStart { migration, prefetch, preferred } => {
                let (prefetch, preferred) = (wire(*prefetch), wire(*preferred));
                let trigger = migration.trigger.code();
                format!("{stamp} {} {prefetch:x}:{preferred:x} {trigger}", route(migration))
            }
            Detail::MigrateEnd { migration, outcome } => {
                let error = match outcome {
                    _ if !self.is_from(Linux6_13) => String::new(),
                    Outcome::Failed(errno) => format!(" {}", errno.saturating_neg()),
                    _ => " 0".into(),
                };
                format!("{stamp} {} {}{error}", route(migration), migration.trigger.code())
            }
            Detail::PageFaultStart { address, access } => {
                format!("{stamp} @{:x}({gpu:x}) {}", address / PAGE, char::from(access.code()))
            }
            Detail::PageFaultEnd { address, resolution } => {
                format!("{stamp} @{:x}({gpu:x}) {}", address / PAGE, char::from(resolution.code()))
            }
            Detail::QueueEviction { trigger } => format!("{stamp} {gpu:x} {}", trigger.code()),
            Detail::QueueRestore { rescheduled } => {
                let flag = match (rescheduled, self) {
                    (true, Rescheduled14) | (false, Linux6_1 | Linux6_11) => "",
                    (true, _) => " R",
                    (false, Linux6_12Early | Linux6_13 | Linux6_16) => " \0",
                    (false, _) => " 0",
                };
                format!("{stamp} {gpu:x}{flag}")
            }
            Detail::UnmapFromGpu { range, trigger } => {
                format!("{stamp} {} {gpu:x} {}", pages(range), trigger.code())
            }
            Detail::ProcessStart { tid, task } | Detail::ProcessEnd { tid, task } => {
                text = task.as_bytes();
                self.has_process_events().then(|| format!("{:x} ", tid.get()))?
            }
            Detail::Dropped { count } => self.counts_drops().then(|| format!("{stamp} {count}"))?,
            Detail::Unknown { .. } => stamp,
        };
        let text = &text[..text.len().min(room)];
        Some([format!("{id:x} {fields}").as_bytes(), text, b"\n"].concat())
    }
}

fn pages(range: &AddressRange) -> String {
    format!("@{:x}({:x})", range.start / PAGE, range.size.div_ceil(PAGE))
}

fn route(migration: &Migration) -> String {
    format!("{} {:x}->{:x}", pages(&migration.range), wire(migration.from), wire(migration.to))
}

fn wire(location: Option<Location>) -> u32 {
    match location {
        Some(Location::System) => c::KFD_IOCTL_SVM_LOCATION_SYSMEM,
        Some(Location::Gpu(gpu)) => gpu.get(),
        Some(Location::LocalGpu(_)) | None => c::KFD_IOCTL_SVM_LOCATION_UNDEFINED,
    }
}
