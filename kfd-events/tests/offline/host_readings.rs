//! The host's readings say the same of a stall however long the recording goes on.

use std::ops::Range;

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::Reader;
use kfd_events::{BootTime, Cause};

use crate::support::{MS, SECOND, Tape, report};

const SVM: u8 = 0;
const TTM: u8 = 2;
const STALLED: Range<u64> = 100..130;
const HOURS: u64 = 3 * 3600;

/// A reading in each second, and a stall in each of [`STALLED`].
fn recording(seconds: u64, trigger: u8, reading: impl Fn(u64) -> String) -> String {
    let mut tape = Tape::new();
    for second in 1..seconds {
        tape = tape.line(format!("evidence at={} {}", second * SECOND, reading(second)));
        if STALLED.contains(&second) {
            tape = tape.stall(second * SECOND + 100 * MS, 700 * MS, trigger);
        }
    }
    tape.line(format!("end at={} whole=1", seconds * SECOND)).0
}

fn vram_is_full_in(seconds: u64, peak: Range<u64>) -> String {
    let percent = |second| if peak.contains(&second) { 99 } else { 40 };
    recording(seconds, TTM, |second| format!("vram_used_percent={}", percent(second)))
}

#[track_caller]
fn assert_fullest_vram(report: &Report, percent: u64) {
    let (evidence, words) = (&report.findings[0].evidence, format!("VRAM was up to {percent} %"));
    assert!(evidence.iter().any(|line| line.starts_with(&words)), "{evidence:?}");
}

#[test]
fn a_brief_peak_of_vram_is_kept_for_hours() {
    for seconds in [900, HOURS] {
        assert_fullest_vram(&report(&vram_is_full_in(seconds, STALLED)), 99);
    }
}

#[test]
fn a_reading_outside_the_window_is_not_cited() {
    for (peak, window) in [(800..830, (0, 200)), (10..40, (50, 900))] {
        let text = vram_is_full_in(900, peak);
        let reader = Reader::new(text.as_bytes()).unwrap();
        let mut summary = Summary::new(reader.header());
        let edge = |second: u64| Some(BootTime::from_nanos(second * SECOND));
        summary.set_window(edge(window.0), edge(window.1));
        reader.for_each(|item| summary.push(&item.unwrap()));
        assert_fullest_vram(&Report::new([summary]), 40);
    }
}

#[test]
fn compaction_is_a_candidate_only_for_the_stalls_of_its_own_time() {
    for (first, fits) in [(STALLED.start, true), (800, false)] {
        let pages = |second: u64| 50_000 * second.saturating_sub(first).min(30);
        let text = recording(HOURS, SVM, |second| format!("pgmigrate_success={}", pages(second)));
        let part = &report(&text).processes[0].causes[0];
        assert_eq!(
            (part.cause, part.candidates.contains(&Cause::Compaction)),
            (Cause::Unknown, fits)
        );
    }
}
