//! The lines that the ROCm runtime writes to the file named by `HSA_SVM_PROFILE`, old and new.

use crate::decode::kernel_line::malformed;
use crate::event::codes::{
    Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger,
};
use crate::event::detail::{Detail, Migration};
use crate::event::driver_event::Event;
use crate::event::item::{Flaw, Item};
use crate::event::line::{Line, Origin};
use crate::event::units::{AddressRange, BootTime, GpuId, Location};

pub(crate) const PREFIX: &str = "ROCr HMM event";

const MIGRATION_CAUSES: &[&str] = &["PREFETCH", "PAGEFAULT_GPU", "PAGEFAULT_CPU", "TTM_EVICTION"];
const EVICTION_CAUSES: &[&str] =
    &["SVM", "USERPTR", "TTM", "SUSPEND", "CRIU_CHECKPOINT", "CRIU_RESTORE"];
const UNMAP_CAUSES: &[&str] = &["MMU_NOTIFY", "MMU_NOTIFY_MIGRATE", "UNMAP_FROM_CPU"];

pub(crate) fn decode(bytes: &[u8]) -> Item {
    let text = str::from_utf8(bytes).unwrap_or_default();
    let Some((time, location, detail)) = parse(text) else {
        let reason = if text.starts_with("ROCr HMM event error") || text.ends_with("parse error") {
            Flaw::RuntimeCouldNotRead
        } else {
            Flaw::GarbledLog
        };
        return malformed(bytes, Origin::default(), reason);
    };
    Item::Event(Event {
        time: Some(time),
        gpu: location.gpu(),
        pid: None,
        detail,
        line: Line::new(bytes, Origin::default()),
        extra_len: 0,
        is_renumbered: false,
        is_adopted: false,
        local_gpu: match location {
            Location::LocalGpu(number) => number.try_into().ok(),
            _ => None,
        },
    })
}

fn parse(text: &str) -> Option<(BootTime, Location, Detail)> {
    let text = text.strip_prefix(PREFIX)?.strip_prefix(':')?;
    let words: Vec<&str> = text.split_ascii_whitespace().collect();
    let (time, words) = words.split_first()?;
    let (location, detail) = match *words {
        [name @ ("MIGRATE_START" | "MIGRATE_END"), cause, route, first, last] => {
            let (from, to) = route.split_once("->")?;
            let (from, to) = (device(from)?, device(to)?);
            let migration = Migration {
                range: range(first, last)?,
                from: Some(from),
                to: Some(to),
                trigger: MigrationTrigger::from_code(code(cause, MIGRATION_CAUSES)?),
            };
            let detail = match name {
                "MIGRATE_START" => {
                    Detail::MigrateStart { migration, prefetch: None, preferred: None }
                }
                _ => Detail::MigrateEnd { migration, outcome: Outcome::NotReported },
            };
            (if to == Location::System { from } else { to }, detail)
        }
        ["PAGE_FAULT_START", word @ ("Read" | "Write"), gpu, address] => {
            let access = if word == "Write" { Access::Write } else { Access::Read };
            (device(gpu)?, Detail::PageFaultStart { address: address.parse().ok()?, access })
        }
        ["PAGE_FAULT_END", word @ ("Migration" | "Map"), gpu, address] => {
            let resolution = if word == "Map" { Resolution::Updated } else { Resolution::Migrated };
            (device(gpu)?, Detail::PageFaultEnd { address: address.parse().ok()?, resolution })
        }
        ["QUEUE_EVICTION", cause, gpu] => {
            let trigger = EvictionTrigger::from_code(code(cause, EVICTION_CAUSES)?);
            (device(gpu)?, Detail::QueueEviction { trigger })
        }
        // The old runtime prints a cause that it never read.
        ["QUEUE_RESTORE", gpu] | ["QUEUE_RESTORE", _, gpu] => {
            (device(gpu)?, Detail::QueueRestore { rescheduled: false })
        }
        ["UNMAP_FROM_GPU", cause, gpu, first, last] => {
            let trigger = UnmapTrigger::from_code(code(cause, UNMAP_CAUSES)?);
            (device(gpu)?, Detail::UnmapFromGpu { range: range(first, last)?, trigger })
        }
        _ => return None,
    };
    Some((BootTime::from_nanos(time.parse().ok()?), location, detail))
}

/// The driver's number for a cause, or -1 for a word that stands for none we know.
fn code(word: &str, causes: &[&str]) -> Option<i32> {
    let is_word = word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    is_word.then(|| causes.iter().position(|&cause| cause == word).map_or(-1, |code| code as i32))
}

/// `CPU`, `GPU0(0x55d0c0a01230)` or `GPU?(48879)`.
fn device(word: &str) -> Option<Location> {
    if word == "CPU" {
        return Some(Location::System);
    }
    match word.strip_prefix("GPU")?.strip_suffix(')')?.split_once('(')? {
        ("?", id) => GpuId::new(id.parse().ok()?).map(Location::Gpu),
        (number, _handle) => Some(Location::LocalGpu(number.parse::<u16>().ok()?.into())),
    }
}

/// `[0x1000,` and `0x1fff]`.
fn range(first: &str, last: &str) -> Option<AddressRange> {
    let pointer = |word: &str| match word {
        "(nil)" => Some(0),
        _ => u64::from_str_radix(word.strip_prefix("0x")?, 16).ok(),
    };
    let start = pointer(first.strip_prefix('[')?.strip_suffix(',')?)?;
    let end = pointer(last.strip_suffix(']')?)?.wrapping_add(1);
    // The runtime's size wraps at 4 GiB, so an empty range was at least that large.
    let size = match end.checked_sub(start)? {
        0 => 1 << 32,
        size => size,
    };
    Some(AddressRange { start, size })
}
