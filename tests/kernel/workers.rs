//! `run` sees a job's workers without privilege. The workers are the programs of `tests/clients`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, setrlimit};
use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;
use crate::run::{processes, run};

/// A program that opens the device and raises its arguments as its own events.
pub const WORKER: &str = "/job/clients/open-plain";
pub const STALL: &str = "queue_eviction queue_restore";
pub const PYTHON: &str = "/job/clients/python3";
/// Python's way to be a worker that is stopped for some seconds.
const PYTHON_WORK: &str = r#"
import os, sys, time
def work(seconds=0):
    os.open("/dev/kfd", os.O_RDWR)
    control = os.open("/dev/kfd-inject", os.O_WRONLY)
    os.write(control, b"queue_eviction\n")
    time.sleep(seconds)
    os.write(control, b"queue_restore\n")
"#;

/// The report of a job that is proved to have met a generous limit.
#[track_caller]
pub fn proved(user: User, script: &str) -> Value {
    run(user, "--max-stall 1h", script).finish().expect(0).document()
}

/// Each process that stalled, with the number of its stalls, in order of name.
pub fn stalls(report: &Value) -> Vec<(&str, u64)> {
    let rows = processes(report).iter().map(|process| {
        (process["name"].as_str().unwrap_or("?"), process["stalls"]["count"].as_u64().unwrap_or(0))
    });
    let mut rows: Vec<_> = rows.filter(|(_, count)| *count > 0).collect();
    rows.sort_unstable();
    rows
}

fn python(user: User, options: &str, main: &str) -> (tempfile::TempDir, Command) {
    let folder = open_folder();
    fs::write(folder.path().join("job.py"), format!("{PYTHON_WORK}{main}")).unwrap();
    let mut command = run(user, options, &format!("{PYTHON} job.py; exit $?"));
    command.current_dir(&folder);
    (folder, command)
}

