//! Whose job a process is, from real control groups, and what the DaemonSet's grants are for.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::injected::Series;
use crate::common::*;
use crate::rig::*;

const UID: &str = "3f2a9c1e-7b44-4d0a-9e51-0c6d2f8ab317";
/// Three pages move, and the queues stop for a moment.
const WORK: &str = "migrate_end pages=3 to=0x1a2b\nqueue_eviction gap_us=20000\nqueue_restore";

/// A mounted hierarchy of control groups.
struct Hierarchy(PathBuf);

impl Hierarchy {
    fn mount(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        Command::new("mount").args(options.split(' ')).arg(&folder).finish().expect(0);
        Self(folder)
    }

    fn version_2() -> Self {
        Self::mount("-t cgroup2 none")
    }

    fn put(&self, pid: u32, group: &str) {
        fs::create_dir_all(self.0.join(group)).unwrap();
        fs::write(self.0.join(group).join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

/// A workload's stall time, bytes and faults. `labels` are its container, pod, job and unit.
fn figures(metrics: &Metrics, [container, pod, job, unit]: [&str; 4]) -> (bool, f64, f64) {
    let labels =
        format!(r#"{{container="{container}",pod_uid="{pod}",slurm_job="{job}",unit="{unit}"}}"#);
    let read = |name: &str| {
        let value = metrics.sum(&format!("kfd_workload_{name}_total{labels}"));
        value.unwrap_or_else(|| panic!("no {name} of {labels} in {}", metrics.0))
    };
    (read("stall_seconds") >= 0.02, read("migrated_bytes"), read("vm_faults"))
}

/// The tool as root in a cgroup namespace of its own, with only these capabilities.
#[allow(unsafe_code)]
fn in_pod(args: &str, capabilities: &[&str]) -> Running {
    let numbers = [("SYS_ADMIN", 21), ("SYS_NICE", 23), ("SYSLOG", 34)];
    let bit = |name: &&str| 1u64 << numbers.iter().find(|one| one.0 == *name).unwrap().1;
    let (kept, mut command): (u64, _) = (capabilities.iter().map(bit).sum(), tool(args));
    let confine = move || {
        unshare(CloneFlags::CLONE_NEWCGROUP)?;
        for capability in (0..64u64).filter(|capability| kept & 1 << capability == 0) {
            // SAFETY: this call takes no pointer.
            unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(confine) }.watching()
}

fn granted() -> Vec<&'static str> {
    let manifest = include_str!("../../examples/monitoring/daemonset.yml");
    let entries = manifest.lines().filter_map(|line| line.trim().strip_prefix("- "));
    entries.filter(|entry| !entry.contains(char::is_lowercase)).collect()
}

#[test]
#[ignore = "needs the rig"]
fn a_watcher_in_a_pod_tells_pods_and_units_apart_even_after_they_are_gone() {
    let (groups, container) = (Hierarchy::version_2(), "5e".repeat(32));
    groups.put(std::process::id(), "kubepods/burstable/watcher/container");
    let (mut in_a_pod, mut service) =
        (GpuProcess::start_in_container("train"), GpuProcess::start("serve"));
    groups.put(in_a_pod.host_pid, &format!("kubepods/burstable/pod{UID}/{container}"));
    groups.put(service.host_pid, "system.slice/a\x1b\"b.service");
    let server = in_pod("serve --listen 0", &granted());
    // Both are reaped before their lines are read.
    freeze(&server);
    in_a_pod.inject(&format!("{WORK}\nvmfault"));
    service.inject(WORK);
    [in_a_pod, service].into_iter().for_each(GpuProcess::exit);
    server.signal(Signal::SIGCONT);
    let metrics = server.scrape();
    assert_eq!(figures(&metrics, [&container, UID, "", ""]), (true, 12288.0, 1.0));
    assert_eq!(figures(&metrics, ["", "", "", r#"a\\x1b\"b.service"#]), (true, 12288.0, 0.0));
}

#[test]
#[ignore = "needs the rig"]
fn a_brief_slurm_job_is_found_in_the_one_version_1_hierarchy_that_has_it() {
    let (unified, freezer) =
        (Hierarchy::version_2(), Hierarchy::mount("-t cgroup -o freezer none"));
    unified.put(std::process::id(), "system.slice/slurmd.service");
    let server = tool("serve --listen 0").watching();
    let mut job = GpuProcess::start("job");
    freezer.put(job.host_pid, "slurm/uid_0/job_77/step_0");
    job.inject(WORK);
    server.scrape();
    job.exit();
    assert_eq!(figures(&server.scrape(), ["", "", "77", ""]), (true, 12288.0, 0.0));
}

#[test]
#[ignore = "needs the rig"]
fn a_process_that_was_never_looked_up_is_counted_under_no_workload() {
    let server = tool("serve --listen 0").watching();
    freeze(&server);
    let mut job = GpuProcess::start("brief");
    Hierarchy::version_2().put(job.host_pid, "brief.service");
    job.inject("migrate_end pages=3 to=0x1a2b\nvmfault");
    job.exit();
    server.signal(Signal::SIGCONT);
    assert_eq!(figures(&server.scrape(), [""; 4]), (false, 12288.0, 1.0));
}

#[test]
#[ignore = "needs the rig"]
fn processes_with_one_pid_in_two_containers_are_each_charged_their_own_stall() {
    let groups = Hierarchy::version_2();
    let mut jobs = ["a", "b"].map(|digit| {
        let job = GpuProcess::start_in_container("job");
        groups.put(job.host_pid, &format!("docker/{}", digit.repeat(64)));
        job
    });
    let server = tool("serve --listen 0").watching();
    jobs[1].inject("queue_eviction trigger=2");
    jobs[1].run("sleep 0.3");
    server.scrape();
    jobs[1].inject("queue_restore");
    let seconds = |metrics: &Metrics, start: &str| {
        metrics.sum(&format!("kfd_workload_stall_seconds_total{start}")).unwrap_or(0.0)
    };
    eventually(|| seconds(&server.scrape(), "") >= 0.3);
    let metrics = server.scrape();
    assert_eq!(seconds(&metrics, r#"{container="bbb"#), seconds(&metrics, ""), "{}", metrics.0);
}

#[test]
#[ignore = "needs the rig"]
fn a_command_that_moves_itself_is_reported_where_it_went() {
    let groups = Hierarchy::version_2();
    fs::create_dir(groups.0.join("run-1.scope")).unwrap();
    Command::new("chmod").args(["-R", "a+rwX"]).arg(&groups.0).finish().expect(0);
    // As with `systemd-run --scope`, the command has been looked up by the time that it moves.
    let script = format!(
        "sleep 0.2; echo 0 >run-1.scope/cgroup.procs; exec 3<>/dev/kfd; echo '{WORK}' >/dev/kfd-inject; exit"
    );
    for user in [User::Root, User::Nobody] {
        let mut command = user.tool("run --format json --report - -- sh -c");
        let report = command.arg(&script).current_dir(&groups.0).finish().expect(0).document();
        assert_has(
            &report["processes"][0]["workload"],
            &json!({"cgroup": "/run-1.scope", "unit": "run-1.scope"}),
        );
    }
}

#[test]
#[ignore = "needs the rig"]
fn each_capability_of_the_daemonset_is_needed_for_what_it_says() {
    fs::write("/proc/sys/kernel/dmesg_restrict", "1").unwrap();
    let mut job = GpuProcess::start("job");
    for withheld in granted().into_iter().chain([""]) {
        let kept = Vec::from_iter(granted().into_iter().filter(|name| *name != withheld));
        let server = in_pod("serve --listen 0", &kept);
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let held = status.lines().find_map(|line| line.strip_prefix("CapEff:\t")).unwrap();
        assert_eq!(u64::from_str_radix(held, 16).unwrap().count_ones() as usize, kept.len());

        job.inject(WORK);
        let sees_others = server.scrape().sum("kfd_migrated_bytes_total") == Some(12288.0);
        let files = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let files = Vec::from_iter(files.flat_map(|file| fs::read_link(file?.path())));
        let holds = |end: &str| files.iter().any(|file| file.to_string_lossy().ends_with(end));
        // The scheduling policy is the 41st field, and 0 is the usual one.
        let is_real_time = |stat: &String| stat.split(' ').nth(40) != Some("0");
        assert_eq!(
            [
                sees_others,
                holds("[perf_event]"),
                holds("/dev/kmsg"),
                thread_states(&server).iter().any(is_real_time)
            ],
            [
                withheld != "SYS_ADMIN",
                withheld != "SYS_ADMIN",
                // Linux 6.1 takes SYS_ADMIN in its place.
                withheld != "SYSLOG" || series() == Series(6, 1),
                withheld != "SYS_NICE"
            ],
            "without {withheld:?}: {files:?}"
        );
    }
}
