//! The probe that proves causes. `tests/causes/run` grades the verdict on each cause.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::users::{User, open_folder};
use crate::common::*;
use crate::job::*;

const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";

#[test]
#[ignore = "needs the null GPU"]
fn jobs_that_stall_side_by_side_each_get_their_own_cause() {
    let job = "for action in fork madvise mprotect; do
        kfd-job plain=4 cpu register repeat=8 $action sleep=200 end truth >$action & done
        wait; cat fork madvise mprotect";
    let run = Job::of(User::Root, job).agrees();
    for (truth, cause) in run.truths.iter().zip(["fork", "madvise", "mprotect"]) {
        // A stall that began during another's call has no proof.
        let parts = process_in(&run.report, truth.pid)["causes"].as_array().unwrap();
        let proved = parts.iter().filter(|part| part["basis"] == "stack");
        let proved = Vec::from_iter(proved.map(|part| (part["cause"].clone(), part["by"].clone())));
        assert_eq!(proved, [(json!(cause), json!("kfd-job"))]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_cause_reaches_alerts_traces_and_metrics() {
    let folder = open_folder();
    let mut watch = tool("--format json --stall-threshold 1ms --record a.kfd");
    let (watcher, server) =
        (watch.current_dir(&folder).watching(), tool("serve --listen 0").watching());
    shell(
        "cp /job/kfd-job /tmp/desktop; kfd-job device=300 'sh=/tmp/desktop graphics=300 sleep=2500' busy=1",
    );
    let metrics = server.scrape();
    let seconds = metrics.sum(r#"kfd_stall_cause_seconds_total{cause="vram_pressure"}"#).unwrap();
    assert!(
        seconds >= 0.1 && metrics.sum("kfd_stall_cause_seconds_total") == Some(seconds),
        "{metrics:?}"
    );

    let proved = json!({"cause": "vram_pressure", "basis": "stack", "by": "desktop"});
    let lines = watcher.stop(Signal::SIGINT).expect(0).lines();
    assert_has(lines.iter().find(|line| line["event"] == "stall_ended").unwrap(), &proved);
    let trace = tool("trace a.kfd --output -").current_dir(&folder).finish().expect(0).document();
    let mut events = trace["traceEvents"].as_array().unwrap().iter();
    let stall = events.find(|event| event["args"]["trigger"] == "ttm" && event["name"] == "stall");
    assert_has(&stall.unwrap()["args"], &proved);
}

#[test]
#[ignore = "needs the null GPU"]
fn a_refusal_is_told_and_the_stalls_are_still_counted() {
    let before = fs::read(KPTR_RESTRICT).unwrap();
    fs::write(KPTR_RESTRICT, "2").unwrap();
    let run = Job::of(User::Root, "kfd-job plain=4 cpu register repeat=5 fork sleep=200 end truth");
    let watched = tool("--duration 1s").finish();
    fs::write(KPTR_RESTRICT, before).unwrap();
    assert_eq!(watched.expect(0).stderr.matches("kptr_restrict").count(), 1);
    assert!(run.report["sources"][0]["coverage"]["notes"].to_string().contains("kptr_restrict"));
    assert_eq!(run.process()["causes"][0]["basis"], "inferred");
}
