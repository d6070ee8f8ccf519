//! The ways in which a GPU job dies, in the shapes of public reports. The values are invented.

use serde_json::{Value, json};

use crate::common::{assert_has, ids};
use crate::verdicts::{on_cases, report};

/// The file, and its one finding's id, owner and GPU. Then words that the finding has, and after a
/// `!` words that it must not have.
const CASES: &[(&str, &str, &str, &str, &[&str])] = &[
    (
        "crashes/job-memory-fault.txt",
        "vm_fault",
        "",
        "",
        &["node 5", "0x14a2c7e03000", "debug agent", "sudo dmesg"],
    ),
    (
        "crashes/job-null-fault.txt",
        "vm_fault",
        "job",
        "",
        &["null address", "node 2", "first check whether HSA_OVERRIDE_GFX_VERSION"],
    ),
    ("crashes/job-hang-dated.txt", "gpu_hang", "", "", &["node 7", "3 processes", "sudo dmesg"]),
    (
        "crashes/job-fault-in-journal.log",
        "vm_fault",
        "",
        "",
        &["inferd (pid 2871)", "0x7b11d4a2c000", "node 1"],
    ),
    (
        "crashes/job-queue-exception.txt",
        "shader_error",
        "job",
        "",
        &["0x1016", "assert", "no hardware fault"],
    ),
    (
        "crashes/job-aperture.txt",
        "shader_error",
        "job",
        "",
        &["legal range", "gather_rows", "!scale_block"],
    ),
    (
        "crashes/job-out-of-resources.txt",
        "vram_exhausted",
        "job",
        "",
        &["0 MB free", "leave more VRAM"],
    ),
    ("crashes/job-memory-in-use.txt", "runtime_error", "software", "", &["host memory", "SELinux"]),
    (
        "crashes/hive-one-bad-gpu.log",
        "hardware_error",
        "hardware",
        "0000:86:00.0",
        &["(umc), 3 times", "3 resets", "4 GPUs", "8.15 s"],
    ),
    (
        "crashes/hive-link-down.log",
        "hardware_error",
        "hardware",
        "0000:65:00.0",
        &["PCIe link", "restart the host", "!replace"],
    ),
    (
        "crashes/init-failed.log",
        "init_failed",
        "software",
        "0000:43:00.0",
        &["error -12", "Above 4G", "pci=realloc=off"],
    ),
    (
        "crashes/smu-stuck.log",
        "smu_hang",
        "software",
        "0000:0b:00.0",
        &["log ends there", "power cycle"],
    ),
    (
        "crashes/smu-then-timeout.log",
        "smu_hang",
        "software",
        "0000:0a:00.0",
        &["compositor", "victim", "!lockup_timeout"],
    ),
    (
        "crashes/bus-lost-then-timeout.log",
        "hardware_error",
        "hardware",
        "0000:07:00.0",
        &["fell off the bus", "sdma0", "riser", "!ecc"],
    ),
    (
        "crashes/guest-unreachable.log",
        "hardware_error",
        "hardware",
        "0002:00:00.0",
        &["cannot reach", "in a guest"],
    ),
    ("crashes/hung-task.log", "hung_task", "software", "", &["fence", "killed entity", "6.17.8"]),
    (
        "crashes/driver-oops.log",
        "driver_crash",
        "software",
        "",
        &["solver (pid 7712)", "pm_send_runlist"],
    ),
    ("crashes/oom-kill.log", "oom_kill", "job", "", &["llm-server (pid 30417)", "GTT"]),
    ("crashes/svm-limit.log", "memory_limit", "job", "", &["swap does not help"]),
    ("crashes/vram-exhausted.log", "vram_exhausted", "job", "0000:0c:00.0", &["desktop"]),
    (
        "crashes/iommu-fault.log",
        "iommu_fault",
        "software",
        "0000:08:00.0",
        &["802117 times", "iommu=pt"],
    ),
    (
        "crashes/illegal-command.log",
        "illegal_command",
        "software",
        "",
        &["register access, 3 times"],
    ),
    ("crashes/shader-error.log", "shader_error", "job", "0000:0e:00.0", &["memory violation"]),
    ("crashes/mes-old-wording.log", "scheduler_hang", "software", "", &["MES"]),
    (
        "crashes/fault-during-reset.log",
        "scheduler_hang",
        "software",
        "0000:0f:00.0",
        &["effect of the reset", "not seen to recover"],
    ),
    (
        "crashes/instinct-fetcher-fault.log",
        "vm_fault",
        "software",
        "0002:01:00.0",
        &["profiler (pid 55120)", "!gfx115"],
    ),
    (
        "crashes/ras-worn-memory.log",
        "corrected_errors",
        "hardware",
        "0000:26:00.0",
        &["9377", "144 pages", "drain"],
    ),
    ("crashes/sriov-host.log", "hardware_error", "hardware", "0000:9d:00.0", &["1 reset"]),
    ("logs/log-mes-hang-6.1.log", "scheduler_hang", "software", "", &[]),
    ("logs/log-unknown-smu.log", "hardware_error", "hardware", "0000:c7:00.0", &["SMU", "resume"]),
    ("logs/log-unknown-oops.log", "driver_crash", "software", "", &["python3 (pid 4411)"]),
    ("logs/log-unknown-init.log", "init_failed", "software", "0000:c7:00.0", &["error -110"]),
    ("logs/log-unknown-aer.log", "pcie_error", "hardware", "0000:c7:00.0", &["fatal"]),
    ("logs/log-unknown-svm-limit.log", "memory_limit", "job", "", &["python3 (pid 4411)"]),
    ("logs/log-built-in-driver.log", "ring_timeout", "", "", &[]),
    (
        "logs/log-resume-failed.log",
        "gpu_reset",
        "software",
        "0000:c7:00.0",
        &["not seen to recover", "!recovered"],
    ),
    (
        "logs/log-resume-failed-late.log",
        "gpu_reset",
        "software",
        "0000:c7:00.0",
        &["1 reset", "did not recover"],
    ),
    ("logs/log-vram-lost.log", "gpu_reset", "", "0000:41:00.0", &["erased VRAM"]),
    (
        "logs/log-boots-bad-kernel-first.log",
        "vm_fault",
        "job",
        "0000:c7:00.0",
        &["the kernel is 6.18.4"],
    ),
    (
        "logs/log-boots-bad-kernel-last.log",
        "vm_fault",
        "job",
        "0000:c7:00.0",
        &["!6.18.4", "!6.17.9"],
    ),
    ("logs/log-boots-two-faults.log", "vm_fault", "job", "0000:c7:00.0", &["2 VM faults"]),
    (
        "logs/log-queue-reset.log",
        "queue_reset",
        "job",
        "0000:1b:00.0",
        &["python3 (pid 4242)", "!restart the GPU's jobs"],
    ),
    ("logs/log-zero-status.log", "vm_fault", "", "0000:1b:00.0", &["!CB/DB", "!read from"]),
];

