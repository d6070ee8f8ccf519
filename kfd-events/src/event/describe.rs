//! Items in words. Text from outside is escaped for a terminal.

use std::fmt::{self, Display, Formatter};

use super::codes::Outcome;
use super::detail::{Detail, Migration};
use super::driver_event::Event;
use super::item::{Item, Loss, Malformed};
use super::note::{Counters, Fact};
use super::text::Printable;
use super::units::{AddressRange, Location};
use super::words::{Bytes, Count, ErrorNumber, Nanos};

/// Always in MiB, so that a column of them can be compared at a glance.
impl Display for AddressRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Formatting a float would cost as much as all the rest of a line.
        let thousandths = (self.size as f64 * 1000.0 / f64::from(1 << 20)).round_ties_even() as u64;
        write!(f, "{}.{:03} MiB at {:#x}", thousandths / 1000, thousandths % 1000, self.start)
    }
}

impl Display for Migration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let side = |location: Option<Location>| match location {
            Some(Location::System) => "system",
            Some(_) => "GPU",
            None => "unset",
        };
        let (from, to) = (side(self.from), side(self.to));
        write!(f, "{}, {from} -> {to}, {}", self.range, self.trigger.meaning())
    }
}

impl Display for Detail {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::VmFault { tid, task } => {
                write!(f, "illegal memory access by the process of thread {tid} \"{task}\"")
            }
            Self::ThermalThrottle { reasons, interrupt_total } => {
                let limit = match (reasons.is_thermal(), reasons.is_power()) {
                    (true, true) => "temperature and power limits",
                    (true, false) => "temperature limit",
                    (false, true) => "power limit",
                    (false, false) => "throttled",
                };
                f.write_str(limit)?;
                if reasons.bits() != 0 {
                    write!(f, " ({})", reasons.names().collect::<Vec<_>>().join(", "))?;
                }
                write!(f, ", {} so far", Count(*interrupt_total, "interrupt"))
            }
            Self::GpuPreReset { sequence, cause } | Self::GpuPostReset { sequence, cause } => {
                let begins = matches!(self, Self::GpuPreReset { .. });
                write!(f, "reset {sequence} {}", if begins { "begins" } else { "is done" })?;
                cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
            }
            Self::MigrateEnd { migration, outcome: Outcome::Failed(errno) } => {
                write!(f, "{migration}, failed: {}", ErrorNumber(*errno))
            }
            Self::MigrateStart { migration, .. } | Self::MigrateEnd { migration, .. } => {
                migration.fmt(f)
            }
            Self::PageFaultStart { address, access } => write!(f, "{address:#x}, {access}"),
            Self::PageFaultEnd { address, resolution } => {
                write!(f, "{address:#x}, {}", resolution.meaning())
            }
            Self::QueueEviction { trigger } => write!(f, "queues stopped: {}", trigger.meaning()),
            Self::QueueRestore { rescheduled: true } => f.write_str("still stopped, will retry"),
            Self::QueueRestore { rescheduled: false } => f.write_str("one eviction undone"),
            Self::UnmapFromGpu { range, trigger } => write!(f, "{range}, {}", trigger.meaning()),
            Self::ProcessStart { tid, task } => write!(f, "thread {tid} \"{task}\" attached"),
            Self::ProcessEnd { tid, task } => write!(f, "thread {tid} \"{task}\" released"),
            Self::Dropped { count } => write!(f, "the driver lost {}", Count(*count, "event")),
            Self::Unknown { id } => write!(f, "event {id}, from a newer driver"),
        }
    }
}

/// The detail, and whatever part of the line it does not cover.
impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.detail.fmt(f)?;
        if has_unknown_code(&self.detail) {
            write!(f, " [{}]", Printable(self.line.as_bytes()))
        } else if self.extra_len > 0 {
            write!(f, " [extra: {}]", Printable(self.extra()))
        } else {
            Ok(())
        }
    }
}

fn has_unknown_code(detail: &Detail) -> bool {
    use crate::event::codes::{EvictionTrigger, MigrationTrigger, Resolution, UnmapTrigger};
    match detail {
        Detail::MigrateStart { migration, .. } | Detail::MigrateEnd { migration, .. } => {
            matches!(migration.trigger, MigrationTrigger::Unknown(_))
        }
        Detail::Unknown { .. }
        | Detail::QueueEviction { trigger: EvictionTrigger::Unknown(_) }
        | Detail::UnmapFromGpu { trigger: UnmapTrigger::Unknown(_), .. }
        | Detail::PageFaultEnd { resolution: Resolution::Unknown(_), .. } => true,
        _ => false,
    }
}

impl Display for Loss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (kinds, window) = (self.events, Nanos(self.until.nanos_since(self.since)));
        match self.count {
            Some(count) => write!(f, "{} lost: the consumer fell behind", Count(count, "event")),
            None => f.write_str("events may be missing: the kernel's buffer filled up"),
        }?;
        write!(f, " ({kinds}; within {window})")
    }
}

