//! What `/proc` shows of the processes that have the device.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kfd_events::Pid;
use kfd_events::internal::process_status;
use nix::sys::stat::{major, minor};

pub const DEVICE: &str = "/dev/kfd";

pub fn holds_device(pid: Pid) -> bool {
    let is_device = |entry: fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|file| file == Path::new(DEVICE))
    };
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().any(is_device)
}

/// The parent of a process that still runs its parent's program, as after a `fork`.
pub fn forked_from(pid: Pid) -> Option<Pid> {
    let program = |pid: Pid| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let parent = process_status(pid)?.parent?;
    (program(pid)? == program(parent)?).then_some(parent)
}

/// Whether the process's `/dev/kfd` is the node that we watch. A container usually has its own.
pub fn shares_our_node(pid: Pid) -> Option<bool> {
    let file_system = fs::metadata(DEVICE).ok()?.dev();
    let ours = format!("{}:{}", major(file_system), minor(file_system));
    let mounts = fs::read(format!("/proc/{pid}/mountinfo")).ok()?;
    // The third field is the file system's device, and the fifth is where it is mounted.
    let holds_node = |fields: &Vec<&str>| {
        fields.get(4).is_some_and(|place| Path::new(DEVICE).starts_with(place))
    };
    let mounts = String::from_utf8_lossy(&mounts);
    let over_node = mounts.lines().map(|line| line.split(' ').collect()).filter(holds_node);
    Some(over_node.max_by_key(|fields| fields[4].len())?[2] == ours)
}
