//! `watch` and `doctor`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::injected::expected_events;
use crate::common::*;
use crate::rig::*;

/// Lines that raise every kind of event that the running kernel has.
fn control_lines() -> &'static str {
    match series().has_process_events() {
        true => include_str!("../captures/linux-7.3.args"),
        false => include_str!("../captures/linux-6.12.args"),
    }
}

#[test]
#[ignore = "needs the rig"]
fn every_event_of_both_gpus_is_printed_with_its_values_and_replays_the_same() {
    for user in [User::Root, User::Nobody] {
        let folder = open_folder();
        inject("gpu_post_reset seq=0\ngpu_post_reset gpu=0xbeef seq=0");
        let watcher = user.tool("--format json --record r").current_dir(&folder).watching();
        assert_eq!(
            watcher.said.contains("CAP_SYS_ADMIN") && watcher.said.contains("kfd-watch run"),
            user == User::Nobody
        );
        let mut lines = control_lines().to_owned();
        if user == User::Nobody {
            inject("queue_eviction pid=4242");
            lines = ["pid=4242", "pid=31007"]
                .iter()
                .fold(lines, |lines, pid| lines.replace(pid, &format!("pid={}", watcher.pid())));
        }
        inject(&lines);
        let live = watcher.stop(Signal::SIGTERM).expect(0);

        // Order holds within a GPU and kind, and the sort keeps it.
        let (mut found, mut expected) = (live.lines(), expected_events(&lines, series()));
        if user == User::Nobody && series().crashes_on_resume() {
            // There a child has made the descriptors, so the driver takes no event for the watcher's own.
            expected.retain(|event| event.get("pid").or(event.get("tid")).is_none());
        }
        for events in [&mut found, &mut expected] {
            events.sort_by_key(|event: &Value| {
                (event["gpu_id"].as_u64(), event["event"].to_string())
            });
        }
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            assert_has(found, expected);
            assert!(found["time_ns"].is_u64() && found["time"].is_string());
        }
        assert_eq!(
            tool("replay r --format json").current_dir(&folder).finish().stdout,
            live.stdout
        );
    }
}

#[test]
#[ignore = "needs the rig"]
fn processes_are_named_only_where_pids_agree_with_the_hosts() {
    let (mut job, mut other) = (GpuProcess::start("trainer"), GpuProcess::start("other"));
    let pid = job.host_pid;
    let options = format!("--format json --count 2 --pid {pid} --gpu 1");
    // In its own namespace the watcher gets the job's number, so a look-up there finds a wrong name.
    let mut contained = User::RootInPidNamespace.command("sh");
    contained.arg("-c").arg(format!(
        "echo {} >/proc/sys/kernel/ns_last_pid && {} {options}; exit $?",
        pid - 1,
        tool_path()
    ));
    for (mut command, name) in [(tool(&options), json!("trainer")), (contained, json!(null))] {
        let watcher = command.watching();
        other.inject("queue_eviction gpu=0xbeef\nqueue_restore gpu=0xbeef");
        job.inject("queue_eviction\nvmfault gpu=0xbeef\nunmap_from_gpu gpu=0xbeef\nqueue_restore");
        let events = watcher.wait().expect(0).lines();
        assert_eq!(events.len(), 2, "{events:?}");
        for (event, kind) in events.iter().zip(["vm_fault", "unmap_from_gpu"]) {
            assert_eq!([&event["event"], &event["process"]], [&json!(kind), &name], "{event}");
        }
    }
    job.exit();
}

#[test]
#[ignore = "needs the rig"]
fn without_privilege_a_running_job_gets_its_figures_from_the_counters() {
    let sysfs = sysfs_copy();
    let set = |evicted_ms: u64, pages: u64| {
        for (file, value) in [
            ("stats_1/evicted_ms", evicted_ms),
            ("stats_2/evicted_ms", evicted_ms),
            ("counters_1/faults", pages),
            ("counters_1/page_in", pages),
        ] {
            let path = sysfs.path().join("proc/1").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
    };
    set(5000, 10);
    let watcher = User::Nobody.tool("--record r --sysfs .").current_dir(&sysfs).watching();
    freeze(&watcher);
    set(5300, 13);
    watcher.signal(Signal::SIGCONT);
    assert!(watcher.stop(Signal::SIGINT).expect(0).stdout.contains("stopped for 300 ms"));

    let report = tool("report r --format json --max-stall 1h")
        .current_dir(&sysfs)
        .finish()
        .expect(3)
        .says("cannot be proved")
        .document();
    let process = &report["processes"][0];
    assert_has(process, &json!({"pid": 1, "name": "init", "basis": "counters"}));
    assert_has(&process["stalls"], &json!({"total_ns": 300_000_000, "count": null}));
    assert_has(&process["migrations"], &json!({"bytes_to_gpu": 12288}));
    assert!(!ids(&report).contains(&"no_evictions"));
}

#[test]
#[ignore = "needs the rig"]
fn doctor_passes_a_working_host_and_names_what_shuts_a_user_out() {
    let status_of = |diagnosis: &Value, id: &str| {
        diagnosis["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).unwrap()["status"].clone()
    };
    for (user, privilege, container) in [
        (User::Root, "fine", "fine"),
        (User::Nobody, "warning", "fine"),
        (User::InContainer, "warning", "warning"),
    ] {
        let diagnosis = user.tool("doctor --format json").finish().expect(0).document();
        assert_eq!(
            [status_of(&diagnosis, "privilege"), status_of(&diagnosis, "container")],
            [privilege, container]
        );
    }
    fs::set_permissions("/dev/kfd", PermissionsExt::from_mode(0o600)).unwrap();
    let [doctor, watch] = ["doctor", "watch"].map(|command| User::Nobody.tool(command).finish());
    fs::set_permissions("/dev/kfd", PermissionsExt::from_mode(0o666)).unwrap();
    assert!(doctor.expect(1).stdout.contains("problem  no permission to open /dev/kfd"));
    watch.expect(1).says("`render`");
}

#[test]
#[ignore = "needs the rig"]
fn a_stall_that_nothing_retries_is_announced_while_it_lasts() {
    let mut job = GpuProcess::start("trainer");
    let mut watcher = tool("--format json --stall-threshold 300ms").watching();
    let mut lines = BufReader::new(watcher.child.as_mut().unwrap().stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    job.inject("queue_eviction trigger=2");
    assert_eq!(next()["event"], "queue_eviction");
    assert_has(&next(), &json!({"event": "stall_ongoing", "trigger": "ttm", "process": "trainer"}));
    job.inject("queue_restore");
    assert_eq!([&next()["event"], &next()["event"]], ["queue_restore", "stall_ended"]);
}

#[test]
#[ignore = "needs the rig"]
fn a_burst_that_fits_the_kernels_buffer_is_no_loss() {
    let (mut job, folder) = (GpuProcess::start("job"), open_folder());
    let watcher = tool("--record r").current_dir(&folder).watching();
    freeze(&watcher);
    job.inject("queue_eviction trigger=1\nqueue_restore_rescheduled repeat=60\nqueue_restore");
    watcher.signal(Signal::SIGCONT);
    watcher.stop(Signal::SIGTERM).expect(0);
    let report = tool("report r --format json --max-stall 1h")
        .current_dir(&folder)
        .finish()
        .expect(0)
        .document();
    assert_eq!(
        report["sources"][0]["coverage"]["losses"],
        u64::from(series().buffer_size() == 1024)
    );
}
