//! `list`, `doctor`, and the help, on a made-up sysfs.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::common::*;

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    folder
}

fn sysfs() -> TempDir {
    folder_with(&[
        ("topology/nodes/0/gpu_id", "0"),
        ("topology/nodes/1/name", "unreadable"),
        ("topology/nodes/2/gpu_id", "6699"),
        (
            "topology/nodes/2/properties",
            "location_id 2560\ndomain 0\ngfx_target_version 100300\ndrm_render_minor 128\nunique_id 17133\ncapability 0",
        ),
        ("proc/4000001/stats_1/evicted_ms", "2500"),
        ("proc/4000001/stats_2/evicted_ms", "2400"),
    ])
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

/// What `doctor` says of XNACK and prefetches on a host with two devices of these versions.
fn xnack_checks(versions: [u32; 2], noretry: &str, variable: Option<&str>) -> String {
    let properties =
        |n: usize| format!("location_id {}\ngfx_target_version {}", n << 8, versions[n]);
    let sys = folder_with(&[
        ("class/kfd/kfd/topology/nodes/1/gpu_id", "1"),
        ("class/kfd/kfd/topology/nodes/1/properties", &properties(0)),
        ("class/kfd/kfd/topology/nodes/2/gpu_id", "2"),
        ("class/kfd/kfd/topology/nodes/2/properties", &properties(1)),
        ("module/amdgpu/parameters/noretry", noretry),
    ]);
    let mut doctor = tool("doctor --format json --sysfs");
    doctor.arg(sys.path().join("class/kfd/kfd")).envs(variable.map(|value| ("HSA_XNACK", value)));
    let diagnosis = doctor.finish().document();
    let checks = diagnosis["checks"].as_array().unwrap().iter();
    checks
        .filter(|check| check["id"] == "xnack" || check["id"] == "prefetch")
        .map(|check| ["id", "status", "summary"].map(|key| check[key].as_str().unwrap()).join(" "))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn doctor_knows_when_a_job_has_xnack_and_when_a_prefetch_moves_nothing() {
    let (mi100, mi210, radeon) = (90008, 90010, 110000);
    for (gpus, noretry, variable, expected, is_off) in [
        ([mi210; 2], "1", Some("1"), "xnack fine HSA_XNACK=1: jobs", false),
        ([mi210; 2], "-1", None, "xnack warning XNACK is off", true),
        ([mi100; 2], "-1", Some("1"), "xnack warning HSA_XNACK=1 has no effect", true),
        ([mi100; 2], "0", None, "xnack fine XNACK is on by default", false),
        ([mi100; 2], "0", Some("0"), "xnack warning XNACK is off", true),
        ([mi210, radeon], "0", Some("1"), "xnack warning HSA_XNACK=1 has no effect", true),
        ([radeon; 2], "-1", None, "xnack fine a process with access to these GPUs cannot", true),
    ] {
        let said = xnack_checks(gpus, noretry, variable);
        assert!(said.starts_with(expected), "{gpus:?} {noretry} {variable:?}: {said}");
        assert_eq!(said.contains("prefetch warning"), is_off, "{said}");
    }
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

/// sudo would not find a tool that pip or cargo has installed.
#[test]
fn no_advice_puts_sudo_before_the_tools_bare_name() {
    let mut grep = std::process::Command::new("grep");
    grep.args([
        "-rlE",
        "sudo +(-[A-Za-z]+ +)*kfd-watch",
        "README.md",
        "docs",
        "examples",
        "src",
        "kfd-events/src",
    ]);
    let found = grep.current_dir(env!("CARGO_MANIFEST_DIR")).finish().expect(1);
    assert_eq!(found.stdout, "");
}
