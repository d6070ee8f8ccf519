//! Clocks, and the printing of results.

use std::fs;

use nix::time::ClockId;

fn nanos(clock: ClockId) -> f64 {
    let time = clock.now().unwrap();
    time.tv_sec() as f64 * 1e9 + time.tv_nsec() as f64
}

pub fn process_cpu() -> f64 {
    nanos(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu() -> f64 {
    nanos(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// This thread's CPU time in `work`, in nanoseconds.
pub fn cpu_of(work: impl FnOnce()) -> f64 {
    let before = thread_cpu();
    work();
    thread_cpu() - before
}

/// Runs the contenders in turn, so that they meet the same noise, and gives each one's sorted results.
pub fn in_turns<const N: usize>(
    runs: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [Vec<f64>; N] {
    let mut results = [(); N].map(|()| Vec::new());
    for _ in 0..runs {
        results
            .iter_mut()
            .zip(&mut contenders)
            .for_each(|(results, contender)| results.push(contender()));
    }
    results.iter_mut().for_each(|results| results.sort_by(f64::total_cmp));
    results
}

pub fn medians<const N: usize>(runs: usize, contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    in_turns(runs, contenders).map(|results| results[runs / 2])
}

pub fn verdict(target: &str, is_met: bool) {
    println!("   target: {target}: {}", if is_met { "met" } else { "MISSED" });
}

/// A figure from a process's `status` in `/proc`, in MB.
pub fn memory_mb(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(key))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
