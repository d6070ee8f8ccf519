//! Control threads that notice when a core is taken away from even the highest priority.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const BEAT: Duration = Duration::from_micros(250);
/// The buffer holds about 2.5 ms of events, so a shorter pause explains no loss.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// Returns whether the calling thread was given this real-time priority.
pub fn take_priority(sched_priority: i32) -> bool {
    // SAFETY: the call only reads its parameter.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority }) == 0
    }
}

/// Does `work`, and also returns the times in which a thread that outranks it could not run.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<Range<Instant>>) {
    let (allowed, is_over) = (sched_getaffinity(Pid::from_raw(0)).unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap());
        let is_over = &is_over;
        let controls: Vec<_> =
            cores.map(|core| scope.spawn(move || watch(core, is_over))).collect();
        let result = work();
        is_over.store(true, Relaxed);
        (result, controls.into_iter().flat_map(|control| control.join().unwrap()).collect())
    })
}

fn watch(core: usize, is_over: &AtomicBool) -> Vec<Range<Instant>> {
    let mut only = CpuSet::new();
    only.set(core).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
    assert!(take_priority(3));
    let (mut pauses, mut last) = (Vec::new(), Instant::now());
    while !is_over.load(Relaxed) {
        thread::sleep(BEAT);
        let now = Instant::now();
        if now - last >= BEAT + SHORTEST_PAUSE {
            pauses.push(last..now);
        }
        last = now;
    }
    pauses
}
