//! Programs of every kind run unchanged, and are noticed.

use crate::mock::Watcher;
use crate::{check, take_both};

/// Runs a situation of `checks.c` in each build, and gives `verify` its output and connections.
fn in_every_build(situation: &str, verify: impl Fn(&str, usize)) {
    for build in ["plain", "asan", "tsan", "musl", "glibc-2.17", "glibc-2.17-libdl"] {
        let watcher = Watcher::listen();
        let mut job = watcher.job(&format!("/job/clients/checks-{build} {situation}"));
        let (printed, served) = watcher.run(&mut job, take_both);
        verify(printed.trim(), served.len());
    }
}

#[test]
#[ignore = "needs the rig"]
fn other_files_keep_their_modes_and_errors_and_cause_no_connection() {
    in_every_build("other-files", |_, connections| assert_eq!(connections, 0));
}

#[test]
#[ignore = "needs the rig"]
fn every_way_to_open_the_device_is_noticed_and_leaves_nothing_behind() {
    in_every_build("every-spelling", |opens, connections| {
        assert_eq!(opens, connections.to_string())
    });
}

#[test]
#[ignore = "needs the rig"]
fn a_thread_can_be_cancelled_in_open() {
    in_every_build("cancel", |_, connections| assert_eq!(connections, 0));
}

#[test]
#[ignore = "needs the rig"]
fn a_job_that_wipes_its_environment_is_still_noticed() {
    in_every_build("clearenv", |_, connections| assert_eq!(connections, 1));
}

#[test]
#[ignore = "needs the rig"]
fn a_program_with_its_own_asan_defaults_runs_with_the_variable() {
    let watcher = Watcher::listen();
    let mut job = watcher.job("/job/clients/open-asan-defaults");
    assert!(!job.output().unwrap().status.success());
    job.env("ASAN_OPTIONS", "verify_asan_link_order=0");
    assert_eq!(watcher.run(&mut job, take_both).1.len(), 1);
}

#[test]
#[ignore = "needs the rig"]
fn another_preload_still_wraps_open_from_either_side() {
    let watcher = Watcher::listen();
    let (ours, other) = (watcher.library.display(), "/job/clients/other-preload.so");
    for list in [format!("{other}:{ours}"), format!("{ours}:{other}")] {
        let mut job = watcher.job(&check("once"));
        let (printed, served) = watcher.run(job.env("LD_PRELOAD", list), take_both);
        assert_eq!((printed.as_str(), served.len()), ("wrapped\n", 1));
    }
}

#[test]
#[ignore = "needs the rig"]
fn an_open_in_an_earlier_constructor_is_noticed() {
    let watcher = Watcher::listen();
    let mut job = watcher.job(&check("once"));
    job.env("LD_PRELOAD", format!("{}:/job/clients/other-preload.so", watcher.library.display()));
    assert_eq!(watcher.run(job.env("OPEN_EARLY", "1"), take_both).1.len(), 2);
}

#[test]
#[ignore = "needs the rig"]
fn the_rocm_runtime_and_python_are_noticed() {
    let watcher = Watcher::listen();
    // The runtime complains about the stand-in on its standard error.
    for script in [
        "/job/clients/hsa-init 2>/dev/null",
        r#"/job/clients/python3 -c 'import os; os.open("/dev/kfd", os.O_RDWR)'"#,
    ] {
        assert_eq!(watcher.run(watcher.job("sh -c").arg(script), take_both).1.len(), 1);
    }
}
