//! Stall time, by the driver's rules.

use std::time::Duration;

use kfd_events::BootTime;
use kfd_events::analysis::{Ending, Report, StallAlert, StallAlerts, Stalls};
use kfd_events::recording::Reader;

use crate::support::{MS, SECOND, Tape, report, summary};

fn stalls(report: &Report) -> &Stalls {
    &report.processes[0].stalls
}

fn ids(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.id).collect()
}

#[test]
fn nested_evictions_on_two_gpus_are_one_stall_of_the_first_trigger() {
    let report = report(
        "9 100 -42 a 1\n9 110 -42 b 1\n9 200 -42 a 0\n9 210 -42 b 0\na 300 -42 a 0\na 310 -42 b 0\n\
         a 400 -42 a R\na 410 -42 b R\na 500 -42 a 0\na 510 -42 b 0\na 600 -42 a 0\n9 700 -42 b 2\na 750 -42 b\n",
    );
    let stalls = stalls(&report);
    assert_eq!((stalls.count, stalls.total_ns, stalls.longest_ns), (Some(2), 460, Some(410)));
    assert_eq!((stalls.retries, stalls.unpaired, stalls.open), (Some(1), Some(1), Some(0)));
    assert_eq!(stalls.stopped_ns_by_trigger, [("userptr".into(), 410), ("ttm".into(), 50)].into());
}

#[test]
fn a_retry_at_depth_0_opens_a_stall_of_unknown_start() {
    let report = Tape::new().queue("a", SECOND, "R").queue("a", 3 * SECOND, 0).report();
    assert_eq!(stalls(&report).stopped_ns_by_trigger, [("unknown".into(), 2 * SECOND)].into());
    assert!(stalls(&report).lower_bound);
}

#[test]
fn loss_interrupts_a_stall_and_restarts_the_depth() {
    let tape = Tape::new().queue("9", SECOND, 0).queue("9", 2 * SECOND, 0).loss(
        3 * SECOND,
        "queues",
        0x300,
    );
    let report = tape.stall(10 * SECOND, 5 * MS, 1).report();
    let stalls = stalls(&report);
    assert_eq!((stalls.count, stalls.interrupted, stalls.open), (Some(2), Some(1), Some(0)));
    assert_eq!((stalls.total_ns, stalls.lower_bound), (SECOND + 5 * MS, true));
}

#[test]
fn loss_in_another_lane_does_not_touch_stalls() {
    let report = Tape::new()
        .queue("9", SECOND, 0)
        .loss(2 * SECOND, "migrations", 0x30)
        .queue("a", 3 * SECOND, 0)
        .report();
    assert_eq!((stalls(&report).total_ns, stalls(&report).lower_bound), (2 * SECOND, false));
}

#[test]
fn what_a_normal_exit_leaves_open_is_no_stall() {
    let evicted = Tape::new().queue("9", SECOND, 1);
    let by_event = evicted.clone().raw(SECOND + 30 * MS, 10, "processes", "d 2a job");
    for tape in [by_event, evicted.line(format!("process_exit at={} pid=42", 2 * SECOND))] {
        let report = tape.clone().report();
        assert_eq!(
            (stalls(&report).left_by_exit, stalls(&report).open_ns, stalls(&report).stopped_ns),
            (Some(1), Some(0), 0)
        );
        assert_eq!(ids(&report), ["no_evictions"]);

        let reused = tape.stall(50 * SECOND, 2 * MS, 0).report();
        let all = || reused.processes.iter().map(|process| &process.stalls);
        assert_eq!(all().filter_map(|stalls| stalls.left_by_exit).sum::<u64>(), 1);
        assert_eq!(all().map(|stalls| stalls.possible_ns).sum::<Option<u64>>(), Some(2 * MS));
    }
}

#[test]
fn what_a_reset_leaves_open_is_named_once_and_lasts_to_the_end() {
    let tape = Tape::new().raw(SECOND, 10, "device", "3 1").queue("9", SECOND + 1, 3);
    let report = tape.raw(SECOND + 9, 11, "queues", format!("9 {} -42 b 3", SECOND + 5)).report();
    assert_eq!(
        (stalls(&report).left_by_reset, stalls(&report).open, stalls(&report).stopped_ns),
        (Some(1), Some(0), 99 * SECOND - 1)
    );
    assert_eq!(ids(&report), ["stopped_by_reset", "gpu_reset"]);
}

#[test]
fn the_watchers_own_evictions_are_left_out() {
    let report =
        Tape::new().edit("coverage", "job watcher=42\ncoverage").queue("9", SECOND, 3).report();
    assert_eq!(report.processes, []);
}

#[test]
fn an_open_stall_runs_to_the_end_of_the_input() {
    let report = Tape::new()
        .stall(SECOND, MS, 0)
        .queue("9", 90 * SECOND, 0)
        .queue("a", 99 * SECOND, "R")
        .report();
    let stalls = stalls(&report);
    assert_eq!(
        (stalls.count, stalls.total_ns, stalls.open, stalls.open_ns),
        (Some(1), MS, Some(1), Some(10 * SECOND))
    );
    assert_eq!(stalls.longest[0].start_unix_ns, Some(1_700_000_090 * SECOND as i64));
}

#[test]
fn a_window_counts_the_part_of_a_stall_inside_it() {
    let mut summary = kfd_events::analysis::Summary::new(&Default::default());
    summary.set_window(Some(BootTime::from_nanos(150)), Some(BootTime::from_nanos(520)));
    let lines =
        "9 10 -42 a 0\na 20 -42 a 0\n9 100 -42 a 0\na 200 -42 a 0\n9 500 -42 a 0\na 600 -42 a 0\n";
    crate::support::read(lines).iter().for_each(|item| summary.push(item));
    let report = Report::new([summary]);
    assert_eq!(
        (stalls(&report).count, stalls(&report).total_ns, report.sources[0].observed_ns),
        (Some(2), 70, 370)
    );
}

#[test]
fn more_stalls_than_can_be_held_are_each_counted_once() {
    let stall = |n: u64| {
        format!(
            "9 {0} -42 a 0\n9 {1} -42 b 0\na {2} -42 a 0\na {3} -42 b 0\n",
            n * 100,
            n * 100 + 1,
            n * 100 + 9,
            n * 100 + 10
        )
    };
    let report = Report::new([summary(&(0..200_000).map(stall).collect::<String>())]);
    assert_eq!((stalls(&report).count, stalls(&report).total_ns), (Some(200_000), 2_000_000));
}

#[test]
fn a_long_retried_stall_is_announced_once_for_all_gpus_and_then_ended() {
    let text = "9 0 -42 a 1\n9 1 -42 b 1\n9 2 -43 a 1\na 900 -42 a R\na 1100 -42 a R\na 1101 -42 b R\n\
                a 2000 -42 a 0\na 2001 -42 b 0\na 5000 -43 a 0\n";
    let reader = Reader::new(text.as_bytes()).unwrap();
    let (mut alerts, mut told) =
        (StallAlerts::new(reader.header(), Duration::from_nanos(1000)), Vec::new());
    reader.for_each(|item| alerts.push(&item.unwrap(), |alert| told.push(alert)));
    let [StallAlert::Ongoing(ongoing), StallAlert::Ended(ended)] = told[..] else {
        panic!("{told:?}")
    };
    assert_eq!(
        (ongoing.end.as_nanos(), ended.end.as_nanos(), ended.ending, ended.retries),
        (1100, 2001, Ending::Restored, 2)
    );
}
