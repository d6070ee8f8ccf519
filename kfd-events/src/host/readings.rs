//! The readings of the host and of a process that findings rest on.

use std::fs;
use std::path::Path;

use super::{cgroup, locked};
use crate::event::gpu::Gpu;
use crate::event::units::Pid;
use crate::sys::files::{keyed_number, read_lossy, read_value};
use crate::topology;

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
const SYSCTLS: &[&str] = &[
    "vm.compaction_proactiveness",
    "vm.compact_unevictable_allowed",
    "vm.watermark_boost_factor",
    "kernel.numa_balancing",
];
const MODEL_FILES: &[&str] = &[".safetensors", ".gguf", ".ggml", ".pt", ".pth", ".ckpt", ".onnx"];

pub(crate) type Readings = Vec<(String, u64)>;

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
    add("ksm_run", read_value("/sys/kernel/mm/ksm/run"));
    add("amdgpu.cwsr_enable", read_value("/sys/module/amdgpu/parameters/cwsr_enable"));
    let nodes = fs::read_to_string("/sys/devices/system/node/online");
    add("numa_multi_node", nodes.ok().map(|list| list.contains([',', '-']).into()));
    readings
}

/// The same, with how full the fullest of these GPUs is, and how much host memory (GTT) they use.
/// Both are percentages of a GPU's VRAM.
pub(super) fn host_and_gpu_readings(sysfs: &Path, gpus: &[Gpu]) -> Readings {
    let percent = |gpu: &Gpu, file: &str| {
        let device = topology::sysfs_root(sysfs)?.join(format!("bus/pci/devices/{}", gpu.pci));
        let used: u64 = read_value(device.join(file))?;
        used.saturating_mul(100).checked_div(read_value(device.join("mem_info_vram_total"))?)
    };
    let devices = || gpus.iter().filter(|gpu| gpu.partition == 0);
    let fullest = devices().filter_map(|gpu| percent(gpu, "mem_info_vram_used")).max();
    let gtt =
        devices().filter_map(|gpu| percent(gpu, "mem_info_gtt_used")).reduce(u64::saturating_add);
    let mut readings = host_readings();
    readings.extend(fullest.map(|percent| ("vram_used_percent".into(), percent)));
    readings.extend(gtt.map(|percent| ("gtt_percent_of_vram".into(), percent)));
    readings
}

pub(super) fn process_readings(pid: Pid) -> Readings {
    let mut readings = Readings::new();
    let status = read_lossy(format!("/proc/{pid}/status")).unwrap_or_default();
    readings.extend(keyed_number(&status, "VmSwap").map(|kb| ("swapped_kb".into(), kb)));
    readings.extend(cgroup::limit_hits(pid).map(|hits| ("limit_hits".into(), hits)));
    let merged = read_value(format!("/proc/{pid}/ksm_merging_pages"));
    readings.extend(merged.map(|pages| ("merged".into(), pages)));
    if let Some(maps) = locked::mappings(pid) {
        let is_model = |line: &&str| MODEL_FILES.iter().any(|ending| line.ends_with(ending));
        readings.push(("model_mappings".into(), maps.lines().filter(is_model).count() as u64));
        readings.push(("written".into(), maps.lines().any(is_written_to_disk).into()));
        let trims = maps.contains("/libjemalloc") || maps.contains("/libtcmalloc");
        readings.push(("trimming_allocator".into(), trims.into()));
    }
    readings
}

/// Whether a line of `maps` is a shared, writable mapping of something that can be on a disk.
fn is_written_to_disk(mapping: &str) -> bool {
    let is_in_memory =
        |path: &str| ["dev/", "memfd:", "SYSV", "sys/"].iter().any(|start| path.starts_with(start));
    mapping.contains(" rw-s ")
        && mapping.split_once(" /").is_some_and(|(_, path)| !is_in_memory(path))
}
