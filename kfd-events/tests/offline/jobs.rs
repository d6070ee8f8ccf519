//! A job of many workers as a whole.

use kfd_events::analysis::{JobReport, Report};
use kfd_events::render::{ReportText, TimeZone};

use crate::support::{MS, SECOND, Tape, summary};

fn command() -> Tape {
    Tape::new().edit("processes=all", "processes=command")
}

fn rank(rank: u64) -> Tape {
    command().edit("coverage", &format!("job id=7 rank={rank}\ncoverage"))
}

fn stall(mut tape: Tape, pid: u64, start: u64, length: u64) -> Tape {
    tape.0 += &format!("k 9 {start} -{pid} a 0\nk a {} -{pid} a 0\n", start + length);
    tape
}

fn report(tapes: impl IntoIterator<Item = Tape>) -> Report {
    Report::new(tapes.into_iter().map(|tape| summary(&tape.text())))
}

fn times(job: &JobReport) -> (u64, Option<u64>) {
    (job.any_stopped_ns, job.any_possible_ns)
}

fn text(report: &Report, shows_all: bool) -> String {
    ReportText::new(report, TimeZone::UTC).show_all(shows_all).to_string()
}

#[test]
fn a_run_has_the_union_of_its_workers_stalls_and_a_strip_for_each() {
    let tape = command().line("process at=1 pid=44 started=1\nprocess_name at=1 pid=44 name=idle");
    let report = report([stall(stall(tape, 42, 0, 10 * SECOND), 43, 5 * SECOND, 20 * SECOND)]);
    let job = report.job.as_ref().unwrap();
    assert_eq!((job.worker_count, times(job)), (3, (25 * SECOND, Some(25 * SECOND))));
    assert_eq!(report.processes.len(), 2);

    let text = text(&report, false);
    assert!(text.starts_with("Warning: pid 43 was stopped 20.0 s of 100 s (20 %)"), "{text}");
    let lines: Vec<&str> = text.lines().skip_while(|line| !line.starts_with("job of")).collect();
    assert_eq!(lines[0], "job of 3 workers: one or more were stopped for 25.0 s of 100 s (25 %)");
    assert!(
        lines[1].starts_with("  pid 42        |█████") && lines[1].ends_with("| 10.0 s"),
        "{text}"
    );
    assert!(
        lines[2].starts_with("  pid 43        |  ") && lines[2].contains(&"█".repeat(10)),
        "{text}"
    );
    assert_eq!(lines[3], format!("  idle (pid 44) |{}| 0 s", " ".repeat(60)));
}

#[test]
fn ranks_line_up_by_their_boot_clock_or_else_by_the_wall_clock() {
    let pair = |edit: fn(Tape) -> Tape| {
        let later = edit(rank(1)).edit("offset_ns=1700000000", "offset_ns=1700000001");
        report([rank(0), later].map(|tape| stall(tape, 42, SECOND, 3 * SECOND))).job.unwrap()
    };
    assert_eq!(times(&pair(|tape| tape)), (3 * SECOND, Some(3 * SECOND)));
    let apart = pair(|tape| tape.edit("boot_id=one", "boot_id=two"));
    assert_eq!((times(&apart), apart.observed_ns), ((4 * SECOND, Some(4 * SECOND)), 101 * SECOND));
    assert_eq!(
        apart.workers.iter().map(|one| one.stall_ns[0] > 0).collect::<Vec<_>>(),
        [true, false]
    );
}

#[test]
fn a_watch_of_the_host_and_unrelated_files_are_no_job() {
    let two = |tape| stall(stall(tape, 42, 0, MS), 43, 0, MS);
    let nameless = |n| rank(n).edit("id=7 ", "");
    let next_day = nameless(1).edit("=one", "=two").edit("=1700000000", "=1700086400");
    let inputs = [
        vec![two(Tape::new())],
        vec![two(command().edit("coverage", "only pid=42\nonly pid=43\ncoverage"))],
        vec![stall(command(), 42, 0, MS)],
        vec![two(command()), two(command())],
        vec![command(), rank(1)],
        vec![rank(0), rank(0)],
        vec![rank(0), rank(1).edit("id=7", "id=8")],
        vec![rank(0), rank(1).edit("processes=command", "processes=all")],
        vec![nameless(0), next_day],
    ];
    for (place, tapes) in inputs.into_iter().enumerate() {
        assert_eq!(report(tapes).job, None, "{place}");
    }
    assert_eq!(report([nameless(0), nameless(1)]).job.unwrap().worker_count, 2);
}

#[test]
fn loss_widens_the_possible_time_and_an_unseen_worker_leaves_no_bound() {
    let stopped = || stall(rank(0), 42, 0, SECOND);
    let lossy = report([stopped(), rank(1).loss(90 * SECOND + MS, "queues", 0x300)]);
    assert_eq!(times(&lossy.job.unwrap()), (SECOND, Some(11 * SECOND)));
    let blind = report([stopped(), rank(1).line("unseen_children at=1")]);
    assert_eq!(times(&blind.job.unwrap()), (SECOND, None));
}

#[test]
fn beyond_16_ranks_the_worst_are_shown() {
    let report = report((0..20).map(|n| stall(rank(n), 42, SECOND, (n + 1) * 100 * MS)));
    let strips = |text: &str| -> Vec<String> {
        let rows = text.lines().filter(|line| line.starts_with("  rank"));
        rows.map(|line| line.split_whitespace().nth(1).unwrap().into()).collect()
    };
    let named =
        |ranks: &mut dyn Iterator<Item = u32>| ranks.map(|n| n.to_string()).collect::<Vec<_>>();
    assert_eq!(strips(&text(&report, false)), named(&mut (4..20).rev()));
    assert_eq!(strips(&text(&report, true)), named(&mut (0..20)));
}

#[test]
fn more_stalls_than_can_be_kept_still_have_true_bounds() {
    // Each rank is stopped for 2 µs in every 10, and the second a microsecond after the first.
    const COUNT: u64 = 30_000;
    let busy =
        |n: u64| (0..COUNT).fold(rank(n), |tape, k| stall(tape, 42, k * 10_000 + n * 1000, 2000));
    let (certain, possible) = times(&report([busy(0), busy(1)]).job.unwrap());
    assert!((COUNT * 2000..=COUNT * 3000).contains(&certain), "{certain}");
    assert!((COUNT * 3000..=COUNT * 4000).contains(&possible.unwrap()), "{possible:?}");
    assert_eq!(times(&report([busy(0), rank(1)]).job.unwrap()), (COUNT * 2000, Some(COUNT * 2000)));
}

#[test]
fn workers_that_are_too_many_to_list_still_count() {
    let tape = (100..2100).fold(command(), |tape, pid| stall(tape, pid, pid * MS, 2 * MS));
    let job = report([tape]).job.unwrap();
    assert_eq!((job.worker_count, times(&job)), (2000, (2001 * MS, Some(2001 * MS))));
}
