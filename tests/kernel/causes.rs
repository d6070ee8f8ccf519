//! The probe that proves causes. `tests/causes/run` grades the verdict on each cause.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;

const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";

fn run(options: &str, script: &str) -> Value {
    let mut command = tool(&format!("run --format json --report - {options} -- sh -c"));
    command.arg(format!("exec >/dev/null; {script}")).finish().expect(0).document()
}

fn probes() -> usize {
    let list = "/sys/kernel/debug/kprobes/list";
    if !fs::exists(list).unwrap() {
        Command::new("mount")
            .args(["-t", "debugfs", "none", "/sys/kernel/debug"])
            .finish()
            .expect(0);
    }
    fs::read_to_string(list).unwrap().lines().count()
}

#[test]
#[ignore = "needs the rig"]
fn jobs_that_stall_side_by_side_each_get_their_own_cause() {
    let report = run("", "for action in fork madvise mprotect; do pinner 3 4 $action & done; wait");
    let mut causes = Vec::new();
    for process in report["processes"].as_array().unwrap() {
        // A stall that began during another's call has no proof.
        let proved =
            process["causes"].as_array().unwrap().iter().filter(|part| part["basis"] == "stack");
        causes.push(Vec::from_iter(
            proved.map(|part| format!("{} by {}", part["cause"], part["by"])),
        ));
    }
    causes.sort();
    assert_eq!(
        causes,
        ["fork", "madvise", "mprotect"].map(|cause| [format!(r#""{cause}" by "pinner""#)])
    );
}

#[test]
#[ignore = "needs the rig"]
fn a_cause_reaches_alerts_traces_and_metrics() {
    let (folder, mut job) = (open_folder(), GpuProcess::start("job"));
    let mut watch = tool("--format json --stall-threshold 1ms --record a.kfd");
    let (watcher, server) =
        (watch.current_dir(&folder).watching(), tool("serve --listen 0").watching());
    let mut desktop = GpuProcess::start("desktop");
    desktop.run(&format!("echo {} >/dev/kfd-vram", job.host_pid));
    eventually(|| server.scrape().sum("kfd_stall_duration_seconds_count") == Some(1.0));
    let metrics = server.scrape();
    let seconds = metrics.sum(r#"kfd_stall_cause_seconds_total{cause="vram_pressure"}"#).unwrap();
    assert!(
        seconds >= 0.1 && metrics.sum("kfd_stall_cause_seconds_total") == Some(seconds),
        "{metrics:?}"
    );

    job.inject("queue_eviction trigger=4 gap_us=5000\nqueue_restore_rescheduled\nqueue_restore");
    let lines = watcher.stop(Signal::SIGINT).expect(0).lines();
    let alert = lines.iter().rfind(|line| line["event"] == "stall_ended").unwrap();
    assert_has(alert, &json!({"cause": "checkpoint", "basis": "stack", "by": "job"}));
    let trace = tool("trace a.kfd --output -").current_dir(&folder).finish().expect(0).document();
    let events = trace["traceEvents"].as_array().unwrap();
    let stall = events
        .iter()
        .find(|event| event["args"]["trigger"] == "ttm" && event["name"] == "stall")
        .unwrap();
    assert_has(
        &stall["args"],
        &json!({"cause": "vram_pressure", "basis": "stack", "by": "desktop"}),
    );
}

#[test]
#[ignore = "needs the rig"]
fn the_probes_go_with_a_watcher_that_is_killed_and_come_only_if_wanted() {
    let declined = tool("--no-stacks").watching();
    let simulated = tool("serve --listen 0 --simulate").watching();
    assert_eq!(probes(), 0);
    drop((declined, simulated));
    let watcher = tool("").watching();
    assert_eq!(probes(), 3);
    watcher.stop(Signal::SIGKILL);
    eventually(|| probes() == 0);
}

#[test]
#[ignore = "needs the rig"]
fn a_refusal_is_told_and_causes_are_inferred_instead() {
    let before = fs::read(KPTR_RESTRICT).unwrap();
    fs::write(KPTR_RESTRICT, "2").unwrap();
    let (report, watched) = (run("", "pinner 2 4 fork"), tool("--duration 1s").finish());
    fs::write(KPTR_RESTRICT, before).unwrap();
    assert_eq!(watched.expect(0).stderr.matches("kptr_restrict").count(), 1);
    assert!(
        report["sources"][0]["coverage"]["notes"].to_string().contains("kptr_restrict"),
        "{report}"
    );
    assert_eq!(report["processes"][0]["causes"][0]["basis"], "inferred", "{report}");
}

#[test]
#[ignore = "needs the rig"]
fn lost_stacks_are_told_and_the_probe_carries_on() {
    let (folder, mut job) = (open_folder(), GpuProcess::start("job"));
    let watcher = tool("--record a.kfd").current_dir(&folder).watching();
    let count =
        |tag: &str| fs::read_to_string(folder.path().join("a.kfd")).unwrap().matches(tag).count();
    freeze(&watcher);
    // Nobody watches this GPU, so its evictions fill the probe's queue and no event buffer.
    inject("queue_eviction gpu=0x1002 repeat=5000");
    job.inject("queue_eviction\nqueue_restore");
    watcher.signal(Signal::SIGCONT);
    eventually(|| count("\nk a ") == 1);
    assert_eq!((count("\nstacks_missing "), count("\nculprit ")), (1, 0));

    job.run("sleep 0.1");
    job.inject("queue_eviction\nqueue_restore");
    eventually(|| count("\nk a ") == 2);
    assert_eq!(count(" by=job "), 1);
    watcher.stop(Signal::SIGINT).expect(0).says("stacks were lost");
}

#[test]
#[ignore = "needs the rig with the real module"]
fn real_module_has_the_functions_that_are_probed() {
    let sysfs = open_folder();
    let script = "mkdir -p topology/nodes/1; cd topology/nodes/1; echo 6699 >gpu_id; echo location_id 1280 >properties";
    Command::new("sh").args(["-c", script]).current_dir(&sysfs).finish().expect(0);
    let mut command = tool("--sysfs .");
    let watcher = command.env("LD_PRELOAD", "/job/pretend_gpu.so").current_dir(&sysfs).watching();
    assert_eq!(probes(), 3, "{}", watcher.said);
}
