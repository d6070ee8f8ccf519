//! What the ROCm runtime's log and `amd-smi event` can tell.

use kfd_events::recording::Reader;
use kfd_events::{Decoder, Item};

use crate::support::*;

/// Each line is a millisecond and `E` for an eviction, `R` for a restore, or any other event.
fn runtime_log(lines: &[(u64, &str)]) -> String {
    let line = |(ms, what): &(u64, &str)| {
        let what = match *what {
            "E" => "QUEUE_EVICTION SVM GPU0(0x10)",
            "R" => "QUEUE_RESTORE GPU0(0x10)",
            other => other,
        };
        format!("ROCr HMM event: {} {what}\n", ms * MS)
    };
    lines.iter().map(line).collect()
}

/// The certain milliseconds, and whether the reader warns of the NUL bug.
fn stopped(lines: &[(u64, &str)]) -> (u64, bool) {
    let text = runtime_log(lines);
    let mut reader = Reader::new(text.as_bytes()).unwrap();
    assert_eq!(reader.by_ref().count(), lines.len());
    let warns = reader.remarks().iter().any(|remark| remark.contains("NUL"));
    (report(&text).processes[0].stalls.stopped_ns / MS, warns)
}

#[test]
fn a_restore_with_nothing_left_to_undo_shows_that_the_one_before_was_a_retry() {
    let two_stalls = [
        (0, "E"),
        (1, "R"),
        (50, "R"),
        (100, "R"),
        (900, "E"),
        (910, "E"),
        (920, "R"),
        (930, "R"),
        (990, "R"),
    ];
    assert_eq!(stopped(&two_stalls), (100 + 90, false));
    // The first restore may have been a retry, but nothing shows that.
    assert_eq!(stopped(&[(0, "E"), (1, "R"), (50, "E"), (60, "R"), (70, "R")]), (1 + 20, false));
}

#[test]
fn retries_of_one_gpu_or_run_say_nothing_of_another() {
    let (other_gpu, other_run) = ("QUEUE_RESTORE GPU1(0x20)", "QUEUE_RESTORE GPU0(0x99)");
    assert_eq!(stopped(&[(0, "E"), (10, "R"), (500, other_gpu), (900, other_run)]), (10, false));
}

#[test]
fn swallowed_lines_are_warned_of_and_never_turn_running_time_into_a_stall() {
    // The evictions at 980 ms and 20 s were swallowed.
    assert_eq!(stopped(&[(0, "E"), (10, "R"), (990, "R"), (20_010, "R")]), (10, true));
    let end_without_start = "PAGE_FAULT_END Map GPU0(0x10) 4096";
    assert_eq!(stopped(&[(0, "E"), (10, "R"), (500, end_without_start), (990, "R")]), (10, true));
    // This shape fits one long stall and the bug alike.
    assert_eq!(stopped(&[(0, "E"), (10, "R"), (990, "R")]), (990, true));
}

/// Each name and message as amd-smi's library words it, with the driver's line that it came from.
const AMD_SMI: [(&str, &str, &str); 11] = [
    ("VMFAULT", "PID: 6699  task name: Web Content", "1 1a2b:Web Content"),
    ("THERMAL_THROTTLE", "bitmask: 0x4  counter: 0x10", "2 4:10"),
    (
        "GPU_PRE_RESET",
        "reset sequence number: 31  reset cause: job hang on ring:gfx",
        "3 1f job hang on ring:gfx",
    ),
    ("GPU_POST_RESET", "reset sequence number: 31", "4 1f "),
    (
        "MIGRATE_START",
        "ns: 5  pid: 7  start: 0x7f12  size: 0x200  from: 0x0  to: 0xab  prefetch_loc: 0xab  preferred_loc: 0x0  migrate_trigger: 1",
        "5 5 -7 @7f12(200) 0->ab ab:0 1",
    ),
    (
        "MIGRATE_END",
        "ns: 6  pid: 7  start: 0x7f12  size: 0x200  from: 0x0  to: 0xab  migrate_trigger: 1  error_code: -12",
        "6 6 -7 @7f12(200) 0->ab 1 -12",
    ),
    ("PAGE_FAULT_START", "ns: 7  pid: 7  addr: 0x7f12  node: 0xab  rw: W", "7 7 -7 @7f12(ab) W"),
    (
        "PAGE_FAULT_END",
        "ns: 8  pid: 7  addr: 0x7f12  node: 0xab  migrate_update: M",
        "8 8 -7 @7f12(ab) M",
    ),
    ("QUEUE_RESTORE", "ns: 9  pid: 7  node: 0xab  rescheduled: N/A", "a 9 -7 ab"),
    (
        "UNMAP_FROM_GPU",
        "ns: 10  pid: 7  addr: 0x7f12  size: 0x10  node: 0xab  unmap_trigger: 2",
        "b 10 -7 @7f12(10) ab 2",
    ),
    ("PROCESS_END", "PID: 12345  task: a\"b", "d 3039 a\"b"),
];

#[test]
fn each_of_amd_smis_events_is_the_drivers_own_in_text_and_json() {
    let (mut text, mut json, mut lines) = (String::new(), Vec::new(), String::new());
    for (name, message, line) in AMD_SMI {
        let fields = message.split("  ").map(|field| field.split_once(": ").unwrap());
        text += &format!("GPU: 0\n    EVENT: {name}\n    MESSAGE:\n");
        fields
            .clone()
            .for_each(|(key, value)| text += &format!("        {}: {value}\n", key.to_uppercase()));
        let message: serde_json::Map<_, _> =
            fields.map(|(key, value)| (key.into(), value.into())).collect();
        json.push(format!(
            r#"[{{"gpu": 0, "event": "{name}", "message": {}}}]"#,
            serde_json::json!(message)
        ));
        lines += &format!("{line}\n");
    }
    let expected = decode(Decoder::new(), lines.as_bytes());
    assert!(expected.iter().all(|item| matches!(item, Item::Event(_))));
    assert_eq!(read(text), expected);
    assert_eq!(read(json.join("\n")), expected);
}

#[test]
fn an_amd_smi_event_without_a_stamp_gets_the_time_it_was_read() {
    let report = report(
        "GPU: 0\nTIMESTAMP: 1791000000\nEVENT: GPU_PRE_RESET\nMESSAGE:\nRESET SEQUENCE NUMBER: 1\n",
    );
    assert_eq!(report.incidents[0].unix_ns, Some(1_791_000_000 * SECOND as i64));
}
