//! Which GPU is to blame, and what only follows from its failure.

use crate::support::*;

const INTERRUPT: &str = "@06 {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!";
const RECORD: &str =
    "@86 {1}socket: 2, die: 1, 12 new uncorrectable hardware errors detected in gfx block";
const TIMEOUT: &str = "@86 ring gfx timeout, signaled seq=1, emitted seq=2";
const FAULT: &str = "@86 [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)";
const RESET: [(u64, &str); 5] = [
    (11, "@06 GPU reset begin!"),
    (12, "@06 MODE1 reset"),
    (12, "@86 MODE1 reset"),
    (18, "@06 GPU reset(1) succeeded!"),
    (18, "@86 GPU reset(1) succeeded!"),
];

#[track_caller]
fn assert_blames(messages: &[(u64, &str)], expected: &[&str], resets: u64) {
    let mut messages = messages.to_vec();
    messages.sort_by_key(|(second, _)| *second);
    let report = report(&log_of(&messages));
    assert_eq!(blamed(&report), expected, "{:#?}", report.findings);
    assert_eq!(report.gpus.iter().map(|gpu| gpu.resets).sum::<u64>(), resets);
}

#[test]
fn the_record_names_the_gpu_even_without_the_boots_lines_and_after_the_reset_has_begun() {
    for second in [10, 13] {
        assert_blames(
            &[&[(10, INTERRUPT), (second, RECORD)], &RESET[..]].concat(),
            &["hardware_error 86"],
            1,
        );
    }
}

#[test]
fn without_a_record_no_gpu_is_blamed() {
    assert_blames(&[&[(10, INTERRUPT)], &RESET[..]].concat(), &["hardware_error"], 1);
    let other = INTERRUPT.replace("@06", "@86");
    assert_blames(
        &[&[(10, &*other), (10, INTERRUPT)], &RESET[..]].concat(),
        &["hardware_error"],
        1,
    );
    assert!(
        !report(&log_of(&[(10, INTERRUPT)])).findings[0]
            .remedy
            .as_ref()
            .unwrap()
            .contains("replaced")
    );
}

#[test]
fn a_fault_on_any_gpu_of_the_hive_explains_its_reset() {
    assert_blames(&[&[(9, FAULT)], &RESET[..]].concat(), &["vm_fault 86"], 1);
}

#[test]
fn gpus_of_different_hives_or_of_none_are_not_blamed_for_each_other() {
    let hives = [(1, "@06 XGMI: Add node 0, hive 0x1."), (1, "@86 XGMI: Add node 0, hive 0x2.")];
    let own = [(10, INTERRUPT), (10, RECORD), RESET[0], RESET[3]];
    assert_blames(&[&hives[..], &own].concat(), &["hardware_error 86", "hardware_error"], 1);
    let both = [RESET[0], (11, "@86 GPU reset begin!"), RESET[3], (19, "@86 GPU reset(1) failed")];
    assert_blames(&both, &["gpu_reset 06", "gpu_reset 86"], 2);
}

#[test]
fn a_hive_has_not_recovered_if_one_of_its_gpus_has_not() {
    let report = report(&log_of(&[RESET[0], RESET[2], (18, "@86 GPU reset(1) failed"), RESET[3]]));
    assert_eq!(report.incidents.len(), 1);
    assert!(report.incidents[0].detail.ends_with("did not recover"));
}

#[test]
fn the_events_of_a_hives_gpus_are_one_reset() {
    let reset = |cause: &str| {
        let begun = Tape::on("hive=7").raw(SECOND, 10, "device", format!("3 1 {cause}")).raw(
            2 * SECOND,
            11,
            "device",
            format!("3 4 {cause}"),
        );
        begun.raw(8 * SECOND, 10, "device", "4 1").raw(9 * SECOND, 11, "device", "4 4").report()
    };
    let for_error = reset("RAS error");
    assert_eq!((for_error.incidents.len(), for_error.findings[0].pci), (1, None));
    assert!(for_error.incidents[0].detail.ends_with("recovered after 8.00 s"));
}

#[test]
fn a_timeout_follows_from_a_lost_gpu_until_the_driver_starts_that_again() {
    let lost = (10, "@86 device lost from bus!");
    assert_blames(&[lost, (9000, TIMEOUT)], &["hardware_error 86"], 0);
    let started = (500, "[drm] Initialized amdgpu 3.61.0 for 0000:86:00.0 on minor 1");
    assert_blames(&[lost, started, (9000, TIMEOUT)], &["hardware_error 86", "ring_timeout 86"], 0);
    assert_blames(
        &[lost, (20, &TIMEOUT.replace("@86", "@06"))],
        &["hardware_error 86", "ring_timeout 06"],
        0,
    );
}

#[test]
fn a_fault_after_a_reset_is_no_effect_of_it() {
    let (begun, ended) = ((10, "@86 GPU reset begin!"), (12, "@86 GPU reset(1) succeeded!"));
    assert_blames(&[begun, (11, FAULT), ended], &["gpu_reset 86"], 1);
    assert_blames(&[begun, ended, (13, FAULT)], &["gpu_reset 86", "vm_fault 86"], 1);
}

#[test]
fn a_task_that_hangs_behind_a_stuck_reset_is_part_of_it() {
    let hung = [
        (140, "INFO: task kworker/u8:2:77 blocked for more than 122 seconds."),
        (140, " amdgpu_fence_wait_empty+0x5c/0xc0 [amdgpu]"),
    ];
    assert_blames(
        &[&[(9, TIMEOUT), (10, "@86 GPU reset begin!")], &hung[..]].concat(),
        &["ring_timeout 86"],
        1,
    );
}
