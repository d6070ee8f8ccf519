//! The rig, from inside.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use kfd_events::{Item, Subscription};

use crate::common::{Running, eventually, tool_path};

pub const GPUS: [u32; 2] = [0x1a2b, 0xbeef];

/// Raises events. They are queued by the time this returns.
pub fn inject(lines: &str) {
    let mut control = fs::File::options()
        .write(true)
        .open("/dev/kfd-inject")
        .expect("run this with tests/on-real-kernels");
    control.write_all(format!("{lines}\n").as_bytes()).unwrap();
}

pub fn is_6_1() -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("6.1.")
}

pub fn drain(subscription: &mut Subscription) -> Vec<Item> {
    let mut items = Vec::new();
    while subscription.read(|item| items.push(item)).unwrap() > 0 {}
    items
}

pub fn names(items: &[Item]) -> Vec<&'static str> {
    items.iter().map(Item::name).collect()
}

/// Who runs a program, and where.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Nobody,
    /// Privileged, but with other pids than the host's.
    RootInPidNamespace,
    /// Root in name only, with a `/proc` of its own.
    InContainer,
    /// The same, with the host's `/proc`.
    InNamespaces,
}

impl User {
    pub const ALL: [Self; 5] =
        [Self::Root, Self::Nobody, Self::RootInPidNamespace, Self::InContainer, Self::InNamespaces];

    pub fn command(self, program: &str) -> Command {
        let wrapper: &[&str] = match self {
            Self::Root | Self::Nobody => &[],
            Self::RootInPidNamespace => &["unshare", "-p", "-f", "--mount-proc"],
            Self::InContainer => &["unshare", "-U", "-r", "-p", "-f", "--mount-proc"],
            Self::InNamespaces => &["unshare", "-U", "-r", "-p", "-f"],
        };
        let words = [wrapper, &[program]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        if !matches!(self, Self::Root | Self::RootInPidNamespace) {
            command.uid(65534).gid(65534);
        }
        command
    }

    pub fn tool(self, args: &str) -> Command {
        let mut command = self.command(&tool_path());
        command.args(args.split_whitespace());
        command
    }
}

/// A copy of the driver's folder that a test may change, with a `proc/` that anyone may write.
pub fn sysfs_copy() -> tempfile::TempDir {
    let folder = open_folder();
    let script = "cp -r /sys/class/kfd/kfd/topology . && mkdir -m 777 proc";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success()
    );
    folder
}

pub fn open_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    folder
}

/// The `stat` line of each thread.
pub fn thread_states(watcher: &Running) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", watcher.pid())).unwrap();
    threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("stat")).unwrap()).collect()
}

pub fn freeze(watcher: &Running) {
    watcher.signal(nix::sys::signal::Signal::SIGSTOP);
    eventually(|| thread_states(watcher).iter().all(|state| state.contains(") T ")));
}
