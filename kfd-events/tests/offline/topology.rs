//! Made-up sysfs trees.

use std::fs;
use std::path::Path;

use kfd_events::internal::gpu_gaps;
use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::{Error, EventMask, GapCause, GapSubject, GpuSelector, Topology, Xnack};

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
    let gap = topology.skipped[1].gap();
    assert_eq!((gap.subject, gap.cause), (GapSubject::Gpu, GapCause::UnreadableNode));
    assert_eq!(gap.problem(), "node 2 is skipped: its location_id is missing or not a number");
    assert!(topology.skipped[1].reason.ends_with(gap.remedy().unwrap()));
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
        gpu_gaps(&gpus[index], None, true)
            .iter()
            .map(|gap| (gap.subject, gap.certain))
            .collect::<Vec<_>>()
    };
    let events = GapSubject::Events;
    // The gfx1030 rules out XNACK for a process that has access to the others too.
    let page_faults = (events(EventMask::PAGE_FAULT_START | EventMask::PAGE_FAULT_END), false);
    assert_eq!(gaps(0), [page_faults]);
    assert_eq!(
        gaps(1),
        [
            (events(EventMask::MEMORY), true),
            (events(EventMask::VM_FAULT), false),
            (events(EventMask::POWER), true)
        ]
    );
    assert_eq!(gaps(2), [page_faults, (events(EventMask::POWER), true)]);
}

const NORETRY: &str = "module/amdgpu/parameters/noretry";

/// Reads a host with one device for each entry of `gpus`, on buses 1, 2 and so on. An entry is a
/// `gfx_target_version` and any further properties. `files` are relative to `/sys`.
fn host(gpus: &[&str], files: &[(&str, &str)]) -> Topology {
    let root = tempfile::tempdir().unwrap();
    let sysfs = root.path().join("class/kfd/kfd");
    for (n, gpu) in (1..).zip(gpus) {
        node(&sysfs, n, n, &format!("location_id {}, gfx_target_version {gpu}", n << 8));
    }
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    Topology::read_from(sysfs).unwrap()
}

/// The cause of the first GPU's gap in `kind`, and whether it is certain.
fn gap_in(kind: EventMask, topology: &Topology) -> Option<(GapCause, bool)> {
    let is_about_kind = |subject| matches!(subject, GapSubject::Events(all) if all.contains(kind));
    let gaps = gpu_gaps(&topology.gpus[0], None, true);
    gaps.iter().find(|gap| is_about_kind(gap.subject)).map(|gap| (gap.cause, gap.certain))
}

#[test]
fn xnack_follows_the_architecture_and_noretry() {
    use Xnack::*;
    // The columns are noretry=-1 (the default), 0 and 1.
    for (gpus, expected) in [
        (&["90010", "90402", "90500"][..], [OnRequest, OnByDefault, OnRequest]),
        (&["90000", "90006", "90008"], [Unavailable, OnByDefault, Unavailable]),
        (&["90002", "90012"], [OnByDefault, OnByDefault, Unavailable]),
        (&["80003", "100100", "100300", "110501", "120001"], [Unavailable; 3]),
        (&["90010, device_id 29712"], [Unavailable; 3]),
        (&["120500"], [Unknown, OnByDefault, Unavailable]),
        (&["130000", "0"], [Unknown; 3]),
    ] {
        for gpu in gpus {
            let hosts = ["-1", "0", "1"].map(|value| host(&[gpu], &[(NORETRY, value)]));
            assert_eq!(hosts.each_ref().map(Topology::xnack), expected, "{gpu}");
            let has_gap = hosts.map(|host| gap_in(EventMask::PAGE_FAULT_START, &host).is_some());
            assert_eq!(has_gap, expected.map(|xnack| xnack == Unavailable), "{gpu}");
        }
    }
    assert_eq!(host(&["90008"], &[]).xnack(), Unknown);
}

#[test]
fn without_shared_virtual_memory_there_is_no_xnack_to_ask_for() {
    let host = host(&["90010, capability 0"; 2], &[(NORETRY, "0")]);
    assert_eq!((host.xnack(), host.prefetch_needs_xnack()), (Xnack::Unavailable, false));
    assert_eq!(gap_in(EventMask::PAGE_FAULT_START, &host), Some((GapCause::NoSvm, true)));
}

