//! `list`, `doctor`, and the help, on a made-up sysfs.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::common::*;

fn sysfs() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("topology/nodes/0/gpu_id", "0"),
        ("topology/nodes/1/name", "unreadable"),
        ("topology/nodes/2/gpu_id", "6699"),
        (
            "topology/nodes/2/properties",
            "location_id 2560\ndomain 0\ngfx_target_version 100300\ndrm_render_minor 128\nunique_id 17133\ncapability 0",
        ),
        ("proc/4000001/stats_1/evicted_ms", "2500"),
        ("proc/4000001/stats_2/evicted_ms", "2400"),
    ] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    folder
}

#[test]
fn list_gives_the_gpus_and_names_the_node_that_it_skips() {
    let listed = tool("--format json --sysfs")
        .arg(sysfs().path())
        .arg("list")
        .finish()
        .expect(0)
        .says("node 1")
        .document();
    let gpu = json!({"index": 0, "node": 2, "gpu_id": 6699, "pci": "0000:0a:00.0", "partition": 0, "gfx": "gfx1030", "render_minor": 128, "unique_id": "0x42ed"});
    assert_eq!(listed["gpus"], json!([gpu]));
}

#[test]
fn with_no_driver_it_points_to_the_simulator_and_does_not_fall_back() {
    assert_eq!(tool("list --sysfs /nonexistent").finish().expect(1).says("--simulate").stdout, "");
    // On a host with a GPU this fails at the topology, and elsewhere at the device.
    assert_eq!(tool("--sysfs /nonexistent").finish().expect(1).says("error").stdout, "");
}

#[test]
fn doctor_explains_each_gpu_and_process_even_where_it_cannot_collect() {
    let diagnosis =
        tool("doctor --format json --sysfs").arg(sysfs().path()).finish().expect(1).document();
    let checks = diagnosis["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| (check["status"] == "fine") == check["fix"].is_null()));
    for words in [
        "CONFIG_HSA_AMD_SVM",
        "may not send VM faults",
        "cannot send throttling",
        "node 1 is skipped",
        "evicted for 2.50 s",
    ] {
        assert!(
            checks
                .iter()
                .any(|check| check["status"] == "warning" && check.to_string().contains(words)),
            "{words}"
        );
    }
    assert_eq!(
        diagnosis["processes"],
        json!([{"pid": 4000001, "name": null, "evicted_ns": 2_500_000_000u64}])
    );
    assert!(tool("doctor --simulate").finish().expect(0).stdout.contains("from the simulator"));
}

#[test]
fn the_manual_page_and_completions_cover_every_command() {
    for args in ["man", "completions bash", "completions zsh", "completions fish"] {
        let text = tool(args).finish().expect(0).stdout.replace('\\', "");
        assert!(
            ["max-stall", "listen", "merge", "stall-threshold"]
                .iter()
                .all(|option| text.contains(option)),
            "{args}"
        );
    }
}
