//! Whether a remedy helped. A run lasts 100 s, unless its test says otherwise.

use kfd_events::analysis::Effect::{Better, Same, Unproved, Worse};
use kfd_events::analysis::{Comparison, Effect, Figure, Report};

use crate::support::{MS, SECOND, Tape, report, summary};

const CHECKPOINT: u8 = 4;

fn job() -> Tape {
    Tape::new().line("process_name at=0 pid=42 name=job")
}

/// A stall at the start of each of `count` equal parts of the run.
fn with_stalls(tape: Tape, count: u64, length: u64) -> Tape {
    (0..count)
        .fold(tape, |tape, place| tape.stall(place * 100 * SECOND / count + MS, length, CHECKPOINT))
}

fn stalls(count: u64, length: u64) -> Tape {
    with_stalls(job(), count, length)
}

fn with_faults(tape: Tape, count: u64, seconds: u64) -> Tape {
    let line = |place: u64| {
        format!(
            "k 7 {0} -42 @1000(a) R\nk 8 {0} -42 @1000(a) U",
            place * seconds * SECOND / count + 1
        )
    };
    (0..count).fold(tape, |tape, place| tape.line(line(place)))
}

fn lasting(tape: Tape, seconds: u64) -> Report {
    report(&tape.line(format!("end at={} whole=1", seconds * SECOND)).0)
}

fn compare(before: Tape, after: Tape) -> Comparison {
    Comparison::new(&before.report(), &after.report())
}

#[track_caller]
fn assert_verdict(comparison: Comparison, verdict: Effect, words: &str) {
    assert!(
        comparison.verdict == verdict && comparison.reasons[0].contains(words),
        "{:?}: {:#?}",
        comparison.verdict,
        comparison.reasons
    );
}

fn values(figures: &[Figure], name: &str) -> [Option<f64>; 2] {
    let figure = figures.iter().find(|figure| figure.name == name).unwrap();
    [figure.before, figure.after].map(|value| value.map(|value| (value * 1e6).round() / 1e6))
}

#[test]
fn many_stalls_give_a_verdict_either_way() {
    assert_verdict(
        compare(stalls(100, 400 * MS), job()),
        Better,
        "40.0 % of the time before, and 0 % after",
    );
    assert_verdict(compare(stalls(100, 100 * MS), stalls(100, 400 * MS)), Worse, "10.0 %");
    assert_verdict(compare(stalls(100, 400 * MS), stalls(100, 390 * MS)), Same, "would not show");
    assert_verdict(compare(job(), stalls(2, MS)), Same, "");
}

#[test]
fn figures_are_rates_so_that_lengths_do_not_matter() {
    let short = (0..10).fold(job().counted(1, 1, 0), |tape, second| {
        tape.stall(second * SECOND + MS, 400 * MS, CHECKPOINT).migrate(
            second * SECOND,
            second << 8,
            256,
            "0->a",
            1,
        )
    });
    let short = short.counted(1, 19 * SECOND / 2, 2560);
    let comparison = Comparison::new(
        &stalls(100, 400 * MS).report(),
        &lasting(with_faults(short.line("read at=0 gpu=10 lane=page_faults"), 5, 10), 10),
    );
    let both = |name: &str| values(&comparison.figures, name).map(Option::unwrap);
    assert_eq!([both("stopped_share"), both("checkpoint_share")], [[0.4; 2]; 2]);
    assert_eq!([both("stalls_per_second"), both("longest_stall_ns")], [[1.0; 2], [4e8; 2]]);
    assert_eq!(
        [both("page_faults_per_second"), both("migrated_bytes_per_second")],
        [[0.0, 0.5], [0.0, 1_048_576.0]]
    );
}

