//! Made-up sysfs trees.

use std::fs;
use std::path::Path;

use kfd_events::{Error, EventMask, GapSubject, GpuSelector, Topology};

fn node(sysfs: &Path, number: u32, id: u32, properties: &str) {
    let folder = sysfs.join(format!("topology/nodes/{number}"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("gpu_id"), format!("{id}\n")).unwrap();
    fs::write(folder.join("properties"), properties.replace(", ", "\n")).unwrap();
}

#[test]
fn partitions_share_a_device_and_nodes_sort_as_numbers() {
    let sysfs = tempfile::tempdir().unwrap();
    node(sysfs.path(), 0, 0, "location_id 0");
    for n in 0..32 {
        let location = ((0x0a + n / 4 % 4) << 8) + n % 4;
        let properties = format!(
            "location_id {location}, domain {}, gfx_target_version 90402, unique_id 18446744073709551615",
            n / 16
        );
        node(sysfs.path(), n + 1, 1000 + n, &properties);
    }
    let topology = Topology::read_from(sysfs.path()).unwrap();
    assert!(
        topology
            .gpus
            .iter()
            .map(|gpu| (gpu.index as u32, gpu.node, gpu.id.get()))
            .eq((0..32).map(|n| (n, n + 1, 1000 + n)))
    );
    let gpu = &topology.gpus[22];
    assert_eq!(
        (gpu.pci.to_string(), gpu.partition, gpu.unique_id),
        ("0001:0b:00.0".into(), 2, Some(u64::MAX))
    );

    let picked = |text: &str| {
        topology
            .select(&[text.parse().unwrap()])
            .unwrap()
            .iter()
            .map(|gpu| gpu.index)
            .collect::<Vec<_>>()
    };
    assert_eq!(picked("0001:0B:00.0"), [20, 21, 22, 23]);
    assert_eq!(picked("0b:00.3"), [7]);
    assert_eq!([picked("5"), picked("id:1005"), picked("0x3ed")], [[5], [5], [5]]);
    assert!(matches!(topology.select(&[GpuSelector::Index(32)]), Err(Error::UnknownGpu { .. })));
}

#[test]
fn a_node_that_cannot_be_read_is_named_and_the_rest_are_found() {
    let sysfs = tempfile::tempdir().unwrap();
    fs::create_dir_all(sysfs.path().join("topology/nodes/1")).unwrap();
    node(sysfs.path(), 2, 7, "domain 0");
    node(sysfs.path(), 3, 8, "location_id 1281, gfx_target_version 90010, unique_id 0");
    let topology = Topology::read_from(sysfs.path()).unwrap();
    assert_eq!(topology.skipped.iter().map(|node| node.node).collect::<Vec<_>>(), [1, 2]);
    let [gpu] = &topology.gpus[..] else { panic!("{topology:?}") };
    assert_eq!((gpu.pci.to_string(), gpu.partition), ("0000:05:00.1".into(), 0));
    assert_eq!((gpu.gfx.as_deref(), gpu.unique_id), (Some("gfx90a"), None));
}

#[test]
fn a_gpu_says_which_kinds_it_cannot_send() {
    let root = tempfile::tempdir().unwrap();
    let sysfs = root.path().join("class/kfd/kfd");
    node(&sysfs, 1, 1, "location_id 256, gfx_target_version 90402, capability 134217728");
    node(&sysfs, 2, 2, "location_id 512, gfx_target_version 100300, capability 0");
    node(&sysfs, 3, 3, "location_id 768, gfx_target_version 90402");
    let device = root.path().join("bus/pci/devices/0000:03:00.0");
    fs::create_dir_all(&device).unwrap();
    fs::write(
        device.join("thermal_throttling_logging"),
        "0000:03:00.0: thermal throttling logging disabled\n",
    )
    .unwrap();

    let gpus = Topology::read_from(&sysfs).unwrap().gpus;
    let gaps = |index: usize| {
        gpus[index].gaps().iter().map(|gap| (gap.subject, gap.certain)).collect::<Vec<_>>()
    };
    let events = GapSubject::Events;
    assert_eq!(gaps(0), []);
    assert_eq!(
        gaps(1),
        [
            (events(EventMask::MEMORY), true),
            (events(EventMask::VM_FAULT), false),
            (events(EventMask::POWER), true)
        ]
    );
    assert_eq!(gaps(2), [(events(EventMask::POWER), true)]);
}
