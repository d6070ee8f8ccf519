//! `top` on the kernel's own events and counters.

use std::fs;
use std::process::Command;

use crate::common::terminal::OnTerminal;
use crate::rig::{GPUS, GpuProcess, User, sysfs_copy};

fn start(command: &mut Command) -> OnTerminal {
    OnTerminal::start(command)
}

#[test]
#[ignore = "needs the rig"]
fn a_process_is_listed_before_it_raises_an_event_and_shown_while_it_is_stopped() {
    let mut job = GpuProcess::start("trainer");
    let (row, mut top) = (format!("{} trainer", job.host_pid), start(&mut User::Root.tool("top")));
    top.shows(&[&row, "running", " 0%"]);
    job.inject("queue_eviction trigger=2");
    top.shows(&[&row, "STOPPED"]);
    job.inject("queue_restore");
    top.shows(&[&row, "running"]);
    job.exit();
    top.shows(&[&row, "exited"]);
    top.press("q");
    assert_eq!(top.exit_status(), Some(0));
}

#[test]
#[ignore = "needs the rig"]
fn without_privilege_it_shows_the_counters_and_says_what_they_miss() {
    let sysfs = sysfs_copy();
    let counter = sysfs.path().join("proc/1/stats_1/evicted_ms");
    fs::create_dir_all(counter.parent().unwrap()).unwrap();
    fs::write(&counter, "0\n").unwrap();
    let top = start(User::Nobody.tool("top --sysfs .").current_dir(&sysfs));
    top.shows(&["INCOMPLETE without root"]);
    top.shows(&["1 init", "unseen", "≥0%"]);
    fs::write(&counter, "3000\n").unwrap();
    top.shows(&["1 init", "unseen", "█"]);
}

#[test]
#[ignore = "needs the rig"]
fn a_process_that_has_only_an_unwatched_gpu_is_not_called_running() {
    let (sysfs, jobs) = (sysfs_copy(), ["near", "far"].map(GpuProcess::start));
    for (job, gpu) in jobs.iter().zip(GPUS) {
        let stats = sysfs.path().join(format!("proc/{}/stats_{gpu}", job.host_pid));
        fs::create_dir_all(&stats).unwrap();
        fs::write(stats.join("evicted_ms"), "0\n").unwrap();
    }
    let top = start(User::Root.tool("top --gpu 0 --sysfs .").current_dir(&sysfs));
    let screen = top.shows(&[&format!("{} near", jobs[0].host_pid), "running"]);
    assert!(!screen.contains(&format!("{} far", jobs[1].host_pid)), "{screen}");
}