#[test]
fn few_stalls_or_a_short_second_run_prove_nothing() {
    assert_verdict(compare(stalls(1, 90 * SECOND), job()), Unproved, "too few");
    assert_verdict(compare(stalls(3, 5 * SECOND), stalls(3, 5 * SECOND)), Unproved, "too few");
    assert_verdict(
        Comparison::new(&stalls(20, SECOND).report(), &lasting(job(), 2)),
        Unproved,
        "which both runs share",
    );
    // One long stall carries nearly all of the time, and the many short ones say nothing about it.
    let one_long = stalls(50, MS).stall(99 * SECOND / 2, 400 * MS, CHECKPOINT).stall(
        2 * SECOND + 100 * MS,
        1800 * MS,
        CHECKPOINT,
    );
    assert_verdict(compare(one_long, stalls(50, MS)), Unproved, "too unevenly");
}

#[test]
fn a_second_run_that_could_not_have_shown_stalls_is_no_cure() {
    let storm = || stalls(100, 400 * MS);
    let blind = [
        (job().edit("events=0x7fffffffffffffff", "events=0xf"), "collected only before"),
        (job().edit("processes=all", "processes=own"), "whose events"),
        (job().edit("gpu index=1", "# gpu index=1"), "the GPUs"),
        (job().loss(50 * SECOND, "queues", 0x300), "may have been lost"),
        (Tape::new(), "nothing shows that job used a GPU"),
        (
            Tape::new().line("process_name at=0 pid=42 name=other"),
            "nothing shows that job used a GPU",
        ),
        (job().line(format!("process_exit at={SECOND} pid=42")), "which both runs share"),
    ];
    for (after, words) in blind {
        assert_verdict(compare(storm(), after), Unproved, words);
    }
    let unfinished = Comparison::new(&storm().report(), &report(&stalls(10, MS).0));
    assert_eq!(values(&unfinished.figures, "page_faults_per_second"), [Some(0.0), None]);
    assert_verdict(unfinished, Unproved, "no end");
    assert_verdict(Comparison::new(&storm().report(), &Report::default()), Unproved, "no time");
    assert_verdict(compare(Tape::new(), Tape::new()), Unproved, "neither run shows a process");
}

#[test]
fn loss_in_the_worse_run_only_understates_the_cure() {
    assert_verdict(
        compare(stalls(100, 400 * MS).loss(99 * SECOND + 900 * MS, "queues", 0x300), job()),
        Better,
        "40.0 %",
    );
}

#[test]
fn a_cure_that_brings_another_harm_is_not_called_better() {
    let storm = || stalls(100, 400 * MS);
    let crash = job().raw(50 * SECOND, 10, "vm_faults", "1 2a:job");
    assert_verdict(compare(storm(), crash.clone()), Unproved, "crashes and hangs went from 0 to 1");
    assert_verdict(compare(with_stalls(crash, 100, 400 * MS), job()), Better, "40.0 %");
    assert_verdict(
        compare(storm(), with_faults(job(), 1000, 100)),
        Unproved,
        "but the page faults",
    );
    let other = job().line("process_name at=0 pid=43 name=helper");
    let hang = other.clone().line(format!("k 9 {SECOND} -43 a 2\nk a {} -43 a 0", 38 * SECOND));
    assert_verdict(compare(with_stalls(other, 100, 400 * MS), hang), Unproved, "");
}

#[test]
fn bytes_that_were_only_asked_for_decide_nothing() {
    let prefetches = |tape: Tape| {
        (1..=50).fold(tape, |tape, place| {
            tape.migrate((2 * place - 1) * SECOND, 0x100, 1 << 16, "0->a", 0)
        })
    };
    let uncounted = compare(prefetches(job()), job());
    assert_eq!(values(&uncounted.figures, "migrated_bytes_per_second"), [None, Some(0.0)]);
    assert_verdict(uncounted, Unproved, "moved up to 128 MiB/s before");
    let counted = |pages| prefetches(job().counted(1, 1, 0)).counted(1, 99_500 * MS, pages);
    assert_eq!(compare(counted(0), job()).verdict, Same);
    assert_eq!(compare(counted(50 << 16), job()).verdict, Better);
}

