//! What an input can vouch for, and whose its figures are, by example.

use std::time::Duration;

use kfd_events::analysis::{
    BlindSpot, Ending, Limit, Report, StallAlert, StallAlerts, Summary, Verdict,
};
use kfd_events::recording::Reader;
use kfd_events::{EventMask, GpuId, Location, Pid};

use crate::support::{MS, SECOND, Tape, report};
use kfd_events::internal::Filter;

fn stall_limit(report: &Report, nanos: u64) -> &'static str {
    verdict(report, Limit::Stall(Duration::from_nanos(nanos)))
}

fn verdict(report: &Report, limit: Limit) -> &'static str {
    match report.check(limit) {
        Verdict::Met => "met",
        Verdict::Broken(_) => "broken",
        Verdict::Unproved(_) => "unproved",
    }
}

/// The pid and the certain and possible stall time of each row.
fn times(report: &Report) -> Vec<(Option<u32>, u64, Option<u64>)> {
    let rows = report.processes.iter();
    rows.map(|row| (row.pid.map(Pid::get), row.stalls.stopped_ns, row.stalls.possible_ns)).collect()
}

fn filtered(tape: Tape, events: EventMask, gpus: &[u32], pids: &[u32]) -> Report {
    let text = tape.text();
    let reader = Reader::new(text.as_bytes()).unwrap();
    let mut header = reader.header().clone();
    let gpus: Vec<_> = gpus.iter().map(|&id| Location::Gpu(GpuId::new(id).unwrap())).collect();
    let pids: Vec<_> = pids.iter().copied().filter_map(Pid::new).collect();
    let mut filter = Filter::new(&mut header, events, &gpus, &pids);
    let mut summary = Summary::new(&header);
    for mut item in reader.map(Result::unwrap) {
        if filter.keeps(&mut item) {
            summary.push(&item);
        }
    }
    Report::new([summary])
}

fn awake(tape: Tape, at: u64) -> Tape {
    tape.line(format!("wall_clock at={at} offset_ns=1700000000000000000"))
}

#[test]
fn a_recording_from_which_lines_were_cut_proves_nothing() {
    let tape = Tape::new().edit("begin", "begin counted=1").stall(SECOND, 2 * SECOND, 0);
    let lines = tape.0.lines().count();
    let whole = tape.text().replace("whole=1", &format!("lines={lines} whole=1"));
    let without = |word: &str| -> String {
        whole.split_inclusive('\n').filter(|line| !line.contains(word)).collect()
    };
    for intact in [whole.clone(), whole.replace('\n', "\r\n\r\n"), format!("$ cat r.kfd\n{whole}")]
    {
        assert_eq!(stall_limit(&report(&intact), 2 * SECOND), "met");
    }
    for cut in [without("-42"), without(" R"), without("-42").replace('\n', "\n\n")] {
        let report = report(&cut);
        assert_eq!(report.sources[0].coverage.blind_spots[0], BlindSpot::LinesMissing);
        assert_eq!([0, 100 * SECOND].map(|most| stall_limit(&report, most)), ["unproved"; 2]);
        assert_eq!(verdict(&report, Limit::Resets(0)), "unproved");
    }
}

/// A TTM stall from 9 s to 72 s, with a suspend eviction from 10 s to 70 s inside it.
fn suspended(meanwhile: fn(Tape) -> Tape) -> Tape {
    let tape = Tape::new().queue("9", 9 * SECOND, 2).queue("9", 10 * SECOND, 3);
    meanwhile(tape).queue("a", 70 * SECOND, 0).queue("a", 72 * SECOND, 0)
}

#[test]
fn the_hosts_sleep_is_not_a_stall() {
    let report = suspended(|tape| tape).report();
    assert_eq!(times(&report), [(Some(42), 3 * SECOND, Some(3 * SECOND))]);
    assert_eq!(report.sources[0].slept_ns, 60 * SECOND);
    assert!(report.sources[0].coverage.notes.iter().any(|note| note.contains("slept for 60.0 s")));
}

