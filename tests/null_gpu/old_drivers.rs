//! What only the drivers of Linux 6.1 and 6.12 do.

use serde_json::json;

use crate::common::users::User;
use crate::common::*;
use crate::job::*;

fn assert_children_stop(job: &str) {
    for user in USERS {
        let run = Job::agreeing(user, &format!("{job} repeat=5 spawn sleep=400 end"));
        assert!(run.truth().evicted_ns >= 5 * 96 * MS);
        run.assert_causes(&["child_process"]);
        let part = &run.process()["causes"][0];
        match user {
            User::Root => assert_eq!(part["cause"], "child_process"),
            _ => assert_has(part, &json!({"cause": "unknown", "candidates": ["child_process"]})),
        }
        assert!(
            run.report["findings"][0]["remedy"]
                .as_str()
                .unwrap()
                .contains("before the job first uses a GPU")
        );
        assert!(!run.tool("report").stdout.contains("shortage"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn any_child_stops_its_parent() {
    assert_children_stop("kfd-job host=8");
}

#[test]
#[ignore = "needs the null GPU"]
fn children_of_a_busy_job_that_fills_the_vram_are_no_shortage() {
    let steps = "threads=2 device=470 other truth sleep=1500 for=5 plain=4 write spawn munmap end";
    let run = Job::of(User::Nobody, &format!("kfd-job {steps}"));
    run.assert_causes(&["child_process"]);
    let candidates = json!(["child_process", "vram_pressure"]);
    assert_has(&run.process()["causes"][0], &json!({"cause": "unknown", "candidates": candidates}));
}

#[test]
#[ignore = "needs the null GPU"]
fn the_remedy_for_a_fork_is_not_to_spawn() {
    let run = Job::agreeing(User::Root, "kfd-job plain=8 cpu register repeat=5 fork sleep=400 end");
    let remedy = run.finding("fork")["remedy"].as_str().unwrap();
    assert!(remedy.starts_with("start child processes before"), "{remedy}");
}

#[test]
#[ignore = "needs the null GPU"]
fn hip_is_stopped_by_its_children_but_not_by_those_of_an_earlier_helper() {
    assert_children_stop("hip-job device=8 gpu");
    let helper =
        "(until [ -e buffer* ]; do sleep 0.1; done; for n in 1 2 3 4 5; do /bin/true; done) &";
    // The job tells the helper by making a file, since a command for that would be a child.
    let run = Job::agreeing(
        User::Nobody,
        &format!("{helper} exec hip-job device=8 gpu file=1 sleep=1000"),
    );
    assert_eq!(run.truth().evicted_ns, 0);
}
