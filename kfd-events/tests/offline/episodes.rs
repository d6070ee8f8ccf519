//! What a kernel log's messages add up to, alone and beside events.

use kfd_events::analysis::{Limit, Report, Verdict};

use crate::support::*;

const FAULT: &str = "[gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)";

/// Each message has its second, and is about GPU `a` of a [`Tape`] unless it has a prefix of its own.
fn messages(messages: &[(u64, &str)]) -> Vec<(u64, String)> {
    let whole = |text: &str| match text.starts_with("amdgpu")
        || text.starts_with("[drm")
        || text.starts_with("Linux")
    {
        true => text.to_owned(),
        false => format!("amdgpu 0000:05:00.0: {text}"),
    };
    messages.iter().map(|(second, text)| (*second, whole(text))).collect()
}

fn dmesg(lines: &[(u64, &str)]) -> String {
    messages(lines).iter().map(|(second, text)| format!("[{second}.000000] {text}\n")).collect()
}

fn kinds(report: &Report) -> Vec<&str> {
    report.incidents.iter().map(|incident| incident.kind).collect()
}

fn ids(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.id).filter(|&id| id != "no_evictions").collect()
}

/// Faults and resets, over all inputs.
fn counts(report: &Report) -> (u64, u64) {
    report
        .gpus
        .iter()
        .fold((0, 0), |(faults, resets), gpu| (faults + gpu.vm_faults, resets + gpu.resets))
}

const CRASH: &[(u64, &str)] = &[
    (10, FAULT),
    (10, "Process train pid 42 thread worker pid 43"),
    (10, "Faulty UTCL2 client ID: TCP (0x8)"),
    (12, "MES(1) failed to respond to msg=REMOVE_QUEUE"),
    (12, "amdgpu: Failed to evict process queues"),
    (12, "GPU reset begin!. Source:  3"),
    (13, "MES(1) failed to respond to msg=SUSPEND"),
    (15, "GPU reset succeeded, trying to resume"),
    (15, "VRAM is lost due to GPU reset!"),
    (16, "GPU reset(1) succeeded!"),
];

fn crash_as_events() -> Tape {
    Tape::new()
        .raw(10 * SECOND + MS, 10, "vm_faults", "1 2b:worker")
        .raw(12 * SECOND + MS, 10, "device", "3 1 MES hang")
        .raw(16 * SECOND, 10, "device", r"4 1\x20")
}

#[test]
fn a_fault_a_failed_eviction_and_the_reset_are_one_finding() {
    let report = report(&dmesg(CRASH));
    assert_eq!((ids(&report), counts(&report)), (vec!["vm_fault"], (1, 1)));
    assert_eq!(kinds(&report), ["vm_fault", "scheduler_hang", "reset"]);
    assert!(
        report.findings[0].evidence[0].ends_with("which erased VRAM, and recovered after 4.00 s")
    );
}

#[test]
fn trouble_that_is_far_apart_or_on_another_gpu_is_another_episode() {
    let report = report(&dmesg(&[
        (10, FAULT),
        (11, "amdgpu 0000:06:00.0: qcm fence wait loop timeout expired"),
        (60, "GPU reset begin!"),
        (61, "GPU reset(1) failed"),
        (90, FAULT),
        (91, "GPU reset begin!. Source:  5"),
    ]));
    assert_eq!(
        (ids(&report), counts(&report)),
        (vec!["gpu_reset", "vm_fault", "scheduler_hang"], (2, 2))
    );
    assert!(report.findings[0].evidence[0].ends_with("did not recover"));
}

#[test]
fn linux_6_1_names_the_device_only_at_the_reset() {
    let report = report(&dmesg(&[
        (10, "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring comp_1.0.1 timeout, signaled seq=1, emitted seq=2"),
        (10, "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* Process information: process Web Content pid 7 thread t pid 8"),
        (10, "amdgpu: GPU reset begin!"),
    ]).replace("] amdgpu: GPU", "] amdgpu 0000:05:00.0: amdgpu: GPU"));
    let timeout = &report.incidents[0];
    assert_eq!((ids(&report), timeout.pci), (vec!["ring_timeout"], "05:00.0".parse().ok()));
    assert_eq!(timeout.name.as_ref().unwrap().as_bytes(), b"Web Content");
}

