//! The library and the tool against the kernel's own event code. `tests/on-real-kernels` runs these
//! inside the rig, one at a time, as root.

mod causes;
#[path = "../common/mod.rs"]
mod common;
mod containers;
mod escapers;
mod harmless;
mod keep;
mod library;
mod log;
mod loss;
mod real_module;
mod rig;
mod run;
mod serve;
mod service;
mod top;
mod watch;
mod workers;
mod workloads;