#[test]
fn each_crash_gets_one_finding_with_its_owner_and_its_gpu() {
    let or_null = |text: &str| if text.is_empty() { Value::Null } else { text.into() };
    for &(file, id, owner, pci, words) in CASES {
        let report = report(file);
        let findings = report["findings"].as_array().unwrap();
        let serious =
            Vec::from_iter(findings.iter().filter(|finding| finding["severity"] != "info"));
        assert_eq!(
            (serious.len(), &report["verdict"]),
            (1, &json!("trouble")),
            "{file}: {findings:#?}"
        );
        assert_has(serious[0], &json!({ "id": id, "owner": or_null(owner), "pci": or_null(pci) }));
        let text = serious[0].to_string();
        for word in words {
            let is_right =
                word.strip_prefix('!').map_or(text.contains(word), |word| !text.contains(word));
            assert!(is_right, "{file}: {word}: {text}");
        }
    }
}

#[test]
fn a_report_on_a_log_has_no_filler() {
    for &(file, ..) in CASES.iter().filter(|case| !case.0.contains("hive-one")) {
        let outcome = on_cases(&format!("report {file}")).expect(0);
        let said = outcome.stdout + &outcome.stderr;
        for filler in
            ["when, over", "proves no limit", "to test a remedy", "LC_ALL", "µs", "not loaded"]
        {
            assert!(!said.contains(filler), "{said}");
        }
    }
}

#[test]
fn a_healthy_boot_is_clear_in_spite_of_the_displays_errors() {
    let outcome = on_cases("report --format json crashes/healthy-noisy-boot.log").expect(0);
    assert_has(&outcome.document(), &json!({ "verdict": "clear", "findings": [] }));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_log_that_lacks_the_gpu_or_the_kinds_asked_for_clears_nothing() {
    let other_gpu = report("logs/saved/reference.log --gpu 0000:2e:00.0");
    assert_has(
        &other_gpu,
        &json!({ "verdict": "unknown", "why_unknown": "the log has no such GPU" }),
    );
    assert_eq!(report("logs/log-vram-lost.log --events queues")["verdict"], "unknown");
}

#[test]
fn every_saved_form_of_a_log_gives_the_same_crash() {
    let told = |report: &Value| {
        Vec::from_iter(
            report["incidents"].as_array().unwrap().iter().map(|one| one["detail"].clone()),
        )
    };
    let reference = report("logs/saved/reference.log");
    assert_eq!(
        (ids(&reference), &reference["findings"][0]["pid"], told(&reference).len()),
        (vec!["vm_fault"], &json!(6120), 3)
    );
    for entry in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/logs/saved")).unwrap()
    {
        let file = format!("logs/saved/{}", entry.unwrap().file_name().display());
        if file.ends_with("not-a-log.txt") {
            on_cases(&format!("report {file}")).expect(1).says("no line holds an event");
            continue;
        }
        let report = report(&file);
        assert_eq!(told(&report), told(&reference), "{file}");
        assert_has(
            &report["sources"][0]["coverage"],
            &json!({ "malformed": 0, "unknown_lines": 0 }),
        );
        assert!([json!(null), json!("node7")].contains(&report["sources"][0]["host"]), "{file}");
        let time = report["incidents"][0]["time"].as_str();
        assert!(time.is_none_or(|time| time.contains("-12-11T14:41:40")), "{file}");
    }
}

#[test]
fn nothing_is_claimed_from_the_fields_that_amd_smi_garbles() {
    let outcome = on_cases("report --format json logs/amd-smi-10.1.txt").expect(0).says("junk");
    let (process, truth) = (
        &outcome.document()["processes"][0],
        &report("logs/amd-smi-10.1.truth.txt")["processes"][0],
    );
    assert_eq!([process, truth].map(|one| &one["stalls"]["stopped_ns"]), [2_500_000_000_u64; 2]);
    assert!(process["pid"].is_null() && !process.to_string().contains("\"svm\""), "{process}");
    assert_eq!(outcome.document()["sources"][0]["events"], 5);
}
