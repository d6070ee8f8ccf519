//! The kernel's own log, beside its events.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::*;
use crate::rig::*;
use crate::run::run;

const GPU: &str = "log amdgpu 0000:05:00.0: amdgpu:";

/// What the driver would log and raise for a fault of `pid`.
fn fault(pid: &str) -> String {
    format!(
        "{GPU} [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:{pid})\n\
         {GPU}  Process job pid {pid} thread job pid {pid}\n\
         {GPU}   in page starting at address 0x0000000000001000 from client 10\n\
         {GPU} \\x09 Faulty UTCL2 client ID: TCP (0x8)\n\
         vmfault pid={pid}"
    )
}

fn hang_and_reset() -> String {
    format!(
        "{GPU} qcm fence wait loop timeout expired\n{GPU} GPU reset begin!\ngpu_pre_reset\n{GPU} GPU reset(1) succeeded!\ngpu_post_reset"
    )
}

fn kinds(report: &Value) -> Vec<&str> {
    report["incidents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["kind"].as_str().unwrap())
        .collect()
}

fn restrict_log(is_restricted: bool) {
    std::fs::write("/proc/sys/kernel/dmesg_restrict", if is_restricted { "1" } else { "0" })
        .unwrap();
}

#[test]
#[ignore = "needs the rig"]
fn a_watch_joins_the_log_with_its_events_and_so_does_a_later_report() {
    let (folder, job) = (open_folder(), GpuProcess::start("job"));
    let watcher = tool("--record r").current_dir(&folder).watching();
    std::fs::write("/dev/kmsg", "amdgpu 0000:05:00.0: device lost from bus!\n").unwrap();
    inject(&format!("{}\n{}", fault(&job.host_pid.to_string()), hang_and_reset()));
    assert!(
        watcher
            .stop(Signal::SIGTERM)
            .expect(0)
            .stdout
            .contains("a shader (TCP) touched a bad address, 0x1000")
    );

    let dmesg = Command::new("dmesg").arg("-r").finish().stdout;
    std::fs::write(folder.path().join("dmesg"), dmesg).unwrap();
    for inputs in ["r", "r --kernel-log", "--kernel-log", "dmesg r", "dmesg"] {
        let report = tool(&format!("report --format json {inputs}")).current_dir(&folder).finish();
        let report = report.expect(0).document();
        // The hardware error is missing because a program wrote it, and not the driver.
        assert_eq!(kinds(&report), ["vm_fault", "scheduler_hang", "reset"], "{inputs}: {report}");
        assert_eq!(report["incidents"][0]["pid"], job.host_pid, "{inputs}");
    }

    let diagnosis = tool("doctor --format json").finish().expect(0).document();
    let checks = diagnosis["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["id"] == "incidents" && check["status"] == "warning"));
}

#[test]
#[ignore = "needs the rig"]
fn a_jobs_report_takes_its_own_fault_from_the_log_and_not_a_strangers() {
    let stranger = GpuProcess::start("stranger");
    let script = format!(
        "exec 3<>/dev/kfd; cat >/dev/kfd-inject <<END\n{}\n{}\nEND",
        fault(&stranger.host_pid.to_string()),
        fault("$$")
    );
    for (user, is_restricted) in [(User::Root, true), (User::Nobody, false), (User::Nobody, true)] {
        restrict_log(is_restricted);
        let report = run(user, "--max-vm-faults 1", &script).finish().expect(0).document();
        assert_eq!(kinds(&report), ["vm_fault"], "{user:?}");
        let has_log = user == User::Root || !is_restricted;
        assert_eq!(report["incidents"][0]["detail"].as_str().unwrap().contains("TCP"), has_log);
    }
    User::Nobody.tool("report --kernel-log").finish().expect(1).says("sudo");
}

#[test]
#[ignore = "needs the rig"]
fn serve_counts_messages_apart_from_events() {
    let server = tool("serve --listen 127.0.0.1:0").watching();
    inject(&hang_and_reset());
    let hangs = r#"kfd_kernel_log_messages_total{kind="scheduler_hang",pci="0000:05:00.0"}"#;
    eventually(|| server.scrape().sum(hangs) == Some(1.0));
    assert_eq!(server.scrape().sum("kfd_resets_total"), Some(1.0));
}
