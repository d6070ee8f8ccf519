//! `top`, on a terminal.

use nix::sys::signal::Signal;

use crate::common::terminal::OnTerminal;
use crate::common::{Run, send, tool};
use crate::recordings::{MS, SECOND, each_second, recording, stall};

const DOWN: &str = "\x1b[B";

/// Plays a recording to its end.
fn ended(text: &str) -> OnTerminal {
    ended_with("top", text)
}

fn ended_with(args: &str, text: &str) -> OnTerminal {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let top = OnTerminal::start(tool(args).arg(file.path()));
    top.shows(&["q quit"]);
    top.press("e");
    top.shows(&["ended"]);
    top
}

fn named(pid: u32, name: &str) -> String {
    format!("process_name at=0 pid={pid} name={name}\n")
}

#[test]
fn rows_have_the_worst_first_with_their_share_of_the_last_seconds() {
    let mut lines =
        named(41, "calm") + &named(42, "slow") + &named(43, "hung") + &named(44, "cured");
    lines += &stall(44, SECOND, 20 * SECOND);
    lines += &each_second(42, 100, 250 * MS);
    lines += &format!("k 9 {0} -43 a 2\nevidence at={0} vram_used_percent=98\n", 98 * SECOND);
    // Of the 9 s from 91 s on, `hung` was stopped for the last 2 s.
    let top = ended(&recording(&lines, 100 * SECOND));
    top.shows(&["43 hung", "STOPPED", "22%", "·██", "vram_pressure?"]);
    top.shows(&["42 slow", "running", "25%", "▂▂▂▂"]);
    top.shows(&["44 cured", "running", " 0%"]);
    top.shows(&["hung (pid 43) stopped for 2.00 s so far"]);
    let screen = top.shows(&["Sees all processes. No events lost."]);
    let place = |words: &str| screen.find(words).unwrap();
    assert!(place("43 hung") < place("42 slow") && place("42 slow") < place("41 calm"), "{screen}");

    top.press(DOWN);
    top.shows(&["slow (pid 42) was stopped 25.0 s"]);
    top.shows(&["Try", "run --sudo"]);
}

#[test]
fn faults_and_bytes_are_rates() {
    let mut lines = named(42, "stencil");
    for round in 0..2000u64 {
        let (at, page) = (round * 50 * MS + 1, 0x1000 + round * 0x100);
        lines += &format!("k 7 {at} -42 @{page:x}(a) R\nk 5 {at} -42 @{page:x}(100) 0->a 0:0 1\n");
        lines += &format!("k 6 {at} -42 @{page:x}(100) 0->a 1 0\nk 8 {at} -42 @{page:x}(a) M\n");
    }
    // Each second has 20 faults, and each moves 256 pages of 4 KiB.
    ended(&recording(&lines, 100 * SECOND)).shows(&["42 stencil", " 20 ", "20.0M"]);
}

#[test]
fn loss_stays_on_screen_and_a_doubtful_process_is_not_called_running() {
    let loss = format!(
        "loss at={} since={SECOND} gpu=10 lane=queues events=0x300 cause=kernel_buffer\n",
        2 * SECOND
    );
    let top = ended(&recording(&(named(42, "job") + &stall(42, MS, MS) + &loss), 100 * SECOND));
    top.shows(&["EVENTS LOST 1 time", "98.0 s ago"]);
    top.shows(&["42 job", "maybe", "≥0%", "????"]);
    top.press("\r");
    top.shows(&["What cannot be seen"]);
    top.resize(40, 10);
    top.until(|screen| {
        screen.lines().nth(1).unwrap().starts_with("EVENTS LOST") && screen.contains("q quit")
    });
}

#[test]
fn counters_give_a_share_and_never_say_that_a_process_runs() {
    let sample = |second: u64| {
        format!(
            "counters at={} pid=42 since={} stalled_ns={}\n",
            second * SECOND - 1,
            (second - 1) * SECOND,
            500 * MS
        )
    };
    let lines = named(42, "job") + &(1..=100).map(sample).collect::<String>();
    ended(&recording(&lines, 100 * SECOND)).shows(&["42 job", "unseen", "≥50%", "unknown"]);
}

#[test]
fn a_process_that_is_stopped_on_a_gpu_that_was_left_out_is_not_called_running() {
    let lines = named(41, "far") + &named(42, "near") + "k 9 5 -41 b 2\n" + &stall(42, MS, MS);
    let second_gpu = "gpu index=1 node=2 id=11 pci=0000:06:00.0 partition=0 gfx=gfx942\ncoverage";
    let text = recording(&lines, 100 * SECOND).replace("coverage", second_gpu);
    ended(&text).shows(&["41 far", "STOPPED"]);
    let screen = ended_with("top --gpu 0", &text).shows(&["42 near", "running"]);
    assert!(!screen.contains("41 far"), "{screen}");
}

