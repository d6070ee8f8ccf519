//! The unit in `examples/monitoring`, unchanged, under a real systemd.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;

const UNIT: &str = include_str!("../../examples/monitoring/kfd-watch.service");

fn shell(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).finish().expect(0).stdout
}

/// Follows the manual's steps, on a host whose users may not read the kernel's log.
fn install() {
    fs::create_dir_all("/etc/systemd/system").unwrap();
    fs::write("/etc/systemd/system/kfd-watch.service", UNIT).unwrap();
    shell(
        "echo 1 >/proc/sys/kernel/dmesg_restrict
         grep -q render /etc/group || echo render:x:105: >>/etc/group
         systemctl start systemd-journald
         systemctl stop kfd-watch
         rm -rf /var/lib/kfd-watch /var/lib/private
         mkdir -p /usr/local/bin
         cp $KFD_WATCH /usr/local/bin
         systemctl enable --now kfd-watch",
    );
}

/// It has no series while the service is down.
fn scrape() -> Metrics {
    Metrics(Command::new("wget").args(["-qO-", "http://127.0.0.1:9863/metrics"]).finish().stdout)
}

fn is_recording() -> bool {
    scrape().sum("kfd_recorder_up") == Some(1.0)
}

fn report() -> Value {
    tool("report --format json /var/lib/kfd-watch").finish().expect(0).document()
}

#[test]
#[ignore = "needs the rig"]
fn its_sandbox_allows_stacks_units_the_log_and_the_recorder() {
    install();
    eventually(is_recording);
    let job = "exec 3<>/dev/kfd; echo queue_eviction trigger=4 gap_us=50000 >/dev/kfd-inject; \
        echo queue_restore >/dev/kfd-inject; exec sleep 600";
    shell(&format!("systemd-run --unit=train /bin/sh -c '{job}'"));
    let of_the_job = r#"kfd_workload_stall_seconds_total{container="",pod_uid="",slurm_job="",unit="train.service"}"#;
    eventually(|| scrape().sum(of_the_job) >= Some(0.01));
    inject("log amdgpu 0000:05:00.0: amdgpu: qcm fence wait loop timeout expired");
    eventually(|| scrape().sum("kfd_kernel_log_messages_total") == Some(1.0));
    let threads = shell("cat /proc/$(pidof kfd-watch)/task/*/stat");
    // The scheduling policy is the 41st field, and 0 is the usual one.
    assert!(threads.lines().any(|stat| stat.split(' ').nth(40) != Some("0")), "{threads}");

    shell("systemctl stop kfd-watch train");
    let report = report();
    let proved = json!({"cause": "checkpoint", "basis": "stack", "by": "sh"});
    assert_has(&report["processes"][0]["causes"][0], &proved);
    assert_eq!(report["incidents"][0]["kind"], "scheduler_hang");
    assert_has(&report["sources"][0]["coverage"], &json!({"finished": true, "blind_spots": []}));
}

#[test]
#[ignore = "needs the rig"]
fn it_starts_again_when_a_gpu_appears() {
    let topology = "cd /sys/class/kfd/kfd/topology";
    shell(&format!("{topology}; mv nodes/2 hidden"));
    install();
    eventually(is_recording);
    shell(&format!("{topology}; mv hidden nodes/2; echo 4 >generation_id"));
    let resets = r#"kfd_resets_total{pci="0001:c5:00.0"}"#;
    eventually(|| scrape().sum(resets) == Some(0.0));
    inject("gpu_pre_reset gpu=0xbeef");
    assert_eq!(scrape().sum(resets), Some(1.0));
}
