//! Items as `kfd-watch --format json` prints them. Keys may be added, but never changed.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::codes::{Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger};
use super::detail::{Detail, Migration};
use super::driver_event::Event;
use super::gpu::PciAddress;
use super::item::Item;
use super::kind::EventMask;
use super::log::Logged;
use super::note::Fact;
use super::text::Text;
use super::units::{AddressRange, BootTime, Location};
use super::words::Hex;

/// Writes `key => value` pairs into a map.
macro_rules! put {
    ($map:ident: $($key:literal => $value:expr),+ $(,)?) => {{
        $($map.serialize_entry($key, &$value)?;)+
    }};
}

macro_rules! serialize_as_displayed {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
serialize_as_displayed!(Access, Resolution, Location, PciAddress);
serialize_as_displayed!(EvictionTrigger, MigrationTrigger, UnmapTrigger);

/// Nanoseconds since boot.
impl Serialize for BootTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.as_nanos())
    }
}

/// A string, with U+FFFD for what is not UTF-8.
impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string_lossy())
    }
}

/// A list of names.
impl Serialize for EventMask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.names())
    }
}

/// One flat map, whose `event` key is [`Item::name`].
impl Serialize for Item {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        put!(map: "event" => self.name(), "time_ns" => self.time(), "gpu_id" => self.gpu());
        match self {
            Self::Event(event) => put_event(&mut map, event)?,
            Self::Loss(loss) => put!(map:
                "cause" => loss.cause.name(),
                "certain" => loss.count.is_some(),
                "count" => loss.count,
                "kinds" => loss.events,
                "since_ns" => loss.since,
                "lane" => loss.lane.name(),
            ),
            Self::Malformed(malformed) => {
                put_text(&mut map, "raw", malformed.line.as_bytes())?;
                put!(map: "reason" => malformed.reason());
            }
            Self::Flushed(id) => put!(map: "id" => id.get()),
            Self::Note(note) => put_fact(&mut map, &note.fact)?,
        }
        map.end()
    }
}

fn put_event<M: SerializeMap>(map: &mut M, event: &Event) -> Result<(), M::Error> {
    match &event.detail {
        Detail::VmFault { tid, task }
        | Detail::ProcessStart { tid, task }
        | Detail::ProcessEnd { tid, task } => {
            put!(map: "tid" => tid, "pid" => event.pid);
            put_text(map, "task", task.as_bytes())?;
        }
        Detail::ThermalThrottle { reasons, interrupt_total } => put!(map:
            "bitmask" => Hex(reasons.bits()),
            "reasons" => reasons.names().collect::<Vec<_>>(),
            "interrupt_total" => interrupt_total,
        ),
        Detail::GpuPreReset { sequence, cause } | Detail::GpuPostReset { sequence, cause } => {
            put!(map: "sequence" => sequence);
            match cause {
                Some(cause) => put_text(map, "cause", cause.as_bytes())?,
                None => put!(map: "cause" => cause),
            }
        }
        Detail::MigrateStart { migration, prefetch, preferred } => {
            put_migration(map, event, migration)?;
            put!(map: "prefetch" => prefetch, "preferred" => preferred);
        }
        Detail::MigrateEnd { migration, outcome } => {
            put_migration(map, event, migration)?;
            put!(map: "error" => match *outcome {
                Outcome::NotReported => None,
                Outcome::Succeeded => Some(0),
                Outcome::Failed(errno) => Some(errno),
            });
        }
        Detail::PageFaultStart { address, access } => {
            put!(map: "pid" => event.pid, "address" => Hex(*address), "access" => access);
        }
        Detail::PageFaultEnd { address, resolution } => {
            put!(map: "pid" => event.pid, "address" => Hex(*address), "resolution" => resolution);
        }
        Detail::QueueEviction { trigger } => {
            put!(map: "pid" => event.pid, "trigger" => reported(event, trigger, trigger.code()));
        }
        Detail::QueueRestore { rescheduled } => put!(map:
            "pid" => event.pid,
            "rescheduled" => (!event.is_from_runtime_log()).then_some(rescheduled),
        ),
        Detail::UnmapFromGpu { range, trigger } => {
            put!(map: "pid" => event.pid);
            put_range(map, range)?;
            put!(map: "trigger" => reported(event, trigger, trigger.code()));
        }
        Detail::Dropped { count } => put!(map: "count" => count),
        Detail::Unknown { id } => {
            put!(map: "id" => id);
            put_text(map, "raw", event.line.as_bytes())?;
        }
    }
    if let Some(number) = event.namespace_pid() {
        put!(map: "namespace_pid" => number);
    }
    if let Some(number) = event.local_gpu {
        put!(map: "local_gpu" => number);
    }
    if event.extra_len > 0 {
        put_text(map, "extra", event.extra())?;
    }
    Ok(())
}

/// A runtime log does not keep the number of a trigger that it has no word for.
fn reported<T>(event: &Event, trigger: T, code: i32) -> Option<T> {
    (code >= 0 || !event.is_from_runtime_log()).then_some(trigger)
}

fn put_migration<M: SerializeMap>(
    map: &mut M,
    event: &Event,
    migration: &Migration,
) -> Result<(), M::Error> {
    put!(map: "pid" => event.pid);
    put_range(map, &migration.range)?;
    put!(map:
        "from" => migration.from,
        "to" => migration.to,
        "trigger" => reported(event, migration.trigger, migration.trigger.code()),
    );
    Ok(())
}

