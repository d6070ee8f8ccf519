//! Inputs in the shapes of public reports, whose values are invented.

use serde_json::{Value, json};

use crate::common::{Run, assert_has, ids, tool};
use crate::verdicts::{on_cases, report};

fn remedy<'a>(report: &'a Value, id: &str) -> &'a str {
    let findings = report["findings"].as_array().unwrap();
    findings.iter().find(|finding| finding["id"] == id).unwrap()["remedy"].as_str().unwrap()
}

#[test]
fn each_log_gets_its_findings_and_incidents() {
    for (file, findings, incidents) in [
        ("fault", "vm_fault", "vm_fault"),
        ("fault-firmware", "vm_fault", "vm_fault vm_fault"),
        ("mes-reset", "scheduler_hang", "scheduler_hang reset"),
        ("ring-timeout", "ring_timeout", "ring_timeout reset"),
        (
            "preemption",
            "hardware_error scheduler_hang scheduler_hang",
            "scheduler_hang reset scheduler_hang hardware_error",
        ),
        ("hogged", "restore_worker_busy", ""),
        ("oversubscribed", "queues_oversubscribed", ""),
        ("throttle", "throttling", "throttle"),
        ("vital", "", ""),
    ] {
        let report = report(&format!("klog-{file}.log"));
        let kinds =
            report["incidents"].as_array().unwrap().iter().map(|one| one["kind"].as_str().unwrap());
        assert_eq!(
            (&*ids(&report).join(" "), &*Vec::from_iter(kinds).join(" ")),
            (findings, incidents)
        );
        assert!(ids(&report).iter().all(|id| !remedy(&report, id).is_empty()));
        assert_eq!(
            on_cases(&format!("report klog-{file}.log --max-resets 9"))
                .expect(3)
                .stderr
                .lines()
                .count(),
            1
        );
    }
    assert!(on_cases("report klog-vital.log").stdout.contains("The log shows no GPU trouble"));
}

#[test]
fn a_shaders_fault_is_told_from_the_command_fetchers() {
    let shader = report("klog-fault.log");
    assert_has(
        &shader["gpus"][0],
        &json!({"pci": "0000:2d:00.0", "vm_faults": 1, "raw_vm_faults": 2}),
    );
    assert_has(&shader["incidents"][0], &json!({"pid": 6120, "name": "render.py"}));
    assert!(shader["incidents"][0]["detail"].as_str().unwrap().ends_with("90 more suppressed"));
    assert!(remedy(&shader, "vm_fault").contains("rocgdb"));

    let fetcher = report("klog-fault-firmware.log");
    let fetcher = remedy(&fetcher, "vm_fault");
    assert!(fetcher.contains("firmware") && !fetcher.contains("rocgdb"));

    let on_an_apu = report("fault-remedy.kfd");
    let on_an_apu = remedy(&on_an_apu, "vm_fault");
    assert!(on_an_apu.find("firmware").unwrap() < on_an_apu.find("rocgdb").unwrap());
}

#[test]
fn recordings_get_the_advice_that_worked() {
    assert!(remedy(&report("mes-remedy.kfd"), "gpu_reset").contains("cwsr_enable=0"));
    assert!(remedy(&report("old-kernel-advice.kfd"), "kernel_regression").contains("7.0.0-30"));
    assert!(remedy(&report("compaction-hidden.kfd"), "stalls").contains("proactiveness"));
    assert_eq!(ids(&report("migration-storm.kfd")), ["slow_migrations"]);
    assert!(ids(&report("xnack-unset.kfd")).contains(&"xnack_off"));
    assert_eq!(report("mes-remedy.kfd")["incidents"][0]["time"], "2026-09-21T15:03:32.100009000Z");
}

#[test]
fn other_tools_logs_give_their_stall_time() {
    for file in ["amd-smi-event.json", "amd-smi-event.txt"] {
        let report = report(file);
        assert_has(
            &report["processes"][0]["stalls"],
            &json!({"count": 1, "retries": 1, "stopped_ns": 800_000_000}),
        );
        assert_eq!(report["gpus"][0]["vm_faults"], 1);
    }
    assert_eq!(
        report("runtime-log-retries.log")["processes"][0]["stalls"]["stopped_ns"],
        1_900_000_000
    );
}

#[test]
fn a_log_is_replayed_and_traced_with_local_dates() {
    let log = std::fs::read("tests/cases/klog-ring-timeout.log").unwrap();
    let lines = tool("replay - --format json").env("TZ", "CET-1").feed(&log).expect(0).lines();
    assert_has(
        &lines[0],
        &json!({"event": "kernel_log", "kind": "ring_timeout", "pci": "0000:c7:00.0", "pid": 7310,
                "name": "editor", "time": "2026-03-03T09:10:10.000000000Z"}),
    );
    let trace = tool("trace - -o -").feed(&log).expect(0).document();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let edges: Vec<f64> = events
        .filter(|event| event["name"] == "reset")
        .filter_map(|edge| edge["ts"].as_f64())
        .collect();
    assert_eq!(edges[1] - edges[0], 2e6);
}

#[test]
fn a_log_can_be_narrowed_to_a_gpu_a_process_or_its_last_night() {
    let count = |args: &str| report(args)["incidents"].as_array().unwrap().len();
    assert_eq!(count("klog-preemption.log --gpu d1:00.0 --events health"), 1);
    assert_eq!(count("klog-preemption.log --gpu 8e:00.0"), 1);
    assert_eq!(count("klog-preemption.log --gpu 4b:00.0"), 2);
    assert_eq!(count("klog-fault-firmware.log --pid 2391"), 1);
    on_cases("report klog-fault.log --gpu 0").expect(1).says("PCI address");

    let folder = tempfile::tempdir().unwrap();
    let reset = |day| {
        format!("2026-03-0{day}T03:30:00Z n1 kernel: amdgpu 0000:05:00.0: GPU reset begin!\n")
    };
    std::fs::write(folder.path().join("log"), reset(1) + &reset(2) + &reset(3)).unwrap();
    let night =
        tool("report log --since 03:00 --until 04:00 --format json").current_dir(&folder).finish();
    let night = night.expect(0).says("2026-03-03 03:00").document();
    assert_eq!(night["gpus"][0]["resets"], 1);
    assert_eq!(night["incidents"][0]["time"], "2026-03-03T03:30:00.000000000Z");
}
