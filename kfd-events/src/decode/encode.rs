//! The reverse of decoding: the line that a driver writes for an event.

use crate::event::codes::Outcome;
use crate::event::detail::{Detail, Event, Migration};
use crate::event::lane::Lane;
use crate::event::line::{Line, Origin};
use crate::event::units::{
    AddressRange, BootTime, DEFAULT_PAGE_SIZE as PAGE, GpuId, Location, Pid,
};
use kfd_sys as c;

/// What drivers differ in, for one event.
pub(crate) struct Wording {
    pub(crate) id: u32,
    pub(crate) has_reset_cause: bool,
    pub(crate) has_migration_error: bool,
    /// What follows the GPU in a restore.
    pub(crate) restore_flag: &'static str,
}

impl Event {
    /// An event for your own tests. It needs no simulator.
    ///
    /// Its [`line`](Self::line) is the one that a recent driver would write. A recording keeps that
    /// line, so it replays with whole 4096-byte pages, and with names cut as the driver cuts them.
    ///
    /// ```
    /// use kfd_events::{BootTime, Detail, Event, EvictionTrigger, GpuId, Pid};
    ///
    /// let (time, gpu) = (BootTime::from_nanos(7), GpuId::new(0xbeef).unwrap());
    /// let event = Event::new(time, gpu, Pid::new(42), Detail::queue_eviction(EvictionTrigger::Ttm));
    /// assert_eq!(event.line().as_bytes(), b"9 7 -42 beef 2");
    /// ```
    pub fn new(time: BootTime, gpu: GpuId, pid: Option<Pid>, detail: Detail) -> Self {
        let is_retry = matches!(detail, Detail::QueueRestore { rescheduled: true });
        let lacks_outcome =
            matches!(detail, Detail::MigrateEnd { outcome: Outcome::NotReported, .. });
        let wording = Wording {
            id: usual_id(&detail),
            has_reset_cause: true,
            has_migration_error: !lacks_outcome,
            restore_flag: if is_retry { " R" } else { " 0" },
        };
        let lane = detail.kind().and_then(|kind| {
            Lane::ALL.into_iter().find(|lane| lane.events().contains(kind.mask()))
        });
        let origin = Origin { gpu: Some(gpu), lane, read_at: Some(time) };
        Self {
            line: Line::new(&encode(&wording, time, gpu, pid, &detail), origin),
            time: Some(time),
            gpu: Some(gpu),
            pid,
            detail,
            extra_len: 0,
            local_gpu: None,
            is_renumbered: false,
            is_adopted: false,
        }
    }
}

/// The id that the drivers of today give this kind.
pub(crate) fn usual_id(detail: &Detail) -> u32 {
    match detail {
        Detail::Dropped { .. } => c::KFD_SMI_EVENT_DROPPED_EVENT_V2,
        Detail::Unknown { id } => *id,
        _ => detail.kind().map_or(c::KFD_SMI_EVENT_NONE, |kind| kind as u32),
    }
}

/// The line without its newline, counting in 4096-byte pages.
pub(crate) fn encode(
    wording: &Wording,
    time: BootTime,
    gpu: GpuId,
    pid: Option<Pid>,
    detail: &Detail,
) -> Vec<u8> {
    let (stamp, gpu) = (format!("{} -{}", time.as_nanos(), pid.map_or(0, Pid::get)), gpu.get());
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
            if !wording.has_reset_cause =>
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
                _ if !wording.has_migration_error => String::new(),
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
        Detail::QueueRestore { .. } => format!("{stamp} {gpu:x}{}", wording.restore_flag),
        Detail::UnmapFromGpu { range, trigger } => {
            format!("{stamp} {} {gpu:x} {}", pages(range), trigger.code())
        }
        Detail::ProcessStart { tid, task } | Detail::ProcessEnd { tid, task } => {
            text = task.as_bytes();
            format!("{:x} ", tid.get())
        }
        Detail::Dropped { count } => format!("{stamp} {count}"),
        Detail::Unknown { .. } => stamp,
    };
    [format!("{:x} {fields}", wording.id).as_bytes(), &text[..text.len().min(room)]].concat()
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
