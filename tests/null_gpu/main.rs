//! The tool against Debian's own `amdgpu.ko` and HIP runtime, on two null GPUs. `tests/on-null-gpu`
//! runs these inside the rig, one at a time, as root.
//!
//! Expected values are the driver's counters, which each job prints, and what the job's steps did.

mod bytes;
mod callers;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod harmless;
mod health;
mod hip;
mod inspect;
mod job;
mod old_drivers;
mod probe;
mod random;
mod several;
mod sleep;
mod stalls;
mod sudo;
