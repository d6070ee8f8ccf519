//! The probe that proves causes, where injected events can show more than the null GPU's.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::*;
use crate::rig::*;

fn probes() -> usize {
    fs::read_to_string("/sys/kernel/debug/kprobes/list").unwrap().lines().count()
}

#[test]
#[ignore = "needs the rig"]
fn the_probes_go_with_a_watcher_that_is_killed_and_come_only_if_wanted() {
    let declined = tool("--no-stacks").watching();
    let simulated = tool("serve --listen 0 --simulate").watching();
    assert_eq!(probes(), 0);
    drop((declined, simulated));
    let watcher = tool("").watching();
    assert_eq!(probes(), 2);
    watcher.stop(Signal::SIGKILL);
    eventually(|| probes() == 0);
}

#[test]
#[ignore = "needs the rig"]
fn lost_stacks_are_told_and_the_probe_carries_on() {
    let (folder, mut job) = (open_folder(), GpuProcess::start("job"));
    let watcher = tool("--record a.kfd").current_dir(&folder).watching();
    let count =
        |tag: &str| fs::read_to_string(folder.path().join("a.kfd")).unwrap().matches(tag).count();
    freeze(&watcher);
    // Nobody watches this GPU, so its evictions fill the probe's queue and no event buffer.
    inject("queue_eviction gpu=0x1002 repeat=5000");
    job.inject("queue_eviction\nqueue_restore");
    watcher.signal(Signal::SIGCONT);
    eventually(|| count("\nk a ") == 1);
    assert_eq!((count("\nstacks_missing "), count("\nculprit ")), (1, 0));

    job.run("sleep 0.1");
    job.inject("queue_eviction\nqueue_restore");
    eventually(|| count("\nk a ") == 2);
    assert_eq!(count(" by=job "), 1);
    watcher.stop(Signal::SIGINT).expect(0).says("stacks were lost");
}
