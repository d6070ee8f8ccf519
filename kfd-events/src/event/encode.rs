//! The line that a driver writes for an event.

use super::codes::Outcome;
use super::detail::{Detail, Migration};
use super::units::{AddressRange, BootTime, DEFAULT_PAGE_SIZE as PAGE, GpuId, Location, Pid};
use kfd_sys as c;

/// What drivers differ in, for one event.
pub(crate) struct Wording {
    pub(crate) id: u32,
    pub(crate) has_reset_cause: bool,
    pub(crate) has_migration_error: bool,
    /// What follows the GPU in a restore.
    pub(crate) restore_flag: &'static str,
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
