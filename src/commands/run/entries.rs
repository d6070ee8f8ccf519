//! The driver's list of processes, `proc/`, in which the child waits for its own entry to go.

use std::collections::HashSet;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use kfd_events::Topology;
use kfd_events::internal::has_host_pids;
use serde::{Deserialize, Serialize};

/// A folder in the list.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The folder's name, which is a pid as the host numbers it.
    pub host_pid: u32,
    /// This tells the folder from a later one of the same name.
    inode: u64,
}

/// It is always the real driver's list, whatever `--sysfs` says, because the real driver can crash.
fn folder() -> PathBuf {
    Path::new(Topology::SYSFS).join("proc")
}

/// Returns `None` unless the whole list could be read.
pub fn list() -> Option<HashSet<Entry>> {
    let mut entries = HashSet::new();
    for entry in fs::read_dir(folder()).ok()? {
        let entry = entry.ok()?;
        if let Some(host_pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
            entries.insert(Entry { host_pid, inode: entry.ino() });
        }
    }
    Some(entries)
}

/// The entries that may be this process's, given the list before and after it opened the device.
pub fn candidates(before: &HashSet<Entry>, after: &HashSet<Entry>) -> Vec<Entry> {
    match own_host_pid() {
        Some(pid) => after.iter().filter(|entry| entry.host_pid == pid).cloned().collect(),
        None => after.difference(before).cloned().collect(),
    }
}

/// A process in a pid namespace can learn its host pid only from the host's `/proc`.
fn own_host_pid() -> Option<u32> {
    if has_host_pids() {
        return Some(std::process::id());
    }
    // Only the host's `/proc` shows kernel threads, and the first of them is pid 2.
    let is_hosts_proc =
        fs::read_to_string("/proc/2/stat").is_ok_and(|stat| is_kernel_thread(&stat));
    fs::read_link("/proc/self").ok().filter(|_| is_hosts_proc)?.to_str()?.parse().ok()
}

fn is_kernel_thread(stat: &str) -> bool {
    // The flags are the seventh field after the name, which can itself hold spaces and brackets.
    let flags = stat.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(6));
    flags
        .and_then(|flags| flags.parse::<u32>().ok())
        .is_some_and(|flags| flags & libc::PF_KTHREAD.cast_unsigned() != 0)
}

/// Returns whether all of the entries went in time.
pub fn wait_until_gone(entries: &[Entry], patience: Duration) -> bool {
    let remains = |entry: &Entry| match fs::metadata(folder().join(entry.host_pid.to_string())) {
        Ok(found) => found.ino() == entry.inode,
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    };
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    while entries.iter().any(remains) {
        if began.elapsed() >= patience {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(16));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_makes_a_program_pass_for_a_kernel_thread() {
        assert!(is_kernel_thread("2 (kthreadd) S 0 0 0 0 -1 2129984 0 0"));
        assert!(!is_kernel_thread("2 (kthreadd) S 1 2 2 0 -1 4194560 0 0"));
        assert!(!is_kernel_thread("2 (x) 1 2 3 4 5 6 2097152) S 1 2 2 0 -1 4194560 0 0"));
        assert!(!is_kernel_thread(""));
    }
}