#[test]
fn only_a_full_reset_counts_as_one() {
    let report = report(&dmesg(&[
        (5, "MODE2 reset"),
        (10, "ring gfx_0.0.0 timeout, signaled seq=1, emitted seq=2"),
        (10, "Starting gfx_0.0.0 ring reset"),
        (10, "Ring gfx_0.0.0 reset succeeded"),
        (10, "[drm] device wedged, but recovered through reset"),
        (50, "ring gfx_0.0.0 timeout, but soft recovered"),
        (90, "0 uncorrectable hardware errors detected in umc block"),
        (
            90,
            "{1}socket: 0, die: 1, 3 uncorrectable hardware errors detected in total in umc block",
        ),
    ]));
    assert_eq!((kinds(&report), counts(&report)), (vec!["ring_timeout"; 2], (0, 0)));
}

#[test]
fn the_lines_of_two_gpus_can_be_mixed() {
    let other = |text| format!("amdgpu 0000:06:00.0: {text}");
    let (fault, process) = (other(FAULT), other("Process b pid 2 thread b pid 2"));
    let report = report(&dmesg(&[
        (1, FAULT),
        (1, &fault),
        (1, &process),
        (1, "Process a pid 1 thread a pid 1"),
    ]));
    let faults =
        report.incidents.iter().map(|one| (one.pci.unwrap().to_string(), one.pid.unwrap().get()));
    assert_eq!(Vec::from_iter(faults), [("0000:05:00.0".into(), 1), ("0000:06:00.0".into(), 2)]);
}

#[test]
fn a_log_can_break_a_limit_but_meets_none() {
    let report = report(&dmesg(CRASH));
    assert!(matches!(report.check(Limit::Resets(0)), Verdict::Broken(_)));
    for limit in [Limit::Resets(9), Limit::Throttles(0), Limit::Stall(std::time::Duration::MAX)] {
        assert!(matches!(report.check(limit), Verdict::Unproved(_)));
    }
}

#[track_caller]
fn assert_joined(report: &Report) {
    assert_eq!((ids(report), counts(report)), (vec!["vm_fault"], (1, 1)), "{report:#?}");
    assert_eq!(kinds(report), ["vm_fault", "scheduler_hang", "reset"]);
    assert!(report.incidents[0].detail.starts_with("train (pid 42): a shader (TCP)"));
    assert_eq!(report.incidents[2].unix_ns, Some(1_700_000_012_001_000_000));
}

#[test]
fn messages_in_a_recording_add_to_its_events_and_count_once() {
    let escaped = |text: &str| format!(" line={}", text.replace(' ', r"\x20"));
    let lines = messages(CRASH);
    let (fault, rest) = lines.split_at(3);
    let fault: String = fault.iter().map(|(_, text)| escaped(text)).collect();
    let tape = crash_as_events().line(format!("kernel_log at={}{fault}", 10 * SECOND));
    let add = |tape: Tape, (second, text): &(u64, String)| {
        tape.line(format!("kernel_log at={}{}", second * SECOND, escaped(text)))
    };
    let text = rest.iter().fold(tape, add).text();
    assert_joined(&report(&text));
    // Two ranks of one host read the same log.
    assert_joined(&Report::new([summary(&text), summary(&text)]));
}

#[test]
fn a_log_beside_a_recording_is_joined_by_either_clock() {
    let recording = crash_as_events().text();
    let journal = |host: &str| -> String {
        let line =
            |(second, text)| format!("{}.000000 {host} kernel: {text}\n", 1_700_000_000 + second);
        messages(CRASH).into_iter().map(line).collect()
    };
    assert_joined(&Report::new([summary(&dmesg(CRASH)), summary(&recording)]));
    assert_joined(&Report::new([summary(&recording), summary(&journal("n1.example"))]));
    assert_eq!(counts(&Report::new([summary(&recording), summary(&journal("n2"))])), (2, 2));
    assert_eq!(counts(&Report::new([summary(&journal("n1")), summary(&journal("n1"))])), (1, 1));
}

