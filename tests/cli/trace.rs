//! `trace`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;
use crate::files::{FIXTURE, gzip};

/// The edges of the fixture's stalls, on a clock that is one second ahead of its own.
const MERGED_STALLS: [f64; 4] = [2_400_000.0, 2_700_000.0, 3_100_000.0, 3_300_000.0];

fn named<'a>(trace: &'a Value, name: &str) -> Vec<&'a Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name).collect()
}

pub fn times(trace: &Value, name: &str) -> Vec<f64> {
    named(trace, name).iter().map(|event| event["ts"].as_f64().unwrap()).collect()
}

#[test]
fn spans_counters_and_losses_are_on_the_boot_clock_under_their_exact_names() {
    let trace = tool(&format!("trace {FIXTURE} -o -")).finish().expect(0).document();
    // The second stall is that of the VM fault.
    assert_eq!(times(&trace, "stall"), [1_400_000.0, 1_700_000.0, 2_100_000.0, 2_300_000.0]);
    assert_eq!(times(&trace, "migration to GPU 0"), [1_300_000.1, 1_300_000.8]);
    assert_eq!(times(&trace, "stép"), [1_200_000.0, 1_800_000.0]);
    assert_eq!(times(&trace, "loss"), [1_860_000.0, 1_900_000.0]);
    assert_has(
        named(&trace, "GPU 0 bytes moved")[0],
        &json!({"ph": "C", "pid": 4242, "args": {"to_gpu": 2097152, "to_system": 0}}),
    );
    assert_eq!(named(&trace, "vm_fault")[0]["args"]["task"], "a\\b ");
    assert!(
        named(&trace, "process_name")
            .iter()
            .any(|event| event["pid"] == 4242 && event["args"]["name"] == "py\n\u{fffd}")
    );
}

#[test]
fn a_merge_keeps_the_other_trace_byte_for_byte_and_takes_its_clock() {
    let before = r#"{ "schemaVersion": 1, "traceEvents": [
      {"ph": "X", "name": "aten::mm ]", "pid": 4242, "tid": 1, "ts": 1000001.000, "dur": 2000000.500},
      {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"name": "theirs"}} "#;
    let after = r#"], "baseTimeNanoseconds": 1798185599000000000 }"#;
    let merged = tool(&format!("trace {FIXTURE} --merge - -o -"))
        .feed(gzip(format!("{before}{after}").as_bytes()))
        .expect(0);
    assert!(
        merged.stdout.starts_with(before)
            && merged.stdout.ends_with(after)
            && !merged.stderr.contains("overlap")
    );
    let trace = merged.document();
    assert_eq!(times(&trace, "stall"), MERGED_STALLS);
    assert!(named(&trace, "process_name").iter().all(|event| event["pid"] != 4242));

    tool(&format!("trace {FIXTURE} --merge - -o -"))
        .feed(r#"[{"ts": 5}]"#)
        .expect(0)
        .says("do not overlap");
    tool(&format!("trace {FIXTURE} --merge - -o -"))
        .feed("{}")
        .expect(1)
        .says("export_chrome_trace");
    tool("trace tests/captures/linux-6.1.bin --merge - -o -")
        .feed("[]")
        .expect(1)
        .says("wall clock");
}

#[test]
fn a_trace_overwrites_neither_its_input_nor_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        fs::copy(FIXTURE, folder.path().join(name)).unwrap();
    }
    tool("trace a -o ./a --force").current_dir(&folder).finish().expect(1).says("also an input");
    tool("trace a -o b").current_dir(&folder).finish().expect(1).says("is a recording");
    assert!(
        ["a", "b"]
            .iter()
            .all(|name| fs::read(folder.path().join(name)).unwrap() == fs::read(FIXTURE).unwrap())
    );
}

/// Merges the fixture into `other`, and returns what was written.
fn merge(other: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    tool(&format!("trace {FIXTURE} --merge - -o")).arg(&out).feed(other).expect(0);
    fs::read(out).unwrap()
}

