//! From the descriptor to the consumer. Every contender reads pipes, and only its own CPU time counts.

use std::hint::black_box;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::{Collector, Item, Subscription};
use nix::fcntl::OFlag;
use nix::unistd;

use crate::baseline::Baseline;
use crate::lines::{cycle, full_buffer};
use crate::measure::{cpu_of, medians, process_cpu, thread_cpu, verdict};

const GPUS: usize = 8;

fn pipes(count: usize) -> (Vec<OwnedFd>, Vec<OwnedFd>) {
    (0..count).map(|_| unistd::pipe2(OFlag::O_NONBLOCK).unwrap()).unzip()
}

fn simulator() -> Simulator {
    Simulator::builder().dialect(Dialect::Linux6_12).gpus(GPUS).build()
}

/// Queues the bytes, waiting for room so that no contender gets less work.
fn raise(simulator: &Simulator, gpu: usize, id: u32, bytes: &str) {
    loop {
        let dropped = simulator.dropped();
        simulator.raise_raw(gpu, id, bytes.as_bytes());
        if simulator.dropped() == dropped {
            return;
        }
        thread::sleep(Duration::from_micros(100));
    }
}

/// The CPU time of every thread but the producer, which runs `produce` and pauses, `rounds` times.
fn cost(rounds: u64, pause: Duration, produce: impl Fn() + Sync, consume: impl FnOnce()) -> f64 {
    let before = process_cpu();
    let producers = thread::scope(|scope| {
        let producer = scope.spawn(|| {
            for _ in 0..rounds {
                produce();
                thread::sleep(pause);
            }
            thread_cpu()
        });
        consume();
        producer.join().unwrap()
    });
    process_cpu() - before - producers
}

fn is_event(item: &Item) -> bool {
    matches!(black_box(item), Item::Event(_))
}

fn read_events(subscription: &mut Subscription, mut events: u64) {
    while events > 0 {
        subscription.wait(None, |item| events -= u64::from(is_event(&item))).unwrap();
    }
}

pub fn full_buffers() {
    const ROUNDS: u64 = 1000;
    const PAUSE: Duration = Duration::from_micros(500);
    let (baseline, simulator) = (Baseline::build(), simulator());
    let lanes = [(5, cycle(&[5, 6], 40)), (7, cycle(&[7, 8], 40)), (11, cycle(&[11], 40))];
    let buffers: Vec<(usize, u32, &str)> = lanes
        .iter()
        .flat_map(|(id, text)| (0..GPUS).map(move |gpu| (gpu, *id, full_buffer(text))))
        .collect();
    let events = ROUNDS * buffers.iter().map(|buffer| buffer.2.lines().count() as u64).sum::<u64>();
    let fill = || buffers.iter().for_each(|&(gpu, id, bytes)| raise(&simulator, gpu, id, bytes));

    let mut in_c = || {
        let (readers, writers) = pipes(buffers.len());
        let fill = || {
            for (pipe, buffer) in writers.iter().zip(&buffers) {
                while unistd::write(pipe, buffer.2.as_bytes()).is_err() {}
            }
        };
        cost(ROUNDS, PAUSE, fill, || baseline.read_like_amd(&readers, events))
    };
    let worth = |item: &Item| match item {
        Item::Loss(loss) => loss.count.unwrap_or(0),
        _ => is_event(item).into(),
    };
    let mut with_channel = || {
        let collector = Collector::builder().simulator(&simulator).start().unwrap();
        cost(ROUNDS, PAUSE, fill, || {
            let mut left = events;
            while left > 0 {
                left -= worth(&collector.receiver().recv().unwrap());
            }
        })
    };
    let mut in_batches = || {
        let mut collector = Collector::builder().simulator(&simulator).start().unwrap();
        let batches = collector.batches();
        cost(ROUNDS, PAUSE, fill, || {
            let mut left = events;
            while left > 0 {
                left -= batches.recv().unwrap().iter().map(worth).sum::<u64>();
            }
        })
    };
    let mut threadless = || {
        let mut subscription = Subscription::builder().simulator(&simulator).subscribe().unwrap();
        cost(ROUNDS, PAUSE, fill, || read_events(&mut subscription, events))
    };
    let [theirs, singly, batched, subscription] =
        medians(9, [&mut in_c, &mut with_channel, &mut in_batches, &mut threadless])
            .map(|cpu| cpu / events as f64);
    println!("poll, fgets and sscanf {theirs:.0} ns an event");
    for (name, ours) in [
        ("collector, one by one", singly),
        ("collector, in batches", batched),
        ("subscription", subscription),
    ] {
        println!("{name} {ours:.0} ns: {:.1} times faster", theirs / ours);
    }
    verdict("still 2.7 times faster, to another thread", theirs / batched >= 2.65);
}

/// In one thread that fills and drains, which is that library's best case.
pub fn against_rocm_smi() {
    const ROUNDS: usize = 5000;
    let output = Command::new("tests/bench/c/rocm-smi-baseline").arg("2000000").output().unwrap();
    let Ok(theirs) = String::from_utf8_lossy(&output.stdout).trim().parse::<f64>() else {
        return println!("not measured: {}", String::from_utf8_lossy(&output.stderr).trim());
    };
    let simulator = simulator();
    let mut subscription = Subscription::builder().simulator(&simulator).subscribe().unwrap();
    let (faults, others) =
        ("1 1092:python3\n".repeat(26), "2 1000000002:1a\n3 1\n4 1\n".repeat(26));
    let round = |_| {
        raise(&simulator, 0, 1, &faults);
        raise(&simulator, 0, 2, &others);
        cpu_of(|| read_events(&mut subscription, 104))
    };
    let ours = (0..ROUNDS).map(round).sum::<f64>() / (104 * ROUNDS) as f64;
    println!(
        "librocm-smi64 {theirs:.0} ns an event (id and text), subscription {ours:.0} ns (typed): {:.1} times faster",
        theirs / ours
    );
}

pub fn one_event_a_wake_up() {
    const EVENTS: u64 = 4000;
    const PAUSE: Duration = Duration::from_micros(50);
    let (baseline, simulator, line) = (Baseline::build(), simulator(), cycle(&[5], 1));
    let mut bare = || {
        let (readers, writers) = pipes(1);
        let write = || while unistd::write(&writers[0], line.as_bytes()).is_err() {};
        cost(EVENTS, PAUSE, write, || baseline.poll_and_read(&readers[0], EVENTS))
    };
    let mut threadless = || {
        let mut subscription = Subscription::builder().simulator(&simulator).subscribe().unwrap();
        cost(
            EVENTS,
            PAUSE,
            || raise(&simulator, 0, 5, &line),
            || read_events(&mut subscription, EVENTS),
        )
    };
    let [theirs, ours] = medians(9, [&mut bare, &mut threadless]).map(|cpu| cpu / EVENTS as f64);
    println!(
        "bare poll and read {theirs:.0} ns an event, subscription {ours:.0} ns: {:.2} times",
        ours / theirs
    );
    verdict("at most 1.5 times", ours / theirs <= 1.5);
}