#[test]
fn a_suspension_with_a_reset_or_a_watcher_that_is_awake_is_not_sleep() {
    let reset = suspended(|tape| tape.raw(10 * SECOND, 11, "device", "3 1"));
    for report in [reset, suspended(|tape| awake(tape, 69 * SECOND))].map(Tape::report) {
        assert_eq!(times(&report), [(Some(42), 63 * SECOND, Some(63 * SECOND))]);
        assert_eq!(report.sources[0].slept_ns, 0);
    }
}

#[test]
fn without_resets_a_silent_suspension_may_be_sleep_or_a_stall() {
    let report = filtered(suspended(|tape| tape), EventMask::QUEUES, &[], &[]);
    assert_eq!(times(&report), [(Some(42), 3 * SECOND, Some(63 * SECOND))]);
}

#[test]
fn past_1024_processes_each_is_still_judged_alone() {
    let mut tape = Tape::new().migrate(MS, 0x100, 1000, "0->a", 1);
    for pid in 100..3100 {
        let at = pid * 20 * MS;
        let stall = format!("9 {at} -{pid} a 0\nk a {} -{pid} a 0", at + 10 * MS);
        tape = tape.raw(at + 10 * MS, 10, "queues", stall);
        tape = tape.raw(at, 10, "migrations", format!("6 {at} -{pid} @100(1) 0->a 1 0"));
    }
    let report = tape.report();
    assert!(report.processes.len() <= 1025);
    assert_eq!(times(&report).iter().map(|row| row.1).sum::<u64>(), 30 * SECOND);
    assert_eq!([10 * MS - 1, 10 * MS].map(|most| stall_limit(&report, most)), ["broken", "met"]);
    assert!(report.findings.iter().all(|finding| finding.id != "stalls"));

    let mover = report.processes.iter().find(|row| row.pid == Pid::new(42)).unwrap();
    assert_eq!(mover.migrations.bytes_to_gpu, Some(1000 * 4096));
    let limits = [4000 * 4096 - 1, 4000 * 4096].map(Limit::MigratedBytes);
    assert_eq!(limits.map(|limit| verdict(&report, limit)), ["unproved", "met"]);
}

/// Pids 70 and 80 are both 1 in their containers, and one of them is stopped from 2 s to 3 s.
fn ambiguous(growth: [&str; 2]) -> Tape {
    let note = |at: u64, [first, second]: [&str; 2]| {
        format!(
            "namesakes at={at} namespace_pid=1 unknown=0 \
             candidate=70,1,0,{first} candidate=80,1,0,{second}"
        )
    };
    Tape::new()
        .line("process at=1 pid=70 namespace_pid=1 started=1\nprocess_name at=1 pid=70 name=one")
        .line("process at=1 pid=80 namespace_pid=1 started=1\nprocess_name at=1 pid=80 name=two")
        .line(note(2 * SECOND, ["", ""]))
        .line("renumbered\nk 9 2000000000 -1 a 0\nrenumbered\nk a 3000000000 -1 a 0")
        .line(note(3100 * MS, growth))
}

#[test]
fn the_counter_that_grew_tells_the_owner_of_an_ambiguous_pid() {
    let tape = ambiguous(["0", "996000000"]);
    let report = tape.clone().report();
    assert_eq!(times(&report), [(Some(80), SECOND, Some(SECOND))]);
    assert_eq!(report.processes[0].title(), "two (pid 80, 1 in its container)");
    let of = |pid| stall_limit(&filtered(tape.clone(), EventMask::all(), &[], &[pid]), MS);
    assert_eq!([70, 80].map(of), ["met", "broken"]);
}

