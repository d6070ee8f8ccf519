//! `trace`.

use std::fs;

use serde_json::{Value, json};

use crate::common::*;
use crate::files::{FIXTURE, gzip};

fn named<'a>(trace: &'a Value, name: &str) -> Vec<&'a Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name).collect()
}

fn times(trace: &Value, name: &str) -> Vec<f64> {
    named(trace, name).iter().map(|event| event["ts"].as_f64().unwrap()).collect()
}

#[test]
fn spans_counters_and_losses_are_on_the_boot_clock_under_their_exact_names() {
    let trace = tool(&format!("trace {FIXTURE} -o -")).finish().expect(0).document();
    assert_eq!(times(&trace, "stall"), [1_400_000.0, 1_700_000.0]);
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
    assert_eq!(times(&trace, "stall"), [2_400_000.0, 2_700_000.0]);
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
