//! Workloads in reports, recordings and metrics, on the simulator and on files.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::*;

const STALL_SECONDS: &str = "kfd_workload_stall_seconds_total";

#[test]
fn the_workloads_series_add_up_to_the_hosts() {
    let server = tool("serve --listen 0 --simulate").watching();
    let of_job = r#"kfd_workload_vm_faults_total{container="",pod_uid="",slurm_job="1",unit=""}"#;
    // The tour's fault is reported eight times, after its stalls and migrations.
    eventually(|| server.scrape().sum(of_job) == Some(1.0));
    let metrics = server.scrape();
    for name in ["stall_seconds_total", "migrated_bytes_total", "vm_faults_total"] {
        let [host, workloads] =
            ["kfd_", "kfd_workload_"].map(|start| metrics.sum(&format!("{start}{name}")).unwrap());
        assert!(host > 0.0 && (host - workloads).abs() < 1e-6, "{name}: {metrics:?}");
    }
    assert!(!metrics.0.contains(r#"{container="",pod_uid="",slurm_job="",unit=""}"#));
}

#[test]
fn a_workload_has_no_series_of_events_that_cannot_be_seen() {
    let server = tool("serve --listen 0 --simulate=eviction-storm --events queues").watching();
    eventually(|| server.scrape().sum(STALL_SECONDS) > Some(0.0));
    assert_eq!(server.scrape().sum("kfd_workload_migrated_bytes_total"), None);
}

#[test]
fn a_recording_keeps_each_processs_workload() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |args| tool(args).current_dir(&folder).finish();
    let watcher = tool("--simulate=healthy --record r").current_dir(&folder).watching();
    let has_moved = |text: String| text.contains("\nk 6 ");
    eventually(|| std::fs::read_to_string(folder.path().join("r")).is_ok_and(has_moved));
    watcher.stop(Signal::SIGTERM).expect(0);
    assert_eq!(
        in_folder("report r --format json").expect(0).document()["processes"][0]["workload"],
        json!({"cgroup": "/system.slice/jupyter.service", "unit": "jupyter.service",
               "container": null, "pod_uid": null, "slurm_job": null})
    );
    assert!(in_folder("report --all r").stdout.contains("  workload     jupyter.service\n"));
}

/// A recording in which pid 42 of this control group does nothing but fault.
fn fault_in(cgroup: &str) -> String {
    format!(
        "kfd-recording 1\ngpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0\n\
         coverage processes=all events=0x7fffffffffffffff\nbegin at=0\n\
         process at=1 pid=42 started=0 cgroup={cgroup}\n\
         read at=5 gpu=10 lane=health\nowner pid=42\nk 1 2a:train\nend at=9 whole=1\n"
    )
}

#[test]
fn a_report_says_whose_job_faulted() {
    let text = tool("report -").feed(fault_in("/slurm/uid_1/job_77")).expect(0).stdout;
    assert!(text.contains("train (pid 42)\n  workload     Slurm job 77\n"), "{text}");
}

#[test]
fn a_units_name_stays_text() {
    let recording = fault_in(r"/a\x1b[2J\x22.service");
    let text = tool("report -").feed(&recording).expect(0).stdout;
    assert!(text.contains(r#"workload     a\x1b[2J".service"#), "{text}");
    let report = tool("report - --format json").feed(&recording).expect(0).document();
    assert_eq!(report["processes"][0]["workload"]["unit"], "a\x1b[2J\".service");
}

/// Jobs 7 and 8 each stall on one GPU, for 1 s and 4 s of their 10 s. Job 8 then faults.
const TWO_JOBS: &str = "kfd-recording 1
host name=n driver=1.18
gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0
gpu index=1 node=2 id=11 pci=0000:06:00.0 partition=0
coverage processes=all events=0x7fffffffffffffff
begin at=1000000000 offset_ns=0
process at=1000000001 pid=70 started=1000000001 cgroup=/slurm/uid_1/job_7/step_0
process at=1000000001 pid=80 started=1000000001 cgroup=/slurm/uid_1/job_8/step_0
read at=9000000000 gpu=10 lane=queues
k 9 2000000000 -70 a 2
k a 3000000000 -70 a 0
read at=9000000000 gpu=11 lane=queues
k 9 2000000000 -80 b 2
k a 6000000000 -80 b 0
owner pid=80
read at=11000000001 gpu=11 lane=vm_faults
k 1 50:job
end at=11000000001 whole=1
";

#[test]
fn findings_incidents_and_spans_name_the_gpu_and_the_job() {
    let report = tool("report --format json -").feed(TWO_JOBS).document();
    let place = |it: &serde_json::Value| {
        format!("{} {}", it["pci"].as_str().unwrap(), it["workload"]["slurm_job"].as_str().unwrap())
    };
    let findings = report["findings"].as_array().unwrap().iter().map(place);
    assert_eq!(Vec::from_iter(findings), ["0000:06:00.0 8", "0000:06:00.0 8", "0000:05:00.0 7"]);
    assert_eq!(place(&report["incidents"][0]), "0000:06:00.0 8");
    assert!(
        tool("report -").feed(TWO_JOBS).stdout.contains("- in Slurm job 7, on GPU 0000:05:00.0\n")
    );
    let rows = tool("spans --format json --workload 7 -").feed(TWO_JOBS).lines();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| json!([row["pci"], row["workload"]]))),
        [json!(["0000:05:00.0", "7"])]
    );
}

