//! One process, as `/proc` shows it.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::{cgroup, locked};
use crate::event::process::{Identity, START_TICK_NS};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, Tid};
use crate::sys;
use crate::sys::files::{keyed_number, numbered_entries, read_lossy};

/// `PF_EXITING`, among the flags of a task.
const EXITING: u64 = 4;

/// A process's name and parent, and whether it is still running.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProcessStatus {
    /// Its name.
    pub name: Text,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Whether it has a live thread.
    pub running: bool,
    /// Whether it has ever waited for a child.
    pub reaped_children: bool,
    /// Whether it ignores `SIGCHLD`, so that its children vanish without being waited for.
    pub ignores_children: bool,
    /// `None` while it is stuck in an `exec`.
    pub(crate) started: Option<BootTime>,
    /// Whether its address space is going, or gone.
    pub(crate) is_exiting: bool,
}

/// Reads `/proc/<pid>/stat`.
pub fn process_status(pid: Pid) -> Option<ProcessStatus> {
    let Ok(stat) = locked::read(pid, "stat") else { return status_during_exec(pid) };
    let stat = stat?;
    // The name is not escaped, so only the last parenthesis ends it.
    let (open, close) = (memchr::memchr(b'(', &stat)?, memchr::memrchr(b')', &stat)?);
    let fields: Vec<&str> =
        str::from_utf8(&stat[close + 1..]).ok()?.split_ascii_whitespace().collect();
    // proc(5) numbers the fields from 1, and the state is the third.
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let (parent, flags, childrens_faults) = (number(4)?, number(9)?, number(11)?);
    let (threads, start, memory) = (number(20)?, number(22)?, number(23)?);
    Some(ProcessStatus {
        name: Text::new(stat.get(open + 1..close)?),
        parent: parent.try_into().ok().and_then(Pid::new),
        running: !matches!(fields[0], "Z" | "X") || threads > 1,
        reaped_children: childrens_faults > 0,
        ignores_children: number(33)? & 1 << (libc::SIGCHLD - 1) != 0,
        started: Some(BootTime::from_nanos(start.saturating_mul(START_TICK_NS))),
        is_exiting: flags & EXITING != 0 || memory == 0,
    })
}

/// What can be read of a process without waiting for its `exec` to end.
fn status_during_exec(pid: Pid) -> Option<ProcessStatus> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    let status = read_lossy(format!("/proc/{pid}/status"))?;
    Some(ProcessStatus {
        name: Text::new(name.strip_suffix(b"\n")?),
        parent: keyed_number(&status, "PPid")?.try_into().ok().and_then(Pid::new),
        running: true,
        // Nothing rules this out.
        reaped_children: true,
        ignores_children: false,
        started: None,
        is_exiting: true,
    })
}

/// Reads who a process is. The pids in it are the host's if `/proc` is the host's.
pub fn process_identity(pid: Pid) -> Option<Identity> {
    // This comes first, so that the status tells whether it was read during the exit.
    let cgroups = cgroup::listing(pid);
    let status = process_status(pid)?;
    let pids = pids_of(pid)?;
    let cgroup = cgroups.and_then(|listing| cgroup::workload_path(&listing, status.is_exiting));
    Some(Identity {
        pid,
        namespace_pid: pids.get(1..).and_then(<[Pid]>::last).copied(),
        started: status.started,
        parent: status.parent,
        slurm_job: cgroup.as_ref().and_then(cgroup::slurm_job_number),
        cgroup,
        rank: None,
    })
}

/// A process's pid in each namespace from that of `/proc` down to its own.
fn pids_of(pid: Pid) -> Option<Vec<Pid>> {
    let status = read_lossy(format!("/proc/{pid}/status"))?;
    let pids = status.lines().find_map(|line| line.strip_prefix("NStgid:")).unwrap_or_default();
    // A process that has just been reaped shows zeroes.
    pids.split_ascii_whitespace().map(|pid| Pid::new(pid.parse().ok()?)).collect()
}

/// The children that a process has now.
pub fn children_of(pid: Pid) -> Vec<Pid> {
    let threads = numbered_entries(Path::new(&format!("/proc/{pid}/task"))).unwrap_or_default();
    let list = |tid: u32| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok();
    let lists: String = threads.into_iter().filter_map(list).collect();
    lists.split_ascii_whitespace().filter_map(|child| Pid::new(child.parse().ok()?)).collect()
}

pub(super) fn process_of(thread: Tid) -> Option<Pid> {
    let status = read_lossy(format!("/proc/{thread}/status"))?;
    Pid::new(keyed_number(&status, "Tgid")?.try_into().ok()?)
}

/// What `/proc` calls the process that this one calls `pid`. The two differ if `/proc` belongs to
/// an outer pid namespace.
pub fn number_in_proc(pid: Pid) -> Option<Pid> {
    let this = Pid::new(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?)?;
    let depth = pids_of(this)?.len().checked_sub(1)?;
    let by_descriptor = || {
        let process = sys::open_process(pid).ok()?;
        let info = read_lossy(format!("/proc/self/fdinfo/{}", process.as_raw_fd()))?;
        Pid::new(keyed_number(&info, "Pid")?.try_into().ok()?)
    };
    // Linux before 5.3 has no such descriptors, so only this process and its children are found.
    let has_the_pid =
        |&other: &Pid| pids_of(other).is_some_and(|pids| pids.get(depth) == Some(&pid));
    match depth {
        0 => Some(pid),
        _ => by_descriptor()
            .or_else(|| [this].into_iter().chain(children_of(this)).find(has_the_pid)),
    }
}
