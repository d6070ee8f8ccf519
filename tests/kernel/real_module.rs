//! `run`'s safety rule, on Debian's real `amdgpu.ko`. It has no GPU, so `pretend_gpu.c` answers the
//! one request that needs one; opening the device and the driver's per-process state are real.

use std::fs;
use std::process::Command;

use crate::common::*;
use crate::rig::*;

/// A topology of one GPU, in a folder that anyone may write.
fn one_gpu() -> tempfile::TempDir {
    let sysfs = open_folder();
    let node = sysfs.path().join("topology/nodes/1");
    fs::create_dir_all(&node).unwrap();
    fs::write(node.join("gpu_id"), "6699\n").unwrap();
    fs::write(node.join("properties"), "location_id 1280\n").unwrap();
    sysfs
}

fn run(user: User, sysfs: &tempfile::TempDir, script: &str) -> Command {
    let mut command = user.tool("run --sysfs . --format json --report - -- sh -c");
    command.arg(script).env("LD_PRELOAD", "/job/pretend_gpu.so").current_dir(sysfs);
    command
}

/// A command that runs unwatched gets no report.
fn was_watched(outcome: &Outcome) -> bool {
    !outcome.stdout.is_empty()
        && outcome.document()["sources"][0]["coverage"]["processes"] == "command"
}

/// The driver warns if a pid opens the device while its entry from before an `exec` is still there.
fn assert_kernel_is_unharmed() {
    let log = Command::new("dmesg").finish().stdout;
    for sign in ["WARNING", "BUG", "Oops", "Call Trace", "duplicate filename", "kobject"] {
        assert!(!log.contains(sign), "{log}");
    }
}

/// Returns how many were watched.
fn launch_at_once(user: User, count: usize, script: &str) -> usize {
    let sysfs = one_gpu();
    let children: Vec<_> = (0..count).map(|_| piped(&mut run(user, &sysfs, script))).collect();
    let outcomes = children.into_iter().map(|child| outcome(child).expect(0));
    let watched = outcomes.filter(was_watched).count();
    assert_kernel_is_unharmed();
    watched
}

#[test]
#[ignore = "needs the rig with the real module"]
fn two_hundred_commands_open_the_device_at_once() {
    let entry = "/sys/class/kfd/kfd/proc/$$";
    let script = format!("[ ! -e {entry} ] && exec 3<>/dev/kfd && [ -e {entry} ]");
    assert_eq!(launch_at_once(User::Nobody, 200, &script), 200);
}

#[test]
#[ignore = "needs the rig with the real module"]
fn so_do_commands_in_a_pid_namespace() {
    let entry = "/sys/class/kfd/kfd/proc/$pid";
    let script = format!(
        "read pid rest </proc/self/stat; [ ! -e {entry} ] && exec 3<>/dev/kfd && [ -e {entry} ]"
    );
    assert_eq!(launch_at_once(User::InNamespaces, 20, &script), 20);
}

#[test]
#[ignore = "needs the rig with the real module"]
fn so_do_commands_that_cannot_tell_their_own_entry_by_name() {
    assert_eq!(launch_at_once(User::InContainer, 20, "exec 3<>/dev/kfd"), 20);
}

#[test]
#[ignore = "needs the rig with the real module"]
fn a_child_is_replaced_only_while_a_strangers_entry_may_be_its_own() {
    // Each try is two opens, the parent's and the child's, so strangers disturb the first two tries.
    for (user, tries) in [(User::InNamespaces, 1), (User::InContainer, 3)] {
        let sysfs = one_gpu();
        let mut command = run(user, &sysfs, "exec 3<>/dev/kfd");
        let outcome = command.env("KFD_TEST_STRANGERS", "4").finish().expect(0);
        assert!(was_watched(&outcome), "{outcome:#?}");
        assert_eq!(fs::read(sysfs.path().join("opens")).unwrap().len(), 2 * tries, "{user:?}");
    }
    assert_kernel_is_unharmed();
}

#[test]
#[ignore = "needs the rig with the real module"]
fn rocminfo_prints_the_same_when_a_watched_shell_starts_it() {
    let script = "/job/clients/rocminfo >info; exit";
    for user in [User::Nobody, User::InContainer] {
        let sysfs = one_gpu();
        let info = || fs::read_to_string(sysfs.path().join("info")).unwrap();
        user.command("sh").args(["-c", script]).current_dir(&sysfs).finish().expect(0);
        let unwatched = info();
        let report = run(user, &sysfs, script).finish().expect(0).document();
        assert!(info() == unwatched && unwatched.contains("HSA Agents"), "{}", info());
        // Had its open gone unnoticed, the report would say that it escaped or that no GPU was used.
        assert_eq!(
            report["sources"][0]["coverage"]["blind_spots"],
            serde_json::json!([]),
            "{report}"
        );
    }
    assert_kernel_is_unharmed();
}

#[test]
#[ignore = "needs the rig with the real module"]
fn no_gpu_is_reported_after_one_try() {
    // Linux 7.2 and later refuse the open and log this each time. Earlier ones allow it.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let warnings_per_open = usize::from(!release.starts_with("6."));
    let warnings = || {
        // The warning has no newline, so the kernel shows it only once another message follows.
        fs::write("/dev/kmsg", "counting the driver's warnings\n").unwrap();
        Command::new("dmesg").finish().stdout.matches("no gpu node").count()
    };
    for (args, status) in
        [("watch", 1), ("serve --listen 127.0.0.1:0", 1), ("run -- true", 0), ("doctor", 1)]
    {
        for user in [User::Root, User::Nobody] {
            let before = warnings();
            let Outcome { stdout, stderr, .. } = user.tool(args).finish().expect(status);
            let said = stdout + &stderr;
            assert!(said.contains("lists no GPU that this process may use"), "{args}: {said}");
            assert!(!said.contains("busy"), "{args}: {said}");
            assert_eq!(warnings() - before, warnings_per_open, "{args}");
        }
    }
}
