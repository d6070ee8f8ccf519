//! The rig, from inside.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use kfd_events::{Item, Subscription, Topology};

use crate::common::injected::Series;
pub use crate::common::users::{User, open_folder};
use crate::common::{Running, eventually};

pub const GPUS: [u32; 2] = [0x1a2b, 0xbeef];

/// Raises events. They are queued by the time this returns.
pub fn inject(lines: &str) {
    let mut control = fs::File::options()
        .write(true)
        .open("/dev/kfd-inject")
        .expect("run this with tests/on-real-kernels");
    control.write_all(format!("{lines}\n").as_bytes()).unwrap();
}

/// The series of the kernel that is running.
pub fn series() -> Series {
    Series::of(&fs::read_to_string("/proc/sys/kernel/osrelease").unwrap())
}

pub fn drain(subscription: &mut Subscription) -> Vec<Item> {
    let mut items = Vec::new();
    while subscription.read(|item| items.push(item)).unwrap() > 0 {}
    items
}

pub fn names(items: &[Item]) -> Vec<&'static str> {
    items.iter().map(Item::name).collect()
}

/// A shell that holds `/dev/kfd` open, so that the driver lists it as it would a GPU job.
/// Dropping it makes it exit.
pub struct GpuProcess {
    /// Its pid as the host numbers it.
    pub host_pid: u32,
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl GpuProcess {
    pub fn start(name: &str) -> Self {
        Self::start_with(Command::new("sh"), name)
    }

    /// Starts it as pid 1 of a pid namespace of its own.
    pub fn start_in_container(name: &str) -> Self {
        let mut command = Command::new("unshare");
        command.args(["-p", "-f", "sh"]);
        Self::start_with(command, name)
    }

    fn start_with(mut command: Command, name: &str) -> Self {
        command.args(["-s", "--", name]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = command.spawn().unwrap();
        let output = BufReader::new(shell.stdout.take().unwrap());
        let mut process = Self { host_pid: 0, shell, output };
        process.run(r#"echo -n "$1" >/proc/self/comm && exec 3<>/dev/kfd"#);
        // Its `/proc` is the host's, even in a pid namespace.
        let pid = process.run("read pid rest </proc/self/stat && echo $pid");
        process.host_pid = pid.trim().parse().unwrap();
        assert!(process.is_listed());
        process
    }

    /// Runs a line in the shell, waits for it to succeed, and returns what it printed.
    pub fn run(&mut self, line: &str) -> String {
        let input = self.shell.stdin.as_mut().unwrap();
        writeln!(input, "{{ {line}\n}} </dev/null; printf '\\0%d\\0' $?").unwrap();
        let [printed, status] = [(); 2].map(|()| {
            let mut bytes = Vec::new();
            self.output.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "the shell ended during: {line}");
            String::from_utf8(bytes).unwrap()
        });
        assert_eq!(status, "0", "{line}");
        printed
    }

    /// Raises events from the shell itself, so that a line without a `pid` is this process's.
    pub fn inject(&mut self, lines: &str) {
        self.run(&format!("echo '{}' >/dev/kfd-inject", lines.replace('\'', r"'\''")));
    }

    /// Returns once it has been reaped and the driver no longer lists it.
    pub fn exit(mut self) {
        assert!(self.shell.wait().unwrap().success());
        eventually(|| !self.is_listed());
    }

    fn is_listed(&self) -> bool {
        Path::new(Topology::SYSFS).join(format!("proc/{}", self.host_pid)).exists()
    }
}

impl Drop for GpuProcess {
    fn drop(&mut self) {
        // Waiting closes the shell's input, which ends it.
        let _ = self.shell.wait();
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

/// The `stat` line of each thread.
pub fn thread_states(watcher: &Running) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", watcher.pid())).unwrap();
    threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("stat")).unwrap()).collect()
}

pub fn freeze(watcher: &Running) {
    watcher.signal(nix::sys::signal::Signal::SIGSTOP);
    eventually(|| thread_states(watcher).iter().all(|state| state.contains(") T ")));
}