#[test]
fn a_merge_accepts_what_perfetto_loads_and_changes_none_of_it() {
    let base = br#"], "baseTimeNanoseconds": 1798185599000000000}"#;
    let values: [&[u8]; 9] = [
        b"inf",
        b"NaN",
        b"-Infinity",
        b"\"\xff\x01\n\0\"",
        br#""C:\dir\u12""#,
        br#""a"b"c""#,
        br#""\"}]\\""#,
        b"[1",
        b"1,",
    ];
    for value in values {
        let before =
            [br#"{"traceEvents": [{"args": {"v": "#, value, br#"}, "pid": 4242}"#].concat();
        let merged = merge(&[&before[..], base].concat());
        let ours = merged.strip_prefix(&before[..]).unwrap().strip_suffix(base).unwrap();
        let ours = format!(r#"{{"traceEvents": [{{}}{}]}}"#, str::from_utf8(ours).unwrap());
        let trace: Value = serde_json::from_str(&ours).unwrap();
        // Both the clock and the pid come after the odd value.
        assert_eq!(times(&trace, "stall"), MERGED_STALLS);
        assert!(named(&trace, "process_name").iter().all(|event| event["pid"] != 4242));
    }
}

#[test]
fn a_merge_completes_a_list_that_is_open_or_ends_in_a_comma() {
    for other in ["[{}", "[{},\n", "[{},]", "\u{feff}[{}]", "[{}\r\n]\r\n"] {
        let events: Vec<Value> = serde_json::from_slice(&merge(other.as_bytes())).unwrap();
        assert_eq!(events[0], json!({}));
        assert_eq!(events.iter().filter(|event| event["name"] == "stall").count(), 4);
    }
    let torn = merge(br#"[{}, {"name": "a"#);
    assert!(torn.starts_with(b"[{}, \n{\"ph\"") && torn.ends_with(b"}\n,{\"name\": \"a"));
}

#[test]
fn the_base_time_of_a_merge_may_be_a_float_or_a_string() {
    for base in ["1798185599000000000.0", "1.798185599e18", r#""1798185599000000000""#] {
        let other = format!(r#"{{"baseTimeNanoseconds": {base}, "traceEvents": []}}"#);
        let trace = serde_json::from_slice(&merge(other.as_bytes())).unwrap();
        assert_eq!(times(&trace, "stall"), MERGED_STALLS);
    }
}

#[test]
fn a_bad_merge_is_refused_before_the_output_is_touched() {
    let folder = tempfile::tempdir().unwrap();
    let (other, out) = (folder.path().join("other"), folder.path().join("out"));
    let refused = |words| {
        let mut command = tool(&format!("trace {FIXTURE} -o"));
        command.arg(&out).arg("--merge").arg(&other).finish().expect(1).says(words);
        assert!(!out.exists());
    };
    for (text, words) in [
        ("", "not a trace"),
        (r#"{"traceEvents": 1}"#, "not a trace"),
        (r#"{"traceEvents": [{}"#, "cut short"),
        (r#"{"traceEvents": [], "baseTimeNanoseconds": 17"#, "cut short"),
        (r#"{"traceEvents": [], "baseTimeNanoseconds": inf}"#, "not a time"),
        ("[{}, null]", "after 5 bytes"),
    ] {
        fs::write(&other, text).unwrap();
        refused(words);
    }
    fs::File::create(&other).unwrap().set_len((2 << 30) + 1).unwrap();
    refused("limit of 2.00 GiB");
    tool("trace - --merge - -o -").finish().expect(1).says("only once");
}

#[test]
fn there_can_be_more_inputs_than_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let stall = "9 100 -42 a 2\na 300 -42 a 0\n";
    for index in 0..200 {
        fs::write(folder.path().join(format!("{index}.log")), stall).unwrap();
    }
    let limited = |args: &str| {
        let script = format!(r#"ulimit -n 32 && exec "$0" {args}"#);
        Command::new("sh").args(["-c", &script, &tool_path()]).current_dir(&folder).feed(stall)
    };
    let trace = limited("trace *.log - -o -").expect(0).document();
    assert_eq!(times(&trace, "stall"), [0.1, 0.3].repeat(201));
    assert_eq!(limited("replay --format json *.log").expect(0).lines().len(), 400);
    let report = limited("report --format json *.log").expect(0).document();
    assert_eq!(report["sources"].as_array().unwrap().len(), 200);

    limited("trace *.log missing -o out").expect(1).says("missing");
    assert!(!folder.path().join("out").exists());
}

#[test]
fn a_simulated_stall_has_the_same_cause_as_in_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| tool(args).current_dir(&folder).finish().expect(0).document();
    let record = "watch --simulate=eviction-storm --count 40 --record storm.kfd";
    tool(record).current_dir(&folder).finish().expect(0);
    let (report, trace) = (run("report storm.kfd --format json"), run("trace storm.kfd -o -"));
    let (cause, stalls) = (&report["processes"][0]["causes"][0]["cause"], named(&trace, "stall"));
    assert_eq!(cause, "compaction");
    let begins = Vec::from_iter(stalls.iter().filter(|record| record["ph"] == "b"));
    assert!(!begins.is_empty() && begins.iter().all(|begin| begin["args"]["cause"] == *cause));
}
