//! `inspect`, and the state of a job's work in `run` and `top`, on the simulator.

use serde_json::json;

use crate::common::terminal::OnTerminal;
use crate::common::*;

#[test]
fn the_rank_that_differs_comes_first_with_the_command_that_shows_its_host() {
    let text = tool("inspect --simulate=no-progress").finish().expect(0).stdout;
    let lines = Vec::from_iter(text.lines());
    assert!(
        lines[0].starts_with("train.py rank 2 (pid 8102): its queues have been empty for 2."),
        "{text}"
    );
    assert_eq!(lines[1].trim(), "it differs from the other workers of its job");
    assert!(lines[2].ends_with(": py-spy dump --pid 8102"));
    assert_eq!(text.matches("the first is the kernel ncclDevKernel_Generic(").count(), 3);
    assert!(!text.contains("hung") && text.contains("A long kernel"));
}

#[test]
fn json_has_each_process_that_was_asked_for_with_its_queues() {
    let run = tool("inspect 8103 99 --simulate=no-progress --format json").finish();
    let document = run.expect(0).says("there is no process with pid 99").document();
    let [process] = &document["processes"].as_array().unwrap()[..] else { panic!("{document}") };
    assert_has(
        process,
        &json!({"pid": 8103, "name": "train.py", "rank": 3, "state": "no_progress", "differs": false}),
    );
    assert_has(&process["queues"][0], &json!({"waiting": 2, "head": "dispatch"}));
    tool("inspect 99 --simulate=no-progress").finish().expect(1).says("nothing to inspect");
}

#[test]
fn work_that_advances_between_stalls_is_running_and_the_stalls_are_told() {
    let text = tool("inspect --simulate=eviction-storm").finish().expect(0).stdout;
    assert!(text.starts_with("llama-server (pid 5120): its work advances\n"), "{text}");
    assert!(text.contains("the driver stopped it for") && text.contains("by memory compaction"));
}

#[test]
fn top_shows_the_same_states() {
    let top = OnTerminal::start(&mut tool("top --simulate=no-progress"));
    top.shows(&["8100 [0] train", "no progress"]);
    top.shows(&["8102 [2] train", "idle"]);
    top.shows(&["Queue: 2 packets waiting, the first is the kernel ncclDevKernel"]);
}

#[test]
fn run_announces_and_reports_work_that_has_not_advanced_for_thirty_seconds() {
    let folder = tempfile::tempdir().unwrap();
    // The job ends once the announcement is there, so that cannot be a part of the report.
    let job = "until grep -q 'has not advanced' said; do sleep 0.2; done";
    let mut command =
        tool("run --simulate=no-progress --record r.kfd --report r.txt -- timeout 120 sh -c");
    let said = std::fs::File::create(folder.path().join("said")).unwrap();
    assert!(command.arg(job).current_dir(&folder).stderr(said).status().unwrap().success());
    let report = tool("report --format json r.kfd").current_dir(&folder).finish().document();
    assert_eq!((ids(&report)[0], &report["verdict"]), ("no_progress", &json!("trouble")));
}
