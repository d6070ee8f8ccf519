//! The driver's list of processes, `proc/` in its sysfs folder. It has the host's pids everywhere.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{SYSFS_MAGIC, statfs};

use super::process::process_status;
use crate::event::units::{GpuId, Pid};
use crate::sys::files::read_value;
use crate::sys::namespaces::has_host_pids;
use crate::sys::page_size;
use crate::sys::release::has_safe_counters;

/// A process in the list. A process that executes a program gets a new entry, with another inode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) pid: Pid,
    pub(crate) inode: u64,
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

pub(super) fn entries(sysfs: &Path) -> Vec<Entry> {
    let entry = |entry: fs::DirEntry| {
        Some(Entry {
            pid: Pid::new(entry.file_name().to_str()?.parse().ok()?)?,
            inode: entry.ino(),
        })
    };
    fs::read_dir(sysfs.join("proc")).into_iter().flatten().flatten().filter_map(entry).collect()
}

/// The GPUs that a process may use. This reads no counter.
pub(super) fn gpus_of(sysfs: &Path, pid: Pid) -> Vec<GpuId> {
    let gpu = |entry: fs::DirEntry| {
        GpuId::new(entry.file_name().to_str()?.strip_prefix("stats_")?.parse().ok()?)
    };
    let entries = fs::read_dir(sysfs.join(format!("proc/{pid}")));
    entries.into_iter().flatten().flatten().filter_map(gpu).collect()
}

/// The totals of the processes that the driver lists under `sysfs`.
///
/// Reading the counters of a process that is exiting, or has just executed a program, can crash some
/// kernels. So this leaves out such processes, and those that `/proc` does not show.
pub fn process_totals(sysfs: &Path) -> Vec<(Pid, Totals)> {
    let (has_host_pids, is_safe) = (has_host_pids(), has_safe_counters());
    let totals = |Entry { pid, .. }| {
        Some((pid, totals_of(sysfs, pid, has_host_pids.then_some(pid), is_safe)?))
    };
    entries(sysfs).into_iter().filter_map(totals).collect()
}

/// The totals of one process, which `/proc` calls `in_proc`, if it is safe to read them.
pub(super) fn totals_of(
    sysfs: &Path,
    pid: Pid,
    in_proc: Option<Pid>,
    has_safe_counters: bool,
) -> Option<Totals> {
    let folder = sysfs.join(format!("proc/{pid}"));
    let is_a_copy = statfs(&folder).ok()?.filesystem_type() != SYSFS_MAGIC;
    // After an `exec` the process runs on while the driver frees its old state, and `/proc` does not
    // show that. The driver destroys the queues first, so an entry that has one is not being freed yet.
    let is_safe = is_a_copy
        || (is_running(in_proc?) && (has_safe_counters || has_queues(sysfs, pid) == Some(true)));
    is_safe.then(|| read_totals(&folder)).flatten()
}

fn is_running(pid: Pid) -> bool {
    process_status(pid).is_some_and(|status| !status.is_exiting)
}

pub(super) fn queue_folder(sysfs: &Path, pid: Pid) -> PathBuf {
    sysfs.join(format!("proc/{pid}/queues"))
}

/// Whether a process has a queue on any GPU. This reads no counter.
pub(super) fn has_queues(sysfs: &Path, pid: Pid) -> Option<bool> {
    Some(fs::read_dir(queue_folder(sysfs, pid)).ok()?.next().is_some())
}

/// What a process's migrations have moved on one GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MovedBytes {
    /// That of the process's [`Entry`].
    pub(super) inode: u64,
    pub(super) to_gpu: u64,
    pub(super) to_system: u64,
}

/// The caller must know that the driver [`has_safe_counters`].
pub(super) fn moved_bytes(sysfs: &Path, pid: Pid, gpu: GpuId) -> Option<MovedBytes> {
    let folder = sysfs.join(format!("proc/{pid}"));
    let bytes = |file: &str| {
        read_value::<u64>(folder.join(format!("counters_{gpu}/{file}")))?.checked_mul(page_size())
    };
    let (to_gpu, to_system) = (bytes("page_in")?, bytes("page_out")?);
    // This comes last, so that counters from a newer entry are never taken for the older one's.
    Some(MovedBytes { inode: fs::metadata(&folder).ok()?.ino(), to_gpu, to_system })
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
