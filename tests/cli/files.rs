//! `replay` and `report`.

use std::fs;
use std::io::Write;

use serde_json::json;

use crate::common::injected::{Series, expected_events};
use crate::common::*;

pub const FIXTURE: &str = "kfd-events/tests/fixtures/version-1.kfd";
const CAPTURE: &str = "tests/captures/linux-6.12.bin";

fn kinds(args: &str) -> String {
    let events = tool(&format!("replay --format json {args}")).finish().expect(0).lines();
    events.iter().map(|event| event["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

#[test]
fn the_captures_replay_to_what_was_injected() {
    for kernel in ["6.1", "6.12", "7.2", "7.3"] {
        let expected = expected_events(
            &fs::read_to_string(format!("tests/captures/linux-{kernel}.args")).unwrap(),
            Series::of(kernel),
        );
        let found = tool(&format!("replay --format json tests/captures/linux-{kernel}.bin"))
            .finish()
            .expect(0)
            .lines();
        assert_eq!(found.len(), expected.len());
        for (found, mut expected) in found.iter().zip(expected) {
            // Without its descriptor, a line that has no pid has no GPU either.
            if expected.get("pid").is_none() {
                expected["gpu_id"] = json!(null);
            }
            assert_has(found, &expected);
        }
    }
}

#[test]
fn a_recording_replays_with_its_own_clock_and_names() {
    let events = tool(&format!("replay --format json {FIXTURE}"))
        .finish()
        .expect(0)
        .says("simulator")
        .lines();
    assert_has(
        &events[1],
        &json!({"event": "page_fault_start", "time": "2026-12-25T08:00:01.300000000Z", "process": "py\n\u{fffd}", "simulated": true}),
    );
    let fault = events.iter().find(|event| event["event"] == "vm_fault").unwrap();
    // The 20 ns by which its later wall clock differs are the noise of measuring that.
    assert_has(fault, &json!({"time": "2026-12-25T08:00:02.100000000Z", "pid": 4242, "tid": 4250}));
    let loss = events.iter().rfind(|event| event["event"] == "loss").unwrap();
    assert_has(
        loss,
        &json!({"cause": "channel", "certain": true, "count": 7, "kinds": ["unmap_from_gpu"], "since_ns": 1860000000}),
    );

    let text = tool(&format!("replay {FIXTURE} --events migrate-end --count 1")).finish().stdout;
    let line = r#"08:00:01.300000  GPU 0   py\n\xff[4242]           migrate_end       2.000 MiB at 0x7f3a5c200000, system -> GPU, GPU page fault, buffer "kv cache""#;
    assert_eq!(text.lines().last(), Some(line));
}

#[test]
fn options_pick_events() {
    assert_eq!(
        kinds(&format!("{CAPTURE} --events power --events VMFAULT --count 4")),
        "vm_fault vm_fault vm_fault thermal_throttle"
    );
    assert_eq!(
        kinds(&format!("{CAPTURE} --events unmap_from_gpu,power --pid 31007")),
        "thermal_throttle thermal_throttle unmap_from_gpu"
    );
    assert_eq!(
        kinds(&format!("{CAPTURE} --events unmap_from_gpu --gpu id:6699")),
        "unmap_from_gpu unmap_from_gpu"
    );
    for window in
        ["--since 350ms --until 0.6s", "--since 08:00:01.35 --until 2026-12-25T09:00:01.6+01:00"]
    {
        assert_eq!(kinds(&format!("{FIXTURE} {window}")), "queue_eviction queue_restore");
    }
    tool(&format!("replay {CAPTURE} --gpu 0")).finish().expect(1).says("--gpu 0x1a2b");
    tool(&format!("replay {CAPTURE} --since 08:00:00")).finish().expect(1).says("wall clock");
}

#[test]
fn a_long_retried_stall_gets_a_line_and_another_at_its_end() {
    let events =
        tool(&format!("replay --format json --events queues --stall-threshold 50ms {FIXTURE}"))
            .finish()
            .lines();
    let alerts: Vec<_> = events.iter().filter(|event| event.get("duration_ns").is_some()).collect();
    assert_has(
        alerts[0],
        &json!({"event": "stall_ongoing", "pid": 4242, "duration_ns": 100_000_000, "trigger": "userptr"}),
    );
    assert_has(
        alerts[1],
        &json!({"event": "stall_ended", "duration_ns": 300_000_000, "ending": "restored"}),
    );
}

#[test]
fn pipes_and_gzip_give_the_same_result() {
    let bytes = fs::read(CAPTURE).unwrap();
    let plain = tool(&format!("replay {CAPTURE}")).finish().stdout;
    let in_two_members = [gzip(&bytes[..500]), gzip(&bytes[500..])].concat();
    for input in [&bytes, &in_two_members] {
        assert_eq!(tool("replay -").feed(input).expect(0).stdout, plain);
    }
    let cut = tool("replay -")
        .feed(&in_two_members[..in_two_members.len() - 60])
        .expect(0)
        .says("cut short");
    assert!(plain.starts_with(&cut.stdout) && cut.stdout.lines().count() > 10);
}

#[test]
fn statuses_tell_bad_lines_bad_files_and_bad_usage_apart() {
    let events = tool("replay - --format json")
        .feed("3 1\nnonsense\n4 1\n")
        .expect(0)
        .says("line 2")
        .lines();
    assert_has(&events[1], &json!({"event": "malformed", "raw": "nonsense"}));
    tool("report -").feed("nonsense\n").expect(1).says("no line holds an event");
    assert!(
        !tool(&format!("replay missing {CAPTURE}"))
            .finish()
            .expect(1)
            .says("missing")
            .stdout
            .is_empty()
    );
    for usage in [
        "replay",
        "--events nothing",
        "--gpu x",
        "--duration 5",
        "--simulate=x",
        "run",
        "report - --max-migrated 1x",
    ] {
        tool(usage).finish().expect(2);
    }
}

#[test]
fn a_report_has_the_documented_shape() {
    let report = tool(&format!("report --format json {FIXTURE}")).finish().expect(0).document();
    assert_has(
        &report["sources"][0],
        &json!({"file": FIXTURE, "host": "n17", "rank": 3, "simulated": true, "observed_ns": 2_000_000_000}),
    );
    assert_has(&report["sources"][0]["coverage"], &json!({"processes": "command"}));
    let process = &report["processes"][0];
    assert_has(process, &json!({"source": 0, "pid": 4242, "basis": "events", "ping_pong": []}));
    assert_has(
        &process["stalls"],
        &json!({"count": 1, "total_ns": 300_000_000, "longest_ns": 300_000_000, "retries": 1, "open": 0, "open_ns": 0}),
    );
    assert_has(
        &process["page_faults"],
        &json!({"count": 1, "unpaired": 0, "p50_ns": 900, "p99_ns": 900}),
    );
    assert_has(
        &process["migrations"],
        &json!({"count": 1, "failed": 0, "bytes_to_gpu": 2097152, "bytes_to_system": 0}),
    );
    assert_has(&report["processes"][1], &json!({"pid": 4300, "basis": "counters"}));
    assert_has(
        &report["gpus"][0],
        &json!({"source": 0, "pci": "0000:05:00.0", "throttles": 1, "vm_faults": 1, "resets": 1}),
    );
    assert_has(
        &report["regions"][0],
        &json!({"name": "stép", "stall_ns": 300_000_000, "bytes_to_gpu": 2097152, "complete": false}),
    );
}

#[test]
fn a_report_in_text_is_plain_and_says_when() {
    let text = tool(&format!("report --all {FIXTURE}")).finish().expect(0).stdout;
    assert!(text.contains("300 ms at 08:00:01.400") && text.contains("(simulated)"), "{text}");
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
}

#[test]
fn a_limit_gives_status_3_and_its_reason() {
    tool(&format!("report {FIXTURE} --max-stall 299ms"))
        .finish()
        .expect(3)
        .says("--max-stall exceeded");
    tool(&format!("report {CAPTURE} --max-resets 99"))
        .finish()
        .expect(3)
        .says("--max-resets cannot be proved");
}
