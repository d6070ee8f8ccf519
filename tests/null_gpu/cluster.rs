//! Jobs under Debian's own Slurm and Podman, so that their control groups and variables are the real ones.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::users::open_folder;
use crate::common::*;
use crate::job::*;

const STALLS: &str = "kfd-job plain=8 cpu register repeat=4 sleep=300 fork end sleep=1500";

const SLURM_CONF: &str = "\
ClusterName=rig
SlurmctldHost=guest(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
GresTypes=gpu
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SlurmdParameters=config_overrides
Epilog=/job/slurm-epilog
NodeName=guest NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=guest Default=YES";

/// The guest has no systemd, and its root is not a file system that a container can leave.
fn prepare() {
    shell(
        "[ -e /etc/prepared ] && exit; touch /etc/prepared
        cp -rn /usr/etc/* /etc; hostname guest; echo '127.0.0.1 guest localhost' >/etc/hosts
        ln -s /job/kfd-watch /job/kfd-job /bin; mkdir -p /run /var/tmp /var/log /var/lib
        mount -t cgroup2 none /sys/fs/cgroup",
    );
}

fn start_slurm() {
    prepare();
    shell(&format!(
        "[ -e /var/log/slurm ] && exit; mkdir -p /etc/slurm /etc/munge /run/munge /var/log/munge /var/lib/munge /var/spool/slurmd /var/spool/slurmctld
        echo '{SLURM_CONF}' >/etc/slurm/slurm.conf
        printf 'IgnoreSystemd=yes\\nConstrainDevices=yes\\n' >/etc/slurm/cgroup.conf
        echo 'Name=gpu File=/dev/dri/renderD[128-129]' >/etc/slurm/gres.conf
        mkdir /sys/fs/cgroup/system.slice
        # Slurm resolves no name on a host whose only address is that of loopback.
        ip address add 10.0.0.1/32 dev lo
        exec </dev/null >/var/log/slurm 2>&1
        /usr/sbin/mungekey; /usr/sbin/munged -f
        setsid /usr/sbin/slurmctld -D & setsid /usr/sbin/slurmd -D &"
    ));
    eventually(|| node_state().starts_with("idle"));
}

fn node_state() -> String {
    shell("sinfo -h -o '%T %E' || true")
}

fn report(args: &str) -> Value {
    let run = tool(&format!("report --format json {args}")).finish().expect(0);
    eprintln!("{}", tool(&format!("report {args}")).finish().stdout);
    run.document()
}

fn stalled(report: &Value) -> Vec<&Value> {
    let processes = report["processes"].as_array().unwrap().iter();
    processes.filter(|process| number(&process["stalls"]["stopped_ns"]) > 0).collect()
}

#[test]
#[ignore = "needs Slurm in the rig"]
fn a_batch_job_and_its_two_ranks_are_known_to_the_monitor_and_to_run() {
    start_slurm();
    let folder = open_folder();
    let path = folder.path().display();
    let monitor = tool(&format!("serve --listen 0 --keep {path}/kept")).watching();
    let script = format!(
        "#!/bin/sh\nkfd-watch run --record batch.kfd -- {STALLS}\n\
         srun --gpus-per-task 1 kfd-watch run --record step.%j.%r.kfd -- {STALLS}\n"
    );
    fs::write(folder.path().join("script"), script).unwrap();
    let job = shell(&format!(
        "cd {path}; su nobody -c 'sbatch --parsable --wait -n 2 --gpus 2 script'; cat slurm-*.out >&2"
    ));
    let job = job.trim();
    shell(&format!("cd {path}; srun --gpus 1 {STALLS}"));

    assert_has(
        &report(&format!("{path}/batch.kfd"))["sources"][0],
        &json!({"job": job, "rank": null}),
    );
    let step = report(&format!("{path}/step.{job}.0.kfd {path}/step.{job}.1.kfd"));
    assert_eq!(step["job"]["worker_count"], 2);

    let of_job = report(&format!("{path}/kept --workload {job}"));
    let mut ranks = Vec::from_iter(stalled(&of_job).iter().map(|process| process["rank"].as_u64()));
    ranks.sort();
    assert_eq!(ranks, [None, Some(0), Some(1)]);
    assert_eq!(stalled(&report(&format!("{path}/kept"))).len(), 4);
    // Slurm has given each rank one GPU, and the batch script both.
    let findings = of_job["findings"].as_array().unwrap().iter().filter(|it| it["id"] == "fork");
    let mut devices = Vec::from_iter(
        findings.map(|it| (it["pci"].as_str(), it["workload"]["slurm_job"].as_str().unwrap())),
    );
    devices.sort();
    assert_eq!(devices[1..], [(Some("0000:00:02.0"), job), (Some("0000:00:03.0"), job)]);
    let series =
        format!(r#"kfd_workload_stall_seconds_total{{container="",pod_uid="",slurm_job="{job}""#);
    assert!(monitor.scrape().sum(&series) > Some(0.0));
    monitor.stop(Signal::SIGTERM).expect(0);
}

#[test]
#[ignore = "needs Slurm in the rig"]
fn the_epilog_drains_for_a_lost_gpu_and_for_nothing_less() {
    start_slurm();
    let after = |job: &str| {
        shell(&format!("srun --gpus 2 sh -c '{job}' || true"));
        eventually(|| ["idle", "drained"].iter().any(|state| node_state().starts_with(state)));
        node_state()
    };
    assert_eq!(after("PATIENCE_MS=500 kfd-job stray"), "idle none\n");
    assert_eq!(after(RESET), "idle none\n");
    let log = |line: &str| {
        format!("echo \"amdgpu 0000:00:03.0: {line}\" >/sys/module/null_gpu/parameters/log")
    };
    assert_eq!(after(&log("amdgpu: the flux failed")), "idle none\n");
    tool("health").finish().expect(3);
    assert_eq!(
        after(&log("amdgpu: device lost from bus!")),
        "drained kfd-watch: 0000:00:03.0 reboot it has left the bus\n"
    );
    shell("scontrol update NodeName=guest State=RESUME");
}

/// Runs a container whose files are the guest's own.
fn podman(options: &str, command: &str) -> String {
    prepare();
    format!(
        "mkdir -p /run/box; DOCKER_RAMDISK=1 podman --cgroup-manager cgroupfs --storage-driver vfs --events-backend none run --rm \
         --network host -v /bin:/bin -v /usr:/usr -v /usr/lib64:/lib64 -v /usr/lib:/lib -v /job:/job -v /tmp:/tmp \
         --device /dev/kfd {options} --rootfs /run/box {command}"
    )
}

#[test]
#[ignore = "needs Podman in the rig"]
fn a_container_is_watched_from_inside_and_named_from_outside() {
    let folder = open_folder();
    let path = folder.path().display();
    let watcher = tool(&format!("watch --events queues --record {path}/host.kfd")).watching();
    let command = format!("kfd-watch run --record {path}/inside.kfd -- sh -c '{STALLS}'");
    let output = shell(&podman(
        &format!("--device /dev/dri/renderD129 --cidfile {path}/id"),
        &format!(
            "{command} & until cp {path}/id {path}/kept-id; do sleep 0.2; done 2>/dev/null; wait $!"
        ),
    ));
    watcher.stop(Signal::SIGTERM).expect(0);

    let id = fs::read_to_string(folder.path().join("kept-id")).unwrap();
    let outside = report(&format!("{path}/host.kfd --workload {}", &id[..12]));
    let inside = report(&format!("{path}/inside.kfd"));
    let ([outer], [inner]) = (&stalled(&outside)[..], &stalled(&inside)[..]) else {
        panic!("{output}")
    };
    assert_eq!(outer["workload"]["container"], id);
    assert_eq!(outer["stalls"]["stopped_ns"], inner["stalls"]["stopped_ns"]);
    assert_eq!(outer["stalls"]["count"], 4);
    assert_has(&outside["findings"][0], &json!({"id": "fork", "pci": "0000:00:03.0"}));
}

#[test]
#[ignore = "needs Podman in the rig"]
fn a_monitor_in_a_container_counts_the_gpus_that_it_was_not_given() {
    for (devices, unwatched) in [("/dev/dri/renderD128", 1), ("/dev/dri", 0)] {
        let options = format!(
            "--device {devices} --device /dev/kmsg --pid host --cap-drop all --cap-add SYS_ADMIN,SYSLOG"
        );
        let script = "kfd-watch serve --listen :9863 --duration 60s & until wget -qO- http://127.0.0.1:9863/metrics >/tmp/page \
            && grep -q ^kfd_gpu_action /tmp/page; do sleep 1; done; cat /tmp/page";
        let page = shell(&podman(&options, &format!("sh -c '{script}; kill $!'")));
        assert!(page.contains(&format!("\nkfd_unwatched_gpus {unwatched}\n")), "{page}");
        assert!(page.contains(r#"kfd_gpu_action{action="none",pci="0000:00:03.0"} 1"#), "{page}");
    }
}
