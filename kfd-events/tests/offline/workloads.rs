//! Whose job a process is, from the paths that each job manager makes.

use kfd_events::Workload;
use kfd_events::internal::{Tracker, Update};
use kfd_events::recording::Reader;
use kfd_events::{BootTime, Text};
use proptest::prelude::*;

use crate::support::*;

const UID: &str = "3f2a9c1e-7b44-4d0a-9e51-0c6d2f8ab317";
const HASH: &str = "8c1f0e6b2d7a49c3b5e4f1a09d8c7b6e";

/// Fills in a pod's uid in either spelling, a static pod's hash, and two containers' ids.
fn filled(text: &str) -> String {
    text.replace("U_ID", &UID.replace('-', "_"))
        .replace("UID", UID)
        .replace("HASH", HASH)
        .replace("OTHER", &"77aa".repeat(16))
        .replace("ID", &"0123456789abcdef".repeat(4))
}

fn read_path(path: &str) -> Workload {
    Workload::from_cgroup(&Text::new(filled(path)))
}

/// Each line has a path, and then all that it tells.
#[track_caller]
fn check(table: &str) {
    for line in table.trim().lines() {
        let mut words = line.split_whitespace();
        let Workload { pod_uid, container, slurm_job, unit, .. } = read_path(words.next().unwrap());
        let unit = unit.map(|unit| unit.to_string());
        let parts =
            [("pod", pod_uid), ("container", container), ("job", slurm_job), ("unit", unit)];
        let found = parts.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(words.map(filled)), "{line}");
    }
}

#[test]
fn a_pod_is_found_under_both_drivers_and_every_runtime() {
    check(
        "/kubepods/podUID/ID  pod=UID container=ID
         /kubepods/besteffort/podUID/crio-ID  pod=UID container=ID
         /kubepods/burstable/podHASH/ID  pod=HASH container=ID
         /kubepods.slice/kubepods-podU_ID.slice/docker-ID.scope  pod=UID container=ID
         /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope  pod=UID container=ID
         /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podHASH.slice/crio-ID.scope/container  pod=HASH container=ID
         /kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope  pod=UID
         /system.slice/containerd.service/kubepods-besteffort-podU_ID.slice:cri-containerd:ID  pod=UID container=ID",
    );
}

#[test]
fn a_container_is_found_with_and_without_root() {
    check(
        "/docker/ID  container=ID
         /system.slice/docker-ID.scope  container=ID
         /system.slice/nerdctl-ID.scope  container=ID
         /system.slice/containerd.service/system.slice:docker:ID  container=ID
         /machine.slice/libpod-ID.scope/container  container=ID
         /machine.slice/machine-libpod_pod_OTHER.slice/libpod-ID.scope  container=ID
         /libpod_parent/libpod-ID  container=ID
         /libpod_parent/OTHER/libpod-ID  container=ID
         /user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope  container=ID
         /user.slice/user-1000.slice/user@1000.service/user.slice/docker-ID.scope  container=ID
         /system.slice/vllm.service/libpod-payload-ID  container=ID unit=vllm.service
         /machine.slice/libpod-conmon-ID.scope  unit=libpod-conmon-ID.scope",
    );
}

#[test]
fn a_slurm_job_is_found_under_both_versions() {
    check(
        "/slurm/uid_1000/job_4242/step_0/task_3  job=4242
         /slurm_node7/uid_0/job_9/step_batch  job=9
         /system.slice/slurmstepd.scope/job_4242/step_extern/user/task_special  job=4242
         /system.slice/node7_slurmstepd.scope/job_17/step_0/user/task_0  job=17
         /system.slice/slurmstepd.scope/s8FQ2M0ZK41T00/step_0/user/task_0  job=s8FQ2M0ZK41T00
         /system.slice/slurmstepd.scope/system  unit=slurmstepd.scope",
    );
}

#[test]
fn a_unit_is_the_one_that_systemd_started() {
    check(
        r"/system.slice/ollama.service  unit=ollama.service
          /system.slice/system-serve.slice/serve@a\x2db.service  unit=serve@a\x2db.service
          /system.slice/_cpu.service  unit=cpu.service
          /system.slice/runner.service/made-up.scope  unit=runner.service
          /user.slice/user-1000.slice/session-3.scope  unit=session-3.scope
          /user.slice/user-1000.slice/user@1000.service  unit=user@1000.service
          /user.slice/user-1000.slice/user@1000.service/app.slice/train.service  unit=train.service",
    );
}

