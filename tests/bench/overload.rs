//! Loss in a model of the 1024-byte buffer, with every core busy.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::{Collector, EventMask, GapSubject, Item, Subscription};

use crate::lines::{FAULT, cycle};
use crate::measure::{in_turns, verdict};

const EVENTS: usize = 30_000;
const INTERVAL: Duration = Duration::from_nanos(1_000_000_000 / 15_000);

/// The kernel raises events whatever else is running, so its stand-in outranks every reader.
fn outrank_the_readers() -> bool {
    // SAFETY: the call only reads its parameter.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 2 }) == 0
    }
}

/// The percentage that is lost. `read` is called until the events are over, and returns how many
/// more it lost. With `one_buffer`, every kind is sent to the migrations' descriptor.
fn percent_lost(simulator: &Simulator, one_buffer: bool, mut read: impl FnMut() -> u64) -> f64 {
    let (text, is_over, mut lost) = (cycle(&FAULT, EVENTS), AtomicBool::new(false), 0);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        scope.spawn(|| {
            let (keeps_pace, mut due) = (outrank_the_readers(), Instant::now());
            for (line, id) in text.split_inclusive('\n').zip(FAULT.into_iter().cycle()) {
                // A stand-in that was held up must not make up for it in a burst.
                due = due.max(Instant::now() - 2 * INTERVAL) + INTERVAL;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                simulator.raise_raw(0, if one_buffer { 5 } else { id.into() }, line.as_bytes());
            }
            is_over.store(true, Relaxed);
            if !keeps_pace {
                println!("(without real-time priority the pace is below 15,000 a second)");
            }
        });
        while !is_over.load(Relaxed) {
            lost += read();
        }
    });
    100.0 * (simulator.dropped() + lost) as f64 / EVENTS as f64
}

pub fn loss_on_a_busy_host() {
    const WAIT: Duration = Duration::from_millis(20);
    let simulator = || Simulator::builder().dialect(Dialect::Linux6_12).gpus(1).build();
    let mut blocking = || {
        let simulator = simulator();
        let mut one = Subscription::builder()
            .simulator(&simulator)
            .events(EventMask::MIGRATE_START)
            .subscribe()
            .unwrap();
        percent_lost(&simulator, true, || one.wait(Some(WAIT), drop).map(|_| 0).unwrap())
    };
    let collecting = |real_time: bool| {
        let simulator = simulator();
        let collector =
            Collector::builder().simulator(&simulator).real_time(real_time).start().unwrap();
        if collector.coverage().gaps.iter().any(|gap| gap.subject == GapSubject::RealTime) {
            return f64::NAN;
        }
        percent_lost(&simulator, false, || match collector.receiver().recv_timeout(WAIT) {
            Ok(Item::Loss(loss)) => loss.count.unwrap_or(0),
            _ => 0,
        })
    };
    let [baseline, normal, real_time] =
        in_turns(5, [&mut blocking, &mut || collecting(false), &mut || collecting(true)]);
    for (name, runs) in [
        ("one descriptor", &baseline),
        ("collector", &normal),
        ("collector at real-time priority", &real_time),
    ] {
        println!("{name}: median {:.3} % lost, worst {:.3} %", runs[2], runs[4]);
    }
    if real_time[0].is_nan() {
        println!("real-time priority is not allowed here");
    }
    verdict("none with real-time priority", real_time[4] == 0.0);
    verdict(
        "a quarter of the baseline without",
        normal[2] <= baseline[2] / 4.0 && normal[4] <= baseline[4] / 4.0,
    );
}
