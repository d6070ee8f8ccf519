//! A process's control groups, as `/proc` lists them.

use std::path::Path;

use super::locked;
use crate::event::text::Text;
use crate::event::units::Pid;
use crate::event::workload::Workload;
use crate::sys::files::{keyed_number, read_lossy, read_value};

/// The controllers and the path of each hierarchy. That of version 2 comes last, and names none.
fn hierarchies(listing: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    listing.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
        let (controllers, path) = (fields.next()?, fields.next()?);
        // A group can be removed while a process of it waits to be reaped.
        Some((controllers, path.strip_suffix(b" (deleted)").unwrap_or(path)))
    })
}

pub(super) fn listing(pid: Pid) -> Option<Vec<u8>> {
    locked::read(pid, "cgroup").ok()?
}

/// The path that says most about whose job a process is. Under version 1 each controller has its
/// own, and a job manager moves the process only in those that it was set up to use.
pub(super) fn workload_path(listing: &[u8], is_exiting: bool) -> Option<Text> {
    let workloads = hierarchies(listing).map(|(_, path)| Workload::from_cgroup(&Text::new(path)));
    let best = workloads.max_by_key(|workload| {
        let length = workload.cgroup.as_ref().map(|path| path.as_bytes().len());
        (workload.managed_parts(), workload.unit.is_some(), length)
    })?;
    // Version 1 shows an exiting process in the root group, so the path of its job may be missing,
    // and that of the daemon which started it be left. A scope is no daemon's own group.
    let has_version_1 = hierarchies(listing).any(|(controllers, _)| !controllers.is_empty());
    let is_scope = best.unit.as_ref().is_some_and(|unit| unit.as_bytes().ends_with(b".scope"));
    let is_in_doubt = is_exiting && has_version_1 && best.managed_parts() == 0 && !is_scope;
    best.cgroup.filter(|_| !is_in_doubt)
}

/// The number of the Slurm job whose group this is, if the path has only its SLUID.
///
/// Each step has a daemon with a title like `slurmstepd: [77.0]`. The job cannot change that, unlike its own
/// environment, and anyone may read it.
pub(super) fn slurm_job_number(path: &Text) -> Option<u32> {
    Workload::from_cgroup(path).has_only_a_sluid().then_some(())?;
    let (job, rest) = str::from_utf8(path.as_bytes()).ok()?.split_once("/step_")?;
    let step = rest.split('/').next().filter(|_| !job.starts_with("/.."))?;
    let daemons = read_lossy(format!("/sys/fs/cgroup{job}/step_{step}/slurm/cgroup.procs"))?;
    daemons.lines().filter_map(|pid| Pid::new(pid.parse().ok()?)).find_map(|pid| {
        let title = locked::read(pid, "cmdline").ok()??;
        String::from_utf8_lossy(&title)
            .strip_prefix("slurmstepd: [")?
            .split_once('.')?
            .0
            .parse()
            .ok()
    })
}

/// The path of the group that limits a process's memory, unless that lies outside this process's
/// cgroup namespace, where its files cannot be reached.
fn memory_path(pid: Pid) -> Option<String> {
    let listing = listing(pid)?;
    let has_memory = |names: &[u8]| names.split(|&byte| byte == b',').any(|name| name == b"memory");
    let memory = hierarchies(&listing).find(|(controllers, _)| has_memory(controllers));
    let path = String::from_utf8_lossy(memory.or(hierarchies(&listing).last())?.1);
    path.split('/').all(|name| name != "..").then(|| path.into_owned())
}

/// How often the process's control group, or one above it, has been at its memory limit.
pub(super) fn limit_hits(pid: Pid) -> Option<u64> {
    let hits = |group: &Path| {
        let of_version_1 =
            read_value(Path::new("/sys/fs/cgroup/memory").join(group).join("memory.failcnt"));
        of_version_1.or_else(|| {
            let events =
                read_lossy(Path::new("/sys/fs/cgroup").join(group).join("memory.events.local"))?;
            keyed_number(&events, "high")?.checked_add(keyed_number(&events, "max")?)
        })
    };
    Path::new(memory_path(pid)?.trim_start_matches('/'))
        .ancestors()
        .filter_map(hits)
        .reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    fn chosen(listing: &str, is_exiting: bool) -> Option<String> {
        super::workload_path(listing.as_bytes(), is_exiting).map(|path| path.to_string())
    }

    #[test]
    fn a_job_that_only_one_controller_knows_beats_the_daemon_that_started_it() {
        let daemon = "/system.slice/a-long-name-for-slurmd.service";
        let hybrid = |job| format!("5:memory:/\n4:freezer:{job}\n1:name=systemd:/\n0::{daemon}\n");
        let job = "/slurm/uid_1/job_2";
        assert_eq!(chosen(&hybrid(job), false).as_deref(), Some(job));
        assert_eq!(chosen(&hybrid("/"), false).as_deref(), Some(daemon));
        assert_eq!(chosen(&hybrid("/"), true), None);
    }

    #[test]
    fn an_exiting_process_keeps_its_scope_beside_version_1() {
        assert_eq!(chosen("4:freezer:/\n0::/run-1.scope\n", true).as_deref(), Some("/run-1.scope"));
    }

    #[test]
    fn version_2_still_tells_of_an_exiting_process_whose_group_is_gone() {
        assert_eq!(chosen("0::/a:b.scope (deleted)\n", true).as_deref(), Some("/a:b.scope"));
    }
}
