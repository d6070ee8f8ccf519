//! Masks, scopes, coverage and the collector's life.

use std::os::fd::AsFd;
use std::time::Duration;

use kfd_events::recording::{Reader, Writer};
use kfd_events::sim::{Dialect, Scenario, Simulator};
use kfd_events::*;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::support::*;
use kfd_events::Session;

#[test]
fn only_the_kinds_and_gpus_that_were_asked_for_arrive() {
    let simulator = Simulator::new();
    let collector = on(&simulator)
        .events(EventMask::QUEUE_EVICTION)
        .gpus([GpuSelector::Index(1)])
        .start()
        .unwrap();
    for gpu in [0, 1] {
        for detail in [eviction(), Detail::queue_restore(false), Detail::gpu_post_reset(1)] {
            simulator.raise(gpu, Pid::this(), &detail);
        }
    }
    let items = flushed(&collector);
    assert_eq!(
        (names(&items), items[0].gpu()),
        (vec!["queue_eviction"], Some(simulator.gpus()[1].id))
    );
}

#[test]
fn the_mask_can_change_while_running() {
    let simulator = Simulator::new();
    let mut subscription = on(&simulator).events(EventMask::QUEUES).subscribe().unwrap();
    let raise_both = || {
        [eviction(), migrated(&simulator, 1)]
            .iter()
            .for_each(|detail| simulator.raise(0, Pid::this(), detail))
    };
    raise_both();
    subscription.set_events(EventMask::MEMORY).unwrap();
    raise_both();
    assert_eq!(names(&drain(&mut subscription)), ["migrate_end", "subscribed"]);
    assert_eq!(subscription.coverage().events, EventMask::MEMORY);
}

