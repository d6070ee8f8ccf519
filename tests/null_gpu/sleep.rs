//! The host's sleep. The kernel suspends and resumes every device, and only skips the sleep itself.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::*;
use crate::job::*;

const SLEEP: &str =
    "echo devices >/sys/power/pm_test; echo 3 >/sys/module/suspend/parameters/pm_test_delay
    echo freeze >/sys/power/state";

#[test]
#[ignore = "needs the null GPU"]
fn it_is_no_stall_and_no_shortage_of_vram() {
    for user in USERS {
        let run = Job::with_help(user, "kfd-job device=8 cpu gpu pause gpu truth cpu", Some(SLEEP));
        assert_eq!(run.output.status, Some(0));
        // The driver's counter runs on through this kind of sleep.
        let slept_ns = number(&run.report["sources"][0]["slept_ns"]);
        let stopped_ns = number(&run.process()["stalls"]["stopped_ns"]);
        assert!(slept_ns >= 3000 * MS);
        assert!((slept_ns + stopped_ns).abs_diff(run.truth().evicted_ns) < 300 * MS);
        let causes = causes(run.process());
        let recording = run.recording();
        assert!(
            causes.iter().all(|cause| cause.starts_with("suspend ")),
            "{causes:?} in\n{recording}"
        );
        assert!(!run.tool("report").stdout.contains("kworker"));
    }
}

/// The driver of Linux 6.1 dereferences NULL on resume if a watcher is one of its processes.
#[test]
#[ignore = "needs the null GPU"]
fn the_kernel_survives_it_under_every_command_and_a_default_collector() {
    let commands = ["watch", "serve --listen 0"];
    let watchers = USERS.map(|user| commands.map(|command| user.tool(command).watching()));
    let _collector = kfd_events::Collector::builder().start().unwrap();
    for user in USERS {
        let job = "touch paused; until [ -e helped ]; do sleep 0.1; done";
        assert_eq!(Job::with_help(user, job, Some(SLEEP)).output.status, Some(0));
    }
    assert!(fs::read_to_string("/sys/power/suspend_stats/success").unwrap().trim() != "0");
    shell("kfd-job plain=4 cpu register madvise sleep=300");
    let [[watcher, _], _] = watchers;
    assert!(watcher.stop(Signal::SIGINT).expect(0).stdout.contains("userptr"));
}
