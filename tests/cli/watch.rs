//! `watch`, on the simulator.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::common::*;

#[test]
fn a_recording_replays_to_exactly_what_was_printed_and_is_not_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let watch = |extra: &str| {
        let mut command = tool(&format!(
            "--simulate=ping-pong --count 30 --format json --record r.%r.%%.kfd {extra}"
        ));
        command
            .current_dir(&folder)
            .env("SLURM_PROCID", "5")
            .env("HIP_VISIBLE_DEVICES", "1")
            .env("SECRET", "hunter2")
            .finish()
    };
    let live = watch("").expect(0).says("watching 2 simulated GPUs");
    let file = folder.path().join("r.5.%.kfd");
    let recorded = fs::read_to_string(&file).unwrap();
    let replayed = tool("replay --count 30 --format json").arg(&file).finish().expect(0);
    assert_eq!(replayed.stdout, live.stdout);
    assert!(
        live.lines().len() == 30
            && recorded.contains("HIP_VISIBLE_DEVICES")
            && !recorded.contains("hunter2")
    );

    watch("").expect(1).says("--force");
    assert_eq!(fs::read_to_string(&file).unwrap(), recorded);
    watch("--force").expect(0);
}

#[test]
fn each_scenario_leads_to_its_finding() {
    for (scenario, count, finding) in [
        ("healthy", 30, "no_evictions"),
        ("eviction-storm", 54, "compaction"),
        ("ping-pong", 60, "ping_pong"),
        ("fault-reset", 15, "vm_fault"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        tool(&format!("--simulate={scenario} --count {count} --record r"))
            .current_dir(&folder)
            .finish()
            .expect(0);
        let report =
            tool("report r --format json").current_dir(&folder).finish().expect(0).document();
        assert_eq!(ids(&report)[0], finding);
    }
}

#[test]
fn signals_a_deadline_and_a_closed_pipe_all_end_it_well() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let folder = tempfile::tempdir().unwrap();
        tool("--simulate --record r").current_dir(&folder).watching().stop(signal).expect(0);
        assert!(fs::read_to_string(folder.path().join("r")).unwrap().ends_with(" whole=1\n"));
    }
    tool("watch --simulate --duration 50ms").finish().expect(0);

    let mut running = tool("--simulate").watching();
    BufReader::new(running.child.as_mut().unwrap().stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    assert_eq!(running.wait().expect(0).stderr.lines().count(), 1);
}

#[test]
fn a_recording_opens_while_it_is_written_and_after_kill_9() {
    let folder = tempfile::tempdir().unwrap();
    let running = tool("--simulate=ping-pong --record r").current_dir(&folder).watching();
    let replay = || tool("replay r").current_dir(&folder).finish().expect(0).says("no end").stdout;
    eventually(|| replay().lines().count() > 10);
    let printed = running.stop(Signal::SIGKILL).stdout;
    assert!(replay().starts_with(&printed));
}

#[test]
fn a_full_disk_is_an_error_and_keeps_what_was_written() {
    tool("--simulate --record /dev/full").finish().expect(1).says("No space left");
    let folder = tempfile::tempdir().unwrap();
    let script = format!("ulimit -f 4; exec {} --simulate=ping-pong --record r", tool_path());
    Command::new("sh")
        .args(["-c", &script])
        .current_dir(&folder)
        .finish()
        .expect(1)
        .says("what was written is kept");
    assert!(tool("replay r").current_dir(&folder).finish().expect(0).stdout.lines().count() > 3);
}

#[test]
fn only_a_terminal_gets_colour_and_a_summary() {
    let piped = tool("--simulate=fault-reset --count 12").finish();
    assert!(!piped.stdout.contains('\x1b') && piped.stderr.lines().count() == 1);

    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = tool("--simulate=fault-reset --count 12");
    command
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .stdout(terminal.slave.try_clone().unwrap())
        .stderr(terminal.slave);
    assert!(command.status().unwrap().success());
    drop(command);
    let mut shown = Vec::new();
    // A terminal that nobody holds ends with an error.
    File::from(terminal.master).read_to_end(&mut shown).unwrap_err();
    let shown = String::from_utf8(shown).unwrap();
    assert!(
        shown.contains("\x1b[31mvm_fault")
            && shown.contains(" events in ")
            && shown.contains("had 1 VM fault"),
        "{shown}"
    );
}

/// The simulator raises a fault's eight reports at once, after three other events.
#[test]
fn events_that_are_read_after_the_count_are_still_recorded() {
    let folder = tempfile::tempdir().unwrap();
    let printed =
        tool("--simulate=fault-reset --count 4 --record r").current_dir(&folder).finish().expect(0);
    let replayed = tool("replay r").current_dir(&folder).finish().expect(0);
    let faults = |outcome: &Outcome| outcome.stdout.matches("vm_fault").count();
    assert_eq!((faults(&printed), faults(&replayed)), (1, 8));
}

#[test]
fn a_blocked_or_closed_output_stops_neither_the_recording_nor_the_duration() {
    for is_closed in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (reader, writer) = full_pipe();
        let _reader = (!is_closed).then_some(reader);
        let mut command = tool("--simulate=ping-pong --duration 1s --record r");
        let child =
            command.current_dir(&folder).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        let ended = outcome(child).expect(0);
        assert_eq!(ended.stderr.contains("output is incomplete"), !is_closed);
        let report = tool("report r --format json").current_dir(&folder).finish().document();
        let source = &report["sources"][0];
        assert_has(&source["coverage"], &serde_json::json!({"finished": true, "losses": 0}));
        assert!(
            source["observed_ns"].as_u64() >= Some(1_000_000_000)
                && source["events"].as_u64() > Some(8)
        );
    }
}

#[test]
fn the_drivers_sigbus_ends_it_with_a_whole_recording() {
    let folder = tempfile::tempdir().unwrap();
    for command in ["--simulate --record r", "serve --simulate --listen 0"] {
        tool(command)
            .current_dir(&folder)
            .watching()
            .stop(Signal::SIGBUS)
            .expect(1)
            .says("unbinds a GPU");
    }
    assert!(fs::read_to_string(folder.path().join("r")).unwrap().ends_with(" whole=1\n"));
}
