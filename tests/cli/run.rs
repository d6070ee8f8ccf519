//! `run`: the command must not be able to tell. The rig's tests cover the real driver.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::*;

fn run(options: &str, script: &str) -> Command {
    let mut command = tool(&format!("run {options} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    let outcome = run("--simulate=healthy", "cat; echo aside >&2; exit 7")
        .feed("input")
        .expect(7)
        .says("nothing wrong, but the command failed with status 7");
    assert!(outcome.stdout == "input" && outcome.stderr.starts_with("aside\n"));
    run("--simulate", "kill -9 $$").finish().expect(137);
    run("--simulate", "kill -40 $$").finish().expect(168);
    tool("run --simulate -- /nonexistent").finish().expect(127).says("not found");
    tool("run --simulate -- /dev/null").finish().expect(126);
}

#[test]
fn the_command_starts_in_the_state_that_the_tool_did() {
    let prefix = format!("{} run --simulate --report /dev/null --", tool_path());
    for setup in [":", "trap '' PIPE INT HUP; exec <&-"] {
        // glibc keeps the signals above these for itself.
        for show in [
            "awk '/^Sig(Blk|Ign)/ { print substr($2, 9) }' /proc/self/status",
            "ls /proc/self/fd",
            "cut -d' ' -f18,19,40,41 /proc/self/stat",
        ] {
            let under = |prefix: &str| {
                Command::new("sh")
                    .args(["-c", &format!("{setup}; exec {prefix} {show}")])
                    .finish()
                    .expect(0)
                    .stdout
            };
            assert_eq!(under(&prefix), under(""), "{setup}; {show}");
        }
    }
}

#[test]
fn a_forwarded_sigterm_still_gets_a_report() {
    let mut child = piped(&mut run("--simulate=healthy", "echo ready; exec sleep 100"));
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    send(child.id(), Signal::SIGTERM);
    outcome(child).expect(143).says("\nChecked ");
}

#[test]
fn a_failure_of_ours_costs_the_command_nothing() {
    for options in ["--sysfs /nonexistent", "--simulate --report /nonexistent/r"] {
        assert_eq!(
            run(options, "echo ran; exit 5").finish().expect(5).says("warning").stdout,
            "ran\n"
        );
    }
    assert_eq!(
        run("--sysfs /nonexistent --max-stall 1s", "echo ran").finish().expect(125).stdout,
        ""
    );
}

#[test]
fn a_recording_that_cannot_be_written_keeps_the_command_from_starting() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old.kfd"), "old").unwrap();
    for (file, words) in
        [("old.kfd", "--force"), ("no/such.kfd", "cannot create"), ("/dev/full", "space")]
    {
        let outcome =
            run(&format!("--simulate --record {file}"), "echo ran").current_dir(&folder).finish();
        assert_eq!(outcome.expect(125).says("was not started").says(words).stdout, "");
    }
    assert_eq!(fs::read_to_string(folder.path().join("old.kfd")).unwrap(), "old");
    // A command that runs unwatched leaves no file that could pass for its recording.
    run("--sysfs /nonexistent --record old.kfd --force", "true")
        .current_dir(&folder)
        .finish()
        .expect(0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn the_report_and_its_recording_say_how_the_command_ended() {
    for (script, status, words) in [
        ("true", 0, "the command succeeded"),
        ("exit 7", 7, "failed with status 7"),
        ("kill -9 $$", 137, "(signal 9)"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        run("--simulate=healthy --all --record r", script)
            .current_dir(&folder)
            .finish()
            .expect(status)
            .says(words);
        let report = tool("report r --format json").current_dir(&folder).finish().document();
        assert_eq!(report["sources"][0]["exit_status"], status);
    }
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_went_to_the_group_or_to_the_tool() {
    let script = "trap 'echo USR1' USR1; trap 'echo USR2' USR2; echo ready; while read -rt 0.01 line || [ $? -gt 128 ]; do :; done";
    let mut command = tool("run --simulate=healthy -- bash -c");
    let mut child = piped(command.arg(script).process_group(0).stdin(Stdio::piped()));
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let pid = nix::unistd::Pid::from_raw(child.id().cast_signed());
    for _ in 0..3 {
        // With the tool stopped, the command has handled the signal before a copy could merge with it.
        send(child.id(), Signal::SIGSTOP);
        nix::sys::signal::killpg(pid, Signal::SIGUSR1).unwrap();
        assert_eq!(lines.next().unwrap(), "USR1");
        send(child.id(), Signal::SIGCONT);
        for (signal, name) in
            [(Signal::SIGUSR2, "USR2"), (Signal::SIGUSR1, "USR1"), (Signal::SIGUSR2, "USR2")]
        {
            send(child.id(), signal);
            assert_eq!(lines.next().unwrap(), name);
        }
    }
    drop(child.stdin.take());
    assert_eq!(lines.next(), None);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_slurm_batch_script_is_no_rank() {
    let folder = tempfile::tempdir().unwrap();
    let in_job = |step: &[(&str, &str)]| {
        let variables = [("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")];
        run("--simulate=healthy --record r.kfd", "true")
            .current_dir(&folder)
            .envs(variables)
            .envs(step.to_vec())
            .finish()
            .expect(0)
    };
    in_job(&[]).says("\nChecked ");
    in_job(&[("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_TASKS", "8")]).says("rank 0: ");
    assert!(["r.kfd", "r.0.kfd"].iter().all(|name| folder.path().join(name).exists()));
}

#[test]
fn a_broken_limit_is_status_3_unless_the_command_failed() {
    let wait_for_a_stall = "until grep -q ' R$' r; do sleep 0.05; done; sleep 0.2; exit";
    for (own, expected) in [(0, 3), (9, 9)] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = run(
            "--simulate=eviction-storm --record r --max-stall 1ms",
            &format!("{wait_for_a_stall} {own}"),
        );
        command.current_dir(&folder).finish().expect(expected).says("--max-stall exceeded");
    }
    run("--simulate=healthy --max-stall 1ms --max-resets 0", "true").finish().expect(0);
}

#[test]
fn the_report_is_the_one_that_its_recording_gives() {
    let folder = tempfile::tempdir().unwrap();
    run("--simulate=ping-pong --format json --report live --record r", "sleep 0.3")
        .current_dir(&folder)
        .finish()
        .expect(0);
    let live: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path().join("live")).unwrap()).unwrap();
    let mut replayed = tool("report r --format json").current_dir(&folder).finish().document();
    replayed["sources"][0]["file"] = json!(null);
    assert_eq!(live, replayed);
    assert_eq!(live["sources"][0]["coverage"]["processes"], "command");
}

#[test]
fn each_rank_writes_its_own_file_and_one_line() {
    let folder = tempfile::tempdir().unwrap();
    for (rank, options) in [
        ("0", "--record r.kfd"),
        ("1", "--record r.kfd --max-throttles 0 --events queues"),
        ("2", ""),
    ] {
        let outcome = run(&format!("--simulate=healthy {options}"), "true")
            .current_dir(&folder)
            .env("RANK", rank)
            .env("WORLD_SIZE", "3")
            .finish();
        assert_eq!(outcome.says(&format!("rank {rank}: ")).stderr.lines().count(), 1);
    }
    let files: Vec<_> = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "kfd"))
        .collect();
    let report = tool("report --format json").args(&files).finish().expect(0).document();
    let mut ranks: Vec<_> = report["sources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|source| source["rank"].as_u64().unwrap())
        .collect();
    ranks.sort();
    assert!(ranks == [0, 1, 2] && folder.path().join("r.1.kfd").exists());
}

#[test]
fn a_job_of_one_rank_gets_a_report_and_no_file() {
    let folder = tempfile::tempdir().unwrap();
    run("--simulate=healthy", "true")
        .current_dir(&folder)
        .env("SLURM_PROCID", "0")
        .finish()
        .expect(0)
        .says("\nChecked ");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn sigbus_ends_the_tool_and_leaves_the_command_running() {
    let mut child = piped(&mut run("--simulate=healthy", "echo $$; exec sleep 100 >&- 2>&-"));
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    send(child.id(), Signal::SIGBUS);
    outcome(child).expect(125).says("still running").says("incomplete:");
    let command = line.trim().parse().unwrap();
    assert!(is_running(command));
    send(command, Signal::SIGKILL);
}

/// A shell starts background jobs with SIGINT ignored, and `run` keeps the signal state that it gets.
#[allow(unsafe_code)]
fn hear_sigint(command: &mut std::process::Command) {
    // SAFETY: `signal` may be called between `fork` and `exec`.
    let restore = || _ = unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    // SAFETY: the closure makes only that call.
    unsafe {
        command.pre_exec(move || {
            restore();
            Ok(())
        })
    };
}

#[test]
fn a_stuck_output_never_makes_it_deaf() {
    let folder = tempfile::tempdir().unwrap();
    nix::unistd::mkfifo(&folder.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    // It sticks before the command starts, while that runs, and after it has ended.
    let cases = [
        ("--record fifo", "true", Signal::SIGINT, 130),
        ("--report fifo", "true", Signal::SIGTERM, 143),
        ("--report -", "exec sleep 100", Signal::SIGTERM, 143),
        ("--report -", "exit 7", Signal::SIGINT, 7),
    ];
    let running = cases.map(|(options, script, ..)| {
        let (reader, writer) = full_pipe();
        let mut command = run(&format!("--simulate=healthy {options}"), script);
        hear_sigint(&mut command);
        (command.current_dir(&folder).stdout(writer).stderr(Stdio::null()).spawn().unwrap(), reader)
    });
    for ((child, _), (options, script, signal, _)) in running.iter().zip(cases) {
        let read = |file: &str| {
            fs::read_to_string(format!("/proc/{0}/task/{0}/{file}", child.id())).unwrap()
        };
        let system_call =
            if options.ends_with("fifo") { libc::SYS_openat } else { libc::SYS_write };
        eventually(|| match script.contains("sleep") {
            true => !read("children").is_empty(),
            false => {
                read("syscall").starts_with(&format!("{system_call} "))
                    && read("stat").contains(") S ")
            }
        });
        send(child.id(), signal);
    }
    for ((mut child, _reader), (options, script, _, status)) in running.into_iter().zip(cases) {
        assert_eq!(child.wait().unwrap().code(), Some(status), "{options} {script}");
    }
}