#[test]
fn a_subscription_is_readable_exactly_when_there_is_work_and_delivers_resets_first() {
    let simulator = Simulator::new();
    let mut subscription = on(&simulator).subscribe().unwrap();
    let is_readable = |subscription: &Subscription| {
        poll(&mut [PollFd::new(subscription.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
            == Ok(1)
    };
    assert!(!is_readable(&subscription));
    simulator.raise(0, Pid::this(), &migrated(&simulator, 1));
    simulator.raise_raw(0, 20, b"14 something new\n");
    simulator.raise(1, Pid::this(), &Detail::gpu_pre_reset(1, None));
    assert!(is_readable(&subscription));
    assert_eq!(names(&drain(&mut subscription)), ["gpu_pre_reset", "migrate_end", "unknown"]);
    assert!(!is_readable(&subscription));
}

#[test]
fn this_process_means_the_same_on_every_driver() {
    // A process of its own session, as any other job would be.
    let mut stranger = std::process::Command::new("setsid")
        .args(["sh", "-c", "echo; read line"])
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(stranger.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    for &dialect in Dialect::ALL {
        let simulator = simulator(dialect);
        let [mut own, mut all] = [Scope::ThisProcess, Scope::AllProcesses]
            .map(|scope| on(&simulator).scope(scope).subscribe().unwrap());
        for pid in [Pid::this(), Pid::new(stranger.id()).unwrap()] {
            let tid = Tid::new(pid.get());
            for detail in [
                Detail::vm_fault(tid, "x"),
                Detail::process_start(tid, "x"),
                Detail::process_end(tid, "x"),
                eviction(),
            ] {
                simulator.raise(0, pid, &detail);
            }
        }
        let (own, all) = (drain(&mut own), drain(&mut all));
        assert!(
            !own.is_empty() && own.len() * 2 == all.len(),
            "{dialect:?}: {:?} of {:?}",
            names(&own),
            names(&all)
        );
    }
    drop(stranger.stdin.take());
    stranger.wait().unwrap();
}

#[test]
fn what_cannot_be_served_is_reported_and_the_rest_goes_on() {
    let simulator = Simulator::builder().dialect(Dialect::Linux5_10).privileged(false).build();
    let collector =
        on(&simulator).gpus([GpuSelector::Index(0), GpuSelector::Index(9)]).start().unwrap();
    let coverage = collector.coverage();
    let subjects: Vec<_> = coverage.gaps.iter().map(|gap| gap.subject).collect();
    let kinds = [EventMask::MEMORY | EventMask::QUEUES, EventMask::PROCESS].map(GapSubject::Events);
    assert_eq!(subjects, [GapSubject::OtherProcesses, GapSubject::Gpu, kinds[0], kinds[1]]);
    assert_eq!(
        (coverage.processes, coverage.reliable_events(coverage.gpus[0].id).kinds().count()),
        (Processes::Own, 4)
    );
    simulator.raise(0, Pid::this(), &Detail::gpu_post_reset(1));
    assert_eq!(names(&flushed(&collector)), ["gpu_post_reset"]);

    assert!(matches!(
        on(&simulator).gpus([GpuSelector::Index(9)]).start(),
        Err(Error::UnknownGpu { .. })
    ));
    assert!(matches!(on(&Simulator::builder().gpus(0).build()).start(), Err(Error::NoGpu { .. })));
}

#[test]
fn several_collectors_each_get_everything_and_stop_drains_first() {
    let simulator = Simulator::new();
    let collectors = [(); 3].map(|()| on(&simulator).start().unwrap());
    (0..50).for_each(|_| simulator.raise(1, Pid::this(), &eviction()));
    for collector in collectors {
        assert_eq!(collector.stop().iter().count(), 50);
    }
}

#[test]
fn gpus_that_come_and_go_are_told_in_the_stream() {
    let simulator = Simulator::new();
    let collector = on(&simulator).start().unwrap();
    simulator.raise(1, Pid::this(), &eviction());
    simulator.remove_gpu(1);
    simulator.add_gpu();
    let items = [(); 3].map(|()| collector.receiver().recv_timeout(PATIENCE).unwrap());
    assert_eq!(names(&items), ["queue_eviction", "gpu_removed", "gpu_added"]);
    assert_eq!([items[1].gpu(), items[2].gpu()], [1, 2].map(|gpu| Some(simulator.gpus()[gpu].id)));
    simulator.raise(0, Pid::this(), &eviction());
    assert_eq!((flushed(&collector).len(), collector.coverage().gpus.len()), (1, 1));
}

#[test]
fn a_locked_driver_is_retried_for_a_bounded_time() {
    let simulator = Simulator::new();
    simulator.set_resetting(true);
    assert!(matches!(
        on(&simulator).open_timeout(Duration::from_millis(60)).start(),
        Err(Error::DriverBusy { .. })
    ));
    std::thread::scope(|scope| {
        let starting = scope.spawn(|| on(&simulator).open_timeout(PATIENCE).start());
        std::thread::sleep(Duration::from_millis(100));
        simulator.set_resetting(false);
        starting.join().unwrap().unwrap();
    });
}

#[test]
fn every_scenario_replays_to_exactly_what_was_seen() {
    for &scenario in Scenario::ALL {
        let simulator = simulator(Dialect::Linux6_16);
        let collector = on(&simulator).start().unwrap();
        let (mut session, mut seen) = (Session::builder(collector).start(), Vec::new());
        let header = session.header().clone();
        simulator.raise(0, Pid::this(), &Detail::vm_fault(Tid::new(1), b" \\x41\n\n3 1\xff \r"));
        simulator.raise_raw(0, 11, b"b 1 -2 @3(4) 1a2b");
        let _playback = simulator.play(scenario, None).unwrap();
        while seen.iter().filter(|item| matches!(item, Item::Event(_))).count() < 12 {
            session.wait(&crossbeam_channel::never::<()>(), None);
            session.advance(|item| seen.push(item.clone())).unwrap();
        }

        let mut writer = Writer::new(Vec::new(), &header).unwrap();
        seen.iter().for_each(|item| writer.write(item).unwrap());
        let file = writer.finish().unwrap();
        let reader = Reader::new(&file[..]).unwrap();
        assert_eq!(reader.header(), &header);
        assert_eq!(reader.map(Result::unwrap).take(seen.len()).collect::<Vec<_>>(), seen);
        assert!(
            scenario == Scenario::Churn || names(&seen).contains(&"process_name"),
            "{scenario}"
        );
    }
}
