//! The profiler.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::Reader;
use kfd_events::sim::Simulator;
use kfd_events::*;

use crate::support::*;
use kfd_events::analysis::RegionReport;

fn profiler(simulator: &Simulator) -> ProfilerBuilder {
    Profiler::builder().collector(on(simulator))
}

fn fault(simulator: &Simulator) {
    simulator.raise(0, Pid::this(), &Detail::page_fault_start(4096, Access::Read));
}

#[test]
fn an_event_raised_inside_a_region_is_always_in_its_result() {
    let simulator = Simulator::new();
    let profiler = profiler(&simulator).start().unwrap();
    for _ in 0..500 {
        fault(&simulator);
        let outer = profiler.region("outer");
        fault(&simulator);
        let inner = profiler.region("inner");
        fault(&simulator);
        let (inner, outer) = (inner.end(), outer.end());
        let [inner, outer] = [inner, outer].map(|region| profiler.result(region).unwrap());
        assert_eq!((inner.page_faults, outer.page_faults, outer.complete), (1, 2, true));
    }
}

#[test]
fn spans_that_cross_an_edge_are_split_by_time() {
    let simulator = Simulator::new();
    let profiler = profiler(&simulator).start().unwrap();
    let (before, pid, moved) = (BootTime::now(), Pid::this(), migration(&simulator, 1));
    simulator.raise_at(before, 0, pid, &eviction());
    simulator.raise_at(before, 0, pid, &Detail::migrate_start(moved, None, None));
    let region = profiler.region("inside");
    std::thread::sleep(Duration::from_millis(2));
    let region = region.end();
    let while_open = profiler.result(region).unwrap();
    assert_eq!(while_open.stall_ns, while_open.total_ns);

    let after = BootTime::now();
    simulator.raise_at(after, 0, pid, &Detail::queue_restore(false));
    simulator.raise_at(after, 0, pid, &Detail::migrate_end(moved, Outcome::Succeeded));
    let result = profiler.result(region).unwrap();
    let share = 4096 * result.total_ns / (after.as_nanos() - before.as_nanos());
    assert_eq!((result.stall_ns, result.migrations), (result.total_ns, 0));
    assert!(result.bytes_to_gpu.abs_diff(share) <= 1, "{} for {share}", result.bytes_to_gpu);
}

#[test]
fn the_synchronise_function_runs_at_both_edges_before_the_clock_is_read() {
    let (simulator, calls) = (Simulator::new(), Arc::new(AtomicU64::new(0)));
    let (gpu, counter) = (simulator.clone(), Arc::clone(&calls));
    let finish_gpu_work = move || (0..=counter.fetch_add(1, SeqCst)).for_each(|_| fault(&gpu));
    let profiler = profiler(&simulator).synchronize(finish_gpu_work).start().unwrap();
    let result = profiler.result(profiler.region("r").end()).unwrap();
    assert_eq!((calls.load(SeqCst), result.page_faults), (2, 2));
}

#[test]
fn loss_or_a_missing_kind_makes_a_region_incomplete() {
    let simulator = Simulator::new();
    let whole = profiler(&simulator).start().unwrap();
    let lossy = whole.region("lossy");
    // One write that leaves no room for another line.
    let line = format!("7 {:019} -1 @1(1a2b) R\n", BootTime::now().as_nanos());
    simulator.raise_raw(0, 7, line.repeat(8192 / line.len()).as_bytes());
    let why = |result: RegionReport| (!result.complete).then_some(result.why_incomplete.unwrap());
    assert!(why(whole.result(lossy.end()).unwrap()).unwrap().contains("may have been lost"));
    assert!(whole.result(whole.region("later").end()).unwrap().complete);

    let partial =
        Profiler::builder().collector(on(&simulator).events(EventMask::MEMORY)).start().unwrap();
    assert!(
        why(partial.result(partial.region("r").end()).unwrap()).unwrap().contains("not collected")
    );

    let step = whole.region("step");
    simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Userptr));
    assert!(
        why(whole.result(step.end()).unwrap()).unwrap().contains("before an eviction is retried")
    );
}

