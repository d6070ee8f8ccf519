//! Hostile conditions in the host process. Each test has a process to itself.
#![allow(unsafe_code)]

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kfd_events::sim::Simulator;
use kfd_events::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::{sched, unistd};

use crate::support::*;

fn entries(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn limit_descriptors(limit: u64) {
    setrlimit(Resource::RLIMIT_NOFILE, limit, getrlimit(Resource::RLIMIT_NOFILE).unwrap().1)
        .unwrap();
}

/// A joined thread can linger in `/proc` for a moment.
fn assert_threads(expected: usize) {
    let began = std::time::Instant::now();
    while entries("/proc/self/task") != expected {
        assert!(began.elapsed() < PATIENCE, "a thread leaked");
    }
}

#[test]
fn ten_thousand_starts_and_stops_leak_no_descriptor_or_thread() {
    alone(|| {
        let simulator = Simulator::builder().gpus(1).build();
        let (descriptors, threads) = (entries("/proc/self/fd"), entries("/proc/self/task"));
        for cycle in 0..10_000 {
            let collector = on(&simulator).events(EventMask::QUEUES).capacity(1).start().unwrap();
            if cycle % 2 == 0 {
                simulator.raise(0, Pid::this(), &eviction());
                assert_eq!(collector.stop().iter().count(), 1);
            }
        }
        assert_eq!(entries("/proc/self/fd"), descriptors);
        assert_threads(threads);
    });
}

#[test]
fn sixty_four_partitions_fit_a_limit_of_1024_descriptors() {
    alone(|| {
        limit_descriptors(1024);
        let simulator = Simulator::builder().gpus(64).partitions(8).build();
        let collector = on(&simulator).start().unwrap();
        (0..64).for_each(|gpu| simulator.raise(gpu, Pid::this(), &Detail::gpu_pre_reset(1, None)));
        assert_eq!((flushed(&collector).len(), collector.coverage().gaps), (64, vec![]));
    });
}

#[test]
fn running_out_of_descriptors_costs_whole_gpus_and_says_so() {
    alone(|| {
        let simulator = Simulator::builder().gpus(4).build();
        let open = entries("/proc/self/fd") as u64;
        limit_descriptors(open + 22);
        let collector = on(&simulator).start().unwrap();
        let coverage = collector.coverage();
        assert_eq!((coverage.gpus.len(), coverage.gaps[0].gpus.len()), (2, 2));
        assert!(coverage.gaps[0].to_string().contains("ulimit -n"));
        assert!(matches!(on(&simulator).start(), Err(Error::OutOfDescriptors { .. })));
        simulator.raise(1, Pid::this(), &eviction());
        assert_eq!(collector.stop().iter().count(), 1);
        assert_eq!(entries("/proc/self/fd") as u64, open);
    });
}

#[test]
fn a_mask_change_that_fails_leaves_the_old_mask() {
    alone(|| {
        let simulator = Simulator::new();
        let collector = on(&simulator).events(EventMask::QUEUES).start().unwrap();
        limit_descriptors(entries("/proc/self/fd") as u64 + 4);
        assert!(matches!(
            collector.set_events(EventMask::MEMORY),
            Err(Error::OutOfDescriptors { .. })
        ));
        [eviction(), migrated(&simulator, 1)]
            .iter()
            .for_each(|detail| simulator.raise(0, Pid::this(), detail));
        assert_eq!(names(&flushed(&collector)), ["queue_eviction"]);
    });
}

#[test]
fn signals_and_stops_interrupt_nothing() {
    extern "C" fn ignore(_: i32) {}
    alone(|| {
        let action = SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { signal::sigaction(Signal::SIGUSR1, &action) }.unwrap();
        let simulator = Simulator::new();
        let (collector, mut subscription) =
            (on(&simulator).start().unwrap(), on(&simulator).subscribe().unwrap());
        let waiter =
            std::thread::spawn(move || (subscription.wait(None, drop).unwrap(), subscription));
        while !waiter.is_finished() {
            // SAFETY: the thread has not been joined, so its id is valid.
            unsafe {
                libc::pthread_kill(
                    std::os::unix::thread::JoinHandleExt::as_pthread_t(&waiter),
                    libc::SIGUSR1,
                )
            };
            std::thread::sleep(Duration::from_millis(1));
        }
        let (count, mut subscription) = waiter.join().unwrap();
        // Stopping a process makes every `epoll_wait` in it fail, whatever its thread blocks.
        let pause = format!("kill -STOP {0}; sleep 0.05; kill -CONT {0}", std::process::id());
        assert!(std::process::Command::new("sh").args(["-c", &pause]).status().unwrap().success());
        simulator.raise(0, Pid::this(), &eviction());
        assert_eq!((count, drain(&mut subscription).len(), flushed(&collector).len()), (0, 1, 1));
    });
}

/// Runs `check` in a forked child, and fails unless it returns `true` there without hanging.
fn assert_in_child(check: impl FnOnce() -> bool) {
    // SAFETY: the child calls only the library, which allows this, and then `_exit`.
    match unsafe { unistd::fork() }.unwrap() {
        unistd::ForkResult::Parent { child } => assert_succeeds(child),
        unistd::ForkResult::Child => {
            unistd::alarm::set(PATIENCE.as_secs() as u32);
            exit_child(check())
        }
    }
}

fn assert_succeeds(child: unistd::Pid) {
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

fn exit_child(has_passed: bool) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(i32::from(!has_passed)) }
}

