//! The command line, end to end, on files and on the simulator.

mod clocks;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod diff;
mod files;
mod folders;
mod health;
mod host;
mod inspect;
mod joins;
mod keep;
mod logs;
mod manual;
mod outputs;
mod page;
mod recordings;
mod run;
mod serve;
mod snapshots;
mod spans;
mod top;
mod trace;
mod verdicts;
mod watch;
mod workloads;
