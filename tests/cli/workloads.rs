//! Workloads in reports, recordings and metrics, on the simulator and on files.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::*;

const STALL_SECONDS: &str = "kfd_workload_stall_seconds_total";

#[test]
fn the_workloads_series_add_up_to_the_hosts() {
    let server = tool("serve --listen 0 --simulate").watching();
    let of_job = r#"kfd_workload_vm_faults_total{container="",pod_uid="",slurm_job="1",unit=""}"#;
    // The tour's fault is reported eight times, after its stalls and migrations.
    eventually(|| server.scrape().sum(of_job) == Some(1.0));
    let metrics = server.scrape();
    for name in ["stall_seconds_total", "migrated_bytes_total", "vm_faults_total"] {
        let [host, workloads] =
            ["kfd_", "kfd_workload_"].map(|start| metrics.sum(&format!("{start}{name}")).unwrap());
        assert!(host > 0.0 && (host - workloads).abs() < 1e-6, "{name}: {metrics:?}");
    }
    assert!(!metrics.0.contains(r#"{container="",pod_uid="",slurm_job="",unit=""}"#));
}

#[test]
fn a_workload_has_no_series_of_events_that_cannot_be_seen() {
    let server = tool("serve --listen 0 --simulate=eviction-storm --events queues").watching();
    eventually(|| server.scrape().sum(STALL_SECONDS) > Some(0.0));
    assert_eq!(server.scrape().sum("kfd_workload_migrated_bytes_total"), None);
}

#[test]
fn a_recording_keeps_each_processs_workload() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |args| tool(args).current_dir(&folder).finish();
    let watcher = tool("--simulate=healthy --record r").current_dir(&folder).watching();
    let has_moved = |text: String| text.contains("\nk 6 ");
    eventually(|| std::fs::read_to_string(folder.path().join("r")).is_ok_and(has_moved));
    watcher.stop(Signal::SIGTERM).expect(0);
    assert_eq!(
        in_folder("report r --format json").expect(0).document()["processes"][0]["workload"],
        json!({"cgroup": "/system.slice/jupyter.service", "unit": "jupyter.service",
               "container": null, "pod_uid": null, "slurm_job": null})
    );
    assert!(in_folder("report r").stdout.contains("  workload     jupyter.service\n"));
}

/// A recording in which pid 42 of this control group does nothing but fault.
fn fault_in(cgroup: &str) -> String {
    format!(
        "kfd-recording 1\ngpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0\n\
         coverage processes=all events=0x7fffffffffffffff\nbegin at=0\n\
         process at=1 pid=42 started=0 cgroup={cgroup}\n\
         read at=5 gpu=10 lane=health\nowner pid=42\nk 1 2a:train\nend at=9 whole=1\n"
    )
}

#[test]
fn a_report_says_whose_job_faulted() {
    let text = tool("report -").feed(fault_in("/slurm/uid_1/job_77")).expect(0).stdout;
    assert!(text.contains("train (pid 42)\n  workload     Slurm job 77\n"), "{text}");
}

#[test]
fn a_units_name_stays_text() {
    let recording = fault_in(r"/a\x1b[2J\x22.service");
    let text = tool("report -").feed(&recording).expect(0).stdout;
    assert!(text.contains(r#"workload     a\x1b[2J".service"#), "{text}");
    let report = tool("report - --format json").feed(&recording).expect(0).document();
    assert_eq!(report["processes"][0]["workload"]["unit"], "a\x1b[2J\".service");
}
