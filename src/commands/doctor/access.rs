//! The driver, its device node, and what this process is allowed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kfd_events::internal::{has_host_pids, has_host_users, is_privileged};
use kfd_events::{Coverage, Error, GapSubject, Processes};
use nix::unistd::{Gid, Group, Uid, User};

use super::check::Check;
use crate::advice::sudo::SUDO_KFD_WATCH;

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
        Err(error @ Error::DeviceAccess { .. }) => {
            let remedy = group_remedy().unwrap_or_else(|| error.remedy());
            Check::problem("device", error.problem(), remedy)
        }
        Err(error) => Check::from_error("device", error),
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
            "no CAP_SYS_ADMIN on the host: other processes' evictions, migrations and page faults are hidden, and on recent kernels their VM faults too",
            format!("use `kfd-watch run -- COMMAND`, which needs no privilege, or `{SUDO_KFD_WATCH}`"),
        ),
    });
    if let Ok(coverage) = trial {
        checks.push(match coverage.gaps.iter().find(|gap| gap.subject == GapSubject::RealTime) {
            None => Check::fine("real_time", "the reader can have real-time priority"),
            Some(gap) => {
                let summary = format!("{}, so a busy host can overflow its buffers", gap.problem());
                Check::from_gap("real_time", summary, gap)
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

/// Names the group that owns the device, and says whether to join it or only to log in again.
fn group_remedy() -> Option<String> {
    let node = fs::metadata("/dev/kfd").ok()?;
    if node.mode() & 0o060 != 0o060 || node.gid() == 0 {
        let mode = node.mode() & 0o777;
        return Some(format!(
            "/dev/kfd has mode {mode:o} and group {}: give it to the `render` group with mode 660, and join that group",
            node.gid()
        ));
    }
    // In a static binary the look-up would load the host's libraries, which need another glibc.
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
            format!(
                "{user} is in the group {}, but joined after this login: log in again",
                group.name
            )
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
            "in a pid namespace: a pid in an event is the host's, or from Linux 7.2 that of the process's own container, so `watch` cannot be sure which process it means",
            "use `kfd-watch run`, or share the host's pids (--pid=host)",
        ),
        (true, false) => Check::warning(
            "container",
            "in a user namespace: root here has no privilege over the driver",
            "use `kfd-watch run`, or watch from the host",
        ),
    }
}
