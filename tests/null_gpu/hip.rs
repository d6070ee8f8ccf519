//! Jobs on the real HIP runtime.

use crate::common::{Run, ids};
use crate::job::*;

/// What the tool makes of what the real runtime printed.
fn report_on_output(run: &Job) -> serde_json::Value {
    run.user.tool("report --format json -").feed(&run.output.stderr).expect(0).document()
}

fn stall_count(run: &Job) -> u64 {
    number(&run.process()["stalls"]["count"])
}

#[test]
#[ignore = "needs the null GPU"]
fn a_healthy_job_is_cleared_whatever_children_it_spawns() {
    for user in USERS {
        let run = Job::agreeing(
            user,
            "hip-job device=8 gpu host=8 cpu gpu cpu repeat=5 spawn busy=50 end",
        );
        assert_eq!(run.truth().evicted_ns, 0);
        // The runtime prefetches a little for each queue.
        assert!(run.truth().to_gpu > 0);
        assert_eq!(run.ids()[0], "no_evictions");
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn managed_memory_that_stays_on_the_host_is_told() {
    for user in USERS {
        let run = Job::agreeing(user, "hip-job managed=8 cpu gpu cpu gpu");
        assert_eq!(run.truth().to_system, 0);
        assert!(run.ids().contains(&"xnack_off"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn prefetches_stop_a_job_and_both_remedies_end_that() {
    let prefetching = "hip-job managed=8 repeat=5 cpu togpu gpu tocpu sleep=100 end";
    for user in USERS {
        let run = Job::agreeing(user, prefetching);
        assert_eq!(run.truth().to_system, 40 * MIB);
        run.assert_causes(&["migration"]);
        assert_eq!(run.ids(), ["migration"]);
    }
    let copying = "hip-job host=8 repeat=5 cpu upload download sleep=100 end";
    for (user, job) in USERS.into_iter().zip([copying, &format!("HSA_XNACK=1 {prefetching}")]) {
        assert_eq!(Job::agreeing(user, job).truth().evicted_ns, 0);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn every_kind_of_memory_is_counted_right() {
    let steps = "managed=8 cpu togpu gpu cpu gpu cpu plain=8 cpu register gpu cpu unregister upload download cpu";
    for user in USERS {
        let run = Job::agreeing(user, &format!("HSA_XNACK=1 hip-job {steps}"));
        assert_eq!(run.truth().to_system, 16 * MIB);
        assert!(number(&run.process()["page_faults"]["count"]) > 0);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_fork_stops_a_job_unless_the_runtime_is_told_not_to_pin_its_memory() {
    let forking = "repeat=5 fork gpu sleep=200 end";
    for user in USERS {
        let run =
            Job::agreeing(user, &format!("hip-job plain=8 cpu dontfork register gpu {forking}"));
        assert!(stall_count(&run) >= 5);
        run.assert_causes(&["fork"]);
        assert!(!run.report["findings"].to_string().contains("DONTFORK"));

        let cured = Job::agreeing(
            user,
            &format!("HSA_USERPTR_FOR_PAGED_MEM=0 hip-job device=8 gpu {forking}"),
        );
        assert_eq!((cured.truth().evicted_ns, cured.ids()[0]), (0, "no_evictions"));
    }
    let run = Job::agreeing(USERS[0], &format!("hip-job device=8 gpu {forking}"));
    assert!(
        run.finding("fork")["remedy"].as_str().unwrap().contains("HSA_USERPTR_FOR_PAGED_MEM=0")
    );
}

#[test]
#[ignore = "needs the null GPU"]
fn a_stray_write_is_a_vm_fault_and_no_all_clear() {
    for (user, xnack) in USERS.into_iter().flat_map(|user| [(user, 0), (user, 1)]) {
        let run =
            Job::of(user, &format!("HSA_XNACK={xnack} exec hip-job device=8 gpu truth stray"));
        let from_output = report_on_output(&run);
        assert_eq!(ids(&from_output), ["vm_fault"]);
        assert!(from_output["findings"][0]["summary"].as_str().unwrap().contains("on KFD node 1"));
        assert_eq!(run.finding("vm_fault")["pid"], run.truth().pid);
        assert_eq!(run.report["gpus"][0]["vm_faults"], 1);
        assert!(!run.ids().contains(&"no_evictions"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_reset_ends_a_job() {
    for user in USERS {
        let run =
            Job::with_help(user, "exec hip-job device=8 gpu truth pause sleep=2000", Some(RESET));
        assert_eq!(ids(&report_on_output(&run)), ["gpu_hang"]);
        assert_eq!(run.ids()[0], "gpu_reset");
        assert!(!run.ids().contains(&"no_evictions"));
    }
}
