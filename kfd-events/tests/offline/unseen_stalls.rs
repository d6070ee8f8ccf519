//! Stalls of which the driver's lines show only a part, or nothing.

use std::time::Duration;

use kfd_events::analysis::{Assessment, Limit, Report, Verdict};

use crate::support::{MS, SECOND, Tape};

const USERPTR: u8 = 1;

fn passes(report: &Report, milliseconds: u64) -> bool {
    report.check(Limit::Stall(Duration::from_millis(milliseconds))) == Verdict::Met
}

/// The watch begins at 10 s.
fn watch_of_a_process_from(second: u64) -> Tape {
    Tape::new().edit("begin at=0", &format!("begin at={}", 10 * SECOND)).line(format!(
        "process at={} pid=42 started={}",
        10 * SECOND,
        second * SECOND
    ))
}

#[test]
fn a_process_that_is_older_than_the_watch_is_unknown_until_something_shows_that_it_runs() {
    let (older, at) = (|| watch_of_a_process_from(1), 20 * SECOND);
    let counted =
        || older().line(format!("earlier_stall_possible at={at} pid=42")).stall(at, MS, 0);
    let of_a_command = older().edit("processes=all", "processes=command");
    for (index, tape) in [older(), counted(), older().line(format!("process_exit at={at} pid=42"))]
        .into_iter()
        .enumerate()
    {
        let report = tape.report();
        assert!(!passes(&report, 5) && report.verdict == Assessment::Unknown, "in doubt {index}");
        assert_eq!(report.sources[0].coverage.earlier_stalls.len(), 1);
        assert!(report.processes.iter().all(|process| process.stalls.possible_ns.is_none()));
    }
    for (index, tape) in [
        watch_of_a_process_from(10),
        of_a_command,
        older().line(format!("no_earlier_stall at={at} pid=42")),
        older().stall(at, MS, 0),
        older().raw(at, 10, "page_faults", format!("7 {at} -42 @1000(a) R")),
        counted().line(format!("counters at={} pid=42 since={at} stalled_ns={MS}", at + SECOND)),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(passes(&tape.report(), 5), "settled {index}");
    }
    // A restore with no eviction ends a stall that may have lasted since the start.
    assert_eq!(
        older().queue("a", at, 0).report().processes[0].stalls.possible_ns,
        Some(10 * SECOND)
    );
}

#[test]
fn an_eviction_that_its_process_outlived_is_not_the_exits_own() {
    let possible_ns = |sign: &str, after_ms: u64| {
        let tape = Tape::new()
            .queue("9", SECOND, USERPTR)
            .line(format!("{sign} at={} pid=42", SECOND + after_ms * MS));
        tape.line(format!("process_exit at={} pid=42", 5 * SECOND)).report().processes[0]
            .stalls
            .possible_ns
    };
    for sign in ["process_last_seen", "process_alive"] {
        assert_eq!([possible_ns(sign, 200), possible_ns(sign, 3900)], [Some(4 * SECOND); 2]);
        assert_eq!(possible_ns(sign, 5), Some(0));
    }
}

/// Pids 70 and 80 are both 1 in their containers. Each is stopped from and until these milliseconds, and
/// the counters are read 20 ms after each line, and then once a second.
fn containers(stalls: [(u64, u64); 2]) -> Report {
    let mut tape = Tape::new();
    for (pid, name) in [(70, "one"), (80, "two")] {
        tape = tape.line(format!("process at=0 pid={pid} namespace_pid=1 started=0\nprocess_name at=0 pid={pid} name={name}"));
    }
    let edges = stalls
        .into_iter()
        .flat_map(|(start, end)| [(start, "9 {at} -1 a 2"), (end, "a {at} -1 a 0")]);
    let readings =
        edges.clone().map(|(at, _)| at + 20).chain((0..20).map(|second| second * 1000 + 1));
    let mut moments = Vec::from_iter(edges.chain(readings.map(|at| (at, ""))));
    moments.sort();
    let mut last_read = 0;
    for (ms, line) in moments {
        if line.is_empty() {
            let [one, two] =
                stalls.map(
                    |(start, end)| {
                        if last_read < end && end <= ms { (end - start) * MS } else { 0 }
                    },
                );
            tape = tape.line(format!("namesakes at={} namespace_pid=1 unknown=0 candidate=70,1,0,{one} candidate=80,1,0,{two}", ms * MS));
            last_read = ms;
        } else {
            tape = tape.line("renumbered").raw(
                ms * MS,
                10,
                "queues",
                line.replace("{at}", &(ms * MS).to_string()),
            );
        }
    }
    tape.report()
}

#[test]
fn the_counters_tell_the_overlapping_stalls_of_two_containers_apart() {
    for stalls in [
        [(2100, 3100), (2640, 3640)],
        [(2640, 3640), (2100, 3100)],
        [(2100, 5100), (2600, 3100)],
        [(2100, 3100), (2600, 9600)],
        [(2100, 3100), (2105, 3110)],
    ] {
        let report = containers(stalls);
        let mut found = Vec::from_iter(
            report
                .processes
                .iter()
                .map(|it| (it.pid.map(|pid| pid.get()), it.stalls.stopped_ns / MS)),
        );
        found.sort();
        assert_eq!(
            found,
            [(Some(70), stalls[0].1 - stalls[0].0), (Some(80), stalls[1].1 - stalls[1].0)]
        );
    }
}