#[test]
fn nested_groups_name_what_the_hosts_operator_can_look_up() {
    check(
        "/docker/OTHER/kubelet/kubepods/burstable/podUID/ID  pod=UID container=ID
         /system.slice/docker-OTHER.scope/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope  pod=UID container=ID
         /system.slice/docker-ID.scope/system.slice/kubelet.service  container=ID
         /kubepods/podUID/ID/docker/OTHER  pod=UID container=ID
         /kubepods/podUID/ID/kubepods/podHASH/OTHER  pod=UID container=ID
         /kubepods/podUID/ID/system.slice/slurmstepd.scope/job_5/step_0  pod=UID container=ID job=5
         /slurm/uid_1/job_5/step_0/libpod-ID  container=ID job=5
         /slurm/uid_1/job_5/uid_2/job_6  job=5",
    );
}

#[test]
fn a_path_from_inside_a_cgroup_namespace_still_tells() {
    check(
        "/../../podUID/ID  pod=UID container=ID
         /../../../kubepods-besteffort.slice/kubepods-besteffort-podU_ID.slice/crio-ID.scope  pod=UID container=ID
         /../ID  container=ID
         /../../../../system.slice/ollama.service  unit=ollama.service
         /../../../../job_8/step_0/user/task_0  job=8
         /../..",
    );
}

#[test]
fn a_name_that_only_looks_alike_tells_nothing() {
    check(
        "/
         /user.slice
         /batch/job_12
         /batch/podUID
         /kubepods/pod1234/abcdef012345
         /kubepods/podUID0
         /docker/ID0
         /slurm/uid_1000/job_
         /slurm/uid_1000/job_1x
         /system.slice/job_12.service  unit=job_12.service",
    );
}

#[test]
fn a_title_is_short_and_safe_for_a_terminal() {
    for (path, title) in [
        ("/kubepods/podUID/ID", Some("pod 3f2a9c1e")),
        ("/docker/ID", Some("container 0123456789ab")),
        ("/slurm/uid_1/job_5/libpod-ID", Some("Slurm job 5")),
        ("/a\x1b[2J.service", Some(r"a\x1b[2J.service")),
        ("/batch", None),
    ] {
        assert_eq!(read_path(path).title().as_deref(), title);
    }
    let not_utf8 = Workload::from_cgroup(&Text::new(b"/\xff.scope"));
    assert_eq!(not_utf8.title().unwrap(), r"\xff.scope");
}

/// Pid 42 is stopped for 2 s in one Slurm job, and its next owner for 1 s in another.
fn reused_pid() -> Tape {
    let born = |at: u64, job: u32| {
        format!("process at={at} pid=42 started={at} cgroup=/slurm/uid_1/job_{job}")
    };
    let first = Tape::new().line(born(SECOND, 7)).stall(2 * SECOND, 2 * SECOND, 2);
    let exit = format!("process_exit at={} pid=42", 5 * SECOND);
    first.line(exit).line(born(10 * SECOND, 8)).stall(11 * SECOND, SECOND, 2)
}

#[test]
fn each_owner_of_a_pid_has_its_own_workload() {
    let report = reused_pid().report();
    let rows = report.processes.iter();
    let rows = rows.map(|row| (row.workload.slurm_job.as_deref(), row.stalls.stopped_ns));
    assert_eq!(Vec::from_iter(rows), [(Some("7"), 2 * SECOND), (Some("8"), SECOND)]);
}

#[test]
fn the_process_of_a_settled_stall_can_be_looked_up_long_after_its_exit() {
    let text = reused_pid().text();
    let reader = Reader::new(text.as_bytes()).unwrap();
    let (mut tracker, mut cgroups) = (Tracker::new(reader.header()), Vec::new());
    reader.for_each(|item| tracker.push(&item.unwrap(), |_, _| {}));
    tracker.settle(BootTime::from_nanos(100 * SECOND), |update, context| {
        if let Update::Stall(stall) = update {
            cgroups.extend(
                context.processes.record(stall.process).unwrap().workload().unwrap().cgroup.clone(),
            );
        }
    });
    let [first, second] = [7, 8].map(|job| Text::new(format!("/slurm/uid_1/job_{job}")));
    cgroups.sort_by_key(Text::to_string);
    assert_eq!(cgroups, [first, second.clone()]);
    assert_eq!(
        Vec::from_iter(tracker.context().processes.running_workloads().flat_map(|it| &it.cgroup)),
        [&second]
    );
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_path_gives_a_title_without_control_characters(
        path in "(/|\\.\\.|kubepods|-?pod|UID|ID|job_|uid_|1|\\.slice|\\.scope|:|_|é|\x1b){0,16}"
    ) {
        prop_assert!(!read_path(&path).title().unwrap_or_default().contains(char::is_control));
    }
}
