//! Windows, reports and traces across midnight, summer time and steps of the wall clock.

use std::fs;

use serde_json::Value;

use crate::common::*;
use crate::trace::times;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600;
/// Central European time, as a rule that needs no time zone database.
const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// Something in a recording, at a number of seconds after its start.
#[derive(Clone, Copy)]
enum At {
    /// A stall of this many seconds.
    Stall(i64, i64),
    /// From here on the wall clock is this many seconds ahead of where it would have been.
    Step(i64, i64),
    Evict(i64),
    Restore(i64),
}
use At::*;

struct Recording {
    file: tempfile::NamedTempFile,
    start_unix_ns: i64,
    zone: &'static str,
}

/// It starts 1000 s after boot.
fn recording(start: &str, seconds: i64, history: &[At]) -> Recording {
    let start_unix_ns = start.parse::<jiff::Timestamp>().unwrap().as_second() * SECOND;
    let (boot, offset) = (|at| (1000 + at) * SECOND, start_unix_ns - 1000 * SECOND);
    let evict = |at| format!("read at={0} gpu=10 lane=queues\nk 9 {0} -42 a 2\n", boot(at));
    let restore = |at| format!("read at={0} gpu=10 lane=queues\nk a {0} -42 a 0\n", boot(at));
    let mut text = format!(
        "kfd-recording 1\ncoverage processes=all events=0x7ff\nbegin at={} offset_ns={offset}\n",
        boot(0)
    );
    text.extend(history.iter().map(|&entry| match entry {
        Stall(at, length) => evict(at) + &restore(at + length),
        Step(at, ahead) => {
            format!("wall_clock at={} offset_ns={}\n", boot(at), offset + ahead * SECOND)
        }
        Evict(at) => evict(at),
        Restore(at) => restore(at),
    }));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{text}end at={} whole=1\n", boot(seconds))).unwrap();
    Recording { file, start_unix_ns, zone: "UTC" }
}

impl Recording {
    fn run(&self, args: &str) -> Outcome {
        tool(args).arg(self.file.path()).env("TZ", self.zone).finish()
    }

    /// The seconds stopped in a window, on which the report and the trace must agree.
    #[track_caller]
    fn stopped(&self, window: &str) -> i64 {
        let reported =
            stopped(&self.run(&format!("report --format json {window}")).expect(0).document());
        let edges = times(&self.run(&format!("trace -o - {window}")).expect(0).document(), "stall");
        let drawn_us: f64 = edges.chunks(2).map(|span| span[1] - span[0]).sum();
        assert_eq!(drawn_us, reported as f64 * 1e6, "{window}");
        reported
    }
}

fn stopped(report: &Value) -> i64 {
    report["processes"][0]["stalls"]["stopped_ns"].as_i64().unwrap_or(0) / SECOND
}

/// The stalls are at about 22:10, 23:30, 00:30 and 04:00. Each sum of their lengths is different.
fn overnight(hours: i64) -> Recording {
    let stalls = [Stall(600, 1), Stall(5400, 2), Stall(9000, 4), Stall(6 * HOUR, 8)];
    recording("2026-12-25T22:00:30Z", hours * HOUR, &stalls)
}

#[test]
fn a_time_of_day_means_the_day_on_which_the_file_reaches_it() {
    let night = overnight(8);
    for (window, seconds) in [
        ("--since 03:00", 8),
        ("--until 03:00", 7),
        ("--since 23:00 --until 01:00", 6),
        ("--since 03:00 --until 23:59", 8),
        ("--since 22:00", 15),
        ("--since 19:00", 15),
        ("--since 12:00 --until 23:00", 1),
        ("--until 07:00", 15),
        ("--since 07:00", 0),
        ("--since 1h --until 01:00", 6),
    ] {
        assert_eq!(night.stopped(window), seconds, "{window}");
    }
    night.run("report --since 07:00").says("--since is taken as 2026-12-26 07:00:00 UTC");
    night.run("report --since 04:00 --until 03:00").expect(1).says("swap them");

    let long = overnight(30);
    assert_eq!(long.stopped("--since 22:00"), 15);
    assert_eq!(long.stopped("--until 19:00"), 15);

    let piped = tool("report --format json --since 03:00 -").feed(fs::read(&night.file).unwrap());
    assert_eq!(stopped(&piped.says("taken as 2026-12-26 03:00:00").document()), 8);
}

#[test]
fn a_short_file_keeps_its_own_day() {
    let evening = recording("2026-12-25T20:00:00Z", HOUR, &[Stall(10, 1)]);
    for window in ["--since 08:00", "--until 23:00", "--since 00:00 --until 23:59"] {
        assert_eq!(evening.stopped(window), 1, "{window}");
    }
}