#[test]
fn one_gpu_without_xnack_rules_it_out_for_the_others() {
    let with = |other| host(&["90402", other], &[(NORETRY, "-1")]);
    for other in ["100306", "120001", "90008"] {
        assert_eq!(with(other).xnack(), Xnack::Unavailable, "{other}");
        let gap = gap_in(EventMask::PAGE_FAULT_START, &with(other));
        assert_eq!(gap, Some((GapCause::XnackBlockedByOtherGpu, false)), "{other}");
    }
    // The driver ignores gfx8, and a gfx90c has retry on.
    assert_eq!([with("80003").xnack(), with("90012").xnack()], [Xnack::OnRequest; 2]);
}

#[test]
fn only_instinct_gpus_that_are_not_virtual_functions_report_throttling() {
    let of = |gpu| gap_in(EventMask::POWER, &host(&[gpu], &[]));
    for gpu in ["90008", "90010", "90402, device_id 29857", "90500, device_id 30115", "120500"] {
        assert_eq!(of(gpu), None, "{gpu}");
    }
    // 0x7410, 0x74b5 and 0x75b3 are the virtual functions of MI210, MI300X and MI355X.
    for gpu in ["90010, device_id 29712", "90402, device_id 29877", "90500, device_id 30131"] {
        assert_eq!(of(gpu), Some((GapCause::VirtualFunction, true)), "{gpu}");
    }
    for gpu in ["90006", "110000", "120000", "120001"] {
        assert_eq!(of(gpu), Some((GapCause::Architecture, true)), "{gpu}");
    }
    assert_eq!(of("130000"), Some((GapCause::Architecture, false)));
}

#[test]
fn apus_are_known_by_architecture_and_mi300a_by_its_pci_id() {
    let of = |gpu| gap_in(EventMask::MIGRATE_START, &host(&[gpu], &[])).map(|gap| gap.0);
    for gpu in ["110501", "110504", "110700", "110701", "90402, device_id 29856"] {
        assert_eq!(of(gpu), Some(GapCause::NoVram), "{gpu}");
    }
    assert_eq!([of("110000"), of("90402, device_id 29857")], [None; 2]);
}

#[test]
fn a_prefetch_needs_xnack_unless_xgmi_links_every_gpu() {
    let of = |gpus: &[&str]| host(gpus, &[]).prefetch_needs_xnack();
    let [alone, hive, other_hive] = ["90010, hive_id 0", "90010, hive_id 7", "90010, hive_id 8"];
    assert_eq!([of(&[alone]), of(&[hive, hive, hive])], [false; 2]);
    assert_eq!([of(&[alone, alone]), of(&[hive, hive, alone]), of(&[hive, other_hive])], [true; 3]);
}

#[test]
fn a_recording_keeps_each_trait_and_the_cause_and_remedy_of_each_gap() {
    for (vram, is_large) in [("4095", 0), ("4096", 1)] {
        let files = [
            (NORETRY, "-1"),
            ("bus/pci/devices/0000:02:00.0/mem_info_vram_total", vram),
            ("bus/pci/devices/0000:02:00.0/mem_info_gtt_total", "4096"),
            ("bus/pci/devices/0000:02:00.0/fw_version/mes_fw_version", "0x00000083"),
            ("bus/pci/devices/0000:02:00.0/iommu_group/type", "DMA-FQ"),
            ("module/amdgpu/version", "6.16.6"),
        ];
        let gpus = host(&["90402, device_id 29877, hive_id 7", "110501"], &files).gpus;
        let mut header = Header::default();
        header.coverage.gaps = gpus.iter().flat_map(|gpu| gpu_gaps(gpu, None, true)).collect();
        header.coverage.gpus = gpus;
        let file = Writer::new(Vec::new(), &header).unwrap().finish().unwrap();
        assert_eq!(Reader::new(&file[..]).unwrap().header().coverage, header.coverage);

        let text = String::from_utf8(file).unwrap();
        assert!(
            text.contains(" virtual_function=1 noretry=-1 xnack_blocked=1 hive=7 dkms=1\n"),
            "{text}"
        );
        assert!(text.contains(" mes_firmware=131 dkms=1 iommu_translates=1\n"), "{text}");
        assert!(text.contains(&format!(" apu=1 large_carve_out={is_large} ")), "{text}");
    }
}

#[test]
fn a_gap_from_an_older_or_newer_release_keeps_its_words() {
    for keys in ["", " cause=not_yet_invented", " problem=lost"] {
        let file = format!(
            "kfd-recording 1\ngap subject=gpu gpus= certain=1 reason=lost;\\x20look{keys}\nbegin\n"
        );
        let reader = Reader::new(file.as_bytes()).unwrap();
        let gap = &reader.header().coverage.gaps[0];
        assert_eq!(
            (gap.cause, gap.problem(), gap.remedy()),
            (GapCause::Unknown, "lost; look", None)
        );
    }
}
