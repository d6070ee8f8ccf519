//! Bytes moved: what the driver's counters prove, and what events only bound.

use kfd_events::BootTime;
use kfd_events::analysis::{Limit, Report, Summary, Verdict};
use kfd_events::recording::Reader;
use proptest::prelude::*;

use crate::support::*;

const PAGE: u64 = 4096;
const DELAY: u64 = 200 * MS;

impl Tape {
    /// A reading of pid 42's counters for GPU `a`, in pages.
    pub fn counted(self, since: u64, at: u64, to_gpu: u64) -> Self {
        let (until, bytes) = (at.saturating_sub(DELAY), to_gpu * PAGE);
        self.line(format!(
            "page_counters at={at} pid=42 gpu=10 since={since} counted_until={until} bytes_to_gpu={bytes} bytes_to_system=0"
        ))
    }

    fn prefetch(self, at: u64, page: u64, pages: u64) -> Self {
        self.migrate(at, page, pages, "0->a", 0)
    }
}

fn with_counters() -> Tape {
    Tape::new().counted(1, 1, 0)
}

/// The certain and the possible pages that moved to a GPU.
fn pages(report: &Report) -> (u64, u64) {
    let migrations = &report.processes[0].migrations;
    let bounds =
        (migrations.certain_bytes_to_gpu.unwrap() / PAGE, migrations.bytes_to_gpu.unwrap() / PAGE);
    assert_eq!(migrations.upper_bound, bounds.0 < bounds.1);
    bounds
}

#[test]
fn without_counters_what_was_asked_for_is_only_an_upper_bound() {
    let report = (1..=10)
        .fold(Tape::new(), |tape, second| tape.prefetch(second * SECOND, 0x100, 256))
        .report();
    assert_eq!(pages(&report), (0, 2560));
    assert!(matches!(report.check(Limit::MigratedBytes(256 * PAGE)), Verdict::Unproved(_)));
    assert_eq!(report.check(Limit::MigratedBytes(2560 * PAGE)), Verdict::Met);
}

#[test]
fn the_counters_decide_up_to_their_last_reading() {
    let twice = with_counters().prefetch(SECOND, 0x100, 8).prefetch(2 * SECOND, 0x100, 8);
    assert_eq!(pages(&twice.clone().counted(1, 3 * SECOND, 16).report()), (16, 16));
    let once = twice.counted(1, 3 * SECOND, 8);
    assert_eq!(pages(&once.clone().report()), (8, 8));
    assert_eq!(pages(&once.prefetch(4 * SECOND, 0x100, 5).report()), (8, 13));
}

#[test]
fn a_migration_that_has_only_just_ended_may_be_missing_from_a_reading() {
    let recent = with_counters().prefetch(SECOND, 0x100, 8);
    assert_eq!(pages(&recent.clone().counted(1, SECOND + 2 * MS, 8).report()), (8, 8));
    let missing = recent.counted(1, SECOND + 2 * MS, 0);
    assert_eq!(pages(&missing.clone().report()), (0, 8));
    assert_eq!(pages(&missing.counted(SECOND + 2 * MS, 2 * SECOND, 0).report()), (0, 0));
}

#[test]
fn a_reading_counts_lost_migrations_but_not_those_from_before_the_input() {
    let lossy = with_counters().prefetch(SECOND, 0x100, 8).loss(2 * SECOND, "migrations", 0x30);
    assert_eq!(pages(&lossy.counted(1, 3 * SECOND, 100).report()), (100, 100));
    // A recorder's segment can begin between two readings.
    let segment = Tape::new().prefetch(SECOND, 0x100, 8).counted(5, 2 * SECOND, 100);
    assert_eq!(pages(&segment.report()), (0, 8));
}

#[test]
fn regions_and_buffers_get_what_the_counters_prove_of_them() {
    let report = with_counters()
        .line("range_name at=2 address=0x100000 size=32768 name=a")
        .line("range_name at=2 address=0x200000 size=8192 name=b")
        .line("region_start at=3 id=1 name=both\nregion_start at=4 id=2 name=first")
        .prefetch(SECOND, 0x100, 8)
        .line(format!("region_end at={} id=2 name=first", 2 * SECOND))
        .prefetch(3 * SECOND, 0x200, 2)
        .counted(1, 4 * SECOND, 7)
        .report();
    let buffers = report
        .buffers
        .iter()
        .map(|one| (&*one.name, one.certain_bytes_to_gpu / PAGE, one.bytes_to_gpu / PAGE));
    assert_eq!(Vec::from_iter(buffers), [("a", 5, 7), ("b", 0, 2)]);
    let first = report.regions.iter().find(|region| region.name == "first").unwrap();
    assert_eq!((first.certain_bytes_to_gpu / PAGE, first.bytes_to_gpu / PAGE), (5, 7));
}

#[test]
fn totals_stay_exact_when_too_many_migrations_wait_for_a_reading() {
    let ends =
        (1..=40_000).map(|n| format!("k 6 {} -42 @100(1) 0->a 1 0", n * 1000)).collect::<Vec<_>>();
    let tape = with_counters().line("read at=2 gpu=10 lane=migrations").line(ends.join("\n"));
    assert_eq!(pages(&tape.counted(1, SECOND, 40_000).report()), (40_000, 40_000));
}

/// A migration asks for some pages and moves some of them. It is counted after a delay in
/// milliseconds, and perhaps followed by a reading.
fn migrations() -> impl Strategy<Value = Vec<(u64, u64, u64, bool)>> {
    let one = (1..9u64, 0..20u64, prop_oneof![Just(0), 0..190u64], prop::bool::weighted(0.3));
    prop::collection::vec(
        one.prop_map(|(asked, moved, delay, reads)| (asked, moved.min(asked), delay, reads)),
        1..30,
    )
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn the_truth_lies_within_the_bounds_of_the_total_and_of_any_window(all in migrations(), cut in 0..30usize) {
        let start_of = |index: usize| (index as u64 + 1) * 70 * MS;
        let (mut tape, mut last_read, mut last_count) = (with_counters(), 1, 0);
        for (index, &(asked, _, _, reads)) in all.iter().enumerate() {
            tape = tape.prefetch(start_of(index), 0x100, asked);
            if reads {
                let now = start_of(index) + 5 * MS;
                let counted = all.iter().enumerate().filter(|(index, one)| start_of(*index) + (1 + one.2) * MS <= now);
                let count: u64 = counted.map(|(_, one)| one.1).sum();
                tape = tape.counted(last_read, now, count - last_count);
                (last_read, last_count) = (now, count);
            }
        }
        let text = tape.text();
        for first in [None, Some(cut % all.len())] {
            let reader = Reader::new(text.as_bytes()).unwrap();
            let mut summary = Summary::new(reader.header());
            summary.set_window(first.map(|first| BootTime::from_nanos(start_of(first))), None);
            reader.for_each(|item| summary.push(&item.unwrap()));
            let (certain, possible) = pages(&Report::new([summary]));
            let (asked, moved) = all[first.unwrap_or(0)..].iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            prop_assert!(certain <= moved && moved <= possible && possible <= asked, "{certain} {moved} {possible} {asked}\n{text}");
        }
    }
}
