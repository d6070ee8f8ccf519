//! Faults, hangs and resets.

use serde_json::json;

use crate::common::users::User;
use crate::common::*;
use crate::job::*;

const SECOND: u64 = 1000 * MS;

fn stopped_ns(run: &Job) -> u64 {
    number(&run.process()["stalls"]["stopped_ns"])
}

#[test]
#[ignore = "needs the null GPU"]
fn a_vm_fault_stops_its_process_until_that_exits() {
    for user in USERS {
        let run = Job::of(user, "PATIENCE_MS=3000 kfd-job host=8 gpu stray");
        assert!(run.output.stderr.contains("the GPU did not finish"));
        // The driver's counter misses it, since it grows only at a restore.
        assert_eq!(run.truth().evicted_ns, 0);
        assert!((2 * SECOND..4 * SECOND).contains(&stopped_ns(&run)));
        assert!(number(&run.process()["stalls"]["possible_ns"]) >= 29 * SECOND / 10);
        assert_eq!(causes(run.process()), ["vm_fault inferred"]);
        assert_eq!(run.ids()[0], "vm_fault");
        assert!(run.ids()[1..].iter().all(|id| *id == "xnack_off"));
        run.tool("report --max-stall 100ms").expect(3).says("was stopped for");
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_hung_scheduler_stops_a_job_from_the_eviction_that_it_ignored() {
    for user in USERS {
        let job = "kfd-job plain=8 cpu register gpu pause madvise sleep=2000 truth";
        let run = Job::with_help(user, job, Some("echo 1 >/sys/module/null_gpu/parameters/hung"));
        // The driver waits nine seconds for the scheduler, and the job then sleeps for two.
        assert!((10 * SECOND..14 * SECOND).contains(&stopped_ns(&run)));
        assert_eq!(causes(run.process()), ["suspend inferred"]);
        // The crash is one finding. Only root can read the kernel's log, which tells how it began.
        let [found, absent] = match user {
            User::Root => ["scheduler_hang", "gpu_reset"],
            _ => ["gpu_reset", "scheduler_hang"],
        };
        assert!(run.finding(found).to_string().contains("HWS hang"));
        assert!(!run.ids().contains(&absent));
        assert!(!run.ids().contains(&"madvise"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_reset_stops_a_job_for_good() {
    for user in USERS {
        let job = "PATIENCE_MS=1500 kfd-job host=8 gpu pause busy=1";
        let run = Job::with_help(user, job, Some(RESET));
        assert!(run.output.stderr.contains("the GPU did not finish"));
        assert!(stopped_ns(&run) >= SECOND);
        assert_has(&run.process()["causes"][0], &json!({"cause": "suspend", "by": null}));
        assert_eq!(run.report["gpus"][0]["resets"], 1);
        assert!(run.ids().contains(&"stopped_by_reset"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn another_watcher_is_no_victim_of_a_reset() {
    for user in USERS {
        let job =
            "kfd-watch watch >/dev/null 2>said & until grep -q watching said; do sleep 0.1; done
             touch paused; until [ -e helped ]; do sleep 0.1; done; sleep 1; kill $!; wait";
        let run = Job::with_help(user, job, Some(RESET));
        assert_eq!(run.report["processes"], json!([]));
        assert_eq!(run.ids()[0], "gpu_reset");
        assert!(!run.ids().contains(&"stopped_by_reset"));
    }
}
