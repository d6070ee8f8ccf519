//! The job goes on, whatever becomes of the watcher. A wait without a bound would hang these tests,
//! so they need no clock.

use std::thread::sleep;
use std::time::Duration;

use crate::mock::{Watcher, expect_success};
use crate::{GPUS, check};

/// Runs a job that gets a signal every 20 ms, which must not restart its deadline.
fn run_unserved(watcher: &Watcher) {
    let mut job = watcher.job(&check("signals"));
    let output = job.output().unwrap();
    expect_success(&job, output);
}

#[test]
#[ignore = "needs the rig"]
fn a_missing_or_wrong_socket_name_is_ignored() {
    let watcher = Watcher::listen();
    let mut job = watcher.job(&check("once"));
    for name in ["", "nobody-listens", &format!("{}-", watcher.name)] {
        assert!(watcher.run(job.env("KFD_WATCH_SOCKET", name), drop).1.is_empty());
    }
    assert!(watcher.run(job.env_remove("KFD_WATCH_SOCKET"), drop).1.is_empty());
}

#[test]
#[ignore = "needs the rig"]
fn the_job_gives_up_on_a_stopped_watcher() {
    let watcher = Watcher::listen();
    run_unserved(&watcher);
    assert!(watcher.accept().ask(&GPUS).is_none());
}

#[test]
#[ignore = "needs the rig"]
fn the_job_gives_up_on_a_full_backlog() {
    let watcher = Watcher::listen();
    watcher.fill_backlog();
    run_unserved(&watcher);
}

#[test]
#[ignore = "needs the rig"]
fn the_job_survives_a_watcher_that_dies_at_any_step() {
    let watcher = Watcher::listen();
    for requests in 0..3 {
        let (_, served) = watcher.run(&mut watcher.job(&check("once")), |job| {
            for _ in 0..requests {
                job.request(&GPUS).unwrap();
            }
        });
        assert_eq!(served.len(), 1);
    }
}

#[test]
#[ignore = "needs the rig"]
fn the_job_gives_up_on_a_watcher_that_never_reads() {
    let watcher = Watcher::listen();
    watcher.run(&mut watcher.job(&check("once")), |job| while job.request(&[7]).is_ok() {});
}

#[test]
#[ignore = "needs the rig"]
fn the_job_gives_up_on_a_watcher_that_never_finishes() {
    let watcher = Watcher::listen();
    watcher.run(&mut watcher.job(&check("signals")), |job| {
        while job.ask(&GPUS).is_some() {
            sleep(Duration::from_millis(200));
        }
    });
}
