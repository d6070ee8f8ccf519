//! Several GPUs, several processes, and pid namespaces.

use nix::sys::signal::Signal;

use crate::common::users::{User, open_folder};
use crate::common::*;
use crate::job::*;

const MIGRATING: &str = "managed=8 repeat=4 cpu togpu gpu end";

#[test]
#[ignore = "needs the null GPU"]
fn a_job_on_two_gpus_is_counted_once() {
    let forking = "GPUS=2 kfd-job plain=8 cpu register repeat=5 fork gpu sleep=100 end";
    let between_gpus =
        "GPUS=2 HSA_XNACK=1 kfd-job managed=8 cpu repeat=3 on=0 togpu gpu on=1 togpu gpu end";
    for user in USERS {
        Job::agreeing(user, forking).assert_causes(&["fork"]);
        // Pages go from one GPU to another by way of the host.
        let truth = Job::agreeing(user, between_gpus).truth();
        assert_eq!((truth.to_gpu, truth.to_system), (48 * MIB, 40 * MIB));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn each_worker_gets_its_own_figures_and_causes() {
    let job = format!(
        "kfd-job {MIGRATING} {TRUTH} >migrating &
         kfd-job plain=8 cpu register repeat=8 mprotect sleep=200 end {TRUTH} >protecting &
         kfd-job host=8 busy=1000 {TRUTH} >healthy & wait; cat healthy protecting migrating"
    );
    for user in USERS {
        let run = Job::of(user, &job).agrees();
        let [healthy, protecting, _] = run.truths[..] else { panic!() };
        assert_eq!(healthy.evicted_ns, 0);
        let others = causes(process_in(&run.report, protecting.pid));
        assert!(
            others
                .iter()
                .all(|cause| cause.starts_with("mprotect") || cause.starts_with("unknown")),
            "{others:?}"
        );
        run.assert_causes(&["migration"]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_fault_stops_only_the_worker_that_made_it() {
    let job = format!(
        "kfd-job host=8 busy=2000 {TRUTH} >healthy & PATIENCE_MS=1500 kfd-job stray >faulted; wait; cat faulted healthy"
    );
    for user in USERS {
        let run = Job::of(user, &job);
        run.truth().assert_equals(run.process());
        assert_eq!(causes(process_in(&run.report, run.truths[0].pid)), ["vm_fault inferred"]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_program_that_replaces_itself_is_counted_from_both_its_lives() {
    let job = format!(
        "exec kfd-job {MIGRATING} {TRUTH} 'exec=sleep 0.5; exec kfd-job {MIGRATING} {TRUTH}'"
    );
    for user in USERS {
        let run = Job::of(user, &job);
        let [first, second] = run.truths[..] else { panic!() };
        let both = Truth {
            pid: first.pid,
            evicted_ns: first.evicted_ns + second.evicted_ns,
            to_gpu: first.to_gpu + second.to_gpu,
            to_system: first.to_system + second.to_system,
        };
        both.assert_bounded_by(run.process());
        assert_eq!(run.process()["migrations"]["bytes_to_gpu"], both.to_gpu);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_watcher_in_a_pid_namespace_agrees_too() {
    // The job needs the host's `/proc` to find its own counters.
    Job::agreeing(User::InNamespaces, &format!("exec kfd-job {MIGRATING}"))
        .assert_causes(&["migration"]);
}

#[test]
#[ignore = "needs the null GPU"]
fn a_watcher_on_the_host_tells_containers_with_one_pid_apart() {
    let folder = open_folder();
    let watcher = tool("--record host.kfd")
        .current_dir(&folder)
        .stdout(std::process::Stdio::null())
        .watching();
    // The first two have pid 1 at different times, and the last two at once.
    let output = shell(&format!(
        "unshare -pf kfd-job {MIGRATING} {TRUTH}; unshare -pf kfd-job managed=4 cpu togpu {TRUTH}
         unshare -pf kfd-job sleep=500 {MIGRATING} {TRUTH} & unshare -pf kfd-job host=8 busy=3000 {TRUTH}; wait"
    ));
    watcher.stop(Signal::SIGINT).expect(0);
    let report =
        tool("report --format json host.kfd").current_dir(&folder).finish().expect(0).document();
    let truths = Truth::all_in(&output);
    eprintln!("{output}{}", tool("report host.kfd").current_dir(&folder).finish().stdout);
    for truth in &truths[..2] {
        truth.assert_equals(process_in(&report, truth.pid));
    }
    // Linux 7.2 and later do not say which of the two migrated, so that is in a row for both.
    for truth in &truths[2..] {
        let process = process_in(&report, truth.pid);
        assert!(number(&process["migrations"]["certain_bytes_to_gpu"]) <= truth.to_gpu);
        assert!(truth.evicted_ns > 0 || number(&process["stalls"]["stopped_ns"]) == 0, "{process}");
    }
    let processes = report["processes"].as_array().unwrap();
    let moved: u64 =
        processes.iter().map(|process| number(&process["migrations"]["bytes_to_gpu"])).sum();
    assert_eq!(moved, truths.iter().map(|truth| truth.to_gpu).sum::<u64>());
}
