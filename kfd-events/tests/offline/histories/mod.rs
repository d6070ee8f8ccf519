//! Seeded properties of verdicts: a true history is recorded, damaged and cut, and no view of what
//! is left may contradict it. `HISTORIES=100000` tries more seeds than usual.

mod long;
mod trial;
mod watcher;
mod world;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use kfd_events::analysis::{Ending, Limit, ProcessReport, Stall, StallAlert, StallAlerts, Verdict};
use kfd_events::internal::{Context, Tracker, Update};
use kfd_events::render::{Trace, TraceClock};
use kfd_events::{Fact, Item, Note, Pid};
use serde_json::Value;

use crate::support::SECOND;
use trial::Trial;
use world::{Act, Life, Stretch, USERPTR, time_inside};

/// In these, a line of one process could be taken for that of another with the same pid.
const RARE_SEEDS: [u64; 4] = [1771, 2121, 2263, 2648];

/// `check` returns whether its trial had something to prove, which many must.
fn for_many_histories(check: impl Fn(&Trial) -> bool) {
    let count = std::env::var("HISTORIES").map_or(300, |count| count.parse().unwrap());
    let (mut telling, mut failed) = (0, Vec::new());
    for seed in (0..count).chain(RARE_SEEDS) {
        let trial = Trial::new(seed);
        match catch_unwind(AssertUnwindSafe(|| check(&trial))) {
            Ok(is_telling) => telling += u64::from(is_telling),
            Err(_) => {
                println!("seed {seed}: {}\nspans: {:?}", trial.describe(), paired(&trial));
                failed.push(seed);
            }
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(telling >= count / 40, "only {telling} of {count} histories proved anything");
}

#[track_caller]
fn assert_bounds(what: &str, certain: u64, truth: u64, possible: Option<u64>) {
    let holds = certain <= truth && possible.is_none_or(|possible| truth <= possible);
    assert!(holds, "{what}: certain {certain}, true {truth}, possible {possible:?}");
}

/// The processes whose figures a row claims to hold.
fn owners<'a>(trial: &'a Trial, row: &ProcessReport) -> Vec<&'a Life> {
    let names = row.candidates.iter().map(|one| &one.name).chain([&row.name]).flatten();
    let names: Vec<String> = names.map(ToString::to_string).collect();
    trial.lives().filter(|life| names.contains(&life.name)).collect()
}

#[test]
fn each_process_was_stopped_for_between_its_certain_and_its_possible_time() {
    for_many_histories(|trial| {
        let report = trial.report();
        for row in &report.processes {
            let (truth, stalls) = (trial.stopped_ns(owners(trial, row)), &row.stalls);
            // The candidates of a shared number have rows of their own, which hold their bounds.
            let possible = stalls.possible_ns.filter(|_| row.pid.is_some());
            assert_bounds(&row.title(), stalls.stopped_ns, truth, possible);
        }
        report.processes.iter().any(|row| row.stalls.possible_ns > Some(row.stalls.stopped_ns))
    });
}

#[test]
fn without_damage_restored_stalls_are_exact() {
    for_many_histories(|trial| {
        if !trial.is_plain() {
            return false;
        }
        let report = trial.report();
        for life in trial.lives() {
            let row = report.processes.iter().find(|row| {
                row.name.as_ref().is_some_and(|name| name.as_bytes() == life.name.as_bytes())
            });
            let (certain, truth) =
                (row.map_or(0, |row| row.stalls.stopped_ns), trial.stopped_ns([life]));
            assert_eq!(certain, truth, "{}", life.name);
        }
        trial.stopped_ns(trial.lives()) > 0
    });
}

#[test]
fn each_region_was_stopped_for_between_its_certain_and_its_possible_time() {
    for_many_histories(|trial| {
        let report = trial.report();
        for (name, &(start, end)) in trial.regions.iter().enumerate() {
            let part = (start.max(trial.window.0), end.min(trial.window.1));
            let region = report.regions.iter().find(|region| region.name == name.to_string());
            assert_eq!(region.is_some(), part.0 <= part.1);
            let Some(region) = region else { continue };
            let of_each = trial.lives().map(|life| time_inside(&trial.stopped([life]), part));
            let of_any = time_inside(&trial.stopped(trial.lives()), part);
            let sum = of_each.sum();
            assert_bounds("the sum", region.stall_ns, sum, None);
            assert_bounds("any process", 0, of_any, region.possible_stall_ns);
            assert!(!trial.is_plain() || region.stall_ns == sum, "{region:?} is not {sum}");
        }
        report.regions.iter().any(|region| region.complete && region.stall_ns > 0)
    });
}