#[test]
fn without_counters_a_stall_is_one_of_the_candidates() {
    let tape = ambiguous(["", ""]);
    let report = tape.clone().report();
    assert_eq!(times(&report), [(None, SECOND, Some(SECOND))]);
    assert_eq!(report.processes[0].title(), "one or more of one (pid 70) and two (pid 80)");
    let verdicts = [499 * MS, 500 * MS, SECOND].map(|most| stall_limit(&report, most));
    assert_eq!(verdicts, ["broken", "unproved", "met"]);
    assert_eq!(stall_limit(&filtered(tape, EventMask::all(), &[], &[70]), MS), "unproved");
}

#[test]
fn counters_say_nothing_about_one_gpu_of_several() {
    let tape = Tape::new().stall(SECOND, SECOND, 0);
    let tape = tape.line("counters at=2500000000 pid=42 since=1500000000 stalled_ns=1000000000");
    let on = |gpu| stall_limit(&filtered(tape.clone(), EventMask::all(), &[gpu], &[]), MS);
    assert_eq!([10, 11].map(on), ["broken", "met"]);
}

#[test]
fn a_ttm_stall_is_announced_by_the_clock_alone() {
    let tape = [1500, 2500, 3500].map(|at| at * MS).into_iter();
    let text = tape.fold(Tape::new().queue("9", SECOND, 2), awake).queue("a", 4 * SECOND, 0).text();
    let reader = Reader::new(text.as_bytes()).unwrap();
    let (mut alerts, mut told) =
        (StallAlerts::new(reader.header(), Duration::from_secs(1)), vec![]);
    reader.for_each(|item| alerts.push(&item.unwrap(), |alert| told.push(alert)));
    let [StallAlert::Ongoing(ongoing), StallAlert::Ended(ended)] = told[..] else {
        panic!("{told:?}")
    };
    assert_eq!((ongoing.start.as_nanos(), ongoing.end.as_nanos()), (SECOND, 2500 * MS));
    assert_eq!((ended.end.as_nanos(), ended.ending), (4 * SECOND, Ending::Restored));
}

#[test]
fn each_blind_spot_is_named_and_leaves_the_right_limits_unproved() {
    use BlindSpot::*;
    let job = || Tape::new().edit("processes=all", "processes=command");
    let shut_out = "gap subject=other_processes gpus= certain=1 reason=no\nbegin";
    let only = |events, pids| filtered(Tape::new().stall(SECOND, 2, 0), events, &[], pids);
    let cases = [
        (ProcessNotSeen, only(EventMask::all(), &[42, 43]), ["unproved", "unproved"]),
        (NotARecording, report("1 2a:python3\n"), ["unproved", "unproved"]),
        (Unfinished, report(&Tape::new().0), ["unproved", "unproved"]),
        (OtherProcesses, Tape::new().edit("begin", shut_out).report(), ["unproved", "met"]),
        (UnseenChildren, job().line("unseen_children at=1").report(), ["unproved", "met"]),
        (DescendantsRemain, job().line("descendants_remain at=1").report(), ["unproved", "met"]),
        (ChildrenLeftOut, job().line("children_left_out at=1").report(), ["met", "met"]),
        (UnwatchedGpu, job().line("gpu_added at=1 gpu=12").report(), ["unproved", "unproved"]),
        (EvictionsNotCollected, only(EventMask::GPU_PRE_RESET, &[]), ["unproved", "met"]),
        (EvictionsLost, job().loss(SECOND, "queues", 0x300).report(), ["unproved", "met"]),
    ];
    for (spot, report, verdicts) in cases {
        assert_eq!(report.sources[0].coverage.blind_spots, [spot]);
        let found = [stall_limit(&report, SECOND), verdict(&report, Limit::Resets(0))];
        assert_eq!(found, verdicts, "{spot:?}");
        let says_look_elsewhere = |summary: &String| summary.contains("look elsewhere");
        assert!(!report.findings.iter().map(|one| &one.summary).any(says_look_elsewhere));
    }
}
