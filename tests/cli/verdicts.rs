//! Small recordings that invite a wrong verdict. Each lasts 100 s, unless its test says otherwise.

use serde_json::{Value, json};

use crate::common::{Outcome, Run, assert_has, ids, tool};

const SECOND: u64 = 1_000_000_000;

pub fn on_cases(args: &str) -> Outcome {
    tool(args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).finish()
}

pub fn report(args: &str) -> Value {
    on_cases(&format!("report --format json {args}")).expect(0).document()
}

#[track_caller]
fn assert_stopped(process: &Value, certain: u64, possible: u64) {
    assert_has(&process["stalls"], &json!({ "stopped_ns": certain, "possible_ns": possible }));
}

#[track_caller]
fn assert_unproved(args: &str) -> Outcome {
    let outcome = on_cases(&format!("report {args} --max-stall 1ms"));
    assert!(outcome.stdout.contains("No verdict"), "{outcome:#?}");
    outcome.expect(3).says("--max-stall cannot be proved")
}

#[track_caller]
fn assert_broken(file: &str, stopped: &str) {
    let reason = format!("--max-stall exceeded: pid 42 was stopped for {stopped}");
    on_cases(&format!("report {file} --max-stall 1s")).expect(3).says(&reason);
}

#[test]
fn a_window_outside_the_file_proves_nothing() {
    assert_unproved("long-stall.kfd --since 1h").says("outside the input");
}

#[test]
fn a_pid_that_is_not_in_the_file_proves_nothing() {
    assert_unproved("long-stall.kfd --pid 43").says("never seen");
}

#[test]
fn loss_before_a_window_casts_doubt_into_it() {
    let args = "loss-before-window.kfd --since 10s --until 20s";
    assert_unproved(args).says("may have been lost");
    assert_stopped(&report(args)["processes"][0], 0, 10 * SECOND);
}

#[test]
fn a_lone_restore_after_a_window_casts_doubt_into_it() {
    let args = "restore-after-window.kfd --until 20s";
    assert_unproved(args);
    assert_stopped(&report(args)["processes"][0], 0, 20 * SECOND);
}

#[test]
fn a_reset_of_another_gpu_does_not_end_a_stall() {
    assert_broken("reset-of-other-gpu.kfd", "99.0 s");
    assert!(!ids(&report("reset-of-other-gpu.kfd")).contains(&"eviction_before_reset"));
}

#[test]
fn a_ttm_stall_lasts_until_the_process_is_killed() {
    assert_broken("killed-in-ttm-stall.kfd", "4.50 s");
    assert_eq!(ids(&report("killed-in-ttm-stall.kfd")), ["hang", "vram_pressure"]);
}

#[test]
fn the_survivor_of_a_reset_stays_stopped_and_needs_a_restart() {
    assert_broken("survivor-of-reset.kfd", "90.0 s");
    let report = report("survivor-of-reset.kfd");
    assert_stopped(&report["processes"][0], 89_999_500_000, 89_999_500_000);
    assert!(report["findings"][0]["remedy"].as_str().unwrap().starts_with("restart"));
}

#[test]
fn the_gap_after_an_orphaned_eviction_is_only_possible() {
    assert_stopped(&report("orphan-then-stalls.kfd")["processes"][0], SECOND, 40 * SECOND);
}

#[test]
fn an_open_stall_is_the_same_in_every_view() {
    // The stall runs from 1 s to the end, and the region ends at 99 s.
    for (window, seconds) in [("", 99), ("--until 99s", 98)] {
        let report = report(&format!("open-in-region.kfd {window}"));
        assert_stopped(&report["processes"][0], seconds * SECOND, seconds * SECOND);
        let in_region = json!({ "stall_ns": 98 * SECOND, "possible_stall_ns": 98 * SECOND });
        assert_has(&report["regions"][0], &in_region);

        let trace =
            on_cases(&format!("trace open-in-region.kfd -o - {window}")).expect(0).document();
        let edges = trace["traceEvents"].as_array().unwrap().iter();
        let edges = edges.filter(|event| event["name"] == "stall");
        let micros: Vec<f64> = edges.map(|event| event["ts"].as_f64().unwrap()).collect();
        assert_eq!((micros.len(), micros[1] - micros[0]), (2, seconds as f64 * 1e6));
    }
}

#[test]
fn a_steady_stall_has_a_level_strip() {
    let text = on_cases("report open-in-region.kfd --since 2s").expect(0).stdout;
    assert!(text.contains(&format!("|{}|", "█".repeat(60))), "{text}");
}

#[test]
fn a_region_before_the_window_is_left_out() {
    assert_eq!(report("region-before-window.kfd")["regions"][0]["stall_ns"], 4 * SECOND);
    assert_eq!(report("region-before-window.kfd --since 50s")["regions"], json!([]));
}

#[test]
fn a_reused_pid_has_a_row_for_each_owner() {
    let report = report("reused-pid.kfd");
    let [first, second] = &report["processes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&first["name"], &second["name"]], ["first", "second"]);
    assert_stopped(first, SECOND, SECOND);
    assert_stopped(second, 1_000_000, 1_000_000);
}

#[test]
fn counters_and_events_of_one_stall_are_not_added() {
    assert_stopped(&report("counters-and-events.kfd")["processes"][0], SECOND, SECOND);
}

#[test]
fn a_huge_counter_does_not_overflow() {
    assert_eq!(report("huge-counter.kfd")["processes"][0]["page_faults"]["count"], u64::MAX);
}

#[test]
fn a_long_watch_does_not_rule_out_the_stalls_of_a_short_process() {
    // The watch lasts 900 s. The process uses the GPU for 12 s, with 60 stalls of 100 ms.
    assert_eq!(ids(&report("ruled-out.kfd")), ["stalls"]);
    let text = on_cases("report ruled-out.kfd").expect(0).stdout;
    assert!(text.contains("6.00 s of 12.0 s (50 %)") && !text.contains("elsewhere"));
}

#[test]
fn a_busy_job_gets_its_true_cause_or_none() {
    let cause = |who: &str| {
        let args = format!("report --format json tests/cases/busy-cow-spawn.{who}.kfd.gz");
        tool(&args).finish().expect(0).document()["processes"][0]["causes"].clone()
    };
    assert_eq!(cause("root")[0]["cause"], "copy_on_write");
    let [unproved] = &cause("user").as_array().unwrap().clone()[..] else {
        panic!("several causes")
    };
    assert_eq!(unproved["cause"], "unknown");
    assert!(unproved["candidates"].as_array().unwrap().contains(&"copy_on_write".into()));
}
