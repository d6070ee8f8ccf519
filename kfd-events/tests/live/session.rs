//! The session.

use std::io::{self, Write};

use kfd_events::analysis::{Limit, Report, Summary, Verdict};
use kfd_events::recording::Reader;
use kfd_events::sim::Simulator;
use kfd_events::*;

use crate::support::*;

fn session(simulator: &Simulator) -> SessionBuilder {
    Session::builder(on(simulator).start().unwrap())
}

fn stall(simulator: &Simulator, pid: u32, nanos: u64) {
    let (pid, start) = (Pid::new(pid).unwrap(), BootTime::now());
    simulator.raise_at(start, 0, pid, &eviction());
    std::thread::sleep(std::time::Duration::from_nanos(nanos));
    simulator.raise_at(
        BootTime::from_nanos(start.as_nanos() + nanos),
        0,
        pid,
        &Detail::queue_restore(false),
    );
}

#[test]
fn a_report_on_the_way_changes_nothing_and_the_recording_gives_the_last_one() {
    let (simulator, file) = (Simulator::new(), tempfile::NamedTempFile::new().unwrap());
    let mut session = session(&simulator).record(file.reopen().unwrap()).start();
    let mut events = 0;
    let mut count = |item: &Item| events += u64::from(matches!(item, Item::Event(_)));
    for round in 1..=3 {
        stall(&simulator, 77, 1000);
        let report = session.report(&mut count).unwrap();
        assert_eq!(report.processes[0].stalls.stopped_ns, round * 1000);
        assert_eq!(report.check(Limit::Resets(0)), Verdict::Met);
    }
    stall(&simulator, 77, 1000);
    let (live, recorded) = session.finish(&mut count);
    recorded.unwrap();
    assert_eq!((live.processes[0].stalls.stopped_ns, events), (4000, 8));

    let reader = Reader::new(file).unwrap();
    let mut summary = Summary::new(reader.header());
    reader.for_each(|item| summary.push(&item.unwrap()));
    assert_eq!(Report::new([summary]), live);
}

#[test]
fn only_the_pids_that_were_asked_for_count_and_one_never_seen_proves_nothing() {
    for (pid, stopped, is_met) in [(77, vec![1000], true), (79, vec![], false)] {
        let simulator = Simulator::new();
        let session = session(&simulator).pids(&[Pid::new(pid).unwrap()]).start();
        stall(&simulator, 77, 1000);
        stall(&simulator, 78, 5000);
        let (report, _) = session.finish(|_| {});
        assert_eq!(
            Vec::from_iter(report.processes.iter().map(|one| one.stalls.stopped_ns)),
            stopped
        );
        assert_eq!(
            report.check(Limit::Stall(std::time::Duration::from_nanos(1000))) == Verdict::Met,
            is_met
        );
    }
}

#[test]
fn a_recording_that_fails_or_panics_costs_only_itself() {
    struct Failing(fn() -> io::Result<usize>);
    impl Write for Failing {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            self.0()
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    for output in
        [Failing(|| Err(io::ErrorKind::StorageFull.into())), Failing(|| panic!("on purpose"))]
    {
        let simulator = Simulator::new();
        let session = session(&simulator).record(output).start();
        assert!(session.recording_error().is_some());
        stall(&simulator, 77, 1000);
        let (report, recorded) = session.finish(|_| {});
        assert!(recorded.is_err() && report.processes[0].stalls.stopped_ns == 1000);
    }
}
