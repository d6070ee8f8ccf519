//! The counters that clues are made of.

use std::fs;
use std::path::{Path, PathBuf};

use crate::event::cause::clue;
use crate::event::units::{BootTime, Pid};
use crate::host::process::children_of;
use crate::host::{cgroup, locked};
use crate::sys::files::{keyed_number, read_lossy, read_value};

/// The host's clues for a whole window and for its part up to the last eviction, each with the
/// counters in `/proc/vmstat` that it sums.
const VMSTAT: [([Option<&str>; 2], &[&str]); 6] = [
    ([Some(clue::COMPACTED), Some(clue::COMPACTING)], &["compact_isolated"]),
    // On Linux 7.3 `pgscan_direct` also counts reclaim for a control group. These never do.
    (
        [Some(clue::SCANNED), Some(clue::SCANNING)],
        &["pgscan_kswapd", "allocstall_normal", "allocstall_movable", "allocstall_dma32"],
    ),
    ([Some(clue::REFAULTED), None], &["workingset_refault_anon", "workingset_refault_file"]),
    ([Some(clue::NUMA_MARKED), None], &["numa_pte_updates"]),
    ([None, Some(clue::COLLAPSING)], &["thp_collapse_alloc"]),
    ([Some(clue::WRITTEN), None], &["nr_written"]),
];

#[derive(Debug, Clone, Copy)]
pub(super) struct HostCounters {
    pub(super) time: BootTime,
    counters: [u64; VMSTAT.len()],
    /// Merged pages that were written to, as a restore does.
    pub(super) unmerged: u64,
    /// While this stays the same, no child has been born.
    last_pid: Option<u32>,
}

impl HostCounters {
    pub(super) fn read() -> Self {
        let time = BootTime::now();
        let vmstat = fs::read_to_string("/proc/vmstat").unwrap_or_default();
        let sum =
            |names: &[&str]| names.iter().filter_map(|name| keyed_number(&vmstat, name)).sum();
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let last_pid = load.split_ascii_whitespace().next_back().and_then(|pid| pid.parse().ok());
        Self {
            time,
            counters: VMSTAT.map(|(_, names)| sum(names)),
            unmerged: sum(&["cow_ksm"]),
            last_pid,
        }
    }

    /// The clues of a window that ends with this reading.
    pub(super) fn since(&self, start: &Self, at_last_eviction: &Self) -> Vec<(&'static str, u64)> {
        let mut clues = Vec::new();
        for (place, (names, _)) in VMSTAT.iter().enumerate() {
            let growth = [self, at_last_eviction]
                .map(|end| end.counters[place].saturating_sub(start.counters[place]));
            clues.extend(
                names.iter().zip(growth).filter_map(|(name, growth)| Some(((*name)?, growth))),
            );
        }
        clues
    }

    fn has_ever(&self, name: &str) -> bool {
        VMSTAT
            .iter()
            .zip(self.counters)
            .any(|((names, _), count)| names[0] == Some(name) && count > 0)
    }
}

/// What a restore can undo within milliseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    pub(super) mapped_kb: u64,
    /// How much of that is private and writable.
    pub(super) writable_kb: u64,
    /// Its anonymous memory, in RAM or in swap.
    pub(super) held_kb: u64,
    pub(super) swapped_kb: u64,
    /// How often its first thread has left a CPU.
    pub(super) switches: u64,
}

impl Sizes {
    /// `None` once the process has let go of its memory.
    pub(super) fn read(pid: Pid) -> Option<Self> {
        let status = read_lossy(format!("/proc/{pid}/status"))?;
        let number = |key| keyed_number(&status, key);
        let swapped_kb = number("VmSwap")?;
        Some(Self {
            mapped_kb: number("VmSize")?,
            writable_kb: number("VmData")?,
            held_kb: number("RssAnon")?.saturating_add(swapped_kb),
            swapped_kb,
            switches: number("voluntary_ctxt_switches")?
                .saturating_add(number("nonvoluntary_ctxt_switches")?),
        })
    }
}

#[derive(Debug, Clone)]
pub(super) struct ProcessCounters {
    pub(super) sizes: Sizes,
    pub(super) faults: u64,
    /// The faults of the children that it has waited for.
    pub(super) childrens_faults: u64,
    pub(super) children: Vec<Pid>,
    pub(super) numa_scans: u64,
    /// Its merged pages. `ksm_stat` would tell more, but takes its memory lock.
    pub(super) merged: u64,
    pub(super) limit_hits: u64,
}

impl ProcessCounters {
    pub(super) fn read(
        pid: Pid,
        limits: &[PathBuf],
        host: &HostCounters,
        before: Option<(&HostCounters, &Self)>,
    ) -> Option<Self> {
        let file = |name: &str| read_lossy(format!("/proc/{pid}/{name}"));
        let stat = locked::read(pid, "stat").ok()??;
        let stat = String::from_utf8_lossy(&stat);
        // After the name, the faults are the eighth field and those of the children the ninth.
        let mut faults = stat.rsplit_once(')')?.1.split_ascii_whitespace().skip(7).map(str::parse);
        let scans =
            host.has_ever(clue::NUMA_MARKED).then(|| file("sched")).flatten().and_then(|sched| {
                let line = sched.lines().find(|line| line.starts_with("mm->numa_scan_seq"))?;
                line.rsplit(' ').next()?.parse().ok()
            });
        let (own_faults, childrens_faults) = (faults.next()?.ok()?, faults.next()?.ok()?);
        let same_children = before.filter(|(then, job)| {
            then.last_pid.is_some()
                && then.last_pid == host.last_pid
                && job.childrens_faults == childrens_faults
        });
        Some(Self {
            faults: own_faults,
            childrens_faults,
            children: same_children
                .map_or_else(|| children_of(pid), |(_, job)| job.children.clone()),
            numa_scans: scans.unwrap_or(0),
            merged: read_value(format!("/proc/{pid}/ksm_merging_pages")).unwrap_or(0),
            limit_hits: limits
                .iter()
                .filter_map(|file| limit_hits(file))
                .fold(0, u64::saturating_add),
            sizes: Sizes::read(pid)?,
        })
    }
}

/// The files that count how often the process's control group, or one above it, was at its limit.
pub(super) fn limit_files(pid: Pid) -> Vec<PathBuf> {
    let Some(group) = cgroup::memory_path(pid) else { return Vec::new() };
    let places =
        [("/sys/fs/cgroup", "memory.events.local"), ("/sys/fs/cgroup/memory", "memory.failcnt")];
    let files = Path::new(group.trim_start_matches('/'))
        .ancestors()
        .flat_map(|group| places.map(|(root, file)| Path::new(root).join(group).join(file)));
    files.filter(|file| file.exists()).collect()
}

fn limit_hits(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let of_version_2 = || keyed_number(&text, "high")?.checked_add(keyed_number(&text, "max")?);
    text.trim().parse().ok().or_else(of_version_2)
}

/// Whether it has a shared, writable mapping of something that can be written to a disk.
pub(super) fn maps_a_file_for_writing(pid: Pid) -> bool {
    let maps = locked::mappings(pid).unwrap_or_default();
    let paths = maps
        .lines()
        .filter(|line| line.contains(" rw-s "))
        .filter_map(|line| line.split_once(" /"));
    paths
        .map(|(_, path)| path)
        .any(|path| !["dev/", "memfd:", "SYSV", "sys/"].iter().any(|start| path.starts_with(start)))
}
