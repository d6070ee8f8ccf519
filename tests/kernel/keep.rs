//! The flight recorder on a disk that fills, and what the service's unit relies on.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;

const UNIT: &str = include_str!("../../examples/monitoring/kfd-watch.service");

fn report(folder: &Path) -> Value {
    tool("report --format json").arg(folder).finish().expect(0).document()
}

/// A folder on a disk of its own, which is gone when this is dropped.
struct SmallDisk(tempfile::TempDir);

impl SmallDisk {
    fn new(size: &str) -> Self {
        let (folder, size) = (open_folder(), format!("size={size}"));
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &size, "none"]).arg(folder.path()).finish().expect(0);
        Self(folder)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("-l").arg(self.0.path()).finish();
    }
}

/// These few fit the kernel's buffer, and a scrape waits until they have been read.
fn raise_page_faults(server: &Running) -> Metrics {
    inject("page_fault_start pid=77 addr=0x7f000 step=7919 repeat=20");
    server.scrape()
}

#[test]
#[ignore = "needs the rig"]
fn a_full_disk_costs_a_named_gap_but_neither_the_metrics_nor_the_reset_before_it() {
    let disk = SmallDisk::new("64k");
    let (folder, filler) = (disk.0.path().join("kept"), disk.0.path().join("filler"));
    let server = tool("serve --listen 0 --no-stacks --keep").arg(&folder).watching();
    inject("gpu_pre_reset\ngpu_post_reset");
    let has_label = |entry: fs::DirEntry| entry.path().to_str().unwrap().contains(".reset.");
    eventually(|| fs::read_dir(&folder).unwrap().flatten().any(has_label));

    fs::write(&filler, [1; 64 << 10]).unwrap_err();
    eventually(|| raise_page_faults(&server).sum("kfd_recorder_up") == Some(0.0));
    inject("vmfault pid=77");
    assert_eq!(server.scrape().sum("kfd_vm_faults_total"), Some(1.0));

    fs::remove_file(filler).unwrap();
    eventually(|| server.scrape().sum("kfd_recorder_up") == Some(1.0));
    inject("thermal_throttle");
    server.stop(Signal::SIGTERM).expect(0).says("No space left").says("again");
    let report = report(&folder);
    assert_has(&report["gpus"][0], &json!({"resets": 1, "vm_faults": 0, "throttles": 1}));
    let gaps = report["sources"][0]["coverage"]["unrecorded"].as_array().unwrap();
    assert_eq!(Vec::from_iter(gaps.iter().map(|gap| &gap["reason"])), ["write_failed"]);
}

#[test]
#[ignore = "needs the rig"]
fn on_a_disk_that_is_smaller_than_its_size_old_segments_make_room() {
    let disk = SmallDisk::new("32k");
    let args = "watch --duration 0 --no-stacks --keep";
    // The disk has eight pages, and each run takes one.
    for _ in 0..10 {
        let outcome = tool(args).arg(disk.0.path()).finish().expect(0);
        assert!(!outcome.stderr.contains("cannot write"), "{outcome:?}");
    }
    assert_eq!(report(disk.0.path())["sources"].as_array().unwrap().len(), 8);
}

#[test]
#[ignore = "needs the rig"]
fn a_late_gpu_ends_the_monitor_only_on_request_and_the_next_one_watches_it() {
    let (sysfs, folder) = (sysfs_copy(), open_folder());
    let (node, hidden) = (sysfs.path().join("topology/nodes/2"), sysfs.path().join("hidden"));
    let serve = |options: &str| {
        let mut command = tool(&format!("serve --listen 0 --no-stacks {options} --sysfs"));
        command.arg(sysfs.path()).current_dir(&folder).watching()
    };
    fs::rename(&node, &hidden).unwrap();
    let (staying, leaving) = (serve(""), serve("--exit-on-new-gpu --keep ."));
    fs::rename(&hidden, &node).unwrap();
    fs::write(sysfs.path().join("topology/generation_id"), "4\n").unwrap();
    leaving.wait().expect(1).says("a GPU has appeared");
    eventually(|| staying.scrape().sum("kfd_unwatched_gpus") == Some(1.0));

    let next = serve("--exit-on-new-gpu --keep .");
    inject("gpu_pre_reset gpu=0xbeef");
    next.stop(Signal::SIGTERM).expect(0);
    let report = report(folder.path());
    assert_eq!(report["gpus"][0]["resets"], 1);
    let spots = [0, 1].map(|run| &report["sources"][run]["coverage"]["blind_spots"]);
    assert_eq!(spots, [&json!([]), &json!(["unrecorded", "unwatched_gpu"])]);
}

fn unit_values(key: &str) -> impl Iterator<Item = &'static str> {
    let values = UNIT.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
    values.flat_map(str::split_whitespace)
}

/// Makes `command` run as systemd would run the unit: not as root, and with these capabilities alone.
#[allow(unsafe_code)]
fn grant(command: &mut Command, capabilities: Vec<libc::c_ulong>) {
    const VERSION_3: u32 = 0x2008_0522;
    const NOBODY: u32 = 65534;
    let mask = capabilities.iter().fold(0u64, |mask, number| mask | 1 << number);
    let sets = [[mask as u32; 3], [(mask >> 32) as u32; 3]];
    let become_service = move || {
        let none: libc::c_ulong = 0;
        // SAFETY: `capset` gets a header and two sets of three words, and the rest take only numbers.
        unsafe {
            Errno::result(libc::prctl(libc::PR_SET_KEEPCAPS, none + 1))?;
            Errno::result(libc::setgid(NOBODY))?;
            Errno::result(libc::setuid(NOBODY))?;
            Errno::result(libc::syscall(libc::SYS_capset, &mut [VERSION_3, 0], &sets))?;
            for &number in &capabilities {
                let raise = libc::PR_CAP_AMBIENT_RAISE as libc::c_ulong;
                Errno::result(libc::prctl(libc::PR_CAP_AMBIENT, raise, number, none, none))?;
            }
            Errno::result(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, none + 1, none, none, none))?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(become_service) };
}

#[test]
#[ignore = "needs the rig"]
fn the_units_capabilities_give_stacks_names_the_log_and_the_recorder() {
    let number = |name| match name {
        "CAP_SYS_ADMIN" => 21,
        "CAP_SYSLOG" => 34,
        other => panic!("add the number of {other}"),
    };
    fs::write("/proc/sys/kernel/dmesg_restrict", "1").unwrap();
    let (state, mut job) = (open_folder(), GpuProcess::start("job"));
    let args = Vec::from_iter(unit_values("ExecStart").skip(1)).join(" ");
    let mut command =
        tool(&args.replace(":9863", ":0").replace("%S", state.path().to_str().unwrap()));
    grant(&mut command, unit_values("AmbientCapabilities").map(number).collect());
    let server = command.watching();

    job.inject("queue_eviction trigger=4 gap_us=5000\nqueue_restore");
    inject("log amdgpu 0000:05:00.0: amdgpu: qcm fence wait loop timeout expired");
    eventually(|| server.scrape().sum("kfd_kernel_log_messages_total") == Some(1.0));
    server.stop(Signal::SIGTERM).expect(0);
    let report = report(&state.path().join("kfd-watch"));
    assert_has(&report["processes"][0], &json!({"pid": job.host_pid, "name": "job"}));
    assert_has(&report["processes"][0]["causes"][0], &json!({"basis": "stack", "by": "job"}));
    assert_eq!(report["incidents"][0]["kind"], "scheduler_hang");
}
