//! The driver, its device node, and what this process is allowed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kfd_events::for_kfd_watch::{has_host_pids, has_host_users, is_privileged};
use kfd_events::{Coverage, Error, GapSubject, Processes};
use nix::unistd::{Gid, Group, Uid, User};

use super::{Check, cause_and_remedy};

pub(super) fn checks(trial: &Result<Coverage, Error>, simulated: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    if !simulated {
        checks.push(driver(trial));
    }
    checks.push(match trial {
        Ok(coverage) => {
            let device = if simulated { "the simulator" } else { "/dev/kfd" };
            let version = coverage.driver.map(|version| version.to_string()).unwrap_or_default();
            Check::fine("device", format!("{device} opens, with KFD interface {version}"))
        }
        Err(error) => {
            let (cause, remedy) = cause_and_remedy(error, ": ");
            let remedy = matches!(error, Error::DeviceAccess { .. })
                .then(group_remedy)
                .flatten()
                .unwrap_or(remedy);
            Check::problem("device", cause, remedy)
        }
    });
    if !simulated {
        checks.push(container());
    }
    let privileged = trial
        .as_ref()
        .map_or_else(|_| is_privileged(), |coverage| coverage.processes == Processes::All);
    checks.push(match privileged {
        true => Check::fine("privilege", "CAP_SYS_ADMIN on the host: every process's events are visible"),
        false => Check::warning(
            "privilege",
            "no CAP_SYS_ADMIN on the host: other processes' evictions, migrations and page faults are hidden",
            "use `kfd-watch run -- COMMAND`, which needs no privilege, or sudo",
        ),
    });
    if let Ok(coverage) = trial {
        checks.push(match coverage.gaps.iter().find(|gap| gap.subject == GapSubject::RealTime) {
            None => Check::fine("real_time", "the reader can have real-time priority"),
            Some(gap) => {
                let (cause, remedy) = cause_and_remedy(&gap.reason, "; ");
                Check::warning(
                    "real_time",
                    format!("{cause}, so a busy host can overflow its buffers"),
                    remedy,
                )
            }
        });
    }
    checks
}

fn driver(trial: &Result<Coverage, Error>) -> Check {
    let read = |path: &str| fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let kernel = read("/proc/sys/kernel/osrelease").unwrap_or_default();
    let has_node = !matches!(trial, Err(Error::NoDriver { .. }));
    match read("/sys/module/amdgpu/version") {
        Some(version) => {
            Check::fine("driver", format!("amdgpu {version} is loaded, on kernel {kernel}"))
        }
        None if has_node || Path::new("/sys/module/amdgpu").exists() => {
            Check::fine("driver", format!("the driver of kernel {kernel} is loaded"))
        }
        None => Check::problem(
            "driver",
            format!("amdgpu is not loaded on kernel {kernel}"),
            "on a host with an AMD GPU: sudo modprobe amdgpu",
        ),
    }
}

/// Names the very group, and tells a missing membership from a stale login.
fn group_remedy() -> Option<String> {
    let node = fs::metadata("/dev/kfd").ok()?;
    if node.mode() & 0o060 != 0o060 || node.gid() == 0 {
        let mode = node.mode() & 0o777;
        return Some(format!(
            "its mode is {mode:o} and its group {}: give it to the `render` group with mode 660, and join that",
            node.gid()
        ));
    }
    // In a static binary the look-up would load the host's libraries, of another glibc.
    let look_up = || Group::from_gid(Gid::from_raw(node.gid())).ok().flatten();
    let Some(group) = (!cfg!(target_feature = "crt-static")).then(look_up).flatten() else {
        return Some(format!(
            "add group {0} to this process (for a container: --group-add {0})",
            node.gid()
        ));
    };
    let user = User::from_uid(Uid::current()).ok()??.name;
    Some(match group.mem.contains(&user) {
        true => {
            format!("{user} is in the group {}, but this login is older: log in again", group.name)
        }
        false => format!("sudo usermod -aG {} {user}, and log in again", group.name),
    })
}

fn container() -> Check {
    let has_marker = ["/.dockerenv", "/run/.containerenv", "/.singularity.d"]
        .iter()
        .any(|path| Path::new(path).exists());
    match (has_host_pids(), has_host_users()) {
        (true, true) if has_marker => {
            Check::fine("container", "in a container that shares the host's pids and users")
        }
        (true, true) => Check::fine("container", "not in a pid or user namespace"),
        (false, _) => Check::warning(
            "container",
            "in a pid namespace: events carry the host's pids, so `watch` cannot name processes",
            "use `kfd-watch run`, or share the host's pids (--pid=host)",
        ),
        (true, false) => Check::warning(
            "container",
            "in a user namespace: root here has no privilege over the driver",
            "use `kfd-watch run`, or watch from the host",
        ),
    }
}