#[test]
fn regions_from_many_threads_are_summed_by_name_under_a_long_one() {
    let simulator = Simulator::new();
    let profiler = profiler(&simulator).start().unwrap();
    let first = profiler.region("first").end();
    let long = profiler.region("long");
    fault(&simulator);
    profiler.result(first).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25_000).for_each(|_| drop(profiler.region("step"))));
        }
    });
    fault(&simulator);
    assert_eq!(profiler.result(long.end()).unwrap().page_faults, 2);
    assert_eq!(profiler.result(first), None);
    let counts: Vec<_> = profiler
        .finish()
        .0
        .regions
        .into_iter()
        .map(|region| (region.name, region.count, region.page_faults))
        .collect();
    assert!(
        counts.contains(&("step".into(), 100_000, 0)) && counts.contains(&("long".into(), 1, 2)),
        "{counts:?}"
    );
}

#[test]
fn a_recording_gives_the_same_report_with_the_exact_names() {
    let (simulator, file) = (Simulator::new(), tempfile::NamedTempFile::new().unwrap());
    let name = " a\\x41=\"é\"\n\u{1b} ";
    let profiler = profiler(&simulator).record(file.reopen().unwrap()).start().unwrap();
    let there = migration(&simulator, 1);
    let back = Migration::new(there.range, there.to.unwrap(), Location::System, there.trigger);
    profiler.name_range(there.range, name);
    let region = profiler.region(name);
    for moved in [there, back, there, back] {
        simulator.raise(0, Pid::this(), &Detail::migrate_start(moved, None, None));
        simulator.raise(0, Pid::this(), &Detail::migrate_end(moved, Outcome::Succeeded));
    }
    drop(region);
    let (live, recorded) = profiler.finish();
    recorded.unwrap();
    assert_eq!((&*live.regions[0].name, live.regions[0].bytes_to_system), (name, 8192));
    assert_eq!(live.processes[0].ping_pong[0].name.as_deref(), Some(name));

    let reader = Reader::new(file).unwrap();
    let mut summary = Summary::new(reader.header());
    summary.keep_charts();
    reader.for_each(|item| summary.push(&item.unwrap()));
    assert_eq!(Report::new([summary]), live);
}

#[test]
fn a_region_is_ended_by_its_id_once_and_by_no_other_profilers() {
    let simulator = Simulator::new();
    let [ours, other] = [(); 2].map(|()| profiler(&simulator).start().unwrap());
    let (region, foreign) = (ours.begin("step"), other.begin("step"));
    fault(&simulator);
    ours.end(foreign);
    assert_eq!(ours.result(region), None);
    fault(&simulator);
    std::thread::scope(|scope| _ = scope.spawn(|| ours.end(RegionId::new(region.get()))));
    fault(&simulator);
    ours.end(region);
    assert_eq!(ours.result(region).unwrap().page_faults, 2);
    assert_eq!(ours.finish().0.regions[0].count, 1);
}

#[test]
fn a_stopped_profiler_keeps_its_answers_and_measures_no_more() {
    let (simulator, calls) = (Simulator::new(), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&calls);
    let count = move || _ = counter.fetch_add(1, SeqCst);
    let profiler = profiler(&simulator).synchronize(count).start().unwrap();
    let (region, unended) = (profiler.begin("step"), profiler.begin("unended"));
    fault(&simulator);
    profiler.end(region);
    profiler.stop().unwrap();

    profiler.end(unended);
    let late = profiler.region("late").end();
    assert_eq!((profiler.is_running(), late.get(), calls.load(SeqCst)), (false, 0, 3));
    let result = profiler.result(region).unwrap();
    assert_eq!((result.page_faults, result.complete), (1, true));
    assert_eq!((profiler.result(unended), profiler.result(late)), (None, None));
    assert_eq!((profiler.coverage().gpus.len(), profiler.report().unwrap().regions.len()), (2, 2));
}
