//! Look-ups in `/proc` and sysfs, on the consumer's side.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use super::{identity, keyed_number, numbered_entries, page_size, read_value, topology};
use crate::model::gpu::Gpu;
use crate::model::text::Text;
use crate::model::units::{Pid, Tid};

/// The `/proc/vmstat` counters that findings use. `allocstall` sums one for each memory zone.
const VMSTAT: &[&str] = &[
    "pgmigrate_success",
    "compact_stall",
    "compact_daemon_wake",
    "compact_migrate_scanned",
    "pgscan_kswapd",
    "pgscan_direct",
    "pswpin",
    "pswpout",
    "numa_pte_updates",
    "numa_hint_faults",
    "numa_pages_migrated",
    "thp_collapse_alloc",
];
const SYSCTLS: &[&str] =
    &["vm.compaction_proactiveness", "vm.watermark_boost_factor", "kernel.numa_balancing"];
const MODEL_FILES: &[&str] = &[".safetensors", ".gguf", ".ggml", ".pt", ".pth", ".ckpt", ".onnx"];

pub(crate) type Readings = Vec<(String, u64)>;

/// What is known of a pid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Presence {
    Running(Text),
    /// It has exited, if it was seen running before.
    Absent,
    /// It has exited.
    Exited,
    /// The number may mean another process here.
    Unknown,
}

/// A process's running totals, as the driver keeps them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Totals {
    /// Time stopped, on the GPU where that is longest: one stall shows on all of them.
    pub evicted_ms: u64,
    pub(crate) page_faults: Option<u64>,
    pub(crate) bytes_in: Option<u64>,
    pub(crate) bytes_out: Option<u64>,
}

/// The host's side of the story: real, or the simulator's.
pub(crate) trait Probe: Debug + Send {
    fn process(&self, pid: Pid) -> Presence;
    fn process_of(&self, thread: Tid) -> Option<Pid>;
    fn host_readings(&self, gpus: &[Gpu]) -> Readings;
    fn process_readings(&self, pid: Pid) -> Readings;
    fn totals(&self) -> Vec<(Pid, Totals)>;
}

#[derive(Debug)]
pub(crate) struct Procfs {
    sysfs: PathBuf,
    has_host_pids: bool,
}

impl Procfs {
    pub(crate) fn new(sysfs: PathBuf) -> Self {
        Self { sysfs, has_host_pids: identity::has_host_pids() }
    }

    /// Whether the driver lists `pid`, if its list can be trusted to be whole.
    fn is_listed(&self, pid: Pid) -> Option<bool> {
        let listed = |pid: Pid| self.sysfs.join(format!("proc/{pid}")).exists();
        listed(Pid::this()).then(|| listed(pid))
    }
}

/// A process's name and parent, and whether it is still running.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProcessStatus {
    /// Its name.
    pub name: Text,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Whether it has a live thread.
    pub running: bool,
    /// Whether it has ever waited for a child.
    pub reaped_children: bool,
}

/// Reads `/proc/<pid>/stat`.
pub fn process_status(pid: Pid) -> Option<ProcessStatus> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name is unescaped, so only the last parenthesis ends it.
    let (open, close) = (memchr::memchr(b'(', &stat)?, memchr::memrchr(b')', &stat)?);
    let fields: Vec<&str> =
        str::from_utf8(&stat[close + 1..]).ok()?.split_ascii_whitespace().collect();
    let (state, parent, childrens_faults, threads) =
        (*fields.first()?, fields.get(1)?, *fields.get(8)?, *fields.get(17)?);
    Some(ProcessStatus {
        name: Text::new(stat.get(open + 1..close)?),
        parent: parent.parse().ok().and_then(Pid::new),
        running: !matches!(state, "Z" | "X") || !matches!(threads, "0" | "1"),
        reaped_children: childrens_faults != "0",
    })
}

/// The children that a process has now.
pub fn children_of(pid: Pid) -> Vec<Pid> {
    let threads = numbered_entries(Path::new(&format!("/proc/{pid}/task"))).unwrap_or_default();
    let list = |tid: u32| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok();
    let lists: String = threads.into_iter().filter_map(list).collect();
    lists.split_ascii_whitespace().filter_map(|child| Pid::new(child.parse().ok()?)).collect()
}

/// The totals of every process that the driver lists under `sysfs`.
pub fn process_totals(sysfs: &Path) -> Vec<(Pid, Totals)> {
    let folder = sysfs.join("proc");
    let pids = numbered_entries(&folder).unwrap_or_default().into_iter().filter_map(Pid::new);
    pids.filter_map(|pid| Some((pid, read_totals(&folder.join(pid.to_string()))?))).collect()
}

