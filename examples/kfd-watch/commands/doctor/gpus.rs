//! Which kinds each GPU can send here, and why not the others.

use std::collections::BTreeMap;

use kfd_events::for_kfd_watch::Count;
use kfd_events::{Coverage, Error, EventMask, Gap, GapSubject, Gpu, PciAddress, Topology};

use super::{Check, cause_and_remedy};

const GROUPS: [(&str, EventMask); 6] = [
    ("evictions", EventMask::QUEUES),
    ("migrations and page faults", EventMask::MEMORY),
    ("VM faults", EventMask::VM_FAULT),
    ("resets", EventMask::GPU_PRE_RESET),
    ("throttling", EventMask::POWER),
    ("process starts and ends", EventMask::PROCESS),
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
    let (cause, remedy) = cause_and_remedy(&gap.reason, "; ");
    Check::warning(
        "gpu_events",
        format!("{whose} {verb} send {}: {cause}", names(kinds_of(gap))),
        remedy,
    )
}

pub(super) fn checks(
    topology: &Result<Topology, Error>,
    coverage: Option<&Coverage>,
) -> Vec<Check> {
    let topology = match topology {
        Ok(topology) => topology,
        Err(error) => {
            let (cause, remedy) = cause_and_remedy(error, ": ");
            return vec![Check::problem("topology", cause, remedy)];
        }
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
    for node in &topology.skipped {
        let fix = match node.forbidden {
            true => {
                "allow its /dev/dri/renderD* node in the device cgroup, if this job is meant to have it"
            }
            false => "run this again; if it stays, look for amdgpu errors in `dmesg`",
        };
        checks.push(Check::warning("gpu_access", cause_and_remedy(node, "; ").0, fix));
    }
    let refused = coverage
        .iter()
        .flat_map(|coverage| &coverage.gaps)
        .filter(|gap| gap.subject == GapSubject::Gpu && !gap.gpus.is_empty());
    checks.extend(
        refused
            .map(|gap| cause_and_remedy(&gap.reason, ": "))
            .map(|(cause, fix)| Check::warning("gpu_access", cause, fix)),
    );

    let drivers = coverage
        .and_then(|coverage| coverage.driver)
        .map(|version| version.gaps())
        .unwrap_or_default();
    checks.extend(drivers.iter().map(|gap| gap_check("this driver", gap)));
    for (pci, partitions) in devices {
        let first = partitions[0];
        let gfx = first.gfx.as_deref().unwrap_or("unknown architecture");
        let shape = if partitions.len() > 1 {
            format!(", {} partitions", partitions.len())
        } else {
            String::new()
        };
        let (whose, gaps) = (format!("GPU {pci}"), first.gaps());
        let missing: EventMask = gaps.iter().chain(&drivers).map(kinds_of).collect();
        checks.push(Check::fine(
            "gpu_events",
            format!("{whose} ({gfx}{shape}) can send {}", names(missing.complement())),
        ));
        checks.extend(gaps.iter().map(|gap| gap_check(&whose, gap)));
    }
    checks
}
