//! The command line, end to end, on files and on the simulator.

mod clocks;
#[path = "../common/mod.rs"]
mod common;
mod files;
mod host;
mod logs;
mod outputs;
mod run;
mod serve;
mod trace;
mod verdicts;
mod watch;