fn put_range<M: SerializeMap>(map: &mut M, range: &AddressRange) -> Result<(), M::Error> {
    put!(map: "address" => Hex(range.start), "size_bytes" => range.size);
    Ok(())
}

fn put_text<M: SerializeMap>(map: &mut M, key: &str, bytes: &[u8]) -> Result<(), M::Error> {
    if let Ok(text) = str::from_utf8(bytes) {
        return map.serialize_entry(key, text);
    }
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    map.serialize_entry(key, &String::from_utf8_lossy(bytes))?;
    map.serialize_entry(&format!("{key}_hex"), &hex)
}

fn put_fact<M: SerializeMap>(map: &mut M, fact: &Fact) -> Result<(), M::Error> {
    match fact {
        Fact::GpuAdded(_) | Fact::GpuRemoved(_) | Fact::End | Fact::LinesMissing => {}
        Fact::UnseenChildren
        | Fact::DescendantsRemain
        | Fact::ChildrenLeftOut
        | Fact::NoGpuUse
        | Fact::UnknownWorkload => {}
        Fact::ProcessIdentity(identity) => put!(map:
            "pid" => identity.pid,
            "namespace_pid" => identity.namespace_pid,
            "started_ns" => identity.started,
            "parent" => identity.parent,
            "cgroup" => identity.cgroup,
            "slurm_job" => identity.slurm_job,
            "rank" => identity.rank,
        ),
        Fact::AmbiguousPid(ambiguous) => put!(map:
            "namespace_pid" => ambiguous.namespace_pid,
            "candidates" => ambiguous.candidates,
            "has_unknown" => ambiguous.has_unknown,
        ),
        Fact::KernelLog(entry) | Fact::JobError(entry) => {
            let (pid, name) = entry.process().unzip();
            put!(map: "kind" => entry.kind(), "pci" => entry.pci, "pid" => pid, "name" => name);
            if let Logged::Fault(fault) = &entry.logged {
                let access = |is_write| if is_write { Access::Write } else { Access::Read };
                put!(map:
                    "address" => fault.address.map(Hex),
                    "client" => fault.client,
                    "access" => fault.is_write.map(access),
                );
            }
            if let Some(host) = &entry.boot.host {
                put!(map: "host" => host.as_str());
            }
            put!(map: "detail" => entry.to_string());
        }
        Fact::Inherited(_) => {}
        Fact::Unrecorded(gap) => put!(map:
            "since_unix_ns" => gap.since_unix_ns,
            "until_unix_ns" => gap.until_unix_ns,
            "reason" => gap.reason,
        ),
        Fact::Subscribed(events) => put!(map: "kinds" => events),
        Fact::WallClockOffset(offset) => put!(map: "offset_ns" => offset),
        Fact::ProcessName(pid, name) | Fact::Unfollowed(pid, name) => {
            put!(map: "pid" => pid);
            put_text(map, "name", name.as_bytes())?;
        }
        Fact::ProcessExit(pid)
        | Fact::ProcessLastSeen(pid)
        | Fact::ProcessExec(pid)
        | Fact::NoQueues(pid)
        | Fact::EarlierStallPossible(pid)
        | Fact::NoEarlierStall(pid)
        | Fact::ProcessAlive(pid)
        | Fact::QueueCreated(pid) => {
            put!(map: "pid" => pid)
        }
        Fact::Counters(counters) => put!(map:
            "pid" => counters.pid,
            "since_ns" => counters.since,
            "stalled_ns" => counters.stalled_ns,
            "page_faults" => counters.page_faults,
            "bytes_to_gpu" => counters.bytes_to_gpu,
            "bytes_to_system" => counters.bytes_to_system,
        ),
        Fact::PageCounters(counters) => put!(map:
            "pid" => counters.pid,
            "since_ns" => counters.since,
            "counted_until_ns" => counters.counted_until,
            "bytes_to_gpu" => counters.bytes_to_gpu,
            "bytes_to_system" => counters.bytes_to_system,
        ),
        Fact::Culprit(culprit) => {
            put!(map: "pid" => culprit.pid, "cause" => culprit.cause);
            put_text(map, "by", culprit.by.as_bytes())?;
            put!(map: "by_pid" => culprit.by_pid, "frames" => culprit.frames);
        }
        Fact::StacksMissing(gap) => put!(map: "reason" => gap.name(), "error" => gap.errno()),
        Fact::Progress(progress) => put!(map:
            "pid" => progress.pid,
            "state" => progress.state,
            "since_ns" => progress.since,
            "reason" => progress.unreadable.map(|reason| reason.name()),
            "on_run_list" => progress.is_on_run_list,
            "queues" => progress.queues,
        ),
        Fact::QueueHeads(heads) => put!(map: "pid" => heads.pid, "queues" => heads.queues),
        Fact::Callers(callers) => {
            put!(map: "pid" => callers.pid, "cause" => callers.cause, "frames" => callers.frames);
            put_text(map, "thread", callers.thread.as_bytes())?;
        }
        Fact::CausesInferred => {}
        Fact::CommandExit(status) => put!(map: "status" => status),
        Fact::Evidence(evidence) | Fact::Clues(evidence) => put!(map:
            "pid" => evidence.pid,
            "readings" => evidence.readings().collect::<std::collections::BTreeMap<_, _>>(),
        ),
        Fact::RegionStart(mark) | Fact::RegionEnd(mark) => {
            put!(map: "id" => mark.id, "name" => *mark.name);
        }
        Fact::RangeName(range, name) => {
            put_range(map, range)?;
            put!(map: "name" => name.as_deref());
        }
    }
    Ok(())
}
