//! Tests against a real GPU and ROCm: `cargo test --test rocm -- --ignored`.
//!
//! They need `rocminfo`, `hipcc` and access to `/dev/kfd`, but not root. The migration test also
//! needs a GPU with VRAM, and a kernel with `CONFIG_HSA_AMD_SVM`. A test fails
//! where the host lacks what it needs.

mod rocminfo;
mod workload;

use std::process::Command;

use kfd_events::{
    AddressRange, Detail, Event, EventMask, EvictionTrigger, GapSubject, Gpu, MigrationTrigger,
    Outcome, Subscription, Topology, Xnack,
};

#[test]
#[ignore = "needs an AMD GPU and ROCm"]
fn the_topology_agrees_with_rocminfo() {
    let topology = topology();
    let as_agent = |gpu: &Gpu| {
        // The runtime does not count the nodes that a device cgroup hides.
        let hidden = topology.skipped.iter().filter(|node| node.forbidden && node.node < gpu.node);
        rocminfo::Agent {
            node: gpu.node - hidden.count() as u32,
            gfx: gpu.gfx.clone().expect("the driver names the architecture"),
            bdfid: bdfid(gpu),
        }
    };
    let ours: Vec<_> = topology.gpus.iter().map(as_agent).collect();
    assert_eq!(ours, rocminfo::gpus(), "the topology (left) differs from rocminfo (right)");
}

#[test]
#[ignore = "needs an AMD GPU and ROCm"]
fn xnack_is_on_exactly_where_the_topology_says() {
    let expected = match topology().xnack() {
        Xnack::Unavailable => [false, false],
        Xnack::OnRequest => [false, true],
        Xnack::OnByDefault => [true, true],
        _ => panic!("the XNACK rules of these GPUs are not known: {:?}", topology().gpus),
    };
    let found = [None, Some("1")].map(rocminfo::has_xnack);
    assert_eq!(found, expected, "rocminfo (left), with HSA_XNACK unset and 1, differs");
}

#[test]
#[ignore = "needs an AMD GPU and ROCm"]
fn every_gpu_accepts_a_subscription() {
    let gpus = topology().gpus;
    let subscription = Subscription::builder().events(EventMask::all()).subscribe();
    let coverage = subscription.unwrap_or_else(|error| panic!("{error}")).coverage();
    for gap in &coverage.gaps {
        assert_ne!(gap.subject, GapSubject::Gpu, "{gap}");
    }
    assert_eq!(coverage.gpus, gpus);
}

#[test]
#[ignore = "needs an AMD GPU and ROCm"]
fn prefetches_migrate_the_whole_buffer_both_ways() {
    // With XNACK off, a second GPU that XGMI does not link would keep the buffer on the host.
    let only_gpu = gpu_that_migrates().index.to_string();
    let environment = [("ROCR_VISIBLE_DEVICES", &*only_gpu)];
    let run = workload::run("migrate", &environment, EventMask::MIGRATE_END);
    let (mut there, mut back) = (Vec::new(), Vec::new());
    for event in &run.events {
        if let Detail::MigrateEnd { migration, outcome, .. } = event.detail
            && migration.trigger == MigrationTrigger::Prefetch
            // The runtime prefetches memory of its own for each queue that it makes.
            && migration.range.start < run.buffer.end()
            && run.buffer.start < migration.range.end()
        {
            assert!(!matches!(outcome, Outcome::Failed(_)), "{event}");
            if migration.is_to_gpu() { &mut there } else { &mut back }.push(migration.range);
        }
    }
    assert_eq!(merged(there), [run.buffer], "what moved to the GPU (left) is not the buffer");
    assert_eq!(merged(back), [run.buffer], "what moved to the host (left) is not the buffer");
}

#[test]
#[ignore = "needs an AMD GPU and ROCm"]
fn invalidating_a_pinned_buffer_evicts_and_restores_the_queues() {
    // With XNACK on, the driver may unmap the pages and leave the queues running.
    let events = workload::run("evict", &[("HSA_XNACK", "0")], EventMask::QUEUES).events;
    // The runtime pins through either interface, depending on its version and the kernel.
    let is_invalidation = |event: &&Event| {
        use EvictionTrigger::{Svm, Userptr};
        matches!(event.detail, Detail::QueueEviction { trigger: Svm | Userptr, .. })
    };
    let Some(eviction) = events.iter().find(is_invalidation) else {
        panic!("no eviction followed the invalidation: {events:#?}");
    };
    let undoes_it = |event: &Event| {
        matches!(event.detail, Detail::QueueRestore { rescheduled: false, .. })
            && event.gpu == eviction.gpu
            && event.time >= eviction.time
    };
    assert!(events.iter().any(undoes_it), "no restore followed the eviction: {events:#?}");
}

fn topology() -> Topology {
    let topology =
        Topology::read().unwrap_or_else(|error| panic!("this test needs an AMD GPU: {error}"));
    assert!(!topology.gpus.is_empty(), "this test needs an AMD GPU, but found {topology:?}");
    topology
}

/// The first GPU for which the coverage has no doubt that it migrates pages. Most APUs do not.
fn gpu_that_migrates() -> Gpu {
    let subscription = Subscription::builder().events(EventMask::MIGRATE_END).subscribe();
    let coverage = subscription.unwrap_or_else(|error| panic!("{error}")).coverage();
    let has_gap = |gpu: &Gpu| coverage.gaps.iter().any(|gap| gap.gpus.contains(&gpu.id));
    let gpu = coverage.gpus.iter().find(|gpu| !has_gap(gpu)).cloned();
    gpu.unwrap_or_else(|| panic!("this test needs a GPU that migrates: {:#?}", coverage.gaps))
}

/// Runs `command`, which must succeed.
fn stdout_of(command: &mut Command, advice: &str) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; {advice}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    assert!(output.status.success(), "{command:?}: {}; {advice}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

fn bdfid(gpu: &Gpu) -> u32 {
    let address = gpu.pci.to_string();
    let fields = address.split([':', '.']).map(|hex| u32::from_str_radix(hex, 16));
    let Ok(&[_domain, bus, device, function]) = fields.collect::<Result<Vec<_>, _>>().as_deref()
    else {
        panic!("{address} is not a PCI address");
    };
    bus << 8 | device << 3 | function | u32::from(gpu.partition)
}

/// Joins the ranges that touch or overlap.
fn merged(mut ranges: Vec<AddressRange>) -> Vec<AddressRange> {
    ranges.sort();
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end();
        if touches {
            kept.size = kept.end().max(next.end()) - kept.start;
        }
        touches
    });
    ranges
}
