//! Stall time, and its causes.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::common::users::{User, open_folder};
use crate::common::{Run, eventually, outcome, piped, tool};
use crate::job::*;

#[test]
#[ignore = "needs the null GPU"]
fn a_fork_stops_a_job_with_pinned_memory() {
    for user in USERS {
        let run = Job::agreeing(
            user,
            "kfd-job plain=8 cpu register repeat=10 fork cpu gpu sleep=100 end",
        );
        assert!(number(&run.process()["stalls"]["count"]) >= 10);
        // On an older driver the exit of each child stops the job too.
        run.assert_causes(&["fork", "child_process"]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_discarding_managed_memory_stops_a_job() {
    for user in USERS {
        let run = Job::agreeing(user, "kfd-job managed=8 repeat=5 cpu gpu madvise sleep=200 end");
        assert_eq!(run.process()["stalls"]["count"], 5);
        run.assert_causes(&["madvise"]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_a_control_group_at_its_limit_stops_a_job() {
    shell(
        "echo 1G >/sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0
         mount -t cgroup2 cgroup2 /sys/fs/cgroup; cd /sys/fs/cgroup
         echo +memory >cgroup.subtree_control; mkdir job; echo 50M >job/memory.max
         chmod 666 cgroup.procs job/cgroup.procs",
    );
    let job = "echo $$ >/sys/fs/cgroup/job/cgroup.procs; exec kfd-job managed=32 cpu gpu plain=32 repeat=2 cpu busy=200 end munmap busy=1";
    for user in USERS {
        let run = Job::agreeing(user, job);
        assert!(run.truth().evicted_ns > 0);
        run.assert_causes(&["cgroup_limit"]);
    }
    shell("swapoff /dev/zram0");
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_migrations_stop_a_job_without_xnack() {
    for user in USERS {
        let run = Job::agreeing(user, "kfd-job managed=8 repeat=10 cpu togpu gpu end");
        run.assert_causes(&["migration"]);
        assert!(causes(run.process()).iter().all(|cause| cause.starts_with("migration ")));
        assert!(run.finding("migration")["remedy"].as_str().unwrap().contains("HSA_XNACK=1"));
        assert!(
            run.finding("ping_pong")["remedy"].as_str().unwrap().contains("already prefetches")
        );

        let run =
            Job::agreeing(user, "kfd-job managed=8 cpu repeat=5 togpu gpu tocpu sleep=200 end");
        assert!(causes(run.process()).iter().all(|cause| cause.starts_with("migration ")));
        assert_eq!(run.ids(), ["migration"]);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_a_migration_does_not_take_the_blame_for_other_stalls_or_give_it_to_them() {
    for user in USERS {
        let steps = "repeat=6 managed=4 cpu togpu tocpu sleep=60 mprotect sleep=200 end";
        let run = Job::agreeing(user, &format!("kfd-job {steps}"));
        run.assert_causes(&["migration", "mprotect"]);
        let parts = run.process()["causes"].as_array().unwrap();
        let others = parts.iter().filter(|part| part["cause"] != "migration");
        assert!(others.map(|part| number(&part["stalls"])).sum::<u64>() >= 3);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn the_program_that_takes_the_vram_is_named() {
    for user in USERS {
        let run = lose_vram_to(user, "./desktop graphics=300 sleep=1500");
        let part = &run.process()["causes"][0];
        let by = if user == User::Root { json!("desktop") } else { json!(null) };
        assert_eq!(part["by"], by);
        // The stall lasts as long as the guest takes to move the buffers. On Linux 6.12, one of under
        // a second could also be a child's, and only the probe can tell.
        let is_brief = number(&run.process()["stalls"]["longest_ns"]) < 1000 * MS;
        if user == User::Nobody && is_brief && shell("uname -r").starts_with("6.") {
            assert_eq!(part["candidates"], json!(["child_process", "vram_pressure"]));
        } else {
            assert_eq!(run.ids()[0], "vram_pressure");
        }
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn so_is_one_that_takes_seconds_to_push_a_buffer_out() {
    // A busy loop on its CPU slows the program as a buffer of many gigabytes would.
    let script = "taskset 1 ./desktop sleep=500 graphics=300 sleep=1500 &
        renice -n 19 -p $!
        sleep 0.4; taskset 1 timeout 3 sh -c 'while :; do :; done' || wait $!";
    let run = lose_vram_to(User::Root, script);
    assert_eq!(run.process()["causes"][0]["by"], "desktop");
}

fn lose_vram_to(user: User, script: &str) -> Job {
    let job = format!("kfd-job device=300 cpu gpu pause busy=100 {TRUTH} cpu");
    let script = format!("cp /job/kfd-job desktop; {script}");
    let run = Job::with_help(user, &job, Some(&script)).agrees();
    assert!(run.truth().evicted_ns > 100 * MS);
    run.assert_causes(&["vram_pressure"]);
    run
}

#[test]
#[ignore = "needs the null GPU"]
fn a_process_that_is_older_than_the_watch_passes_a_limit_only_once_it_has_been_seen_to_run() {
    let folder = open_folder();
    let mut job = Command::new("kfd-job");
    let job = piped(
        job.args("plain=8 cpu register gpu pause fork sleep=3000".split(' ')).current_dir(&folder),
    );
    eventually(|| folder.path().join("paused").exists());
    let run = |args: &str| tool(args).current_dir(&folder).finish();
    run("--duration 1s --record silent.kfd").expect(0);
    let silent = run("report silent.kfd --max-stall 1ms").expect(3).says("older than the watch");
    let lines = Vec::from_iter(silent.stdout.lines());
    assert!(lines[0].starts_with("No verdict: "), "{silent:?}");
    assert!(lines[2].ends_with(&format!("stopped all along: pid {}", job.id())), "{silent:?}");

    let watcher = piped(tool("--duration 3s --record restored.kfd").current_dir(&folder));
    eventually(|| {
        fs::read_to_string(folder.path().join("restored.kfd"))
            .is_ok_and(|text| text.contains("\nevidence "))
    });
    fs::write(folder.path().join("helped"), "").unwrap();
    outcome(watcher).expect(0);
    run("report restored.kfd --max-stall 2s").expect(0);
    outcome(job).expect(0);
}
