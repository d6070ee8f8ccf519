//! The preloaded library against a mock watcher. `tests/on-real-kernels` runs these inside the rig,
//! as root, with the programs that `tests/clients` builds.
#![allow(unsafe_code)]

mod failures;
mod handshake;
mod mock;
mod programs;

const GPUS: [u32; 2] = [0x1a2b, 0xbeef];
const NOBODY: u32 = 65534;

/// The words that run `checks.c`, built in the ordinary way.
fn check(situation: &str) -> String {
    format!("/job/clients/checks-plain {situation}")
}

/// Asks for a descriptor for each GPU, and expects both.
fn take_both(job: mock::Connection) {
    let answer = job.ask(&GPUS).unwrap();
    assert_eq!((answer.statuses, answer.events.len()), (vec![0, 0], 2));
}
