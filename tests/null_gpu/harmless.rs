//! Watching must not hold the watcher up, nor put the kernel at risk.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::common::users::open_folder;
use crate::common::*;
use crate::job::*;

const HOLD_MS: u64 = 8000;

/// While this lives, the driver looks like AMD's DKMS one, whose counters are not safe to read.
pub struct PretendDkms;

impl PretendDkms {
    pub fn start() -> Self {
        shell("mount -t tmpfs none /sys/module/amdgpu; echo 6.16.6 >/sys/module/amdgpu/version");
        Self
    }
}

impl Drop for PretendDkms {
    fn drop(&mut self) {
        shell("umount /sys/module/amdgpu");
    }
}

fn start_job(steps: &str) -> Child {
    Command::new("kfd-job").args(steps.split(' ')).spawn().unwrap()
}

/// Returns once the lock is held.
fn hold_memory_lock(pid: u32) -> std::thread::JoinHandle<()> {
    let request = format!("{pid} {HOLD_MS}");
    let holder = std::thread::spawn(|| {
        fs::write("/sys/module/null_gpu/parameters/hold_mmap_lock", request).unwrap()
    });
    std::thread::sleep(Duration::from_millis(100));
    holder
}

/// Starts a job, lets `prepare` bring it to where it waits for its memory lock, and checks that a
/// monitor goes on counting another job's stalls before that lock is let go.
fn assert_the_stream_goes_on(steps: &str, prepare: impl Fn(u32)) {
    // Without the probe, a watcher samples the job's own counters.
    for options in ["--no-stacks", ""] {
        let folder = open_folder();
        let mut job = start_job(steps);
        let server = tool(&format!("serve --listen 0 --keep kept {options}"))
            .current_dir(&folder)
            .watching();
        let mut other = start_job("plain=4 cpu register for=60 madvise sleep=200 end");
        let stalls = || server.scrape().sum("kfd_stall_duration_seconds_count").unwrap_or(0.0);
        eventually(|| stalls() > 2.0);
        prepare(job.id());
        let holder = hold_memory_lock(job.id());
        send(job.id(), Signal::SIGCONT);
        // The watcher looks at a job's mappings every five seconds, so it meets the lock before the last of these.
        let began = Instant::now();
        let mut counted = stalls();
        while began.elapsed() < Duration::from_millis(HOLD_MS - 2000) {
            eventually(|| stalls() > counted);
            counted = stalls();
            assert!(!holder.is_finished(), "the watcher waited for the job's lock");
        }
        holder.join().unwrap();
        for child in [&mut job, &mut other] {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

/// Linux 6.12 runs this too, because a watcher that reads `maps` itself fails it only there.
#[test]
#[ignore = "needs the null GPU"]
fn a_job_whose_memory_lock_is_held_holds_up_nothing() {
    assert_the_stream_goes_on("plain=4 cpu register for=60 madvise sleep=100 end", |_| {});
}

#[test]
#[ignore = "needs the null GPU"]
fn nor_does_one_that_is_stuck_in_an_exec() {
    assert_the_stream_goes_on(
        "plain=4 cpu register for=1 madvise sleep=100 end stop_and_exec",
        |pid| {
            eventually(|| {
                fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
            });
        },
    );
}

#[test]
#[ignore = "needs the null GPU"]
fn counters_are_not_read_after_an_exec_unless_the_driver_is_safe() {
    let is_listed = |pid: u32| {
        let diagnosis = tool("doctor --format json").finish().document();
        diagnosis["processes"].as_array().unwrap().iter().any(|process| process["pid"] == pid)
    };
    let mut running = start_job("plain=4 cpu register madvise sleep=60000");
    // Its child keeps the device open, which keeps the driver's entry from before the `exec`.
    let mut replaced =
        start_job("plain=4 cpu register madvise sleep=500 keep_device exec=exec\tsleep\t60");
    eventually(|| {
        fs::read_to_string(format!("/proc/{}/comm", replaced.id())).unwrap() == "sleep\n"
    });
    eventually(|| is_listed(running.id()));
    assert!(fs::exists(format!("/sys/class/kfd/kfd/proc/{}", replaced.id())).unwrap());
    {
        let _dkms = PretendDkms::start();
        assert_eq!([running.id(), replaced.id()].map(is_listed), [true, false]);
    }
    for child in [&mut running, &mut replaced] {
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
