//! Any file through the reader, the analysis, the limits, JSON, text and a trace, and back through
//! the writer.

#![no_main]

use std::time::Duration;

use kfd_events::Item;
use kfd_events::analysis::{Limit, Report, StallAlert, StallAlerts, Summary, Verdict};
use kfd_events::recording::{Format, Header, Reader};
use kfd_events::render::{ReportText, TimeZone, Trace, TraceClock};
use kfd_events_fuzz::{check_json, check_text, replay};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|file: &[u8]| {
    let mut reader = match Reader::new(file) {
        Ok(reader) => reader,
        Err(error) => return check_text(&error),
    };
    let header = reader.header().clone();
    let items: Vec<Item> =
        reader.by_ref().filter_map(|item| item.map_err(|error| check_text(&error)).ok()).collect();
    reader.remarks().iter().for_each(check_text);
    for item in &items {
        check_text(item);
        check_json(item);
    }
    check_alerts(&header, &items);
    check_reports(&header, &items);
    check_trace(&header, &items);
    check_replay(&header, &items);
});

fn check_alerts(header: &Header, items: &[Item]) {
    let mut alerts = StallAlerts::new(header, Duration::from_millis(1));
    let mut open = 0_usize;
    for item in items {
        alerts.push(item, |alert| match alert {
            StallAlert::Ended(_) => open = open.checked_sub(1).expect("an end follows an alert"),
            _ => open += 1,
        });
    }
}

fn check_reports(header: &Header, items: &[Item]) {
    let summarise = |rank, since, until| {
        // Two ranks make a job.
        let mut header = header.clone();
        header.rank = Some(rank);
        let mut summary = Summary::new(&header);
        summary.set_window(since, until);
        items.iter().for_each(|item| summary.push(item));
        summary
    };
    // The input's own times make a window that cuts through its spans, or an inverted one.
    let time = |index| items.get(index).and_then(Item::time);
    let windowed = summarise(1, time(items.len() / 3), time(items.len() * 2 / 3));
    let report = Report::new([summarise(0, None, None), windowed]);

    check_json(&report);
    let text = ReportText::new(&report, TimeZone::UTC).show_all(true).to_string();
    text.split('\n').for_each(|line| check_text(&line));
    let stalls = report.processes.iter().map(|process| &process.stalls);
    let of_job = report.job.iter().map(|job| (job.any_stopped_ns, job.any_possible_ns));
    for (certain, possible) in stalls.map(|one| (one.stopped_ns, one.possible_ns)).chain(of_job) {
        assert!(
            possible.is_none_or(|possible| certain <= possible),
            "more is certain than possible"
        );
    }
    for (strict, lax) in limits(0).into_iter().zip(limits(u64::MAX)) {
        if let Verdict::Broken(why) | Verdict::Unproved(why) = report.check(strict) {
            check_text(&why);
        }
        assert!(!matches!(report.check(lax), Verdict::Broken(_)), "{lax:?} was broken");
    }
}

fn check_trace(header: &Header, items: &[Item]) {
    let mut trace = Trace::new(Vec::new(), TraceClock::Boot).expect("memory takes the start");
    trace.begin_input(header, None);
    items.iter().for_each(|item| trace.push(item).expect("memory takes the item"));
    let json = trace.finish().expect("memory takes the rest");
    serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("the trace is valid JSON");
}

fn limits(most: u64) -> [Limit; 6] {
    [
        Limit::Stall(Duration::from_nanos(most)),
        Limit::MigratedBytes(most),
        Limit::PageFaults(most),
        Limit::VmFaults(most),
        Limit::Throttles(most),
        Limit::Resets(most),
    ]
}

fn check_replay(header: &Header, items: &[Item]) {
    let (new_header, replayed) = replay(header, items);
    if header.format == Format::Recording {
        assert_eq!(new_header, *header);
    }
    assert_eq!(replayed.len(), items.len());
    for (new, old) in replayed.iter().zip(items) {
        assert_eq!(new, old, "the recording changed an item");
    }
}