fn is_refused<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Forked))
}

#[test]
fn a_forked_child_cannot_disturb_the_parent_and_exec_inherits_nothing() {
    alone(|| {
        let inherited =
            || std::process::Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
        let (before, simulator) = (inherited(), Simulator::new());
        let mut collector = Some(on(&simulator).start().unwrap());
        assert_eq!(inherited(), before);
        assert_in_child(|| {
            let collector = collector.take().unwrap();
            is_refused(collector.flush())
                && is_refused(collector.set_events(EventMask::empty()))
                && collector.receiver().recv().is_err()
                && collector.stop().recv().is_err()
        });
        simulator.raise(0, Pid::this(), &eviction());
        assert_eq!(flushed(&collector.unwrap()).len(), 1);
    });
}

#[test]
fn a_forked_child_takes_no_event_from_its_parents_subscription() {
    alone(|| {
        let simulator = Simulator::new();
        let mut subscription = Some(on(&simulator).subscribe().unwrap());
        // With nothing queued, a wait that was not refused would never end.
        for queued in [0, 3] {
            (0..queued).for_each(|_| simulator.raise(0, Pid::this(), &eviction()));
            assert_in_child(|| {
                let mut subscription = subscription.take().unwrap();
                is_refused(subscription.wait(None, drop))
                    && is_refused(subscription.read(drop))
                    && is_refused(subscription.set_events(EventMask::empty()))
            });
            assert_eq!(drain(subscription.as_mut().unwrap()).len(), queued);
        }
    });
}

#[test]
fn a_child_forked_by_the_callback_reads_no_further_descriptor() {
    alone(|| {
        let simulator = Simulator::new();
        let mut subscription = on(&simulator).subscribe().unwrap();
        [0, 1].into_iter().for_each(|gpu| simulator.raise(gpu, Pid::this(), &eviction()));
        let (parent, mut has_forked) = (Pid::this(), false);
        let result = subscription.read(|_| {
            if !std::mem::replace(&mut has_forked, true)
                // SAFETY: the child calls only the library, and then `_exit`.
                && let unistd::ForkResult::Parent { child } = unsafe { unistd::fork() }.unwrap()
            {
                assert_succeeds(child);
            }
        });
        if Pid::this() != parent {
            exit_child(is_refused(result));
        }
        assert_eq!(result.unwrap(), 2);
    });
}