impl Display for Malformed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: \"{}\"", self.reason(), Printable(self.line.as_bytes()))
    }
}

impl Display for Counters {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "stopped for {}", Nanos(self.stalled_ns))?;
        if let Some(faults) = self.page_faults {
            write!(f, ", {}", Count(faults, "page fault"))?;
        }
        if let (Some(to_gpu), Some(to_system)) = (self.bytes_to_gpu, self.bytes_to_system) {
            write!(f, ", {} to GPU, {} to system", Bytes(to_gpu), Bytes(to_system))?;
        }
        Ok(())
    }
}

impl Display for Fact {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GpuAdded(gpu) => write!(f, "GPU id {gpu} appeared; restart to watch it"),
            Self::GpuRemoved(gpu) => write!(f, "GPU id {gpu} is gone"),
            Self::Subscribed(events) => write!(f, "now subscribed to {events}"),
            Self::WallClockOffset(offset) => write!(f, "booted at Unix time {offset} ns"),
            Self::ProcessName(pid, name) => write!(f, "process {pid} is \"{name}\""),
            Self::ProcessExit(pid) => write!(f, "process {pid} exited"),
            Self::UnseenChildren => f.write_str("the command's children were not seen"),
            Self::Counters(counters) => counters.fmt(f),
            Self::PageCounters(counters) => {
                let (to_gpu, to_system) =
                    (Bytes(counters.bytes_to_gpu), Bytes(counters.bytes_to_system));
                write!(f, "process {} moved {to_gpu} to GPU, {to_system} to system", counters.pid)
            }
            Self::CommandExit(status) => write!(f, "the command ended with status {status}"),
            Self::EarlierStallPossible(pid) => {
                write!(f, "process {pid} may have been stopped already")
            }
            Self::NoEarlierStall(pid) => write!(f, "process {pid} was not stopped at the start"),
            Self::ProcessAlive(pid) => write!(f, "process {pid} is still alive"),
            Self::Progress(progress) => {
                write!(f, "process {}: {}", progress.pid, progress.state.meaning())
            }
            Self::QueueHeads(heads) => write!(
                f,
                "process {} had work in {}",
                heads.pid,
                Count(heads.queues.len() as u64, "queue")
            ),
            Self::Callers(callers) => write!(
                f,
                "{} in thread \"{}\" of process {}",
                callers.cause.meaning(),
                callers.thread,
                callers.pid
            ),
            Self::NoQueues(pid) => write!(f, "process {pid} has no queue"),
            Self::QueueCreated(pid) => write!(f, "process {pid} now has a queue"),
            Self::Evidence(evidence) | Self::Clues(evidence) => {
                Count(evidence.readings.len() as u64, "reading").fmt(f)
            }
            Self::CausesInferred => f.write_str("stalls are sampled for their causes"),
            Self::Culprit(culprit) => {
                write!(f, "{} in \"{}\"", culprit.cause.meaning(), culprit.by)
            }
            Self::StacksMissing(gap) => gap.fmt(f),
            Self::RegionStart(mark) | Self::RegionEnd(mark) => {
                write!(f, "\"{}\"", Printable(mark.name.as_bytes()))
            }
            Self::RangeName(range, Some(name)) => {
                write!(f, "{range} is \"{}\"", Printable(name.as_bytes()))
            }
            Self::RangeName(range, None) => write!(f, "{range} has no name"),
            Self::End => f.write_str("collection ended"),
            Self::ProcessIdentity(identity) => write!(f, "process {} was looked up", identity.pid),
            Self::ProcessLastSeen(pid) => write!(f, "process {pid} was last seen running"),
            Self::ProcessExec(pid) => write!(f, "process {pid} let go of the GPU"),
            Self::AmbiguousPid(ambiguous) => {
                write!(f, "pid {} cannot be tied to one process", ambiguous.namespace_pid)
            }
            Self::DescendantsRemain => f.write_str("descendants of the command are still running"),
            Self::ChildrenLeftOut => f.write_str("the command's children were left out"),
            Self::Unfollowed(pid, name) => {
                write!(f, "{name} (pid {pid}) used a GPU, and could not be followed")
            }
            Self::UnknownWorkload => {
                f.write_str("a process whose workload is not known was left out")
            }
            Self::NoGpuUse => f.write_str("no watched process was seen to use a GPU"),
            Self::KernelLog(entry) | Self::JobError(entry) => entry.fmt(f),
            Self::Unrecorded(gap) => gap.fmt(f),
            Self::Inherited(_) => f.write_str("this is carried over from an earlier segment"),
            Self::LinesMissing => f.write_str("lines were cut from the recording"),
        }
    }
}

/// What the item says, without its name, time, GPU or process.
impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(event) => event.fmt(f),
            Self::Loss(loss) => loss.fmt(f),
            Self::Malformed(malformed) => malformed.fmt(f),
            Self::Flushed(id) => write!(f, "flush {}", id.get()),
            Self::Note(note) => note.fact.fmt(f),
        }
    }
}