#[test]
fn a_limit_on_one_workload_is_proved_only_if_it_was_seen_and_nothing_may_be_missing() {
    let check = |args: &str, text: &str| tool(&format!("report - {args}")).feed(text);
    check("--workload 7 --max-stall 10% --max-vm-faults 0", TWO_JOBS).expect(0);
    check("--workload 7 --max-stall 9.9%", TWO_JOBS)
        .expect(3)
        .says("stopped for 10 % of its time, over 9.9 %");
    check("--max-stall 10%", TWO_JOBS).expect(3).says("(pid 80) was stopped for 40 %");
    check("--workload 9 --max-stall 1h", TWO_JOBS).expect(3).says("no process of that workload");
    let with_a_stranger = TWO_JOBS.replace(" cgroup=/slurm/uid_1/job_8/step_0", "");
    check("--workload 7 --max-stall 1h", &with_a_stranger)
        .expect(3)
        .says("its workload is not known");
    check("--max-stall 101%", TWO_JOBS).expect(2);
}

#[test]
fn a_live_watch_of_one_workload_records_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| tool(args).current_dir(&folder).finish().expect(0);
    run("watch --simulate --workload 9e3779b9 --events queues --count 4 --record r");
    let report = run("report --format json r").document();
    let [process] = &report["processes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(process["name"], "llama-server");
    assert!(!std::fs::read_to_string(folder.path().join("r")).unwrap().contains("jupyter"));
}

#[test]
fn a_slurm_job_is_known_by_its_number_and_by_its_sluid() {
    let in_job = fault_in("/system.slice/slurmstepd.scope/s7KHMBBXHAF500/step_0/user/task_0");
    let numbered = in_job.replace(" cgroup=", " slurm_job=77 cgroup=");
    let report = |name, text: &str| {
        tool(&format!("report - --format json --workload {name}")).feed(text).document()
    };
    for name in ["77", "s7KHMBBXHAF500"] {
        assert_eq!(report(name, &numbered)["findings"][0]["workload"]["slurm_job"], "77");
    }
    assert_eq!(
        report("78", &numbered)["sources"][0]["coverage"]["blind_spots"],
        json!(["workload_not_seen"])
    );
    let spots = report("77", &in_job)["sources"][0]["coverage"]["blind_spots"].clone();
    assert!(spots.as_array().unwrap().contains(&json!("unknown_workload")), "{spots}");
}
