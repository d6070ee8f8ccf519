//! Looks inside jobs. What a job's steps do is the truth.

use std::fs;
use std::process::Child;

use serde_json::{Value, json};

use crate::common::terminal::OnTerminal;
use crate::common::users::{User, open_folder};
use crate::common::*;
use crate::job::*;

/// A job that has come to its step `pause`, and has been let go on from there.
struct Started {
    child: Child,
    user: User,
    folder: tempfile::TempDir,
}

impl Started {
    fn new(user: User, job: &str) -> Self {
        let folder = open_folder();
        let mut command = user.command("env");
        command.args([
            "AMD_COMGR_CACHE=1",
            &format!("AMD_COMGR_CACHE_DIR=/tmp/comgr-{user:?}"),
            "ROCR_VISIBLE_DEVICES=0",
        ]);
        let mut child = command.args(job.split(' ')).current_dir(&folder).spawn().unwrap();
        while !folder.path().join("paused").exists() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        fs::write(folder.path().join("helped"), "").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(700));
        Self { child, user, folder }
    }

    fn inspect_as(&self, user: User) -> Value {
        let run =
            user.tool(&format!("inspect {} --format json", self.child.id())).finish().expect(0);
        eprintln!("{}{}", run.stdout, run.stderr);
        run.document()["processes"][0].clone()
    }

    fn inspect(&self) -> Value {
        self.inspect_as(self.user)
    }

    /// The time that it has been stopped, its page faults, and the pages that have moved.
    fn counters(&self) -> String {
        shell(&format!(
            "cd /sys/class/kfd/kfd/proc/{}; grep . stats_*/evicted_ms counters_*/*",
            self.child.id()
        ))
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn busy_queues(process: &Value) -> Vec<&Value> {
    process["queues"].as_array().unwrap().iter().filter(|queue| queue["waiting"] != 0).collect()
}

#[test]
#[ignore = "needs the null GPU"]
fn work_advances_waits_or_is_not_there() {
    let cases = [
        ("for=60 busy=100 end", "running"),
        ("busy=60000", "no_progress"),
        ("sleep=60000", "idle"),
    ];
    for user in USERS {
        let jobs = cases
            .map(|(steps, _)| Started::new(user, &format!("kfd-job host=1 gpu pause {steps}")));
        let _monitor = tool("watch").watching();
        let found = user.tool("inspect --format json").finish().expect(0).document();
        assert_eq!(found["processes"].as_array().unwrap().len(), 3);
        for (job, (_, state)) in jobs.iter().zip(cases) {
            let process = process_in(&found, job.child.id().into());
            assert_has(process, &json!({"name": "kfd-job", "state": state}));
            assert_eq!(process["may_be_stopped"], user == User::Nobody && state != "running");
        }
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_refused_read_and_an_unknown_layout_give_their_reasons() {
    let roots = Started::new(User::Root, "kfd-job pause sleep=60000").inspect_as(User::Nobody);
    let strange = Started::new(User::Root, "OWN_LAYOUT=1 kfd-job pause busy=60000").inspect();
    for (process, words) in [(roots, "refused"), (strange, "laid out")] {
        assert_eq!(process["state"], "unknown");
        assert!(process["reason"].as_str().unwrap().contains(words));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_stop_from_before_the_look_is_seen_with_its_cause() {
    let job = Started::new(User::Root, "PATIENCE_MS=60000 kfd-job pause stray");
    assert_has(&job.inspect(), &json!({"state": "stopped", "reason": "by a VM fault"}));
    let top = OnTerminal::start(&mut tool("top"));
    top.shows(&[&format!("{} kfd-job", job.child.id()), "STOPPED"]);
}

#[test]
#[ignore = "needs the null GPU"]
fn top_settles_the_processes_that_are_older_than_it() {
    let jobs = [
        ("for=60 busy=100 end", "running"),
        ("busy=60000", "no progress"),
        ("sleep=60000", "idle"),
    ]
    .map(|(steps, state)| (Started::new(User::Nobody, &format!("kfd-job pause {steps}")), state));
    for user in USERS {
        let folder = open_folder();
        let mut top = OnTerminal::start(user.tool("top --record top.kfd").current_dir(&folder));
        jobs.iter().for_each(|(job, state)| {
            _ = top.shows(&[&format!("{} kfd-job", job.child.id()), state])
        });
        top.press("q");
        assert_eq!(top.exit_status(), Some(0));
        let limit = tool("report top.kfd --max-stall 1ms").current_dir(&folder).finish();
        limit.expect(if user == User::Root { 0 } else { 3 });
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_read_that_blocks_holds_up_no_other() {
    let jobs = [(); 2].map(|()| Started::new(User::Root, "kfd-job pause for=60 busy=100 end"));
    let request = format!("{} 20000", jobs[0].child.id());
    let holder = std::thread::spawn(|| {
        fs::write("/sys/module/null_gpu/parameters/hold_mmap_lock", request).unwrap()
    });
    std::thread::sleep(std::time::Duration::from_millis(200));
    let found = tool("inspect --format json").finish().expect(0).document();
    assert!(!holder.is_finished());
    let [locked, free] = jobs.each_ref().map(|job| process_in(&found, job.child.id().into()));
    assert_has(
        locked,
        &json!({"state": "unknown", "reason": "its memory is locked, so the read has not returned"}),
    );
    assert_eq!(free["state"], "running");
    holder.join().unwrap();
}

#[test]
#[ignore = "needs the null GPU"]
fn a_job_in_a_container_is_seen_from_inside_it() {
    let script =
        "kfd-job pause busy=60000 & touch helped; until [ -e paused ]; do sleep 0.1; done; sleep 1
        kfd-watch inspect --format json";
    let mut command = std::process::Command::new("unshare");
    let run = command
        .args(["-pf", "--mount-proc", "sh", "-c", script])
        .current_dir(open_folder().keep())
        .finish();
    assert_has(&run.document()["processes"][0], &json!({"pid": 2, "state": "no_progress"}));
}

#[test]
#[ignore = "needs the null GPU"]
fn run_looks_inside_a_container_too() {
    for job in ["kfd-job busy=8000", "sh -c 'kfd-job busy=8000; true'"] {
        let script =
            format!("kfd-watch run --format json --report /dev/stderr -- {job} 2>&1 >/dev/null");
        let mut command = std::process::Command::new("unshare");
        let report = command.args(["-pf", "--mount-proc", "sh", "-c", &script]).finish().document();
        let waited_ns = number(&report["processes"][0]["progress"]["longest_no_progress_ns"]);
        assert!((1000 * MS..8100 * MS).contains(&waited_ns), "{report}");
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_looking_moves_nothing_of_a_hip_job_with_managed_memory_in_vram() {
    for xnack in [0, 1] {
        // The smallest buffer is as small as a queue's descriptor.
        let steps = "managed=32 cpu togpu page cpu togpu pause behind=120000";
        let job = Started::new(User::Nobody, &format!("HSA_XNACK={xnack} hip-job {steps}"));
        eventually(|| busy_queues(&job.inspect()).len() == 2);
        let before = job.counters();
        for user in USERS {
            let process = job.inspect_as(user);
            assert_eq!(process["state"], "no_progress");
            let mut heads = Vec::from_iter(
                busy_queues(&process).iter().map(|it| json!([it["head"], it["kernel"]])),
            );
            heads.sort_by_key(Value::to_string);
            assert_eq!(
                heads,
                [json!(["barrier", null]), json!(["dispatch", "touch_pages(touch)"])]
            );
        }
        assert_eq!(job.counters(), before);
        // This shows that the counters would have told of a careless read.
        let address = fs::read_to_string(job.folder.path().join("page")).unwrap();
        shell(&format!(
            "dd if=/proc/{}/mem bs=4096 count=1 skip={address} >/dev/null",
            job.child.id()
        ));
        assert_ne!(job.counters(), before);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_reset_names_the_kernel_that_hip_had_at_the_head() {
    // The runtime aborts within milliseconds, so the job is held until it has been looked at.
    let run = Job::with_help(
        User::Nobody,
        "hip-job host=1 gpu pause busy=60000",
        Some(&format!(
            "touch helped; sleep 3; killall -STOP hip-job; {RESET}; sleep 1; killall -CONT hip-job"
        )),
    );
    let evidence = run.finding("gpu_reset")["evidence"].to_string();
    assert!(evidence.contains("waited at the kernel touch_pages(touch)"), "{evidence}");
}

#[test]
#[ignore = "needs the null GPU"]
fn so_does_a_fault_of_a_job_that_outlives_it() {
    for user in USERS {
        let run = Job::of(user, "PATIENCE_MS=1500 kfd-job stray");
        let evidence = run.finding("vm_fault")["evidence"].to_string();
        assert!(evidence.contains("waited at a kernel"), "{evidence}");
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn run_reports_the_ranks_that_wait_and_the_one_that_does_not() {
    let ranks = "for rank in 0 1 3; do RANK=$rank timeout 35 kfd-job busy=99000 & done; RANK=2 kfd-job sleep=35000; wait";
    let run = Job::of(User::Nobody, ranks);
    assert_eq!(run.output.stderr.matches("its GPU work has not advanced for 3").count(), 3);
    assert_eq!(run.ids()[..3], ["no_progress"; 3]);
    let odd = run.finding("no_progress")["evidence"][0].as_str().unwrap();
    assert!(
        odd.starts_with("kfd-job rank 2 (pid") && odd.ends_with("its queues were empty"),
        "{odd}"
    );
}