#[test]
fn no_limit_below_the_truth_is_met_and_none_at_it_is_broken() {
    for_many_histories(|trial| {
        let report = trial.report();
        let stall = trial.lives().map(|life| trial.stopped_ns([life])).max().unwrap_or(0);
        let bytes =
            trial.sum(|act| if let Act::MigrateEnd(pages) = act { pages * 4096 } else { 0 });
        let faults = trial.sum(|act| (act == Act::FaultStart).into());
        type Figure = (fn(u64) -> Limit, (u64, u64));
        let figures: [Figure; 4] = [
            (|nanos| Limit::Stall(Duration::from_nanos(nanos)), (stall, stall)),
            (Limit::MigratedBytes, (bytes, bytes)),
            (Limit::PageFaults, (faults, faults)),
            (Limit::Resets, trial.resets()),
        ];
        for (limit, (least, most)) in figures {
            if let Some(below) = least.checked_sub(1).map(limit) {
                assert_ne!(report.check(below), Verdict::Met, "{below:?}");
            }
            let verdict = report.check(limit(most));
            assert!(!matches!(verdict, Verdict::Broken(_)), "{:?}: {verdict:?}", limit(most));
        }
        let is_cleared = report.findings.iter().any(|finding| finding.id == "no_evictions");
        assert!(!is_cleared || stall < SECOND, "a stall of {stall} was ruled out");
        stall > 0 && report.check(figures[0].0(stall)) == Verdict::Met
    });
}

#[test]
fn the_job_was_held_up_for_between_its_certain_and_its_possible_time() {
    for_many_histories(|trial| {
        let Some(job) = trial.report().job else { return false };
        let truth = trial.stopped_ns(trial.lives());
        assert_bounds("any worker", job.any_stopped_ns, truth, job.any_possible_ns);
        assert!(!trial.is_plain() || job.any_stopped_ns == truth, "{job:?} is not {truth}");
        assert!(trial.window.0 > 0 || job.worker_count == trial.lives().count() as u64);
        for worker in &job.workers {
            let name = worker.name.as_ref().unwrap().to_string();
            let truth = trial.stopped_ns(trial.lives().filter(|life| life.name == name));
            assert_bounds(&name, worker.stopped_ns, truth, worker.possible_ns);
            assert!(worker.stall_ns.iter().sum::<u64>() <= worker.stopped_ns);
        }
        trial.is_plain() && truth > 0
    });
}

/// The certain and the further possible stretches that a tracker gives, each with its pid.
fn paired(trial: &Trial) -> [Vec<(Option<Pid>, Stretch)>; 2] {
    let (mut tracker, mut spans) = (Tracker::new(&trial.header), [Vec::new(), Vec::new()]);
    let mut sink = |update: Update<'_>, _: &Context| match update {
        Update::Stall(one) => {
            spans[0].push((one.pid, (one.start.as_nanos(), one.certain_until.as_nanos())))
        }
        Update::PossibleStall(one) => {
            spans[1].push((one.process.pid(), (one.start.as_nanos(), one.end.as_nanos())))
        }
        _ => {}
    };
    trial.items.iter().for_each(|item| tracker.push(item, &mut sink));
    tracker.finish(sink);
    spans
}