#[test]
fn the_next_owner_of_a_pid_does_not_inherit_its_stalls_or_findings() {
    let mut lines = named(42, "first") + &stall(42, 90 * SECOND, 7 * SECOND);
    lines += &format!(
        "process_exit at={} pid=42\nprocess_name at={} pid=42 name=second\n",
        97 * SECOND + MS,
        99 * SECOND
    );
    let top = ended(&recording(&lines, 100 * SECOND));
    top.shows(&["42 second", "running", " 0%"]);
    top.shows(&["Several processes have had this pid"]);
    top.shows(&["first (pid 42) stopped for 7.00 s"]);
}

#[test]
fn a_file_that_is_cut_short_says_so_and_a_name_stays_text() {
    let whole = recording(&(named(42, r"\x1b[2Jx") + &stall(42, MS, MS)), SECOND);
    let top = ended(whole.split("end at").next().unwrap());
    top.shows(&["INCOMPLETE", "no end"]);
    top.shows(&[r"42 \x1b[2Jx"]);
}

#[test]
fn it_follows_a_resize_at_any_size() {
    let top = OnTerminal::start(&mut tool("top --simulate=eviction-storm"));
    top.shows(&["5120 llama-server", "pod "]);
    top.shows(&["SIMULATED"]);
    top.resize(20, 5);
    top.shows(&["Make the window"]);
    for (columns, rows) in [(40, 10), (41, 13), (200, 50)] {
        top.resize(columns, rows);
        top.until(|screen| {
            screen.lines().nth(usize::from(rows) - 1).is_some_and(|last| last.starts_with("q quit"))
        });
    }
    top.shows(&["LAST 60 S"]);
}

#[test]
fn every_way_out_restores_the_terminal_and_ends_the_recording() {
    let keys = ["q", "\x03"].map(Ok);
    let signals = [Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGUSR1].map(Err);
    for way in keys.into_iter().chain(signals) {
        let folder = tempfile::tempdir().unwrap();
        let mut top = OnTerminal::start(tool("top --simulate --record r.kfd").current_dir(&folder));
        top.shows(&["q quit"]);
        way.map_or_else(|signal| send(top.child.id(), signal), |key| top.press(key));
        assert_eq!(top.exit_status(), Some(0), "{way:?}");
        let report = tool("report --format json r.kfd").current_dir(&folder).finish().document();
        assert_eq!(report["sources"][0]["coverage"]["finished"], true);
    }
    assert_eq!(
        OnTerminal::start(&mut tool("top --simulate --duration 10ms")).exit_status(),
        Some(0)
    );
}

#[test]
fn count_ends_it_after_that_many_events() {
    assert_eq!(OnTerminal::start(&mut tool("top --simulate --count 3")).exit_status(), Some(0));

    // A stall is two events, and the name is none.
    let text = recording(&(named(42, "job") + &stall(42, MS, MS)), 100 * SECOND);
    let mut short_of_it = ended_with("top --count 3", &text);
    short_of_it.press("q");
    assert_eq!(short_of_it.exit_status(), Some(0));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    assert_eq!(OnTerminal::start(tool("top --count 2").arg(file.path())).exit_status(), Some(0));
}

#[test]
fn a_terminal_that_hangs_up_ends_the_recording_too() {
    let folder = tempfile::tempdir().unwrap();
    OnTerminal::start(tool("top --simulate --record r.kfd").current_dir(&folder))
        .hang_up_after("q quit");
    let report = tool("report --format json r.kfd").current_dir(&folder).finish().document();
    assert_eq!(report["sources"][0]["coverage"]["finished"], true);
}

#[test]
fn without_a_terminal_or_a_file_it_says_what_to_do() {
    tool("top --simulate").finish().expect(1).says("needs a terminal");
    let mut top = OnTerminal::start(&mut tool("top no-such-file"));
    assert_eq!(top.exit_status(), Some(1));
    top.shows(&["cannot read no-such-file"]);
}

#[test]
fn a_process_that_is_older_than_the_watch_is_not_called_running() {
    let older = |pid: u32, name: &str| {
        format!("earlier_stall_possible at=0 pid={pid}\n") + &named(pid, name)
    };
    let ran = format!("counters at={SECOND} pid=43 since=0 stalled_ns={MS}\n");
    let top = ended(&recording(
        &(older(42, "silent") + &older(43, "busy") + &stall(43, MS, MS) + &ran),
        100 * SECOND,
    ));
    top.shows(&["42 silent", "unknown", "≥0%"]);
    top.shows(&["43 busy", "running"]);
}