#[test]
fn a_prefetch_cures_faults_although_it_moves_bytes() {
    let prefetches = (0..50)
        .fold(job(), |tape, place| tape.migrate(place * SECOND, place << 16, 1 << 16, "0->a", 0));
    assert_verdict(compare(with_faults(job(), 1000, 100), prefetches), Better, "10.00/s to 0/s");
    let load = || with_faults(job(), 1000, 1);
    assert_verdict(
        Comparison::new(&lasting(load(), 10), &load().report()),
        Unproved,
        "which both runs share",
    );
}

#[test]
fn the_faults_that_xnack_allows_are_not_called_a_harm() {
    let with_xnack = job().edit("begin at", "env name=HSA_XNACK value=1\nbegin at");
    assert_verdict(compare(job(), with_faults(with_xnack, 1000, 100)), Unproved, "HSA_XNACK");
}

#[test]
fn healthy_workers_do_not_dilute_the_one_that_is_stopped() {
    let workers = (43..50).fold(job(), |tape, pid| {
        tape.line(format!(
            "process_name at=0 pid={pid} name=job\nk 7 1 -{pid} @1000(a) R\nk 8 2 -{pid} @1000(a) U"
        ))
    });
    assert_verdict(
        compare(stalls(100, 400 * MS), with_stalls(workers, 100, 400 * MS)),
        Same,
        "40.0 % after",
    );
}

#[test]
fn one_burst_is_cured_only_if_three_runs_of_each_show_it() {
    let burst = |count: u64| {
        (0..count).fold(job(), |tape, place| tape.stall(place * 200 * MS + 1, 100 * MS, CHECKPOINT))
    };
    assert_verdict(compare(burst(50), job()), Unproved, "too unevenly");
    let repeats = |counts: [u64; 3]| Report::new(counts.map(|count| summary(&burst(count).text())));
    assert_verdict(Comparison::new(&repeats([50, 40, 60]), &repeats([0; 3])), Better, "5.0 %");
    assert_verdict(Comparison::new(&repeats([50, 0, 100]), &repeats([0; 3])), Unproved, "");
}

fn command() -> Tape {
    job().edit("processes=all", "processes=command")
}

#[test]
fn a_run_that_failed_or_crashed_proves_no_cure() {
    let exits = |tape: Tape, status: u8| {
        tape.line(format!("command_exit at={} status={status}", 100 * SECOND))
    };
    let storm = || with_stalls(command(), 100, 400 * MS);
    for (before, after, verdict) in [
        (0, 0, Better),
        (1, 0, Better),
        (143, 143, Better),
        (0, 1, Unproved),
        (1, 1, Unproved),
        (0, 143, Unproved),
    ] {
        let words = if verdict == Better { "40.0 %" } else { "the command failed with status" };
        assert_verdict(compare(exits(storm(), before), exits(command(), after)), verdict, words);
    }
    assert_verdict(compare(storm(), command()), Better, "40.0 %");
    assert_verdict(compare(storm(), exits(storm(), 1)), Unproved, "failed with status 1");
    let crash = |tape: Tape| tape.raw(99_900 * MS, 10, "device", "3 1 MES hang");
    assert_verdict(compare(crash(storm()), crash(command())), Unproved, "crashed or hung");
    let gave_up = command().line(format!("process_exit at={} pid=42", 5 * SECOND));
    assert_verdict(compare(storm(), gave_up), Unproved, "used a GPU for only 5.00 s");
}

#[test]
fn crashes_are_cured_if_they_came_on_five_separate_occasions() {
    let resets = |gap: u64| {
        (0..5).fold(command(), |tape, number| {
            let at = SECOND + number * gap * SECOND;
            tape.raw(at, 10, "device", format!("3 {} MES hang", number + 1)).raw(
                at + MS,
                10,
                "device",
                format!("4 {} MES hang", number + 1),
            )
        })
    };
    assert_verdict(compare(resets(20), command()), Better, "from 5 to 0");
    assert_verdict(compare(resets(2), command()), Unproved, "too few");
}

