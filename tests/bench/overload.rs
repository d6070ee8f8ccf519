//! Loss in a model of the 1024-byte buffer, with every core busy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::{Collector, EventMask, GapSubject, Item, Subscription};

use crate::lines::{FAULT, cycle};
use crate::measure::{in_turns, verdict};
use crate::pauses;

const RUNS: usize = 20;
const EVENTS: usize = 30_000;
const INTERVAL: Duration = Duration::from_nanos(1_000_000_000 / 15_000);
const WAIT: Duration = Duration::from_millis(20);
/// A reader needs a moment to empty its buffers after a pause.
const RECOVERY: Duration = Duration::from_micros(500);

struct Lost {
    /// When each event was dropped from a full buffer.
    in_buffer: Vec<Instant>,
    in_channel: u64,
}

impl Lost {
    fn percent(&self) -> f64 {
        100.0 * (self.in_buffer.len() as u64 + self.in_channel) as f64 / EVENTS as f64
    }
}

fn simulator() -> Simulator {
    Simulator::builder().dialect(Dialect::Linux6_12).gpus(1).build()
}

/// `read` is called until the events are over, and returns how many more it lost. With
/// `one_buffer`, every kind is sent to the migrations' descriptor.
fn overload(simulator: &Simulator, one_buffer: bool, mut read: impl FnMut() -> u64) -> Lost {
    let (text, is_over) = (cycle(&FAULT, EVENTS), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let producer = scope.spawn(|| {
            // The kernel raises events whatever else is running, so its stand-in outranks every reader.
            let (keeps_pace, mut due) = (pauses::take_priority(2), Instant::now());
            let mut drops = Vec::with_capacity(EVENTS);
            for (line, id) in text.split_inclusive('\n').zip(FAULT.into_iter().cycle()) {
                // A stand-in that was held up must not make up for it in a burst.
                due = due.max(Instant::now() - 2 * INTERVAL) + INTERVAL;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                simulator.raise_raw(0, if one_buffer { 5 } else { id.into() }, line.as_bytes());
                drops.resize_with(simulator.dropped() as usize, Instant::now);
            }
            is_over.store(true, Relaxed);
            if !keeps_pace {
                println!("(without real-time priority the pace is below 15,000 a second)");
            }
            drops
        });
        let mut in_channel = 0;
        while !is_over.load(Relaxed) {
            in_channel += read();
        }
        Lost { in_buffer: producer.join().unwrap(), in_channel }
    })
}

fn blocking() -> Lost {
    let simulator = simulator();
    let builder = Subscription::builder().simulator(&simulator).events(EventMask::MIGRATE_START);
    let mut one = builder.subscribe().unwrap();
    overload(&simulator, true, || one.wait(Some(WAIT), drop).map(|_| 0).unwrap())
}

fn counted(item: &Item) -> u64 {
    if let Item::Loss(loss) = item { loss.count.unwrap_or(0) } else { 0 }
}

fn in_batches(real_time: bool) -> Lost {
    let simulator = simulator();
    let mut collector =
        Collector::builder().simulator(&simulator).real_time(real_time).start().unwrap();
    let batches = collector.batches();
    let read = || batches.recv_timeout(WAIT).map_or(0, |batch| batch.iter().map(counted).sum());
    overload(&simulator, false, read)
}

fn mean(runs: &[f64]) -> f64 {
    runs.iter().sum::<f64>() / runs.len() as f64
}

fn print(name: &str, runs: &[f64]) {
    println!(
        "{name}: {:.3} % lost in all {RUNS} runs, and {:.3} % in the worst",
        mean(runs),
        runs[RUNS - 1]
    );
}

pub fn loss_on_a_busy_host() {
    let [baseline, batched] =
        in_turns(RUNS, [&mut || blocking().percent(), &mut || in_batches(false).percent()]);
    print("one descriptor", &baseline);
    print("collector, in batches", &batched);
    let ratio = mean(&batched) / mean(&baseline);
    verdict(&format!("a third of the baseline's ({ratio:.2})"), ratio <= 1.0 / 3.0);
    at_real_time_priority();
}

fn at_real_time_priority() {
    let trial = Collector::builder().simulator(&simulator()).real_time(true).start().unwrap();
    if trial.coverage().gaps.iter().any(|gap| gap.subject == GapSubject::RealTime) {
        return println!("real-time priority is not allowed here");
    }
    drop(trial);
    let (mut dropped, mut unexplained, mut seen) = (0, 0, 0);
    let mut run = || {
        let (lost, pauses) = pauses::during(|| in_batches(true));
        let is_explained = |time: &&Instant| {
            pauses.iter().any(|pause| (pause.start..pause.end + RECOVERY).contains(time))
        };
        let all = lost.in_buffer.len() + lost.in_channel as usize;
        (dropped, seen) = (dropped + all, seen + pauses.len());
        unexplained += all - lost.in_buffer.iter().filter(is_explained).count();
        lost.percent()
    };
    let [runs] = in_turns(RUNS, [&mut run]);
    print("in batches at real-time priority", &runs);
    println!(
        "{dropped} lost in all, {unexplained} of them outside the {seen} pauses that a control thread saw"
    );
    verdict("none lost outside such a pause", unexplained == 0);
}