#[test]
fn a_fault_that_is_read_after_its_reset_is_listed_before_it() {
    let recording = Tape::new()
        .raw(12 * SECOND, 10, "device", "3 1 MES hang")
        .raw(12 * SECOND + MS, 10, "vm_faults", "1 2b:worker")
        .text();
    let report = Report::new([
        summary(&recording),
        summary(&dmesg(&[(11, FAULT), (12, "GPU reset begin!")])),
    ]);
    assert_eq!(kinds(&report), ["vm_fault", "reset"]);
}

#[test]
fn a_flood_is_counted_in_full_and_leaves_room_for_the_reset() {
    let throttle = "WARN: GPU is throttled, expect performance decrease. PPT.";
    let mut lines: Vec<_> = (1..=5000).map(|minute| (minute * 60, throttle)).collect();
    lines.push((400_000, "GPU reset begin!"));
    let report = report(&dmesg(&lines));
    assert_eq!((report.gpus[0].throttles, ids(&report)), (5000, vec!["gpu_reset", "throttling"]));
}

#[test]
fn a_boots_first_lines_tell_which_known_problems_can_apply() {
    let remedy = |boot: &[(u64, &str)]| {
        report(&dmesg(&[boot, &[(10, FAULT)]].concat())).findings[0].remedy.clone().unwrap()
    };
    let (kernel, navi_31) =
        ((1, "Linux version 6.18.3-arch1-1 (gcc)"), (2, "amdgpu: added device 1002:744c"));
    assert!(remedy(&[kernel, navi_31]).contains("6.17.9"));
    assert!(remedy(&[(2, "amdgpu: added device 1002:1586")]).contains("0x80"));
    assert!(!remedy(&[kernel]).contains("http") && !remedy(&[navi_31]).contains("http"));
}

#[test]
fn the_log_decides_what_came_first_where_its_clock_is_off() {
    let lines =
        [(10, FAULT), (10, "qcm fence wait loop timeout expired"), (10, "GPU reset begin!")];
    for events_at in [9 * SECOND, 11 * SECOND] {
        let events = Tape::new()
            .raw(events_at, 10, "vm_faults", "1 2b:worker")
            .raw(events_at + MS, 10, "device", "3 1")
            .raw(events_at + 2 * MS, 10, "device", "4 1");
        let report = Report::new([summary(&dmesg(&lines)), summary(&events.text())]);
        assert_eq!(kinds(&report), ["vm_fault", "scheduler_hang", "reset"]);
        assert!(!ids(&report).contains(&"scheduler_hang"));
    }
}

#[test]
fn a_fault_and_its_reset_are_one_finding_without_the_log_too() {
    let report = crash_as_events().report();
    assert_eq!((ids(&report), counts(&report)), (vec!["vm_fault"], (1, 1)));
}

#[test]
fn a_crash_keeps_its_name_when_a_recording_is_added_to_its_log() {
    let log = dmesg(&[
        (10, "ring gfx_0.0.0 timeout, signaled seq=8811, emitted seq=8813"),
        (12, "GPU reset begin!"),
        (14, "GPU reset succeeded, trying to resume"),
    ]);
    let recording = Tape::new()
        .raw(12 * SECOND, 10, "device", "3 1 job hang")
        .raw(14 * SECOND, 10, "device", r"4 1\x20")
        .text();
    for inputs in [&[&log][..], &[&log, &recording], &[&recording, &log]] {
        let report = Report::new(inputs.iter().map(|text| summary(text)));
        assert_eq!((ids(&report), counts(&report)), (vec!["ring_timeout"], (0, 1)));
    }
}

#[test]
fn a_second_gpus_fault_has_a_finding_after_more_faults_than_are_listed() {
    let mut lines = Vec::from_iter((1..5000).map(|fault| (20 * fault, FAULT)));
    let of_second_gpu = format!("amdgpu 0000:06:00.0: {FAULT}");
    lines.insert(2500, (50_010, &of_second_gpu));
    let report = report(&dmesg(&lines));
    let summaries = Vec::from_iter(report.findings.iter().map(|finding| &finding.summary[..]));
    let expected = [
        "GPU 0000:05:00.0 had 4999 VM faults (illegal memory access)",
        "GPU 0000:06:00.0 had 1 VM fault (illegal memory access)",
    ];
    assert_eq!(summaries, expected);
}
