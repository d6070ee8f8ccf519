//! `health` on a live host. The null GPU has no error counters, so those are files in the driver's form.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::common::users::{User, open_folder};
use crate::common::*;
use crate::job::*;

const SECOND_GPU: &str = "0000:00:03.0";

fn log(line: &str) {
    fs::write("/sys/module/null_gpu/parameters/log", format!("amdgpu {SECOND_GPU}: {line}"))
        .unwrap();
}

/// The actions of the two GPUs, in the order of their addresses.
fn actions(command: &mut Command, status: i32) -> String {
    let document = command.args(["--format", "json"]).finish().expect(status).document();
    let mut gpus = document["gpus"].as_array().unwrap().clone();
    gpus.sort_by_key(|gpu| gpu["pci"].to_string());
    Vec::from_iter(gpus.iter().map(|gpu| gpu["action"].as_str().unwrap())).join(" ")
}

#[test]
#[ignore = "needs the null GPU"]
fn a_jobs_fault_and_a_reset_condemn_nothing_and_the_driver_is_not_opened() {
    shell(&format!("PATIENCE_MS=500 kfd-job stray || true; {RESET}; mv /dev/kfd /dev/hidden"));
    let found = actions(&mut tool("health"), 0);
    shell("mv /dev/hidden /dev/kfd; sysctl -q -w kernel.dmesg_restrict=1");
    assert_eq!(found, "none none");
    assert_eq!(actions(&mut User::Nobody.tool("health"), 3), "unknown unknown");
}

#[test]
#[ignore = "needs the null GPU"]
fn a_lost_gpu_stays_lost_whatever_the_question_and_after_the_log_has_gone() {
    let folder = open_folder();
    let monitor = tool("serve --listen 0 --keep").arg(folder.path()).watching();
    log("amdgpu: device lost from bus!");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(actions(&mut tool("health --since -1s"), 1), "none reboot");
    monitor.stop(Signal::SIGTERM).expect(0);
    shell("dmesg -c");
    assert_eq!(actions(tool("health --recorder").arg(folder.path()), 1), "none reboot");

    let monitor = tool("serve --listen 0 --keep").arg(folder.path()).watching();
    let series = format!(r#"kfd_gpu_action{{action="reboot",pci="{SECOND_GPU}"}}"#);
    eventually(|| monitor.scrape().sum(&series) == Some(1.0));
}

#[test]
#[ignore = "needs the null GPU"]
fn an_error_that_the_recorder_and_the_log_both_have_is_one_error() {
    let folder = open_folder();
    let monitor = tool("serve --listen 0 --keep").arg(folder.path()).watching();
    let error = || {
        log("amdgpu: 12 uncorrectable hardware errors detected in umc block");
        shell(&format!("{}; sleep 4", RESET.replace("dri/0", &format!("dri/{SECOND_GPU}"))));
    };
    error();
    assert_eq!(actions(tool("health --recorder").arg(folder.path()), 0), "none none");
    error();
    assert_eq!(actions(tool("health --recorder").arg(folder.path()), 1), "none service");
    assert_eq!(actions(tool("health --since -1s --recorder").arg(folder.path()), 0), "none none");
    monitor.stop(Signal::SIGTERM).expect(0);
}

/// `health` on a copy of sysfs in which the second GPU has these files.
fn with_files(root: &Path, script: &str) -> Command {
    let (root, devices) = (root.display(), "bus/pci/devices");
    shell(&format!(
        "cd {root}; rm -rf bus; mkdir -p {devices}/{SECOND_GPU}/ras bus/pci/drivers/amdgpu/0000:00:02.0 bus/pci/drivers/amdgpu/{SECOND_GPU}
        cd {devices}/{SECOND_GPU}/ras; {script}"
    ));
    tool(&format!("health --sysfs {root}/class/kfd/kfd"))
}

#[test]
#[ignore = "needs the null GPU"]
fn the_counters_and_the_retired_pages_are_judged() {
    let root = open_folder();
    let pages = |count: u32, flag: &str| {
        format!("yes '0x00000001 : 0x00001000 : {flag}' | head -n {count} >gpu_vram_bad_pages")
    };
    for (script, action, status) in [
        (r"printf 'ue: 1\nce: 30\nde: 0\n' >umc_err_count", "none", 0),
        (r"printf 'ue: 4\nce: 0\n' >gfx_err_count", "service", 1),
        (r"printf 'ue: 0\nce: 5000\nde: 0\n' >umc_err_count", "service", 1),
        ("echo Query currently inaccessible >umc_err_count", "unknown", 3),
        (&pages(16, "R"), "none", 0),
        (&pages(128, "R"), "service", 1),
        (&pages(1, "F"), "service", 1),
        (r"printf '\377\377\377\377\377\377\377\377' >../config", "reboot", 1),
    ] {
        assert_eq!(
            actions(&mut with_files(root.path(), script), status),
            format!("none {action}"),
            "{script}"
        );
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_read_that_no_signal_ends_holds_up_neither_the_answer_nor_the_exit() {
    let root = open_folder();
    let mut health =
        with_files(root.path(), "ln -s /sys/module/null_gpu/parameters/stuck umc_err_count");
    assert_eq!(actions(&mut health, 3), "none unknown");
    // The child is still in its read, so nothing has waited for it.
    shell("grep -q '(exe) D' /proc/[0-9]*/stat; cat /sys/module/null_gpu/parameters/hung");
}