/// The time in a trace's spans of each name.
fn drawn(trial: &Trial) -> HashMap<String, u64> {
    let (mut trace, (since, until)) =
        (Trace::new(Vec::new(), TraceClock::Boot).unwrap(), trial.edges());
    trace.begin_input(&trial.header, None);
    trace.set_window(since, until);
    trial.items.iter().for_each(|item| trace.push(item).unwrap());
    let trace: Value = serde_json::from_slice(&trace.finish().unwrap()).unwrap();
    let mut totals = HashMap::new();
    for event in trace["traceEvents"].as_array().unwrap() {
        let nanos = (event["ts"].as_f64().unwrap_or(0.0) * 1e3).round() as u64;
        let total: &mut u64 = totals.entry(event["name"].as_str().unwrap().into()).or_default();
        match event["ph"].as_str() {
            Some("b") => *total = total.wrapping_sub(nanos),
            Some("e") => *total = total.wrapping_add(nanos),
            _ => {}
        }
    }
    totals
}

#[test]
fn the_report_the_spans_and_the_trace_agree() {
    for_many_histories(|trial| {
        let (report, spans, drawn) = (trial.report(), paired(trial), drawn(trial));
        let [certain, doubtful] = spans.map(|spans| {
            spans.iter().map(|(_, span)| time_inside(&[*span], trial.window)).sum::<u64>()
        });
        let drawn = ["stall", "possible stall"].map(|name| drawn.get(name).copied().unwrap_or(0));
        assert_eq!(drawn, [certain, doubtful]);

        let stalls = || report.processes.iter().map(|row| &row.stalls);
        let from_lines = stalls().flat_map(|stalls| stalls.stopped_ns_by_trigger.values());
        assert_eq!(from_lines.sum::<u64>(), certain);
        // Counters and shared numbers add to a row what no span can show.
        let adds = |item: &Item| {
            matches!(item, Item::Note(Note { fact: Fact::Counters(_) | Fact::AmbiguousPid(_), .. }))
        };
        let possible: Option<u64> = stalls().map(|stalls| stalls.possible_ns).sum();
        let Some(possible) = possible.filter(|_| !trial.items.iter().any(adds)) else {
            return false;
        };
        assert_eq!(stalls().map(|stalls| stalls.stopped_ns).sum::<u64>(), certain);
        assert_eq!(possible, certain + doubtful);
        doubtful > 0
    });
}

#[test]
fn alerts_tell_of_true_stalls_and_of_every_long_one() {
    for_many_histories(|trial| {
        let mut alerts = StallAlerts::new(&trial.header, Duration::from_secs(1));
        let (mut told, mut ended): (Vec<Stall>, Vec<Stall>) = Default::default();
        for item in &trial.items {
            alerts.push(item, |alert| match alert {
                StallAlert::Ongoing(stall) => told.push(stall),
                StallAlert::Ended(stall) => ended.push(stall),
                _ => unreachable!(),
            });
        }
        let times = |stall: &Stall| (stall.start.as_nanos(), stall.certain_until.as_nanos());
        let may_own = |life: &Life, stall: &Stall| {
            stall.pid.map_or(life.is_contained, |pid| pid.get() == life.pid)
        };
        for stall in told.iter().chain(ended.iter().filter(|one| one.ending == Ending::Restored)) {
            let truth = trial.stopped(trial.lives().filter(|life| may_own(life, stall)));
            let (start, end) = times(stall);
            assert_eq!(time_inside(&truth, (start, end)), end - start, "{stall:?} is not true");
        }
        assert!(told.iter().all(|stall| times(stall).1 - times(stall).0 >= SECOND));
        assert!(ended.len() <= told.len());
        if !trial.is_plain() || trial.world.sleep.is_some() {
            return false;
        }
        let [certain, _] = paired(trial);
        for stall in &ended {
            assert!(certain.contains(&(stall.pid, times(stall))), "{stall:?} is not a span");
        }
        // Ticks come once a second, so one falls into a stall of two seconds after its first.
        for (pid, (start, end)) in certain.iter().filter(|(_, span)| span.1 - span.0 > 2 * SECOND) {
            // Only a retry proves a userptr stall, and these come seldom here.
            if trial.lives().any(|life| life.acts.contains(&(*start, Act::Evict(USERPTR)))) {
                continue;
            }
            let is_it =
                |stall: &&Stall| stall.pid == *pid && (*start..*end).contains(&times(stall).0);
            assert_eq!(told.iter().filter(is_it).count(), 1, "{pid:?} at {start}");
        }
        !told.is_empty()
    });
}
