//! Causes that are inferred from clues, and those that must not be.

use std::time::Duration;

use kfd_events::Cause::{self, *};
use kfd_events::analysis::{CauseBasis, Report, StallAlert, StallAlerts};
use kfd_events::recording::Reader;
use proptest::prelude::*;

use crate::support::{MS, SECOND, Tape, seeded};

const WINDOW: u64 = 50 * MS;
const FORK: &str = "children=1 faults=9";
const COMPACTS: &str = "compacted=300 compacting=300";

/// 200 windows, with a stall of 20 ms in every fifth. `clues` gets each one's number and kind.
fn history(clues: impl Fn(u64, bool) -> String) -> Tape {
    (0..200).fold(Tape::new(), |tape, number| {
        let (start, stalls) = (SECOND + number * WINDOW, number % 5 == 4);
        let tape = if stalls { tape.stall(start + 10 * MS, 20 * MS, 1) } else { tape };
        let (kind, clues) =
            (if stalls { "evictions=1 stopped=1" } else { "" }, clues(number, stalls));
        tape.line(format!("clues at={} pid=42 window_ns={WINDOW} {kind} {clues}", start + WINDOW))
    })
}

fn when(holds: bool, clues: &str) -> String {
    if holds { format!("{clues} ") } else { String::new() }
}

fn stalls_by_cause(report: &Report) -> Vec<(Cause, u64)> {
    assert!(report.processes[0].causes.iter().all(|part| part.basis == CauseBasis::Inferred));
    report.processes[0].causes.iter().map(|part| (part.cause, part.stalls)).collect()
}

fn verdict(clues: impl Fn(u64, bool) -> String) -> Vec<(Cause, u64)> {
    stalls_by_cause(&history(clues).report())
}

#[test]
fn a_sign_that_comes_with_the_stalls_alone_names_their_cause() {
    for (clues, cause) in [
        (COMPACTS, Compaction),
        ("scanned=64 refaulted=30", Reclaim),
        ("scanned=64 swap_change_kb=128 discarded_kb=900", Reclaim),
        ("limit_hits=3", CgroupLimit),
        ("numa_marked=9000 numa_scans=1", NumaBalancing),
        ("collapsing=1", ThpCollapse),
        ("merged=4", Ksm),
        ("written=512", Writeback),
        ("children=1 faults=2 switches=1", Fork),
        ("discarded_kb=8192 switches=1", Madvise),
        ("protected_kb=4 switches=1", Mprotect),
        ("unmapped_kb=1024 discarded_kb=1024 switches=1", Munmap),
        // A child of `posix_spawn` copies nothing, and a process that ran may have done anything.
        ("children=1", Unknown),
        ("switches=1", Unknown),
    ] {
        assert_eq!(verdict(|_, stalls| when(stalls, clues)), [(cause, 40)], "{clues}");
    }
}

#[test]
fn an_inferred_cause_says_so_and_how_to_prove_it() {
    let finding = history(|_, stalls| when(stalls, COMPACTS)).report().findings.remove(0);
    assert!(finding.summary.ends_with("most likely by memory compaction"), "{finding:?}");
    let evidence = finding.evidence.join("\n");
    assert!(
        evidence.contains("in 40 of 40 samples") && evidence.contains("sudo kfd-watch run"),
        "{evidence}"
    );
}

#[test]
fn what_goes_on_all_the_time_explains_nothing_and_hides_nothing() {
    assert_eq!(verdict(|_, _| COMPACTS.into()), [(Unknown, 40)]);
    assert_eq!(verdict(|_, stalls| when(stalls, FORK) + COMPACTS), [(Fork, 40)]);
}

#[test]
fn one_count_does_not_explain_forty_stalls() {
    assert_eq!(verdict(|number, _| when(number == 9, "collapsing=1")), [(Unknown, 40)]);
}

#[test]
fn two_causes_that_fit_are_both_named_and_neither_is_chosen() {
    // One window misses the fork, which must not convict the compaction.
    let report =
        history(|number, stalls| when(stalls, COMPACTS) + &when(stalls && number != 9, FORK))
            .report();
    assert_eq!(stalls_by_cause(&report), [(Unknown, 40)]);
    assert_eq!(report.processes[0].causes[0].candidates, [Compaction, Fork]);
    assert!(report.findings[0].remedy.as_ref().unwrap().contains("sudo kfd-watch run"));
}

#[test]
fn the_host_is_not_blamed_for_stalls_that_come_whenever_the_job_wakes() {
    assert_eq!(
        verdict(|_, stalls| when(stalls, COMPACTS) + &when(stalls, "switches=1")),
        [(Unknown, 40)]
    );
}

#[test]
fn two_causes_that_take_turns_each_get_their_stalls() {
    let clues = |number, stalls| when(stalls, if number < 150 { FORK } else { COMPACTS });
    assert_eq!(verdict(clues), [(Fork, 30), (Compaction, 10)]);
}

#[test]
fn an_alert_has_the_cause_that_the_earlier_stalls_point_to() {
    let text = history(|_, stalls| when(stalls, FORK))
        .queue("9", 20 * SECOND, 1)
        .line(format!("clues at={} pid=42 window_ns={WINDOW} evictions=1 {FORK}", 20 * SECOND + MS))
        .queue("a", 22 * SECOND, "R")
        .text();
    let reader = Reader::new(text.as_bytes()).unwrap();
    let (mut alerts, mut told) =
        (StallAlerts::new(reader.header(), Duration::from_secs(1)), Vec::new());
    reader.for_each(|item| alerts.push(&item.unwrap(), |alert| told.push(alert)));
    assert!(
        matches!(told[..], [StallAlert::Ongoing(stall)] if stall.blame.cause == Fork),
        "{told:?}"
    );
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_activity_that_has_nothing_to_do_with_the_stalls_is_never_blamed(
        busy in (0.01..1.0).prop_flat_map(|share| prop::collection::vec(prop::bool::weighted(share), 200)),
        clues in prop::sample::select(vec![COMPACTS, "compacted=90000", "collapsing=1", FORK, "numa_marked=5", "discarded_kb=999"]),
    ) {
        prop_assert_eq!(verdict(|number, _| when(busy[number as usize], clues)), [(Unknown, 40)]);
    }
}
