//! `health` on saved files. The rig's tests have a live host.

use serde_json::Value;

use crate::common::*;
use crate::verdicts::on_cases;

/// Each GPU that is not fit, with its action.
fn unfit(outcome: &Outcome) -> String {
    let document = outcome.document();
    let gpus = document["gpus"].as_array().unwrap().iter().filter(|gpu| gpu["action"] != "none");
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    Vec::from_iter(gpus.map(|gpu| format!("{} {}", text(&gpu["pci"]), text(&gpu["action"]))))
        .join(", ")
}

#[test]
fn each_crash_gets_its_action_and_status() {
    for (file, expected, status) in [
        ("hive-one-bad-gpu.log", "0000:86:00.0 service", 1),
        ("ras-worn-memory.log", "0000:26:00.0 service", 1),
        ("hive-link-down.log", "0000:65:00.0 reboot", 1),
        ("bus-lost-then-timeout.log", "0000:07:00.0 reboot", 1),
        ("guest-unreachable.log", "0002:00:00.0 reboot", 1),
        ("init-failed.log", "0000:43:00.0 reboot", 1),
        ("smu-stuck.log", "0000:0b:00.0 reboot", 1),
        ("driver-oops.log", "- reboot", 1),
        ("fault-during-reset.log", "0000:0f:00.0 unknown", 3),
        ("job-memory-fault.txt", "- unknown", 3),
        ("no-such-file", "- unknown", 3),
        ("shader-error.log", "", 0),
        ("oom-kill.log", "", 0),
        ("instinct-fetcher-fault.log", "", 0),
        ("healthy-noisy-boot.log", "", 0),
    ] {
        assert_eq!(
            unfit(&on_cases(&format!("health --format json crashes/{file}")).expect(status)),
            expected,
            "{file}"
        );
    }
}

const BOOT: &str = "Linux version 6.12.0";
const ERROR: &str = "@ 3 uncorrectable hardware errors detected in umc block";
const BEGIN: &str = "@ GPU reset begin!";
const RECOVERED: &str = "@ GPU reset(1) succeeded!";
const FAILED: &str = "@ GPU reset(1) failed";

fn on_log(options: &str, lines: &[(u32, &str)]) -> String {
    let line = |(second, text): &(u32, &str)| {
        format!("[{second:5}.000000] {}\n", text.replace('@', "amdgpu 0000:05:00.0: amdgpu:"))
    };
    unfit(
        &tool(&format!("health --format json {options} -"))
            .feed(lines.iter().map(line).collect::<String>()),
    )
    .replace("0000:05:00.0 ", "")
}

#[test]
fn one_error_that_was_survived_is_no_reason_and_a_second_is() {
    let once = [(10, ERROR), (11, BEGIN), (15, RECOVERED)];
    let twice = [once, [(900, ERROR), (901, BEGIN), (905, RECOVERED)]].concat();
    assert_eq!(
        [on_log("", &once), on_log("", &twice), on_log("--since 500s", &twice)],
        ["", "service", ""]
    );
    assert_eq!(on_log("", &once[..1]), "unknown");
    assert_eq!(on_log("", &[&once[..], &[(1, BOOT)], &once[..]].concat()), "service");
    assert_eq!(on_log("", &[(11, BEGIN), (12, ERROR), (15, RECOVERED)]), "");
}

#[test]
fn a_failed_reset_lasts_until_a_reboot_or_a_reset_that_succeeds() {
    let then =
        |options, more: &[_]| on_log(options, &[&[(11, BEGIN), (15, FAILED)], more].concat());
    assert_eq!(then("", &[]), "reboot");
    assert_eq!(then("--since 500s", &[(900, "usb 1-2: new device")]), "reboot");
    assert_eq!(then("", &[(100, BEGIN), (105, RECOVERED)]), "");
    assert_eq!(then("", &[(1, BOOT), (5, "@ Fetched VBIOS from ROM BAR")]), "");
    assert_eq!(on_log("", &[(11, BEGIN), (2000, "usb 1-2: new device")]), "reboot");
}

#[test]
fn what_is_not_understood_clears_nothing_and_condemns_nothing() {
    assert_eq!(on_log("", &[(11, "@ the flux failed")]), "unknown");
    assert_eq!(on_log("", &[(11, "usb 1-2: new device")]), "- unknown");
    tool("health -").feed([0xff; 100]).expect(3);
    tool("health --since soon").finish().expect(2);
}

#[test]
fn the_same_log_twice_is_no_second_error_and_hosts_are_kept_apart() {
    let folder = tempfile::tempdir().unwrap();
    let lines = |host: &str| {
        [(10, ERROR), (11, BEGIN), (15, RECOVERED)].map(|(second, text)| {
            format!(
                "2026-03-03T10:10:{second}+0000 {host} kernel: {}\n",
                text.replace('@', "amdgpu 0000:05:00.0: amdgpu:")
            )
        })
    };
    ["n1", "n2"]
        .iter()
        .for_each(|host| std::fs::write(folder.path().join(host), lines(host).concat()).unwrap());
    tool("health n1 n1").current_dir(&folder).finish().expect(0);
    let text = tool("health n1 n2").current_dir(&folder).finish().expect(0).stdout;
    assert_eq!(
        Vec::from_iter(text.lines().map(|line| &line[..16])),
        ["n1  0000:05:00.0", "n2  0000:05:00.0"]
    );
}

#[test]
fn complaints_during_a_start_that_succeeds_leave_no_doubt() {
    let complaint = "@ Cannot access FRU, EEPROM accessor not initialized";
    let started = "[drm] Initialized amdgpu 3.64.0 for 0000:05:00.0 on minor 0";
    assert_eq!(on_log("", &[(0, BOOT), (12, complaint), (13, started)]), "");
    assert_eq!(on_log("", &[(0, BOOT), (13, started), (900, complaint)]), "unknown");
}