#[test]
fn no_call_hangs_in_a_child_that_was_forked_while_other_threads_held_locks() {
    alone(|| {
        let simulator = Simulator::new();
        let collector = on(&simulator).real_time(true).start().unwrap();
        let subscription = on(&simulator).subscribe().unwrap();
        let is_done = AtomicBool::new(false);
        let repeat = |work: &dyn Fn()| {
            while !is_done.load(Ordering::Relaxed) {
                work();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| repeat(&|| collector.set_events(EventMask::all()).unwrap()));
            scope.spawn(|| {
                repeat(&|| drop(collector.receiver().recv_timeout(Duration::from_millis(1))))
            });
            scope.spawn(|| repeat(&|| drop(subscription.coverage())));
            let forks = scope.spawn(|| {
                for _ in 0..100 {
                    assert_in_child(|| {
                        // SAFETY: the other users of these two do not exist in the child, and the
                        // originals are never dropped there.
                        let (collector, mut subscription) =
                            unsafe { (std::ptr::read(&collector), std::ptr::read(&subscription)) };
                        drop((collector.coverage(), subscription.coverage()));

                        collector.check_topology();
                        subscription.check_topology();
                        is_refused(collector.set_events(EventMask::all()))
                            && is_refused(subscription.wait(None, drop))
                            && collector.receiver().iter().count() == 0
                    });
                }
            });
            let outcome = forks.join();
            is_done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
    });
}

#[test]
fn a_forked_child_can_use_a_profiler_that_other_threads_were_using() {
    alone(|| {
        let simulator = Simulator::new();
        let profiler = Profiler::builder().collector(on(&simulator)).start().unwrap();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    (0..1000).for_each(|_| drop(profiler.region("busy")));
                    profiler.result(profiler.region("busy").end());
                }
            });
            let forks = scope.spawn(|| {
                for _ in 0..50 {
                    assert_in_child(|| {
                        // SAFETY: its other user does not exist in the child, and the original is
                        // never dropped there.
                        let profiler = unsafe { std::ptr::read(&profiler) };
                        (0..70_000).for_each(|_| drop(profiler.region("child")));
                        let has_result = profiler.result(profiler.region("child").end()).is_some();
                        !has_result && profiler.report().is_none() && profiler.finish().1.is_err()
                    });
                }
            });
            let outcome = forks.join();
            is_done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        assert!(profiler.finish().0.regions.iter().map(|region| &region.name).eq(["busy"]));
    });
}

#[test]
fn a_real_time_reader_and_its_consumer_share_one_cpu() {
    alone(|| {
        let mut one = sched::CpuSet::new();
        one.set(sched::sched_getcpu().unwrap()).unwrap();
        sched::sched_setaffinity(unistd::Pid::from_raw(0), &one).unwrap();
        let simulator = Simulator::new();
        let collector = on(&simulator).real_time(true).capacity(8).start().unwrap();
        let receiver = collector.receiver().clone();
        let worth =
            |item: Item| if let Item::Loss(loss) = item { loss.count.unwrap_or(0) } else { 1 };
        let consumer = std::thread::spawn(move || receiver.iter().map(worth).sum::<u64>());
        storm(&simulator, 0..20_000);
        drop(collector);
        assert_eq!(consumer.join().unwrap(), 20_000);
    });
}

#[test]
fn a_panicking_consumer_leaves_nothing_behind() {
    alone(|| {
        let simulator = Simulator::new();
        let (descriptors, threads) = (entries("/proc/self/fd"), entries("/proc/self/task"));
        let collector = on(&simulator).start().unwrap();
        simulator.raise(0, Pid::this(), &eviction());
        let consumer = std::thread::spawn(move || {
            assert_eq!(collector.receiver().recv().unwrap().name(), "what the consumer expected")
        });
        assert!(consumer.join().is_err());
        assert_eq!(entries("/proc/self/fd"), descriptors);
        assert_threads(threads);
    });
}