#[test]
fn a_new_freeze_is_neither_the_same_nor_a_cure() {
    let freeze = |tape: Tape| tape.stall(50_450 * MS, 1500 * MS, CHECKPOINT);
    let steady = || {
        (0..100)
            .filter(|&second| second != 51)
            .fold(command(), |tape, second| tape.stall(second * SECOND + MS, 400 * MS, CHECKPOINT))
    };
    assert_verdict(
        compare(steady(), freeze(steady())),
        Unproved,
        "one stall lasted 1.50 s in the run after",
    );
    assert_verdict(compare(steady(), freeze(command())), Unproved, "one stall lasted 1.50 s");
}

#[test]
fn ranks_that_take_turns_stop_the_job_for_longer_than_ranks_that_stop_together() {
    let rank = |rank: u64, lag: u64| {
        let tape = command().edit("begin at", &format!("job rank={rank}\nbegin at"));
        summary(
            &(0..100)
                .fold(tape, |tape, second| {
                    tape.stall(second * SECOND + MS + rank * lag, 200 * MS, CHECKPOINT)
                })
                .text(),
        )
    };
    let [together, in_turn] =
        [0, 300 * MS].map(|lag| Report::new([0, 1, 2].map(|number| rank(number, lag))));
    assert_eq!(in_turn.job.as_ref().unwrap().any_stopped_ns, 60 * SECOND);
    let comparison = Comparison::new(&together, &in_turn);
    assert_eq!(values(&comparison.figures, "stopped_share"), [Some(0.2), Some(0.6)]);
    assert_verdict(
        comparison,
        Worse,
        "the job was stopped 20.0 % of the time before, and 60.0 % after",
    );
}

#[test]
fn regions_are_matched_by_name_and_rank() {
    let rank = |rank: u32, seconds: u64| {
        let tape = job()
            .edit("begin at", &format!("job rank={rank}\nbegin at"))
            .line("region_start at=0 id=1 name=step");
        summary(
            &tape
                .stall(MS, SECOND, CHECKPOINT)
                .line(format!("region_end at={} id=1 name=step", seconds * SECOND))
                .text(),
        )
    };
    let comparison = Comparison::new(
        &Report::new([rank(0, 2), rank(1, 4)]),
        &Report::new([rank(1, 5), rank(0, 10)]),
    );
    let shares = comparison
        .regions
        .iter()
        .map(|region| (region.rank, values(&region.figures, "stopped_share")));
    assert_eq!(
        Vec::from_iter(shares),
        [(Some(0), [Some(0.5), Some(0.1)]), (Some(1), [Some(0.25), Some(0.2)])]
    );
}

#[test]
fn a_setting_differs_only_if_both_runs_recorded_it() {
    let with = |variable: &str, readings: &str| {
        job()
            .edit("begin at", &format!("env name={variable} value=1\nbegin at"))
            .line(format!("evidence at=0 {readings}"))
    };
    let before = with("HSA_XNACK", "kernel.numa_balancing=1 thp_always=1 pswpin=5");
    // These recordings are of the first release, which did not keep the second variable.
    let after = with("HSA_USE_SVM", "kernel.numa_balancing=0 pswpin=9")
        .edit("kernel=6.12.0", "kernel=6.18.0");
    let settings = compare(before, after)
        .settings
        .into_iter()
        .map(|one| format!("{} {:?} {:?}", one.name, one.before, one.after));
    let expected = [
        r#"HSA_XNACK Some("1") None"#,
        r#"kernel Some("6.12.0") Some("6.18.0")"#,
        r#"kernel.numa_balancing Some("1") Some("0")"#,
    ];
    assert_eq!(Vec::from_iter(settings), expected);
}
