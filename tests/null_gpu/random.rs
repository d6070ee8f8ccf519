//! Random sequences of steps. `KFD_SEEDS=FIRST..END` tries others.

use crate::job::*;

const STEPS: usize = 24;
const ACTIONS: &[&str] = &[
    "write",
    "write",
    "gpu",
    "gpu",
    "togpu",
    "togpu",
    "tocpu",
    "madvise",
    "mprotect",
    "fork",
    "spawn",
    "sleep=30",
    "sleep=250",
    "on=0",
    "on=1",
    "managed=2",
    "munmap managed=6",
    "shared=2 share",
];

/// SplitMix64.
fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

fn job(seed: u64) -> String {
    let mut state = seed;
    let steps = (0..STEPS).map(|_| ACTIONS[next(&mut state) as usize % ACTIONS.len()]);
    let steps = steps.collect::<Vec<_>>().join(" ");
    let (xnack, gpus) = (seed / 2 % 2, 1 + seed / 4 % 2);
    // A kernel runs only after the last restore, which is when the driver counts that stall. Half of
    // the jobs then exit before the watcher can read their counters.
    let pause = next(&mut state) % 2 * 400;
    format!(
        "HSA_XNACK={xnack} GPUS={gpus} kfd-job plain=2 cpu register managed=4 {steps} busy=1 sleep={pause} truth"
    )
}

#[test]
#[ignore = "needs the null GPU"]
fn the_truth_lies_between_the_certain_and_the_possible() {
    let seeds = std::env::var("KFD_SEEDS").unwrap_or("0..8".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut stalled, mut moved) = (0, 0);
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let run = Job::of(USERS[seed as usize % 2], &job(seed));
        assert_eq!(run.output.status, Some(0), "seed {seed}");
        assert!(run.process()["stalls"]["possible_ns"].is_u64(), "seed {seed}");
        run.truth().assert_bounded_by(run.process());
        (stalled, moved) = (stalled + run.truth().evicted_ns, moved + run.truth().to_gpu);
    }
    assert!(stalled > 0 && moved > 0);
}
