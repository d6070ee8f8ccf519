//! `run`. The shell's `echo` is built in, so its events are the command's own.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;

const STALL: &str =
    "echo 'queue_eviction trigger=1' >/dev/kfd-inject; echo queue_restore >/dev/kfd-inject";

pub fn run(user: User, options: &str, script: &str) -> Command {
    let mut command = user.tool(&format!("run --format json --report - {options} -- sh -c"));
    command.arg(script);
    command
}

pub fn processes(report: &Value) -> &[Value] {
    report["processes"].as_array().unwrap()
}

#[test]
#[ignore = "needs the rig"]
fn the_first_and_last_events_are_caught_and_nobody_elses() {
    let script = format!(
        "echo page_fault_start >/dev/kfd-inject; echo 'queue_eviction pid=1' >/dev/kfd-inject; echo 'vmfault pid=1' >/dev/kfd-inject; \
         {STALL}; echo 'queue_eviction trigger=1' >/dev/kfd-inject; echo vmfault >/dev/kfd-inject"
    );
    for user in User::ALL {
        let report = run(user, "--max-stall 1h", &script).finish().expect(0).document();
        let [process] = processes(&report) else { panic!("{user:?}: {report}") };
        assert_has(process, &json!({"name": "sh", "basis": "events"}));
        assert_has(&process["stalls"], &json!({"count": 1, "left_by_exit": 1, "open": 0}));
        assert_eq!(
            [&process["page_faults"]["count"], &report["gpus"][0]["vm_faults"]],
            [1, 1],
            "{user:?}"
        );
        assert_has(
            &report["sources"][0]["coverage"],
            &json!({"processes": "command", "unseen_children": false}),
        );
        run(user, "--max-stall 1ns", STALL).finish().expect(3).says("exceeded");
    }
}

#[test]
#[ignore = "needs the rig"]
fn the_command_inherits_nothing_of_ours() {
    for user in User::ALL {
        for show in [
            "awk /^(Sig[BI]|CapEff)/{print(substr($2,9))} /proc/self/status",
            "ls /proc/self/fd",
            "awk {print$18,$19,$40,$41} /proc/self/stat",
            "env -u LD_PRELOAD -u KFD_WATCH_SOCKET -u ASAN_OPTIONS",
        ] {
            let words: Vec<&str> = show.split(' ').collect();
            // Adding a variable puts the others in order.
            let shown = |command: &mut Command| -> BTreeSet<String> {
                command.finish().expect(0).stdout.lines().map(String::from).collect()
            };
            let direct = shown(user.command(words[0]).args(&words[1..]));
            assert_eq!(shown(user.tool("run --").args(&words)), direct, "{user:?}");
        }
        user.tool("run -- /nonexistent").finish().expect(127);
        user.tool("run -- sh -c").arg("exit 42").finish().expect(42);
    }
}

#[test]
#[ignore = "needs the rig"]
fn with_privilege_short_lived_and_orphaned_descendants_count() {
    let script = format!("for n in $(seq 20); do sh -c \"{STALL}\"; done; (({STALL}) &) | cat");
    let report = run(User::Root, "--max-stall 1h", &script).finish().expect(0).document();
    assert_eq!(processes(&report).len(), 21);
    assert!(processes(&report).iter().all(|process| process["stalls"]["count"] == 1));
}

#[test]
#[ignore = "needs the rig"]
fn sigterm_is_forwarded_and_our_death_is_not() {
    for user in [User::Root, User::Nobody] {
        let start = || {
            let mut child = piped(
                run(user, "", &format!("{STALL}; echo ready >&2; read line; echo survived"))
                    .stdin(Stdio::piped()),
            );
            let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines();
            said.find(|line| line.as_ref().unwrap() == "ready").unwrap().unwrap();
            (child.stdin.take().unwrap(), child)
        };
        let (_input, child) = start();
        send(child.id(), Signal::SIGTERM);
        assert_eq!(outcome(child).expect(143).document()["processes"][0]["stalls"]["count"], 1);

        let (mut input, mut child) = start();
        child.kill().unwrap();
        child.wait().unwrap();
        input.write_all(b"\n").unwrap();
        assert_eq!(outcome(child).stdout, "survived\n");
    }
}

#[test]
#[ignore = "needs the rig"]
fn ranks_write_one_line_each_and_their_shared_reset_counts_once() {
    let folder = open_folder();
    let script = "echo >ready.$RANK; until [ -e done ]; do :; done";
    let ranks = ["0", "1"].map(|rank| {
        piped(
            User::Nobody
                .tool("run --record r -- sh -c")
                .arg(script)
                .env("RANK", rank)
                .current_dir(&folder),
        )
    });
    eventually(|| ["ready.0", "ready.1"].iter().all(|name| folder.path().join(name).exists()));
    inject("gpu_pre_reset\ngpu_post_reset");
    std::fs::write(folder.path().join("done"), "").unwrap();
    for rank in ranks {
        assert_eq!(outcome(rank).expect(0).says("had 1 reset").stderr.lines().count(), 1);
    }
    assert_eq!(
        ids(&tool("report r.0 r.1 --format json").current_dir(&folder).finish().document())
            .iter()
            .filter(|&&id| id == "gpu_reset")
            .count(),
        1
    );
}

#[test]
#[ignore = "needs the rig"]
fn a_daemon_that_outlives_the_command_leaves_limits_unproved() {
    for user in [User::Root, User::Nobody] {
        let folder = open_folder();
        let script =
            "exec 3<>/dev/kfd; (until [ -e done ]; do sleep 0.1; done; rm done) >&- 2>&- &";
        run(user, "--max-stall 1h", script)
            .current_dir(&folder)
            .finish()
            .expect(3)
            .says("children");
        std::fs::write(folder.path().join("done"), "").unwrap();
        eventually(|| !folder.path().join("done").exists());
    }
}