#[test]
#[ignore = "needs the rig"]
fn children_and_grandchildren_have_their_own_names_and_strangers_are_left_out() {
    let stranger = GpuProcess::start("stranger");
    let of_stranger = ["queue_eviction", "vmfault", "page_fault_start", "queue_restore"]
        .map(|event| format!("'{event} pid={}'", stranger.host_pid))
        .join(" ");
    let script = format!(
        "{WORKER} {STALL} {of_stranger} & echo $! >&2; wait; \
         sh -c '(/job/clients/open-musl {STALL} page_fault_start page_fault_end {STALL} vmfault); exit'; exit"
    );
    for user in User::PRELOADING {
        let ended = run(user, "--max-stall 1h", &script).finish().expect(0);
        let report = ended.document();
        if series().shows_vm_faults_to_everyone() && user != User::Nobody {
            // Linux 7.2 mixes up processes that share a pid, and from here the stranger's number cannot be looked up.
            let rows = processes(&report).iter().filter(|row| row["may_be_stranger"] == true);
            let names: BTreeSet<_> =
                rows.map(|row| row["candidates"][0]["name"].as_str()).collect();
            assert_eq!(names, [Some("open-musl"), Some("open-plain")].into(), "{user:?}: {report}");
            assert_eq!(stalls(&report), []);
            continue;
        }
        assert_eq!(stalls(&report), [("open-musl", 2), ("open-plain", 1)], "{user:?}: {report}");
        let named = |name| processes(&report).iter().find(|row| row["name"] == name).unwrap();
        let (child, grandchild) = (named("open-plain"), named("open-musl"));
        let pid: u32 = ended.stderr.lines().find_map(|line| line.parse().ok()).unwrap();
        assert!(child["pid"] == pid || child["namespace_pid"] == pid, "{user:?}: {pid} {child}");
        assert_eq!(
            [&child["page_faults"]["count"], &grandchild["page_faults"]["count"]],
            [0, 1],
            "{user:?}"
        );
        assert_eq!(report["gpus"][0]["vm_faults"], 1, "{user:?}: {report}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn two_hundred_brief_workers_at_once_are_all_seen() {
    // On the rig's emulated processor, a fair share would leave the watcher silent for seconds.
    let script = format!("renice 10 $$; for n in $(seq 200); do {WORKER} {STALL} & done; wait");
    for user in [User::Nobody, User::InContainer] {
        let report = proved(user, &script);
        let doubtful = processes(&report).iter().filter(|row| row["may_be_stranger"] == true);
        assert_eq!(doubtful.count(), 0, "{user:?}");
        assert_eq!(stalls(&report), [("open-plain", 1); 200], "{user:?}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_worker_that_executes_again_has_each_stall_once() {
    let main = format!(
        "work(); os.execv('/bin/sh', ['sh', '-c', 'sleep 0.3; exec {WORKER} {STALL} {STALL}'])"
    );
    for user in [User::Nobody, User::InContainer] {
        let (_folder, mut command) = python(user, "--max-stall 1h", &main);
        let report = command.finish().expect(0).document();
        assert_eq!(stalls(&report).iter().map(|(_, count)| count).sum::<u64>(), 3, "{report}");
        assert!(stalls(&report).iter().any(|(name, _)| *name == "open-plain"), "{report}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn eight_ranks_are_seen_on_each_of_64_partitions() {
    // systemd gives this limit. The rig has the kernel's own, which is 4096.
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 524_288).unwrap();
    let sysfs = sysfs_copy();
    let nodes = sysfs.path().join("topology/nodes");
    for index in 2..64 {
        let node = nodes.join((index + 1).to_string());
        fs::create_dir(&node).unwrap();
        fs::write(node.join("gpu_id"), format!("{}\n", 0x1000 + index)).unwrap();
        let properties = fs::read_to_string(nodes.join("1/properties")).unwrap();
        let location = format!("location_id {}", 0x1000 + index / 8 * 0x100 + index % 8);
        fs::write(node.join("properties"), properties.replace("location_id 1280", &location))
            .unwrap();
    }
    fs::remove_dir(sysfs.path().join("proc")).unwrap();
    std::os::unix::fs::symlink("/sys/class/kfd/kfd/proc", sysfs.path().join("proc")).unwrap();
    let ids = GPUS.into_iter().chain(0x1002..0x1040);
    let faults = ids.map(|id| format!("'page_fault_start gpu={id}' 'page_fault_end gpu={id}'"));
    let faults = faults.collect::<Vec<_>>().join(" ");
    let script = format!("for rank in $(seq 8); do {WORKER} {faults} & done; wait");
    let mut command = run(User::Nobody, "--sysfs . --max-page-faults 512", &script);
    let report = command.current_dir(&sysfs).finish().expect(0).document();
    let counts: Vec<_> =
        processes(&report).iter().map(|row| &row["page_faults"]["count"]).collect();
    assert_eq!(counts, [64; 8]);
}

#[test]
#[ignore = "needs the rig"]
fn programs_of_every_build_are_seen_and_so_is_the_rocm_runtime() {
    let names =
        ["asan", "asan-defaults", "glibc-2.17", "musl", "tsan"].map(|kind| format!("open-{kind}"));
    let names = [&["hsa-init".to_owned()], &names[..]].concat();
    let script =
        format!("for name in {}; do /job/clients/$name {STALL} || exit; done", names.join(" "));
    // The kernel keeps 15 bytes of a name.
    let expected: Vec<_> = names.iter().map(|name| (&name[..name.len().min(15)], 1)).collect();
    assert_eq!(stalls(&proved(User::Nobody, &script)), expected);
}

#[test]
#[ignore = "needs the rig"]
fn pythons_workers_are_seen_whether_forked_or_spawned() {
    for method in ["fork", "spawn"] {
        let main = format!(
            r#"
if __name__ == "__main__":
    import multiprocessing
    work()
    workers = [multiprocessing.get_context("{method}").Process(target=work) for _ in range(3)]
    for worker in workers: worker.start()
    for worker in workers: worker.join()
    sys.exit(any(worker.exitcode for worker in workers))"#
        );
        let (_folder, mut command) = python(User::Nobody, "--max-stall 1h", &main);
        assert_eq!(stalls(&command.finish().expect(0).document()), [("job.py", 1); 4], "{method}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn the_report_opens_with_the_worker_that_was_stopped_most() {
    let main = r#"
for seconds in [0.5, 2, 0.5]:
    if not (pid := os.fork()): work(seconds); os._exit(0)
    if seconds == 2: print(pid, file=sys.stderr)
for _ in range(3): os.wait()"#;
    let (folder, mut command) = python(User::Nobody, "--max-stall 1900ms --record r", main);
    let ended = command.finish().expect(3).says("exceeded");
    let slowest: u32 = ended.stderr.lines().find_map(|line| line.parse().ok()).unwrap();
    let report = ended.document();
    assert_has(&report["job"], &json!({"worker_count": 3}));
    assert_eq!(report["job"]["workers"][0]["pid"], slowest, "{report}");
    // The three stalls overlap, so the job was held up for less than their sum.
    let each = processes(&report).iter().map(|row| row["stalls"]["stopped_ns"].as_u64().unwrap());
    let any = report["job"]["any_stopped_ns"].as_u64().unwrap();
    assert!((2_000_000_000..each.sum()).contains(&any), "{report}");
    let text = tool("report r").current_dir(&folder).finish().expect(0).stdout;
    assert!(
        text.contains("\njob of 3 workers")
            && text.lines().next().unwrap().contains(&format!("{slowest}) was stopped")),
        "{text}"
    );
    assert_eq!(text.lines().filter(|line| line.starts_with("  job.py (pid")).count(), 3, "{text}");
}

#[test]
#[ignore = "needs the rig"]
fn a_terminal_hears_of_a_stall_while_the_job_runs() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = "exec 3<>/dev/kfd; echo 'queue_eviction trigger=2' >/dev/kfd-inject; read line";
    let mut child = run(User::Nobody, "--stall-threshold 200ms", script)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(terminal.slave)
        .spawn()
        .unwrap();
    let mut screen = BufReader::new(fs::File::from(terminal.master)).lines();
    let alert = screen.find(|line| line.as_ref().unwrap().contains("sh (pid")).unwrap().unwrap();
    assert!(alert.contains("stopped") && child.try_wait().unwrap().is_none(), "{alert}");
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
#[ignore = "needs the rig"]
fn a_read_only_home_and_a_noexec_tmp_are_no_obstacle() {
    let job = format!(
        "{} run --format json --report - --max-stall 1h -- sh -c '{WORKER} {STALL}; exit'",
        tool_path()
    );
    let script = r#"mkdir -p /home && mount -t tmpfs -o ro home /home &&
        for folder in /tmp /dev/shm; do mount -t tmpfs -o noexec,mode=1777 none $folder; done &&
        su nobody -c "HOME=/home $0""#;
    let ended = Command::new("unshare").args(["-m", "sh", "-c", script, &job]).finish().expect(0);
    assert_eq!(stalls(&ended.document()), [("open-plain", 1)]);
}
