//! Stall time, and its causes.

use serde_json::json;

use crate::common::users::User;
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
    let desktop = "cp /job/kfd-job desktop; ./desktop graphics=300 sleep=1500";
    for user in USERS {
        let job = format!("kfd-job device=300 cpu gpu pause busy=100 {TRUTH} cpu");
        let run = Job::with_help(user, &job, Some(desktop)).agrees();
        assert!(run.truth().evicted_ns > 100 * MS);
        run.assert_causes(&["vram_pressure"]);
        let by = if user == User::Root { json!("desktop") } else { json!(null) };
        assert_eq!(run.process()["causes"][0]["by"], by);
        assert_eq!(run.ids()[0], "vram_pressure");
    }
}