fn read_totals(folder: &Path) -> Option<Totals> {
    let mut totals = Totals::default();
    let mut has_stats = false;
    for entry in fs::read_dir(folder).ok()?.flatten() {
        let value = |file: &str| read_value::<u64>(entry.path().join(file));
        let add = |total: &mut Option<u64>, file: &str, unit: u64| {
            if let Some(value) = value(file) {
                *total = Some(total.unwrap_or(0).saturating_add(value.saturating_mul(unit)));
            }
        };
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b"stats_") {
            let evicted_ms = value("evicted_ms");
            has_stats |= evicted_ms.is_some();
            totals.evicted_ms = totals.evicted_ms.max(evicted_ms.unwrap_or(0));
        } else if name.as_encoded_bytes().starts_with(b"counters_") {
            add(&mut totals.page_faults, "faults", 1);
            add(&mut totals.bytes_in, "page_in", page_size());
            add(&mut totals.bytes_out, "page_out", page_size());
        }
    }
    has_stats.then_some(totals)
}

/// The host's memory counters and settings, by the names that recordings use.
pub fn host_readings() -> Vec<(String, u64)> {
    let mut readings = Readings::new();
    let mut add =
        |name: &str, value: Option<u64>| readings.extend(value.map(|value| (name.into(), value)));
    let vmstat = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    for name in VMSTAT {
        add(name, keyed_number(&vmstat, name));
    }
    let zones = vmstat.lines().filter(|line| line.starts_with("allocstall"));
    add("allocstall", zones.map(|line| line.split_once(' ')?.1.parse::<u64>().ok()).sum());
    for name in SYSCTLS {
        add(name, read_value(format!("/proc/sys/{}", name.replace('.', "/"))));
    }
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    add("mem_total_kb", keyed_number(&meminfo, "MemTotal"));
    add("mem_available_kb", keyed_number(&meminfo, "MemAvailable"));
    add("swap_total_kb", keyed_number(&meminfo, "SwapTotal"));
    let huge_pages = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    add("thp_always", huge_pages.ok().map(|mode| mode.contains("[always]").into()));
    let nodes = fs::read_to_string("/sys/devices/system/node/online");
    add("numa_multi_node", nodes.ok().map(|list| list.contains([',', '-']).into()));
    readings
}

fn read_lossy(path: String) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

impl Probe for Procfs {
    fn process(&self, pid: Pid) -> Presence {
        if !self.has_host_pids {
            return Presence::Unknown;
        }
        match (process_status(pid), self.is_listed(pid)) {
            (Some(status), _) if !status.running => Presence::Exited,
            // From Linux 7.2 an event carries the pid inside its own container.
            (Some(_), Some(false)) => Presence::Unknown,
            (Some(status), _) => Presence::Running(status.name),
            // `hidepid` hides a process from `/proc`, but not from a signal.
            (None, _) if exists(pid) => Presence::Unknown,
            (None, Some(true)) => Presence::Exited,
            (None, _) => Presence::Absent,
        }
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        let status = self.has_host_pids.then(|| read_lossy(format!("/proc/{thread}/status")))??;
        Pid::new(keyed_number(&status, "Tgid")?.try_into().ok()?)
    }

    fn host_readings(&self, gpus: &[Gpu]) -> Readings {
        let vram_percent = |gpu: &Gpu| {
            let device =
                topology::sysfs_root(&self.sysfs)?.join(format!("bus/pci/devices/{}", gpu.pci));
            let used: u64 = read_value(device.join("mem_info_vram_used"))?;
            used.saturating_mul(100).checked_div(read_value(device.join("mem_info_vram_total"))?)
        };
        let fullest = gpus.iter().filter(|gpu| gpu.partition == 0).filter_map(vram_percent).max();
        let mut readings = host_readings();
        readings.extend(fullest.map(|percent| ("vram_used_percent".into(), percent)));
        readings
    }

    fn process_readings(&self, pid: Pid) -> Readings {
        let mut readings = Readings::new();
        let status = read_lossy(format!("/proc/{pid}/status")).unwrap_or_default();
        readings.extend(keyed_number(&status, "VmSwap").map(|kb| ("swapped_kb".into(), kb)));
        // A child that still has its parent's name was forked and has not executed anything.
        let name = |pid: Pid| process_status(pid).map(|status| status.name);
        let own_name = name(pid);
        let forked = children_of(pid).into_iter().filter(|&child| name(child) == own_name).count();
        readings.push(("forked_children".into(), forked as u64));
        if let Some(maps) = read_lossy(format!("/proc/{pid}/maps")) {
            let is_model = |line: &&str| MODEL_FILES.iter().any(|ending| line.ends_with(ending));
            readings.push(("model_mappings".into(), maps.lines().filter(is_model).count() as u64));
            let trims = maps.contains("/libjemalloc") || maps.contains("/libtcmalloc");
            readings.push(("trimming_allocator".into(), trims.into()));
        }
        readings
    }

    fn totals(&self) -> Vec<(Pid, Totals)> {
        process_totals(&self.sysfs)
    }
}

fn exists(pid: Pid) -> bool {
    i32::try_from(pid.get()).is_ok_and(|pid| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None)
            != Err(nix::errno::Errno::ESRCH)
    })
}
