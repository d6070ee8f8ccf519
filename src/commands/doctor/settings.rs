//! Host settings that invite stalls.

use std::collections::HashMap;

use kfd_events::Gpu;
use kfd_events::render::Bytes;

use super::check::Check;

#[derive(Debug, Default)]
pub(super) struct Host {
    readings: HashMap<String, u64>,
    architectures: Vec<String>,
}

impl Host {
    pub(super) fn read(readings: Vec<(String, u64)>, gpus: &[Gpu]) -> Self {
        Self {
            readings: readings.into_iter().collect(),
            architectures: gpus.iter().filter_map(|gpu| gpu.gfx.clone()).collect(),
        }
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.readings.get(name).copied()
    }

    fn is_short_of_memory(&self) -> bool {
        self.get("mem_available_kb")
            .zip(self.get("mem_total_kb"))
            .is_some_and(|(free, total)| free < total / 10)
    }
}

pub(super) fn checks(host: &Host) -> Vec<Check> {
    [memory, compaction, numa_balancing, huge_pages, swap]
        .iter()
        .filter_map(|check| check(host))
        .collect()
}

fn memory(host: &Host) -> Option<Check> {
    let [free, total] = ["mem_available_kb", "mem_total_kb"]
        .map(|name| host.get(name).map(|kb| Bytes(kb.saturating_mul(1024))));
    let summary = format!("{} of {} of RAM is available", free?, total?);
    Some(Check::warning_if(
        host.is_short_of_memory(),
        "memory",
        summary,
        "free some: reclaim and compaction evict GPU jobs",
    ))
}

fn compaction(host: &Host) -> Option<Check> {
    let (proactiveness, boost) =
        (host.get("vm.compaction_proactiveness")?, host.get("vm.watermark_boost_factor")?);
    // The defaults are known to have caused stalls only when RAM was nearly full, and on gfx1151.
    let is_exposed =
        host.is_short_of_memory() || host.architectures.iter().any(|gfx| gfx == "gfx1151");
    Some(Check::warning_if(
        (proactiveness > 0 || boost > 0) && is_exposed,
        "compaction",
        format!(
            "background compaction: vm.compaction_proactiveness is {proactiveness}, vm.watermark_boost_factor is {boost}"
        ),
        "if a report names compaction: sysctl vm.compaction_proactiveness=0 vm.watermark_boost_factor=0",
    ))
}

fn numa_balancing(host: &Host) -> Option<Check> {
    let (setting, has_nodes) =
        (host.get("kernel.numa_balancing")?, host.get("numa_multi_node") == Some(1));
    let summary = format!(
        "kernel.numa_balancing is {setting}, with {}",
        if has_nodes { "several NUMA nodes" } else { "one NUMA node" }
    );
    Some(Check::warning_if(
        setting != 0 && has_nodes,
        "numa_balancing",
        summary,
        "sysctl kernel.numa_balancing=0, as AMD advises",
    ))
}

fn huge_pages(host: &Host) -> Option<Check> {
    let summary = match host.get("thp_always")? {
        0 => "transparent huge pages are not forced on",
        _ => "transparent huge pages are always on; a report will say if collapsing them matters",
    };
    Some(Check::fine("huge_pages", summary))
}

fn swap(host: &Host) -> Option<Check> {
    let size = host.get("swap_total_kb")?;
    let summary = if size == 0 {
        "there is no swap".into()
    } else {
        format!("there is {} of swap", Bytes(size.saturating_mul(1024)))
    };
    let fix = "keep GPU jobs out of swap (MemorySwapMax=0): a swapped-out job can stay evicted";
    Some(Check::warning_if(size > 0 && host.is_short_of_memory(), "swap", summary, fix))
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    fn warnings(changes: &[(&str, u64)], edit: impl FnOnce(&mut Host)) -> Vec<&'static str> {
        let calm = [
            ("mem_total_kb", 1000),
            ("mem_available_kb", 500),
            ("swap_total_kb", 100),
            ("vm.compaction_proactiveness", 20),
            ("vm.watermark_boost_factor", 15_000),
            ("kernel.numa_balancing", 1),
            ("numa_multi_node", 0),
        ];
        let readings =
            calm.iter().chain(changes).map(|&(name, value)| (name.into(), value)).collect();
        let mut host = Host { readings, ..Host::default() };
        edit(&mut host);
        checks(&host)
            .iter()
            .filter(|check| check.status != Status::Fine)
            .map(|check| check.id)
            .collect()
    }

    #[test]
    fn a_setting_warns_only_where_it_can_hurt() {
        assert_eq!(warnings(&[], |_| {}), [""; 0]);
        assert_eq!(warnings(&[("numa_multi_node", 1)], |_| {}), ["numa_balancing"]);
        assert_eq!(warnings(&[("mem_available_kb", 50)], |_| {}), ["memory", "compaction", "swap"]);
        assert_eq!(warnings(&[], |host| host.architectures.push("gfx1151".into())), ["compaction"]);
    }
}
