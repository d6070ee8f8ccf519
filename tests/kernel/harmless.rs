//! The job comes first: whatever happens to the watcher, its workers run on.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use crate::common::*;
use crate::rig::*;
use crate::run::run;
use crate::workers::{STALL, WORKER, stalls};

/// Starts a job, sends its watcher the signal, and returns once a worker has run to its end.
fn run_a_worker_after(signal: Signal) -> Child {
    let script = format!("echo ready >&2; read line; {WORKER} {STALL}; echo status $? >&2");
    let mut watcher = piped(run(User::Nobody, "--max-stall 1h", &script).stdin(Stdio::piped()));
    let (pid, mut input) = (watcher.id(), watcher.stdin.take().unwrap());
    let mut said = BufReader::new(watcher.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    said.find(|line| line == "ready").unwrap();
    send(pid, signal);
    input.write_all(b"\n").unwrap();
    assert_eq!(said.next().unwrap(), "status 0");
    watcher
}

#[test]
#[ignore = "needs the rig"]
fn a_stopped_watcher_holds_up_no_worker_for_good_and_then_proves_nothing() {
    let watcher = run_a_worker_after(Signal::SIGSTOP);
    send(watcher.id(), Signal::SIGCONT);
    outcome(watcher).expect(3).says("cannot be proved");
}

#[test]
#[ignore = "needs the rig"]
fn a_killed_watcher_leaves_its_workers_running_in_silence() {
    assert_eq!(outcome(run_a_worker_after(Signal::SIGKILL)).stderr, "");
}

#[test]
#[ignore = "needs the rig"]
fn a_watcher_without_descriptors_lets_workers_go_and_proves_nothing() {
    let job = format!(
        "for n in $(seq 12); do {WORKER} 'queue_eviction gap_us=3000000' queue_restore && echo done >&2 & done; wait"
    );
    let script =
        r#"ulimit -n 128; exec "$0" run --format json --report - --max-stall 1h -- sh -c "$1""#;
    let ended =
        User::Nobody.command("sh").args(["-c", script, &tool_path(), &job]).finish().expect(3);
    assert_eq!(ended.stderr.lines().filter(|line| *line == "done").count(), 12);
    assert!(!stalls(&ended.says("cannot be proved").says("ulimit -Hn").document()).is_empty());
}

#[test]
#[ignore = "needs the rig"]
fn the_jobs_own_preload_keeps_working() {
    let mut command = User::Nobody.tool("run --max-stall 1ns -- sh -c");
    command.arg(format!(
        "LD_PRELOAD=/job/clients/other-preload.so:$LD_PRELOAD {WORKER} {STALL}; exit"
    ));
    assert_eq!(command.finish().expect(3).says("exceeded").stdout, "wrapped\n");

    let mut command = User::Nobody.tool("run -- sh -c");
    command.arg("echo $LD_PRELOAD").env("LD_PRELOAD", "/job/clients/other-preload.so");
    assert!(command.finish().expect(0).stdout.contains("/job/clients/other-preload.so:/"));
}

#[test]
#[ignore = "needs the rig"]
fn nothing_is_preloaded_where_it_is_not_needed_or_not_wanted() {
    for (user, options) in
        [(User::Root, ""), (User::Nobody, "--no-preload"), (User::Nobody, "--no-children")]
    {
        let direct = user.command("env").finish().stdout;
        assert_eq!(user.tool(&format!("run {options} -- env")).finish().expect(0).stdout, direct);
    }
}
