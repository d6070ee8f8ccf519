//! Fills in the fields that belong to an item's kind.

use kfd_events::{Detail, Fact, Item, Location, LossCause, Migration, Outcome, Text};

use crate::codes::*;
use crate::detail::*;
use crate::owned::Arena;

/// Sets the item's member of `out`, and returns its kind.
pub(super) fn fill(out: &mut kfd_events_detail, item: &Item, arena: &mut Arena) -> u32 {
    match item {
        Item::Event(event) => {
            fill_event(out, &event.detail, arena);
            match (event.kind(), &event.detail) {
                (Some(kind), _) => kind as u32,
                (None, Detail::Dropped { .. }) => KFD_EVENTS_KIND_DROPPED,
                (None, _) => KFD_EVENTS_KIND_UNKNOWN,
            }
        }
        Item::Malformed(malformed) => {
            out.malformed.reason = arena.string(malformed.reason());
            KFD_EVENTS_KIND_MALFORMED
        }
        Item::Loss(loss) => {
            out.loss = kfd_events_loss {
                events: loss.events.bits(),
                count: loss.count.unwrap_or(KFD_EVENTS_COUNT_UNKNOWN),
                since_ns: loss.since.as_nanos(),
                until_ns: loss.until.as_nanos(),
                cause: match loss.cause {
                    LossCause::Channel => KFD_EVENTS_LOSS_CHANNEL,
                    _ => KFD_EVENTS_LOSS_KERNEL_BUFFER,
                },
            };
            KFD_EVENTS_KIND_LOSS
        }
        Item::Flushed(id) => {
            out.flushed.id = id.get();
            KFD_EVENTS_KIND_FLUSHED
        }
        Item::Note(note) => match note.fact {
            Fact::GpuAdded(_) => KFD_EVENTS_KIND_GPU_ADDED,
            Fact::GpuRemoved(_) => KFD_EVENTS_KIND_GPU_REMOVED,
            Fact::Subscribed(events) => {
                out.subscribed.events = events.bits();
                KFD_EVENTS_KIND_SUBSCRIBED
            }
            _ => KFD_EVENTS_KIND_OTHER,
        },
        _ => KFD_EVENTS_KIND_OTHER,
    }
}

fn fill_event(out: &mut kfd_events_detail, detail: &Detail, arena: &mut Arena) {
    match detail {
        Detail::VmFault { tid, task, .. }
        | Detail::ProcessStart { tid, task, .. }
        | Detail::ProcessEnd { tid, task, .. } => {
            out.task = kfd_events_task { tid: tid.get(), name: bytes(task.as_bytes(), arena) };
        }
        Detail::ThermalThrottle { reasons, interrupt_total, .. } => {
            out.throttle = kfd_events_throttle {
                reason_bits: reasons.bits(),
                interrupt_total: *interrupt_total,
                is_thermal: reasons.is_thermal().into(),
                is_power: reasons.is_power().into(),
            };
        }
        Detail::GpuPreReset { sequence, cause, .. }
        | Detail::GpuPostReset { sequence, cause, .. } => {
            let cause = bytes(cause.as_ref().map_or(&[], Text::as_bytes), arena);
            out.reset = kfd_events_reset { sequence: *sequence, cause };
        }
        Detail::MigrateStart { migration: moved, prefetch, preferred, .. } => {
            out.migration = kfd_events_migration {
                prefetch: location(*prefetch),
                preferred: location(*preferred),
                ..migration(moved, Outcome::NotReported)
            };
        }
        Detail::MigrateEnd { migration: moved, outcome, .. } => {
            out.migration = migration(moved, *outcome);
        }
        Detail::PageFaultStart { address, access, .. } => {
            out.page_fault_start =
                kfd_events_page_fault_start { address: *address, access: access.code().into() };
        }
        Detail::PageFaultEnd { address, resolution, .. } => {
            let resolution = resolution.code().into();
            out.page_fault_end = kfd_events_page_fault_end { address: *address, resolution };
        }
        Detail::QueueEviction { trigger, .. } => out.eviction.trigger = trigger.code(),
        Detail::QueueRestore { rescheduled, .. } => out.restore.rescheduled = (*rescheduled).into(),
        Detail::UnmapFromGpu { range, trigger, .. } => {
            out.unmap = kfd_events_unmap {
                address: range.start,
                size_bytes: range.size,
                trigger: trigger.code(),
            };
        }
        Detail::Dropped { count, .. } => out.dropped.count = *count,
        Detail::Unknown { id, .. } => out.unknown.id = *id,
        _ => {}
    }
}

fn migration(migration: &Migration, outcome: Outcome) -> kfd_events_migration {
    let (outcome, error_number) = match outcome {
        Outcome::NotReported => (KFD_EVENTS_OUTCOME_NOT_REPORTED, 0),
        Outcome::Succeeded => (KFD_EVENTS_OUTCOME_SUCCEEDED, 0),
        Outcome::Failed(errno) => (KFD_EVENTS_OUTCOME_FAILED, errno),
    };
    kfd_events_migration {
        address: migration.range.start,
        size_bytes: migration.range.size,
        from: location(migration.from),
        to: location(migration.to),
        prefetch: KFD_EVENTS_LOCATION_NONE,
        preferred: KFD_EVENTS_LOCATION_NONE,
        trigger: migration.trigger.code(),
        outcome,
        error_number,
    }
}

fn location(location: Option<Location>) -> u32 {
    match location {
        Some(Location::System) => KFD_EVENTS_LOCATION_SYSTEM,
        Some(Location::Gpu(gpu)) => gpu.get(),
        _ => KFD_EVENTS_LOCATION_NONE,
    }
}

pub(super) fn bytes(bytes: &[u8], arena: &mut Arena) -> kfd_events_bytes {
    let data = if bytes.is_empty() { c"".as_ptr() } else { arena.string(bytes) };
    kfd_events_bytes { data, length: bytes.len() }
}