#[test]
fn summer_time_repeats_and_skips_an_hour() {
    // The stalls are at 02:10 and 02:50 in summer time, and at 02:10 and 03:10 in winter time.
    let stalls = [Stall(600, 1), Stall(3000, 2), Stall(4200, 4), Stall(7800, 8)];
    let autumn = Recording { zone: BERLIN, ..recording("2026-10-25T00:00:00Z", 3 * HOUR, &stalls) };
    assert_eq!(autumn.stopped("--since 02:45 --until 02:15"), 6);
    assert_eq!(autumn.stopped("--since 03:00"), 8);
    let text = autumn.run("report --all").stdout;
    assert!(
        text.contains("4.00 s at 02:10:00.000 CET,")
            && text.contains("1.00 s at 02:10:00.000 CEST"),
        "{text}"
    );

    // These are at 01:10, 01:50, 03:10 and 04:10.
    let spring = Recording { zone: BERLIN, ..recording("2026-03-29T00:00:00Z", 3 * HOUR, &stalls) };
    assert_eq!(spring.stopped("--since 02:30 --until 03:15"), 4);
}

#[test]
fn a_window_follows_steps_of_the_wall_clock() {
    let history = |ahead| [Stall(10, 1), Step(60, ahead), Stall(70, 2), Stall(130, 4)];
    let forward = recording("2026-12-25T10:00:00Z", 200, &history(HOUR));
    let back = recording("2026-12-25T10:00:00Z", 200, &history(-HOUR));
    for (file, window, seconds) in [
        (&forward, "--since 11:02", 4),
        (&forward, "--since 10:30", 6),
        (&forward, "--until 10:30", 1),
        (&forward, "--since 10:20 --until 10:40", 0),
        (&forward, "--since 10:00 --until 2026-12-25T11:02:12Z", 5),
        (&forward, "--since 65s --until 120s", 2),
        (&back, "--since 09:01 --until 09:02", 2),
        (&back, "--until 09:30", 6),
        (&back, "--since 10:00", 1),
    ] {
        assert_eq!(file.stopped(window), seconds, "{window}");
    }

    // The clock reads 10:00:10 at both of the first two stalls.
    let twice = recording("2026-12-25T10:00:00Z", 200, &history(-60));
    let window = "--since 10:00:05 --until 10:00:20";
    assert_eq!(twice.stopped(window), 3);
    let replayed = twice.run(&format!("replay {window} --format json"));
    assert_eq!(replayed.lines().iter().filter(|line| line["event"] == "queue_eviction").count(), 2);
}

#[test]
fn a_merged_span_starts_by_the_clock_of_its_time_and_keeps_its_length() {
    let history = [Stall(10, 1), Evict(55), Step(60, -30), Restore(65), Stall(70, 2)];
    let file = recording("2026-12-25T10:00:00Z", 200, &history);
    let other = format!(r#"{{"traceEvents": [], "baseTimeNanoseconds": {}}}"#, file.start_unix_ns);
    let merged = tool("trace --merge - -o -").arg(file.file.path()).feed(other).expect(0);
    let seconds = [10.0, 11.0, 55.0, 65.0, 40.0, 42.0];
    assert_eq!(times(&merged.document(), "stall"), seconds.map(|time| time * 1e6));
}

#[test]
fn a_window_cuts_a_stall_at_its_edges() {
    let file = recording("2026-12-25T10:00:00Z", 200, &[Stall(10, 100)]);
    assert_eq!(file.stopped("--since 30s --until 50s"), 20);
}

#[test]
fn times_get_a_date_once_there_is_more_than_one_day() {
    let night = overnight(8);
    let report = night.run("report").stdout;
    assert!(report.contains("8.00 s at 2026-12-26 04:00:30.000, 4.00 s at 2026-12-26 00:30:30.000, 2.00 s at 2026-12-25 23:30:30.000"), "{report}");
    assert!(night.run("report --until 23:00").stdout.contains("stopped at   22:10:30.000"));
    let replay = night.run("replay").stdout;
    assert!(replay.lines().last().unwrap().starts_with("2026-12-26 04:00:38.000000"), "{replay}");
}

#[test]
fn the_time_between_two_passes_through_a_window_does_not_count() {
    // Each pass has a stall of 100 ms, and one of 5 s lies between them.
    let ask = |args: &str| {
        let window = "--since 2026-12-25T22:40:05Z --until 2026-12-25T22:40:15Z";
        tool(&format!("{args} tests/cases/clock-set-back.kfd {window}")).finish().expect(0)
    };
    let report = ask("report --format json --max-stall 1s").document();
    assert_eq!(report["processes"][0]["stalls"]["stopped_ns"], 200_000_000);
    assert_eq!(report["sources"][0]["observed_ns"], 20_000_000_000u64);
    assert_eq!(ask("spans --format json").lines().len(), 2);
    let edges = times(&ask("trace -o -").document(), "stall");
    assert_eq!(
        Vec::from_iter(edges.chunks(2).map(|edges| (edges[1] - edges[0]).round())),
        [100_000.0; 2]
    );
}
