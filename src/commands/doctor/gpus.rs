//! Which kinds of event each GPU can send here, and why it cannot send the others.

use std::collections::BTreeMap;

use kfd_events::render::Count;
use kfd_events::{
    Coverage, Error, EventMask, Gap, GapSubject, Gpu, PciAddress, SkippedNode, Topology,
};

use super::check::Check;
use kfd_events::internal::gpu_gaps;

/// The words for each group of kinds, and one kind that stands for the group.
const GROUPS: [(&str, EventMask); 8] = [
    ("evictions", EventMask::QUEUE_EVICTION),
    ("migrations", EventMask::MIGRATE_START),
    ("page faults", EventMask::PAGE_FAULT_START),
    ("unmaps", EventMask::UNMAP_FROM_GPU),
    ("VM faults", EventMask::VM_FAULT),
    ("resets", EventMask::GPU_PRE_RESET),
    ("throttling", EventMask::THERMAL_THROTTLE),
    ("process starts and ends", EventMask::PROCESS_START),
];

fn names(events: EventMask) -> String {
    let present = GROUPS.iter().filter(|(_, group)| events.contains(*group));
    present.map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

fn kinds_of(gap: &Gap) -> EventMask {
    if let GapSubject::Events(events) = gap.subject { events } else { EventMask::empty() }
}

fn gap_check(whose: &str, gap: &Gap) -> Check {
    let verb = if gap.certain { "cannot" } else { "may not" };
    let summary = format!("{whose} {verb} send {}: {}", names(kinds_of(gap)), gap.problem());
    Check::from_gap("gpu_events", summary, gap)
}

/// Prefers the subscription's gaps, which also take the driver and the other partitions into account.
fn gaps_of(gpu: &Gpu, coverage: Option<&Coverage>) -> Vec<Gap> {
    match coverage.filter(|coverage| coverage.gpus.contains(gpu)) {
        Some(coverage) => {
            coverage.gaps.iter().filter(|gap| gap.gpus.contains(&gpu.id)).cloned().collect()
        }
        None => gpu_gaps(gpu, None, true),
    }
}

pub(super) fn checks(
    topology: &Result<Topology, Error>,
    coverage: Option<&Coverage>,
) -> Vec<Check> {
    let topology = match topology {
        Ok(topology) => topology,
        Err(error) => return vec![Check::from_error("topology", error)],
    };
    let mut devices: BTreeMap<PciAddress, Vec<&Gpu>> = BTreeMap::new();
    topology.gpus.iter().for_each(|gpu| devices.entry(gpu.pci).or_default().push(gpu));
    let mut checks = vec![match devices.len() as u64 {
        0 => Check::problem(
            "topology",
            "the driver lists no GPU that can be read",
            "look for amdgpu errors in `dmesg`; in a container, pass /dev/dri in",
        ),
        count => Check::fine(
            "topology",
            format!(
                "the driver lists {} on {}",
                Count(topology.gpus.len() as u64, "GPU"),
                Count(count, "device")
            ),
        ),
    }];
    let skipped = topology.skipped.iter().map(SkippedNode::gap);
    let refused = coverage
        .iter()
        .flat_map(|coverage| &coverage.gaps)
        .filter(|gap| gap.subject == GapSubject::Gpu && !gap.gpus.is_empty());
    for gap in skipped.chain(refused.cloned()) {
        checks.push(Check::from_gap("gpu_access", gap.problem(), &gap));
    }

    let driver_gaps = coverage
        .and_then(|coverage| coverage.driver)
        .map(|version| version.gaps())
        .unwrap_or_default();
    checks.extend(driver_gaps.iter().map(|gap| gap_check("this driver", gap)));
    for (pci, partitions) in devices {
        let first = partitions[0];
        let gfx = first.gfx.as_deref().unwrap_or("unknown architecture");
        let shape = if partitions.len() > 1 {
            format!(", {} partitions", partitions.len())
        } else {
            String::new()
        };
        let (whose, gaps) = (format!("GPU {pci}"), gaps_of(first, coverage));
        let missing: EventMask = gaps.iter().chain(&driver_gaps).map(kinds_of).collect();
        checks.push(Check::fine(
            "gpu_events",
            format!("{whose} ({gfx}{shape}) can send {}", names(missing.complement())),
        ));
        checks.extend(gaps.iter().map(|gap| gap_check(&whose, gap)));
    }
    checks
}
